"""Which units of a wide layer, or layers of a deep network, to show."""

from __future__ import annotations

from collections.abc import Iterable

from nn.data import Array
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
