"""Linear systems, inverses, determinants and norms, of one matrix or a stack of them."""

from __future__ import annotations

import copy
from collections import namedtuple
from typing import Any

import numpy as np

from tinygraph.core.absorbing import times
from tinygraph.core.limits import check_fits_in_memory
from tinygraph.core.operand import Operand, Value, implements
from tinygraph.core.primitive import opaque, reduction
from tinygraph.core.values import as_array
from tinygraph.ops.casting import floats
from tinygraph.ops.elementary import direction
from tinygraph.ops.factorizations import mirrored
from tinygraph.ops.indexing import plain
from tinygraph.ops.reductions import Axis, reduced_axes, with_kept_axes
from tinygraph.ops.scans import products_of_the_others

SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")


@opaque
def solve(a: Value, b: Value) -> Any:
    def by_b(g: Value, y: Value) -> Value:
        return solve(a.mT, g)

    return np.linalg.solve(a, b), lambda g, y: -by_b(g, y) @ y.mT, by_b


@implements(np.linalg.solve)
def _solve(a: Value, b: Value) -> Value:
    return solve(a, as_array(b)[:, None])[..., 0] if np.ndim(b) == 1 else solve(a, b)


@implements(np.linalg.inv)
@opaque
def inv(a: Value) -> Any:
    return np.linalg.inv(a), lambda g, y: -y.mT @ g @ y.mT


@opaque
def pinv(a: Value, **cutoff: Any) -> Any:
    def by_a(g: Value, y: Value) -> Value:  # for changes that keep the rank
        beyond_columns, beyond_rows = g.mT - a @ (y @ g.mT), g.mT - (g.mT @ y) @ a
        return beyond_columns @ (y @ y.mT) + y.mT @ (y @ beyond_rows) - y.mT @ (g @ y.mT)

    return np.linalg.pinv(a, **cutoff), by_a


@implements(np.linalg.pinv)
def _pinv(a: Value, rcond: Any = None, **rtol: Any) -> Value:
    if rtol.pop("hermitian", False):
        a = mirrored(a)
    return pinv(a, **copy.deepcopy({"rcond": rcond, **rtol}))


@implements(np.linalg.lstsq)
def lstsq(a: Value, b: Value, rcond: float | None = None) -> tuple[Value, ...]:
    a, b = floats(a, b)
    rank = np.linalg.lstsq(plain(a), plain(b), rcond)[2]
    eps = float(np.finfo(a.dtype).eps)
    x = pinv(a, rcond=eps * max(a.shape) if rcond is None else max(rcond, eps)) @ b
    residuals = np.atleast_1d(((a @ x - b) ** 2).sum(axis=0))
    unique = rank == a.shape[1] < a.shape[0]
    return x, residuals if unique else residuals[:0], rank, np.linalg.svdvals(a)


def _cofactors(a: Value, determinant: Value) -> Value:
    """The derivative of the determinant, which a singular matrix has too."""
    n, largest_condition = a.shape[-1], np.finfo(a.dtype).eps ** -0.4
    if not a.size:
        return a
    if not np.any((np.linalg.cond(plain(a), 1) > largest_condition) | (plain(determinant) == 0)):
        return times(determinant[..., None, None], inv(a).mT)
    if n > 8 and not isinstance(a, Operand):  # quick, but with no derivative of its own
        u, s, vh = np.linalg.svd(np.nan_to_num(a, posinf=0, neginf=0))
        signs = np.where(np.isfinite(a).all(axis=(-2, -1)), np.sign(det(u) * det(vh)), np.nan)
        return (u * (signs[..., None] * products_of_the_others(s))[..., None, :]) @ vh
    check_fits_in_memory("The second derivative of a singular determinant", 32 * a.size * n * n)
    others = np.array([np.delete(np.arange(n), i) for i in range(n)])
    minors = det(a[..., others[:, None, :, None], others[None, :, None, :]])
    return np.where(np.indices((n, n)).sum(axis=0) % 2 == 0, minors, -minors)


@implements(np.linalg.det)
@opaque
def det(a: Value) -> Any:
    return np.linalg.det(a), lambda g, y: times(g[..., None, None], _cofactors(a, y))


@opaque
def logabsdet(a: Value) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        singular = plain(y == -np.inf)[..., None, None]
        slope = inv(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a)).mT
        if singular.any():  # as ln x at 0
            slope = np.where(singular, times(_cofactors(a, det(a)), np.inf), slope)
        return times(g[..., None, None], slope)

    return np.linalg.slogdet(a)[1], by_a


@implements(np.linalg.slogdet)
def slogdet(a: Value) -> Any:
    return SlogdetResult(np.linalg.slogdet(plain(a))[0], logabsdet(a))


@reduction
def norm(x: Value, *, p: float = 2, axis: Axis, keepdims: bool) -> Any:
    """(Σ|x|ᵖ)^(1/p), scaled by its largest term where a power could overflow or vanish."""

    def by_x(g: Value, y: Value) -> Value:
        slope = direction(x, with_kept_axes(y, x, axis))  # 0 where the norm is 0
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
