"""Simplification with a bound on its work: an awkward formula is left long."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sympy

from tinygraph.ops import arithmetic
from tinygraph.show.math.expressions import (
    CONNECTIVES,
    RELATIONS,
    Applied,
    Expr,
    Head,
    NoFormula,
    function_of,
    rewritten,
)

_MOST_CASES = 16
_MOST_TERMS = 100  # that a formula may have when multiplied out, if it is to be factored
_MOST_UNKNOWNS = 6
_HIGHEST_POWER = 4

where, less, less_equal = Head(arithmetic.where), Head(np.less), Head(np.less_equal)
equal, greater = Head(np.equal), Head(np.greater)
_OPPOSITES: dict[Any, np.ufunc] = {
    **{np.less: np.greater_equal, np.less_equal: np.greater, np.equal: np.not_equal},
    **{np.greater: np.less_equal, np.greater_equal: np.less, np.not_equal: np.equal},
}


def has_cases(expr: Expr) -> bool:
    """Whether the outermost function is a `where`."""
    return function_of(expr) is arithmetic.where


def _is_of_all_elements(expr: Expr) -> bool:
    """Cases stay inside a sum or the like, where each element takes its own branch."""
    return isinstance(expr, Applied) and expr.head.shape is not None


def simplified(expr: Expr) -> Expr:
    """`expr` with its branches brought out as cases, and each case in its shortest form."""
    try:
        return _in_cases(rewritten(expr, _as_branch), itertools.count())
    except NoFormula:
        return expr


def scaled(expr: Expr, factor: int) -> Expr:
    """`expr` times a number, which goes inside any cases."""
    if not has_cases(expr):
        return factor * expr
    condition, *values = expr.args
    return expr.func(condition, *(scaled(value, factor) for value in values))


def folded(expr: Expr) -> Expr:
    """One function, with whatever its numeric arguments decide."""
    function = function_of(expr)
    if function is None or not expr.args:
        return expr
    known = [part for part in expr.args if part.is_Number]
    if has_cases(expr) and (expr.args[0].is_Number or expr.args[1] == expr.args[2]):
        return expr.args[2] if expr.args[0].is_zero else expr.args[1]
    if function in CONNECTIVES and known:
        decides = known[0].is_zero == (function is np.logical_and)
        return known[0] if decides else expr.args[expr.args[0] is known[0]]
    if function is np.logical_not and known:
        return sympy.Integer(int(known[0].is_zero))
    if function in RELATIONS and (gap := expr.args[0] - expr.args[1]).is_Number:
        return sympy.Integer(int(expr.head.compute(float(gap), 0)))
    left = expr.args[0]
    if function is np.equal and known == [0] and left.is_Pow and left.base.is_positive:
        return sympy.S.Zero  # 2ˣ is never 0
    return expr


def _as_branch(expr: Expr) -> Expr:
    if function_of(expr) in (np.maximum, np.minimum):
        return where((greater if function_of(expr) is np.maximum else less)(*expr.args), *expr.args)
    return folded(expr)


def _tests(expr: Expr) -> Iterator[Expr]:
    """The comparisons and other conditions in `expr`, innermost first."""
    if _is_of_all_elements(expr):
        return
    for part in expr.args:
        yield from _tests(part)
    if function_of(expr) in RELATIONS:
        yield expr
    elif has_cases(expr):
        yield expr.args[0]


def _is_plain_comparison(test: Expr) -> bool:
    return function_of(test) in RELATIONS and next(_tests(test)) == test


def _against_number(test: Expr) -> tuple[Expr, Expr, int]:
    """A comparison of a with b as one of a quantity with a threshold, and which way round it is."""
    offset, quantity = (test.args[0] - test.args[1]).as_coeff_Add()
    scale = abs(sympy.Add.make_args(quantity)[0].as_coeff_Mul()[0]) or sympy.S.One
    scale = sympy.S.One if quantity.is_Add and not scale.is_Rational else scale
    way = -1 if quantity.could_extract_minus_sign() else 1
    plain = quantity / (way * scale) if quantity.is_Add else quantity.as_coeff_Mul()[1]
    return plain, -offset / (way * scale), way


def _in_cases(expr: Expr, count: Iterator[int]) -> Expr:
    tests = list(_tests(expr))
    if not tests:
        if next(count) >= _MOST_CASES:
            raise NoFormula("it has too many cases")
        return shortest(expr)

    def settled(rule: Callable[[Expr], Expr]) -> Expr:
        return _in_cases(rewritten(expr, lambda x: folded(rule(x)), _is_of_all_elements), count)

    def taking(branch: int) -> Expr:
        return settled(lambda x: x.args[branch] if has_cases(x) and x.args[0] == tests[0] else x)

    if function_of(tests[0]) not in RELATIONS:  # np.isnan(y), say
        return folded(where(tests[0], taking(1), taking(2)))

    # Every comparison of one quantity is settled at once, so no impossible case arises.
    forms = {test: _against_number(test) for test in tests if _is_plain_comparison(test)}
    quantity = forms[tests[0]][0]
    forms = {test: form for test, form in forms.items() if form[0] == quantity}
    thresholds = sorted({float(form[1]): form[1] for form in forms.values()}.values())

    def at(point: float) -> Expr:
        gaps = {test: way * (point - float(edge)) for test, (_, edge, way) in forms.items()}
        facts = {test: sympy.Integer(int(test.head.compute(gap, 0))) for test, gap in gaps.items()}
        return settled(lambda x: facts.get(x, x))

    result = above = at(math.inf)
    for edge in reversed(thresholds):
        on, below = at(float(edge)), at(math.nextafter(edge, -math.inf))
        sides = _sides(quantity, edge)
        if below != above and _same_at(on, below, quantity, edge) and on != above:
            result = where(less_equal(*sides), below, result)
        else:
            if not _same_at(on, above, quantity, edge):
                result = where(equal(*sides), on, result)
            if below != above:
                result = where(less(*sides), below, result)
        above = below
    if has_cases(result) and result.args[1] == 0 and not has_cases(result.args[2]):
        return where(opposite(result.args[0]), result.args[2], 0)  # "… if z > 0, and otherwise 0"
    return result


def opposite(condition: Expr) -> Expr:
    if function_of(condition) in _OPPOSITES:
        return Head(_OPPOSITES[function_of(condition)])(*condition.args)
    return Head(np.logical_not)(condition)


def _sides(quantity: Expr, threshold: Expr) -> tuple[Expr, Expr]:
    """a − b against 0 reads better as a against b."""
    if threshold != 0:
        return quantity, threshold
    subtracted = [term for term in sympy.Add.make_args(quantity) if is_negative(term)]
    return quantity - sympy.Add(*subtracted), -sympy.Add(*subtracted)


def _same_at(a: Expr, b: Expr, quantity: Expr, threshold: Expr) -> bool:
    sums = {part: sympy.Dummy() for part in (a - b).atoms(Applied) if _is_of_all_elements(part)}
    return bool((a - b).xreplace(sums).subs(quantity.xreplace(sums), threshold) == 0)


def shortest(*forms: Expr) -> Expr:
    """Of these equal expressions, and a few rearrangements of each, the one with fewest symbols."""
    plain = [rewritten(rewritten(form, _without_absolute), _gathered) for form in forms]
    ways = (lambda form: form, sympy.factor_terms, _multiplied_in, _factored)
    return min((way(form) for way in ways for form in plain), key=_occurrences)


def _occurrences(expr: Expr) -> int:
    return 1 if expr.is_Symbol else sum(map(_occurrences, expr.args))


def _gathered(expr: Expr) -> Expr:
    """(1 − b)(2 − 2b) as 2(1 − b)²."""
    if not expr.is_Mul:
        return expr
    coefficient, factors = split(expr)
    return sympy.Mul(coefficient, *factors)


def _without_absolute(expr: Expr) -> Expr:
    """|u|² is u², and |u| sign(u) is u."""
    if expr.is_Pow and function_of(expr.base) is np.absolute and expr.exp.is_even:
        return expr.base.args[0] ** expr.exp
    for sign in (part for part in expr.args if expr.is_Mul and function_of(part) is np.sign):
        absolute = Head(np.absolute)(*sign.args)
        if absolute in expr.args:
            return expr / (sign * absolute) * sign.args[0]
    return expr


def _multiplied_in(expr: Expr) -> Expr:
    """a(b/a + c) as b + ac."""
    longest = max(sympy.Mul.make_args(expr), key=_occurrences)
    return sympy.Add(*(expr / longest * term for term in sympy.Add.make_args(longest)))


def _factored(expr: Expr) -> Expr:
    """`expr` factored as a ratio of polynomials in its functions and symbols, if that is quick."""
    unknowns: dict[Expr, Expr] = {}

    def masked(part: Expr) -> Expr:
        if part.is_Add or part.is_Mul:
            return part.func(*map(masked, part.args))
        if part.is_Pow and part.exp.is_Integer and abs(part.exp) <= _HIGHEST_POWER:
            return masked(part.base) ** part.exp
        if part.is_Rational:
            return part
        return unknowns.setdefault(part, sympy.Symbol(f"unknown{len(unknowns)}"))

    ratio = masked(expr)
    if len(unknowns) > _MOST_UNKNOWNS or math.prod(_terms(ratio)) > _MOST_TERMS:
        return expr
    return sympy.factor(ratio).xreplace({symbol: part for part, symbol in unknowns.items()})


def _terms(expr: Expr) -> tuple[int, int]:
    """At most how many terms the top and bottom of `expr` have, over a common denominator."""
    if expr.is_Pow:
        top, bottom = (min(count, _MOST_TERMS) ** abs(int(expr.exp)) for count in _terms(expr.base))
        return (top, bottom) if expr.exp > 0 else (bottom, top)
    parts = [_terms(part) for part in expr.args]
    bottom = math.prod(below for _, below in parts)
    if expr.is_Add:
        return sum(above * bottom // below for above, below in parts), bottom
    return math.prod(above for above, _ in parts), bottom


def is_negative(term: Expr) -> bool:
    return bool(term.as_coeff_Mul()[0] < 0)


def common_coefficient(total: Expr) -> Expr:
    """The 2 of 2a − 2b, which SymPy multiplies out on sight."""
    sizes = {abs(term.as_coeff_Mul()[0]) for term in total.args}
    return sizes.pop() if len(sizes) == 1 else sympy.S.One


def split(product: Expr) -> tuple[Expr, list[Expr]]:
    """A product's coefficient and other factors, with each sum among them in its plainest form."""
    coefficient, factors = sympy.S.One, []
    powers: Counter[Expr] = Counter()
    for factor in sympy.Mul.make_args(product):
        base, exponent = factor.as_base_exp()
        if factor.is_Number:
            coefficient *= factor
        elif base.is_Add and exponent.is_Integer:
            is_backwards = base.as_coeff_Add()[0] < 0 and exponent % 2 == 1
            sign = -1 if is_backwards or all(map(is_negative, base.args)) else 1
            scale = common_coefficient(base)
            coefficient *= (sign * scale) ** exponent
            powers[sign * (base if scale == 1 else _signs_alone(base))] += exponent
        else:
            factors.append(factor)
    return coefficient, factors + [base**power for base, power in powers.items() if power]


def _signs_alone(total: Expr) -> Expr:
    """a − b for ca − cb. Dividing by c would leave a float's 1.0 in front of each."""
    parts = (term.as_coeff_Mul() for term in total.args)
    return sympy.Add(*(sympy.sign(coefficient) * rest for coefficient, rest in parts))


def turned(coefficient: Expr, factors: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """−x(a − b) as x(b − a): a minus sign goes into the last difference that can take it."""
    result = list(factors)
    for i in reversed(range(len(result)) if coefficient < 0 else []):
        if (negative := _negative(result[i])) is not None:
            result[i] = negative
            return -coefficient, result
    return coefficient, result


def _negative(factor: Expr) -> Expr:
    """The negative of a − b, or of its sign or an odd power of it. 1 − b is left as it is."""
    if factor.is_Add:
        has_both_signs = len(set(map(is_negative, factor.args))) == 2
        return -factor if has_both_signs and factor.as_coeff_Add()[0] == 0 else None
    is_odd_power = factor.is_Pow and factor.exp.is_odd and factor.exp > 0
    inside = _negative(factor.args[0]) if is_odd_power or function_of(factor) is np.sign else None
    return None if inside is None else factor.func(inside, *factor.args[1:])
