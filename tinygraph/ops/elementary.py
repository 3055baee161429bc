"""The other smooth ufuncs. Each slope is in a form that neither overflows nor cancels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygraph.core.operand import Function, Value, implements
from tinygraph.core.primitive import elementwise
from tinygraph.ops.activations import sigmoid
from tinygraph.ops.casting import floats

LN2, LN10 = math.log(2), math.log(10)


def unary(ufunc: Function, derivative: Function) -> None:
    """Make `ufunc` a primitive whose closure is `derivative(g, x, y)`."""

    def rule(x: Value) -> Any:
        return ufunc(x), lambda g, y: derivative(g, x, y)

    rule.__module__ = derivative.__module__  # the manual lists functions by family
    implements(ufunc)(elementwise(rule, name=ufunc.__name__))


unary(np.exp2, lambda g, x, y: g * (y * LN2))
unary(np.log2, lambda g, x, y: g / LN2 / x)
unary(np.log10, lambda g, x, y: g / LN10 / x)
unary(np.cbrt, lambda g, x, y: g / (3 * y * y))
unary(np.tan, lambda g, x, y: g * (1 + y * y))
unary(np.sinh, lambda g, x, y: g * np.cosh(x))
unary(np.cosh, lambda g, x, y: g * np.sinh(x))
unary(np.arcsin, lambda g, x, y: g / np.sqrt((1 - x) * (1 + x)))
unary(np.arccos, lambda g, x, y: -g / np.sqrt((1 - x) * (1 + x)))
unary(np.arctan, lambda g, x, y: g / (1 + x * x))
unary(np.arcsinh, lambda g, x, y: g / np.hypot(1, x))
unary(np.arccosh, lambda g, x, y: g / (np.sqrt(x - 1) * np.sqrt(x + 1)))
unary(np.arctanh, lambda g, x, y: g / ((1 - x) * (1 + x)))

implements(np.fabs)(lambda x: np.abs(*floats(x)))
implements(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))


def over(a: Value, b: Value) -> Value:
    """a / b, but 0 where b is 0."""
    return a / np.where(b == 0, np.inf, b)


def direction(x: Value, length: Value) -> Value:
    """x / length, the slope of a Euclidean length: 0 at the origin and ±1 at infinity."""
    return np.where(abs(x) == np.inf, np.sign(x), over(x, length))


@implements(np.hypot)
@elementwise
def hypot(a: Value, b: Value) -> Any:
    return np.hypot(a, b), lambda g, y: g * direction(a, y), lambda g, y: g * direction(b, y)


@implements(np.arctan2)
@elementwise
def arctan2(a: Value, b: Value) -> Any:
    def over_radius_squared(x: Value) -> Value:
        radius = np.hypot(a, b)
        return over(direction(x + 0, radius), radius)  # a boolean has no sign

    return (
        np.arctan2(a, b),
        lambda g, y: g * over_radius_squared(b),
        lambda g, y: -g * over_radius_squared(a),
    )


def _gap(a: Value, b: Value) -> Value:
    """a − b, and 0 between equal infinities."""
    if np.result_type(getattr(a, "dtype", a), getattr(b, "dtype", b)).kind != "f":
        a, b = floats(a, b)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where((a == b) & (abs(a) == np.inf), 0, a - b)


@implements(np.logaddexp)
@elementwise
def logaddexp(a: Value, b: Value) -> Any:
    gap = _gap(a, b)
    value = np.maximum(a, b) + np.log1p(np.exp(-np.abs(gap)))
    return value, lambda g, y: g * sigmoid(gap), lambda g, y: g * sigmoid(-gap)


@implements(np.logaddexp2)
@elementwise
def logaddexp2(a: Value, b: Value) -> Any:
    gap = _gap(a, b) * LN2
    value = np.maximum(a, b) + np.log1p(np.exp(-np.abs(gap))) / LN2
    return value, lambda g, y: g * sigmoid(gap), lambda g, y: g * sigmoid(-gap)


@implements(np.sinc)
def sinc(x: Value) -> Value:
    # The derivatives of sin z / z cancel near 0, so there it is a Taylor series.
    z = math.pi * x
    near = np.abs(z) < 0.5
    small, large = np.where(near, z, 0), np.where(near, 1, z)
    series: Value = 1
    for k in range(16, 0, -2):
        series = 1 - series * small**2 / (k * (k + 1))
    return np.where(near, series, np.sin(large) / large)
