"""Functions with kinks or jumps. Where two pieces meet, each has half of the gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygraph.core.operand import Function, Value, implements
from tinygraph.core.primitive import elementwise
from tinygraph.core.values import as_array
from tinygraph.ops.casting import alike, floats
from tinygraph.ops.indexing import plain


@implements(np.clip)
def clip(
    a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _ignoring_nan(choose: Function) -> Function:
    return lambda a, b: np.where(np.isnan(b), a, np.where(np.isnan(a), b, choose(a, b)))


implements(np.fmax)(_ignoring_nan(np.maximum))
implements(np.fmin)(_ignoring_nan(np.minimum))


@implements(np.copysign)
def copysign(a: Value, b: Value) -> Value:
    a, b = floats(a, b)
    return np.where(np.signbit(b), -np.abs(a), np.abs(a))


@implements(np.heaviside)
def heaviside(x: Value, at_zero: Value) -> Value:
    x, at_zero = floats(x, at_zero)
    return np.where(x == 0, at_zero, (np.sign(x) + 1) / 2)


@implements(np.fmod)
@elementwise
def fmod(a: Value, b: Value) -> Any:
    return np.fmod(a, b), lambda g, y: g, lambda g, y: -g * np.rint((a - y) / b)


@implements(np.remainder)
@elementwise
def remainder(a: Value, b: Value) -> Any:
    return np.remainder(a, b), lambda g, y: g, lambda g, y: -g * np.floor_divide(a, b)


implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), remainder(a, b)))


@implements(np.modf)
def modf(x: Value) -> tuple[Value, Value]:
    (x,) = floats(x)
    return fmod(np.where(np.isinf(x), np.sign(x), x), 1), np.trunc(x)


@implements(np.nan_to_num)
def nan_to_num(x: Value, *, nan: Value = 0.0, posinf: Value = None, neginf: Value = None) -> Value:
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return select([np.isnan(x), x == np.inf, x == -np.inf], [nan, high, low], x)


@implements(np.select)
def select(condlist: Sequence[Value], choicelist: Sequence[Value], default: Value = 0) -> Value:
    # The conditions are passed too, in case they are the only Tensors.
    *choices, result = alike(*choicelist, default, *condlist)[: len(choicelist) + 1]
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = np.where(condition, choice, result)
    return result


@implements(np.choose)
def choose(a: Any, choices: Sequence[Value], *, mode: Any = "raise") -> Value:
    chosen = np.choose(plain(a), range(len(choices)), mode=mode)
    return select([chosen == i for i in range(len(choices))], choices, False)


@implements(np.piecewise)
def piecewise(x: Value, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Value:
    x = as_array(x)
    single = not isinstance(condlist, (list, tuple)) or (x.ndim and not np.ndim(condlist[0]))
    masks = [np.asarray(mask, bool) for mask in ([condlist] if single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(masks, axis=0))
    result: Value = np.where(False, x, False)
    for mask, piece in zip(masks, funclist, strict=True):
        value = piece(x[mask], *args, **kw) if callable(piece) else piece
        result = result.at[mask].set(value)
    return result


@implements(np.interp)
def interp(
    x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None, period: Any = None
) -> Value:
    x, xp, fp = floats(x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}.")
    if period is not None:
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        order = np.argsort(xp)
        xp = np.concatenate([xp[order[-1:]] - abs(period), xp[order], xp[order[:1]] + abs(period)])
        fp = np.take(fp, [order[-1], *order, order[0]])
    ends = [fp[0] if left is None else left, fp[-1] if right is None else right]

    def seen_from(side: Any) -> Value:
        place = np.searchsorted(xp, x, side)
        i = np.clip(place, 1, len(xp) - 1)
        with np.errstate(all="ignore"):  # beyond the ends, where it is not used
            t = (x - xp[i - 1]) / (xp[i] - xp[i - 1])
            between = (1 - t) * fp[i - 1] + t * fp[i]
        return select([np.isnan(x), place == 0, place == len(xp)], [x, *ends], between)

    below, above = seen_from("left"), seen_from("right")
    result = select([below == above, x == xp[-1]], [below / 2 + above / 2, below], above)
    ends_in_a_slope = len(xp) > 1 and xp[-2] < xp[-1]
    return result if ends_in_a_slope else np.where(x == xp[-1], fp[-1], result)
