"""Moving, repeating and dropping elements: NumPy rearranges their numbers, and we index once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinygraph.core.operand import Function, Value, implements
from tinygraph.core.values import as_array, map_nested
from tinygraph.ops.casting import alike, floats, stored_in
from tinygraph.ops.indexing import added_at, plain


def rearranged(a: Value, function: Function, *args: Any, **kwargs: Any) -> Value:
    """`function(a, ...)`, for any function that only copies elements of `a`."""
    a = as_array(a)
    numbers = np.arange(a.size).reshape(a.shape)
    return a.ravel()[function(numbers, *plain(args), **plain(kwargs))]


def _register(function: Function) -> None:
    implements(function)(lambda a, *args, **kwargs: rearranged(a, function, *args, **kwargs))


REARRANGEMENTS: tuple[Function, ...] = (
    *(np.flip, np.fliplr, np.flipud, np.rot90, np.roll, np.tile, np.repeat, np.resize),
    *(np.delete, np.diagonal, np.take_along_axis, sliding_window_view),
)
for _function in REARRANGEMENTS:
    _register(_function)


@implements(np.take)
def take(a: Value, indices: Any, axis: int | None = None, *, mode: Any = "raise") -> Value:
    if axis is None:
        a, axis = a.ravel(), 0
    chosen = np.take(np.arange(a.shape[axis]), plain(indices), mode=mode)
    return a[(*[slice(None)] * (axis % a.ndim), chosen)]


@implements(np.compress)
def compress(condition: Any, a: Value, axis: int | None = None) -> Value:
    return np.take(a, np.flatnonzero(condition), axis)


implements(np.extract)(lambda condition, arr: compress(condition, arr))
implements(np.tril)(lambda m, k=0: np.where(np.tril(np.ones(m.shape[-2:], bool), k), m, False))
implements(np.triu)(lambda m, k=0: np.where(np.triu(np.ones(m.shape[-2:], bool), k), m, False))


@implements(np.diagflat)
def diagflat(v: Value, k: int = 0) -> Value:
    along, side = np.arange(v.size), v.size + abs(k)
    return added_at(v.ravel(), (along + max(-k, 0), along + max(k, 0)), (side, side))


@implements(np.diag)
def diag(v: Value, k: int = 0) -> Value:
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not an array of shape {v.shape}.")
    return diagflat(v, k) if v.ndim == 1 else np.diagonal(v, k)


@implements(np.bincount)
def bincount(x: Any, weights: Value = None, minlength: int = 0) -> Value:
    bins = plain(x)
    if weights is None:
        return np.bincount(bins, minlength=minlength)
    shape = np.bincount(bins, np.zeros(np.shape(weights)), minlength).shape
    return added_at(floats(weights)[0], np.asarray(bins, int), shape)


def _merged(function: Function, arrays: Any, is_leaf: Function) -> Value:
    """`function(arrays)`, for any function that only copies elements of those nested arrays."""
    flat: list[Value] = []

    def numbered(x: Value) -> Any:
        start = sum(map(np.size, flat))
        flat.append(x)
        return np.arange(start, start + np.size(x)).reshape(np.shape(x))

    numbers = function(map_nested(numbered, arrays, is_leaf))
    return np.concatenate(alike(*flat), axis=None)[numbers]


@implements(np.block)
def block(arrays: Any) -> Value:
    return _merged(np.block, arrays, is_leaf=lambda x: False)


@implements(np.insert)
def insert(arr: Value, obj: Any, values: Value, axis: int | None = None) -> Value:
    arr = as_array(arr)
    both = {"arr": arr, "values": stored_in(arr, values)}
    return _merged(
        lambda n: np.insert(obj=plain(obj), axis=axis, **n), both, lambda x: x is not both
    )
