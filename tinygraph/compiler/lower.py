"""From the trace of a step to the compiler's graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from tinygraph.compiler.graph import Axes, DType, Graph, LoweredStep, Node, Use, storage
from tinygraph.compiler.integers import Ranges
from tinygraph.compiler.vecmath import ELEMENTWISE
from tinygraph.core.frames import Line
from tinygraph.core.operand import Function, Shape, Value
from tinygraph.core.primitive import Primitive
from tinygraph.core.values import broadcast_shapes
from tinygraph.ops import activations, arithmetic, indexing, matmul, reductions, shapes
from tinygraph.trace.program import Call, NotCompilable, Trace
from tinygraph.trace.tracer import trace_of

# step(state, batch) -> (the next state, a scalar)
Step: TypeAlias = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Value]]

_MOST_NODES = 20_000  # compiling more would take longer than it saves


def trace_step(
    step: Step, state: Sequence[Any], data: Sequence[Any], rows: int, with_lines: bool = True
) -> Trace:
    """The trace of `step` on arrays like `state`, and on `rows` rows of each array in `data`."""

    def on_one_list(tracers: list[Value]) -> list[Value]:
        after, result = step(tracers[: len(state)], tracers[len(state) :])
        return [*after, result]

    try:
        likes = [*state, *(array[:rows] for array in data)]
        return trace_of(on_one_list, likes, has_kernel, with_lines)
    except NotCompilable:
        raise
    except Exception as error:  # code that works on arrays can fail on a tracer in any way
        raise NotCompilable(
            f"it needs real arrays ({type(error).__name__}: {error}); write it with NumPy calls"
        ) from error


def has_kernel(op: Primitive) -> bool:
    return op in _LOWERINGS or (op.ufunc is not None and op.ufunc.__name__ in ELEMENTWISE)


def lower(trace: Trace, data: Sequence[Any]) -> LoweredStep:
    """The graph for a trace from `trace_step`."""
    lowering, count = _Lowering(), len(trace.inputs) - len(data)
    graph, rows = lowering.graph, trace.inputs[count].shape[0]
    is_whole_set = rows == len(data[0])  # then it is the same at every step
    views: dict[Any, View] = {}
    for i, x in enumerate(trace.inputs):
        if i < count:
            use = graph.leaf("state", x.shape, x.dtype, i)
        elif is_whole_set:
            use = graph.array(data[i - count])
        else:
            use = graph.leaf("data", x.shape, x.dtype, i - count)
        views[x] = lowering.view(use, x.shape)
    leaves = [view.use.node for view in views.values()]

    for call in trace.calls_behind(trace.outputs):
        views[call.outputs[0]] = lowering.call(call, [views.get(x, x.value) for x in call.inputs])
    *after, result = (views.get(x, x.value) for x in trace.outputs)
    total = lowering.output(result, (), np.dtype(np.float64))
    updates = {
        leaf: lowering.output(new, old.shape, storage(old.dtype))
        for leaf, old, new in zip(leaves[:count], trace.inputs[:count], after, strict=True)
        if new is not views[old]
    }
    fed = [] if is_whole_set else leaves[count:]
    return LoweredStep(graph, leaves[:count], fed, rows, total, updates)


class View(NamedTuple):
    """A node, seen as an array of some shape."""

    use: Use
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def over(self, base: Any) -> Any:
        """An array of the node's shape, seen as this view sees the node."""
        strides = [0] * self.ndim
        for axis, stride in zip(self.use.axes, base.strides):
            strides[axis] = stride
        return np.ndarray(self.shape, base.dtype, base, 0, strides)

    def positions(self) -> Any:
        """For each element, its position in the flattened node."""
        shape = self.use.node.shape
        return self.over(np.arange(math.prod(shape)).reshape(shape))


@functools.cache
def _loop_types(ufunc: np.ufunc, *types: Any) -> tuple[DType, ...]:
    return ufunc.resolve_dtypes((*types, None))


def _broadcast(xs: Sequence[View]) -> tuple[list[Use], Shape]:
    """The views' nodes on the axes of the shape that they broadcast to, and that shape."""
    shape = broadcast_shapes(*[x.shape for x in xs])
    shifts = [len(shape) - len(x.shape) for x in xs]
    return [x.use.through(range(n, len(shape))) if n else x.use for x, n in zip(xs, shifts)], shape


class _Lowering:
    """Turns each primitive into nodes."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.ranges = Ranges(self.graph)
        self.line: Line | None = None  # of the call in hand

    def refuse(self, reason: str) -> NoReturn:
        raise NotCompilable(f"{reason} (at {self.line})" if self.line else reason)

    def call(self, call: Call, inputs: list[Value]) -> View:
        self.line, op = call.line, call.op
        if len(self.graph.nodes) > _MOST_NODES:
            self.refuse(f"it has more than {_MOST_NODES:,} operations")
        if op.ufunc is None or op in _LOWERINGS:
            return _LOWERINGS[op](self, *inputs, **call.options)
        return self.ufunc(op.ufunc, *inputs)

    def view(self, use: Use, shape: Shape) -> View:
        """A view that native code can hold."""
        if 0 in shape:
            self.refuse("it makes an empty array")
        if (dtype := use.node.dtype).char not in "df?":  # float64, float32 or boolean
            if dtype.kind not in "iu":
                self.refuse(f"NumPy computes it in {dtype}; convert its input with .astype(float)")
            if not self.ranges.is_exact(use.node):
                self.refuse(
                    f"it makes integers that may not fit in {dtype} or in 53 bits; "
                    "compute in floats, with .astype(float) and np.trunc"
                )
        return View(use, shape, dtype)

    def lift(self, x: Value, dtype: DType | None = None) -> View:
        """A view or a constant, as a view of the given dtype."""
        if isinstance(x, View):
            return x if dtype is None or x.dtype == dtype else self.astype(x, dtype=dtype)
        values = np.asarray(x).astype(dtype or np.result_type(x), copy=False)
        if values.dtype.kind in "iu" and (values != x).any():
            self.refuse(f"it uses an integer that does not fit in {dtype}")
        if values.size == 1 or (values.size and _is_uniform(values)):
            return self.view(self.graph.scalar(values.flat[0], values.dtype), values.shape)
        return self.view(self.graph.array(values), values.shape)

    def sigmoid(self, x: Value) -> View:
        dtype = _loop_types(np.exp, x.dtype)[-1]
        return self._elementwise("sigmoid", [self.lift(x, dtype)], dtype)

    def _elementwise(self, op: str, xs: Sequence[View], dtype: DType) -> View:
        uses, shape = _broadcast(xs)
        return self.view(self.graph.elementwise(op, uses, shape, dtype), shape)

    def ufunc(self, ufunc: np.ufunc, *inputs: Value) -> View:
        given: list[Any] = [getattr(x, "dtype", type(x)) for x in inputs]
        *types, result = _loop_types(ufunc, *given)
        name = ufunc.__name__
        if result.kind == "b":
            name = {"add": "logical_or", "multiply": "logical_and"}.get(name, name)
        elif name.startswith(("bitwise", "invert")):
            self.refuse(f"`{name}` on integers has no compiled form")
        xs = list(map(self.lift, inputs, types))
        y = self._elementwise(name, xs, result)
        if result.kind in "iu" and ufunc in (np.floor_divide, np.remainder, np.fmod):
            return self.where(xs[1], y, 0)  # dividing an integer by 0 gives 0
        return y

    def astype(self, x: View, *, dtype: Any) -> View:
        if (x := self.lift(x)).dtype == dtype:
            return x
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return self.ufunc(np.not_equal, x, 0)
        if x.dtype.kind in "iu" and dtype.kind == "f":  # an integer has no −0, and −0 + 0 is 0
            return self._elementwise("add", [x, self.lift(0, x.dtype)], dtype)
        return self._elementwise("copy", [x], dtype)

    def where(self, condition: Value, a: Value, b: Value) -> View:
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in (a, b)))
        condition = self.lift(condition, np.result_type(getattr(condition, "dtype", bool)))
        operands = [condition, self.lift(a, dtype), self.lift(b, dtype)]
        return self._elementwise("where", operands, dtype)

    def reduce(self, x: View, *, op: str, axis: Any = None, keepdims: bool = False) -> View:
        x = self.lift(x)
        if op == "sum" and x.dtype.kind != "f":
            x = self.astype(x, dtype=np.zeros(1, x.dtype).sum().dtype)
        over = reductions.reduced_axes(x, axis)
        use = self.graph.reduce(op, [x.use], x.shape, over, x.dtype)
        kept = self.view(use, tuple(1 if i in over else n for i, n in enumerate(x.shape)))
        if op == "sum" and not set(over) & set(x.use.axes):
            # There is nothing to loop over, but a sum still starts from 0, so it is never −0.
            kept = self._elementwise("add", [kept, self.lift(0, x.dtype)], x.dtype)
        return kept if keepdims else self.rearranged(kept, lambda a: a.squeeze(over))

    def matmul(self, a: Value, b: Value) -> View:
        dtype = np.result_type(a.dtype, b.dtype)
        if dtype.kind == "b":
            return self.astype(self.matmul(self.lift(a, np.dtype(np.float32)), b), dtype=dtype)
        # Put both on the axes (…, i, j, k), and sum over k. A vector lacks its i or its j.
        left = self.rearranged(self.lift(a, dtype), lambda x: x[..., None, :] if b.ndim > 1 else x)
        new_axis = (..., None, slice(None), slice(None)) if a.ndim > 1 else ...
        right = self.rearranged(self.lift(b, dtype), lambda x: x.mT[new_axis] if x.ndim > 1 else x)
        uses, shape = _broadcast([left, right])
        return self.view(
            self.graph.reduce("sum", uses, shape, (len(shape) - 1,), dtype), shape[:-1]
        )

    def rearranged(self, x: View, rearrange: Function) -> View:
        """Let NumPy show where the elements go. It is free if no axis is cut, split or merged."""
        node = x.use.node
        base = np.empty(node.shape, np.int8)
        result = np.asarray(rearrange(x.over(base)))
        axes = _view_axes(base, result)
        if axes is not None:
            return self.view(Use(node, axes), result.shape)
        sources = np.asarray(rearrange(x.positions()))
        return self._move(sources.shape, x.dtype, [(node, np.arange(sources.size), sources)])

    def scatter(self, x: View, *arrays: Any, index: Any, shape: Shape) -> View:
        if (x := self.lift(x)).dtype == bool:  # True + True is True
            counts = self.astype(x, dtype=np.float32)
            return self.astype(self.scatter(counts, *arrays, index=index, shape=shape), dtype=bool)
        targets = np.arange(math.prod(shape)).reshape(shape)[indexing.filled(index, arrays)]
        targets = np.asarray(targets)
        x = self.rearranged(x, lambda a: np.broadcast_to(a, targets.shape))
        if np.array_equal(targets.ravel(), np.arange(math.prod(shape))):
            return self.rearranged(x, lambda a: a.reshape(shape))
        return self._move(shape, x.dtype, [(x.use.node, targets, x.positions())])

    def concatenate(self, *parts: Value, axis: int) -> View:
        dtype = np.result_type(*(part.dtype for part in parts))
        xs = [self.lift(part, dtype) for part in parts]
        owners = np.concatenate([np.full(x.shape, i) for i, x in enumerate(xs)], axis)
        moves = [(x.use.node, np.flatnonzero(owners == i), x.positions()) for i, x in enumerate(xs)]
        return self._move(owners.shape, dtype, moves)

    def _move(self, shape: Shape, dtype: DType, moves: list[tuple[Node, Any, Any]]) -> View:
        """Zeros, with each operand's elements at `sources` added in at `targets`."""
        axes = tuple(axis for axis, length in enumerate(shape) if length != 1)
        tables = tuple(
            np.stack([targets.ravel(), sources.ravel()]).astype(np.int64).tobytes()
            for _, targets, sources in moves
        )
        operands = [Use(node, ()) for node, _, _ in moves]
        node = self.graph.node("move", tuple(shape[a] for a in axes), dtype, operands, (), tables)
        return self.view(Use(node, axes), shape)

    def output(self, value: Value, shape: Shape, dtype: DType) -> Node:
        """A node of its own for a result, with the full shape and its axes in order."""
        x = self.rearranged(self.lift(value, dtype), lambda a: np.broadcast_to(a, shape))
        axes = [axis for axis, length in enumerate(shape) if length != 1]
        use = x.use.through({axis: i for i, axis in enumerate(axes)})
        own_shape, in_order = tuple(shape[a] for a in axes), use.axes == tuple(range(len(axes)))
        if in_order and use.node.is_elementwise:
            return use.node
        return self.graph.node("copy", own_shape, dtype, [use])


def _is_uniform(values: Any) -> bool:
    bits = values.view(f"u{values.itemsize}")  # 0.0 and −0.0 are equal, but not the same
    return bool((bits == bits.flat[0]).all())


def _view_axes(base: Any, view: Any) -> Axes | None:
    """Where each axis of `base` went in `view`, if all that happened is that they moved."""
    if not base.ndim:
        return ()
    runs = {(n, step): i for i, (n, step) in enumerate(zip(view.shape, view.strides)) if n != 1}
    varying = sum(n != 1 and step != 0 for n, step in zip(view.shape, view.strides))
    axes = tuple(runs.get(run, -1) for run in zip(base.shape, base.strides))
    return (
        axes
        if np.may_share_memory(base, view) and varying == base.ndim and -1 not in axes
        else None
    )


def _rearranging(rearrange: Function) -> Function:
    return lambda lowering, x, *arrays, **options: lowering.rearranged(
        lowering.lift(x), lambda a: rearrange(a, *arrays, **options)[0]
    )


_LOWERINGS: dict[Primitive, Callable[..., View]] = {
    activations.sigmoid: _Lowering.sigmoid,
    arithmetic.where: _Lowering.where,
    arithmetic.astype: _Lowering.astype,
    matmul.matmul: _Lowering.matmul,
    reductions.sum: functools.partial(_Lowering.reduce, op="sum"),
    reductions.max: functools.partial(_Lowering.reduce, op="max"),
    reductions.min: functools.partial(_Lowering.reduce, op="min"),
    shapes.concatenate: _Lowering.concatenate,
    indexing.scatter: _Lowering.scatter,
    **{
        op: _rearranging(op.rule)
        for op in (shapes.reshape, shapes.transpose, shapes.broadcast_to, indexing.getitem)
    },
}
