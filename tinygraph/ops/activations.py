"""Activation functions that NumPy lacks, kept whole so that their derivatives are the book's."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.absorbing import times
from tinygraph.core.operand import Value
from tinygraph.core.primitive import Kind, declare, elementwise
from tinygraph.core.values import as_array
from tinygraph.ops.reductions import Axis, with_kept_axes


@elementwise
@np.errstate(over="ignore")  # 1 / ∞ is the right answer
def sigmoid(x: Value) -> Any:
    """1 / (1 + e⁻ˣ).

    >>> tg.sigmoid(np.array([-1000.0, 0.0, 1000.0]))
    array([0. , 0.5, 1. ])
    """
    return np.reciprocal(1.0 + np.exp(-x)), lambda g, y: g * (y * (1.0 - y))


@elementwise
def relu(x: Value) -> Any:
    """max(x, 0), with slope 0 at 0.

    >>> tg.relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    return np.maximum(x, 0), lambda g, y: g * (x > 0)


@elementwise
def softplus(x: Value) -> Any:
    """ln(1 + eˣ), without overflow.

    >>> tg.softplus(np.array([-1000.0, 1000.0]))
    array([   0., 1000.])
    """
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), lambda g, y: g * sigmoid(x)


def _below_peak(x: Value, axis: Axis) -> Value:
    """x − max(x), whose exponential can't overflow. An infinite peak is at 0 too."""
    peak = x.max(axis=axis, keepdims=True)
    with np.errstate(invalid="ignore"):
        return np.where(x == peak, 0, x - peak)


def softmax(x: Value, axis: Axis = -1) -> Value:
    """eˣ, scaled to sum to 1 along `axis`.

    >>> tg.softmax([1000.0, 1000.0])
    array([0.5, 0.5])
    """
    return _softmax(as_array(x), axis=axis)


def log_softmax(x: Value, axis: Axis = -1) -> Value:
    """ln softmax(x), exact where the softmax itself rounds to 0.

    >>> tg.log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    return _log_softmax(as_array(x), axis=axis)


def logsumexp(x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
    """ln Σ eˣ, without overflow.

    >>> float(tg.logsumexp([1000.0, -1000.0]))
    1000.0
    """
    x = as_array(x)
    if not x.size:
        return x.sum(axis=axis, keepdims=keepdims) - np.inf
    return _logsumexp(x, axis=axis, keepdims=keepdims)


@declare(Kind.ALONG_AXIS, name="softmax")
def _softmax(x: Value, *, axis: Axis) -> Any:
    def by_x(g: Value, y: Value) -> Value:
        return times(y, g - times(g, y).sum(axis=axis, keepdims=True))

    powers = np.exp(_below_peak(x, axis))
    return powers / powers.sum(axis=axis, keepdims=True), by_x


@declare(Kind.ALONG_AXIS, name="log_softmax")
def _log_softmax(x: Value, *, axis: Axis) -> Any:
    shifted = _below_peak(x, axis)
    value = shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return value, lambda g, y: g - times(softmax(x, axis), g.sum(axis=axis, keepdims=True))


@declare(Kind.REDUCTION, name="logsumexp")
def _logsumexp(x: Value, *, axis: Axis, keepdims: bool) -> Any:
    total = np.exp(_below_peak(x, axis)).sum(axis=axis, keepdims=keepdims)
    value = x.max(axis=axis, keepdims=keepdims) + np.log(total)
    return value, lambda g, y: times(with_kept_axes(g, x, axis), softmax(x, axis))


softmax_primitive = _softmax  # the `.op` of what `softmax` returns
