"""From a network, a loss and a penalty to the one number that training makes small."""

from __future__ import annotations

import functools
import inspect
from inspect import Parameter
from typing import Any

import numpy as np

from nn import losses
from nn.activations import RANGES, built_in_name
from nn.checks import choice
from nn.data import Examples, as_numbers, as_rows, check_columns
from nn.layers import Dense, inherits, is_built_in, last_layer
from nn.module import Module, by_name, float_type
from nn.penalties import L2, Tradeoff
from tinygraph.core.operand import Function, Value
from tinygraph.tensor import Tensor

_PREDICTION_NAMES = {
    name + plural
    for name in ("y_pred", "y_hat", "yhat", "pred", "prediction", "output")
    for plural in ("", "s")
}


def _called(function: Any) -> Any:
    """`function`, or the method that takes a Module's arguments."""
    if isinstance(function, functools.partial):
        return functools.partial(_called(function.func), *function.args, **function.keywords)
    return function.forward if inherits(function, Module, "__call__") else function


def _parameters(function: Function) -> list[Parameter]:
    """A function's parameters: under `functools.wraps`, the inner ones unless its own say more."""
    function = _called(function)
    own = list(inspect.signature(function, follow_wrapped=False).parameters.values())
    says_more = any(p.name in _PREDICTION_NAMES or p.name == "net_input" for p in own)
    return own if says_more else list(inspect.signature(function).parameters.values())


class Loss:
    """Always called as (prediction, target), whichever order the function takes them in."""

    def __init__(self, loss: str | Function) -> None:
        otherwise = ", or any function of (prediction, target)"
        self.function = loss if callable(loss) else choice("loss", loss, losses.LOSSES, otherwise)
        self.formula: Any = self.function
        self.settings: dict[str, Any] = {}
        if isinstance(self.function, functools.partial):
            self.formula, self.settings = self.function.func, self.function.keywords
        self.name: str = getattr(self.formula, "__name__", type(self.formula).__name__)
        self.is_ours = any(self.formula is ours for ours in losses.LOSSES.values())
        quantile = self.settings.get("quantile", 0) if self.formula is losses.pinball else 0
        self.has_several_quantiles = np.ndim(quantile) > 0

        parameters = _parameters(self.function)
        self.net_input = next((p for p in parameters if p.name == "net_input"), None)
        # Keras and scikit-learn write (y_true, y_pred).
        is_prediction = [p.name in _PREDICTION_NAMES for p in parameters[:2]]
        self._is_reversed = is_prediction == [False, True]
        self._keywords = [p.name for p in parameters[:2] if p.kind is Parameter.KEYWORD_ONLY]

    @property
    def needs_whole_batch(self) -> bool:
        return self.formula is losses.tao and self.settings.get("scale") is None

    def __call__(self, prediction: Value, target: Value, net_input: Value = None) -> Value:
        named = {}
        if self.net_input is not None and net_input is not None:
            named["net_input"] = net_input
        elif self.net_input is not None and self.net_input.default is Parameter.empty:
            raise TypeError(
                "The loss takes net_input, which only nn.MLP and nn.Dense can supply. "
                "For your own Module, write objective=f(net, x, y)."
            )
        pair = [target, prediction] if self._is_reversed else [prediction, target]
        for name in reversed(self._keywords):
            named[name] = pair.pop()
        return self.function(*pair, **named)


def check_shapes(prediction: Value, y: Value, cause: Exception | None = None) -> None:
    """Refuse targets that don't have the shape of the prediction."""
    if (outputs := prediction.shape[1:] or (1,)) != y.shape[1:] or len(prediction) != len(y):
        raise ValueError(
            f"Y has rows of shape {y.shape[1:]}, but the network's outputs have shape {outputs}: "
            "give Y one column for each output, or pick its columns apart in your own loss."
        ) from cause


def per_row(result: Value, rows: int | None) -> Tensor:
    """What a loss returned, summed over outputs: a value for each row, or else a scalar."""
    return _summed(_checked(result, rows))


def _summed(values: Tensor) -> Tensor:
    return values.sum(axis=tuple(range(1, values.ndim))) if values.ndim > 1 else values


def _checked(result: Value, rows: int | None) -> Tensor:
    if result is None:
        raise TypeError("The loss returned None: is its `return` missing?")
    values = result if isinstance(result, Tensor) else Tensor(result)
    if values.ndim and rows is not None and len(values) != rows:
        raise ValueError(
            f"The loss returned shape {values.shape} for {rows} row(s). Return a value for each "
            "element, one for each row, or a scalar; to leave elements out, use np.where."
        )
    return values


class Objective:
    """The error of a network on a batch, and that error with its penalty."""

    def __init__(
        self,
        net: Module,
        loss: str | Function = "squared_error",
        objective: Function | None = None,
        penalty: Any = None,
    ) -> None:
        if not isinstance(net, Module):
            raise TypeError(
                f"net must be an nn.Module, such as nn.MLP([2, 5, 1]), not {net!r:.40}."
            )
        if objective is not None and (loss != "squared_error" or not callable(objective)):
            raise ValueError("Pass either loss=, or objective= as a function of (net, x, y).")
        if isinstance(penalty, type) or not (
            penalty is None or callable(penalty) or hasattr(penalty, "combine")
        ):
            raise ValueError(
                f"penalty must be nn.L2(λ), nn.Tradeoff(λ) or a function of net, not {penalty!r}."
            )
        self.net, self.loss, self.custom, self.penalty = net, Loss(loss), objective, penalty
        self.is_ours = objective is None and self.loss.is_ours

    def examples(
        self, X: Any, Y: Any, weights: Any = None, prefix: str = "", copy: bool = False
    ) -> Examples:
        """The user's data, checked against the network and the loss."""
        dtype = float_type(self.net)
        X, Y = by_name(self.net, X, Y, prefix)
        x = as_rows(prefix + "X", X, dtype, copy=copy)
        if Y is None and self.custom is None:
            raise ValueError(f"{prefix}Y is missing: only objective= can do without targets.")
        targets = np.zeros(len(x)) if Y is None else Y
        y = as_rows(prefix + "Y", targets, dtype, allow_nan=not self.is_ours, copy=copy)
        if weights is not None:
            weights = as_numbers(prefix + "sample_weight", weights, dtype, copy=copy)
            if weights.shape != (len(x),):
                raise ValueError(
                    f"{prefix}sample_weight has shape {weights.shape}: give one weight for each "
                    f"of the {len(x)} rows."
                )
        if len(x) != len(y):
            raise ValueError(
                f"{prefix}X has {len(x)} rows, but {prefix}Y has {len(y)}: "
                "give one row of each for every example."
            )
        if self.custom is None:
            check_columns(prefix + "X", x, self.net.inputs, "input")
        if self.is_ours:
            self._check_targets(prefix + "Y", y)
        return Examples(x, y, weights)

    def _check_targets(self, name: str, y: Any) -> None:
        one_hot = " For class labels, pass one-hot rows: np.eye(classes)[labels]."
        if not (self.loss.has_several_quantiles and y.shape[1:] == (1,)):
            check_columns(name, y, self.net.outputs, "output", one_hot * (y.shape[1] == 1))
        if self.loss.formula is losses.poisson and y.min() < 0:
            raise ValueError(f"{name} has negative values, but poisson is for counts.")
        if self.loss.formula in (losses.cross_entropy, losses.focal):
            if y.min() < 0 or y.max() > 1:
                raise ValueError(f"{self.loss.name} needs {name} between 0 and 1.{one_hot}")
            if RANGES.get(self.output_activation(), (0, 1)) != (0, 1):
                raise ValueError(
                    f"{self.loss.name} needs probabilities, but the output activation is "
                    f"{self.output_activation()!r}: use output='sigmoid' or 'softmax'."
                )

    def output_activation(self) -> str | None:
        """The name of the built-in activation that makes the prediction, if one does."""
        last = last_layer(self.net)
        return (
            built_in_name(last.activation) if last and inherits(last, Dense, "activate") else None
        )

    def _forward(self, x: Value) -> tuple[Value, Value]:
        """The last layer's net input, if the loss wants it and we know it, and the prediction."""
        net: Any = self.net
        if self.loss.net_input is None or (last := last_layer(net)) is None:
            return None, net(x)
        for layer in [] if last is net else net.layers[:-1]:
            x = layer(x)
        z = last.net_input(x)
        return z, last.activate(z)

    def _loss_of(self, prediction: Value, y: Value, z: Value) -> Value:
        if self.loss.has_several_quantiles:
            count, outputs = np.shape(self.loss.settings["quantile"])[-1], prediction.shape[-1]
            if count not in (1, outputs):
                raise ValueError(
                    f"pinball has {count} quantiles, but the network has {outputs} output(s): "
                    "give it one output for each."
                )
        if (shape := prediction.shape) == y.shape:
            return self.loss(prediction, y, z)
        # A user's loss, or pinball with several quantiles, may well mean the shapes to differ.
        if self.is_ours and not self.loss.has_several_quantiles:
            check_shapes(prediction, y)
        result = self.loss(prediction, y, z)
        if shape[1:] == (1,) and np.shape(result) == y.shape:
            check_shapes(prediction, y)
        return result

    def _values(self, x: Value, y: Value, seen: Function | None, must_match_rows: bool) -> Tensor:
        if self.custom is not None:
            return _checked(self.custom(self.net, x, y), len(x) if must_match_rows else None)
        z, prediction = self._forward(x)
        if seen:
            seen(prediction)
        prediction = prediction.reshape(-1, 1) if prediction.ndim == 1 else prediction
        return _checked(self._loss_of(prediction, y, z), len(x))

    @property
    def is_built_in(self) -> bool:
        """Whether the network, the loss and the penalty are all our own code."""
        is_our_penalty = self.penalty is None or type(self.penalty) in (L2, Tradeoff)
        return self.is_ours and is_our_penalty and is_built_in(self.net)

    @property
    def goes_row_by_row(self) -> bool:
        """Whether each row's loss is known to be the same whatever other rows it comes with."""
        return self.is_built_in and not self.loss.needs_whole_batch

    def error(
        self, x: Value, y: Value, weights: Value = None, *, seen: Function | None = None
    ) -> Tensor:
        """The mean over the rows of the loss. `seen` is called with the prediction."""
        values = self._values(x, y, seen, must_match_rows=weights is not None)
        if weights is not None or values.shape[1:] != (1,):  # one output has nothing to add up
            values = _summed(values)
        if weights is not None:
            if values.ndim == 0:
                raise ValueError(
                    "sample_weight needs a loss with a value for each row or element, but this "
                    "one returned a scalar: leave the final mean or sum out of it."
                )
            values = values * weights
        return values.mean() if values.ndim else values

    def penalised(self, error: Value, training_rows: int) -> Value:
        if self.penalty is None:
            return error
        if hasattr(self.penalty, "combine"):
            return self.penalty.combine(error, self.net, training_rows)
        extra = self.penalty(self.net)
        if not isinstance(extra, Tensor) or extra.ndim:
            raise ValueError(
                "penalty(net) must return a scalar Tensor computed from the parameters "
                "themselves, not from their .data."
            )
        return error + extra
