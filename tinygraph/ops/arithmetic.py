"""Elementwise primitives. Each returns its value, then one closure for each input.

A closure gets the upstream gradient g and the op's own output y.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.operand import Value, implements
from tinygraph.core.primitive import elementwise
from tinygraph.core.values import as_array

_BOOL = np.dtype(bool)


@implements(np.add)
@elementwise
def add(a: Value, b: Value) -> Any:
    return a + b, lambda g, y: g, lambda g, y: g


@implements(np.subtract)
@elementwise
def subtract(a: Value, b: Value) -> Any:
    return a - b, lambda g, y: g, lambda g, y: -g


@implements(np.multiply)
@elementwise
def multiply(a: Value, b: Value) -> Any:
    return a * b, lambda g, y: g * b, lambda g, y: g * a


@implements(np.divide)
@elementwise
def divide(a: Value, b: Value) -> Any:
    return a / b, lambda g, y: g / b, lambda g, y: -g * (y / b)


@implements(np.negative)
@elementwise
def negative(x: Value) -> Any:
    return -x, lambda g, y: -g


@implements(np.power)
@elementwise
def power(a: Value, b: Value) -> Any:
    def by_base(g: Value, y: Value) -> Value:
        if type(b) is int and b == 2:  # the commonest by far
            return g * (2.0 * a)
        # a⁰ is flat everywhere, but 0 × 0⁻¹ would be NaN.
        flat = b == 0 if isinstance(b, (int, float)) else (a == 0) & (b == 0)
        return g * (b * a ** (b - 1 + flat))

    def by_exponent(g: Value, y: Value) -> Value:
        return g * (y * np.log(np.where((a == 0) | (y == 0), 1, a)))  # 0 × ln 0 and 0 × ln ∞ are 0

    # For booleans, `** 2` takes a shortcut to int8, which overflows where np.power does not.
    is_boolean = type(b) is int and getattr(a, "dtype", None) is _BOOL
    return np.power(a, b) if is_boolean else a**b, by_base, by_exponent


@implements(np.sqrt)
@elementwise
def sqrt(x: Value) -> Any:
    return np.sqrt(x), lambda g, y: g / (2 * y + 0)  # adding 0 turns √−0 = −0 into +0


@implements(np.exp)
@elementwise
def exp(x: Value) -> Any:
    return np.exp(x), lambda g, y: g * y


@implements(np.expm1)
@elementwise
def expm1(x: Value) -> Any:
    return np.expm1(x), lambda g, y: g * np.exp(x)  # y + 1 would round to 0 in the tail


@implements(np.log)
@elementwise
def log(x: Value) -> Any:
    return np.log(x), lambda g, y: g / x


@implements(np.log1p)
@elementwise
def log1p(x: Value) -> Any:
    return np.log1p(x), lambda g, y: g / (1 + x)


@implements(np.sin)
@elementwise
def sin(x: Value) -> Any:
    return np.sin(x), lambda g, y: g * np.cos(x)


@implements(np.cos)
@elementwise
def cos(x: Value) -> Any:
    return np.cos(x), lambda g, y: -g * np.sin(x)


@implements(np.tanh)
@elementwise
def tanh(x: Value) -> Any:
    return np.tanh(x), lambda g, y: g * (1 - y * y)


@implements(np.absolute)
@elementwise
def absolute(x: Value) -> Any:
    return np.abs(x), lambda g, y: g * np.sign(x)


def _share(g: Value, loses: Value, ties: Value) -> Value:
    return np.where(loses, 0, np.where(ties, g / 2, g))


@implements(np.maximum)
@elementwise
def maximum(a: Value, b: Value) -> Any:
    return (
        np.maximum(a, b),
        lambda g, y: _share(g, a < b, a == b),
        lambda g, y: _share(g, b < a, a == b),
    )


@implements(np.minimum)
@elementwise
def minimum(a: Value, b: Value) -> Any:
    return (
        np.minimum(a, b),
        lambda g, y: _share(g, a > b, a == b),
        lambda g, y: _share(g, b > a, a == b),
    )


@elementwise
def where(condition: Value, a: Value, b: Value) -> Any:
    return (
        np.where(condition, a, b),
        None,
        lambda g, y: np.where(condition, g, 0),
        lambda g, y: np.where(condition, 0, g),
    )


@implements(np.where)
def _where(condition: Value, *branches: Value) -> Value:
    return where(condition, *branches) if branches else np.nonzero(condition)


@elementwise
def astype(x: Value, *, dtype: Any) -> Any:
    return x.astype(dtype), lambda g, y: g  # the backward pass casts it back


@implements(np.square)
def square(x: Value) -> Value:
    return x**2


@implements(np.reciprocal)
def reciprocal(x: Value) -> Value:
    if x.dtype.kind != "f":  # NumPy divides as C does, and the result for 0 varies by processor
        return x.unsupported("reciprocal(integers)", np.reciprocal, (x,), {})
    return 1 / x


@implements(np.float_power)
def float_power(a: Value, b: Value) -> Value:
    return as_array(a).astype(float) ** as_array(b).astype(float)


@implements(np.positive, np.real, np.copy)
def positive(x: Value, order: str = "K") -> Value:
    return x | False if x.dtype == bool else x * 1


implements(np.conjugate)(lambda x: x * 1)
