"""The families that load on first use, so that `import tinygraph` stays quick.

The ufuncs' methods (reduce, accumulate and outer) are here, as they need all the ufuncs in place.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.operand import REGISTRY, Function, Value, implements
from tinygraph.ops import (  # noqa: F401
    elementary,
    factorizations,
    linalg,
    piecewise,
    products,
    rearranging,
    sequences,
    statistics,
)
from tinygraph.ops.activations import logsumexp
from tinygraph.ops.casting import alike, floats
from tinygraph.ops.scans import along_axis, cummax, cumprod, cumsum, prefix_scan


def _register_reduce(ufunc: Any, reduction: Function) -> None:
    @implements(ufunc.reduce)
    def reduce(array: Value, axis: Any = 0, **kwargs: Any) -> Value:
        if "dtype" in kwargs and kwargs["dtype"] is None:
            del kwargs["dtype"]
        return reduction(array, axis=axis, **kwargs)


def _register_accumulate(ufunc: Any, op: Function) -> None:
    @implements(ufunc.accumulate)
    def accumulate(array: Value, axis: int = 0, dtype: Any = None) -> Value:
        ufunc.accumulate(np.zeros(1, array.dtype), dtype=dtype)  # refuses a dtype that it lacks
        return along_axis(op)(array, axis, dtype)


def _register_outer(ufunc: Any) -> None:
    @implements(ufunc.outer)
    def outer(a: Value, b: Value) -> Value:
        a, b = alike(a, b)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


def _cummin(x: Value) -> Value:
    reverse = np.negative if x.dtype.kind in "fi" else np.invert
    return reverse(cummax(reverse(x)))


_register_reduce(np.add, np.sum)
_register_reduce(np.multiply, np.prod)
_register_reduce(np.maximum, np.max)
_register_reduce(np.minimum, np.min)
_register_reduce(np.fmax, np.nanmax)
_register_reduce(np.fmin, np.nanmin)
_register_reduce(np.logaddexp, lambda x, **options: logsumexp(*floats(x), **options))
_register_reduce(np.hypot, np.linalg.vector_norm)

_register_accumulate(np.add, cumsum)
_register_accumulate(np.multiply, cumprod)
_register_accumulate(np.maximum, cummax)
_register_accumulate(np.minimum, _cummin)
_register_accumulate(np.logaddexp, lambda x: prefix_scan(np.logaddexp, *floats(x)))

for _ufunc in list(REGISTRY):
    if isinstance(_ufunc, np.ufunc) and (_ufunc.nin, _ufunc.nout, _ufunc.signature) == (2, 1, None):
        _register_outer(_ufunc)
