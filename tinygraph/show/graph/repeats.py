"""Finding the loops in a graph that was unrolled: steps with the same operations and wiring."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tinygraph.show.graph.boxes import Box

_LONGEST_STEP = 128  # operations
_LEAST_SAVING = 6  # operations; a + b + c + d reads better as it is
_SLOTS = 3  # how many of an operation's operands are compared
_LEAF, _NUMBER = -(10**8), -(10**9)  # in place of a position, and too far off to pass for one


class Loop(NamedTuple):
    """`repeats` steps of `period` results each, from position `start` on."""

    start: int
    period: int
    repeats: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.repeats

    @property
    def last_step(self) -> int:
        return self.end - self.period

    @property
    def saving(self) -> int:
        return self.period * (self.repeats - 1)


def find_loops(results: list[Box]) -> list[Loop]:
    """The loops among `results`. A loop inside the last step of another comes after it."""
    program = _Program(results)
    loops, stretches = [], [(0, len(results))]
    while stretches:
        start, end = stretches.pop()
        loop = program.best_loop(start, end)
        # A loop that is a sliver of its stretch would not help it to fit.
        if loop and loop.saving >= max(_LEAST_SAVING, (end - start) / 10):
            loops.append(loop)
            stretches += [(start, loop.start), (loop.last_step, loop.end), (loop.end, end)]
    return loops


class _Program:
    """The results as arrays: a code for each operation, and the positions of its operands."""

    def __init__(self, results: list[Box]) -> None:
        self.results = results
        position = {box: i for i, box in enumerate(results)}
        codes: dict[Any, int] = {}
        kinds = (box.module or box.tensor.op for box in results)
        self.operations = np.array([codes.setdefault(kind, len(codes)) for kind in kinds])
        self.wiring = np.full((_SLOTS, len(results)), _NUMBER)
        for i, box in enumerate(results):
            for slot, operand in enumerate(box.operands[:_SLOTS]):
                if isinstance(operand, Box):
                    self.wiring[slot, i] = position.get(operand, _LEAF)

    def best_loop(self, start: int, end: int) -> Loop | None:
        periods = range(1, min(_LONGEST_STEP, (end - start) // 3) + 1)
        loops = filter(None, (self._longest_loop(start, end, period) for period in periods))
        return max(loops, key=lambda loop: loop.saving, default=None)

    def _longest_loop(self, start: int, end: int, period: int) -> Loop | None:
        # Three steps in a row agree if each operand stays put, or moves on at an even pace.
        a, b, c = (slice(start + k * period, end - (2 - k) * period) for k in range(3))
        operations = self.operations
        agree = (operations[a] == operations[b]) & (operations[b] == operations[c])
        for operands in self.wiring:
            agree &= operands[b] - operands[a] == operands[c] - operands[b]
        edges = np.flatnonzero(np.diff(agree, prepend=False, append=False)).reshape(-1, 2)
        if not len(edges):
            return None
        first, stop = map(int, start + edges[np.argmax(edges[:, 1] - edges[:, 0])])
        if stop - first < period:
            return None
        stop += 2 * period
        earliest = max(start, first - period)
        while first > earliest and self._opens_loop(first - 1, period):
            first -= 1
        repeats, spare = divmod(stop - first, period)
        # Where there is a choice, let a step end where a module call does.
        ends = (self.results[first + shift + period - 1] for shift in range(spare + 1))
        shift = next((i for i, box in enumerate(ends) if box.tensor.blocks), 0)
        return Loop(first + shift, period, repeats)

    def _opens_loop(self, i: int, period: int) -> bool:
        """The first step may differ from the rest in where the state they pass on comes from."""
        first, second, third = (self.wiring[:, i + k * period] for k in range(3))
        is_passed_on = third - second == period
        is_wired_alike = is_passed_on | (second - first == third - second)
        return bool(self.operations[i] == self.operations[i + period] and is_wired_alike.all())
