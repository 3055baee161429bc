"""Native code holds integers as doubles. This proves, while lowering, that they stay exact."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from tinygraph.compiler.graph import Graph, Node

Range: TypeAlias = tuple[float, float]  # the lowest and the highest that an element can be

_EXACT = 2**53 - 1
_UNKNOWN = (-math.inf, math.inf)
_SELECTING = ("copy", "max", "min", "floor", "ceil", "trunc")  # each result is one of the inputs
_PIECEWISE_MONOTONE = (
    "add", "subtract", "multiply", "negative", "absolute", "sign", "maximum", "minimum",
)  # fmt: skip


class Ranges:
    """The range of each integer node of a graph, worked out from those of its operands."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._known: dict[Node, Range] = {}

    def is_exact(self, node: Node) -> bool:
        """Whether, for any input, a double holds what NumPy's integer would."""
        return self.of(node) != _UNKNOWN

    def of(self, node: Node) -> Range:
        if node.dtype.kind not in "iu":
            return (0, 1) if node.dtype == bool else _UNKNOWN
        if node not in self._known:
            operands = [self.of(use.node) for use in node.operands]
            low, high = _UNKNOWN if _UNKNOWN in operands else self._derived(node, operands)
            limits = np.iinfo(node.dtype)  # past them, NumPy wraps around
            fits = max(limits.min, -_EXACT) <= low and high <= min(limits.max, _EXACT)
            self._known[node] = (low, high) if fits else _UNKNOWN
        return self._known[node]

    def _derived(self, node: Node, operands: list[Range]) -> Range:
        op = node.op
        if op == "literal":
            return float.fromhex(node.detail), float.fromhex(node.detail)
        if op == "constant":
            values = self.graph.constants[node.detail]
            return float(values.min()), float(values.max())
        if op in _SELECTING:
            return operands[0]
        if op in _PIECEWISE_MONOTONE:
            return _at_corners(op, *operands)
        if op == "where":
            return _covering(*operands[1:])
        if op == "sum":
            term = _at_corners("multiply", *operands) if len(operands) == 2 else operands[0]
            return _at_corners("multiply", term, (1, math.prod(node.reduced)))
        if op == "move":
            targets = np.concatenate(
                [np.frombuffer(table, np.int64).reshape(2, -1)[0] for table in node.detail]
            )
            return _at_corners("multiply", _covering(*operands), (0, np.bincount(targets).max()))
        if op in ("fmod", "remainder"):  # between 0 and the dividend, or 0 and the divisor
            return _covering((0, 0), operands[op == "remainder"])
        if op == "floor_divide":  # the extremes come with a divisor of ±1, or 0 for 0
            return _at_corners("multiply", operands[0], (-(operands[1][0] < 0), 1))
        if op == "power" and operands[1][0] >= 0:  # NumPy refuses a negative exponent
            size = _at_corners("power", _at_corners("absolute", operands[0]), operands[1])[1]
            return (-size if operands[0][0] < 0 else 0), size
        return _UNKNOWN


def _covering(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _at_corners(op: str, *ranges: Range) -> Range:
    """The range of a ufunc that has its extremes where each input is at an end, or nearest 0."""
    points = [np.array([low, high, min(max(low, 0), high)], float) for low, high in ranges]
    with np.errstate(over="ignore"):
        values = getattr(np, op)(*np.ix_(*points))
    return float(values.min()), float(values.max())
