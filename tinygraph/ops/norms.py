"""Lengths of vectors and sizes of matrices. Each has gradient 0 where it is 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.absorbing import times
from tinygraph.core.operand import Value, implements
from tinygraph.core.primitive import reduction
from tinygraph.ops.casting import floats
from tinygraph.ops.elementary import direction
from tinygraph.ops.reductions import Axis, reduced_axes, with_kept_axes


@reduction
def norm(x: Value, *, p: float = 2, axis: Axis, keepdims: bool) -> Any:
    """(Σ|x|ᵖ)^(1/p), scaled by its largest term where a power could overflow or vanish."""

    def by_x(g: Value, y: Value) -> Value:
        slope = direction(x, with_kept_axes(y, x, axis))
        if p != 2:
            slope = np.sign(slope) * np.abs(np.where(slope == 0, 1, slope)) ** (p - 1)
        return times(with_kept_axes(g, x, axis), slope)

    sizes = np.abs(x)
    peak = (sizes.max if p > 0 else sizes.min)(axis=axis, keepdims=True)
    ordinary = (p == 2) & (peak > 1e-10) & (peak < 1e10)
    scale = np.where(ordinary | (peak == 0) | (peak == np.inf), 1, peak)
    total = ((sizes / scale) ** p).sum(axis=axis, keepdims=keepdims)
    return scale.reshape(total.shape) * (np.sqrt(total) if p == 2 else total ** (1 / p)), by_x


@implements(np.linalg.vector_norm)
def vector_norm(x: Value, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Value:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors.")
    (x,) = floats(x)
    if ord == 1 or not x.size:
        return np.abs(x).sum(axis=axis, keepdims=keepdims)
    if ord == 0:
        return np.where(x == 0, np.sign(x), 1).sum(axis=axis, keepdims=keepdims)
    if ord in (np.inf, -np.inf):
        extreme = abs(x).max if ord > 0 else abs(x).min
        return extreme(axis=axis, keepdims=keepdims)
    return norm(x, p=2 if ord is None else float(ord), axis=axis, keepdims=keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Value, *, keepdims: bool = False, ord: Any = "fro") -> Value:
    (x,) = floats(x)
    if ord in ("fro", "f", None) or not x.size:
        result = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        result = np.linalg.svdvals(x).sum(axis=-1)
    elif ord in (2, -2):
        result = np.linalg.svdvals(x)[..., 0 if ord > 0 else -1]
    elif ord in (1, -1, np.inf, -np.inf):
        totals = np.abs(x).sum(axis=-2 if abs(ord) == 1 else -1)
        result = totals.max(axis=-1) if ord > 0 else totals.min(axis=-1)
    else:
        raise ValueError(f"Invalid norm order {ord!r} for matrices.")
    return result[..., None, None] if keepdims else result


@implements(np.linalg.norm)
def _norm(x: Value, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Value:
    axes = reduced_axes(x, axis)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"A norm is over one axis or two, not {len(axes)}.")
    result = matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord=ord)
    return np.expand_dims(result, axes) if keepdims else result
