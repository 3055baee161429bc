"""The two ways that textbooks name a network's quantities."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from nn.show.algebra import example as s
from tinygraph.show.math import typeset as t
from tinygraph.show.math.expressions import Expr
from tinygraph.show.math.typeset import Math

Index: TypeAlias = int | str | None  # a unit counted from 0, a letter, or the whole layer


@functools.lru_cache(maxsize=4096)
def lettered(letter: str, *indices: Index, layer: int | None = None) -> Math:
    """A letter with its indices. Units are written counting from 1."""
    written = [i + 1 if isinstance(i, int) else i for i in indices if i is not None]
    return t.indexed(t.name(letter), *written, layer=layer)


@dataclass(frozen=True)
class Threshold:
    """Zhou Zhihua's: thresholds are subtracted, and g and e are negative gradients.

    Layers count from 0, and layer −1 is the input.
    """

    last: int
    sign: ClassVar[int] = -1
    signal_symbol: ClassVar[Expr] = s.SIGNAL
    incoming_symbol: ClassVar[Expr] = s.INCOMING
    offset_symbol: ClassVar[Expr] = s.THRESHOLD
    sum_symbol: ClassVar[Expr] = s.WEIGHTED_SUM
    error: ClassVar[Math] = lettered("E", "k")
    onward: ClassVar[str] = "j"  # the index of the next layer's units

    def translated(self, expr: Expr) -> Expr:
        """`expr` in this notation's own signals and offsets."""
        return expr.xreplace({s.BY_NET_INPUT: -s.SIGNAL})

    def gathered(self, expr: Expr) -> Expr:
        """A closure's result when it is given this notation's signals in place of gradients.

        Closures are linear, so they take negative gradients just as they take positive ones.
        """
        return expr.xreplace(
            {s.BY_NET_INPUT: self.signal_symbol, s.BY_OUTPUT: self.incoming_symbol}
        )

    def letters(self, layer: int) -> tuple[str, str]:
        """The indices of a layer's inputs and units."""
        return ("i", "h") if layer < self.last else ("h" if layer else "i", "j")

    def _either(self, hidden: str, output: str, layer: int, *indices: Index) -> Math:
        if layer == self.last:
            return lettered(output, *indices)
        return lettered(hidden, *indices, layer=layer + 1 if self.last > 1 else None)

    def output(self, layer: int, unit: Index) -> Math:
        return lettered("x", unit) if layer < 0 else self._either("b", "ŷ", layer, unit)

    def weighted_sum(self, layer: int, unit: Index) -> Math:
        return self._either("α", "β", layer, unit)

    def signal(self, layer: int, unit: Index) -> Math:
        return self._either("e", "g", layer, unit)

    def weight(self, layer: int, source: Index, unit: Index) -> Math:
        if self.last > 1:
            return lettered("w", source, unit, layer=layer + 1)
        return self._either("v", "w", layer, source, unit)

    def offset(self, layer: int, unit: Index) -> Math:
        if self.last > 1:
            return lettered("θ", unit, layer=layer + 1)
        return self._either("γ", "θ", layer, unit)

    def update(self, layer: int, source: Index, unit: Index) -> Math:
        """What is worked out for a weight, or for the offset if `source` is None."""
        name = self.offset(layer, unit) if source is None else self.weight(layer, source, unit)
        return t.row(t.name("Δ"), name)


class Theta(Threshold):
    """Andrew Ng's: the bias is column 0 of Θ, and δ is the positive gradient."""

    sign = 1
    signal_symbol, incoming_symbol = s.BY_NET_INPUT, s.BY_OUTPUT
    offset_symbol, sum_symbol = s.BIAS, s.NET_INPUT
    error = lettered("J")
    onward = "k"

    def translated(self, expr: Expr) -> Expr:
        return expr.xreplace({s.THRESHOLD: -s.BIAS})

    def letters(self, layer: int) -> tuple[str, str]:
        return "i", "j"

    def output(self, layer: int, unit: Index) -> Math:
        return lettered("a", unit, layer=layer + 2)

    def weighted_sum(self, layer: int, unit: Index) -> Math:
        return lettered("z", unit, layer=layer + 2)

    def signal(self, layer: int, unit: Index) -> Math:
        return lettered("δ", unit, layer=layer + 2)

    def weight(self, layer: int, source: Index, unit: Index) -> Math:
        return lettered("Θ", unit, source, layer=layer + 1)

    def offset(self, layer: int, unit: Index) -> Math:
        return lettered("Θ", unit, -1, layer=layer + 1)

    def update(self, layer: int, source: Index, unit: Index) -> Math:
        return lettered("Δ", unit, -1 if source is None else source, layer=layer + 1)


NOTATIONS: dict[str, type[Threshold]] = {"threshold": Threshold, "theta": Theta}
