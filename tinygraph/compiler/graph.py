"""The lowered program: a graph of array operations, simplified as it is built.

Nodes have no axes of length 1. Transposing and broadcasting make no node: they only change how
a consumer's axes map to its operand's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from tinygraph.core.operand import Shape

Axes: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]

LEAVES = ("state", "data", "constant", "literal")
REDUCTIONS = ("sum", "max", "min")  # a sum of two operands adds up their products
_LITERALS = (0.0, 1.0, -1.0, 2.0, 0.5)  # part of the code; other numbers are run-time inputs


class Use(NamedTuple):
    node: Node
    axes: Axes  # for each axis of the node, the consumer's axis that runs along it

    def through(self, outer: Sequence[int] | dict[int, int]) -> Use:
        """The same use, with the consumer's axes renamed."""
        return Use(self.node, tuple([outer[axis] for axis in self.axes])) if self.axes else self

    def operands(self) -> list[Use]:
        """An elementwise node's own operands, as its consumer would see them."""
        return [use.through(self.axes) for use in self.node.operands]


@dataclass(eq=False, slots=True)
class Node:
    op: str  # a leaf, a reduction, "move", or the name of an elementwise function
    shape: Shape
    dtype: DType
    operands: tuple[Use, ...]
    reduced: Shape  # the lengths of the axes that are reduced, numbered on after `shape`'s
    detail: Any  # a leaf's position or value; a move's tables
    number: int

    @property
    def is_elementwise(self) -> bool:
        return self.op not in (*LEAVES, *REDUCTIONS, "move")


def storage(dtype: DType) -> DType:
    """Native code holds every number as a float: booleans as 0 and 1, integers as doubles."""
    return np.dtype(np.float32 if dtype in (np.float32, bool) else np.float64)


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[Hashable, Node] = {}  # by structure, so that nothing is computed twice
        self.constants: list[Any] = []
        self._constant_nodes: dict[Hashable, Node] = {}

    def node(
        self,
        op: str,
        shape: Shape,
        dtype: DType,
        operands: Sequence[Use] = (),
        reduced: Shape = (),
        detail: Hashable = None,
    ) -> Node:
        key = (op, shape, dtype, tuple([(x.number, axes) for x, axes in operands]), reduced, detail)
        if key not in self.nodes:
            number = len(self.nodes)
            self.nodes[key] = Node(op, shape, dtype, tuple(operands), reduced, detail, number)
        return self.nodes[key]

    def leaf(self, op: str, shape: Shape, dtype: DType, detail: Hashable) -> Use:
        axes = tuple(axis for axis, length in enumerate(shape) if length != 1)
        return Use(self.node(op, tuple(shape[axis] for axis in axes), dtype, detail=detail), axes)

    def array(self, values: Any) -> Use:
        """An array that stays the same from step to step."""
        self.constants.append(values)
        return self.leaf("constant", values.shape, values.dtype, len(self.constants) - 1)

    def scalar(self, value: Any, dtype: DType) -> Use:
        value = np.array(value, dtype)
        if float(value) in _LITERALS:
            return Use(self.node("literal", (), dtype, detail=float(value).hex()), ())
        key = (value.tobytes(), dtype)
        if key not in self._constant_nodes:
            self._constant_nodes[key] = self.array(value).node
        return Use(self._constant_nodes[key], ())

    def value_of(self, x: Use) -> float | None:
        """The value of a scalar that is known already."""
        if x.node.op == "literal":
            return float.fromhex(x.node.detail)
        is_scalar = x.node.op == "constant" and not x.node.shape
        return float(self.constants[x.node.detail].item()) if is_scalar else None

    def elementwise(self, op: str, operands: Sequence[Use], shape: Shape, dtype: DType) -> Use:
        """A node over just those axes of `shape` along which some operand varies."""
        rule = self._simplifications.get(op)
        if rule and (simpler := rule(self, operands[0], operands[1], shape, dtype)):
            return simpler
        spanned = tuple(sorted({axis for x in operands for axis in x.axes}))
        if spanned and spanned[-1] >= len(spanned):  # close the gaps in their numbering
            renamed = {axis: i for i, axis in enumerate(spanned)}
            operands = [x.through(renamed) for x in operands]
        return Use(
            self.node(op, tuple([shape[axis] for axis in spanned]), dtype, operands), spanned
        )

    def _product(self, a: Use, b: Use, shape: Shape, dtype: DType) -> Use | None:
        def times(*factors: Use) -> Use:
            return self.elementwise("multiply", factors, shape, dtype)

        factor = self.value_of(a)
        if factor is None and self.value_of(b) is not None:
            return times(b, a)  # the known factor goes first
        if factor == 1:
            return b
        if a.axes or b.node.op != "multiply":
            return None
        first, second = b.operands()
        # 2 or ½ folds in without rounding, unless the factor is near either end of its range.
        is_literal = first.node.op == "literal" and dtype.kind == "f"
        if is_literal and factor is not None and 1e-30 < abs(factor) < 1e30:
            return times(self.scalar(factor * float.fromhex(first.node.detail), dtype), second)
        if 0 < len(first.axes) < len(b.axes):  # scale one side of an outer product, not all of it
            return times(times(a, first), second)
        return None

    def _quotient(self, a: Use, b: Use, shape: Shape, dtype: DType) -> Use | None:
        return a if self.value_of(b) == 1 else None

    def _power(self, base: Use, exponent: Use, shape: Shape, dtype: DType) -> Use | None:
        n = self.value_of(exponent)
        if n == 0.5:
            return self.elementwise("sqrt", [base], shape, dtype)
        if n is None or n not in range(-1, 9):
            return None
        result = self.scalar(1, dtype)
        for _ in range(abs(int(n))):
            result = self.elementwise(
                "multiply" if n > 0 else "divide", [result, base], shape, dtype
            )
        return result

    _simplifications: ClassVar = {"multiply": _product, "divide": _quotient, "power": _power}

    def reduce(
        self, op: str, operands: Sequence[Use], shape: Shape, over: Axes, dtype: DType
    ) -> Use:
        """Reduce over some axes of `shape`. The result keeps that numbering of the axes."""
        x = operands[0]
        if op == "sum" and len(operands) == 1 and x.node.op in ("multiply", "negative"):
            inner = x.operands()
            total = self.reduce(op, inner, shape, over, dtype)
            if len(inner) == 2:
                return total
            # Not `negative`, which would turn a sum of 0 into −0.
            return self.elementwise("subtract", [self.scalar(0, dtype), total], shape, dtype)

        spanned = sorted({axis for use in operands for axis in use.axes})
        kept, gone = [a for a in spanned if a not in over], [a for a in spanned if a in over]
        if gone:
            renamed = {axis: i for i, axis in enumerate(kept + gone)}
            own_shape, reduced = (tuple(shape[axis] for axis in axes) for axes in (kept, gone))
            inner = [use.through(renamed) for use in operands]
            x = Use(self.node(op, own_shape, dtype, inner, reduced), tuple(kept))
        elif len(operands) == 2:
            x = self.elementwise("multiply", operands, shape, dtype)
        copies = math.prod(shape[axis] for axis in over if axis not in gone) if op == "sum" else 1
        return self.elementwise("multiply", [self.scalar(copies, dtype), x], shape, dtype)


@dataclass(frozen=True, eq=False)
class LoweredStep:
    """A step as a graph. The same machine code serves all that have the same structure."""

    graph: Graph
    state: list[Node]
    data: list[Node]
    rows: int
    result: Node
    updates: dict[Node, Node]  # the next value of each piece of state that changes

    @functools.cached_property
    def structure(self) -> tuple[Any, ...]:
        updates = tuple((old.number, new.number) for old, new in self.updates.items())
        return tuple(self.graph.nodes), self.rows, self.result.number, updates
