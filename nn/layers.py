"""The textbook network: layers of neurons with weights and thresholds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nn.activations import ACTIVATIONS, Activation, activation_name, built_in_name, find_activation
from nn.checks import choice, positive_integer
from nn.data import Array, as_numbers, check_columns, in_order
from nn.module import Module
from tinygraph.core.limits import check_fits_in_memory
from tinygraph.core.operand import Value
from tinygraph.core.storage import unwrap
from tinygraph.core.values import as_array
from tinygraph.tensor import Tensor, no_grad, wrap

_FEWEST_ROWS = 256  # that are worth predicting at a time


def _glorot(inputs: int, units: int, rng: np.random.Generator) -> tuple[Array, Array]:
    reach = min(1, math.sqrt(6 / (inputs + units)))
    return rng.uniform(-reach, reach, (inputs, units)), np.zeros(units)


def _uniform(inputs: int, units: int, rng: np.random.Generator) -> tuple[Array, Array]:
    return rng.uniform(-1, 1, (inputs, units)), rng.uniform(-1, 1, units)


def _check_room(sizes: Sequence[int]) -> None:
    count = sum((inputs + 1) * units for inputs, units in itertools.pairwise(sizes))
    # Training holds the values, their gradients and the updated values.
    check_fits_in_memory(f"A network of {count:,} parameters", 3 * 8 * count, "Use smaller sizes.")


class Dense(Module):
    """One layer: activation(x @ weight − threshold). A threshold is a negated bias.

    >>> layer = nn.Dense(3, 2, "tanh", seed=0)
    >>> layer.weight.shape, layer.threshold.shape
    ((3, 2), (2,))
    """

    inputs: int
    outputs: int

    def __init__(
        self,
        inputs: int,
        units: int,
        activation: Activation = "sigmoid",
        *,
        init: str = "glorot",
        seed: Any = None,
        dtype: Any = np.float64,
    ) -> None:
        self.inputs = positive_integer("inputs", inputs)
        self.outputs = positive_integer("units", units)
        self.activation = activation
        if built_in_name(activation) == "softmax" and units == 1:
            raise ValueError("softmax over one unit is always 1: use 'sigmoid', or more units.")
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
        _check_room([self.inputs, self.outputs])
        draw = choice("init", init, {"glorot": _glorot, "uniform": _uniform})
        weight, threshold = draw(self.inputs, self.outputs, np.random.default_rng(seed))
        self.weight = Tensor(weight.astype(dtype, copy=False), requires_grad=True, name="w")
        self.threshold = Tensor(threshold.astype(dtype), requires_grad=True, name="θ")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "bias":
            raise AttributeError("A layer has no bias: write `layer.threshold.data[...] = -bias`.")
        if name == "activation":
            find_activation(value)
        if name in ("weight", "threshold") and not isinstance(value, Tensor):
            raise TypeError(f"{name} is a Tensor: write `layer.{name}.data[...] = values`.")
        super().__setattr__(name, value)

    @property
    def activation_name(self) -> str:
        return activation_name(self.activation)

    def net_input(self, x: Value) -> Value:
        """What the activation is applied to: β − θ."""
        x, weight = x if type(x) is Tensor else as_array(x), self.weight
        if x.shape[-1:] != (self.inputs,):
            raise ValueError(
                f"x has shape {x.shape}, but the layer has {self.inputs} input(s): "
                "give x one column for each."
            )
        if x.dtype != weight.dtype:
            x = x.astype(weight.dtype)
        return x @ weight - self.threshold

    def activate(self, z: Value) -> Value:
        activation = self.activation
        return activation(z) if callable(activation) else ACTIVATIONS[activation](z)

    def forward(self, x: Value) -> Value:
        return self.activate(self.net_input(x))

    def __repr__(self) -> str:
        return f"Dense({self.inputs}, {self.outputs}, {self.activation_name!r})"


class MLP(Module):
    """Dense layers in a row. `sizes` counts the inputs, each hidden layer's units, the outputs.

    `hidden` is one activation, or a list with one for each hidden layer. `init="uniform"` is
    the textbook's U(−1, 1); the default, "glorot", doesn't saturate wide layers.

    >>> net = nn.MLP([2, 5, 1], hidden="tanh", output="linear", seed=0)
    >>> net.predict([[0.0, 0.0]])
    array([[0.]])
    """

    def __init__(
        self,
        sizes: Sequence[int],
        hidden: Activation | Sequence[Activation] = "sigmoid",
        output: Activation = "sigmoid",
        *,
        init: str = "glorot",
        seed: Any = None,
        dtype: Any = np.float64,
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(
                f"sizes must list the inputs, any hidden layers and the outputs, "
                f"such as [2, 5, 1], not {sizes!r}."
            )
        sizes = [positive_integer("Each of sizes", size) for size in sizes]
        _check_room(sizes)
        depth = len(sizes) - 2
        listed: list[Any] = list(hidden) if isinstance(hidden, (list, tuple)) else [hidden]
        for activation in listed:
            find_activation(activation, "hidden activation")
        find_activation(output, "output activation")
        each = listed if isinstance(hidden, (list, tuple)) else listed * depth
        if len(each) != depth:
            raise ValueError(f"hidden lists {len(each)} activations for {depth} hidden layer(s).")

        rng = np.random.default_rng(seed)
        self.layers = [
            Dense(inputs, units, activation, init=init, seed=rng, dtype=dtype)
            for (inputs, units), activation in zip(itertools.pairwise(sizes), [*each, output])
        ]
        self.inputs, self.outputs = sizes[0], sizes[-1]
        if depth == 1:  # the textbook's letters
            self.layers[0].weight.name, self.layers[0].threshold.name = "v", "γ"
        elif depth > 1:
            for number, layer in enumerate(self.layers, 1):
                layer.weight.name, layer.threshold.name = f"w{number}", f"θ{number}"

    @property
    def sizes(self) -> list[int]:
        return [self.layers[0].inputs, *(layer.outputs for layer in self.layers)]

    def forward(self, x: Value) -> Value:
        if labels := self._fitted_columns[0]:
            x = in_order("X", x, labels)
        for layer in self.layers:
            x = layer(x)
        return x

    def predict(self, X: Any) -> Array:
        """The outputs for the rows of `X` (or for one example) as an array, with no graph."""
        X = in_order("X", X, self._fitted_columns[0])
        x = as_numbers("X", X, self.layers[0].weight.dtype)
        if x.ndim == 1 and self.inputs != 1:
            return np.asarray(self.predict(x[None])[0])
        x = x[:, None] if x.ndim == 1 else x
        check_columns("X", x, self.inputs, "input")
        with no_grad():
            if len(x) <= _FEWEST_ROWS or not is_built_in(self):  # a user's code may compare rows
                return np.array(unwrap(self(wrap(x))))
            rows = max(_FEWEST_ROWS, 2**15 // max(self.sizes))  # so that a layer stays in cache
            parts = [unwrap(self(wrap(x[i : i + rows]))) for i in range(0, len(x), rows)]
        return np.concatenate(parts)

    def __repr__(self) -> str:
        *hidden, output = (layer.activation_name for layer in self.layers)
        return f"MLP({self.sizes}, hidden={hidden}, output={output!r})"


def inherits(module: Any, base: type, *methods: str) -> bool:
    """Whether `module` is a `base` with these methods as they are: not overridden or replaced."""
    return isinstance(module, base) and all(
        getattr(module, name) == getattr(base, name).__get__(module) for name in methods
    )


def _stack(net: Any) -> list[Any]:
    return net.layers if inherits(net, MLP, "__call__", "forward") else [net]


def last_layer(net: Any) -> Dense | None:
    """The layer whose output is the prediction, if no user's code runs after its activation."""
    last = _stack(net)[-1]
    return last if inherits(last, Dense, "__call__", "forward") else None


def is_plain(net: Any) -> bool:
    """Whether `net` is an MLP or a Dense whose every layer is f(x @ weight − threshold)."""
    methods = "__call__", "forward", "net_input", "activate"
    return all(inherits(layer, Dense, *methods) for layer in _stack(net))


def is_built_in(net: Any) -> bool:
    """Whether `net` is plain, of our own classes and activations, and so runs no user's code."""
    is_ours = type(net) in (MLP, Dense) and is_plain(net)
    return is_ours and all(type(x) is Dense and built_in_name(x.activation) for x in _stack(net))


def hidden_sizes(inputs: int, outputs: int) -> list[int]:
    """Hidden sizes worth cross-validating: √(n + l) + 1…10, log₂ n and √(n·l), rounded.

    >>> nn.hidden_sizes(8, 1)
    [3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]
    """
    inputs, outputs = positive_integer("inputs", inputs), positive_integer("outputs", outputs)
    rules = [math.sqrt(inputs + outputs) + extra for extra in range(1, 11)]
    rules += [math.log2(inputs), math.sqrt(inputs * outputs)]
    return sorted({max(1, round(size)) for size in rules})
