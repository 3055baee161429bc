"""Code that reads and writes buffers a vector at a time, for elementwise kernels and moves."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tinygraph.compiler.fuse import Kernel
from tinygraph.compiler.graph import Node, Use, storage
from tinygraph.compiler.llvm import Position, Vector, Writer, element_type
from tinygraph.compiler.memory import Buffer, MemoryPlan, best_axis, lanes_for
from tinygraph.compiler.vecmath import ELEMENTWISE

Coordinates: TypeAlias = dict[int, Position]  # a position on each axis of a loop nest
Vectors: TypeAlias = dict[Node, Vector]


def coordinates_in(tile: dict[int, list[Position]]) -> Iterator[Coordinates]:
    return (dict(zip(tile, positions)) for positions in itertools.product(*tile.values()))


class Emitter:
    """Writes the loads and stores of a function, given where each node's buffer is."""

    def __init__(self, plan: MemoryPlan, registers: int) -> None:
        self.writer, self.plan, self.registers = Writer(), plan, registers
        self.buffers, self.width = plan.buffers, plan.width
        self.tables: list[NDArray[np.int64]] = []  # of offsets, for `move`
        self._stack: dict[Buffer, str] = {}

    def start(self, node: Node) -> str:
        """A pointer to the first element of a node's buffer."""
        buffer = self.buffers[node]
        if buffer.region != "stack" and buffer not in self._stack:
            return self.writer.offset(f"%{buffer.region}", "i8", buffer.offset)
        if buffer not in self._stack:
            self._stack[buffer] = self.writer.stack_slot(f"[{buffer.size} x i8]")
        return self._stack[buffer]

    @contextmanager
    def on_stack(self, nodes: list[Node]) -> Iterator[None]:
        """Keep these nodes on the stack, and so perhaps in registers, inside a `with` block."""
        addresses = [self.start(node) for node in nodes]
        for node, address in zip(nodes, addresses):
            buffer = self.buffers[node]
            self._stack[buffer] = self.writer.stack_slot(f"[{buffer.size} x i8]")
            self._copy(buffer, address, self._stack[buffer])
        yield
        for node, address in zip(nodes, addresses):
            self._copy(self.buffers[node], self.start(node), address)

    def _copy(self, buffer: Buffer, source: str, target: str) -> None:
        element = element_type(buffer.dtype)
        lanes = lanes_for(buffer.shape[buffer.axis], self.width) if buffer.shape else 1
        for at in range(0, buffer.size // buffer.dtype.itemsize, lanes):
            value = self.writer.load(self.writer.offset(source, element, at), element, lanes)
            value.store(self.writer.offset(target, element, at))

    def pointer(self, use: Use, index: Coordinates) -> str:
        buffer, pointer, known = self.buffers[use.node], self.start(use.node), 0
        element = element_type(buffer.dtype)
        for axis, stride in zip(use.axes, buffer.strides):
            counter, offset = index[axis]
            known += offset * stride
            if counter:
                pointer = self.writer.offset(pointer, f"[{stride} x {element}]", counter)
        return self.writer.offset(pointer, element, known)

    def is_contiguous(self, use: Use, along: int) -> bool:
        return use.axes.index(along) == self.buffers[use.node].axis

    def read(self, use: Use, index: Coordinates, along: int = -1, lanes: int = 1) -> Vector:
        """`lanes` elements from `index` on, along one axis of the loop."""
        node, writer, element = use.node, self.writer, element_type(storage(use.node.dtype))
        if node.op == "literal":
            return writer.constant(float.fromhex(node.detail), element, lanes)
        if along not in use.axes:
            return writer.load(self.pointer(use, index), element, 1).shuffle([0] * lanes)
        if self.is_contiguous(use, along):
            return writer.load(self.pointer(use, index), element, lanes)

        # The elements are apart in memory, so load each. Lanes past the end repeat the last.
        last, (counter, offset) = node.shape[use.axes.index(along)] - 1, index[along]
        result = writer.constant(0, element, lanes)
        for lane in range(lanes):
            at = Position(counter, offset + lane if counter else min(offset + lane, last))
            value = writer.value(f"load {element}, ptr {self.pointer(use, {**index, along: at})}")
            result = result.result(f"insertelement {result.typed}, {element} {value}, i32 {lane}")
        return result


def write_elementwise(emitter: Emitter, kernel: Kernel) -> None:
    shape, width = kernel.root.shape, emitter.width
    along = best_axis(shape, width)
    lanes = lanes_for(shape[along], width) if shape else 1
    lengths = {axis: shape[axis] for axis in sorted(range(len(shape)), key=lambda a: a == along)}

    # Unrolling saves the loop's overhead. In a long body that gains little, and slows compiling.
    budget = max(2, 32 // kernel.cost)
    tile = {}
    for axis in reversed(lengths):
        count = math.ceil(shape[axis] / lanes) if axis == along else shape[axis]
        tile[axis] = count if count <= budget else min(4, max(1, budget // 2))
        budget = budget // count

    for positions in emitter.writer.tiles(lengths, tile, {along: lanes}):
        for index in coordinates_in(positions):
            write_members(emitter, kernel, index, along, lanes, {})


def write_members(
    emitter: Emitter, kernel: Kernel, at: Coordinates, along: int, lanes: int, values: Vectors
) -> None:
    """Compute a vector of each member that `values` lacks, and store those needed later."""
    for node, axes in reversed(kernel.members.items()):
        if node not in values:
            operands = [
                values.get(use.node) or emitter.read(use.through(axes), at, along, lanes)
                for use in node.operands
            ]
            values[node] = ELEMENTWISE[node.op](*operands).to(element_type(storage(node.dtype)))
    for node in kernel.stored:
        values[node].store(emitter.pointer(Use(node, kernel.members[node]), at))


def write_move(emitter: Emitter, node: Node) -> None:
    """Indexing, reshaping and joining: an element at a time, by tables of offsets."""
    writer, buffer = emitter.writer, emitter.buffers[node]
    element = element_type(buffer.dtype)
    zeroed = ("ptr", emitter.start(node)), ("i8", "0"), ("i64", str(buffer.size)), ("i1", "false")
    writer.call("void", "llvm.memset.p0.i64", *zeroed)
    for use, table in zip(node.operands, node.detail):
        targets, sources = np.frombuffer(table, np.int64).reshape(2, -1)
        source = emitter.buffers.get(use.node)  # a literal has none
        offsets = buffer.offsets(targets), source.offsets(sources) if source else sources
        is_repeated = len(np.unique(targets)) < len(targets)
        for target, origin in _pairs_of(emitter, np.column_stack(offsets)):
            pointer = writer.offset(emitter.start(node), element, target)
            if source:
                address = writer.offset(emitter.start(use.node), element, origin)
                value = writer.load(address, element, 1)
            else:
                value = emitter.read(use, {})
            (writer.load(pointer, element, 1) + value if is_repeated else value).store(pointer)
            writer.end_reuse()


def _pairs_of(emitter: Emitter, pairs: NDArray[np.int64]) -> Iterator[list[int] | list[str]]:
    """Each pair of offsets: as numbers if they are few, and otherwise from a table in a loop."""
    if len(pairs) <= 8:
        yield from pairs.tolist()
        return
    writer, first = emitter.writer, sum(table.size for table in emitter.tables)
    emitter.tables.append(pairs.ravel())
    with writer.loop(pairs.size, 2) as (counter, _):
        row = writer.offset(writer.offset("%tables", "i64", first), "i64", str(counter))
        yield [writer.value(f"load i64, ptr {writer.offset(row, 'i64', i)}") for i in (0, 1)]
