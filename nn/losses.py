"""Losses: plain NumPy formulas of prediction and target, just as a user would write them.

Each gives a value for every element (but `tao`), which `fit` sums over outputs and averages
over rows. Called with settings alone, as in `nn.huber(delta=2)`, it gives a loss with those set.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import tinygraph as tg
from nn.checks import positive_number
from tinygraph.core.operand import Function, Value
from tinygraph.core.storage import unwrap
from tinygraph.core.values import as_array
from tinygraph.ops.activations import softmax_primitive

LOSSES: dict[str, Function] = {}
TAO_MIN_ROWS = 16
KIND_AFTER: dict[Any, str] = {tg.sigmoid: "binary", softmax_primitive: "categorical"}


def _loss(formula: Function) -> Function:
    @functools.wraps(formula)
    def loss(*arrays: Value, **settings: Any) -> Value:
        if not arrays and "prediction" not in settings:
            return functools.partial(loss, **settings)
        return formula(*map(as_array, arrays[:2]), *arrays[2:], **settings)

    LOSSES[formula.__name__] = loss
    return loss


@_loss
def squared_error(prediction: Value, target: Value) -> Value:
    """r²/2, where r = prediction − target: the textbook's E_k.

    >>> nn.squared_error([3.0], [1.0])
    array([2.])
    """
    return 0.5 * (prediction - target) ** 2


@_loss
def lmls(prediction: Value, target: Value) -> Value:
    """ln(1 + r²/2), least mean log squares: outliers pull less the further out they are.

    >>> nn.lmls([100.0], [0.0]).round(2)
    array([8.52])
    """
    return np.log1p(squared_error(prediction, target))


@_loss
def absolute_error(prediction: Value, target: Value) -> Value:
    """|r|, which fits the median.

    >>> nn.absolute_error([1.0], [3.0])
    array([2.])
    """
    return np.abs(prediction - target)


@_loss
def huber(prediction: Value, target: Value, delta: float = 1.0) -> Value:
    """r²/2 while |r| ≤ delta, and a straight line beyond.

    >>> nn.huber(delta=2.0)([1.0, 5.0], [0.0, 0.0])
    array([0.5, 8. ])
    """
    delta, r = positive_number("delta", delta), prediction - target
    return np.where(np.abs(r) <= delta, 0.5 * r**2, delta * (np.abs(r) - delta / 2))


@_loss
def log_cosh(prediction: Value, target: Value) -> Value:
    """ln cosh r, a smooth Huber loss, in a form that can't overflow.

    >>> nn.log_cosh([1000.0], [0.0]).round(2)
    array([999.31])
    """
    r = prediction - target
    return r + tg.softplus(-2 * r) - math.log(2)


@_loss
def pinball(prediction: Value, target: Value, quantile: Any = 0.5) -> Value:
    """The loss whose best prediction is the given quantile (or one quantile for each output).

    >>> nn.pinball([0.0, 2.0], [1.0, 1.0], quantile=0.75)
    array([0.75, 0.25])
    """
    quantile = np.asarray(quantile, np.result_type(prediction.dtype, np.float32))
    if not np.all((quantile > 0) & (quantile < 1)):
        raise ValueError(f"quantile must be above 0 and below 1, not {quantile}.")
    shortfall = target - prediction
    return np.maximum(quantile * shortfall, (quantile - 1) * shortfall)


@_loss
def poisson(prediction: Value, target: Value) -> Value:
    """ŷ − y ln ŷ, for counts. The prediction is the rate, so use a softplus output.

    >>> nn.poisson([1.0], [3.0])
    array([1.])
    """
    return prediction - _times_log(target, prediction)


def _times_log(x: Value, y: Value) -> Value:
    """x ln y, with 0 ln 0 = 0."""
    return x * np.log(np.where((x == 0) & (y == 0), 1, y))


def _input_of(prediction: Value, net_input: Value) -> Value:
    """What a sigmoid or softmax was applied to. After σ(3z) that is not the net input z."""
    if prediction.inputs:
        return prediction.inputs[0]
    if net_input is None:  # with no graph, the prediction has not kept its input
        return None
    squash = tg.sigmoid if prediction.op is tg.sigmoid else tg.softmax
    return net_input if np.array_equal(squash(net_input), prediction) else None


def _squashing(prediction: Value, net_input: Value, kind: str | None) -> tuple[bool, Value]:
    """Whether the classes are exclusive, and the logits if a sigmoid or softmax shows them."""
    made_by = KIND_AFTER.get(getattr(prediction, "op", None))
    if kind is None and made_by is None and prediction.shape[-1:] not in ((), (1,)):
        raise ValueError(
            "The prediction has several columns and is not straight from a sigmoid or a "
            "softmax, so say what they are: kind='binary' or kind='categorical'."
        )
    if kind not in (None, "binary", "categorical"):
        raise ValueError(f"kind must be 'binary' or 'categorical', not {kind!r}.")
    has_logits = made_by is not None and kind in (None, made_by)
    logits = _input_of(prediction, net_input) if has_logits else None
    return (kind or made_by) == "categorical", logits


def _log_softmax_behind(prediction: Value, logits: Value) -> Value:
    return tg.log_softmax(logits, **(prediction.options if prediction.inputs else {}))


@_loss
def cross_entropy(
    prediction: Value, target: Value, net_input: Value = None, kind: str | None = None
) -> Value:
    """−y ln ŷ − (1 − y) ln(1 − ŷ) after a sigmoid ("binary"); −y ln ŷ after a softmax.

    It works from that function's own input, so it is exact where ŷ itself has rounded to 0 or 1.

    >>> z = tg.Tensor([[-1000.0]], requires_grad=True)
    >>> nn.cross_entropy(tg.sigmoid(z), [[1.0]]).item()
    1000.0
    """
    exclusive, z = _squashing(prediction, net_input, kind)
    if z is None:
        hits = -_times_log(target, prediction)
        return hits if exclusive else hits - _times_log(1 - target, 1 - prediction)
    if exclusive:
        return -target * _log_softmax_behind(prediction, z)
    return tg.softplus(z) - target * z


@_loss
def focal(
    prediction: Value,
    target: Value,
    net_input: Value = None,
    kind: str | None = None,
    gamma: float = 2.0,
) -> Value:
    """Cross-entropy, with each term scaled by (1 − p)^gamma so that easy examples count less.

    >>> nn.focal([[0.9]], [[1.0]]).round(5)
    array([[0.00105]])
    """
    gamma = positive_number("gamma", gamma, or_zero=True)
    exclusive, z = _squashing(prediction, net_input, kind)
    if z is None:
        hit, miss = -_times_log(target, prediction), -_times_log(1 - target, 1 - prediction)
    elif exclusive:
        hit, miss = -target * _log_softmax_behind(prediction, z), None
    else:
        hit, miss = target * tg.softplus(-z), (1 - target) * tg.softplus(z)
    hit = (1 - prediction) ** gamma * hit
    return hit if exclusive else hit + prediction**gamma * miss


def _tukey(u: Value, c: float) -> Value:
    """(c²/6)(1 − (1 − u²/c²)³), multiplied out so that a small u keeps its digits."""
    s = np.minimum(np.abs(u) / c, 1) ** 2
    return c**2 / 6 * s * (3 - s * (3 - s))


def _robust_scale(r: Value) -> Value:
    """The S at which mean ρ(r/S) is half of its ceiling, with its gradient."""
    from scipy.optimize import brentq

    def excess(r: Value, log_scale: Value) -> Value:
        return np.mean(_tukey(r * np.exp(-log_scale), 1.56)) - 1.56**2 / 12

    fixed = np.asarray(unwrap(r), float)
    largest = float(np.abs(fixed).max())
    if not 0 < largest < math.inf:
        return 1.0  # the loss is 0 or not finite at any scale
    floor, ceiling = math.log(largest) - 32, math.log(largest) + 2
    if excess(fixed, floor) <= 0:  # most residuals are zero
        return math.exp(floor)
    root = brentq(lambda log_scale: excess(fixed, log_scale), floor, ceiling, xtol=1e-14)
    slope = float(tg.grad(excess, argnums=1)(fixed, root))
    # A Newton step from the root doesn't move it, but has the root's own derivative.
    return math.exp(root) * (1 - excess(r.astype(float), root) / slope if slope else 1)


@_loss
def tao(prediction: Value, target: Value, scale: float | None = None) -> Value:
    """The TAO robust loss, S²·mean ρ(r/S), where S is a robust scale of the batch's residuals.

    It needs batches of at least 16 rows. A fixed `scale` makes it elementwise, at any size.

    >>> nn.tao([1.0, 50.0, 5000.0], [0.0, 0.0, 0.0], scale=1.0).round(3)
    array([0.487, 6.161, 6.161])
    """
    r = prediction - target
    if scale is not None:
        return positive_number("scale", scale) ** 2 * _tukey(r / scale, 6.08)
    if r.ndim == 0 or len(r) < TAO_MIN_ROWS:
        raise ValueError(
            f"tao estimates its scale from the batch, which takes at least {TAO_MIN_ROWS} rows. "
            f"Use batch_size={TAO_MIN_ROWS} or more (None is the whole set), or fix the scale: "
            "loss=nn.tao(scale=1.0)."
        )
    robust = _robust_scale(r)
    return (robust**2 * np.mean(_tukey(r / robust, 6.08))).astype(r.dtype)
