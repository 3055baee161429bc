"""Running sums, products and extremes. None divides, so zeros are no special case."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.absorbing import times
from tinygraph.core.operand import Function, Value, implements
from tinygraph.core.primitive import Kind, along_last_axis, declare
from tinygraph.ops.casting import cast, stored_in
from tinygraph.ops.reductions import Axis, lanes, selected


def prefix_scan(combine: Any, x: Value) -> Value:
    """`combine.accumulate` along the last axis, in log₂ n steps on whole arrays."""
    step = 1
    while step < x.shape[-1]:
        x = np.concatenate([x[..., :step], combine(x[..., :-step], x[..., step:])], -1)
        step *= 2
    return x


def _running(combine: Any, x: Value) -> Value:
    # Running sums and products widen booleans and small integers, where `+` and `*` don't.
    return prefix_scan(combine, cast(x, combine.accumulate(np.zeros(1, x.dtype)).dtype))


def _delayed(x: Value, fill: float, steps: int = 1) -> Value:
    """`x` moved later along its last axis, with `fill` before it."""
    start = np.full_like(x[..., :steps], fill)
    return np.concatenate([start, x[..., :-steps]], -1) if steps < x.shape[-1] else start


def _recurrence(terms: Value, factors: Value) -> Value:
    """s[i] = terms[i] + factors[i] × s[i − 1], again in log₂ n steps."""
    step = 1
    while step < terms.shape[-1]:
        terms = terms + times(factors, _delayed(terms, 0, step))
        factors = times(factors, _delayed(factors, 0, step))
        step *= 2
    return terms


def _sent_back(g: Value, factors: Value) -> Value:
    """s[i] = g[i] + factors[i + 1] × s[i + 1]: the same recurrence, transposed."""
    return _recurrence(g[..., ::-1], _delayed(factors[..., ::-1], 0))[..., ::-1]


def products_of_the_others(x: Value) -> Value:
    """For each element, the product of those before it and those after it on the last axis."""
    return times(_delayed(cumprod(x), 1), _delayed(cumprod(x[..., ::-1]), 1)[..., ::-1])


@along_last_axis
def cumsum(x: Value) -> Any:
    return np.add.accumulate(x, axis=-1), lambda g, y: cumsum(g[..., ::-1])[..., ::-1]


@along_last_axis
def cumprod(x: Value) -> Any:
    return np.multiply.accumulate(x, axis=-1), lambda g, y: times(_delayed(y, 1), _sent_back(g, x))


@along_last_axis
def cummax(x: Value) -> Any:
    def by_x(g: Value, y: Value) -> Value:
        winners, before = (x == y) | np.isnan(x), _delayed(y, 0)
        unbeaten = ((y == before) | np.isnan(before)).astype(x.dtype)
        ties = _recurrence(winners.astype(x.dtype), unbeaten)
        return np.where(winners, _sent_back(g / ties, unbeaten), 0)

    return np.maximum.accumulate(x, axis=-1), by_x


@declare(Kind.REDUCTION, axis=-1)
def prod(x: Value) -> Any:
    return x.prod(axis=-1), lambda g, y: times(g[..., None], products_of_the_others(x))


cumsum.decomposes(lambda x: _running(np.add, x))
cumprod.decomposes(lambda x: _running(np.multiply, x))
cummax.decomposes(lambda x: _running(np.maximum, x))
prod.decomposes(lambda x: cumprod(x)[..., -1])


@implements(np.prod)
def _prod(
    a: Value, axis: Axis = None, dtype: Any = None, *,
    keepdims: bool = False, initial: Value = None, where: Value = True,
) -> Value:  # fmt: skip
    product = cast(prod(lanes(selected(a, where, 1, dtype), axis, keepdims)), dtype)
    return product if initial is None else product * stored_in(product, initial)


def along_axis(op: Function) -> Function:
    """NumPy's form of an op that works along the last axis."""

    def running(a: Value, axis: int | None = None, dtype: Any = None) -> Value:
        a = cast(a, dtype)
        a = op(a.ravel()) if axis is None else op(a.swapaxes(axis, -1)).swapaxes(axis, -1)
        return cast(a, dtype)

    return running


def _register_cumulative(function: Function, running: Function, identity: int) -> None:
    @implements(function)
    def cumulative(
        x: Value, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Value:
        if axis is None and x.ndim > 1:
            raise ValueError("An array with several dimensions needs an axis.")
        x, axis = np.atleast_1d(x), axis or 0
        if include_initial:
            x = np.insert(x, 0, identity, axis)
        return running(x, axis, dtype)


implements(np.cumsum)(along_axis(cumsum))
implements(np.cumprod)(along_axis(cumprod))
_register_cumulative(np.cumulative_sum, np.cumsum, 0)
_register_cumulative(np.cumulative_prod, np.cumprod, 1)
