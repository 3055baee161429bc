"""One example's trip through the network and back, by autodiff."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy

from nn.data import Array
from nn.layers import MLP, Dense
from nn.objective import Loss, per_row
from nn.show.subject import weights_and_thresholds
from tinygraph.backward import ancestors, backpropagate
from tinygraph.core.operand import Value
from tinygraph.show.math.expressions import Call, Expr, evaluate
from tinygraph.tensor import TRACKING, Tensor, next_serial, setting, unwrap

# Each symbol belongs to one layer. Users see the first three, in `output_signal`.
OUTPUT, TARGET, NET_INPUT = sympy.symbols("yhat y z")
INPUT, WEIGHT, THRESHOLD, BIAS, WEIGHTED_SUM = sympy.symbols("x w theta bias alpha")
ERROR, RATE = sympy.symbols("E eta")
# The error's gradients. The threshold notation has the first two with the other sign.
BY_NET_INPUT, BY_OUTPUT, BY_WEIGHT, BY_THRESHOLD = sympy.symbols("dz dyhat dw dtheta")
SIGNAL, INCOMING = sympy.symbols("g incoming")


class Example:
    """The numbers of every symbol, in every layer. The network is left as it was."""

    def __init__(self, net: MLP, loss: Loss, x: Array, y: Array, rates: Sequence[float]) -> None:
        # The numbers come from the network's own forward, so that a check against them is real.
        steps: list[tuple[Value, Value, bool]] = []
        twin, start = copy.copy(net), next_serial()
        twin.layers = layers = [_tracked_copy(layer, steps) for layer in net.layers]
        inputs, target = Tensor(x[None].astype(float), requires_grad=True), y.astype(float)
        self.activate = net.layers[-1].activate
        with setting(TRACKING, True), np.errstate(all="ignore"):
            prediction = twin(inputs)
            if len(steps) != len(layers):
                raise TypeError("This network's forward does not go through each layer once.")
            net_inputs, activated, are_linear = zip(*steps)
            outputs = [inputs, *activated[:-1], prediction]
            # A loss can tell a linear output by its being the net input itself.
            self.is_linear = are_linear[-1]
            net_input = prediction if self.is_linear else net_inputs[-1]
            error = per_row(loss(prediction, Tensor(target[None]), net_input), 1).sum()
        nodes = ancestors(error)
        gradients = backpropagate(nodes, np.ones((), error.dtype))

        # The tracked Tensors that the loss or an activation brings in. Formulas hold them fixed.
        self.other_leaves = {id(n): n for n in nodes if n.serial < start and not n.inputs}
        for path, parameter in weights_and_thresholds(net).items():
            if id(parameter) in self.other_leaves:
                raise ValueError(
                    f"The loss or an activation reads {path} itself, which the textbook's updates "
                    "leave out. Use tg.explain on the loss's value to follow every path."
                )

        def by(node: Any) -> Array:
            gradient = gradients.get(node)
            return np.zeros(node.shape) if gradient is None else np.asarray(gradient)

        self.prediction = outputs[-1]
        self.layers: list[dict[Expr, Value]] = [
            {
                INPUT: unwrap(before).T,
                WEIGHT: layer.weight.data,
                THRESHOLD: layer.threshold.data,
                BIAS: -layer.threshold.data,
                WEIGHTED_SUM: z.data[0] + layer.threshold.data,
                NET_INPUT: z.data[0],
                OUTPUT: unwrap(after)[0],
                TARGET: target,
                ERROR: error.data,
                RATE: rate,
                BY_OUTPUT: by(after)[0],
                INCOMING: -by(after)[0],
                BY_NET_INPUT: by(z)[0],
                SIGNAL: -by(z)[0],
                BY_WEIGHT: by(layer.weight),
                BY_THRESHOLD: by(layer.threshold),
            }
            for layer, before, z, after, rate in zip(
                layers, outputs, net_inputs, outputs[1:], rates
            )
        ]

    def values(self, layer: int, expr: Expr) -> Array:
        """The numbers of `expr`: one, one for each unit, or one for each input and unit."""
        return np.asarray(evaluate(expr, self.layers[layer]))

    def value(self, layer: int, expr: Expr, source: int, unit: int) -> float:
        if _is_of_one_weight(expr):
            # One weight's update: there is no need to work out the whole matrix.
            own = {x: self.value(layer, x, source, unit) for x in expr.free_symbols}
            return float(evaluate(expr, own))
        values = self.values(layer, expr)
        place = [index if n > 1 else 0 for index, n in zip((unit, source), values.shape[::-1])]
        return float(values[tuple(place[::-1])])


def of_units(examples: Sequence[Example], layer: int) -> Iterator[Array]:
    """The vectors that have a number for each unit of a layer. Layer −1 is the input."""
    for example in examples:
        values = example.layers[max(layer, 0)]
        if layer < 0:
            yield values[INPUT][:, 0]
        else:
            yield from (values[symbol] for symbol in (OUTPUT, SIGNAL, THRESHOLD))
        if layer == len(example.layers) - 1 and values[TARGET].shape == values[OUTPUT].shape:
            yield values[TARGET]


@functools.lru_cache(maxsize=1024)
def _is_of_one_weight(expr: Expr) -> bool:
    return bool(expr.args) and expr.has(INPUT, WEIGHT) and not expr.has(Call)


def _tracked_copy(layer: Dense, steps: list[tuple[Value, Value, bool]]) -> Dense:
    """The layer in float64, and with gradients even if it is frozen.

    Each call adds to `steps` its net input, its output, and whether those are the same.
    """

    def activate(z: Value) -> Value:
        output = layer.activate(z)
        steps.append((z, z * 1 if output is z else output, output is z))  # each needs a gradient
        return steps[-1][1]

    twin = copy.copy(layer)
    vars(twin)["activate"] = activate
    twin.weight = Tensor(np.asarray(layer.weight.data, float), requires_grad=True)
    twin.threshold = Tensor(np.asarray(layer.threshold.data, float), requires_grad=True)
    return twin


def agree(derived: Array, autodiff: Array) -> bool:
    """Whether a formula's numbers are autodiff's, to rounding."""
    with np.errstate(all="ignore"):
        return bool(np.abs(derived - autodiff).max() <= 1e-7 * np.abs(autodiff).max() + 1e-13)
