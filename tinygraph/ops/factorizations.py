"""Cholesky, QR, eigenvalues and singular values.

A primitive has one output, so one with several factors stacks them into a single matrix.
"""

from __future__ import annotations

from collections import namedtuple
from typing import Any

import numpy as np

from tinygraph.core.operand import Value, implements
from tinygraph.ops.elementary import over
from tinygraph.ops.indexing import plain, scatter
from tinygraph.tensor import primitive

EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
QRResult = namedtuple("QRResult", "Q R")
SVDResult = namedtuple("SVDResult", "U S Vh")


def mirrored(a: Value) -> Value:
    """The symmetric matrix that NumPy reads from the lower triangle of `a`."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"Expected square matrices, but the shape is {a.shape}.")
    return np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


@primitive
def cholesky(a: Value) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        inner = mirrored(y.mT @ np.tril(g)) / 2
        return np.linalg.solve(y.mT, np.linalg.solve(y.mT, inner).mT)

    return np.linalg.cholesky(a), by_a


@implements(np.linalg.cholesky)
def _cholesky(a: Value, *, upper: bool = False) -> Value:
    return cholesky(mirrored(a.mT)).mT if upper else cholesky(mirrored(a))


@primitive
def qr(a: Value) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        (q, r), (g_q, g_r) = (np.split(x, [a.shape[-2]], -2) for x in (y, g))
        inner = mirrored(r @ np.triu(g_r).mT - g_q.mT @ q)
        return np.linalg.solve(r, (g_q + q @ inner).mT).mT

    return np.concatenate(np.linalg.qr(a), -2), by_a


@implements(np.linalg.qr)
def _qr(a: Value, mode: str = "reduced") -> Any:
    rows, columns = a.shape[-2:]
    if mode not in ("reduced", "r") and (mode != "complete" or rows > columns):
        raise TypeError(f"qr has no derivative in mode {mode!r}: use mode='reduced'.")
    q, r = np.split(qr(a[..., :rows]), [rows], -2)
    if columns > rows:
        r = np.concatenate([r, q.mT @ a[..., rows:]], -1)
    return r if mode == "r" else QRResult(q, r)


# `eigh` and `svd` stack a row of values, then the vectors, then two rows of zeros. The gradient
# of those two says whether the values and the vectors were used, even if theirs came out as 0.
_VALUES_USED, _VECTORS_USED = -2, -1


def _stacked(values: Value, *vectors: Value) -> Value:
    row = values[..., None, :]
    return np.concatenate([row, *vectors, np.zeros_like(row), np.zeros_like(row)], -2)


@primitive
def factor(stacked: Value, *, start: int, stop: int) -> Any:
    """The values (row 0) or vectors of a stack. Its gradient notes that they were used."""
    index = (..., slice(start, stop), slice(None))

    def by_stacked(g: Value, y: Value) -> Value:
        note = np.zeros(stacked.shape, stacked.dtype)
        note[..., _VECTORS_USED if start else _VALUES_USED, :] = 1
        return scatter(g, index=index, shape=stacked.shape) + note

    return stacked[index], by_stacked


def _in_own_basis(g: Value, values: Value, *pulls: Value) -> Value:
    """A matrix's gradient in the basis of its vectors, from the gradient `g` of its stack.

    `values` is a row. `pulls` are the gradients of each set of vectors, in their own basis.
    Values that are equal to rounding share their gradients.
    """
    n, eps = values.shape[-1], np.finfo(values.dtype).eps
    g_values, gaps = g[..., :1, :], values - values.mT
    pull: Value = sum(pulls[1:], pulls[0])
    sizes, apart, diagonal = np.abs(plain(values)), np.abs(plain(gaps)), np.eye(n, dtype=bool)
    equal = (apart <= 8 * n * eps * np.minimum(sizes, sizes.mT)) | diagonal
    shared = np.where(equal, g_values, 0).sum(-1, keepdims=True) / equal.sum(-1, keepdims=True)

    # A gap that is tiny beside the largest value is a tie too, unless the vectors are told apart.
    twist = (pull - pull.mT) / 2
    noise = eps**0.5 * np.abs(plain(pulls)).max((0, -2), initial=0)[..., None, :]
    close = apart <= max(8 * n * eps, eps**0.75) * sizes.max(-1, keepdims=True, initial=0)
    tied = equal | (close & (np.abs(plain(twist)) < noise + noise.mT))

    inner = np.where(diagonal, shared, over(twist, np.where(tied, 0, gaps)))
    unknown = tied & ~diagonal
    if unknown.any():
        unknown &= _depends_on_choice(plain(g), plain(pull), noise.max(-1, keepdims=True))
    return _nan_where(unknown, inner, g_values + g_values.mT + pull)


def _depends_on_choice(g: Value, pull: Value, noise: Value) -> Value:
    """For each pair of values: if they are tied, would the gradient between them be 0/0?

    It would for a matrix rebuilt as `(v * f(w)) @ v.T`. With G for that matrix's gradient in the
    basis v, the answer is f′ × G[i, j], but we see only f′ × G[i, i] and f × G[i, j].
    """
    g_values, g_vectors = g[..., :1, :], g[..., 1:_VALUES_USED, :]
    own = np.diagonal(pull, 0, -2, -1)[..., None, :]
    rounding = np.finfo(g.dtype).eps ** 0.5 * np.abs(g_values).max(-1, keepdims=True)
    values_matter = np.maximum(np.abs(g_values), np.abs(g_values.mT)) > rounding
    mixed = np.abs(pull) > noise

    def is_zero(x: Value) -> Value:
        return ~np.any(x, axis=(-2, -1), keepdims=True)

    one_vector_matters = np.abs(pull - pull.mT) > noise
    both_matter = values_matter & (mixed | (np.abs(own - own.mT) > noise))
    # f is 0, so the vectors were multiplied by 0.
    unequal = np.abs(g_values - g_values.mT) > 2 * rounding
    vectors_hidden = unequal | (values_matter & is_zero(g_vectors))
    # G's diagonal is 0, so f′ was multiplied by 0.
    values_hidden = is_zero(g_values) & mixed & (np.abs(own) + np.abs(own.mT) <= noise)
    both_used = np.all(g[..., _VALUES_USED:, :1] != 0, axis=-2, keepdims=True)
    return one_vector_matters | both_matter | (both_used & (vectors_hidden | values_hidden))


def _nan_where(unknown: Value, x: Value, source: Value) -> Value:
    """`x` with NaNs. They are made from `source`, so that their derivatives by it are NaN too."""
    return x + np.where(unknown, source * np.nan, 0) if unknown.any() else x


@primitive
def eigh(a: Value, *, UPLO: Any) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        v = factor(y, start=1, stop=_VALUES_USED)
        return v @ _in_own_basis(g, y[..., :1, :], v.mT @ g[..., 1:_VALUES_USED, :]) @ v.mT

    return _stacked(*np.linalg.eigh(a, UPLO)), by_a


@implements(np.linalg.eigh)
def _eigh(a: Value, UPLO: str = "L") -> Any:
    stacked = eigh(mirrored(a.mT if UPLO.upper() == "U" else a), UPLO=UPLO)
    values = factor(stacked, start=0, stop=1)[..., 0, :]
    return EighResult(values, factor(stacked, start=1, stop=_VALUES_USED))


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues)


def _vanishes(s: Value, a: Value) -> Value:
    """Which singular values of `a` are 0 to rounding, as `matrix_rank` judges it."""
    return s <= s[..., :1] * (max(a.shape[-2:]) * np.finfo(s.dtype).eps)


@primitive
def svd(a: Value) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        s, vectors = y[..., :1, :], factor(y, start=1, stop=_VALUES_USED)
        u, v = np.split(vectors, [a.shape[-2]], -2)
        g_s, g_u, g_v, _ = np.split(g, [1, 1 + a.shape[-2], _VALUES_USED], -2)
        s, of_u, of_v = np.where(_vanishes(s, a), 0, s), u.mT @ g_u, v.mT @ g_v
        opposed = (of_u - of_v - (of_u - of_v).mT) / 2
        inner = _in_own_basis(g, s, of_u, of_v) + over(opposed, s + s.mT)
        if a.shape[-1] != a.shape[-2]:
            # A value of 0 is tied with the null space, whose vectors are left out.
            pulled = np.any(plain(g[..., :_VALUES_USED, :]), axis=-2, keepdims=True)
            unknown = plain(s == 0) & pulled & plain(g[..., _VECTORS_USED:, :] != 0)
            inner = _nan_where(unknown, inner, g_s + of_u + of_v)
        return (u @ inner + over(g_u - u @ of_u, s)) @ v.mT + u @ over(g_v - v @ of_v, s).mT

    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return _stacked(s, u, vh.mT), by_a


@implements(np.linalg.svd)
def _svd(a: Value, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv and full_matrices and a.shape[-1] != a.shape[-2]:
        raise TypeError(
            "The extra vectors of a full SVD have no derivative: use full_matrices=False."
        )
    stacked = svd(a)
    s = factor(stacked, start=0, stop=1)[..., 0, :]
    if compute_uv:
        u, v = np.split(factor(stacked, start=1, stop=_VALUES_USED), [a.shape[-2]], -2)
        return SVDResult(u, s, v.mT)
    return np.where(_vanishes(s, a), plain(s), s)  # at a kink, as |x| is at 0


implements(np.linalg.svdvals)(lambda x: _svd(x, compute_uv=False))
