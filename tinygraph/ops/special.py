"""scipy.special's ufuncs. Imported when the first of them meets a Tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from tinygraph.core.absorbing import times
from tinygraph.core.operand import Operand, Value, implements
from tinygraph.core.primitive import elementwise
from tinygraph.ops import rest_of_numpy  # noqa: F401  (it must register first)
from tinygraph.ops.activations import sigmoid, softplus
from tinygraph.ops.casting import cast, floats
from tinygraph.ops.elementary import direction, unary

ROOT_2, ROOT_PI = math.sqrt(2), math.sqrt(math.pi)

implements(special.expit)(lambda x: sigmoid(*floats(x)))
implements(special.log_expit)(lambda x: -softplus(np.negative(*floats(x))))
implements(special.log1p)(lambda x: np.log1p(*floats(x)))
implements(special.expm1)(lambda x: np.expm1(*floats(x)))
implements(special.ndtr)(lambda x: special.erfc(x / -ROOT_2) / 2)

unary(special.erf, lambda g, x, y: g * (2 / ROOT_PI * np.exp(-x * x)))
unary(special.erfc, lambda g, x, y: g * (-2 / ROOT_PI * np.exp(-x * x)))
unary(special.erfinv, lambda g, x, y: g * (ROOT_PI / 2 * np.exp(y * y)))
unary(special.erfcinv, lambda g, x, y: g * (-ROOT_PI / 2 * np.exp(y * y)))
unary(special.ndtri, lambda g, x, y: g * (ROOT_2 * ROOT_PI * np.exp(y * y / 2)))
unary(special.log_ndtr, lambda g, x, y: g * (ROOT_2 / ROOT_PI / special.erfcx(-x / ROOT_2)))
unary(special.gamma, lambda g, x, y: g * (y * special.digamma(x)))
unary(special.gammaln, lambda g, x, y: g * special.digamma(x))


def _erfcx_slope(x: Value, y: Value) -> Value:
    # 2xy − 2/√π cancels for large x, so there it is an asymptotic series.
    far = x > 10
    series: Value = 1
    u = 0.5 / np.where(far, x, 10) ** 2
    for k in range(29, 1, -2):
        series = 1 - k * u * series
    return np.where(far, -2 / ROOT_PI * u * series, 2 * x * y - 2 / ROOT_PI)


unary(special.erfcx, lambda g, x, y: g * _erfcx_slope(x, y))


@implements(special.digamma)
@elementwise
def digamma(x: Value) -> Any:
    return special.digamma(x), lambda g, y: g * polygamma(x, n=1)


@digamma.decomposes
def _digamma_by_series(x: Value) -> Value:
    """In plain arithmetic, so that a loss with gammaln compiles."""
    x = cast(x, special.digamma(np.ones(1, x.dtype)).dtype)
    z = np.where(x < 0, 1 - x, x)
    u, series = (z + 10) ** -2, 0
    for coefficient in (691 / 32760, 1 / 132, 1 / 240, 1 / 252, 1 / 120, 1 / 12):
        series = u * (coefficient - series)
    value = np.log(z + 10) - 0.5 / (z + 10) - series - sum(1 / (z + k) for k in range(1, 10))
    turn = np.where(x == np.rint(x), np.nan, x - np.rint(x))  # a pole at each negative integer
    return value - 1 / z - np.where(x < 0, math.pi / np.tan(math.pi * turn), 0)


@elementwise
def polygamma(x: Value, *, n: int) -> Any:
    # SciPy's is not a ufunc, so it would not find its own way back here.
    value = polygamma(x, n=n) if isinstance(x, Operand) else special.polygamma(n, x)
    return value.astype(np.result_type(x)), lambda g, y: times(g, polygamma(x, n=n + 1))


@implements(special.betaln)
@elementwise
def betaln(a: Value, b: Value) -> Any:
    return (
        special.betaln(a, b),
        lambda g, y: g * (special.digamma(a) - special.digamma(a + b)),
        lambda g, y: g * (special.digamma(b) - special.digamma(a + b)),
    )


@implements(special.logit)
@elementwise
def logit(x: Value) -> Any:
    with np.errstate(all="ignore"):  # each form keeps its digits on its own side
        value = np.where(x < 0.25, np.log(x / (1 - x)), np.log1p((2 * x - 1) / (1 - x)))
    return value, lambda g, y: g / (x * (1 - x))


@implements(special.xlogy)
def xlogy(x: Value, y: Value) -> Value:
    x, y = floats(x, y)
    return x * np.log(np.where((x == 0) & ((y <= 0) | (y == np.inf)), 1, y))


@implements(special.xlog1py)
def xlog1py(x: Value, y: Value) -> Value:
    x, y = floats(x, y)
    return x * np.log1p(np.where((x == 0) & ((y <= -1) | (y == np.inf)), 0, y))


@implements(special.entr)
def entr(x: Value) -> Value:
    return np.where(x < 0, -np.inf, -xlogy(x, np.abs(x)))


@implements(special.rel_entr)
def rel_entr(x: Value, y: Value) -> Value:
    x, y = floats(x, y)
    with np.errstate(all="ignore"):
        inside = np.where(x == 0, 0, x * (np.log(x) - np.log(y)))
    return np.where(np.isnan(y), y, np.where((x < 0) | (y < 0), np.inf, inside))


@implements(special.kl_div)
def kl_div(x: Value, y: Value) -> Value:
    return rel_entr(x, y) - x + y


@implements(special.huber)
def huber(delta: Value, r: Value) -> Value:
    delta, r = floats(delta, r)
    loss = np.where(np.abs(r) <= delta, r**2 / 2, delta * (np.abs(r) - delta / 2))
    return np.where(delta < 0, np.inf, loss)


@implements(special.pseudo_huber)
def pseudo_huber(delta: Value, r: Value) -> Value:
    delta, r = floats(delta, r)
    length = np.hypot(delta, r) + delta
    return np.where(delta < 0, np.inf, delta * r * direction(r, length))
