"""Placeholders: values that note what is done to them, where an array would compute it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tinygraph.compiler.graph import Axes, DType, Graph, Node, NotCompilable, Shape, Use, storage
from tinygraph.compiler.integers import Ranges
from tinygraph.compiler.vecmath import ELEMENTWISE
from tinygraph.core.frames import user_line
from tinygraph.core.operand import REGISTRY, Function, Operand, Value
from tinygraph.core.values import map_nested
from tinygraph.ops import arithmetic, indexing, matmul, reductions, shapes
from tinygraph.core.context import setting

# step(state, batch) -> (a scalar, the next state)
Step: TypeAlias = Callable[[list[Value], list[Value]], tuple[Value, Sequence[Value]]]

_MOST_NODES = 20_000  # compiling more would take longer than it saves
_ARRAYS = (np.ndarray, np.generic)
_REFUSALS: ContextVar[list[str]] = ContextVar("refusals")  # a step's `except` may hide one


def _refuse(reason: str) -> NoReturn:
    message = f"{reason} (at {user_line()})"
    _REFUSALS.get([]).append(message)
    raise NotCompilable(message)


def _operator(ufunc: np.ufunc) -> Function:
    return lambda a, b: REGISTRY[ufunc](a, a.met(b))


class Placeholder(Operand):
    __slots__ = ("_shape", "recorder", "use")

    def __init__(self, recorder: Recorder, use: Use, shape: Shape) -> None:
        if 0 in shape:
            _refuse("it makes an empty array")
        if (dtype := use.node.dtype).char not in "df?":  # float64, float32 or boolean
            if dtype.kind not in "iu":
                _refuse(f"NumPy computes it in {dtype}; convert its input with .astype(float)")
            if not recorder.ranges.is_exact(use.node):
                _refuse(
                    f"it makes integers that may not fit in {dtype} or in 53 bits; "
                    "compute in floats, with .astype(float) and np.trunc"
                )
        self.recorder, self.use, self._shape = recorder, use, shape

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self.use.node.dtype

    def apply(self, op: Function, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        return self.recorder.apply(op, inputs, options)

    def met(self, x: Value) -> Value:
        """An operand of this placeholder's. Integer arrays stay integers, as beside an array."""
        is_integer = isinstance(x, _ARRAYS) and x.dtype.kind in "iu"
        return self.recorder.lift(x, x.dtype) if is_integer else x

    def dispatch(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Value:
        if isinstance(function, np.ufunc) or function is np.where:
            args = tuple(map(self.met, args))
        elif function is np.concatenate:
            args = (map_nested(self.met, args[0]), *args[1:])
        return Operand.dispatch(self, function, args, kwargs)

    __add__, __sub__, __mul__ = map(_operator, (np.add, np.subtract, np.multiply))
    __floordiv__, __pow__, __matmul__ = map(_operator, (np.floor_divide, np.power, np.matmul))

    def unsupported(self, call: str, *_: Any) -> NoReturn:
        _refuse(f"`{call}` has no compiled form; write it with arithmetic, reductions and np.where")

    def _read(self, *_: Any, **__: Any) -> NoReturn:
        _refuse(
            "it reads a value (`if t > 0`, .item(), float(t), t[mask], a non-NumPy function); "
            "write np.where(t > 0, a, b), and keep values as Tensors"
        )

    def _write(self, *_: Any) -> NoReturn:
        _refuse("it changes an array in place; write `a = a + b` for `a += b`")

    __bool__ = __float__ = __int__ = __index__ = __array__ = __format__ = item = tolist = _read
    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _write

    def over(self, base: Any) -> Any:
        """An array of the node's shape, seen as this placeholder sees the node."""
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


_broadcast_shapes = functools.lru_cache(256)(np.broadcast_shapes)


def _broadcast(xs: Sequence[Placeholder]) -> tuple[list[Use], Shape]:
    """The placeholders' nodes on the axes of the shape that they broadcast to, and that shape."""
    shape = _broadcast_shapes(*[x.shape for x in xs])
    return [x.use.through(range(len(shape) - len(x.shape), len(shape))) for x in xs], shape


class Recorder:
    """Turns each primitive into nodes: by a method below, or else by running its own rule."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.ranges = Ranges(self.graph)
        self.running: set[Function] = set()

    def apply(self, op: Any, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        if len(self.graph.nodes) > _MOST_NODES:
            _refuse(f"it has more than {_MOST_NODES:,} operations")
        if op in _LOWERINGS:
            return _LOWERINGS[op](self, *inputs, **options)
        if hasattr(op, "ufunc") and op.ufunc.__name__ in ELEMENTWISE:
            return self.ufunc(op.ufunc, *inputs)
        if op in self.running:  # the rule has come back to itself, so only NumPy can do it
            Placeholder.unsupported(inputs[0], op.__name__)
        self.running.add(op)
        try:
            return op.rule(*inputs, **options)[0]
        finally:
            self.running.remove(op)

    def lift(self, x: Value, dtype: DType) -> Placeholder:
        """Any value as a placeholder of the given dtype."""
        if isinstance(x, Placeholder):
            if x.recorder is not self:
                _refuse("it keeps a value from one step for the next")
            return self.astype(x, dtype=dtype)
        values = np.asarray(x).astype(dtype)
        if dtype.kind in "iu" and (values != x).any():
            _refuse(f"it uses an integer that does not fit in {dtype}")
        if values.size == 1 or (values.size and _is_uniform(values)):
            return Placeholder(self, self.graph.scalar(values.flat[0], dtype), values.shape)
        return Placeholder(self, self.graph.array(values), values.shape)

    def _elementwise(self, op: str, xs: Sequence[Placeholder], dtype: DType) -> Placeholder:
        uses, shape = _broadcast(xs)
        return Placeholder(self, self.graph.elementwise(op, uses, shape, dtype), shape)

    def ufunc(self, ufunc: np.ufunc, *inputs: Value) -> Placeholder:
        given: list[Any] = [getattr(x, "dtype", type(x)) for x in inputs]
        *types, result = _loop_types(ufunc, *given)
        name = ufunc.__name__
        if result.kind == "b":
            name = {"add": "logical_or", "multiply": "logical_and"}.get(name, name)
        elif name.startswith(("bitwise", "invert")):
            _refuse(f"`{name}` on integers has no compiled form")
        xs = list(map(self.lift, inputs, types))
        y = self._elementwise(name, xs, result)
        if result.kind in "iu" and ufunc in (np.floor_divide, np.remainder, np.fmod):
            return self.where(xs[1], y, 0)  # dividing an integer by 0 gives 0
        return y

    def astype(self, x: Placeholder, *, dtype: Any) -> Placeholder:
        if x.dtype == dtype:
            return x
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return self.ufunc(np.not_equal, x, 0)
        if x.dtype.kind in "iu" and dtype.kind == "f":  # an integer has no −0, and −0 + 0 is 0
            return self._elementwise("add", [x, self.lift(0, x.dtype)], dtype)
        return self._elementwise("copy", [x], dtype)

    def where(self, condition: Value, a: Value, b: Value) -> Placeholder:
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in (a, b)))
        condition = self.lift(condition, np.result_type(getattr(condition, "dtype", bool)))
        operands = [condition, self.lift(a, dtype), self.lift(b, dtype)]
        return self._elementwise("where", operands, dtype)

    def reduce(self, x: Placeholder, *, op: str, axis: Any = None, keepdims: bool = False) -> Value:
        if op == "sum" and x.dtype.kind != "f":
            x = self.astype(x, dtype=np.zeros(1, x.dtype).sum().dtype)
        over = reductions.reduced_axes(x, axis)
        use = self.graph.reduce(op, [x.use], x.shape, over, x.dtype)
        kept = Placeholder(self, use, tuple(1 if i in over else n for i, n in enumerate(x.shape)))
        if op == "sum" and not set(over) & set(x.use.axes):
            # There is nothing to loop over, but a sum still starts from 0, so it is never −0.
            kept = self._elementwise("add", [kept, self.lift(0, x.dtype)], x.dtype)
        return kept if keepdims else self.rearranged(kept, lambda a: a.squeeze(over))

    def matmul(self, a: Value, b: Value) -> Value:
        dtype = np.result_type(a.dtype, b.dtype)
        if a.shape[-1] != b.shape[-min(2, b.ndim)]:
            _refuse("it multiplies mismatched matrices")
        if dtype.kind == "b":
            return self.matmul(self.lift(a, np.dtype(np.float32)), b) != 0
        a, b = self.lift(a, dtype), self.lift(b, dtype)
        left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        left, right = left[..., :, None, :], right.mT[..., None, :, :]  # both on axes (…, i, j, k)
        uses, shape = _broadcast([left, right])
        use = self.graph.reduce("sum", uses, shape, (len(shape) - 1,), dtype)
        rows, columns = (0 if x.ndim == 1 else slice(None) for x in (a, b))
        return Placeholder(self, use, shape[:-1])[..., rows, columns]

    def rearranged(self, x: Placeholder, rearrange: Function) -> Placeholder:
        """Let NumPy show where the elements go. It is free if no axis is cut, split or merged."""
        node = x.use.node
        base = np.empty(node.shape, np.int8)
        result = np.asarray(rearrange(x.over(base)))
        axes = _view_axes(base, result)
        if axes is not None:
            return Placeholder(self, Use(node, axes), result.shape)
        sources = np.asarray(rearrange(x.positions()))
        return self._move(sources.shape, x.dtype, [(node, np.arange(sources.size), sources)])

    def scatter(self, x: Placeholder, *, index: Any, shape: Shape) -> Value:
        if x.dtype == bool:  # True + True is True
            return self.scatter(self.astype(x, dtype=np.float32), index=index, shape=shape) != 0
        targets = np.asarray(np.arange(math.prod(shape)).reshape(shape)[index])
        x = self.rearranged(x, lambda a: np.broadcast_to(a, targets.shape))
        if np.array_equal(targets.ravel(), np.arange(math.prod(shape))):
            return x.reshape(shape)
        return self._move(shape, x.dtype, [(x.use.node, targets, x.positions())])

    def concatenate(self, *parts: Value, axis: int) -> Placeholder:
        dtype = np.result_type(*(part.dtype for part in parts))
        xs = [self.lift(part, dtype) for part in parts]
        owners = np.concatenate([np.full(x.shape, i) for i, x in enumerate(xs)], axis)
        moves = [(x.use.node, np.flatnonzero(owners == i), x.positions()) for i, x in enumerate(xs)]
        return self._move(owners.shape, dtype, moves)

    def _move(self, shape: Shape, dtype: DType, moves: list[tuple[Node, Any, Any]]) -> Placeholder:
        """Zeros, with each operand's elements at `sources` added in at `targets`."""
        axes = tuple(axis for axis, length in enumerate(shape) if length != 1)
        tables = tuple(
            np.stack([targets.ravel(), sources.ravel()]).astype(np.int64).tobytes()
            for _, targets, sources in moves
        )
        operands = [Use(node, ()) for node, _, _ in moves]
        node = self.graph.node("move", tuple(shape[a] for a in axes), dtype, operands, (), tables)
        return Placeholder(self, Use(node, axes), shape)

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


_LOWERINGS: dict[Function, Function] = {
    arithmetic.where: Recorder.where,
    arithmetic.astype: Recorder.astype,
    matmul.matmul: Recorder.matmul,
    reductions.sum: functools.partial(Recorder.reduce, op="sum"),
    reductions.max: functools.partial(Recorder.reduce, op="max"),
    reductions.min: functools.partial(Recorder.reduce, op="min"),
    shapes.reshape: lambda r, x, shape: r.rearranged(x, lambda a: a.reshape(shape)),
    shapes.transpose: lambda r, x, axes: r.rearranged(x, lambda a: a.transpose(axes)),
    shapes.broadcast_to: lambda r, x, shape: r.rearranged(x, lambda a: np.broadcast_to(a, shape)),
    shapes.concatenate: Recorder.concatenate,
    indexing.getitem: lambda r, x, index: r.rearranged(x, lambda a: a[index]),
    indexing.scatter: Recorder.scatter,
}


@dataclass(frozen=True, eq=False)
class Recording:
    """A step as a graph. Two are equal if the same machine code serves both."""

    graph: Graph
    state: list[Node]
    data: list[Node]
    rows: int
    result: Node
    updates: dict[Node, Node]  # the next value of each piece of state that changes

    @functools.cached_property
    def structure(self) -> tuple[Any, ...]:
        updates = tuple((old.number, new.number) for old, new in self.updates.items())
        return tuple(self.graph.nodes), self.rows, self.result.number, updates

    def same_constants(self, other: Recording) -> bool:
        pairs = zip(self.graph.constants, other.graph.constants)
        return all(a is b or np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def record(step: Step, state: Sequence[Any], data: Sequence[Any], rows: int) -> Recording:
    """Run `step` on placeholders for `state` and for `rows` rows of each array in `data`."""
    recorder = Recorder()
    graph = recorder.graph

    def leaf(op: str, position: int, shape: Shape, dtype: DType) -> Placeholder:
        return Placeholder(recorder, graph.leaf(op, shape, dtype, position), shape)

    old = [leaf("state", i, array.shape, array.dtype) for i, array in enumerate(state)]
    is_whole_set = rows == len(data[0])  # then it is the same at every step
    batch = [
        Placeholder(recorder, graph.array(array), array.shape)
        if is_whole_set
        else leaf("data", i, (rows, *array.shape[1:]), array.dtype)
        for i, array in enumerate(data)
    ]
    refusals: list[str] = []
    try:
        with setting(_REFUSALS, refusals):
            result, new = step(list(old), list(batch))
        if refusals:
            raise NotCompilable(refusals[0])
        total = recorder.output(result, (), np.dtype(np.float64))
        updates = {
            before.use.node: recorder.output(after, before.shape, storage(before.dtype))
            for before, after in zip(old, new, strict=True)
            if after is not before
        }
    except NotCompilable:
        raise
    except Exception as error:  # code that works on arrays can fail on a placeholder in any way
        raise NotCompilable(
            f"it needs real arrays ({type(error).__name__}: {error}); write it with NumPy calls"
        ) from error
    fed = [] if is_whole_set else [x.use.node for x in batch]
    return Recording(graph, [x.use.node for x in old], fed, rows, total, updates)
