"""Where a trace repeats itself: steps in a row with the same primitives and the same wiring."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinygraph.trace.program import Call

_LONGEST_STEP = 128  # calls
_LEAST_SAVING = 6  # calls; a + b + c + d reads better as it is
_SLOTS = 3  # how many of a call's inputs are compared
_LEAF, _NUMBER = -(10**8), -(10**9)  # in place of a position, and too far off to pass for one


class Repeat(NamedTuple):
    """`times` steps of `period` calls each, from position `start` on."""

    start: int
    period: int
    times: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.times

    @property
    def last_step(self) -> int:
        return self.end - self.period

    @property
    def saving(self) -> int:
        return self.period * (self.times - 1)


def find_repeats(calls: Sequence[Call]) -> list[Repeat]:
    """The repeats among `calls`. One inside the last step of another comes after it."""
    search = _Search(calls)
    repeats, stretches = [], [(0, len(calls))]
    while stretches:
        start, end = stretches.pop()
        found = search.best(start, end)
        # Folding a sliver of a stretch would hardly shorten it.
        if found and found.saving >= max(_LEAST_SAVING, (end - start) / 10):
            repeats.append(found)
            stretches += [(start, found.start), (found.last_step, found.end), (found.end, end)]
    return repeats


class _Search:
    """The calls as arrays: a code for each operation, and where its inputs were made."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls
        position: dict[Call | None, int] = {call: i for i, call in enumerate(calls)}
        codes: dict[object, int] = {}
        # Calls of one primitive differ if they use different ones of its outputs.
        keys = ((call.op, *[y.tensor is None for y in call.outputs]) for call in calls)
        self.operations = np.array([codes.setdefault(key, len(codes)) for key in keys])
        self.wiring = np.full((_SLOTS, len(calls)), _NUMBER)
        for i, call in enumerate(calls):
            for slot, x in enumerate(call.inputs[:_SLOTS]):
                if x.tensor is not None or x.shape:
                    self.wiring[slot, i] = position.get(x.call, _LEAF)

    def best(self, start: int, end: int) -> Repeat | None:
        periods = range(1, min(_LONGEST_STEP, (end - start) // 3) + 1)
        repeats = filter(None, (self._longest(start, end, period) for period in periods))
        return max(repeats, key=lambda repeat: repeat.saving, default=None)

    def _longest(self, start: int, end: int, period: int) -> Repeat | None:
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
        while first > earliest and self._can_open(first - 1, period):
            first -= 1
        times, spare = divmod(stop - first, period)
        # Where there is a choice, let a step end where it cuts the fewest scopes in two.
        first = min(range(first, first + spare + 1), key=lambda i: self._scopes_across(i + period))
        return Repeat(first, period, times)

    def _scopes_across(self, i: int) -> int:
        """How many scopes hold both call `i` and the one before."""
        return len({*self.calls[i - 1].scopes} & {*self.calls[i].scopes})

    def _can_open(self, i: int, period: int) -> bool:
        """The first step may differ from the rest in where the state they pass on comes from."""
        first, second, third = (self.wiring[:, i + k * period] for k in range(3))
        is_passed_on = third - second == period
        is_wired_alike = is_passed_on | (second - first == third - second)
        return bool(self.operations[i] == self.operations[i + period] and is_wired_alike.all())
