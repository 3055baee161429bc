"""Differences, integrals, convolutions, polynomials and evenly spaced points."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinygraph.core.operand import Value, implements
from tinygraph.core.primitive import contraction
from tinygraph.core.values import as_array
from tinygraph.ops.casting import alike, floats, promoted, stored_in
from tinygraph.ops.reductions import Axis, reduced_axes
from tinygraph.ops.shapes import sliced


@implements(np.diff)
def diff(
    a: Value, n: int = 1, axis: int = -1, prepend: Value = None, append: Value = None
) -> Value:
    if n < 0:
        raise ValueError(f"The order of a difference can't be negative, but is {n}.")
    if n and (prepend is not None or append is not None):
        edge = sliced(np.zeros_like(a), axis, 1).shape
        parts = alike(*(x for x in (prepend, a, append) if x is not None))
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = sliced(a, axis, 1, None), sliced(a, axis, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Value, to_end: Value = None, to_begin: Value = None) -> Value:
    parts = (to_begin, np.diff(np.ravel(ary)), to_end)
    return np.concatenate(alike(*(x for x in parts if x is not None)), axis=None)


@implements(np.trapezoid)
def trapezoid(y: Value, x: Value = None, dx: Value = 1.0, axis: int = -1) -> Value:
    y = np.moveaxis(as_array(y), axis, -1)
    if x is not None:
        dx = np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return ((y[..., 1:] + y[..., :-1]) * dx / 2).sum(axis=-1)


@implements(np.gradient)
def gradient(f: Value, *varargs: Value, axis: Axis = None, edge_order: int = 1) -> Value:
    (f,) = floats(f)
    axes = reduced_axes(f, axis)
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    results = []
    for along, spacing in zip(axes, spacings, strict=True):
        if edge_order not in (1, 2) or f.shape[along] <= edge_order:
            raise ValueError("edge_order must be 1 or 2, and less than the number of points.")
        steps = (
            np.diff(spacing) if np.ndim(spacing) else np.ones(f.shape[along] - 1, f.dtype) * spacing
        )
        slopes = np.diff(f.swapaxes(along, -1)) / steps
        bends = np.diff(slopes) / (steps[1:] + steps[:-1])  # of a parabola through three points
        first, last = slopes[..., :1], slopes[..., -1:]
        if edge_order == 2:
            first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
        inside = slopes[..., :-1] + bends * steps[:-1]
        results.append(np.concatenate([first, inside, last], -1).swapaxes(along, -1))
    return results[0] if len(results) == 1 else tuple(results)


@contraction
def correlate(a: Value, v: Value) -> Any:
    """The product of `v` with each whole window of `a`."""
    return (
        np.correlate(a, v),
        lambda g, y: correlate(np.pad(g, len(v) - 1), v[::-1]),
        lambda g, y: correlate(a, g),
    )


correlate.decomposes(lambda a, v: sliding_window_view(a, len(v)) @ v)


@implements(np.correlate)
def _correlate(a: Value, v: Value, mode: str = "valid") -> Value:
    a, v = alike(a, v)
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"Expected two non-empty vectors, not shapes {a.shape} and {v.shape}.")
    if len(a) < len(v):
        return _correlate(v, a, mode)[::-1]
    reach = len(v) - 1
    padding = {"valid": (0, 0), "same": (reach - reach // 2, reach // 2), "full": (reach, reach)}
    if mode not in padding:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}.")
    return correlate(np.pad(a, padding[mode]), v)


@implements(np.convolve)
def convolve(a: Value, v: Value, mode: str = "full") -> Value:
    longer, shorter = sorted(np.atleast_1d(*alike(a, v)), key=len, reverse=True)
    return _correlate(longer, shorter[::-1], mode)


@implements(np.polyval)
def polyval(p: Value, x: Value) -> Value:
    p, x = alike(p, x)
    result = stored_in(x, np.zeros_like(x))
    for coefficient in p:
        result = result * x + coefficient
    return result


@implements(np.vander)
def vander(x: Value, N: int | None = None, increasing: bool = False) -> Value:
    (x,) = promoted(x, at_least=0)
    powers = stored_in(x, np.arange(len(x) if N is None else N))
    return x.reshape(len(x), 1) ** (powers if increasing else powers[::-1])


@implements(np.linspace)
def linspace(
    start: Value, stop: Value, num: int = 50, endpoint: bool = True, retstep: bool = False, *,
    axis: int = 0,
) -> Value:  # fmt: skip
    start, stop = np.broadcast_arrays(*floats(start, stop))
    t, step = np.linspace(0, 1, num, endpoint, retstep=True, dtype=start.dtype)
    points = np.moveaxis((1 - t) * start[..., None] + t * stop[..., None], -1, axis)
    return (points, (stop - start) * float(step)) if retstep else points


@implements(np.logspace)
def logspace(
    start: Value, stop: Value, num: int = 50, endpoint: bool = True, base: Value = 10.0, *,
    axis: int = 0,
) -> Value:  # fmt: skip
    start, stop, base = np.broadcast_arrays(*floats(start, stop, base))
    return np.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis)
