"""SymPy expressions for what the engine computes.

Only arithmetic is left to SymPy. Any other op becomes an inert `Call`, which SymPy carries along
and never works on: so an op needs no entry here, and none can send SymPy on a long search.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import sympy

from tinygraph.core.absorb import times
from tinygraph.core.operand import Function, Value
from tinygraph.core.values import map_nested

Expr: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

_NEGLIGIBLE = 1e-6  # a number this much smaller than another would lose digits if added to it


@dataclass(frozen=True)
class Head:
    """What a Call applies. Two are the same if their names, keys and shapes are."""

    name: str
    key: Any
    compute: Function = field(compare=False)
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)
    shape: Shape | None = None  # of the result; None if it works element by element
    is_users: bool = False  # then its name says nothing about what it does

    def __call__(self, *arguments: Expr) -> Expr:
        return _call_class(self)(*map(sympy.sympify, arguments))


class Call(sympy.Expr):  # type: ignore[misc]
    """A function that SymPy knows nothing about, applied to `args`."""

    head: Head
    is_commutative, is_number = True, False


@functools.lru_cache(maxsize=4096)
def _call_class(head: Head) -> Any:
    # SymPy orders terms by their classes' names.
    return type(head.name + fingerprint(dict(head.options)), (Call,), {"head": head})


def name_of(expr: Expr) -> str | None:
    """The name of the outermost function in `expr`, unless it is a user's own."""
    return expr.head.name if isinstance(expr, Call) and not expr.head.is_users else None


def fingerprint(options: Any) -> str:
    """Text that is the same for equal options, arrays among them."""

    def whole(x: Any) -> Any:
        return (x.shape, hash(x.tobytes())) if isinstance(x, np.ndarray) else x

    return repr(map_nested(whole, options))


def elementwise(function: Function) -> Head:
    """The head of one of NumPy's own elementwise functions."""
    return Head(function.__name__, function, function)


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


def _inert(array: Value) -> Expr:
    return Head("constant", fingerprint(array), lambda: array, shape=array.shape)()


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


ARITHMETIC: dict[Any, Function] = {
    np.add: _sum,
    np.subtract: lambda a, b: _sum(a, -b),
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.power: _power,
    np.log1p: lambda x: elementwise(np.log)(_sum(sympy.S.One, x)),
    np.expm1: lambda x: elementwise(np.exp)(x) - 1,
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
    if isinstance(expr, Call):
        return expr.head.compute(*parts)
    if expr.is_Add:
        return sum(parts)
    if expr.is_Mul:
        product = math.prod(parts)
        # Zero absorbs, as in the engine, so 0 ln 0 is 0.
        return functools.reduce(times, parts, np.ones(())) if np.isnan(product).any() else product
    return np.float_power(*parts) if expr.is_Pow else np.float64(expr)
