"""The two ways that textbooks write a layer's quantities."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
import sympy

from nn.show.algebra import example as s
from nn.show.algebra.example import INPUTS, UNITS, Quantity
from nn.show.algebra.formulas import Formulas
from tinygraph.show.math import typeset as t
from tinygraph.show.math.expressions import Applied, Expr, function_of
from tinygraph.show.math.indices import total
from tinygraph.show.math.printer import Notation, Printer, Subscript, subscripted
from tinygraph.show.math.simplify import greater, has_cases, less, opposite
from tinygraph.show.math.typeset import Math

_ORDER = (
    *(s.RATE, s.WEIGHT, s.SIGNAL, s.BY_NET_INPUT, s.INPUT),
    *(s.OUTPUT, s.NET_INPUT, s.TARGET, s.INCOMING, s.BY_OUTPUT),
)
_GATHERED = (s.INCOMING, s.BY_OUTPUT)  # in a hidden layer, each is a sum over the next one

LayerPrinter: TypeAlias = "Printer[Threshold]"


class Numbers(Protocol):
    """Where the numbers come from: one example, or slots for a page to fill."""

    def number(self, quantity: Quantity) -> Math: ...

    def either(self, condition: Quantity, then: Math, otherwise: Math) -> Math: ...


@functools.lru_cache(maxsize=4096)
def lettered(letter: str, *subscripts: Subscript, layer: int | None = None) -> Math:
    return subscripted(t.name(letter), *subscripts, layer=layer)


@dataclass(frozen=True)
class Threshold(Notation):
    """Zhou Zhihua's: thresholds are subtracted, and g and e are negative gradients."""

    formulas: Formulas
    numbers: Numbers
    layer: int = 0  # −1 is the input

    sign, error, onward = -1, lettered("E", "k"), "j"  # `onward` indexes the next layer's units
    signal, incoming, offset, weighted_sum = s.SIGNAL, s.INCOMING, s.THRESHOLD, s.WEIGHTED_SUM
    translation: ClassVar[dict[Expr, Expr]] = {s.BY_NET_INPUT: -s.SIGNAL}
    letters: ClassVar[dict[Expr, str]] = {  # in a hidden layer, and in the output layer
        **{s.WEIGHTED_SUM: "αβ", s.OUTPUT: "bŷ", s.SIGNAL: "eg"},
        **{s.WEIGHT: "vw", s.THRESHOLD: "γθ"},
    }

    def indices(self) -> Sequence[str]:
        """The letters for this layer's inputs and for its units."""
        return "ih" if self.layer < self.formulas.last else "hj" if self.layer else "ij"

    def name(self, symbol: Expr, source: Subscript, unit: Subscript) -> Math:
        if self.layer < 0:
            return lettered("x", unit)
        is_deep, is_last = self.formulas.last > 1, self.layer == self.formulas.last
        is_uniform = is_deep and symbol in (s.WEIGHT, s.THRESHOLD)  # w and θ in every layer
        number = self.layer + 1 if is_uniform or (is_deep and not is_last) else None
        letter = self.letters[symbol][is_uniform or is_last]
        return lettered(letter, source if symbol == s.WEIGHT else None, unit, layer=number)

    def update(self, source: Subscript, unit: Subscript) -> Math:
        """What is worked out for a weight, or for the offset if `source` is None."""
        parameter = self.offset if source is None else s.WEIGHT
        return t.row(t.name("Δ"), self.name(parameter, source, unit))

    def gathered(self, expr: Expr) -> Expr:
        """A closure's result when it is given this notation's signals in place of gradients.

        Closures are linear, so they take negative gradients just as they take positive ones.
        """
        return expr.xreplace({s.BY_NET_INPUT: self.signal, s.BY_OUTPUT: self.incoming})

    def printer(self, layer: int, source: Subscript = None, unit: Subscript = None) -> LayerPrinter:
        """For one weight of a layer. An index that is left out is written as its letter."""
        notation = replace(self, layer=layer)
        i, j = notation.indices()
        at = {INPUTS: i if source is None else source, UNITS: j if unit is None else unit}
        return Printer(notation, at=at, summed={INPUTS: i, UNITS: j + "′" * (at[UNITS] == j)})

    def rank(self, factor: Expr) -> tuple[bool, Any]:
        """Sums go last, where they need no brackets, and functions just before them."""
        is_sum = any(function_of(x) is total or x in _GATHERED for x in sympy.Mul.make_args(factor))
        latest = max((i for i, symbol in enumerate(_ORDER) if factor.has(symbol)), default=-1)
        return is_sum, (bool(factor.args) and factor.has(Applied), latest)

    def symbol(self, symbol: Expr, write: LayerPrinter) -> Math:
        source, unit = write.at[INPUTS], write.at[UNITS]
        if symbol == s.NET_INPUT != self.weighted_sum:
            return t.subtracted(write(s.WEIGHTED_SUM), write(s.THRESHOLD))
        if symbol in _GATHERED and self.layer < self.formulas.last and unit is not None:
            onward = replace(self, layer=self.layer + 1)
            write = replace(write, notation=onward, summed={UNITS: self.onward})
            return write.moved(INPUTS, unit)(self.gathered(self.formulas.affine.by_input))
        if write.in_numbers:
            return self.number(symbol, write)
        if symbol == s.INCOMING:
            return write(-s.BY_OUTPUT)
        if symbol in (s.BY_OUTPUT, s.BY_NET_INPUT) and symbol != self.signal:
            by = s.OUTPUT if symbol == s.BY_OUTPUT else self.weighted_sum
            return t.derivative(self.error, write(by))
        if symbol == s.INPUT:
            return replace(self, layer=self.layer - 1).name(s.OUTPUT, None, source)
        if symbol in (s.RATE, s.TARGET):
            return lettered("η") if symbol == s.RATE else lettered("y", unit)
        return self.name(symbol, source, unit)

    def _quantity(self, expr: Expr, write: LayerPrinter) -> Quantity:
        """The number of `expr` where the printer stands. An index that it lacks is left at 0."""
        source = write.at[INPUTS] if expr.has(s.INPUT, s.WEIGHT) else 0
        unit = 0 if expr in (s.INPUT, s.RATE, s.ERROR) else write.at[UNITS]
        return Quantity(self.layer, expr, *(i if isinstance(i, int) else 0 for i in (source, unit)))

    def number(self, expr: Expr, write: LayerPrinter) -> Math:
        return self.numbers.number(self._quantity(expr, write))

    def either(self, condition: Expr, then: Math, otherwise: Math, write: LayerPrinter) -> Math:
        return self.numbers.either(self._quantity(condition, write), then, otherwise)

    def places(self, term: Expr, index: int, write: LayerPrinter) -> Sequence[int | None]:
        return self.formulas.shown_terms(*self._quantity(term, write), index)


class Theta(Threshold):
    """Andrew Ng's: the bias is column 0 of Θ, and δ is the positive gradient."""

    sign, error, onward = 1, lettered("J"), "k"
    signal, incoming, offset, weighted_sum = s.BY_NET_INPUT, s.BY_OUTPUT, s.BIAS, s.NET_INPUT
    translation: ClassVar[dict[Expr, Expr]] = {s.THRESHOLD: -s.BIAS}
    letters: ClassVar[dict[Expr, str]] = {s.NET_INPUT: "z", s.OUTPUT: "a", s.BY_NET_INPUT: "δ"}

    def indices(self) -> Sequence[str]:
        return "ij"

    def name(self, symbol: Expr, source: Subscript, unit: Subscript) -> Math:
        if symbol in self.letters:
            return lettered(self.letters[symbol], unit, layer=self.layer + 2)
        return lettered("Θ", unit, source if symbol == s.WEIGHT else "0", layer=self.layer + 1)

    def update(self, source: Subscript, unit: Subscript) -> Math:
        return lettered("Δ", unit, "0" if source is None else source, layer=self.layer + 1)


NOTATIONS: dict[str, type[Threshold]] = {"threshold": Threshold, "theta": Theta}


def reason(expr: Expr, write: LayerPrinter, failed: Expr = None) -> Math | None:
    """Why a formula in cases takes the one that it does, after `failed` did not hold."""
    if not has_cases(expr) or not expr.args[0].free_symbols:
        return None
    condition, then, otherwise = expr.args
    fails = opposite(condition)
    if function_of(condition) is np.equal and failed == less(*condition.args):
        fails = greater(*condition.args)
    return write.notation.either(
        condition,
        reason(then, write) or t.row(t.words("as "), write.condition(condition)),
        reason(otherwise, write, condition) or t.row(t.words("as "), write.condition(fails)),
        write,
    )
