"""Reading a data frame's columns by name, in the order that a network was trained on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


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
