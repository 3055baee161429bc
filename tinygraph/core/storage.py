"""Why writing to `.data` never changes a graph: users and graphs never hold the same array.

Reading `.data` lends the array to the user, after a copy if a graph holds it. While the user
keeps that array, or a view of it, graphs get snapshots. Once they let go, it is shared again.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from numpy import may_share_memory, ndarray

from tinygraph.core.operand import Operand, Value
from tinygraph.core.values import as_array


def _no_snapshot() -> None:
    return None


def _references(owner: Any) -> int:
    return sys.getrefcount(owner.current)


_OWNER_ALONE = _references(SimpleNamespace(current=object()))


class Stored(Operand):
    """The values of a Tensor."""

    __slots__ = ("current", "snapshot")

    current: Value  # the values now, for the library to read and not to write
    snapshot: Callable[[], Value] | None  # while `current` is lent: the copy that graphs still hold

    shape: Any = property(attrgetter("current.shape"))
    dtype: Any = property(attrgetter("current.dtype"))

    @property
    def data(self) -> Value:
        """The live array. Changes to it reach later operations, and not earlier ones."""
        if self.snapshot is None and type(self.current) is ndarray and self.current.flags.writeable:
            if self._is_held_elsewhere():
                self.current = self.current.copy("K")
            self.snapshot = _no_snapshot
        return self.current

    @data.setter
    def data(self, values: Value) -> None:
        if values is not self.current:
            values = values.data.copy() if isinstance(values, Stored) else values
            is_alike = type(values) is ndarray and values.dtype == self.dtype
            self.current = values if is_alike else as_array(values)
        self.snapshot = _no_snapshot

    def _is_held_elsewhere(self) -> bool:
        """Whether anything else can reach the array's memory. A view refers to its base."""
        return _references(self) > _OWNER_ALONE or self.current.base is not None

    def is_lent(self) -> bool:
        """Whether the user can still write to `current`."""
        if not (isinstance(self.current, ndarray) and self._is_held_elsewhere()):
            self.snapshot = None
        return self.snapshot is not None

    def frozen(self) -> Value:
        """The present values, in an array that nobody will write to."""
        if not (self.snapshot and self.is_lent()):
            return self.current
        # A weight that is used at every step of a loop is copied once, not once for each step.
        copy = self.snapshot()
        if copy is None or not is_unchanged(self.current, copy):
            copy = self.current.copy("K")
            self.snapshot = weakref.ref(copy)
        return copy


@contextmanager
def holding(tensors: Sequence[Stored], stand_ins: Sequence[Value]) -> Iterator[None]:
    """Give Tensors other values, or placeholders, inside a `with` block. None of those is lent."""
    saved = [(x.current, x.snapshot) for x in tensors]
    try:
        for x, stand_in in zip(tensors, stand_ins):
            x.current, x.snapshot = stand_in, None
        yield
    finally:
        for x, before in zip(tensors, saved):
            x.current, x.snapshot = before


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
