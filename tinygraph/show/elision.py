"""Showing part of a long array, so that it does not read as something that it is not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from tinygraph.core.operand import Value
from tinygraph.show.numerals import rounded

Shown: TypeAlias = Sequence[Sequence[int | None]]  # the indices along each axis; None is a gap

_FAR_LARGER = 1000  # beside a number so many times larger, the others are as good as zero


def shown_indices(count: int, most: int, keep: Iterable[int] = ()) -> list[int | None]:
    """The indices to show, with None for each gap: all of them, or the first and last few.

    The list is at most `most` long, plus two entries for each index in `keep`.

    >>> shown_indices(3, most=6), shown_indices(64, most=6)
    ([0, 1, 2], [0, 1, 2, None, 62, 63])
    >>> shown_indices(64, most=4, keep=[30])
    [0, 1, None, 30, None, 63]
    """
    if count <= most:
        return list(range(count))
    first, last = most // 2, (most - 1) // 2
    shown: list[int | None] = []
    previous = -1
    for index in sorted({*range(first), *range(count - last, count), *keep}):
        if index > previous + 1:  # a gap takes as much room as one unit, so never hides just one
            shown.append(index - 1 if index == previous + 2 else None)
        shown.append(index)
        previous = index
    return shown if previous == count - 1 else [*shown, None]


def telling(values: Value, shown: Shown) -> list[tuple[int, ...]]:
    """The places of the hidden entries that a reader would not expect from those shown.

    They are a NaN or an infinity, a break in a run of one number, a far larger number, and the
    one number of its sign.

    >>> telling(np.array([0, 0, np.nan, 7, 0]), [[0, 1, None, 4]])
    [(2,), (3,)]
    """
    values, grid = np.asarray(values, float), _grid(shown)
    seen = values[grid]
    if seen.size == values.size or (low := values.min()) == (high := values.max()):
        return []
    found = []
    if not np.isfinite([low, high]).all():
        kinds = (np.isnan, np.isposinf, np.isneginf, np.isfinite)
        found = [kind(values).argmax() for kind in kinds if kind(values).any() > kind(seen).any()]
        values = np.nan_to_num(values, posinf=0, neginf=0)
        seen, low, high = values[grid], values.min(), values.max()
    usual, count = _commonest(seen)
    if count > seen.size / 2 and count >= seen.size - 1:
        with np.errstate(over="ignore"):
            distances = np.abs(values - usual)
        distances[grid] = 0
        found += [distances.argmax()] if distances.any() else []
    elif max(-low, high) / _FAR_LARGER > np.abs(seen).max():
        found.append(np.abs(values).argmax())
    else:
        opposite = np.sign(values) == -np.sign(usual)
        if np.count_nonzero(opposite) == 1 and not opposite[grid].any():
            found.append(opposite.argmax())  # as the true class is, in the gradient of a softmax
    return [tuple(map(int, np.unravel_index(place, values.shape))) for place in found]


def tally(values: Value, shown: Shown) -> list[str]:
    """Counts over the whole array, where the hidden entries differ from how those shown look.

    >>> tally(np.array([0, 0, 5, 7, 0]), [[0, 1, None, 4]])
    ['2 not 0']
    """
    seen = values[_grid(shown)]
    if seen.size == values.size:
        return []
    counts = non_finite_counts(values)
    usual, count = _commonest(seen)
    if count > seen.size / 2 and np.isfinite(usual):
        others = np.count_nonzero(values != usual)
        if others > seen.size - count:
            counts.append(f"{others:,} not {rounded(usual, 4)}")
    return counts


def non_finite_counts(values: Value) -> list[str]:
    if np.isfinite(values).all():
        return []
    counts = {"NaN": np.isnan(values).sum(), "infinite": np.isinf(values).sum()}
    return [f"{count:,} {what}" for what, count in counts.items() if count]


def _grid(shown: Shown) -> tuple[Value, ...]:
    indices = [[index for index in axis if index is not None] for axis in shown]
    return np.ix_(*indices) if len(indices) > 1 else tuple(indices)  # np.ix_ is slow


def _commonest(seen: Value) -> tuple[float, int]:
    return Counter(seen.ravel().tolist()).most_common(1)[0]
