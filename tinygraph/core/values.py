"""Turning what users pass into the arrays that the engine computes with."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygraph.core.operand import Operand, Value

_KEPT = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(bool))

broadcast_shapes = functools.lru_cache(256)(np.broadcast_shapes)  # a trace repeats few shapes


def as_array(x: Value, copy: bool = False) -> Value:
    """`x` as an array of float64, float32 or booleans. An Operand passes through."""
    if type(x) is np.ndarray and x.dtype in _KEPT:
        return x.copy("K") if copy else x
    if isinstance(x, Operand):
        return x
    if isinstance(x, np.ndarray) and hasattr(x, "mask") and np.any(x.mask):
        raise TypeError("A masked array would lose its mask: use .filled(np.nan) and np.where.")
    array = np.asarray(x)
    if array.dtype.kind == "c":
        raise TypeError("Complex numbers are not supported: pass real and imaginary parts apart.")
    if array.dtype.kind not in "fiubO" or x is None:
        raise TypeError(f"Expected numbers, but got {x!r:.60}.")
    if array.dtype.kind == "b":
        return array.astype(bool, copy=copy)
    single = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return array.astype(np.float32 if single else np.float64, copy=copy)


def is_finite(x: Value) -> bool:
    """Whether every element of an array, or a number, is finite."""
    if not isinstance(x, np.ndarray):
        return math.isfinite(x)
    if x.size > 2**12:
        with np.errstate(all="ignore"):  # the sum tells with no temporary array, or overflows
            if math.isfinite(np.einsum(x, range(x.ndim), ())):
                return True
    return b"\0" not in np.isfinite(x).tobytes()  # `.all()` takes longer to start than to run


def pieces(vector: Value, arrays: Sequence[Value]) -> list[Value]:
    """`vector`, cut into the shapes of `arrays`."""
    ends = itertools.accumulate(x.size for x in arrays)
    return [vector[end - x.size : end].reshape(x.shape) for x, end in zip(arrays, ends)]


def printable(text: str) -> str:
    """`text`, with escapes for whatever stdout can't encode, as on Windows when redirected."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def map_nested(
    function: Callable[[Any], Any], nest: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Apply `function` to everything inside dicts, lists and tuples, and keep their structure."""
    if not isinstance(nest, (dict, list, tuple)) or (is_leaf and is_leaf(nest)):
        return function(nest)
    if isinstance(nest, dict):
        return {key: map_nested(function, item, is_leaf) for key, item in nest.items()}
    items = [map_nested(function, item, is_leaf) for item in nest]
    return getattr(nest, "_make", type(nest))(items)  # a named tuple is built by _make


def _is_array_like(x: Any) -> bool:
    """A list of plain numbers (or of such lists) is one array, not a container of many."""
    if type(x) is not list or not x or type(x[0]) not in (int, float, list):
        return False
    return all(type(item) in (int, float) or _is_array_like(item) for item in x)


def map_arrays(function: Callable[[Any], Any], nest: Any) -> Any:
    return map_nested(function, nest, is_leaf=_is_array_like)


def flatten(nest: Any, like: Any = None) -> list[Any]:
    """The arrays inside `nest`, in the order and structure of `like` if that is given."""
    if like is None:
        if not isinstance(nest, (list, tuple, dict)) or _is_array_like(nest):
            return [nest]
        found: list[Any] = []
        for item in nest.values() if isinstance(nest, dict) else nest:
            found += [item] if type(item) is np.ndarray else flatten(item)
        return found
    if isinstance(like, dict):
        return [x for key in like for x in flatten(nest[key], like[key])]
    if isinstance(like, (list, tuple)):
        if not isinstance(nest, (list, tuple)) or len(nest) != len(like):
            raise ValueError(
                f"Expected a list or tuple of {len(like)} arrays, but got {nest!r:.60}."
            )
        return [x for pair in zip(nest, like) for x in flatten(*pair)]
    return [nest]


def unflatten(like: Any, arrays: Sequence[Any]) -> Any:
    remaining = iter(arrays)
    return map_nested(lambda _: next(remaining), like)
