"""Why writing to `.data` never changes a graph: users and graphs never hold the same array.

A Tensor's array goes to graphs as it is, at no cost, until `.data` is first read or set. From
then on the Tensor has a live array for the user, and graphs get snapshots of that.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from numpy import may_share_memory, ndarray

from tinygraph.operand import Operand, Value

_SMALL = 256  # elements; up to this, a new copy is quicker than a look at the last one


def _no_snapshot() -> None:
    return None


def _is_writable(x: Value) -> bool:
    return isinstance(x, ndarray) and x.flags.writeable


class Stored(Operand):
    """The values of a Tensor."""

    __slots__ = ("current", "snapshot")

    current: Value  # the values now, for the library to read and not to write
    snapshot: Callable[[], Value] | None  # once `current` is live: the copy that graphs still hold

    shape: Any = property(attrgetter("current.shape"))
    dtype: Any = property(attrgetter("current.dtype"))

    @property
    def data(self) -> Value:
        """The live array. Changes to it reach later operations, and not earlier ones."""
        if self.snapshot is None and _is_writable(self.current):
            self.data = self.current.copy("K")
        return self.current

    @data.setter
    def data(self, array: Value) -> None:
        self.current = array
        self.snapshot = _no_snapshot

    def frozen(self) -> Value:
        """The present values, in an array that nobody will write to."""
        live = self.current
        if self.snapshot is None or not isinstance(live, ndarray):
            return live
        if live.size <= _SMALL:
            return live.copy("K")
        # A weight that is used at every step of a loop is copied once, not once for each step.
        copy = self.snapshot()
        if copy is None or not is_unchanged(live, copy):
            copy = live.copy("K")
            self.snapshot = weakref.ref(copy)
        return copy


def is_unchanged(now: Value, before: Value) -> bool:
    """Whether two values have the same bits, so that NaN matches NaN and 0 does not match −0."""
    if now is before or not (isinstance(now, ndarray) and isinstance(before, ndarray)):
        return now is before
    if now.shape != before.shape or now.dtype != before.dtype:
        return False
    if now.nbytes <= 2**15:  # copying is quicker than starting a ufunc
        return now.tobytes() == before.tobytes()
    bits = f"u{now.itemsize}"
    return bool((now.view(bits) == before.view(bits)).all())


def apart_from(arrays: Sequence[Value], result: Value) -> Value:
    """`result`, copied if it may be one of `arrays` or a view of one."""
    if isinstance(result, ndarray):
        is_view = result.base is not None
        for x in arrays:
            if x is result or (is_view and isinstance(x, ndarray) and may_share_memory(x, result)):
                return result.copy("K")
    return result
