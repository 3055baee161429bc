"""Numbers as text: values are rounded, and the constants of a formula are not."""

from __future__ import annotations

import math

import numpy as np

from tinygraph.core.operand import Value

_SPARE_DIGITS = 4  # that may be added to tell a value from a whole number
_NOISE = 1e-14  # a value this near a whole number is off by floating-point rounding alone


def rounded(value: float, digits: int) -> str:
    """So many significant digits, or more where those would pass for a whole number.

    >>> [rounded(x, 4) for x in (-0.123456, 2.5e-7, 1.0001, 1 - 1e-12, 1.0)]
    ['−0.1235', '2.5e−7', '1.0001', '1.000', '1']
    """
    text = f"{value + 0.0:.{digits}g}"  # adding 0 turns −0 into 0
    is_whole = text.lstrip("-").isdecimal() and len(text.lstrip("-")) < digits
    if is_whole and not math.isclose(value, float(text), rel_tol=_NOISE):
        longer = (f"{value:.{digits + 1 + spare}g}" for spare in range(_SPARE_DIGITS))
        text = next((each for each in longer if "." in each), f"{value:#.{digits}g}")
    return _as_in_a_book(text)


def exact(value: Value) -> str:
    """The fewest digits that give this very number.

    >>> [exact(x) for x in (2.0, 0.3333333, -1e-12, np.float32(0.1))]
    ['2', '0.3333333', '−1e−12', '0.1']
    """
    number = as_typed(value) + 0.0
    is_round = 1e6 <= abs(number) < math.inf and number == float(f"{number:.4g}")
    return _as_in_a_book(f"{number:.4g}" if is_round else repr(number).removesuffix(".0"))


def as_typed(value: Value) -> float:
    """A Python float. A float32 0.1 gives 0.1, where float() would give 0.10000000149…"""
    return float(str(np.float32(value)) if np.asarray(value).dtype == np.float32 else value)


def _as_in_a_book(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    text = f"{mantissa}e{int(exponent)}" if exponent else mantissa
    return text.replace("-", "−").replace("inf", "∞").replace("nan", "NaN")
