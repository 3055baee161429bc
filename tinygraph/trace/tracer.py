"""The trace of a run on tracers: values with a shape and a dtype, but no numbers.

Code that runs on tracers can't look at the data, so its trace holds for any data of those shapes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np

from tinygraph.core.context import SCOPE
from tinygraph.core.frames import user_line
from tinygraph.core.operand import REGISTRY, Function, Operand, Shape, Value
from tinygraph.core.primitive import Kind, Primitive
from tinygraph.core.values import broadcast_shapes, map_nested
from tinygraph.ops.matmul import matmul
from tinygraph.tensor import next_serial
from tinygraph.trace.program import Call, NotCompilable, Trace, Variable

_MOST_CALLS = 100_000


def trace_of(
    function: Callable[[list[Value]], Sequence[Value]],
    likes: Sequence[Any],
    is_basic: Callable[[Primitive], bool],
    with_lines: bool = True,
) -> Trace:
    """The trace of `function`, from a list of arrays shaped like `likes` to a list of arrays.

    A primitive that is not basic is replaced by the calls that it is made of. Finding each
    call's line takes a third of the time, and is no use where none of the code is a user's.

    >>> trace = trace_of(lambda xs: [tg.relu(xs[0] @ xs[0])], [np.eye(2)], lambda op: op.ufunc)
    >>> [call.op.name for call in trace.calls]
    ['matmul', 'maximum']
    """
    tracing = _Tracing(is_basic, with_lines)
    trace = tracing.trace
    trace.inputs = [Variable(x.shape, x.dtype) for x in likes]
    try:
        trace.outputs = list(map(tracing.variable, function(tracing.tracers(trace.inputs))))
    finally:
        tracing.is_over = True
    if tracing.refusal:
        raise tracing.refusal
    return trace


def _operator(ufunc: np.ufunc) -> Function:
    return lambda a, b: REGISTRY[ufunc](a, a.keeping_integers(b))


class Tracer(Operand):
    __slots__ = ("tracing", "variable")

    def __init__(self, tracing: _Tracing, variable: Variable) -> None:
        self.tracing, self.variable = tracing, variable

    level: Any = property(attrgetter("tracing.level"))
    shape: Any = property(attrgetter("variable.shape"))
    dtype: Any = property(attrgetter("variable.dtype"))

    def apply(self, op: Primitive, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        return self.tracing.apply(op, inputs, options)

    def keeping_integers(self, x: Value) -> Value:
        """Beside a Tensor an array of integers becomes floats, but here it stays as in NumPy."""
        is_integer = isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind in "iu"
        return Tracer(self.tracing, self.tracing.variable(x)) if is_integer else x

    def dispatch(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Value:
        if isinstance(function, np.ufunc) or function is np.where:
            args = tuple(map(self.keeping_integers, args))
        elif function is np.concatenate:
            args = (map_nested(self.keeping_integers, args[0]), *args[1:])
        return Operand.dispatch(self, function, args, kwargs)

    __add__, __sub__, __mul__ = map(_operator, (np.add, np.subtract, np.multiply))
    __floordiv__, __pow__, __matmul__ = map(_operator, (np.floor_divide, np.power, np.matmul))

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self  # it never changes, and a copy would belong to no trace

    def unsupported(self, call: str, *_: Any) -> NoReturn:
        self.tracing.refuse_call(call)

    def _read(self, *_: Any, **__: Any) -> NoReturn:
        self.tracing.refuse_reading()

    def _write(self, *_: Any) -> NoReturn:
        self.tracing.refuse("it changes an array in place; write `a = a + b` for `a += b`")

    __bool__ = __float__ = __int__ = __index__ = __array__ = __format__ = item = tolist = _read
    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _write


class _Tracing:
    """A trace while it is being made."""

    def __init__(self, is_basic: Callable[[Primitive], bool], with_lines: bool) -> None:
        self.trace, self.is_basic, self.with_lines = Trace(), is_basic, with_lines
        self.level = next_serial()  # above that of any trace that this one runs inside
        self.expanding: set[Primitive] = set()
        self.refusal: NotCompilable | None = None  # kept, since the code's own `except` may hide it
        self.is_over = False

    def refuse(self, reason: str) -> NoReturn:
        refusal = NotCompilable(f"{reason} (at {user_line()})")
        self.refusal = self.refusal or refusal
        raise refusal

    def refuse_call(self, call: str) -> NoReturn:
        self.refuse(
            f"`{call}` has no compiled form; write it with arithmetic, reductions and np.where"
        )

    def refuse_reading(self) -> NoReturn:
        self.refuse(
            "it reads a value (`if t > 0`, .item(), float(t), t[mask], a non-NumPy function); "
            "write np.where(t > 0, a, b), and keep values as Tensors"
        )

    def tracers(self, variables: Sequence[Variable]) -> list[Value]:
        return [Tracer(self, x) for x in variables]

    def variable(self, x: Value) -> Variable:
        if not isinstance(x, Tracer):
            return Variable.holding(x if type(x) in (int, float) else np.array(x))
        if x.tracing.is_over:
            self.refuse("it keeps a value from one step for the next")
        # To this trace, a tracer of an enclosing one is a constant.
        return x.variable if x.tracing is self else Variable.holding(x)

    def apply(self, op: Primitive, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        if not self.is_basic(op):
            return self._expanded(op, inputs, options)
        if len(self.trace.calls) >= _MOST_CALLS:
            self.refuse("it has too many operations")
        arguments = [self.variable(x) for x in inputs]
        if op.takes_indices and any(isinstance(x, Tracer) for x in inputs[1:]):
            self.refuse_reading()
        output = Variable(*_shape_and_dtype(op, arguments, options))
        line = user_line() if self.with_lines else None
        self.trace.calls.append(Call(op, arguments, options, (output,), SCOPE.get(), line))
        return Tracer(self, output)

    def _expanded(self, op: Primitive, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        if op in self.expanding:  # the rule has come back to itself, so only NumPy can do it
            self.refuse_call(op.name)
        self.expanding.add(op)
        try:
            if op.decomposition:
                return op.decomposition(*inputs, **options)
            return op.rule(*inputs, **options)[0]
        finally:
            self.expanding.remove(op)


def _shape_and_dtype(
    op: Primitive, inputs: list[Variable], options: dict[str, Any]
) -> tuple[Shape, np.dtype[Any]]:
    """Those of a call's output. NumPy works them out, on dummies that take little time or room."""
    if op.kind is Kind.ELEMENTWISE:
        types: list[Any] = [
            type(x.value) if type(x.value) in (int, float) else x.dtype for x in inputs
        ]
        shape = broadcast_shapes(*[x.shape for x in inputs])
        return shape, _result_type(op, *types, **options)
    dummies = [
        _ones(x) if x.value is None or isinstance(x.value, Tracer) else x.value for x in inputs
    ]
    if op is matmul:
        a, b = dummies
        if np.ndim(a) and np.ndim(b) and a.shape[-1] == b.shape[-min(2, b.ndim)]:
            dummies = [a[..., :0], b[..., :0, :] if b.ndim > 1 else b[:0]]  # no terms to add up
    with np.errstate(all="ignore"):
        output = op.rule(*dummies, **options)[0]
    return output.shape, output.dtype


@functools.lru_cache(1024, typed=True)
def _result_type(op: Primitive, *types: Any, **options: Any) -> Any:
    dummies = [t(1) if isinstance(t, type) else np.ones(1, t) for t in types]
    with np.errstate(all="ignore"):
        return op.rule(*dummies, **options)[0].dtype


def _ones(x: Variable) -> Any:
    one = np.ones(min(1, math.prod(x.shape)), x.dtype)
    return np.ndarray(x.shape, x.dtype, one, 0, (0,) * x.ndim)
