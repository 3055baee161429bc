"""Numbers as text: values are rounded, and the constants of a formula are not."""

from __future__ import annotations

import math
from typing import SupportsFloat

import numpy as np

from tinygraph.core.operand import Value

_SPARE_DIGITS = 4  # that may be added to tell a value from a whole number
_NOISE = 1e-14  # a value this near a whole number is off by floating-point rounding alone
_LARGEST_IN_FULL = 1e6  # from here on, a number is written with an exponent
RAISED = dict(zip("0123456789−()T", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁽⁾ᵀ"))
LOWERED = dict(zip("0123456789,", "₀₁₂₃₄₅₆₇₈₉,"))


def rounded(value: SupportsFloat, digits: int = 4) -> str:
    """So many significant digits, or more where those would pass for a whole number.

    >>> [rounded(x) for x in (-0.123456, 2.5e-7, 1.0001, 1 - 1e-12, 1.0, 123456.0, -np.inf)]
    ['−0.1235', '2.5e−7', '1.0001', '1.000', '1', '123456', '−∞']
    """
    value = float(value)
    if value.is_integer() and abs(value) < _LARGEST_IN_FULL:
        return exact(value)
    text = f"{value + 0.0:.{digits}g}"  # adding 0 turns −0 into 0
    is_whole = text.lstrip("-").isdecimal() and len(text.lstrip("-")) < digits
    if is_whole and not math.isclose(value, float(text), rel_tol=_NOISE):
        longer = (f"{value:.{digits + 1 + spare}g}" for spare in range(_SPARE_DIGITS))
        text = next((each for each in longer if "." in each), f"{value:#.{digits}g}")
    return _as_in_a_book(text)


def brief(value: SupportsFloat, digits: int = 3) -> str:
    """For a picture: fewer digits, and no exponent where the nearest whole number is shorter.

    >>> brief(-0.12345), brief(1234.5)
    ('−0.123', '1234')
    """
    size = abs(float(value))
    is_large = 10**digits - 1 <= size < _LARGEST_IN_FULL
    return rounded(value, len(f"{size:.0f}") if is_large else digits)


def narrow(value: float) -> str:
    """About four characters, for a label that must fit on a line.

    >>> [narrow(x) for x in (-1.5, 0.01234, 123.4)]
    ['−1.50', '0.012', '123']
    """
    if 0.1 <= abs(value) < 10:
        return _as_in_a_book(f"{value:.2f}")
    return brief(value, 3 if 10 <= abs(value) < 1000 else 2)


def exact(value: Value) -> str:
    """The fewest digits that give this very number.

    >>> [exact(x) for x in (2.0, 0.3333333, -1e-12, np.float32(0.1))]
    ['2', '0.3333333', '−1e−12', '0.1']
    """
    number = as_typed(value) + 0.0
    is_round = _LARGEST_IN_FULL <= abs(number) < math.inf and number == float(f"{number:.4g}")
    return _as_in_a_book(f"{number:.4g}" if is_round else repr(number).removesuffix(".0"))


def as_typed(value: Value) -> float:
    """A Python float. A float32 0.1 gives 0.1, where float() would give 0.10000000149…"""
    return float(str(np.float32(value)) if np.asarray(value).dtype == np.float32 else value)


def subscript(index: int | str) -> str:
    """In subscript digits, or after an underscore if it has other characters."""
    text = str(index)
    return "".join(LOWERED[c] for c in text) if set(text) <= LOWERED.keys() else f"_{text}"


def superscript(text: str) -> str:
    """In superscript characters. Empty if Unicode lacks any of them."""
    return "".join(RAISED[c] for c in text) if set(text) <= RAISED.keys() else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _as_in_a_book(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    text = f"{mantissa}e{int(exponent)}" if exponent else mantissa
    return text.replace("-", "−").replace("inf", "∞").replace("nan", "NaN")
