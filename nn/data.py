"""Users' tables: checked, put in a network's order of columns, and turned into arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tinygraph.core.storage import unwrap
from tinygraph.core.values import is_finite

Array: TypeAlias = NDArray[Any]


def as_numbers(
    name: str, table: Any, dtype: Any, *, allow_nan: bool = False, copy: bool = False
) -> Array:
    """`table` as a C-ordered array of finite numbers, in at most one copy."""
    table = unwrap(table)
    if hasattr(table, "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray().")
    if hasattr(table, "columns") and hasattr(table, "items"):  # each column has its own type
        array = np.empty(table.shape, dtype)
        for i, (label, column) in enumerate(table.items()):
            array[:, i] = _converted(f"Column {label!r} of {name}", column, dtype, copy=False)
    else:
        array = _converted(name, table, dtype, copy)
    if array.size == 0:
        raise ValueError(f"{name} is empty (its shape is {array.shape}): pass at least one row.")
    if not is_finite(array):
        _refuse_non_finite(name, array, getattr(table, "columns", None), allow_nan)
    return array


def _converted(name: str, table: Any, dtype: Any, copy: bool) -> Array:
    try:
        if hasattr(table, "isna") and table.dtype.kind not in "cmM":  # pandas has its own NA
            table = table.to_numpy(dtype=dtype, na_value=np.nan)
        elif hasattr(table, "filled"):  # a masked array
            table = table.astype(dtype).filled(np.nan)
        array = np.asarray(table)
        if array.dtype.kind not in "fiubO":
            raise TypeError(f"it holds {'text' if array.dtype.kind in 'US' else array.dtype}")
        with np.errstate(over="ignore"):
            return np.array(
                array, dtype, copy=copy or not array.flags.aligned or None, order="C", ndmin=1
            )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular table of real numbers, but {error}. "
            "Encode text, categories and dates as numbers first."
        ) from None


def _refuse_non_finite(name: str, array: Array, columns: Any, allow_nan: bool) -> None:
    bad = np.isinf(array) if allow_nan else ~np.isfinite(array)
    if not bad.any():
        return
    place = np.unravel_index(bad.argmax(), bad.shape)
    where = f"row {place[0]}"
    if array.ndim == 2:
        where += f", column {int(place[1]) if columns is None else columns[place[1]]!r}"
    what = "NaN (a missing value)"
    if np.isinf(array[place]):
        what = f"infinity (or a number too large for {array.dtype})"
    raise ValueError(f"{name} has {what} in {where}: fill it in or drop that row.")


def as_rows(name: str, table: Any, dtype: Any, **options: bool) -> Array:
    """Like `as_numbers`, but a vector is one column."""
    array = as_numbers(name, table, dtype, **options)
    return array[:, None] if array.ndim == 1 else array


def check_columns(name: str, array: Array, expected: int | None, unit: str, fix: str = "") -> None:
    if expected is not None and array.shape[1:] != (expected,):
        raise ValueError(
            f"{name} has shape {array.shape}, but the network has {expected} {unit}(s). Give "
            f"{name} one row for each example and one column for each {unit}.{fix}"
        )


@dataclass(frozen=True)
class Examples:
    """Inputs, targets and (perhaps) a weight for each row."""

    x: Array
    y: Array
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def arrays(self) -> list[Array]:
        return [self.x, self.y] if self.weights is None else [self.x, self.y, self.weights]

    def take(self, rows: Array) -> Examples:
        return Examples(*(array[rows] for array in self.arrays))

    def spread(self, most: int) -> Examples:
        """Up to `most` rows, evenly spaced."""
        return self.take(np.linspace(0, len(self) - 1, min(len(self), most)).astype(int))

    def hold_out(self, rows: Array) -> tuple[Examples, Examples]:
        """The other rows, and these. To need no second copy, it reorders the arrays in place."""
        kept = np.delete(np.arange(len(self)), rows)
        for array in self.arrays:
            held = array[rows]
            for start in range(0, len(kept), 1024):
                block = kept[start : start + 1024]
                array[start : start + len(block)] = array[block]
            array[len(kept) :] = held
        first, last = zip(*(np.split(array, [len(kept)]) for array in self.arrays))
        return Examples(*first), Examples(*last)

    def ready(self) -> Examples:
        """The same examples, read-only (they may be the caller's), with weights of mean 1."""
        arrays = [array.view() for array in self.arrays]
        if self.weights is not None:
            if self.weights.min() < 0 or not self.weights.any():
                raise ValueError("sample_weight must not be negative, and not all zero.")
            arrays[2] = self.weights / self.weights.max()  # so that the mean can't overflow
            arrays[2] /= arrays[2].mean()
        for array in arrays:
            array.flags.writeable = False
        return Examples(*arrays)


def column_labels(table: Any) -> list[str] | None:
    """A data frame's column labels as text, or None for a table that has none."""
    return [str(label) for label in table.columns] if hasattr(table, "columns") else None


def _are_positions(labels: Sequence[str]) -> bool:
    """Whether these are the labels that pandas makes up for an array."""
    return all(label == str(i) for i, label in enumerate(labels))


def in_order(name: str, table: Any, expected: Sequence[str] | None) -> Any:
    """`table` with its columns as `expected`, if both have labels. A series is one row."""
    if expected is None or len(expected) == 1:
        return table
    labels = list(table.index if hasattr(table, "to_frame") else getattr(table, "columns", ()))
    given = [str(label) for label in labels]
    if not given or given == list(expected):
        return table
    if sorted(given) == sorted(set(expected)) and len(given) == len(expected):
        return table[[labels[given.index(label)] for label in expected]]
    if _are_positions(given) or (_are_positions(expected) and set(given).isdisjoint(expected)):
        return table
    missing = [label for label in expected if label not in given]
    unknown = [label for label in given if label not in expected]
    faults = [f"lacks {missing!r:.200}"] * bool(missing) + [f"has {unknown!r:.200}"] * bool(unknown)
    raise ValueError(
        f"{name} does not have the columns that the network is trained on: it "
        f"{' and '.join(faults) or 'repeats a label, in another order'}. Rename or choose its "
        f"columns, or pass {name.split()[-1]}.to_numpy() to have them read by position."
    )
