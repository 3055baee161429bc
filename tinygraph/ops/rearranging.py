"""Moving, repeating and dropping elements, and joining, splitting and padding arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinygraph.core.operand import Function, Value, implements
from tinygraph.core.values import as_array, map_nested
from tinygraph.ops.casting import alike, cast, floats, stored_in
from tinygraph.ops.indexing import added_at, plain
from tinygraph.ops.shapes import sliced, stand_in


def rearranged(a: Value, function: Function, *args: Any, **kwargs: Any) -> Value:
    """`function(a, ...)`, for any function that only copies elements of `a`.

    NumPy rearranges the elements' numbers, and `a` is indexed once with the result.
    """
    a = as_array(a)
    numbers = np.arange(a.size).reshape(a.shape)
    return a.ravel()[function(numbers, *plain(args), **plain(kwargs))]


def _register_rearrangement(function: Function) -> None:
    implements(function)(lambda a, *args, **kwargs: rearranged(a, function, *args, **kwargs))


REARRANGEMENTS: tuple[Function, ...] = (
    *(np.flip, np.fliplr, np.flipud, np.rot90, np.roll, np.tile, np.repeat, np.resize),
    *(np.delete, np.diagonal, np.take_along_axis, sliding_window_view),
)
for _function in REARRANGEMENTS:
    _register_rearrangement(_function)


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


@implements(np.hstack)
def hstack(tup: Sequence[Value], *, dtype: Any = None) -> Value:
    parts = [np.atleast_1d(x) for x in alike(*tup)]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Sequence[Value], *, dtype: Any = None) -> Value:
    return np.concatenate([np.atleast_2d(x) for x in alike(*tup)], 0, dtype=dtype)


@implements(np.dstack)
def dstack(tup: Sequence[Value]) -> Value:
    return np.concatenate([np.atleast_3d(x) for x in alike(*tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Value]) -> Value:
    return np.concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in alike(*tup)], 1)


@implements(np.append)
def append(arr: Value, values: Value, axis: int | None = None) -> Value:
    return np.concatenate(alike(arr, values), axis)


@implements(np.array_split)
def array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    cuts = plain(indices_or_sections)
    if not np.ndim(cuts):
        pieces = np.array_split(stand_in(ary), cuts, axis)
        cuts = itertools.accumulate(piece.shape[axis] for piece in pieces[:-1])
    return [sliced(ary, axis, *span) for span in itertools.pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    np.split(stand_in(ary), plain(indices_or_sections), axis)  # refuses unequal sections
    return array_split(ary, indices_or_sections, axis)


def _register_split(function: Function, axis: int) -> None:
    @implements(function)
    def split_along(ary: Value, indices_or_sections: Any) -> list[Value]:
        return split(ary, indices_or_sections, 0 if axis == ary.ndim == 1 else axis)


_register_split(np.vsplit, 0)
_register_split(np.hsplit, 1)
_register_split(np.dsplit, 2)
implements(np.unstack)(lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Function, axis: int, arr: Value, *args: Any, **kwargs: Any) -> Value:
    axis, arr = range(arr.ndim)[axis], np.moveaxis(arr, axis, -1)
    results = np.stack([func1d(arr[i], *args, **kwargs) for i in np.ndindex(arr.shape[:-1])])
    results = results.reshape(arr.shape[:-1] + results.shape[1:])
    made = range(arr.ndim - 1, results.ndim)
    return np.moveaxis(results, made, range(axis, axis + len(made)))


_COPYING = ("edge", "reflect", "symmetric", "wrap")
_FILLING: dict[str, Function] = {
    "maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median,
}  # fmt: skip


@implements(np.pad)
def pad(
    array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Value = 0
) -> Value:
    if mode in _COPYING:
        return rearranged(array, np.pad, pad_width, mode)
    if mode != "constant" and mode not in _FILLING:
        known = ", ".join(["constant", *_COPYING, *_FILLING])
        raise TypeError(f"np.pad has no derivative in mode {mode!r}. Use one of: {known}.")
    if isinstance(pad_width, dict):
        by_axis = {range(array.ndim)[axis]: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    constants = np.broadcast_to(stored_in(array, constant_values), widths.shape)
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        fills = constants[axis]
        if mode in _FILLING:
            fill = _FILLING[mode](array, axis, keepdims=True)
            is_rounded = array.dtype.kind in "iu" and fill.dtype.kind == "f"
            fills = [cast(np.rint(fill) if is_rounded else fill, array.dtype)] * 2
        parts = [array]
        for place, fill, width in zip((0, 2), fills, widths[axis].tolist()):
            if width:
                shape = (*array.shape[:axis], width, *array.shape[axis + 1 :])
                parts.insert(place, np.broadcast_to(fill, shape))
        array = np.concatenate(parts, axis)
    return array
