"""Sorting, quantiles, spreads, weighted means, and the reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.operand import Function, Value, implements
from tinygraph.core.primitive import along_last_axis
from tinygraph.core.values import as_array
from tinygraph.ops.casting import cast
from tinygraph.ops.indexing import added_at, plain
from tinygraph.ops.linalg import vector_norm
from tinygraph.ops.reductions import Axis, count, lanes, reduced_axes, selected
from tinygraph.ops.scans import along_axis


@along_last_axis
def sort(x: Value) -> Any:
    """Equal elements share their gradients equally."""

    def by_x(g: Value, y: Value) -> Value:
        ordered = plain(y)
        starts_a_tie = np.ones(ordered.shape, bool)
        starts_a_tie[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
        tie = np.cumsum(starts_a_tie) - 1
        sizes = np.bincount(tie).astype(x.dtype)
        shares = added_at(g.ravel(), tie, sizes.shape) / sizes
        tie_of_input = np.empty(x.shape, int)
        np.put_along_axis(tie_of_input, np.argsort(x), tie.reshape(x.shape), -1)
        return shares[tie_of_input]

    return np.sort(x), by_x


@implements(np.sort)
def _sort(a: Value, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    return along_axis(sort)(a, axis)


@implements(np.partition)
def partition(a: Value, kth: Any, axis: int | None = -1, kind: Any = "introselect") -> Value:
    ranks = np.partition(plain(a), kth, axis, kind).argsort(axis).argsort(axis)
    return np.take_along_axis(np.sort(a, axis), ranks, axis)


def _register_quantile(function: Function, whole: int, skip_nan: bool) -> None:
    @implements(function)
    def quantile(
        a: Value, q: Any, axis: Axis = None, *,
        overwrite_input: bool = False, method: Any = "linear", keepdims: bool = False,
    ) -> Value:  # fmt: skip
        a, q = lanes(as_array(a), axis, keepdims), np.asarray(q) / whole
        if not a.size:
            return np.broadcast_to(a.sum(axis=-1) + np.nan, q.shape + a.shape[:-1])
        has_gaps = skip_nan and a.dtype.kind == "f"
        ordered = sort(np.where(np.isnan(a), np.nan, a) if has_gaps else a)  # NaN goes last
        known = np.count_nonzero(~np.isnan(ordered), axis=-1)

        # Whatever the method, its quantile of 0, 1, 2, ... is the place to read from.
        places = np.full((*a.shape[:-1], q.size), a.shape[-1] - 1.0)
        for n in np.unique(known):
            if n == a.shape[-1] or (n and skip_nan):
                places[known == n] = np.quantile(np.arange(n * 1.0), q.ravel(), method=method)
        below = np.take_along_axis(ordered, np.floor(places).astype(int), -1)
        above = np.take_along_axis(ordered, np.ceil(places).astype(int), -1)
        t = np.where(places % 1 == 0, 0.5, places % 1).astype(np.result_type(a.dtype, 0.0))
        picks_one = a.dtype.kind != "f" and np.quantile([0], 0.5, method=method).dtype.kind == "i"
        result = below if picks_one else (1 - t) * below + t * above  # never 0 × ∞
        return np.moveaxis(result, -1, 0).reshape(q.shape + a.shape[:-1])


def _median(quantile: Function) -> Function:
    return lambda a, axis=None, *, overwrite_input=False, keepdims=False: quantile(
        a, 0.5, axis, keepdims=keepdims
    )


_register_quantile(np.quantile, 1, skip_nan=False)
_register_quantile(np.percentile, 100, skip_nan=False)
_register_quantile(np.nanquantile, 1, skip_nan=True)
_register_quantile(np.nanpercentile, 100, skip_nan=True)
implements(np.median)(_median(np.quantile))
implements(np.nanmedian)(_median(np.nanquantile))


def _register_spread(function: Function, root: bool) -> None:
    @implements(function)
    def spread(
        a: Value, axis: Axis = None, dtype: Any = None, *, ddof: float = 0,
        keepdims: bool = False, where: Value = True, mean: Value = None, correction: Any = None,
    ) -> Value:  # fmt: skip
        if dtype is not None and np.dtype(dtype).kind != "f":
            raise TypeError(f"A variance needs a float dtype, not {np.dtype(dtype)}.")
        a = cast(as_array(a), dtype)
        centre = np.mean(a, axis, keepdims=True, where=where) if mean is None else mean
        deviations = selected(a - centre, where, 0)
        ddof = float(ddof if correction is None else correction)
        freedom = count(a, axis, keepdims, where) - ddof
        freedom = freedom * (freedom > 0) + 0
        if root:
            return vector_norm(deviations, axis=axis, keepdims=keepdims) / freedom**0.5
        return (deviations**2).sum(axis=axis, keepdims=keepdims) / freedom


_register_spread(np.var, root=False)
_register_spread(np.std, root=True)


@implements(np.ptp)
def ptp(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.average)
def average(
    a: Value, axis: Axis = None, weights: Value = None, returned: bool = False, *,
    keepdims: bool = False,
) -> Value:  # fmt: skip
    a = as_array(a)
    weights = np.ones(a.shape, a.dtype) if weights is None else as_array(weights)
    if weights.shape != a.shape:
        axes = reduced_axes(a, axis)
        if weights.shape != tuple(a.shape[i] for i in axes):
            raise ValueError(f"Weights of shape {weights.shape} don't fit {a.shape} along {axis}.")
        others = [i for i in range(a.ndim) if i not in axes]
        weights = np.expand_dims(weights.transpose(np.argsort(axes)), others)
    weights = weights.astype(np.result_type(a.dtype, weights.dtype, 0.0))
    total = weights.sum(axis=axis, keepdims=keepdims)
    result = (a * weights).sum(axis=axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape)) if returned else result


@implements(np.cov)
def cov(
    m: Value, y: Value = None, rowvar: bool = True, bias: bool = False, ddof: Any = None,
    fweights: Value = None, aweights: Value = None,
) -> Value:  # fmt: skip
    tables = [as_array(x) for x in (m, y) if x is not None]
    rows = np.vstack([x if rowvar else x.T for x in tables])
    ones = np.ones(rows.shape[1], rows.dtype)
    repeats, trust = (ones if w is None else as_array(w) for w in (fweights, aweights))
    weights, ddof = repeats * trust, 1 - bias if ddof is None else ddof
    centred = rows - np.average(rows, 1, weights, keepdims=True)
    freedom = weights.sum() - ddof * (weights * trust).sum() / weights.sum()
    return np.squeeze(centred @ (centred * weights).T / np.maximum(freedom, 0))


@implements(np.corrcoef)
def corrcoef(x: Value, y: Value = None, rowvar: bool = True) -> Value:
    covariance = np.atleast_2d(cov(x, y, rowvar))
    deviations = np.sqrt(np.diagonal(covariance))
    return np.squeeze(covariance / deviations[:, None] / deviations)


def _register_skipping_nan(function: Function, reduction: Function) -> None:
    @implements(function)
    def skipping(a: Value, *args: Any, where: Value = True, **kwargs: Any) -> Value:
        return reduction(a, *args, where=~np.isnan(a) & where, **kwargs)


def _register_nan_extreme(function: Function, reduction: Function, loser: float) -> None:
    @implements(function)
    def skipping(a: Value, axis: Axis = None, *, keepdims: bool = False) -> Value:
        if a.dtype.kind != "f":
            return reduction(a, axis, keepdims=keepdims)
        known = ~np.isnan(a)
        result = reduction(np.where(known, a, loser), axis, keepdims=keepdims)
        return np.where(count(a, axis, keepdims, known) == 0, np.nan, result)


def _running_past_nan(running: Function, identity: int) -> Function:
    return lambda a, axis=None, dtype=None: running(np.where(np.isnan(a), identity, a), axis, dtype)


_register_skipping_nan(np.nansum, np.sum)
_register_skipping_nan(np.nanprod, np.prod)
_register_skipping_nan(np.nanmean, np.mean)
_register_skipping_nan(np.nanvar, np.var)
_register_skipping_nan(np.nanstd, np.std)
_register_nan_extreme(np.nanmax, np.max, -np.inf)
_register_nan_extreme(np.nanmin, np.min, np.inf)
implements(np.nancumsum)(_running_past_nan(np.cumsum, 0))
implements(np.nancumprod)(_running_past_nan(np.cumprod, 1))
