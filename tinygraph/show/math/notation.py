"""A notation: the names, the order and the numbers of the symbols in a formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygraph.core.operand import Value
from tinygraph.show.math.entries import array
from tinygraph.show.math.expressions import Expr, has_axes
from tinygraph.show.math.typeset import Math


class Notation:
    """What a printer has to be told: how symbols are written, and in which order.

    `write` is the printer that asks, and says which element the formula is for.
    """

    def symbol(self, symbol: Expr, write: Any) -> Math:
        raise NotImplementedError

    def rank(self, factor: Expr) -> tuple[bool, Any]:
        """Whether it ends in a Σ, and a key. Factors and terms are written lowest first."""
        raise NotImplementedError

    def is_array(self, expr: Expr) -> bool:
        return False

    # Only a formula with indices asks for these, and only when it is written in numbers.

    def number(self, expr: Expr, write: Any) -> Math:
        raise NotImplementedError

    def either(self, condition: Expr, then: Math, otherwise: Math, write: Any) -> Math:
        raise NotImplementedError

    def places(self, term: Expr, index: int, write: Any) -> Sequence[int | None]:
        """The places along an index to write out, with None for each gap."""
        raise NotImplementedError


@dataclass(frozen=True)
class WholeArrays(Notation):
    """Each symbol is written as its name, or as its numbers. They rank as they are listed."""

    names: dict[Expr, Math]
    values: dict[Expr, Value]

    def symbol(self, symbol: Expr, write: Any) -> Math:
        return array(self.values[symbol]) if write.in_numbers else self.names[symbol]

    def rank(self, factor: Expr) -> tuple[bool, int]:
        return False, min((i for i, s in enumerate(self.names) if factor.has(s)), default=-1)

    def is_array(self, expr: Expr) -> bool:
        return has_axes(expr, [symbol for symbol, x in self.values.items() if not np.ndim(x)])
