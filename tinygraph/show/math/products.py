"""Products as a book writes them: b(1 − b)(y − ŷ), and not −b(b − 1)(y − ŷ)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import sympy

from tinygraph.show.math.expressions import Expr, function_of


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
