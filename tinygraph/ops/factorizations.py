"""Cholesky, QR, eigenvalues and singular values."""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygraph.core.operand import Value, implements
from tinygraph.core.outputs import SeveralOutputs
from tinygraph.core.primitive import Kind, opaque
from tinygraph.ops.elementary import over
from tinygraph.ops.indexing import plain

EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
QRResult = namedtuple("QRResult", "Q R")
SVDResult = namedtuple("SVDResult", "U S Vh")


def mirrored(a: Value) -> Value:
    """The symmetric matrix that NumPy reads from the lower triangle of `a`."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"Expected square matrices, but the shape is {a.shape}.")
    return np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


@opaque
def cholesky(a: Value) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        inner = mirrored(y.mT @ np.tril(g)) / 2
        return np.linalg.solve(y.mT, np.linalg.solve(y.mT, inner).mT)

    return np.linalg.cholesky(a), by_a


@implements(np.linalg.cholesky)
def _cholesky(a: Value, *, upper: bool = False) -> Value:
    return cholesky(mirrored(a.mT)).mT if upper else cholesky(mirrored(a))


def _factorization(factors: int) -> functools.partial[SeveralOutputs]:
    return functools.partial(SeveralOutputs, kind=Kind.OPAQUE, outputs=factors)


def _or_zeros(gradients: Sequence[Value], factors: Sequence[Value]) -> list[Value]:
    return [np.zeros(y.shape, y.dtype) if g is None else g for g, y in zip(gradients, factors)]


@_factorization(2)
def qr(a: Value) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        (q, r), (g_q, g_r) = y, _or_zeros(g, y)
        inner = mirrored(r @ np.triu(g_r).mT - g_q.mT @ q)
        return np.linalg.solve(r, (g_q + q @ inner).mT).mT

    return np.linalg.qr(a), by_a


@implements(np.linalg.qr)
def _qr(a: Value, mode: str = "reduced") -> Any:
    rows, columns = a.shape[-2:]
    if mode not in ("reduced", "r") and (mode != "complete" or rows > columns):
        raise TypeError(f"qr has no derivative in mode {mode!r}: use mode='reduced'.")
    q, r = qr(a[..., :rows])
    if columns > rows:
        r = np.concatenate([r, q.mT @ a[..., rows:]], -1)
    return r if mode == "r" else QRResult(q, r)


def _in_own_basis(
    values: Value, g_values: Value, g_vectors: list[Value], pulls: list[Value], both_used: bool
) -> Value:
    """A matrix's gradient in the basis of its vectors.

    `values` and `g_values` are rows. `pulls` are `g_vectors`, each set in its own basis.
    Values that are equal to rounding share their gradients.
    """
    n, eps = values.shape[-1], np.finfo(values.dtype).eps
    gaps = values - values.mT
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
        gradients = plain(g_values), np.concatenate(plain(g_vectors), -2), plain(pull)
        unknown &= _depends_on_choice(*gradients, noise.max(-1, keepdims=True), both_used)
    return _nan_where(unknown, inner, g_values + g_values.mT + pull)


def _depends_on_choice(
    g_values: Value, g_vectors: Value, pull: Value, noise: Value, both_used: bool
) -> Value:
    """For each pair of values: if they are tied, would the gradient between them be 0/0?

    It would for a matrix rebuilt as `(v * f(w)) @ v.T`. With G for that matrix's gradient in the
    basis v, the answer is f′ × G[i, j], but we see only f′ × G[i, i] and f × G[i, j].
    """
    own = np.diagonal(pull, 0, -2, -1)[..., None, :]
    rounding = np.finfo(pull.dtype).eps ** 0.5 * np.abs(g_values).max(-1, keepdims=True)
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
    return one_vector_matters | both_matter | (both_used & (vectors_hidden | values_hidden))


def _nan_where(unknown: Value, x: Value, source: Value) -> Value:
    """`x` with NaNs. They are made from `source`, so that their derivatives by it are NaN too."""
    return x + np.where(unknown, source * np.nan, 0) if unknown.any() else x


# `eigh` and `svd` give their values twice. Their closures read the last copy, so that in a second
# derivative too, the first has a gradient only if the user's own code read the values.


@_factorization(3)
def eigh(a: Value, *, UPLO: Any) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        (_, v, w), (g_w, g_v, g_copy) = y, _or_zeros(g, y)
        g_w, both_used = g_w + g_copy, g[0] is not None and g[1] is not None
        inner = _in_own_basis(w[..., None, :], g_w[..., None, :], [g_v], [v.mT @ g_v], both_used)
        return v @ inner @ v.mT

    w, v = np.linalg.eigh(a, UPLO)
    return (w, v, w), by_a


@implements(np.linalg.eigh)
def _eigh(a: Value, UPLO: str = "L") -> Any:
    return EighResult(*eigh(mirrored(a.mT if UPLO.upper() == "U" else a), UPLO=UPLO)[:2])


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues)


def _vanishes(s: Value, a: Value) -> Value:
    """Which singular values of `a` are 0 to rounding, as `matrix_rank` judges it."""
    return s <= s[..., :1] * (max(a.shape[-2:]) * np.finfo(s.dtype).eps)


@_factorization(4)
def svd(a: Value) -> Any:
    def by_a(g: Value, y: Value) -> Value:
        (u, _, vh, s), (g_u, g_s, g_vh, g_copy) = y, _or_zeros(g, y)
        s, g_s, v, g_v = s[..., None, :], (g_s + g_copy)[..., None, :], vh.mT, g_vh.mT
        vectors_used = g[0] is not None or g[2] is not None
        s, of_u, of_v = np.where(_vanishes(s, a), 0, s), u.mT @ g_u, v.mT @ g_v
        opposed = (of_u - of_v - (of_u - of_v).mT) / 2
        inner = _in_own_basis(s, g_s, [g_u, g_v], [of_u, of_v], vectors_used and g[1] is not None)
        inner = inner + over(opposed, s + s.mT)
        if vectors_used and a.shape[-1] != a.shape[-2]:
            # A value of 0 is tied with the null space, whose vectors are left out.
            pulled = np.concatenate(plain([g_s, g_u, g_v]), -2).any(axis=-2, keepdims=True)
            unknown = plain(s == 0) & pulled
            inner = _nan_where(unknown, inner, g_s + of_u + of_v)
        return (u @ inner + over(g_u - u @ of_u, s)) @ v.mT + u @ over(g_v - v @ of_v, s).mT

    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return (u, s, vh, s), by_a


@implements(np.linalg.svd)
def _svd(a: Value, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv and full_matrices and a.shape[-1] != a.shape[-2]:
        raise TypeError(
            "The extra vectors of a full SVD have no derivative: use full_matrices=False."
        )
    u, s, vh, _ = svd(a)
    if compute_uv:
        return SVDResult(u, s, vh)
    return np.where(_vanishes(s, a), plain(s), s)  # at a kink, as |x| is at 0


implements(np.linalg.svdvals)(lambda x: _svd(x, compute_uv=False))
