"""SymPy expressions for what the engine computes.

Only arithmetic is left to SymPy. Any other op becomes an inert `Applied`, which SymPy carries along
and never works on: so an op needs no entry here, and none can send SymPy on a long search.
"""

from __future__ import annotations

import functools
import hashlib
import math
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy

from tinygraph.core.absorbing import times
from tinygraph.core.operand import REGISTRY, Function, Shape, Value
from tinygraph.core.primitive import Primitive
from tinygraph.core.values import map_nested
from tinygraph.ops.arithmetic import astype
from tinygraph.transforms.derivatives import identity

Expr: TypeAlias = Any
Indices: TypeAlias = tuple[int | None, ...]  # see indices.py

_NEGLIGIBLE = 1e-6  # a number this much smaller than another would lose digits if added to it

RELATIONS: dict[Any, str] = {
    **{np.less: "<", np.less_equal: "≤", np.equal: "="},
    **{np.greater: ">", np.greater_equal: "≥", np.not_equal: "≠"},
}
# In a formula, true and false are 1 and 0, which the bitwise functions refuse.
_AS_LOGIC: dict[Any, Function] = {
    **{np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or},
    **{np.bitwise_xor: np.logical_xor, np.invert: np.logical_not},
}
CONNECTIVES: dict[Any, str] = {np.logical_and: "and", np.logical_or: "or"}


class NoFormula(TypeError):
    """Some code did what a formula can't say."""


class Term(NamedTuple):
    """A formula and its numbers. With `indices`, it is for one element of them."""

    expr: Expr
    value: np.ndarray[Any, Any]
    indices: Indices | None = None


@dataclass(frozen=True)
class Head:
    """A function with its options. Its name is only a label."""

    function: Function  # a ufunc, a primitive that has none, or a function of this package
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)
    shape: Shape | None = None  # of the result; None if it works element by element
    argument_shapes: tuple[Shape, ...] = ()  # to restore, if the formula is for one element
    name: str = ""
    key: str = field(init=False)

    def __post_init__(self) -> None:
        function = getattr(self.function, "ufunc", None) or self.function
        function, key = _AS_LOGIC.get(function, function), fingerprint(dict(self.options))
        ours = REGISTRY.get(function)
        name = self.name or (ours.name if isinstance(ours, Primitive) else function.__name__)
        vars(self).update(function=function, name=name, key=key)

    def __call__(self, *arguments: Expr) -> Expr:
        return _class_of(self)(*map(sympy.sympify, arguments))

    def compute(self, *values: Value) -> Value:
        if not self.argument_shapes:
            return self.function(*values, **self.options)
        arguments = map(np.resize, values, self.argument_shapes)
        return np.reshape(self.function(*arguments, **self.options), self.shape or ())


class Applied(sympy.Expr):  # type: ignore[misc]
    """A function that SymPy knows nothing about, applied to `args`."""

    head: Head
    is_commutative, is_number = True, False


@functools.lru_cache(maxsize=4096)
def _class_of(head: Head) -> Any:
    # SymPy orders terms by their classes' names.
    return type(head.name + head.key, (Applied,), {"head": head})


def function_of(expr: Expr) -> Function | None:
    """The outermost function in `expr`, unless that is arithmetic."""
    return expr.head.function if isinstance(expr, Applied) else None


def is_condition(expr: Expr) -> bool:
    return function_of(expr) in (*RELATIONS, *CONNECTIVES, np.logical_not)


def has_axes(expr: Expr, scalars: Container[Expr] = ()) -> bool:
    """Whether `expr` stands for more than one number, as all symbols but `scalars` do."""
    if isinstance(expr, Applied) and expr.head.shape is not None:
        return bool(expr.head.shape)
    return expr not in scalars if expr.is_Symbol else any(has_axes(x, scalars) for x in expr.args)


def applied(head: Head, operands: Sequence[Term], value: Value) -> Expr:
    """The expression for `value`, which `head` made from `operands`."""
    arguments = [x.expr for x in operands]
    if head.function in _ARITHMETIC and value.dtype != bool:
        expr = _ARITHMETIC[head.function](*arguments)
        if not expr.has(sympy.zoo, sympy.nan, sympy.oo, sympy.I):
            return expr
    return arguments[0] if head.function in (astype, identity) else head(*arguments)


def rewritten(
    expr: Expr, rule: Callable[[Expr], Expr], is_leaf: Callable[[Expr], bool] | None = None
) -> Expr:
    """`expr` with `rule` applied to each of its parts, innermost first."""
    parts = expr.args
    if not (is_leaf and is_leaf(expr)):
        parts = tuple(rewritten(part, rule, is_leaf) for part in parts)
    return rule(expr if parts == expr.args else expr.func(*parts))


def fingerprint(options: Any) -> str:
    """Text that is the same for equal options, arrays and functions among them."""

    def whole(x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return x.shape, hashlib.sha1(x.tobytes()).hexdigest()
        return id(x) if callable(x) else x

    return repr(map_nested(whole, options))


def constant(value: Value) -> Expr:
    """A number, exact if it is a simple fraction, or an array."""
    array = np.asarray(value)
    if array.ndim or not np.isfinite(array).all():
        return _inert(array)
    number = float(array.item())
    simple = Fraction(number).limit_denominator(1000)
    slack = 1e-15 * (simple.denominator > 1)  # 1 − 0.9 is 0.1, but 1 − 1e−16 is not 1
    is_simple = math.isclose(simple, number, rel_tol=slack) and abs(number) < 1e6
    return sympy.Rational(simple) if is_simple else sympy.Float(number, 17)


def literal(*, array: Value, letter: str | None = None) -> Value:
    """The function of a constant that SymPy is not to work on, and that may go by a letter."""
    return array


def _inert(array: Value) -> Expr:
    return Head(literal, {"array": array}, array.shape, name="constant")()


def _sum(a: Expr, b: Expr) -> Expr:
    """a + b. SymPy would add up the numbers in 1 − p + 1e−20, and lose the small one."""
    (one, rest), (other, more) = a.as_coeff_Add(), b.as_coeff_Add()
    small, large = sorted((one, other), key=abs)
    if small == 0 or abs(small) >= _NEGLIGIBLE * abs(large):
        return a + b
    return large + rest + more + sympy.sign(small) * _inert(np.array(abs(float(small))))


def _power(base: Expr, exponent: Expr) -> Expr:
    # Exact powers of exact coefficients can run to millions of digits.
    if exponent.is_Rational and (abs(exponent) > 16 or exponent.q > 1):
        exponent = sympy.Float(exponent, 17)
    return base**exponent


_ARITHMETIC: dict[Any, Function] = {
    np.add: _sum,
    np.subtract: lambda a, b: _sum(a, -b),
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.power: _power,
    np.log1p: lambda x: Head(np.log)(_sum(sympy.S.One, x)),
    np.expm1: lambda x: Head(np.exp)(x) - 1,
}


@functools.lru_cache(maxsize=2**14)
def size(expr: Expr) -> int:
    """Roughly how many symbols it takes to write `expr` out."""
    if expr.is_Rational:
        return 1 + int(expr.p * expr.q).bit_length() // 16
    return 1 + sum(map(size, expr.args))


def evaluate(expr: Expr, values: dict[Expr, Value]) -> Value:
    """The numbers of `expr`, given those of its symbols. `values` keeps those of its parts."""
    if expr not in values:
        parts = [evaluate(part, values) for part in expr.args]
        with np.errstate(all="ignore"):
            values[expr] = _combined(expr, parts)
    return values[expr]


def _combined(expr: Expr, parts: list[Value]) -> Value:
    if isinstance(expr, Applied):
        return expr.head.compute(*parts)
    if expr.is_Add:
        return sum(parts)
    if expr.is_Mul:
        product = math.prod(parts)
        # Zero absorbs, as in the engine, so 0 ln 0 is 0.
        return functools.reduce(times, parts, np.ones(())) if np.isnan(product).any() else product
    return np.float_power(*parts) if expr.is_Pow else np.float64(expr)
