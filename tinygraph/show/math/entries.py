"""An array's numbers as a formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tinygraph.core.operand import Shape, Value
from tinygraph.show.elision import Shown, shown_indices, tally, telling
from tinygraph.show.math import typeset as t
from tinygraph.show.math.typeset import Math

_MOST_ALONG_AN_AXIS = 4


def _is_shown_whole(value: Value) -> bool:
    return np.ndim(value) <= 2 and max(np.shape(value), default=0) <= _MOST_ALONG_AN_AXIS


def array(value: Value) -> Math:
    """An array's numbers, or the first and last few of them and any that those would hide."""
    value = np.asarray(value)
    kept = [] if _is_shown_whole(value) else telling(value, _shown(value))
    return _written(value, kept, t.constant if value.dtype.kind in "iu" else t.number)


def remark(value: Value) -> Math | None:
    """The shape, unless it is plain to see, and what `array` hides, such as "3 not 0"."""
    if _is_shown_whole(value):
        return t.words(f"shape {value.shape}") if np.ndim(value) > 1 else None
    return t.words("; ".join([f"shape {value.shape}", *tally(value, _shown(value))]))


def _shown(value: Value, kept: Sequence[Shape] = ()) -> Shown:
    """More than a matrix would fill the page, so of a stack of them only the first is given."""
    return [
        shown_indices(
            count,
            _MOST_ALONG_AN_AXIS if axis >= value.ndim - 2 else 1,
            [0, *(place[axis] for place in kept)],
        )
        for axis, count in enumerate(value.shape)
    ]


def _written(value: Value, kept: Sequence[Shape], number: Callable[[float], Math]) -> Math:
    if value.ndim == 0:
        return number(value)

    def part(i: int) -> Math:
        return _written(value[i], [place[1:] for place in kept if place[0] == i], number)

    shown = _shown(value, kept)
    if value.ndim != 2 or not value.size:
        return t.listed([t.DOTS if i is None else part(i) for i in shown[0]])
    rows, columns = shown
    return t.matrix(
        [[t.DOTS if None in (i, j) else number(value[i, j]) for j in columns] for i in rows]
    )
