"""Every elementwise function, by its NumPy name, as operations on whole vectors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinygraph.compiler.llvm import Vector


class _Format(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int  # each series has just enough terms for the last bit
    pade_terms: int
    log_terms: int
    ln2_error: float  # ln 2, less its value rounded to this format


_FORMATS = {
    "double": _Format("i64", 52, 1023, 13, 6, 10, 2.3190468138462996e-17),
    "float": _Format("i32", 23, 127, 7, 3, 4, -1.904654299957768e-09),
}


def _where(condition: Vector, yes: Vector | float, no: Vector) -> Vector:
    return condition.select(no.like(yes), no)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """By Estrin's scheme: pairs of terms, then pairs of pairs, which can run in parallel."""
    terms = [x.like(c) for c in coefficients]
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _range_reduced(x: Vector) -> tuple[Vector, Vector, Vector]:
    """n, r and c with eˣ = 2ⁿ·eʳ·(1 − c) and |r| ≤ ½ ln 2. The integer n is in the low bits.

    The tiny c makes up for rounding ln 2, and is kept out of r so that both run in parallel.
    """
    form = _FORMATS[x.element]
    rounder = 1.5 * 2.0**form.fraction_bits  # adding this rounds to a whole number
    shifted = x * (1 / math.log(2)) + rounder
    n = shifted - rounder
    r = n.intrinsic("fma", x.like(-math.log(2)), x)
    return shifted.cast("bitcast", form.integer), r, n * form.ln2_error


def _two_to(n: Vector, element: str) -> Vector:
    form = _FORMATS[element]
    return ((n + form.bias) << form.fraction_bits).cast("bitcast", element)


def exp(x: Vector) -> Vector:
    form = _FORMATS[x.element]
    limit = (form.bias + form.fraction_bits + 2) * math.log(2)  # past it, 0 or ∞ for certain
    x = _where(x.compare("ogt", limit), limit, x)
    n, r, c = _range_reduced(_where(x.compare("olt", -limit), -limit, x))
    series = _polynomial(r, [1 / math.factorial(k) for k in range(form.exp_terms + 1)])
    half = n >> 1  # 2ⁿ in two factors, as it may be out of range by itself
    first = _two_to(half, x.element)
    return series * (first - first * c) * _two_to(n - half, x.element)


def _pade(element: str) -> list[float]:
    """The coefficients of P in eʳ ≈ P(r)/P(−r). Sigmoid and tanh then need just one division."""
    m = _FORMATS[element].pade_terms
    return [math.comb(m, k) / math.perm(2 * m, k) for k in range(m + 1)]


def sigmoid(x: Vector) -> Vector:
    n, r, c = _range_reduced(-x)
    scale = _two_to(n, x.element)
    above, below = (_polynomial(at, _pade(x.element)) for at in (r, -r))
    result = below / ((scale - scale * c) * above + below)
    far = x.intrinsic("fabs").compare("ogt", (_FORMATS[x.element].bias - 0.6) * math.log(2))
    return far.select(x.compare("ogt", 0).to(x.element), result)


def tanh(x: Vector) -> Vector:
    """(1 − t)/(1 + t) for t = e^(−2|x|), with P's even and odd parts apart so that none cancel."""
    n, r, _ = _range_reduced(-2 * x.intrinsic("fabs"))
    scale, terms = _two_to(n, x.element), _pade(x.element)
    even, odd = _polynomial(r * r, terms[::2]), r * _polynomial(r * r, terms[1::2])
    result = ((1 - scale) * even - (1 + scale) * odd) / ((1 + scale) * even + (scale - 1) * odd)
    return _where(x.intrinsic("fabs").compare("ogt", 20), 1, result).intrinsic("copysign", x)


def expm1(x: Vector) -> Vector:
    n, r, c = _range_reduced(x)
    scale, r = _two_to(n, x.element), r - c
    terms = [1 / math.factorial(k + 1) for k in range(_FORMATS[x.element].exp_terms)]
    near = scale * r * _polynomial(r, terms) + (scale - 1)
    return _where(x.intrinsic("fabs").compare("ogt", 40), exp(x) - 1, near).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    """With x = 2ⁿ(1 + f) and s = f/(2 + f), ln x = n ln 2 + 2(s + s³/3 + s⁵/5 + …)."""
    form = _FORMATS[x.element]
    subnormal = x.compare("olt", 2.0 ** (1 - form.bias))
    bits = _where(subnormal, x * 2.0**60, x).cast("bitcast", form.integer)
    one, root_half = (x.like(c).cast("bitcast", form.integer) for c in (1, math.sqrt(0.5)))
    biased = (bits + (one - root_half)) >> form.fraction_bits  # so that √½ ≤ 1 + f < √2
    f = (bits + one - (biased << form.fraction_bits)).cast("bitcast", x.element) - 1
    n = (biased if form.integer == "i32" else biased.cast("trunc", "i32")).cast("sitofp", x.element)
    n = n - _where(subnormal, form.bias + 60, x.like(form.bias))
    s = f / (2 + f)
    series = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
    result = n * math.log(2) + (f - s * (f - series) + n * form.ln2_error)
    result = _where(x.compare("oeq", math.inf), math.inf, result)
    return _where(x.compare("oeq", 0), -math.inf, _where(x.compare("ult", 0), math.nan, result))


def log1p(x: Vector) -> Vector:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded  # what the rounding took from the logarithm
    return (log(rounded) + _where(lost.compare("uno", 0), 0, lost)).intrinsic("copysign", x)


def _extreme(loses: str, a: Vector, b: Vector) -> Vector:
    """Like NumPy's, and unlike the processor's, it gives NaN if either is NaN."""
    return b.compare("uno", 0).select(b, a.compare(loses, b).select(b, a))


def sign(x: Vector) -> Vector:
    return _where(x.compare("ogt", 0), 1, _where(x.compare("olt", 0), -1, x.intrinsic("fabs")))


def _from_libm(name: str, *xs: Vector) -> Vector:
    """The C library's function, a lane at a time: for the rarely used ones."""
    xs = tuple(x.to("double") for x in xs)
    writer, result = xs[0].writer, xs[0].like(0)
    for lane in range(result.lanes):
        scalars = [("double", writer.value(f"extractelement {x.typed}, i32 {lane}")) for x in xs]
        value = writer.call("double", name, *scalars)
        result = result.result(f"insertelement {result.typed}, double {value}, i32 {lane}")
    return result


def gammaln(x: Vector) -> Vector:
    """Like SciPy's, and unlike C's, it gives −∞ at −∞."""
    return _where(x.compare("oeq", -math.inf), -math.inf, _from_libm("lgamma", x))


def _truncated_division(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """C's remainder, which has the sign of a, and where that is not the sign of b."""
    rest = _from_libm("fmod", a, b).to(a.element)
    return rest, rest.compare("one", 0) & (rest.compare("olt", 0) ^ b.compare("olt", 0))


def remainder(a: Vector, b: Vector) -> Vector:
    rest, overshot = _truncated_division(a, b)
    return overshot.select(rest + b, rest).intrinsic("copysign", b)


def floor_divide(a: Vector, b: Vector) -> Vector:
    """Through the remainder, as NumPy does: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10."""
    rest, overshot = _truncated_division(a, b)
    whole = ((a - rest) / b - overshot.to(a.element)).intrinsic("rint")
    return b.compare("oeq", 0).select(a / b, whole.intrinsic("copysign", a / b))


def _logical(combine: Callable[[Vector, Vector], Vector]) -> Callable[..., Vector]:
    return lambda a, b: combine(a.compare("une", 0), b.compare("une", 0))


_COMPARISONS = {"less": "olt", "less_equal": "ole", "greater": "ogt", "greater_equal": "oge"}
_COMPARISONS |= {"equal": "oeq", "not_equal": "une"}
_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "rint", "trunc", "copysign")}
_INTRINSICS |= {"absolute": "fabs"}
_LIBM = {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "cbrt", "hypot", "fmod")}
_LIBM |= {name: name for name in ("exp2", "log2", "log10", "erf", "erfc")}
_LIBM |= {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
}
_LIBM |= {"power": "pow"}

# A result may be of any float type, or a mask: the kernel converts it.
ELEMENTWISE: dict[str, Callable[..., Vector]] = {
    "copy": lambda x: x,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "maximum": functools.partial(_extreme, "olt"),
    "minimum": functools.partial(_extreme, "ogt"),
    "where": lambda condition, a, b: condition.compare("une", 0).select(a, b),
    "isnan": lambda x: x.compare("uno", 0),
    "isinf": lambda x: x.intrinsic("fabs").compare("oeq", math.inf),
    "isfinite": lambda x: x.intrinsic("fabs").compare("olt", math.inf),
    "signbit": lambda x: x.like(1).intrinsic("copysign", x).compare("olt", 0),
    **dict.fromkeys(("logical_not", "invert"), lambda x: x.compare("oeq", 0)),
    **dict.fromkeys(("logical_and", "bitwise_and"), _logical(operator.and_)),
    **dict.fromkeys(("logical_or", "bitwise_or"), _logical(operator.or_)),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), _logical(operator.xor)),
    **{f.__name__: f for f in (exp, expm1, sigmoid, tanh, log, log1p, sign, gammaln)},
    **{f.__name__: f for f in (floor_divide, remainder)},
    **{name: lambda a, b, how=how: a.compare(how, b) for name, how in _COMPARISONS.items()},
    **{name: lambda x, *rest, f=f: x.intrinsic(f, *rest) for name, f in _INTRINSICS.items()},
    **{name: functools.partial(_from_libm, function) for name, function in _LIBM.items()},
}
