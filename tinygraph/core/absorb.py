"""Zero absorbs: in an elementwise op, 0 × ∞ and 0 × NaN in the chain rule give 0.

This is what keeps the unused branch of a `where` from poisoning a gradient.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygraph.core.operand import Function, Operand, Value


def absorbing(closure: Function, *, slopes: bool = True) -> Function:
    """The same closure, but 0 where it gives NaN and the upstream or the local slope is 0.

    Without `slopes`, only an upstream of 0 absorbs.
    """

    def absorbed(upstream: Value, output: Value) -> Value:
        product = closure(upstream, output)
        local = closure(np.ones(upstream.shape, upstream.dtype), output) if slopes else 1
        return _absorbed(product, upstream, local)

    return absorbed


def times(a: Value, b: Value) -> Value:
    """a × b with zero absorbing, for the closures of ops that are not elementwise."""
    product = a * b
    return _absorbed(product, a, b) if may_hold_nan(product) else product


def may_hold_nan(x: Value) -> bool:
    """Whether `x` has a NaN in it, or has no numbers to look at."""
    if type(x) is not np.ndarray and isinstance(x, Operand):
        numbers = getattr(x, "current", getattr(x, "value", None))  # a Tensor's, or a symbol's
        return numbers is None or may_hold_nan(numbers)
    # argmax finds a NaN if there is one, and is quicker than isnan.
    return x.size > 0 and math.isnan(x.item(x.argmax()))


def _absorbed(product: Value, a: Value, b: Value) -> Value:
    # Only the NaNs: replacing every zero would cut the graph that second derivatives need.
    return np.where(np.isnan(product) & ((a == 0) | (b == 0)), 0, product)


_ELEMENTWISE = (np.where, np.clip, np.astype, np.round, np.sinc, np.nan_to_num, np.copy)
_ELEMENTWISE_CONSTANTS = (np.zeros_like, np.ones_like, np.full_like)


class _Probe(Operand):
    """A value that only elementwise functions accept."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(float)

    def apply(self, op: Any, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        function = getattr(op, "ufunc", None)
        return self.dispatch(function, inputs, {}) if function else op.rule(*inputs, **options)[0]

    def dispatch(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Value:
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        if is_ufunc or function in _ELEMENTWISE or function in _ELEMENTWISE_CONSTANTS:
            return self
        raise TypeError("not elementwise")

    def __getitem__(self, index: Any) -> Value:
        raise TypeError("not elementwise")

    def __bool__(self) -> bool:
        raise TypeError("not elementwise")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError("not elementwise")


def is_elementwise(node: Any) -> bool:
    """Whether the op that made `node` works element by element. Its rule shows that when run."""
    probes = tuple(_Probe() if isinstance(x, Operand) else x for x in node.inputs)
    try:
        return isinstance(_Probe().apply(node.op, probes, node.options or {}), _Probe)
    except Exception:  # a user's rule may fail on the probe in any way
        return False
