"""Sorting and order statistics. Equal elements share their gradients equally."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.operand import Function, Value, implements
from tinygraph.core.primitive import along_last_axis
from tinygraph.core.values import as_array
from tinygraph.ops.indexing import added_at, plain
from tinygraph.ops.reductions import Axis, lanes
from tinygraph.ops.scans import along_axis


@along_last_axis
def sort(x: Value) -> Any:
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


def _quantiles(whole: int, skip_nan: bool) -> Function:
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

    return quantile


def _median(quantile: Function) -> Function:
    return lambda a, axis=None, *, overwrite_input=False, keepdims=False: quantile(
        a, 0.5, axis, keepdims=keepdims
    )


implements(np.quantile)(_quantiles(1, skip_nan=False))
implements(np.percentile)(_quantiles(100, skip_nan=False))
implements(np.nanquantile)(_quantiles(1, skip_nan=True))
implements(np.nanpercentile)(_quantiles(100, skip_nan=True))
implements(np.median)(_median(np.quantile))
implements(np.nanmedian)(_median(np.nanquantile))
