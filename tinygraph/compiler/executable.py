"""One lowered step as a native function that loops over batches, cached by its structure."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np

from tinygraph.compiler import machine
from tinygraph.compiler.fuse import fuse, suits_blas
from tinygraph.compiler.graph import LoweredStep, Node, Use
from tinygraph.compiler.kernels import Emitter, coordinates_in, write_elementwise, write_move
from tinygraph.compiler.llvm import Position, element_type
from tinygraph.compiler.memory import ALIGNMENT, Buffer, MemoryPlan, aligned_zeros, lanes_for
from tinygraph.compiler.reduce import ReductionWriter, write_gemm
from tinygraph.core.limits import check_fits_in_memory

# Adds the results of `count` steps to `total`. `rows` lists the rows of each batch in turn.
SIGNATURE = (
    "double @run(ptr noalias %state, ptr noalias %scratch, ptr noalias %constants, "
    "ptr noalias %tables, ptr noalias %data, ptr noalias %rows, i64 %count, double %total)"
)
_MOST_CACHED = 128
_ROWS_AHEAD = 8  # how early a shuffled row is prefetched
_PREFETCH_HINT = ("i32", "0"), ("i32", "3"), ("i32", "1")  # for reading, all cache levels, data


def write_step(lowered: LoweredStep, target: machine.Target) -> Emitter:
    """The LLVM function for a step, with the plan of its memory."""
    kernels = fuse(lowered)
    itemsize = max((node.dtype.itemsize for node in lowered.state), default=8)
    plan = MemoryPlan(lowered, kernels, target.vector_bytes // itemsize)
    emitter = Emitter(plan, target.registers)
    writer = emitter.writer
    total = writer.stack_slot("double")
    writer.emit(f"store double %total, ptr {total}")
    end = writer.value(f"mul i64 %count, {lowered.rows}")

    vectors = sum(math.ceil(plan.buffers[x].size / target.vector_bytes) for x in lowered.updates)
    in_registers = list(lowered.updates) if vectors <= target.registers // 2 else []

    with emitter.on_stack(in_registers), writer.loop(end, lowered.rows) as first:
        if lowered.data:
            _write_gather(emitter, lowered, first, end)
        for kernel in kernels:
            writer.end_reuse()
            if kernel.reduction and suits_blas(kernel.reduction):
                write_gemm(emitter, kernel, kernel.reduction)
            elif kernel.reduction:
                ReductionWriter(emitter, kernel, kernel.reduction).write()
            elif kernel.root.op == "move":
                write_move(emitter, kernel.root)
            else:
                write_elementwise(emitter, kernel)
        writer.end_reuse()
        result = emitter.read(Use(lowered.result, ()), {})
        (writer.load(total, "double", 1) + result).store(total)
    writer.emit(f"ret double {writer.value(f'load double, ptr {total}')}")
    return emitter


def _write_gather(emitter: Emitter, lowered: LoweredStep, first: Position, end: str) -> None:
    """Copy the batch's rows out of the caller's arrays."""
    writer = emitter.writer

    def row_at(position: str) -> str:
        return writer.value(f"load i64, ptr {writer.offset('%rows', 'i64', position)}")

    for positions in writer.tiles({0: lowered.rows}, {}, {}):
        (in_batch,) = positions[0]
        position = writer.value(f"add i64 {first.counter}, {in_batch.counter or in_batch.offset}")
        ahead = writer.value(f"add i64 {position}, {_ROWS_AHEAD}")
        exists = writer.value(f"icmp ult i64 {ahead}, {end}")
        ahead = writer.value(f"select i1 {exists}, i64 {ahead}, i64 {position}")
        row, later_row = row_at(position), row_at(ahead)
        for node in lowered.data:
            if node not in emitter.buffers:
                continue
            array = writer.value(f"load ptr, ptr {writer.offset('%data', 'ptr', node.detail)}")
            size = math.prod(node.shape) // lowered.rows * node.dtype.itemsize
            later = writer.offset(array, f"[{size} x i8]", later_row)
            for line in range(0, min(size, 8 * ALIGNMENT), ALIGNMENT):
                address = writer.offset(later, "i8", line)
                writer.call("void", "llvm.prefetch.p0", ("ptr", address), *_PREFETCH_HINT)
            known = {0: in_batch} if lowered.rows > 1 else {}
            _write_row_copy(emitter, node, writer.offset(array, f"[{size} x i8]", row), known)


def _write_row_copy(emitter: Emitter, node: Node, source: str, known: dict[int, Position]) -> None:
    """Copy one row, by vectors if the buffer has the same layout. Never read past its end."""
    writer, shape, element = emitter.writer, node.shape, element_type(node.dtype)
    lengths = {axis: length for axis, length in enumerate(shape) if axis not in known}
    last = len(shape) - 1
    same_layout = last in lengths and emitter.buffers[node].axis == last
    lanes = lanes_for(shape[last], emitter.width) if same_layout else 1
    for positions in writer.tiles(lengths, {last: 8}, {last: lanes}):
        for index in coordinates_in(positions):
            pointer, valid = source, lanes
            for axis, (counter, offset) in index.items():
                slab = f"[{math.prod(shape[axis + 1 :])} x {element}]"
                pointer = writer.offset(writer.offset(pointer, slab, counter or 0), slab, offset)
                valid = lanes if counter else min(lanes, shape[axis] - offset)
            padded = writer.load(pointer, element, valid).resized(lanes)
            padded.store(emitter.pointer(Use(node, tuple(range(len(shape)))), {**known, **index}))


class CompiledStep:
    """The machine code and memory layout, which steps of the same structure share."""

    def __init__(self, lowered: LoweredStep, target: machine.Target) -> None:
        emitter = write_step(lowered, target)
        buffers, self.sizes = emitter.buffers, emitter.plan.sizes
        check_fits_in_memory("One step", sum(self.sizes.values()), "Use a smaller batch_size.")
        self.state: list[Buffer] = [buffers[node] for node in lowered.state]
        self.constants = {node.detail: buffers[node] for node in buffers if node.op == "constant"}
        self.tables = np.concatenate([*emitter.tables, np.empty(0, np.int64)])
        self.function = machine.load(emitter.writer.module(SIGNATURE, machine.ATTRIBUTES), target)


_cache: OrderedDict[Hashable, CompiledStep] = OrderedDict()
_cache_lock = threading.Lock()


def _compiled(lowered: LoweredStep) -> CompiledStep:
    key = lowered.structure, machine.host()
    with _cache_lock:
        code = _cache.pop(key, None)
    code = code or CompiledStep(lowered, machine.host())
    with _cache_lock:
        _cache[key] = code
        while len(_cache) > _MOST_CACHED:
            _cache.popitem(last=False)
    return code


class Executable:
    """A compiled step, with working memory and constants of its own."""

    def __init__(self, lowered: LoweredStep) -> None:
        self.structure, self.code = lowered.structure, _compiled(lowered)
        self.scratch = aligned_zeros(self.code.sizes["scratch"])
        self.constants = aligned_zeros(self.code.sizes["constants"])
        self.load_constants(lowered)

    def load_constants(self, lowered: LoweredStep) -> None:
        for position, buffer in self.code.constants.items():
            values = lowered.graph.constants[position]
            buffer.view(self.constants)[...] = values.reshape(buffer.shape)

    def addresses(self) -> list[int]:
        regions = self.scratch, self.constants, self.code.tables
        return [self.code.function.address, *(region.ctypes.data for region in regions)]
