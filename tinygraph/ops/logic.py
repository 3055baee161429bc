"""Operations with no slope: comparisons, steps and questions about an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.operand import Function, Operand, Value, implements
from tinygraph.core.primitive import elementwise
from tinygraph.core.storage import unwrap
from tinygraph.core.values import map_nested
from tinygraph.ops.casting import cast


def _register_flat(ufunc: np.ufunc, differentiable: bool) -> None:
    def rule(*inputs: Value) -> Any:
        return ufunc(*inputs), *[None] * len(inputs)

    implements(ufunc)(elementwise(rule, name=ufunc.__name__, differentiable=differentiable))


def _register_query(function: Function) -> None:
    @implements(function)
    def query(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_nested(unwrap, (args, kwargs))
        for x in (*args, *kwargs.values()):
            if isinstance(x, Operand):
                return x.unsupported(function.__name__, function, args, kwargs)
        return function(*args, **kwargs)


PREDICATES: tuple[np.ufunc, ...] = (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
)
STEPS: tuple[np.ufunc, ...] = (np.sign, np.floor, np.ceil, np.rint, np.trunc, np.floor_divide)
QUERIES: tuple[Function, ...] = (
    *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.lexsort),
    *(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.any, np.all),
    *(np.searchsorted, np.digitize, np.isin, np.isreal, np.iscomplex, np.linalg.matrix_rank),
    *(np.allclose, np.isclose, np.array_equal, np.array_equiv),
)

for _ufunc in PREDICATES:  # give untracked Tensors
    _register_flat(_ufunc, differentiable=False)
for _ufunc in STEPS:  # stay in the graph, and stop the gradient there
    _register_flat(_ufunc, differentiable=True)
for _function in QUERIES:  # give what NumPy gives
    _register_query(_function)


def _register_shape_query(function: Function) -> None:
    @implements(function)
    def query(a: Value, *args: Any, **kwargs: Any) -> Any:
        return function(np.broadcast_to(np.zeros((), a.dtype), a.shape), *args, **kwargs)


SHAPE_QUERIES: tuple[Function, ...] = (
    *(np.shape, np.ndim, np.size, np.zeros_like, np.ones_like, np.empty_like, np.imag),
    *(np.iscomplexobj, np.isrealobj),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)
for _function in SHAPE_QUERIES:
    _register_shape_query(_function)

implements(np.isposinf)(lambda x: x == np.inf)
implements(np.isneginf)(lambda x: x == -np.inf)
if "fix" in vars(np):  # deprecated by NumPy; vars() looks for it without a warning
    implements(vars(np)["fix"])(lambda x: np.trunc(x))


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, Operand) else x for x in arrays_and_dtypes))


@implements(np.round, np.around)
def around(a: Value, decimals: int = 0) -> Value:
    is_integer, scale = a.dtype.kind in "iu", 10.0 ** abs(decimals)
    if decimals < 0:
        return cast(np.rint(a / scale) * scale, a.dtype if is_integer else None)
    if is_integer:
        return a
    return np.rint(a * scale) / scale if decimals else np.rint(a)
