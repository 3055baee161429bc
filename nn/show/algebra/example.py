"""One example's trip through the network and back, by autodiff."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from nn.backprop import Pass
from nn.data import Array
from nn.layers import MLP
from nn.objective import Loss
from nn.show.subject import weights_and_thresholds
from tinygraph.core.operand import Value
from tinygraph.core.storage import unwrap
from tinygraph.show.math.expressions import Applied, Expr, evaluate
from tinygraph.show.math.typeset import Math, number

INPUTS, UNITS = -2, -1  # the indices, which are the axes of a layer's numbers

# Each symbol belongs to one layer. Users see the first three, in `output_signal`.
OUTPUT, TARGET, NET_INPUT = sympy.symbols("yhat y z")
INPUT, WEIGHT, THRESHOLD, BIAS, WEIGHTED_SUM = sympy.symbols("x w theta bias alpha")
ERROR, RATE = sympy.symbols("E eta")
# The error's gradients. The threshold notation has the first two with the other sign.
BY_NET_INPUT, BY_OUTPUT, BY_WEIGHT, BY_THRESHOLD = sympy.symbols("dz dyhat dw dtheta")
SIGNAL, INCOMING = sympy.symbols("g incoming")
_NEGATIVES = {BIAS: THRESHOLD, INCOMING: BY_OUTPUT, SIGNAL: BY_NET_INPUT}


class Quantity(NamedTuple):
    """One number in a derivation: the arguments of `Example.value`."""

    layer: int
    expr: Expr
    source: int = 0
    unit: int = 0


class Example:
    """The numbers of every symbol, in every layer. The network is left as it was."""

    def __init__(self, net: MLP, loss: Loss, x: Array, y: Array, rates: Sequence[float]) -> None:
        self.net, self.loss = net, loss
        with np.errstate(all="ignore"):
            self.run = run = Pass(net, x[None], y[None], loss, float)
        for path, parameter in weights_and_thresholds(net).items():
            if any(parameter is leaf for leaf in run.other_leaves):
                raise ValueError(
                    f"The loss or an activation reads {path} itself, which the textbook's updates "
                    "leave out. Use tg.explain on the loss's value to follow every path."
                )
        # Take the outputs that the network's own forward passed on, so that the formulas are
        # checked against that forward.
        outputs = [*(layer.input for layer in run.layers[1:]), run.prediction]
        self.layers: list[dict[Expr, Value]] = []
        for (before, weight, threshold, z, _), after, rate in zip(run.layers, outputs, rates):
            values = {
                INPUT: unwrap(before).T,
                WEIGHT: unwrap(weight),
                THRESHOLD: unwrap(threshold),
                NET_INPUT: unwrap(z)[0],
                OUTPUT: unwrap(after)[0],
                TARGET: y.astype(float),
                ERROR: run.errors[0],
                RATE: rate,
                BY_OUTPUT: run.gradient(after)[0],
                BY_NET_INPUT: run.gradient(z)[0],
                BY_WEIGHT: run.gradient(weight),
                BY_THRESHOLD: run.gradient(threshold),
            }
            values[WEIGHTED_SUM] = values[NET_INPUT] + values[THRESHOLD]
            values.update({symbol: -values[opposite] for symbol, opposite in _NEGATIVES.items()})
            self.layers.append(values)

    def values(self, layer: int, expr: Expr) -> Array:
        """The numbers of `expr`: one, one for each unit, or one for each input and unit."""
        return np.asarray(evaluate(expr, self.layers[layer]))

    def value(self, layer: int, expr: Expr, source: int, unit: int) -> float:
        if symbols := _symbols_of_one_weight(expr):
            # One weight's update: there is no need to work out the whole matrix.
            own = {x: self.value(layer, x, source, unit) for x in symbols}
            return float(evaluate(expr, own))
        values = self.values(layer, expr)
        place = [index if n > 1 else 0 for index, n in zip((unit, source), values.shape[::-1])]
        return float(values[tuple(place[::-1])])

    def number(self, quantity: Quantity) -> Math:
        return number(self.value(*quantity))

    def either(self, condition: Quantity, then: Math, otherwise: Math) -> Math:
        return then if self.value(*condition) else otherwise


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
def _symbols_of_one_weight(expr: Expr) -> tuple[Expr, ...]:
    """The symbols of `expr`, if it is plain arithmetic on a weight or an input."""
    is_plain = expr.args and expr.has(INPUT, WEIGHT) and not expr.has(Applied)
    return tuple(expr.free_symbols) if is_plain else ()


def agree(derived: Array, autodiff: Array) -> bool:
    """Whether a formula's numbers are autodiff's, to rounding."""
    with np.errstate(all="ignore"):
        return bool(np.abs(derived - autodiff).max() <= 1e-7 * np.abs(autodiff).max() + 1e-13)
