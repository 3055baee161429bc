"""Which units of a network are shown, and where `nn.draw` and the lesson page put them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nn.data import Array
from nn.show.subject import Subject, activation_label
from tinygraph.show.elision import shown_indices, telling


def shown_units(
    count: int, most: int = 10, keep: Iterable[int] = (), numbers: Iterable[Array] = ()
) -> list[int | None]:
    """The first and last few units, those in `keep`, and any that `numbers` would mislead without.

    Each of `numbers` has a value for every unit. None marks a gap.

    >>> shown_units(64, most=4, numbers=[np.eye(64)[30]])
    [0, 1, None, 30, None, 63]
    """
    kept = list(keep)
    shown = shown_indices(count, most, kept)
    if None not in shown:
        return shown
    for values in {values.tobytes(): values for values in numbers}.values():  # each vector once
        kept += [unit for (unit,) in telling(values, [shown])]
        shown = shown_indices(count, most, kept)
    return shown


@dataclass(frozen=True)
class Column:
    depth: int  # 0 for the inputs
    size: int
    activation: str | None
    names: list[str] | None
    shown: list[int | None]  # None is a gap

    @property
    def units(self) -> list[int]:
        return [unit for unit in self.shown if unit is not None]


class Layout:
    """Positions count columns and rows, which a picture scales to points and a page to its window.

    most, if_wider: a layer of up to `most` units is shown whole; a wider one, in `if_wider` rows.
    classes: the outputs that are always shown.
    numbers: gives the vectors at a depth. A unit that stands out in one of them is shown too.
    most_columns: a deeper network loses its middle layers.
    spread: how many times further apart a short column's units may be, which parts its lines.
    """

    def __init__(
        self,
        subject: Subject,
        most: int,
        if_wider: int,
        classes: Sequence[int] = (),
        numbers: Callable[[int], Iterable[Array]] = lambda depth: (),
        most_columns: int | None = None,
        spread: float = 1,
    ) -> None:
        layers, self._spread = subject.net.layers, spread
        names = {0: subject.input_names, len(layers): subject.output_names}
        self.columns = []  # all of them, drawn or not
        for depth, size in enumerate(subject.net.sizes):
            keep = classes if depth == len(layers) else ()
            shown = shown_units(size, most if size <= most else if_wider, keep, numbers(depth))
            activation = activation_label(layers[depth - 1]) if depth else None
            self.columns.append(Column(depth, size, activation, names.get(depth), shown))
        # From left to right, with None for the layers that are left out.
        self.depths = shown_units(len(self.columns), most_columns or len(self.columns))
        self.drawn = [self.columns[depth] for depth in self.depths if depth is not None]
        self.joined = [(a, b) for a, b in itertools.pairwise(self.drawn) if b.depth == a.depth + 1]
        self.height = max(len(column.shown) for column in self.drawn)

    def rows(self, column: Column) -> list[float]:
        """For each entry of `column.shown`, how far below the middle it is."""
        count = len(column.shown)
        step = float(np.clip((self.height - 1) / count, 1, self._spread))
        return [(row - (count - 1) / 2) * step for row in range(count)]
