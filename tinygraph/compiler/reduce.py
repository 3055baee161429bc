"""Sums, extremes and matrix products: a tile of results stays in registers while we loop.

Large products go to SciPy's BLAS instead, which blocks for the caches and uses every core.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable

from tinygraph.compiler.fuse import Kernel
from tinygraph.compiler.graph import Node, storage
from tinygraph.compiler.kernels import Coordinates, Emitter, coordinates_in, write_members
from tinygraph.compiler.llvm import Position, Vector, element_type
from tinygraph.compiler.memory import best_axis, lanes_for
from tinygraph.compiler.vecmath import ELEMENTWISE

_COMBINE = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}
_IN_FLIGHT = 8  # independent sums that it takes to keep the multiply-add units busy
_UNROLLED = 40  # a reduction with no more terms than this has no loop


class ReductionWriter:
    """Writes one reduction. The vectors run along either a kept axis or a reduced one.

    Along a kept axis, each lane is a result of its own. Along a reduced axis, each result takes
    a whole vector, and the lanes are folded together at the end.
    """

    def __init__(self, emitter: Emitter, kernel: Kernel, node: Node) -> None:
        self.emitter, self.kernel, self.node = emitter, kernel, node
        self.lengths, width = node.shape + node.reduced, emitter.width
        self.combine, self.neutral = ELEMENTWISE[_COMBINE[node.op][0]], _COMBINE[node.op][1]
        self.element, self.out = element_type(storage(node.dtype)), best_axis(node.shape, width)
        self.out_lanes = lanes_for(node.shape[self.out], width) if node.shape else 1
        self.reduced = range(len(node.shape), len(self.lengths))
        self.along = min([self.out] * bool(node.shape) + [*self.reduced], key=self._cost)
        self.lanes = lanes_for(self.lengths[self.along], width)
        self.folds = self.along in self.reduced

    def _cost(self, along: int) -> float:
        """Roughly the instructions for each term, with the vectors along this axis."""
        lanes = lanes_for(self.lengths[along], self.emitter.width)
        uses = [use for use in self.node.operands if along in use.axes]
        strided = sum(not self.emitter.is_contiguous(use, along) for use in uses)
        vectors = math.ceil(self.lengths[along] / lanes) / self.lengths[along]
        folding = 0 if along == self.out else 3 / math.prod(self.node.reduced)
        return vectors * (1 + 2 * lanes * strided) + folding

    def _tile(self, row_axis: int) -> dict[int, int]:
        """How many vectors by how many rows of results to hold at once."""
        if not self.node.shape:
            return {}
        vectors = math.ceil(self.lengths[self.out] / self.out_lanes)
        rows = self.lengths[row_axis] if row_axis >= 0 else 1
        each = min(self.out_lanes, self.lengths[self.out]) if self.folds else 1

        def cycles(tile: tuple[int, int]) -> float:
            """The time for one term. Arithmetic, loads or latency limits each tile."""
            total = 0.0
            for across, m in _pieces(vectors, tile[0]):
                for down, n in _pieces(rows, tile[1]):
                    sums, loads = across * each * down, across * each + down
                    code_size = sums / 8 if m * n else 0
                    total += m * n * (max(sums, loads, _IN_FLIGHT) + loads / 4) + code_size
            return total

        room = self.emitter.registers * 3 // 4
        tiles = [(a, d) for a in range(1, min(vectors, 8) + 1) for d in range(1, min(rows, 8) + 1)]
        fitting = [(a, d) for a, d in tiles if a * d * each <= room] or [(1, 1)]
        return dict(zip((self.out, row_axis), min(fitting, key=cycles)))

    def write(self) -> None:
        others = [axis for axis in range(len(self.node.shape)) if axis != self.out]
        tile = self._tile(others[-1] if others else -1)
        order = others[:-1] + [self.out] * bool(self.node.shape) + others[-1:]
        kept = {axis: self.lengths[axis] for axis in order}

        for positions in self.emitter.writer.tiles(kept, tile, {self.out: self.out_lanes}):
            targets = list(coordinates_in(positions))
            groups = [self._lanes_of(index) for index in targets]
            totals = iter(self._accumulate([index for group in groups for index in group]))
            for index, group in zip(targets, groups):
                parts = [next(totals) for _ in group]
                value = _folded(parts, self.out_lanes, self.combine) if self.folds else parts[0]
                known = {self.node: value}
                write_members(self.emitter, self.kernel, index, self.out, self.out_lanes, known)

    def _lanes_of(self, index: Coordinates) -> list[Coordinates]:
        """The results in one vector that each need a running total of their own."""
        if not (self.folds and index):
            return [index]
        first = index[self.out]
        lanes = range(self._valid(self.out, first, self.out_lanes))
        return [{**index, self.out: first.plus(lane)} for lane in lanes]

    def _valid(self, axis: int, first: Position, lanes: int) -> int:
        """How many lanes from `first` on are inside the axis. In a loop, all of them are."""
        return lanes if first.counter else min(lanes, self.lengths[axis] - first.offset)

    def _accumulate(self, targets: list[Coordinates]) -> list[Vector]:
        """Loop over the reduced axes, and give the total of each result."""
        writer = self.emitter.writer
        order = sorted(self.reduced, key=lambda axis: axis == self.along)
        inner, step = order[-1], self.lanes if self.folds else 1
        terms = math.ceil(self.lengths[inner] / step)
        # With few results, several partial totals for each keep the additions independent.
        partials = max(1, min(terms // 2, _IN_FLIGHT // len(targets)))
        unrolled = terms if terms * len(targets) <= _UNROLLED else partials
        neutral = writer.constant(self.neutral, self.element, self.lanes)
        slots = [writer.stack_slot(neutral.type) for _ in range(len(targets) * partials)]

        def load(slot: str) -> Vector:
            name = writer.fresh(f"load {neutral.type}, ptr {slot}")
            return Vector(writer, name, self.element, self.lanes)

        for slot in slots:
            neutral.store(slot)
        lengths = {axis: self.lengths[axis] for axis in order}
        for positions in writer.tiles(lengths, {inner: unrolled}, {inner: step}):
            totals: dict[str, Vector] = {}
            for i, at in enumerate(coordinates_in(positions)):
                valid = self._valid(inner, at[inner], step)
                for index, slot in zip(targets, slots[i % partials :: partials]):
                    before = totals.get(slot) or load(slot)
                    totals[slot] = self.combine(before, self._term({**index, **at}))
                    if valid < step:  # leave out the padding, which may hold any number
                        picks = [k if k < valid else step + k for k in range(step)]
                        totals[slot] = totals[slot].shuffle(picks, before)
            for slot, total in totals.items():
                total.store(slot)
        rows = (slots[i : i + partials] for i in range(0, len(slots), partials))
        return [_pairwise(list(map(load, row)), self.combine) for row in rows]

    def _term(self, at: Coordinates) -> Vector:
        factors = [self.emitter.read(use, at, self.along, self.lanes) for use in self.node.operands]
        return functools.reduce(ELEMENTWISE["multiply"], factors)


def _pieces(count: int, size: int) -> list[tuple[int, int]]:
    """The size and number of the whole tiles, and of the one that takes the rest."""
    return [(size, count // size), (count % size, count % size > 0)]


def _pairwise(values: list[Vector], combine: Callable[..., Vector]) -> Vector:
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(_pairwise(values[:half], combine), _pairwise(values[half:], combine))


def _folded(vectors: list[Vector], lanes: int, combine: Callable[..., Vector]) -> Vector:
    """One vector of `lanes` lanes, whose lane i is all the lanes of vectors[i] combined.

    Each round halves the run of lanes that a result takes, and packs two vectors into one.
    """
    run = vectors[0].lanes
    while run > 1 or len(vectors) > 1:
        if len(vectors) == 1:
            pairs, count = [(vectors[0], vectors[0])], vectors[0].lanes
        else:
            pairs = list(zip(vectors[::2], [*vectors[1::2], vectors[-1]]))
            count = 2 * vectors[0].lanes
        if run == 1:
            vectors = [a.shuffle(range(count), b) for a, b in pairs]
            continue
        run //= 2
        low = [i for i in range(count) if i // run % 2 == 0]
        high = [i + run for i in low]
        vectors = [combine(a.shuffle(low, b), a.shuffle(high, b)) for a, b in pairs]
    (result,) = vectors
    return result.resized(lanes)


@functools.cache
def _blas_address(name: str) -> int:
    """Where a BLAS routine is in memory. SciPy exports each to Cython in a capsule."""
    from scipy.linalg import cython_blas

    capsule = ctypes.py_object(cython_blas.__pyx_capi__[name])
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    label = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label))


def write_gemm(emitter: Emitter, kernel: Kernel, product: Node) -> None:
    """C = A·B, or C −= scalar·A·B. BLAS is column-major, so C's contiguous axis is its rows."""
    writer, buffers, node = emitter.writer, emitter.buffers, kernel.root
    element, rows = element_type(buffers[node].dtype), buffers[node].axis
    a, b = sorted(product.operands, key=lambda use: rows not in use.axes)
    (inner,) = product.reduced

    def by_reference(type: str, value: object) -> str:
        slot = writer.stack_slot(type)
        writer.emit(f"store {type} {value}, ptr {slot}")
        return slot

    def matrix(x: Node) -> list[str]:
        return [emitter.start(x), by_reference("i32", max(buffers[x].strides))]

    updates = node is not product
    alpha = -emitter.read(kernel.uses()[1], {}) if updates else writer.constant(1, element, 1)
    is_untransposed = emitter.is_contiguous(a, rows), emitter.is_contiguous(b, 2)
    arguments = [by_reference("i8", ord("N" if plain else "T")) for plain in is_untransposed]
    arguments += [by_reference("i32", n) for n in (node.shape[rows], node.shape[1 - rows], inner)]
    arguments += [by_reference(alpha.type, alpha.name), *matrix(a.node), *matrix(b.node)]
    arguments += [by_reference(element, float(updates)), *matrix(node)]
    address = _blas_address("sgemm" if element == "float" else "dgemm")
    gemm = writer.value(f"inttoptr i64 {address} to ptr")
    writer.emit(f"call void {gemm}({', '.join(f'ptr {argument}' for argument in arguments)})")
