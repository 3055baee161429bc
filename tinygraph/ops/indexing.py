"""Picking elements out, and adding them back in. Each is the other's derivative."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygraph.core.operand import Operand, Value, implements
from tinygraph.core.values import map_nested
from tinygraph.ops.casting import stored_in
from tinygraph.tensor import primitive, unwrap


@primitive
def getitem(x: Value, *, index: Any) -> Any:
    return x[index], lambda g, y: scatter(g, index=index, shape=x.shape)


@primitive
def scatter(x: Value, *, index: Any, shape: tuple[int, ...]) -> Any:
    """Zeros of the given shape, with `x` added in at `index`."""
    return _added_at(x, index, shape), lambda g, y: g[index]


def _added_at(x: Value, index: Any, shape: tuple[int, ...]) -> Value:
    if isinstance(x, Operand):  # NumPy has no function for this that would dispatch
        return scatter(x, index=index, shape=shape)
    result = np.zeros(shape, np.result_type(x))
    parts = index if isinstance(index, tuple) else (index,)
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
    return getitem(x, index=plain(index))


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
        return self.x + scatter(self._broadcast(values), index=self.index, shape=self.x.shape)

    def set(self, values: Value) -> Value:
        """A copy with `values` at the index. As in NumPy, the last of repeated writes stays."""
        values = self._broadcast(values)
        source = np.full(self.x.shape, -1)
        source[self.index] = np.arange(values.size).reshape(values.shape)
        return np.where(source < 0, self.x, values.ravel()[source]) if values.size else self.x

    def _broadcast(self, values: Value) -> Value:
        shape = np.broadcast_to(False, self.x.shape)[self.index].shape
        return np.broadcast_to(stored_in(self.x, values), shape)
