"""The estimators' parameters, and the network and optimiser that they ask for."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from nn import checks
from nn.activations import Activation
from nn.optimizers import Adam, AdaptiveRate, Momentum, Optimizer, Rprop
from nn.training.second_order import LBFGS, LevenbergMarquardt

_SKLEARN_ACTIVATIONS = {"logistic": "sigmoid", "identity": "linear"}


def our_activation(activation: Any) -> Any:
    """scikit-learn's names for activations work beside ours."""
    if isinstance(activation, (list, tuple)):
        return [our_activation(each) for each in activation]
    is_name = isinstance(activation, str)
    return _SKLEARN_ACTIVATIONS.get(activation, activation) if is_name else activation


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def without_state(optimizer: Optimizer) -> Optimizer:
    """A copy of its settings, without what it remembers of any network."""
    settings = copy.copy(optimizer)
    vars(settings).pop("state", None)
    return copy.deepcopy(settings)


def _same(a: Any, b: Any) -> bool:
    """Whether two settings are equal, or are copies of one object."""
    try:
        return a is b or pickle.dumps(a) == pickle.dumps(b)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


@dataclass(eq=False, repr=False)  # which writes the plain __init__ that scikit-learn asks for
class Settings(BaseEstimator):  # type: ignore[misc]
    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    output_activation: Activation = "auto"
    solver: str | Optimizer = "adam"
    alpha: float | str = "auto"
    batch_size: int | str | None = "auto"
    learning_rate: str = "decaying"
    learning_rate_init: Any = 0.01
    max_iter: int | str = "auto"
    shuffle: bool = True
    random_state: Any = None
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int | str = "auto"
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    engine: str = "auto"

    def _check_settings(self) -> None:
        """Those that nothing else would check, or not under the name that the user knows."""
        for name in ("shuffle", "warm_start", "early_stopping"):
            if not isinstance(value := getattr(self, name), (bool, np.bool_)):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
        for rate in np.ravel(self.learning_rate_init).tolist():
            checks.positive_number("learning_rate_init", rate)
        checks.choice("learning_rate", self.learning_rate, dict.fromkeys(["decaying", "constant"]))

    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        listed = sizes if np.ndim(sizes) else [sizes]
        return [checks.positive_integer("Each of hidden_layer_sizes", size) for size in listed]

    def _new_optimizer(self) -> Optimizer:
        if isinstance(self.solver, Optimizer):
            return without_state(self.solver)
        lr = self.learning_rate_init
        solvers: dict[str, Callable[[], Optimizer]] = {
            "adam": lambda: Adam(lr, self.beta_1, self.beta_2, self.epsilon),
            "sgd": lambda: Momentum(lr, self.momentum, dampen=False),
            "rprop": lambda: Rprop(lr),
            "lbfgs": LBFGS,
            "lm": LevenbergMarquardt,
        }
        new = checks.choice("solver", self.solver, solvers, ", or an optimiser such as nn.SGD(0.1)")
        return new()


def continued(used: Optimizer, before: Optimizer, asked: Optimizer) -> Optimizer:
    """The optimiser to go on with: `used` began as `before`, and the settings now give `asked`.

    What it has learnt, such as Adam's moments or an adapted rate, stays unless it is reset.
    """
    if type(asked) is not type(before):
        return asked
    changed = {name: x for name, x in vars(asked).items() if not _same(x, vars(before).get(name))}
    if changed and isinstance(asked, Rprop):  # its state holds its rates
        return asked
    if changed.keys() - {"lr"} and type(asked) not in (Adam, Momentum, AdaptiveRate):
        return asked  # the settings of another rule may decide the form of its state
    vars(used).update(changed)
    return used
