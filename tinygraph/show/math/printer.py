"""From a SymPy expression to a formula, arranged as a textbook would have it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Generic, Self, TypeAlias, TypeVar

import numpy as np
import sympy

from tinygraph.core.operand import Value
from tinygraph.ops import reductions
from tinygraph.ops.activations import sigmoid
from tinygraph.ops.indexing import getitem, scatter
from tinygraph.ops.shapes import broadcast_to, reshape, transpose
from tinygraph.show.math import indices, typeset as t
from tinygraph.show.math.expressions import (
    CONNECTIVES,
    RELATIONS,
    Applied,
    Expr,
    Head,
    constant,
    function_of,
    has_axes,
    is_condition,
    literal,
    size,
)
from tinygraph.show.math.render import option_text, settings_text
from tinygraph.show.math.simplify import common_coefficient, has_cases, is_negative, split, turned
from tinygraph.show.math.typeset import Binding, Math
from tinygraph.show.math.value import slope, vjp
from tinygraph.show.numerals import rounded

Subscript: TypeAlias = int | str | None  # a place counted from 0, a letter, or all places
N = TypeVar("N", bound="Notation")

_DENOMINATORS = (2, 3, 4, 6, 7, 8, 9)  # any other fraction reads better as a decimal, if it ends


class Mark(StrEnum):
    """What a legend says of each mark that a reader may not know."""

    MATMUL = "@ is the matrix product"
    BY_ELEMENT = "⊙ multiplies element by element"
    OUTER = "⊗ is the outer product of two vectors"
    SUM = "Σ sums over the axes named, such as those that were broadcast"
    SCATTER = "scatter adds values into an array of zeros"
    VJP = "f_vjp(g, x) is what the closure of f returns"
    SIGMOID = "σ is the sigmoid"


_BY_ELEMENT = t.operator("⊙", Mark.BY_ELEMENT)
_PRODUCTS = {np.matmul: t.operator("@", Mark.MATMUL), np.outer: t.operator("⊗", Mark.OUTER)}
_NAMES: dict[Any, Math] = {
    **{np.log: t.name("ln"), np.maximum: t.name("max"), np.minimum: t.name("min")},
    **{sigmoid: t.name("σ", Mark.SIGMOID), scatter: t.name("scatter", Mark.SCATTER)},
}
_FORMS: dict[Any, Callable[..., Math]] = {
    np.add: lambda a, b: t.added([a, b]),
    np.subtract: t.subtracted,
    np.negative: t.negated,
    np.divide: t.fraction,
    np.power: t.power,
    np.sqrt: t.root,
    np.absolute: lambda x: t.bracketed(x, "||"),
}


class Notation:
    """What a printer has to be told: how symbols are written, and in which order.

    `write` is the printer that asks, and says which element the formula is for.
    """

    def symbol(self, symbol: Expr, write: Printer[Any]) -> Math:
        raise NotImplementedError

    def rank(self, factor: Expr) -> tuple[bool, Any]:
        """Whether it ends in a Σ, and a key. Factors and terms are written lowest first."""
        raise NotImplementedError

    def is_array(self, expr: Expr) -> bool:
        return False

    # Only a formula with indices asks for these, and only when it is written in numbers.

    def number(self, expr: Expr, write: Printer[Any]) -> Math:
        raise NotImplementedError

    def either(self, condition: Expr, then: Math, otherwise: Math, write: Printer[Any]) -> Math:
        raise NotImplementedError

    def places(self, term: Expr, index: int, write: Printer[Any]) -> Sequence[int | None]:
        """The places along an index to write out, with None for each gap."""
        raise NotImplementedError


@dataclass(frozen=True)
class WholeArrays(Notation):
    """Each symbol is written as its name, or as its numbers. They rank as they are listed."""

    names: dict[Expr, Math]
    values: dict[Expr, Value]

    def symbol(self, symbol: Expr, write: Printer[Any]) -> Math:
        return t.array(self.values[symbol]) if write.in_numbers else self.names[symbol]

    def rank(self, factor: Expr) -> tuple[bool, int]:
        return False, min((i for i, s in enumerate(self.names) if factor.has(s)), default=-1)

    def is_array(self, expr: Expr) -> bool:
        return has_axes(expr, [symbol for symbol, x in self.values.items() if not np.ndim(x)])


@dataclass(frozen=True)
class Printer(Generic[N]):
    """Writes a formula about whole arrays or, given `at`, about one element."""

    notation: N
    in_numbers: bool = False
    at: Mapping[int, Subscript] = field(default_factory=dict)  # where each index stands
    summed: Mapping[int, str] = field(default_factory=dict)  # the letter for a Σ over each

    def __call__(self, expr: Expr) -> Math:
        if expr.is_Symbol:
            return self.notation.symbol(expr, self)
        if isinstance(expr, Applied):
            return (self.at and self._with_indices(expr)) or self._applied(expr)
        if expr.is_Add and common_coefficient(expr) == 1:
            return self._sum(expr)
        has_minus, magnitude = self._signed_product(expr, may_turn=True)
        return t.negated(magnitude) if has_minus else magnitude

    def with_numbers(self) -> Self:
        return replace(self, in_numbers=True)

    def moved(self, index: int, place: Subscript) -> Self:
        return replace(self, at={**self.at, index: place})

    # Arithmetic

    @property
    def _times(self) -> Math:
        return t.CROSS if self.in_numbers else t.THIN_SPACE if self.at else t.DOT

    def _ordered(self, parts: Sequence[Expr]) -> list[Expr]:
        return sorted(parts, key=lambda part: (self.notation.rank(part), size(part)))

    def _sum(self, expr: Expr) -> Math:
        # 1 − x, never −x + 1; and nothing after a Σ, which would seem to be inside it.
        terms = self._ordered(expr.args)
        terms.sort(key=lambda term: (self.notation.rank(term)[0], is_negative(term)))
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
            top = self._product(sympy.Integer(coefficient.p), above)
            return t.fraction(top, self._product(sympy.Integer(coefficient.q), below))
        top = self._product(coefficient, above)
        return t.fraction(top, self._product(sympy.S.One, below)) if below else top

    def _product(self, coefficient: Expr, factors: list[Expr]) -> Math:
        """Numbers come first. Between arrays goes ⊙, so that none reads as a matrix product."""
        arrays = [self._factor(x) for x in factors if self.notation.is_array(x)]
        parts = [self._factor(x) for x in factors if not self.notation.is_array(x)]
        parts += [t.multiplied(arrays, _BY_ELEMENT)] if arrays else []
        if float(coefficient) != 1 or not parts:
            parts.insert(0, self._coefficient(coefficient))
        return t.multiplied(parts, self._times)

    def _coefficient(self, number: Expr) -> Math:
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

    def _factor(self, factor: Expr) -> Math:
        if factor.is_Add:
            return self._sum(factor)
        return t.power(self(factor.base), self(factor.exp)) if factor.is_Pow else self(factor)

    # Functions

    def _applied(self, expr: Expr) -> Math:
        function, options = expr.head.function, expr.head.options
        if function is literal:
            return (t.array if expr.head.shape else t.constant)(options["array"])
        if is_condition(expr):  # used as a number, it is Iverson's bracket: 1 if true, else 0
            return t.bracketed(self.condition(expr), "[]")
        if has_cases(expr):  # in arrays it chooses element by element, which a brace would hide
            condition, *values = expr.args
            return t.applied(_name(expr.head), self.condition(condition), *map(self, values))
        parts = [self(argument) for argument in expr.args]
        if function in _FORMS:
            return _FORMS[function](*parts)
        if function is np.multiply:
            are_arrays = all(map(self.notation.is_array, expr.args))
            return t.multiplied(parts, _BY_ELEMENT if are_arrays else self._times)
        if function in _PRODUCTS:
            parts = [part.within(Binding.DERIVATIVE) for part in parts]
            return t.joined(parts, _PRODUCTS[function], Binding.SIGMA)
        if function is transpose and options["axes"] == (1, 0):
            return t.power(parts[0], t.name("T"))
        if function is reductions.sum:
            return t.sigma(_axes(options.get("axis")), parts[0].within(Binding.DERIVATIVE))
        if function is getitem:
            return t.row(
                parts[0].within(Binding.ATOM), t.words(f"[{option_text(options['index'])}]")
            )
        return t.applied(_name(expr.head), *parts, *map(t.words, _settings(expr.head)))

    def condition(self, expr: Expr) -> Math:
        function = function_of(expr)
        if function in RELATIONS:
            return t.related(self(expr.args[0]), RELATIONS[function], self(expr.args[1]))
        if function in CONNECTIVES:
            others = CONNECTIVES.keys() - {function}
            parts = [
                t.bracketed(self.condition(x)) if function_of(x) in others else self.condition(x)
                for x in expr.args
            ]
            return t.joined(parts, t.words(f" {CONNECTIVES[function]} "))
        if function is np.logical_not:
            return t.row(t.words("not "), self.condition(expr.args[0]).within(Binding.ATOM))
        return self(expr)

    # Indices

    def _with_indices(self, expr: Expr) -> Math | None:
        """A function whose form depends on the element that the formula is for."""
        function, options, place = expr.head.function, expr.head.options, self.at[indices.LAST]
        if has_cases(expr):
            return self._cases(expr)
        if function is indices.total:
            return self._total(expr.args[0], options["index"])
        if function is indices.element:
            return self.moved(indices.LAST, options["place"])(expr.args[0])
        if function is indices.counter:
            return t.number(place + 1) if isinstance(place, int) else t.name(str(place))
        is_lettered = function is literal and has_axes(expr)
        if self.in_numbers and (is_lettered or function in (slope, vjp)):
            return self.notation.number(expr, self)
        if is_lettered:
            return subscripted(t.name(options["letter"]), place)
        if not expr.head.argument_shapes:
            return None
        whole = t.applied(_name(expr.head), *map(self._vector, expr.args))
        return subscripted(whole, place) if has_axes(expr) else whole

    def _cases(self, expr: Expr) -> Math:
        if self.in_numbers:
            condition, then, otherwise = expr.args
            return self.notation.either(condition, self(then), self(otherwise), self)
        branches = []
        while has_cases(expr):
            condition, value, expr = expr.args
            branches.append((self.condition(condition), self(value)))
        return t.cases(branches, self(expr))

    def _total(self, term: Expr, index: int) -> Math:
        letter = self.summed[index]
        inner = replace(self, summed={**self.summed, index: letter + "′"})
        if not self.in_numbers:
            return t.sigma(t.name(letter), inner.moved(index, letter)(term))
        places = self.notation.places(term, index, self)
        return t.added([t.DOTS if i is None else inner.moved(index, i)(term) for i in places])

    def _vector(self, expr: Expr) -> Math:
        """An argument of a function that takes all the elements at once."""
        if not (self.in_numbers and has_axes(expr)):
            return self.moved(indices.LAST, None)(expr)
        parts = [
            t.DOTS if i is None else self.notation.number(expr, self.moved(indices.LAST, i))
            for i in self.notation.places(expr, indices.LAST, self)
        ]
        return t.joined(parts, t.COMMA)


def subscripted(base: Math, *subscripts: Subscript, layer: int | None = None) -> Math:
    """`base` with its subscripts. Places are written counting from 1."""
    written = [i + 1 if isinstance(i, int) else i for i in subscripts if i is not None]
    return t.indexed(base, *written, layer=layer)


def _is_reciprocal(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp < 0)


def _name(head: Head) -> Math:
    return _NAMES.get(head.function) or t.name(head.name, Mark.VJP if head.function is vjp else "")


def _settings(head: Head) -> list[str]:
    """What a function is told beside its arguments."""
    if head.function in (reshape, broadcast_to):
        return [str(head.shape)]
    if head.function is scatter:
        return [f"at [{option_text(head.options['index'])}] of zeros{head.shape}"]
    return [] if head.function in (slope, vjp) else settings_text(head.options)


def _axes(axis: Any) -> Math:
    axes = [] if axis is None else np.ravel(axis).tolist()
    label = ("axes " if len(axes) > 1 else "axis ") + ",".join(map(rounded, axes))
    return t.words(label, Mark.SUM) if axes else t.words("all" if axis is None else "none")
