"""Picking elements out, and adding them back in. Each is the other's derivative.

The arrays in an index are inputs of the call. The rest of it is the option `index`, which has
ARRAY in their places.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygraph.core.operand import Operand, Shape, Value, implements
from tinygraph.core.primitive import Kind, declare
from tinygraph.core.storage import unwrap
from tinygraph.core.values import map_nested
from tinygraph.ops.casting import stored_in

ARRAY = enum.Enum("Slot", "ARRAY").ARRAY  # type: ignore[attr-defined]


def filled(index: Any, arrays: Sequence[Value]) -> Any:
    """The index as NumPy takes it."""
    if not arrays:
        return index
    remaining = iter(arrays)
    return map_nested(lambda part: next(remaining) if part is ARRAY else part, index)


def _split(index: Any) -> tuple[Any, list[Value]]:
    """The opposite of `filled`."""
    arrays: list[Value] = []

    def slot(part: Any) -> Any:
        if not hasattr(part, "__len__") or isinstance(part, str):
            return part
        if not isinstance(part, (Operand, np.ndarray)):
            part = np.asarray(plain(part))
            part = part if part.size else part.astype(np.intp)  # NumPy takes [] for integers
        arrays.append(part)
        return ARRAY

    return tuple(map(slot, index)) if isinstance(index, tuple) else slot(index), arrays


@declare(Kind.MOVEMENT, takes_indices=True)
def getitem(x: Value, *arrays: Value, index: Any) -> Any:
    def by_x(g: Value, y: Value) -> Value:
        return scatter(g, *arrays, index=index, shape=x.shape)

    return x[filled(index, arrays)], by_x, *[None] * len(arrays)


@declare(Kind.MOVEMENT, takes_indices=True)
def scatter(x: Value, *arrays: Value, index: Any, shape: Shape) -> Any:
    """Zeros of the given shape, with `x` added in at the index."""
    whole = filled(index, arrays)
    return added_at(x, whole, shape), lambda g, y: g[whole], *[None] * len(arrays)


def added_at(x: Value, index: Any, shape: Shape) -> Value:
    """`scatter`, with the index as NumPy takes it."""
    parts = index if isinstance(index, tuple) else (index,)
    if isinstance(x, Operand) or any(isinstance(part, Operand) for part in parts):
        index, arrays = _split(index)
        return scatter(x, *arrays, index=index, shape=shape)
    result = np.zeros(shape, np.result_type(x))
    if len(shape) == 1 and isinstance(index, np.ndarray) and index.dtype != bool:
        np.add.at(result, index.ravel(), np.ravel(x))  # several times quicker when flat
    elif any(isinstance(part, (np.ndarray, list, tuple)) for part in parts):
        np.add.at(result, index, x)  # an array may name an element twice
    else:
        result[index] = x
    return result


def plain(index: Any) -> Any:
    """The index with its Tensors and series as arrays."""

    def as_index(part: Any) -> Any:
        part = unwrap(part)
        return np.asarray(part) if hasattr(part, "__len__") and not isinstance(part, str) else part

    return map_nested(as_index, index)


@implements(np.ndarray.__getitem__)
def _getitem(x: Value, index: Any) -> Value:
    index, arrays = _split(index)
    return getitem.bind((x, *arrays), {"index": index})


@implements(np.ndarray.__setitem__)
@dataclass(frozen=True)
class At:
    """What `t.at` and `t.at[index]` give."""

    x: Value
    index: Any = ...

    def __getitem__(self, index: Any) -> At:
        return At(self.x, plain(index))

    def add(self, values: Value) -> Value:
        """A copy with `values` added at the index, once for each time it names an element."""
        return self.x + added_at(self._broadcast(values), self.index, self.x.shape)

    def set(self, values: Value) -> Value:
        """A copy with `values` at the index. As in NumPy, the last of repeated writes stays."""
        values = self._broadcast(values)
        source = np.full(self.x.shape, -1)
        source[self.index] = np.arange(values.size).reshape(values.shape)
        return np.where(source < 0, self.x, values.ravel()[source]) if values.size else self.x

    def _broadcast(self, values: Value) -> Value:
        shape = np.broadcast_to(False, self.x.shape)[self.index].shape
        return np.broadcast_to(stored_in(self.x, values), shape)
