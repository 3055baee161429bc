"""Writing one unit's formula, with its indices or with its numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import sympy

from nn.show.algebra import example as s
from nn.show.algebra.formulas import Formulas
from nn.show.algebra.notation import Index, Threshold, lettered
from nn.show.algebra.tracing import INPUTS, UNITS, varies
from tinygraph.show.math import typeset as t
from tinygraph.show.math.expressions import Call, Expr, name_of
from tinygraph.show.math.printer import Printer
from tinygraph.show.math.simplify import greater, less, opposite
from tinygraph.show.math.typeset import Math

_ORDER = (
    *(s.RATE, s.WEIGHT, s.SIGNAL, s.BY_NET_INPUT, s.INPUT),
    *(s.OUTPUT, s.NET_INPUT, s.TARGET, s.INCOMING, s.BY_OUTPUT),
)


class Quantity(NamedTuple):
    """One number in a derivation: the arguments of `Example.value`."""

    layer: int
    expr: Expr
    source: int = 0
    unit: int = 0


class Numbers(Protocol):
    """Where the numbers come from: one example, or slots for a page to fill."""

    def number(self, quantity: Quantity) -> Math: ...

    def either(self, condition: Quantity, then: Math, otherwise: Math) -> Math: ...


@dataclass(frozen=True)
class UnitPrinter(Printer):
    formulas: Formulas
    notation: Threshold
    layer: int
    source: Index
    unit: Index
    summed: str  # the index for a sum over this layer's units
    numbers: Numbers | None = None

    @property
    def in_numbers(self) -> bool:  # type: ignore[override]
        return self.numbers is not None

    def quantity(self, expr: Expr) -> Quantity:
        """The number of `expr` here. An index that it doesn't have is left at 0."""
        has_unit = expr not in (s.INPUT, s.RATE, s.ERROR)
        source = self.source if expr.has(s.INPUT, s.WEIGHT) else 0
        indices = (i if isinstance(i, int) else 0 for i in (source, self.unit if has_unit else 0))
        return Quantity(self.layer, expr, *indices)

    def rank(self, factor: Expr) -> Any:
        """Sums go last, where they need no brackets, and functions just before them."""
        latest = max((i for i, symbol in enumerate(_ORDER) if factor.has(symbol)), default=-1)
        return self.has_sigma(factor), bool(factor.args) and factor.has(Call), latest

    def has_sigma(self, term: Expr) -> bool:
        factors = sympy.Mul.make_args(term)
        return any(name_of(x) == "total" or x in (s.INCOMING, s.BY_OUTPUT) for x in factors)

    def symbol(self, symbol: Expr) -> Math:
        notation, layer, unit = self.notation, self.layer, self.unit
        if symbol == s.NET_INPUT and notation.sum_symbol != symbol:
            return t.added([self(s.WEIGHTED_SUM), self(s.THRESHOLD)], [False, True])
        if symbol in (s.INCOMING, s.BY_OUTPUT) and layer < self.formulas.last and unit is not None:
            onward = replace(self, layer=layer + 1, source=unit, summed=notation.onward)
            return onward(notation.gathered(self.formulas.affine.by_input))
        if self.numbers is not None:
            return self.numbers.number(self.quantity(symbol))
        if symbol == s.INCOMING:
            return self(-s.BY_OUTPUT)
        if symbol == s.BY_OUTPUT:
            return t.derivative(notation.error, notation.output(layer, unit))
        if symbol == s.BY_NET_INPUT != notation.signal_symbol:
            return t.derivative(notation.error, notation.weighted_sum(layer, unit))
        return {
            s.RATE: lettered("η"),
            s.TARGET: lettered("y", unit),
            s.INPUT: notation.output(layer - 1, self.source),
            s.OUTPUT: notation.output(layer, unit),
            s.WEIGHT: notation.weight(layer, self.source, unit),
            notation.offset_symbol: notation.offset(layer, unit),
            notation.sum_symbol: notation.weighted_sum(layer, unit),
            notation.signal_symbol: notation.signal(layer, unit),
        }[symbol]

    def cases(self, expr: Expr) -> Math:
        if self.numbers is None:
            return super().cases(expr)
        condition, then, otherwise = expr.args
        return self.numbers.either(self.quantity(condition), self(then), self(otherwise))

    def reason(self, expr: Expr, failed: Expr = None) -> Math | None:
        """Why a formula in cases takes the one that it does, after `failed` did not hold."""
        if self.numbers is None or name_of(expr) != "where":
            return None
        condition, then, otherwise = expr.args
        if not condition.free_symbols:
            return None
        fails = opposite(condition)
        if name_of(condition) == "equal" and failed == less(*condition.args):
            fails = greater(*condition.args)
        return self.numbers.either(
            self.quantity(condition),
            self.reason(then) or t.row(t.words("as "), self.condition(condition)),
            self.reason(otherwise, condition) or t.row(t.words("as "), self.condition(fails)),
        )

    def call(self, call: Expr) -> Math:
        name, options = name_of(call), call.head.options
        if name == "total":
            return self._total(call.args[0], options["axis"])
        if name == "unit":
            return replace(self, unit=options["unit"])(call.args[0])
        if name == "index":
            return t.number(self.unit + 1) if isinstance(self.unit, int) else t.name(str(self.unit))
        if name == "constant" and not varies(call):
            return t.constant(call.head.compute())
        is_opaque = name == "constant" or "′" in call.head.name or "_vjp" in call.head.name
        if self.numbers is not None and is_opaque:
            return self.numbers.number(self.quantity(call))
        if name == "constant":
            return lettered(options["letter"], self.unit)
        if call.head.shape is None:
            return super().call(call)
        whole = t.applied(t.name(call.head.name), *map(self._vector, call.args))
        index = self.unit + 1 if isinstance(self.unit, int) else self.unit
        return t.indexed(whole, index) if varies(call) and index is not None else whole

    def _vector(self, expr: Expr) -> Math:
        """An argument of a function that takes the whole layer at once."""
        if self.numbers is None or not varies(expr):
            return replace(self, unit=None)(expr)
        units = self.formulas.shown_terms(*self.quantity(expr), UNITS)
        values = (replace(self, unit=unit).quantity(expr) for unit in units)
        parts = [t.DOTS if u is None else self.numbers.number(q) for u, q in zip(units, values)]
        return t.joined(parts, t.COMMA)

    def _total(self, term: Expr, axis: int) -> Math:
        def at(index: Index) -> Math:
            if axis == INPUTS:
                return replace(self, source=index)(term)
            return replace(self, unit=index, summed=self.summed + "′")(term)

        if self.numbers is None:
            letter = self.notation.letters(self.layer)[0] if axis == INPUTS else self.summed
            return t.sigma(t.name(letter), at(letter))
        indices = self.formulas.shown_terms(*self.quantity(term), axis)
        return t.added([t.DOTS if index is None else at(index) for index in indices])
