"""The network, names, loss and samples behind a net or a fitted estimator."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nn.activations import ACTIVATIONS, built_in_name
from nn.backprop import INSTEAD, check_plain
from nn.data import Array, as_rows, check_columns
from nn.layers import MLP, Dense
from nn.module import by_name, contents
from nn.objective import Objective
from tinygraph.core.operand import Function
from tinygraph.core.storage import unwrap
from tinygraph.tensor import Tensor

_PARAMETERS = ("weight", "threshold")


def weights_and_thresholds(net: MLP, names: Sequence[str] = _PARAMETERS) -> dict[str, Any]:
    """Each layer's parameters by their paths, even where one Tensor has several."""
    return {
        f"layers[{number}].{name}": getattr(layer, name, None)
        for number, layer in enumerate(net.layers)
        for name in names
    }


def check_drawable(net: MLP) -> None:
    """Refuse a network that is not a row of layers with a weight for each pair of units."""
    check_plain(net)
    for number, (layer, inputs) in enumerate(zip(net.layers, net.sizes)):
        shapes = layer.weight.shape, layer.threshold.shape
        if shapes != (expected := ((inputs, layer.outputs), (layer.outputs,))):
            raise ValueError(
                f"The weight and threshold of layers[{number}] have shapes {shapes}, but its "
                f"neurons call for {expected}. {INSTEAD}"
            )


def check_own_parameters(net: MLP, names: Sequence[str] = _PARAMETERS) -> None:
    """Refuse a weight or threshold that training does not move by its own gradient."""
    stored = {id(x) for _, x in contents(net)}  # a property makes a new Tensor each time
    for path, parameter in weights_and_thresholds(net, names).items():
        if not isinstance(parameter, Tensor):
            raise TypeError(f"{path} is not a Tensor, so it has no gradient to show. {INSTEAD}")
        if parameter.inputs or id(parameter) not in stored:
            raise ValueError(
                f"{path} is computed from another Tensor, as a tied weight is, so it has no "
                f"update of its own to show. {INSTEAD}"
            )


def check_derivable(net: MLP) -> None:
    """Refuse a network that the textbook's updates would not describe."""
    check_drawable(net)
    check_own_parameters(net)
    pairs = itertools.combinations(weights_and_thresholds(net).items(), 2)
    for (path, parameter), (other_path, other) in pairs:
        if np.shares_memory(parameter.data, other.data):
            raise ValueError(
                f"{path} and {other_path} are tied, so the textbook's updates would move one "
                f"shared number to two values. {INSTEAD}"
            )


def activation_label(layer: Dense) -> str:
    """The activation's name, marked if it is a user's function with the name of one of ours."""
    name = layer.activation_name
    return f"custom {name}" if name in ACTIVATIONS and not built_in_name(layer.activation) else name


class Subject:
    """What is to be shown.

    >>> subject = Subject(nn.MLP([2, 3, 1]), classes=["no", "yes"])
    >>> subject.output_names, subject.sample([0, 1], 1)
    (['yes'], (array([0., 1.]), array([1.])))
    """

    def __init__(
        self,
        model: Any,
        x: Any = None,
        *,
        loss: str | Function | None = None,
        features: Sequence[Any] | None = None,
        classes: Sequence[Any] | None = None,
        check: Callable[[MLP], None] = check_drawable,
    ) -> None:
        """What is not given comes from the estimator, or from the column names of `x`.

        `check` refuses a network that the caller would show wrongly.
        """
        net = getattr(model, "network_", model)
        if not isinstance(net, MLP):
            if hasattr(model, "encode") and hasattr(model, "fit"):
                raise ValueError(f"This {type(model).__name__} is not fitted yet: call fit first.")
            raise TypeError(
                f"Expected an nn.MLP, or a fitted nn.MLPClassifier or nn.MLPRegressor, not "
                f"{type(model).__name__}. For any other Module, use tg.draw(module(x))."
            )
        check(net)
        if features is None:
            features = getattr(model, "feature_names_in_", None)
        if features is None and len(names := column_names(by_name(net, x)[0])) == net.inputs:
            features = names
        if classes is None:
            classes = getattr(model, "classes_", None)
        if classes is not None and net.outputs == 1 and np.shape(classes) == (2,):
            classes = list(classes)[1:]  # one output stands for the second of two classes
        self.net, self.estimator = net, None if net is model else model
        self.input_names = _names("features", features, net.sizes[0], "input")
        self.output_names = _names("classes", classes, net.sizes[-1], "output")
        self.loss: Any = getattr(model, "loss_function_", "squared_error") if loss is None else loss

    def rows(self, X: Any, Y: Any = None) -> tuple[Array, Array | None]:
        """Raw rows, and perhaps their labels, as the network sees them: each rows × columns."""
        if self.estimator is not None:
            X, Y = self.estimator.encode(X, Y)
        X, Y = by_name(self.net, X, Y)
        dtype = self.net.layers[0].weight.dtype
        x = as_rows("x", X, dtype)
        check_columns("x", x, self.net.inputs, "input")
        return x, None if Y is None else as_rows("y", Y, dtype, allow_nan=True)

    def sample(self, x: Any, y: Any = None) -> tuple[Array, Array | None]:
        """One raw example, and perhaps its label, as the vectors that the network sees."""
        x, y = by_name(self.net, unwrap(x), unwrap(y))
        if np.ndim(x) < 2:
            is_named_series = hasattr(x, "to_frame") and column_names(x)
            x = x.to_frame().T.infer_objects() if is_named_series else np.reshape(x, (1, -1))
        if len(x) != 1:
            raise ValueError(f"x must be one example, but it has {len(x)} rows: pass X[0], say.")
        if y is not None:
            y = np.reshape(np.asarray(y), (1, -1) if np.size(y) > 1 else 1)
        inputs, targets = self.rows(x, y)
        if targets is not None:
            Objective(self.net, self.loss).examples(inputs, targets)  # refuses unsuitable targets
        return inputs[0], None if targets is None else targets[0]


def column_names(table: Any) -> list[str]:
    """The names in a data frame, or in one row of it. Empty if there are none."""
    labels = getattr(table, "columns", table.index if hasattr(table, "to_frame") else [])
    return list(labels) if all(isinstance(label, str) for label in labels) else []


def _names(argument: str, names: Sequence[Any] | None, count: int, unit: str) -> list[str] | None:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(listed) != count:
        raise ValueError(
            f"{argument} has {len(listed)} name(s), but the network has {count} {unit}(s)."
        )
    return listed
