"""Why writing to `.data` never changes a graph: users and graphs never hold the same array.

Reading `.data` lends the array to the user, after a copy if a graph holds it. While the user
keeps that array, or a view of it, graphs get snapshots. Once they let go, it is shared again.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from numpy import float32, float64, may_share_memory, ndarray

from tinygraph.core.context import setting
from tinygraph.core.operand import Function, Operand, Value
from tinygraph.core.primitive import Primitive
from tinygraph.core.values import as_array

_PLAIN = frozenset([ndarray, float64, float32, float, int])  # the values that hide no tracer


def _no_snapshot() -> None:
    return None


_probe = SimpleNamespace(stored=object())
_OWNER_ALONE = sys.getrefcount(_probe.stored)  # the count for an attribute that nothing else holds


class Stored(Operand):
    """The values of a Tensor."""

    __slots__ = ("snapshot", "stored")

    stored: Value
    snapshot: Callable[[], Value] | None  # while `stored` is lent: the copy that graphs still hold

    @property
    def current(self) -> Value:
        """The values now, for the library to read and not to write."""
        return self.stored if (values := _BOUND.get()) is None else values.get(self, self.stored)

    @property
    def shape(self) -> Any:
        return (self.stored if _BOUND.get() is None else self.current).shape

    @property
    def ndim(self) -> Any:
        return (self.stored if _BOUND.get() is None else self.current).ndim

    @property
    def dtype(self) -> Any:
        return (self.stored if _BOUND.get() is None else self.current).dtype

    @property
    def data(self) -> Value:
        """The live array. Changes to it reach later operations, and not earlier ones."""
        if (values := _BOUND.get()) and self in values:
            return values[self]
        if self.snapshot is None and type(self.stored) is ndarray and self.stored.flags.writeable:
            if sys.getrefcount(self.stored) > _OWNER_ALONE or self.stored.base is not None:
                self.stored = self.stored.copy("K")  # a graph holds it, or a view of it
            self.snapshot = _no_snapshot
        return self.stored

    @data.setter
    def data(self, new: Value) -> None:
        if new is not self.stored:
            if (values := _BOUND.get()) and self in values:
                values[self] = new
                return
            new = new.data.copy() if isinstance(new, Stored) else new
            self.stored = new if type(new) is ndarray and new.dtype == self.dtype else as_array(new)
        self.snapshot = _no_snapshot

    def is_lent(self) -> bool:
        """Whether the user can still write to the stored array. A view refers to its base."""
        if isinstance(self.stored, ndarray) and (
            sys.getrefcount(self.stored) > _OWNER_ALONE or self.stored.base is not None
        ):
            return self.snapshot is not None
        self.snapshot = None
        return False

    def frozen(self) -> Value:
        """The present values, in an array that nobody will write to."""
        if (values := _BOUND.get()) and self in values:
            return values[self]
        if not (self.snapshot and self.is_lent()):
            return self.stored
        # A weight that is used at every step of a loop is copied once, not once for each step.
        copy = self.snapshot()
        if copy is None or not is_unchanged(self.stored, copy):
            copy = self.stored.copy("K")
            self.snapshot = weakref.ref(copy)
        return copy


_BOUND: ContextVar[dict[Stored, Value] | None] = ContextVar("bound", default=None)


def bound(values: Mapping[Any, Value]) -> AbstractContextManager[None]:
    """Inside this `with` block, in this thread, read these Tensors as having these values.

    They are known by identity, however the code reaches them, and are not themselves changed.
    """
    return setting(_BOUND, {**(_BOUND.get() or {}), **values})


def unwrap(x: Value) -> Value:
    """The values of `x`, whether or not it is a Tensor. They are for reading only."""
    return x.current if isinstance(x, Stored) else x


def unwrap_call(op: Primitive, inputs: Sequence[Value]) -> tuple[list[Value], Function]:
    """The values of `inputs`, in arrays that nobody will write to, and the rule to run on them."""
    values, is_bound, is_plain = [], _BOUND.get(), op.is_built_in
    for x in inputs:
        if isinstance(x, Stored):
            x = x.frozen() if is_bound or (x.snapshot and x.is_lent()) else x.stored
        if type(x) not in _PLAIN:
            is_plain = False
        values.append(x)
    return values, op.rule if is_plain else op.run


def evaluate(op: Primitive, inputs: Sequence[Value], options: dict[str, Any]) -> Value:
    """The output of a call that no graph will keep. That needs no snapshot of a lent array."""
    values, lent, is_bound, is_plain = [], [], _BOUND.get(), op.is_built_in
    for x in inputs:
        if isinstance(x, Stored):
            if x.snapshot and x.is_lent():
                lent.append(x.stored)
            x = x.current if is_bound else x.stored
        if type(x) not in _PLAIN:
            is_plain = False
        values.append(x)
    output = op.rule(*values, **options)[0] if is_plain else op.value(values, options)
    for array in lent if lent and isinstance(output, ndarray) else ():
        if output is array or (output.base is not None and may_share_memory(array, output)):
            return output.copy("K")
    return output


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
