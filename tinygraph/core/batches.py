"""How the rows of a data set are dealt into steps."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Batches:
    """An epoch's `steps` batches: all of `size` rows, but the last, which has the rest."""

    rows: int
    size: int
    steps: int

    @classmethod
    def of(cls, rows: int, size: int, smallest: int = 1) -> Batches:
        """Batches of `size`. A rest of fewer than `smallest` rows joins the batch before it."""
        steps = max(1, rows // size + (rows % size >= smallest))
        return cls(rows, size if steps > 1 else rows, steps)

    @property
    def last_size(self) -> int:
        return self.rows - self.size * (self.steps - 1)

    def span(self, step: int) -> slice:
        return slice(step * self.size, (step + 1) * self.size if step + 1 < self.steps else None)
