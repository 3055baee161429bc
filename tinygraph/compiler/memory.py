"""Where each array lives, and which of its axes runs along the vector lanes."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinygraph.compiler.fuse import Kernel
from tinygraph.compiler.graph import DType, LoweredStep, Node, storage
from tinygraph.core.operand import Shape

ALIGNMENT = 64
# Small arrays go on the stack, for LLVM to keep in registers.
_STACK_EACH, _STACK_TOTAL = 256, 2**15


def lanes_for(length: int, width: int) -> int:
    """The lanes of the vectors along an axis: the full width, or fewer for a short axis."""
    return min(width, 1 << (length - 1).bit_length())


def best_axis(shape: Shape, width: int) -> int:
    """The axis that wastes fewest lanes on padding; the last, if several fill 80% of them.

    It depends on lengths alone, so arrays that meet in an operation nearly always agree.
    """
    filled = [min(0.8, length / (math.ceil(length / width) * width)) for length in shape]
    return max(range(len(shape)), key=lambda axis: (filled[axis], axis), default=-1)


class Buffer(NamedTuple):
    """An array, contiguous along `axis` and padded there to whole vectors."""

    shape: Shape
    dtype: DType
    axis: int
    strides: Shape  # in elements
    size: int  # in bytes
    region: str = "stack"  # or "state", "constants", "scratch"
    offset: int = 0

    @classmethod
    def laid_out(cls, node: Node, axis: int, width: int) -> Buffer:
        strides, count = [1] * len(node.shape), 1
        if node.shape:
            lanes = lanes_for(node.shape[axis], width)
            count = math.ceil(node.shape[axis] / lanes) * lanes
        for other in reversed(range(len(node.shape))):
            if other != axis:
                strides[other], count = count, count * node.shape[other]
        dtype = storage(node.dtype)
        return cls(node.shape, dtype, axis, tuple(strides), count * dtype.itemsize)

    def view(self, region: NDArray[np.uint8]) -> NDArray[Any]:
        """The array, as NumPy sees it inside its region's bytes."""
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, region, self.offset, strides)

    def offsets(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where the elements at these positions of the flattened array are."""
        indices = np.unravel_index(positions, self.shape or (1,))
        return np.asarray(np.dot(self.strides or (0,), indices))


class MemoryPlan:
    """A buffer for every node that is stored, and the size of each region."""

    def __init__(self, lowered: LoweredStep, kernels: list[Kernel], width: int) -> None:
        self.width = width
        self.buffers: dict[Node, Buffer] = {}
        self.sizes: dict[str, int] = defaultdict(int)
        self._free: dict[int, list[int]] = defaultdict(list)  # offsets in scratch, by size

        last_reader = {use.node: kernel for kernel in kernels for use in kernel.uses()}
        for node in lowered.state:
            self.buffers[node] = self._placed(self._on_best_axis(node), "state")
        for node in last_reader:
            if node.op == "constant":
                self.buffers[node] = self._placed(self._on_best_axis(node), "constants")
            elif node.op == "data" and lowered.rows == 1:
                self.buffers[node] = self._temporary(self._on_best_axis(node))
            elif node.op == "data":
                self.buffers[node] = self._placed(self._on_best_axis(node), "scratch")

        for kernel in kernels:
            axis = best_axis(kernel.root.shape, width)
            for node in kernel.stored:
                if node in kernel.overwrites:
                    self.buffers[node] = self.buffers[kernel.overwrites[node]]
                else:
                    own_axis = kernel.members[node].index(axis) if node.shape else -1
                    self.buffers[node] = self._temporary(Buffer.laid_out(node, own_axis, width))
            for node in dict.fromkeys(use.node for use in kernel.uses()):
                is_done = last_reader[node] is kernel and node is not lowered.result
                if is_done and node.operands and self.buffers[node].region == "scratch":
                    self._free[self.buffers[node].size].append(self.buffers[node].offset)

    def _on_best_axis(self, node: Node) -> Buffer:
        return Buffer.laid_out(node, best_axis(node.shape, self.width), self.width)

    def _placed(self, buffer: Buffer, region: str) -> Buffer:
        offset = self.sizes[region]
        self.sizes[region] += math.ceil(buffer.size / ALIGNMENT) * ALIGNMENT
        return buffer._replace(region=region, offset=offset)

    def _temporary(self, buffer: Buffer) -> Buffer:
        if buffer.size <= _STACK_EACH and self.sizes["stack"] < _STACK_TOTAL:
            return self._placed(buffer, "stack")
        if self._free[buffer.size]:
            return buffer._replace(region="scratch", offset=self._free[buffer.size].pop())
        return self._placed(buffer, "scratch")


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    """`size` zero bytes that start on a cache line."""
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]
