"""A value that stands for a formula, for the engine's rules and closures to run on."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import numpy as np
import sympy

from tinygraph.core.absorb import is_elementwise
from tinygraph.core.operand import Function, Operand, Value
from tinygraph.core.values import as_array, map_nested
from tinygraph.show.known import known_name
from tinygraph.show.math.expressions import (
    ARITHMETIC,
    Expr,
    Head,
    constant,
    fingerprint,
    size,
)
from tinygraph.show.numerals import as_typed

_LONGEST_FORMULA = 1000
_LONGEST_CLOSURE = 60  # in symbols; a longer one is an algorithm, and is better named

# In a formula, true and false are 1 and 0, which the bitwise functions refuse.
_AS_LOGIC: dict[Any, Function] = {
    **{np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or},
    **{np.bitwise_xor: np.logical_xor, np.invert: np.logical_not},
}


class NoFormula(TypeError):
    """Some code did what a formula can't say."""


class Symbolic(Operand):
    """A SymPy expression, together with the numbers that it has in one example.

    >>> x = Symbolic(sympy.Symbol("x"), 3.0)
    >>> y = x * x / 2
    >>> y.expr, y.value
    (x**2/2, array(4.5))
    """

    def __init__(self, expr: Expr, value: Value) -> None:
        if size(expr) > _LONGEST_FORMULA:
            raise NoFormula("it is too long to read")
        self.expr, self.value = expr, np.asarray(value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    def another(self, expr: Expr, value: Value) -> Self:
        """A value of the same kind as this one."""
        return type(self)(expr, value)

    def expr_of(self, x: Value) -> Expr:
        if isinstance(x, Symbolic):
            return x.expr
        return constant(x if np.ndim(x) else as_typed(x))

    def apply(self, op: Function, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        with np.errstate(all="ignore"):
            value = np.asarray(op(*map(numbers_of, inputs), **options))
        return self.another(self.formula(op, inputs, options, value), value)

    def formula(
        self, op: Function, inputs: Sequence[Value], options: dict[str, Any], value: Value
    ) -> Expr:
        """The expression for `value`, which `op` made from `inputs`."""
        arguments = [self.expr_of(x) for x in inputs]
        arithmetic = ARITHMETIC.get(getattr(op, "ufunc", None))
        if arithmetic and value.dtype != bool:
            expr = arithmetic(*arguments)
            if not expr.has(sympy.zoo, sympy.nan, sympy.oo, sympy.I):
                return expr
        if known_name(op) == "astype":
            return arguments[0]
        return self.head(op, inputs, options, value)(*arguments)

    def head(
        self, op: Function, inputs: Sequence[Value], options: dict[str, Any], value: Value
    ) -> Head:
        """`op` as a named function."""
        key = getattr(op, "ufunc", op)
        shape = None if works_by_element(op, inputs, options) else value.shape
        key = (key, fingerprint(options)) if options else key
        compute = functools.partial(_AS_LOGIC.get(key, op), **options)
        return Head(op.__name__, key, compute, options, shape, is_users=not known_name(op))

    def unsupported(
        self, call: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Value:
        """A function that has no derivative here can still be part of one, by its name."""
        if kwargs or not all(isinstance(x, (Symbolic, int, float)) for x in args):
            raise NoFormula(call)
        value = function(*map(numbers_of, args))
        if not isinstance(value, (np.ndarray, np.generic)):
            raise NoFormula(call)
        return self.another(self.formula(function, args, {}, np.asarray(value)), value)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NoFormula("a symbol has no one value")

    __array__ = __float__ = __int__ = item = _refuse

    def __bool__(self) -> bool:
        self._refuse()


def numbers_of(x: Value) -> Value:
    return map_nested(lambda part: part.value if isinstance(part, Symbolic) else part, x)


def works_by_element(op: Any, inputs: Sequence[Value], options: dict[str, Any]) -> bool:
    """Whether each element of the op's result depends only on the same element of its inputs."""
    ufunc = getattr(op, "ufunc", op)
    if isinstance(ufunc, np.ufunc):
        return ufunc.signature is None
    if not hasattr(op, "rule"):
        return False
    if is_elementwise(SimpleNamespace(op=op, inputs=inputs, options=options)):
        return True
    return not known_name(op) and _has_diagonal_jacobian(op, numbers_of(inputs), options)


def _has_diagonal_jacobian(op: Any, values: Sequence[Value], options: dict[str, Any]) -> bool:
    """For a rule that runs on numbers alone: whether its closures only scale the gradient."""
    with np.errstate(all="ignore"):
        result, *closures = op.rule(*values, **options)
        ones = np.ones(np.shape(result))
        uneven = 2 + np.sin(np.arange(ones.size)).reshape(ones.shape)
        return all(np.shape(x) in ((), ones.shape) for x in values) and all(
            np.allclose(closure(uneven, result), uneven * closure(ones, result), 1e-6, 0, True)
            for closure in filter(None, closures)
        )


def symbolic_closures(
    op: Any, inputs: Sequence[Value], options: dict[str, Any]
) -> list[Function | None]:
    """The op's own closures, made from symbols. One that needs numbers gives a named function."""
    with np.errstate(all="ignore"):
        on_numbers = op.rule(*numbers_of(inputs), **options)[1:]
        try:
            on_symbols = op.rule(*inputs, **options)[1:]
        except Exception:  # a user's rule may fail on symbols in any way
            on_symbols = [None] * len(on_numbers)

    def closure(position: int, g: Symbolic, y: Symbolic) -> Value:
        if on_symbols[position]:
            try:
                share = as_array(on_symbols[position](g, y))
                given = max(size(g.expr_of(x)) for x in (g, y, *inputs))
                if size(g.expr_of(share)) <= _LONGEST_CLOSURE * given:
                    return g.another(g.expr_of(share), numbers_of(share))
            except Exception:  # and so may its closure
                pass
        return _named_share(op, inputs, options, position, g)

    return [real and functools.partial(closure, i) for i, real in enumerate(on_numbers)]


def _named_share(
    op: Any, inputs: Sequence[Value], options: dict[str, Any], position: int, g: Symbolic
) -> Value:
    """g × f′(x) if the op works by element, or else f_vjp(g, x), with the closure's numbers."""

    def share(upstream: Value, *values: Value) -> Value:
        result, *closures = op.rule(*values, **options)
        return closures[position](upstream * np.ones(np.shape(result)), result)

    def slope(*values: Value) -> Value:
        return share(1.0, *values)

    which = str(position + 1) if len(inputs) > 1 else ""
    arguments, key = [g.expr_of(x) for x in inputs], (op, position, fingerprint(options))
    with np.errstate(all="ignore"):
        value = np.asarray(share(g.value, *numbers_of(inputs)))
    if works_by_element(op, inputs, options):
        derivative = Head(f"{op.__name__}′{which}", key, slope, is_users=True)
        return g.another(g.expr * derivative(*arguments), value)
    share.__name__ = f"{op.__name__}_vjp{which}"
    return g.another(g.formula(share, (g, *inputs), {}, value), value)
