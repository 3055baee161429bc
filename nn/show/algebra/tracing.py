"""Running a layer, an activation or a loss on the symbols of one typical unit.

An array here has at most one axis for each kind of unit, so its length says which index it has.
Reshaping and transposing then change nothing, and a sum or a matrix product is a Σ over an index.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import sympy

from tinygraph.backward import ancestors, sweep
from tinygraph.core.operand import Function, Value
from tinygraph.show.known import known_name
from tinygraph.show.math.expressions import Call, Expr, Head, constant, name_of
from tinygraph.show.math.products import is_negative
from tinygraph.show.math.simplify import equal, folded, where
from tinygraph.show.math.value import NoFormula, Symbolic, symbolic_closures
from tinygraph.tensor import next_serial, unwrap

INPUTS, UNITS = -2, -1  # the axes of a layer's numbers
_MOST_NESTED_IFS = 4


def varies(expr: Expr) -> bool:
    """Whether `expr` differs from unit to unit."""
    if isinstance(expr, Call) and expr.head.shape is not None:
        return bool(expr.head.shape)
    return bool(expr.is_Symbol) or any(map(varies, expr.args))


def is_elementwise(expr: Expr) -> bool:
    """Whether a unit's value of `expr` comes from that unit's own symbols alone."""
    return all(c.head.shape is None or name_of(c) == "constant" for c in expr.atoms(Call))


def total(term: Expr, count: int, axis: int = UNITS) -> Expr:
    """The sum of `term` over `count` units, with what they all share taken outside."""
    factors = sympy.Mul.make_args(term)
    shared = sympy.Mul(*(factor for factor in factors if not varies(factor)))
    inside = sympy.Mul(*filter(varies, factors))
    if inside == 1:
        return count * shared
    if all(map(is_negative, sympy.Add.make_args(inside))):
        shared, inside = -shared, -inside
    options = {"axis": axis, "count": count}
    return shared * Head("total", (axis, count), lambda x: np.sum(x, axis), options, ())(inside)


@dataclass
class Trace:
    """One run of some code, along one path through its `if` statements."""

    axes: dict[int, int]  # an axis's length -> INPUTS or UNITS
    letter: str  # for constants that differ from unit to unit
    answers: list[bool]  # to the `if` statements still to come
    constants: dict[Expr, str] = field(default_factory=dict)

    def variable(self, expr: Expr, value: Value) -> Traced:
        variable = Traced(expr, value, self)
        variable.requires_grad = True
        return variable

    def lengths(self, x: Value) -> set[int]:
        """The indices that `x` has."""
        lengths = [n for n in np.shape(x) if n != 1]
        if len(set(lengths)) < len(lengths) or not set(lengths) <= set(self.axes):
            raise NoFormula("this array does not have one value a unit")
        return set(lengths)


class _Undecided(NoFormula):
    """An `if` was reached, with the condition in `args[0]`."""


class OneUnit(Symbolic):
    """An array, as the formula for its typical element."""

    def __init__(self, expr: Expr, value: Value, trace: Trace) -> None:
        trace.lengths(value)
        super().__init__(expr, value)
        self.origin = trace

    def another(self, expr: Expr, value: Value) -> Self:
        return type(self)(expr, value, self.origin)

    def expr_of(self, x: Value) -> Expr:
        if isinstance(x, Symbolic):
            return x.expr
        values = np.ravel(x)
        if not self.origin.lengths(x) or np.all(values == values[0]):
            return constant(values[0])
        array, constants = constant(values), self.origin.constants
        letter = constants.setdefault(array, self.origin.letter + "′" * len(constants))
        return replace(array.head, key=(array.head.key, letter), options={"letter": letter})()

    def formula(
        self, op: Function, inputs: Sequence[Value], options: dict[str, Any], value: Value
    ) -> Expr:
        name, first, lengths = known_name(op), self.expr_of(inputs[0]), self.origin.lengths
        if name in ("reshape", "transpose", "broadcast_to"):
            return first
        if name in ("max", "min", "any", "all") and np.size(inputs[0]) == 1:
            return first
        if name in ("sum", "mean"):
            for count in lengths(inputs[0]) - lengths(value):
                first = total(first, count, self.origin.axes[count]) / (
                    count if name == "mean" else 1
                )
            return first
        if name == "matmul":
            count, product = inputs[0].shape[-1], first * self.expr_of(inputs[1])
            return product if count == 1 else total(product, count, self.origin.axes[count])
        if name in ("getitem", "scatter"):
            return _moved(first, op, inputs[0], options)
        return super().formula(op, inputs, options, value)

    def head(
        self, op: Function, inputs: Sequence[Value], options: dict[str, Any], value: Value
    ) -> Head:
        head = super().head(op, inputs, options, value)
        if head.shape is None:
            return head
        shapes = tuple(np.shape(x) for x in inputs)
        shape = tuple(self.origin.lengths(value))

        def compute(*vectors: Value) -> Value:
            return np.reshape(head.compute(*map(np.resize, vectors, shapes)), shape)

        return replace(head, key=(head.key, shapes), compute=compute, shape=shape)


class Traced(OneUnit):
    """One that remembers how it was made, as a Tensor does, so that it can be swept."""

    op: Any = None
    inputs: tuple[Value, ...] = ()
    given: tuple[Value, ...] = ()
    options: dict[str, Any] | None = None
    requires_grad = False

    def __init__(self, expr: Expr, value: Value, trace: Trace) -> None:
        super().__init__(expr, value, trace)
        self.serial = next_serial()

    def detach(self) -> Self:
        return self.another(self.expr, self.value)

    data = property(detach)

    def __bool__(self) -> bool:
        if not self.origin.answers:
            raise _Undecided(self.expr)
        return self.origin.answers.pop(0)

    def apply(self, op: Function, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        result = super().apply(op, inputs, options)
        result.op, result.options = op, options
        if result.dtype != bool and any(getattr(x, "requires_grad", False) for x in inputs):
            result.inputs = result.given = inputs
            result.requires_grad = True
        return result


def _moved(expr: Expr, op: Function, x: Value, options: dict[str, Any]) -> Expr:
    """Indexing or its reverse, where that keeps all units in place or moves a single one."""
    numbered = np.arange(1.0, x.size + 1)
    moved = np.ravel(op(numbered.reshape(x.shape), **options))
    if np.array_equal(moved, numbered):
        return expr
    if op.__name__ == "getitem" and moved.size == 1:
        unit = int(moved[0]) - 1
        pick = Head("unit", unit, lambda vector: vector[unit], {"unit": unit}, ())
        return pick(expr) if varies(expr) else expr
    if op.__name__ == "scatter" and x.size == 1:
        index = Head("index", None, lambda: np.arange(1, moved.size + 1), shape=moved.shape)
        return where(equal(index(), int(moved.argmax()) + 1), expr, 0)
    raise NoFormula("it moves several units")


def pulled_back(result: Value, upstream: Expr, *variables: Traced, name: Expr = None) -> list[Expr]:
    """The expression of `result`, then each variable's gradient by the engine's own sweep.

    In the gradients, `result` goes by `name` if it is given one.
    """
    result, trace = unwrap(result), variables[0].origin
    if not isinstance(result, Traced):  # a constant
        result = Traced(variables[0].expr_of(result), result, trace)

    def pullback(node: Any) -> tuple[Sequence[Function | None], Value]:
        inputs = [
            OneUnit(x.expr, x.value, trace) if isinstance(x, Traced) else x for x in node.inputs
        ]
        output = name if node is result and name is not None else node.expr
        return symbolic_closures(node.op, inputs, node.options), OneUnit(output, node.value, trace)

    seed = OneUnit(upstream, np.ones(result.shape), trace)
    gradients = sweep(ancestors(result), seed, pullback)
    found = (gradients.get(variable) for variable in variables)
    return [result.expr, *(sympy.S.Zero if g is None else g.expr for g in found)]


def traced(
    run: Callable[[Trace], list[Expr]],
    axes: dict[int, int],
    letter: str = "c",
    answers: Sequence[bool] = (),
) -> list[Expr]:
    """The expressions from `run`. Where it meets an `if`, it goes both ways and gives cases."""
    try:
        with np.errstate(all="ignore"):
            return run(Trace(axes, letter, list(answers)))
    except _Undecided as undecided:
        if len(answers) >= _MOST_NESTED_IFS:
            raise NoFormula("it has too many branches") from None
        condition = undecided.args[0]
    branches = []
    for answer in (True, False):
        with contextlib.suppress(ValueError, AssertionError):  # the code's own check on its input
            branches.append(traced(run, axes, letter, [*answers, answer]))
    if not branches:
        raise NoFormula("every branch fails")
    return [folded(where(condition, a, b)) for a, b in zip(branches[0], branches[-1])]
