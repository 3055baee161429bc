"""Rearranging and joining arrays. Each gradient is the same rearrangement, undone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygraph.core.operand import Function, Operand, Value, implements
from tinygraph.core.primitive import movement
from tinygraph.core.values import as_array
from tinygraph.ops.casting import alike, cast, stored_in


def stand_in(x: Value) -> Any:
    """An array of the shape of `x` that takes no memory, to ask NumPy about shapes."""
    return np.broadcast_to(False, x.shape)


def _as_shape(shape: Any) -> Any:
    """A list or an array could be changed before the call is run again for a higher derivative."""
    return tuple(shape) if type(shape) is not tuple and np.ndim(shape) else shape


def sliced(x: Value, axis: int, *span: int | None) -> Value:
    """`x[start:stop:step]`, along any axis."""
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), slice(*span))]


@movement
def reshape(x: Value, *, shape: Any) -> Any:
    return x.reshape(shape), lambda g, y: g.reshape(x.shape)


@movement
def transpose(x: Value, *, axes: tuple[int, ...]) -> Any:
    return x.transpose(axes), lambda g, y: g.transpose([axes.index(i) for i in range(len(axes))])


@movement
def broadcast_to(x: Value, *, shape: Any) -> Any:
    return np.broadcast_to(x, shape), lambda g, y: g  # the backward pass sums over the copies


@movement
def concatenate(*parts: Value, axis: int) -> Any:
    value = np.concatenate(parts, axis)
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    pieces = [(*[slice(None)] * axis, slice(*span)) for span in itertools.pairwise(edges)]
    return value, *[lambda g, y, piece=piece: g[piece] for piece in pieces]


@implements(np.reshape)
def _reshape(a: Value, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    if order == "F":
        return reshape(a.T, shape=tuple(np.atleast_1d(shape)[::-1])).T
    if order != "C":
        raise ValueError(f"A Tensor has no memory layout: order must be 'C' or 'F', not {order!r}.")
    return reshape(a, shape=_as_shape(shape))


@implements(np.transpose)
def _transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return transpose(a, axes=tuple(order))


@implements(np.broadcast_to)
def _broadcast_to(array: Value, shape: Any, subok: bool = False) -> Value:
    return broadcast_to(array, shape=_as_shape(shape))


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Value], axis: int | None = 0, *, dtype: Any = None) -> Value:
    parts = [as_array(part) for part in arrays]
    for part in parts if dtype is not None else ():
        if not np.can_cast(part.dtype, dtype, "same_kind"):
            raise TypeError(f"Can't join {part.dtype} as {np.dtype(dtype)}: use .astype first.")
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    return cast(concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim)), dtype)


@implements(np.stack)
def stack(arrays: Sequence[Value], axis: int = 0, *, dtype: Any = None) -> Value:
    return np.concatenate([np.expand_dims(x, axis) for x in alike(*arrays)], axis, dtype=dtype)


@implements(np.ravel)
def ravel(a: Value, order: Any = "C") -> Value:
    return np.reshape(a, -1, order=order)


@implements(np.expand_dims)
def expand_dims(a: Value, axis: Any) -> Value:
    return a.reshape(np.expand_dims(stand_in(a), axis).shape)


@implements(np.squeeze)
def squeeze(a: Value, axis: Any = None) -> Value:
    return a.reshape(np.squeeze(stand_in(a), axis).shape)


@implements(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    axes = list(range(a.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return a.transpose(axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Value) -> Value:
    return x.swapaxes(-1, -2)


@implements(np.moveaxis)
def moveaxis(a: Value, source: Any, destination: Any) -> Value:
    numbered = np.empty(range(a.ndim))  # axis i has length i
    return a.transpose(np.moveaxis(numbered, source, destination).shape)


@implements(np.rollaxis)
def rollaxis(a: Value, axis: int, start: int = 0) -> Value:
    return a.transpose(np.rollaxis(np.empty(range(a.ndim)), axis, start).shape)


def _register_at_least(function: Function) -> None:
    @implements(function)
    def at_least(*arys: Value) -> Value:
        results = tuple(x.reshape(function(stand_in(x)).shape) for x in alike(*arys))
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _register_at_least(_function)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Value, subok: bool = False) -> tuple[Value, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(x, shape) for x in alike(*args))


@implements(np.meshgrid)
def meshgrid(*xi: Value, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Value:
    grids = np.meshgrid(*map(stand_in, alike(*xi)), sparse=True, indexing=indexing)
    shaped = tuple(x.reshape(grid.shape) for x, grid in zip(alike(*xi), grids))
    return shaped if sparse else broadcast_arrays(*shaped)


@implements(np.full_like)
def full_like(a: Value, fill_value: Value, dtype: Any = None, *, shape: Any = None) -> Value:
    full = np.zeros_like(a, dtype, shape=shape)
    fill = stored_in(full, fill_value)
    if isinstance(fill, Operand):
        return broadcast_to(fill, shape=full.shape)
    full[...] = fill
    return full
