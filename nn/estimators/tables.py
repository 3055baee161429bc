"""Users' tables: scikit-learn's checks with the column named, and scaling."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

from nn.data import Array, column_labels
from tinygraph.core.limits import check_fits_in_memory
from tinygraph.core.operand import Value


@contextmanager
def naming_columns(name: str, table: Any, *, text_is_fine: bool = False) -> Iterator[None]:
    """Add the names of the columns at fault to scikit-learn's error about this table."""
    try:
        yield
    except (TypeError, ValueError) as error:
        faulty = _faulty_columns(table, None if text_is_fine else np.float64)
        if faulty:
            listed = ", ".join(map(repr, faulty[:10])) + ", ..." * (len(faulty) > 10)
            first, *rest = str(error).split("\n")
            first += f" (See {name}'s column{'s' * (len(faulty) > 1)} {listed}.)"
            error.args = ("\n".join([first, *rest]),)
        raise


def _faulty_columns(table: Any, dtype: Any) -> list[Any]:
    """The columns that scikit-learn refuses: by name in a data frame, or else by number."""
    if hasattr(table, "to_frame"):
        table = table.to_frame()
    names = getattr(table, "columns", None)
    cells = np.asarray(table, object if isinstance(table, list) else None)
    if cells.ndim != 2 or not cells.size:
        return []
    faulty = []
    for name, column in zip(range(cells.shape[1]) if names is None else names, cells.T):
        try:
            check_array(column, dtype=dtype, ensure_2d=False)
        except (TypeError, ValueError):
            faulty.append(name)
    return faulty


def dense(table: Any) -> Array:
    if not issparse(table):
        return np.asarray(table)
    rows, columns = table.shape
    check_fits_in_memory(f"A dense table of {rows:,} × {columns:,}", 3 * 8 * rows * columns)
    return np.asarray(table.toarray())


def as_weights(sample_weight: Any, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    weights: Array = check_array(
        sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}: give one for each of {rows}.")
    if weights.min() < 0:
        raise ValueError("sample_weight must not be negative.")
    return weights


def clipped(table: Array, weights: Array, levels: Any, deviations: float = 3) -> Array:
    """Each column, clipped at some robust deviations from its median.

    At level 0 the deviation is that of the values that differ from the median. At each further
    level it is that of the values that the level before clipped. An infinite level clips nothing.
    """

    def median(values: Array, rows: Any) -> Any:
        return np.quantile(values[rows], 0.5, weights=weights[rows], method="inverted_cdf")

    table = table.copy()
    for column, level in zip(table.T, np.broadcast_to(levels, table.shape[1])):
        if level < np.inf:
            centre, reach = median(column, slice(None)), 0
            distance = np.abs(column - centre)
            for _ in range(int(level) + 1):
                if np.any(beyond := distance > reach):
                    reach = deviations * 1.4826 * median(distance, beyond)
            column[...] = np.where(
                distance > reach, centre + np.copysign(reach, column - centre), column
            )
    return table


def check_order(name: str, table: Any, trained: list[str] | None) -> None:
    """scikit-learn checks the order of X's columns only, and only if their labels are strings."""
    labels = column_labels(table)
    if labels and trained and labels != trained and set(labels) == set(trained):
        raise ValueError(
            f"{name}'s columns are not in the order that they had in training: "
            f"put them in the order {trained!r:.200}."
        )


@dataclass(frozen=True, eq=False)
class Scaling:
    """scaled = column / spread − offset, which `undo` takes back to an exact 0 from a 0.

    A column that was constant in training has spread 0. It scales to 0 whatever it holds later,
    since the network has learnt nothing about it.
    """

    moments: Any  # a StandardScaler that has seen all the training rows so far
    spread: Array
    offset: Array

    @classmethod
    def of(cls, table: Array, weights: Array, earlier: Scaling | None) -> Scaling:
        """To mean 0 and deviation 1, over these rows and those that `earlier` has seen."""
        moments = copy.deepcopy(earlier.moments) if earlier else StandardScaler()
        moments.partial_fit(table, sample_weight=weights)
        if not np.isfinite(moments.var_).all():
            raise ValueError("The data has numbers too large to square: divide them down first.")
        varies = moments.scale_ == np.sqrt(moments.var_)  # it puts 1 for a constant's scale
        return cls(moments, moments.scale_ * varies, moments.mean_ / moments.scale_ * varies)

    def apply(self, table: Array) -> Array:
        scaled: Array = table / np.where(self.spread > 0, self.spread, np.inf)
        scaled -= self.offset
        return scaled

    def undo(self, scaled: Value) -> Value:
        return (scaled + self.offset) * self.spread + self.moments.mean_ * (self.spread == 0)
