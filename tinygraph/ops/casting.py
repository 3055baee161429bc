"""Conversions between booleans, integers and floats, as NumPy makes them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.operand import Operand, Value, implements
from tinygraph.core.storage import unwrap
from tinygraph.core.values import as_array
from tinygraph.ops.arithmetic import astype
from tinygraph.tensor import Tensor, wrap


def cast(x: Value, dtype: Any) -> Value:
    """`x` as `dtype`, if one is given. Booleans and integers are steps, and have no gradient."""
    if dtype is None or (isinstance(x, Operand) and x.dtype == dtype):
        return x
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return as_array(x) != 0
    if dtype.kind in "iu":
        if isinstance(x, Tensor):
            return wrap(cast(x.frozen(), dtype))
        if not isinstance(x, Operand):
            return np.asarray(x).astype(dtype)
        # With np.trunc, a derivation shows the step.
        return astype(np.trunc(x) if x.dtype.kind == "f" else x, dtype=dtype)
    if dtype not in (np.float32, np.float64):
        raise TypeError(f"Tensors hold float32 or float64, not {dtype}.")
    return astype(as_array(x), dtype=dtype)


@implements(np.astype)
def _astype(x: Value, dtype: Any, *, copy: bool = True) -> Value:
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return astype(x, dtype=dtype) if x.dtype == dtype else cast(x, dtype)
    x = unwrap(x)  # the result is a plain array, to index with
    if isinstance(x, Operand):
        return x.unsupported(f"astype({dtype})", np.astype, (x,), {"dtype": dtype})
    return cast(x, dtype)


def _constant(x: Value, dtype: Any, others: list[Value]) -> Value:
    """Plain numbers as `dtype`. Integers among Tensors are wrapped, or they'd become floats."""
    values = np.array(x, dtype)
    is_wrapped = values.dtype.kind in "iu" and any(isinstance(other, Tensor) for other in others)
    return wrap(values) if is_wrapped else values


def stored_in(array: Value, x: Value) -> Value:
    """`x` in the dtype of `array`, as assigning it to an element would make it."""
    if not isinstance(x, Operand):
        return _constant(x if array.dtype.kind in "iu" else as_array(x), array.dtype, [array])
    if isinstance(x, Tensor) and array.dtype.kind != "f":
        x.release(f"Storing it in an array of {array.dtype}", "array.astype(float) first")
    return cast(x, array.dtype)


def alike(*values: Value) -> list[Value]:
    """Arrays or Operands. Python's numbers take the others' kind, and float32 stays."""
    arrays = [x if type(x) in (int, float) else as_array(x) for x in values]
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in arrays))
    dtype = np.dtype(int) if dtype.kind in "iu" else dtype  # as when NumPy makes an array of one
    return [_constant(x, dtype, arrays) if type(x) in (int, float) else x for x in arrays]


def promoted(*values: Value, at_least: Any = False) -> list[Value]:
    """`alike`, and all of one dtype, which can hold the Python number `at_least` too."""
    arrays = alike(*values, at_least)
    dtype = np.result_type(*(x.dtype for x in arrays))
    return [x if x.dtype == dtype else cast(x, dtype) for x in arrays[:-1]]


def floats(*values: Value) -> list[Value]:
    """`alike`, and all of one float dtype, for the formulas that hold only for real numbers."""
    if len(values) == 1 and isinstance(values[0], Operand) and values[0].dtype.kind == "f":
        return list(values)
    return promoted(*values, at_least=0.0)
