"""Update rules. Each is a pure function of gradient and state, so both engines can run it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nn.checks import fraction, positive_number
from tinygraph.core.frames import is_library, user_frame
from tinygraph.core.operand import Value
from tinygraph.tensor import Tensor

State: TypeAlias = tuple[Value, ...]
Update: TypeAlias = tuple[Value, State]  # a parameter's next value, and its next state
Rate: TypeAlias = float | Sequence[float]


class Optimizer:
    """The base of update rules: write `update`, and `start` if the rule remembers anything.

    `lr` is one rate, or a list with one for each layer. The state of each parameter stays on
    the optimiser, so a second `fit` carries on from it.

    >>> class SignDescent(nn.Optimizer):
    ...     def update(self, parameter, gradient, state, lr):
    ...         return parameter - lr * np.sign(gradient), state
    >>> history = nn.fit(nn.MLP([1, 1]), [0, 1], [0, 1], optimizer=SignDescent(0.01), epochs=2)
    """

    default_batch_size: int | None = 1
    _unclaimed: Sequence[Tensor] = ()

    def __init__(self, lr: Rate) -> None:
        rates: Any = lr
        if isinstance(rates, (list, tuple, np.ndarray)):
            self.lr: Any = [positive_number("lr (the learning rate)", rate) for rate in rates]
        else:
            self.lr = positive_number("lr (the learning rate)", lr)

    @functools.cached_property
    def state(self) -> dict[Tensor, State]:
        return {}

    @property
    def is_built_in(self) -> bool:
        """Whether this is one of our own rules, as it was written."""
        return is_library(type(self).__module__) and "update" not in vars(self)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # Unpickled or copied apart from its network, it holds copies of the parameters as keys.
        vars(self).update(attributes, _unclaimed=list(attributes.get("state", ())))

    def prepare(self, parameters: Sequence[Tensor]) -> None:
        """Give each parameter a state: its own, one restored for the same values, or new."""
        present = set(parameters)
        unclaimed = [old for old in self._unclaimed if old not in present]
        fresh = []
        for p in parameters:
            if p in self.state:
                continue
            if twins := [old for old in unclaimed if np.array_equal(old.data, p.data)]:
                self.state[p] = self.state.pop(twins[0])
                unclaimed = [old for old in unclaimed if old is not twins[0]]
            else:
                self.state[p] = tuple(np.array(s, p.dtype) for s in self.start(p.data))
                fresh.append(p.shape)
        if self._unclaimed:
            self._unclaimed = unclaimed
        if any(self.state[old] and old.shape in fresh for old in unclaimed):
            warnings.warn(
                "This optimiser was pickled or copied when the weights had other values, so it "
                "starts afresh for them. To carry on, save the network at the same time.",
                stacklevel=user_frame()[1],
            )

    def start(self, parameter: Value) -> State:
        """The state before the first step: a tuple of arrays or numbers."""
        return ()

    def update(self, parameter: Value, gradient: Value, state: State, lr: Value) -> Update:
        """The parameter's next value and next state. It must not change its arguments."""
        raise NotImplementedError(f"{type(self).__name__} needs an update method.")

    def __repr__(self) -> str:
        shown = [name for name in vars(self) if name not in ("state", "_unclaimed")]
        settings = (f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__name__}({', '.join(settings)})"


class SGD(Optimizer):
    """Δ = −η∇: the textbook's rule.

    >>> nn.SGD([0.5, 0.1])  # a rate for each layer
    SGD(lr=[0.5, 0.1])
    """

    def __init__(self, lr: Rate = 0.1) -> None:
        super().__init__(lr)

    def update(self, parameter: Value, gradient: Value, state: State, lr: Value) -> Update:
        return parameter - lr * gradient, state


class Momentum(Optimizer):
    """Δ = mc·Δ − (1 − mc)·η∇. With `dampen=False`, Δ = mc·Δ − η∇, as in AMORE and PyTorch.

    >>> nn.Momentum(0.01, momentum=0.4, dampen=False)
    Momentum(lr=0.01, momentum=0.4, dampen=False)
    """

    def __init__(self, lr: Rate = 0.1, momentum: float = 0.95, dampen: bool = True) -> None:
        super().__init__(lr)
        self.momentum = fraction("momentum", momentum, or_zero=True)
        self.dampen = dampen

    def start(self, parameter: Value) -> State:
        return (np.zeros_like(parameter),)

    def update(self, parameter: Value, gradient: Value, state: State, lr: Value) -> Update:
        rate = (1 - self.momentum) * lr if self.dampen else lr
        change = self.momentum * state[0] - rate * gradient
        return parameter + change, (change,)


class AdaptiveRate(Momentum):
    """Damped momentum, with a rate that follows the objective on the whole training set.

    After an epoch that lowers it, η grows by 5%. After one that raises it by more than 4%, η
    shrinks by 30% and, unless `undo=False`, the epoch is undone. (MATLAB's traingda, traingdx.)

    >>> history = nn.fit(nn.MLP([1, 1]), [0, 1], [0, 1], optimizer=nn.AdaptiveRate(0.1), epochs=2)
    >>> np.round(history.learning_rate, 3)
    array([0.1  , 0.105])
    """

    def __init__(self, lr: Rate = 0.1, momentum: float = 0.0, undo: bool = True) -> None:
        super().__init__(lr, momentum)
        self.undo = undo

    def review(self, before: float, after: float) -> bool:
        """Adapt the rate to an epoch's effect on the objective, and say whether to keep it."""
        worse = not after <= before + 0.04 * abs(before)
        factor = 0.7 if worse else 1.05 if after < before else 1.0
        each = isinstance(self.lr, list)
        self.lr = [rate * factor for rate in self.lr] if each else self.lr * factor
        return not (worse and self.undo)


class Adam(Optimizer):
    """Kingma and Ba's rule: a step of about η, from running means of ∇ and ∇².

    >>> nn.Adam(0.01)
    Adam(lr=0.01, beta1=0.9, beta2=0.999, eps=1e-08)
    """

    def __init__(
        self, lr: Rate = 0.001, beta1: float = 0.9, beta2: float = 0.999, eps: float = 1e-8
    ) -> None:
        super().__init__(lr)
        self.beta1 = fraction("beta1", beta1, or_zero=True)
        self.beta2 = fraction("beta2", beta2, or_zero=True)
        self.eps = positive_number("eps", eps)

    def start(self, parameter: Value) -> State:
        return np.zeros_like(parameter), np.zeros_like(parameter), 0.0, 0.0

    def update(self, parameter: Value, gradient: Value, state: State, lr: Value) -> Update:
        mean = self.beta1 * state[0] + (1 - self.beta1) * gradient
        square = self.beta2 * state[1] + (1 - self.beta2) * (gradient * gradient)
        # The bias corrections 1 − β^t are the same running means, of the constant 1.
        mean_bias = self.beta1 * state[2] + (1 - self.beta1)
        square_bias = self.beta2 * state[3] + (1 - self.beta2)
        root = np.sqrt(square_bias)
        change = lr * root / mean_bias * mean / (np.sqrt(square) + self.eps * root)
        return parameter - change, (mean, square, mean_bias, square_bias)


class Rprop(Optimizer):
    """Riedmiller and Braun's rule: each parameter has its own step, and only ∇'s sign counts.

    The step starts at `lr`, grows while the sign holds, and shrinks (and the last move is taken
    back) when it flips. It is meant for the whole set, which is its default batch.

    >>> history = nn.fit(nn.MLP([1, 1]), [0, 1], [0, 1], optimizer=nn.Rprop(), epochs=2)
    """

    default_batch_size = None

    def __init__(
        self,
        lr: Rate = 0.1,
        grow: float = 1.2,
        shrink: float = 0.5,
        min_step: float = 1e-6,
        max_step: float = 50.0,
    ) -> None:
        super().__init__(lr)
        self.grow, self.shrink = positive_number("grow", grow), fraction("shrink", shrink)
        self.min_step = positive_number("min_step", min_step)
        self.max_step = positive_number("max_step", max_step)

    def start(self, parameter: Value) -> State:
        return np.zeros_like(parameter), np.zeros_like(parameter)

    def update(self, parameter: Value, gradient: Value, state: State, lr: Value) -> Update:
        last_step: Value = np.where(state[0] == 0, lr, state[0])
        last_sign, sign = state[1], np.sign(gradient)
        held, flipped = sign * last_sign > 0, sign * last_sign < 0
        step = np.where(held, np.minimum(last_step * self.grow, self.max_step), last_step)
        step = np.where(flipped, np.maximum(last_step * self.shrink, self.min_step), step)
        change = np.where(flipped, last_sign * last_step, -sign * step)
        return parameter + change, (step, np.where(flipped, 0, sign))
