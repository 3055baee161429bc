"""Sums, means and extremes along axes."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygraph.core.absorbing import times
from tinygraph.core.operand import Function, Operand, Value, implements
from tinygraph.core.primitive import reduction
from tinygraph.core.values import as_array
from tinygraph.ops.casting import cast, stored_in

Axis: TypeAlias = int | tuple[int, ...] | None


def reduced_axes(x: Value, axis: Axis) -> tuple[int, ...]:
    """`axis` as a tuple of non-negative axes of `x`."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def with_kept_axes(reduced: Value, x: Value, axis: Axis) -> Value:
    """A reduction of `x`, shaped to broadcast against `x` again."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    axes = reduced_axes(x, axis)
    return reduced.reshape(tuple(1 if i in axes else n for i, n in enumerate(x.shape)))


def lanes(x: Value, axis: Axis, keepdims: bool = False) -> Value:
    """`x` with the axes to reduce merged into a last one. `keepdims` leaves 1s in their place."""
    axes = reduced_axes(x, axis)
    others = [i for i in range(x.ndim) if i not in axes]
    kept = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i in others]
    return x.transpose([*others, *axes]).reshape((*kept, count(x, axis)))


def count(x: Value, axis: Axis, keepdims: bool = False, where: Value = True) -> Value:
    """How many elements go into each result of a reduction."""
    if where is True:
        return math.prod(x.shape[i] for i in reduced_axes(x, axis))
    dtype = np.result_type(x.dtype, 0.0)
    chosen: Value = np.broadcast_to(as_array(where), x.shape).astype(dtype)
    return chosen.sum(axis=axis, keepdims=keepdims)


def selected(x: Value, where: Value, otherwise: Value, dtype: Any = None) -> Value:
    """`x` as a reduction's `where=` and `dtype=` make it."""
    x = x if where is True else np.where(np.broadcast_to(where, x.shape), x, otherwise)
    return cast(x, dtype)


def spread(g: Value, x: Value, axis: Axis) -> Value:
    """A reduction's gradient, repeated for each element of `x` that went into it."""
    g = with_kept_axes(g, x, axis)
    if isinstance(g, Operand) or x.size > 4096:
        return np.broadcast_to(g, x.shape)
    copies = np.empty(x.shape, g.dtype)  # for a few, quicker than making a view
    copies[...] = g
    return copies


@reduction
def sum(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Any:
    return x.sum(axis=axis, keepdims=keepdims), lambda g, y: spread(g, x, axis)


@reduction
def mean(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Any:
    n = count(x, axis)
    return x.sum(axis=axis, keepdims=keepdims) / n, lambda g, y: spread(g / n, x, axis)


def _shared_among_ties(g: Value, y: Value, x: Value, axis: Axis) -> Value:
    winners = (x == with_kept_axes(y, x, axis)).astype(x.dtype)
    return times(with_kept_axes(g, x, axis), winners / winners.sum(axis=axis, keepdims=True))


@reduction
def max(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Any:
    return x.max(axis=axis, keepdims=keepdims), lambda g, y: _shared_among_ties(g, y, x, axis)


@reduction
def min(x: Value, *, axis: Axis = None, keepdims: bool = False) -> Any:
    return x.min(axis=axis, keepdims=keepdims), lambda g, y: _shared_among_ties(g, y, x, axis)


def _options(axis: Axis, keepdims: bool) -> dict[str, Any]:
    return {} if axis is None and not keepdims else {"axis": axis, "keepdims": keepdims}


@implements(np.sum, is_one_step=True)
def _sum(
    a: Value, axis: Axis = None, dtype: Any = None, *,
    keepdims: bool = False, initial: Value = None, where: Value = True,
) -> Value:  # fmt: skip
    if axis is dtype is initial is None and where is True and not keepdims:
        return sum.bind((a,), {})
    total = sum(selected(a, where, 0, dtype), **_options(axis, keepdims))
    total = cast(total, dtype)  # a sum widens booleans and small integers
    return total if initial is None else total + stored_in(total, initial)


@implements(np.mean, is_one_step=True)
def _mean(
    a: Value, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Value = True
) -> Value:
    if where is True and (dtype is None or np.dtype(dtype).kind == "f"):
        return mean.bind((cast(a, dtype),), _options(axis, keepdims))
    total = _sum(as_array(a), axis, dtype, keepdims=keepdims, where=where)
    return cast(total / count(a, axis, keepdims, where), dtype)


def _extreme(op: Function) -> Function:
    def extreme(
        a: Value, axis: Axis = None, *,
        keepdims: bool = False, initial: Value = None, where: Value = True,
    ) -> Value:  # fmt: skip
        if initial is None:
            if where is not True:
                raise ValueError(f"{op.__name__} has no identity, so where= needs initial= too.")
            return op(a, **_options(axis, keepdims))
        initial = stored_in(a, initial)
        a = lanes(selected(a, where, initial), axis, keepdims)
        start = np.broadcast_to(initial, (*a.shape[:-1], 1))
        return op(np.concatenate([start, a], -1), axis=-1)

    return extreme


implements(np.max, np.amax)(_extreme(max))
implements(np.min, np.amin)(_extreme(min))
