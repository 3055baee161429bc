"""How `a * b`, `a.sum()` and `np.sin(a)` find their way to our operations.

An Operand is anything that stands in for an array: a Tensor, a tracer or a symbol. Where several
meet in one call, the one of the highest level carries it out.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from types import FunctionType
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from tinygraph.core.context import FUNCTION, RECORDER, in_scope

Value: TypeAlias = Any  # a number, an array or an Operand
Function: TypeAlias = Callable[..., Any]
Closure: TypeAlias = Callable[[Value, Value], Value]  # (upstream gradient, output) -> a gradient
Shape: TypeAlias = tuple[int, ...]
F = TypeVar("F", bound=Function)

REGISTRY: dict[Function, Any] = {}  # NumPy's function -> a primitive, or a function of ours
_UNSCOPED: set[Function] = set()
_NUMBERS = frozenset([float, int])
_NO_OPTIONS: dict[str, Any] = {}


def implements(*numpy_functions: Function, is_one_step: bool = False) -> Callable[[F], F]:
    """Make the decorated function what these NumPy functions do when given an Operand.

    A primitive that implements a ufunc keeps it as `.ufunc`, for others to know it by. A function
    that `is_one_step` only passes its arguments on to a primitive, so needs no scope.
    """

    def register(ours: F) -> F:
        REGISTRY.update(dict.fromkeys(numpy_functions, ours))
        if is_one_step:
            _UNSCOPED.add(ours)
        if isinstance(numpy_functions[0], np.ufunc) and hasattr(ours, "ufunc"):
            ours.ufunc = numpy_functions[0]
        return ours

    return register


def _load(function: Function) -> Any:
    """Look for a function among the families that are imported only on demand."""
    is_scipy = (
        isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is not function
    )
    import_module("tinygraph.ops.special" if is_scipy else "tinygraph.ops.rest_of_numpy")
    return REGISTRY.get(function)


def _written(function: Function, kwargs: dict[str, Any]) -> str:
    keywords = "".join(f", {key}=" for key in kwargs)
    return function.__name__ + (f"(...{keywords})" if kwargs else "")


def _operators(ufunc: Function) -> tuple[Function, Function]:
    """`a + b` and its reflection. Where `a` plainly goes first, they skip `Primitive.bind`."""

    def forward(a: Operand, b: Value) -> Value:
        is_first = type(b) in _NUMBERS or (isinstance(b, Operand) and b.level <= a.level)
        if is_first and not RECORDER.get():
            return a.apply(REGISTRY[ufunc], (a, b), _NO_OPTIONS)
        return REGISTRY[ufunc].bind((a, b), _NO_OPTIONS)

    def reflected(b: Operand, a: Value) -> Value:
        if type(a) in _NUMBERS and not RECORDER.get():
            return b.apply(REGISTRY[ufunc], (a, b), _NO_OPTIONS)
        return REGISTRY[ufunc].bind((a, b), _NO_OPTIONS)

    return forward, reflected


def _method(function: Function) -> Function:
    return lambda *args, **kwargs: args[0].dispatch(function, args, kwargs)


def _accepts(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class Operand:
    """The operators, methods and NumPy protocols of an array, all routed through REGISTRY."""

    __slots__ = ()
    __pandas_priority__ = 5000  # above DataFrame's, so that `series * t` is left to us

    level: float = 0  # a transform that starts inside another has a higher one

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    def apply(self, op: Any, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        """What the primitive `op` means for this kind of value."""
        raise NotImplementedError

    def unsupported(
        self, call: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Value:
        """What to do about a NumPy call that REGISTRY does not cover."""
        raise NotImplementedError

    def closures_for(
        self, op: Any, inputs: Sequence[Value], options: dict[str, Any]
    ) -> Sequence[Closure | None]:
        """The closures that a Tensor keeps when this value is among a call's inputs."""
        return op.rule(*inputs, **options)[1:]  # type: ignore[no-any-return]

    def may_hold_nan(self) -> bool:
        """True, unless this kind of value has numbers that show otherwise."""
        return True

    def dispatch(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Value:
        """Call our version of a NumPy function."""
        if ours := REGISTRY.get(function) or _load(function):
            if "out" in kwargs and kwargs["out"] is None:
                del kwargs["out"]
            try:
                if not isinstance(ours, FunctionType):  # a primitive is one step already
                    return ours(*args, **kwargs) if kwargs else ours.bind(args, kwargs)
                if ours in _UNSCOPED:
                    return ours(*args, **kwargs)
                return in_scope(FUNCTION, function, ours, args, kwargs)
            except TypeError:
                if _accepts(ours, args, kwargs):
                    raise
        return self.unsupported(_written(function, kwargs), function, args, kwargs)

    def __array_function__(
        self, function: Function, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Value:
        return self.dispatch(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Value:
        if method != "__call__":
            return self.dispatch(getattr(ufunc, method), args, kwargs)
        if kwargs and ufunc.signature is None:  # np.vecdot takes an axis
            return self.unsupported(_written(ufunc, kwargs), ufunc, args, kwargs)
        return self.dispatch(ufunc, args, kwargs)

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _method(np.remainder), lambda b, a: np.remainder(a, b)
    __divmod__, __rdivmod__ = _method(np.divmod), lambda b, a: np.divmod(a, b)
    __pow__, __rpow__ = _operators(np.power)
    __matmul__, __rmatmul__ = _operators(np.matmul)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __lt__, __gt__ = _method(np.less), _method(np.greater)
    __le__, __ge__ = _method(np.less_equal), _method(np.greater_equal)
    __eq__, __ne__ = _method(np.equal), _method(np.not_equal)
    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__, __invert__ = _method(np.absolute), _method(np.invert)
    __hash__ = object.__hash__

    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    any, all, nonzero = _method(np.any), _method(np.all), _method(np.nonzero)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    clip, round, __round__ = _method(np.clip), _method(np.round), _method(np.round)
    astype, copy, conj = _method(np.astype), _method(np.copy), _method(np.conjugate)
    ravel, flatten, squeeze = _method(np.ravel), _method(np.ravel), _method(np.squeeze)
    swapaxes, repeat, take = _method(np.swapaxes), _method(np.repeat), _method(np.take)
    dot, diagonal, trace = _method(np.dot), _method(np.diagonal), _method(np.trace)
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    real, imag, conjugate = property(_method(np.real)), property(_method(np.imag)), conj
    argpartition, searchsorted = _method(np.argpartition), _method(np.searchsorted)

    def compress(self, condition: Any, axis: int | None = None) -> Value:
        return self.dispatch(np.compress, (condition, self, axis), {})

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def sort(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Tensors are immutable: write `t = np.sort(t)` for `t.sort()`.")

    def reshape(self, *shape: Any, **kwargs: Any) -> Value:
        return self.dispatch(np.reshape, (self, shape[0] if len(shape) == 1 else shape), kwargs)

    def transpose(self, *axes: Any) -> Value:
        return self.dispatch(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def __getitem__(self, index: Any) -> Value:
        return REGISTRY[np.ndarray.__getitem__](self, index)

    @property
    def at(self) -> Any:
        """`t.at[i].set(v)` and `t.at[i].add(v)` give a changed copy of `t`."""
        return REGISTRY[np.ndarray.__setitem__](self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no len()")
        return self.shape[0]

    def __contains__(self, value: Value) -> bool:
        return bool(np.any(self == value))

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))
