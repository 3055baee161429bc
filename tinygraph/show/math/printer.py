"""From a SymPy expression to a formula, arranged as a textbook would have it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import sympy

from tinygraph.show.markup import shortened
from tinygraph.show.math import typeset as t
from tinygraph.show.math.expressions import Call, Expr, constant, name_of, size
from tinygraph.show.math.products import common_coefficient, is_negative, split, turned
from tinygraph.show.math.typeset import Binding, Math

RELATIONS = {
    **{"less": "<", "less_equal": "≤", "equal": "="},
    **{"greater": ">", "greater_equal": "≥", "not_equal": "≠"},
}
CONNECTIVES = {"logical_and": "and", "bitwise_and": "and", "logical_or": "or", "bitwise_or": "or"}
NEGATIONS = ("logical_not", "invert")
_DENOMINATORS = (2, 3, 4, 6, 7, 8, 9)  # any other fraction reads better as a decimal, if it ends
_SHORT_NAMES = {"log": "ln", "sigmoid": "σ", "maximum": "max", "minimum": "min"}


def is_condition(expr: Expr) -> bool:
    return name_of(expr) in (*RELATIONS, *CONNECTIVES, *NEGATIONS)


class Printer:
    """Subclasses say how symbols are written and ordered, and add functions of their own."""

    in_numbers = False

    def symbol(self, symbol: Expr) -> Math:
        raise NotImplementedError

    def rank(self, factor: Expr) -> Any:
        """Factors and terms are written from the lowest rank to the highest."""
        raise NotImplementedError

    def has_sigma(self, term: Expr) -> bool:
        return False

    def __call__(self, expr: Expr) -> Math:
        if expr.is_Symbol:
            return self.symbol(expr)
        if isinstance(expr, Call):
            return self.call(expr)
        if expr.is_Add and common_coefficient(expr) == 1:
            return self._sum(expr)
        has_minus, magnitude = self._signed_product(expr, may_turn=True)
        return t.negated(magnitude) if has_minus else magnitude

    def _ordered(self, parts: Sequence[Expr]) -> list[Expr]:
        return sorted(parts, key=lambda part: (self.rank(part), size(part)))

    def _sum(self, expr: Expr) -> Math:
        # 1 − x, never −x + 1; and nothing after a Σ, which would seem to be inside it.
        terms = sorted(self._ordered(expr.args), key=lambda x: (self.has_sigma(x), is_negative(x)))
        minus, magnitudes = zip(*(self._signed_product(term) for term in terms))
        return t.added(magnitudes, minus)

    def _signed_product(self, expr: Expr, may_turn: bool = False) -> tuple[bool, Math]:
        """Whether a product has a minus sign, and the rest of it."""
        coefficient, factors = split(expr)
        factors = self._ordered(factors)
        if may_turn:
            coefficient, factors = turned(coefficient, factors)
        below = [1 / factor for factor in factors if _is_reciprocal(factor)]
        above = [factor for factor in factors if not _is_reciprocal(factor)]
        return bool(coefficient < 0), self._quotient(abs(coefficient), above, below)

    def _quotient(self, coefficient: Expr, above: list[Expr], below: list[Expr]) -> Math:
        is_simple = coefficient.is_Rational and coefficient.q in (1, *_DENOMINATORS)
        if is_simple and below:
            top = self.product(sympy.Integer(coefficient.p), above)
            return t.fraction(top, self.product(sympy.Integer(coefficient.q), below))
        top = self.product(coefficient, above)
        return t.fraction(top, self.product(sympy.S.One, below)) if below else top

    def product(self, coefficient: Expr, factors: list[Expr]) -> Math:
        parts = [self.factor(factor) for factor in factors]
        if float(coefficient) != 1 or not parts:
            parts.insert(0, self.number(coefficient))
        return t.multiplied(parts, "×" if self.in_numbers else None)

    def number(self, number: Expr) -> Math:
        """A constant in full: as a fraction if that is simple, or if its decimal never ends."""
        simplest = constant(float(number))
        if simplest.is_Rational:
            is_simple = number.is_Rational and simplest.q in _DENOMINATORS and simplest.p < 10
            if (is_simple and not self.in_numbers) or 10**10 % simplest.q:
                return t.fraction(t.constant(simplest.p), t.constant(simplest.q))
        value = float(simplest if simplest.is_Number else number)
        # Arithmetic on constants leaves noise in the last bit, as in 0.49999000000000005.
        short = float(f"{value:.12g}")
        is_noise = abs(short - value) <= math.ulp(value) and not short.is_integer()
        return t.constant(short if is_noise else value)

    def factor(self, factor: Expr) -> Math:
        if factor.is_Add:
            return self._sum(factor)
        return t.power(self(factor.base), self(factor.exp)) if factor.is_Pow else self(factor)

    def call(self, call: Expr) -> Math:
        name = name_of(call)
        if name == "where":
            return self.cases(call)
        if is_condition(call):  # used as a number, it is Iverson's bracket: 1 if true, else 0
            return t.bracketed(self.condition(call), "[]")
        arguments = [self(argument) for argument in call.args]
        if name == "sqrt":
            return t.root(arguments[0])
        if name == "absolute":
            return t.bracketed(arguments[0], "||")
        function = t.name(_SHORT_NAMES.get(name or "", call.head.name))
        return t.applied(function, *arguments, *self.options(call))

    def options(self, call: Expr) -> list[Math]:
        shown = {k: v for k, v in call.head.options.items() if v is not None and v is not False}
        return [t.words(f"{key}={shortened(value)}") for key, value in shown.items()]

    def cases(self, expr: Expr) -> Math:
        branches = []
        while name_of(expr) == "where":
            condition, value, expr = expr.args
            branches.append((self.condition(condition), self(value)))
        return t.cases(branches, self(expr))

    def condition(self, expr: Expr) -> Math:
        name = name_of(expr)
        if name in RELATIONS:
            return t.joined([self(side) for side in expr.args], t.operator(RELATIONS[name]))
        if name in CONNECTIVES:
            parts = [self._clause(part, name) for part in expr.args]
            return t.joined(parts, t.words(f" {CONNECTIVES[name]} "))
        if name in NEGATIONS:
            return t.row(t.words("not "), self.condition(expr.args[0]).within(Binding.ATOM))
        return self(expr)

    def _clause(self, part: Expr, connective: str) -> Math:
        is_mixed = name_of(part) in CONNECTIVES and name_of(part) != connective
        return t.bracketed(self.condition(part)) if is_mixed else self.condition(part)


def _is_reciprocal(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp < 0)
