"""Grouping nodes into kernels, so that a chain of elementwise ops is one pass over memory."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TypeAlias

from tinygraph.compiler.graph import LEAVES, REDUCTIONS, Axes, LoweredStep, Node, Use

_CHEAP = ("add", "subtract", "multiply", "negative", "copy")
_BLAS_TERMS, _BLAS_SIDE = 2**22, 32  # under these, our own product is the faster


class Kernel:
    """One loop nest, over the axes of its root: a move, or a reduction and elementwise nodes."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.members = {root: _in_order(root)}  # each node, last to first, and its axes in the loop
        self.stored = [root]  # the members that other kernels need
        self.overwrites: dict[Node, Node] = {}  # member -> the state it replaces

    @property
    def reduction(self) -> Node | None:
        first = next(reversed(self.members))
        return first if first.op in REDUCTIONS else None

    @property
    def cost(self) -> int:
        """Roughly the instructions that its elementwise nodes take for each vector."""
        return sum(1 if node.op in _CHEAP else 6 for node in self.members if node.is_elementwise)

    def uses(self) -> list[Use]:
        """Everything that it reads from memory."""
        every = (
            use.through(axes) if node.is_elementwise else use
            for node, axes in self.members.items()
            for use in node.operands
        )
        return [use for use in every if use.node not in self.members]


def suits_blas(node: Node) -> bool:
    """Whether a reduction is a matrix product large enough for BLAS and its threads."""
    sides, axes = node.shape + node.reduced, sorted(sorted(use.axes) for use in node.operands)
    if len(node.reduced) != 1 or axes != [[0, 2], [1, 2]]:
        return False
    return math.prod(sides) >= _BLAS_TERMS and min(sides) >= _BLAS_SIDE and max(sides) < 2**30


def _in_order(node: Node) -> Axes:
    return tuple(range(len(node.shape)))


Readers: TypeAlias = dict[Node, list[tuple[Kernel, Axes]]]  # who reads each node, and how


def fuse(lowered: LoweredStep) -> list[Kernel]:
    """The kernels in running order. Nodes that no result needs are left out."""
    kernel_of, readers = _group(lowered)
    kernels = sorted(set(kernel_of.values()), key=lambda kernel: kernel.root.number)
    for old, new in lowered.updates.items():
        if _can_overwrite(kernel_of[new], new, readers[old]):
            kernel_of[new].overwrites[new] = old
        else:  # keep the new value aside, and copy it over at the end
            copy = Node("copy", new.shape, new.dtype, (Use(new, _in_order(new)),), (), None, -1)
            kernels.append(Kernel(copy))
            kernels[-1].overwrites[copy] = old

    for product in [node for node in kernel_of if node.op in REDUCTIONS]:
        (reader, axes), *others = dict.fromkeys(readers[product])
        if not others and axes == _in_order(product) and _can_fuse_product(reader, product):
            reader.members[product] = axes
            kernels.remove(kernel_of[product])
    return kernels


def _group(lowered: LoweredStep) -> tuple[dict[Node, Kernel], Readers]:
    """Last to first, a node joins the first kernel that reads it, unless that repeats work."""
    results = {lowered.result, *lowered.updates.values()}
    readers: Readers = defaultdict(list)
    kernel_of: dict[Node, Kernel] = {}
    for node in reversed(lowered.graph.nodes.values()):
        if node.op in LEAVES or not (node in readers or node in results):
            continue
        kernel = min((k for k, _ in readers[node]), key=lambda k: k.root.number, default=None)
        ways = {axes for reader, axes in readers[node] if reader is kernel}
        fusible = kernel is not None and node.is_elementwise and kernel.root.is_elementwise
        if kernel and fusible and len(ways) == 1 and len(node.shape) == len(kernel.root.shape):
            kernel.members[node] = ways.pop()
            if node in results or any(reader is not kernel for reader, _ in readers[node]):
                kernel.stored.append(node)
        else:
            kernel = Kernel(node)
        kernel_of[node] = kernel
        for use in node.operands:
            axes = use.through(kernel.members[node]).axes if node.is_elementwise else use.axes
            readers[use.node].append((kernel, axes))
    return kernel_of, readers


def _can_overwrite(kernel: Kernel, new: Node, readers_of_old: list[tuple[Kernel, Axes]]) -> bool:
    """Whether state can be updated in place, because nothing reads its old value later."""
    still_needed = any(
        reader.root.number > kernel.root.number or (reader is kernel and axes != _in_order(new))
        for reader, axes in readers_of_old
    )
    has_same_layout = kernel.members[new] == _in_order(new)
    return has_same_layout and not still_needed and new not in kernel.overwrites


def _can_fuse_product(kernel: Kernel, product: Node) -> bool:
    """Whether an update can take a product's results straight from the registers, or from BLAS."""
    if not kernel.overwrites or kernel.reduction or kernel.root.shape != product.shape:
        return False
    if any(use.node.op == "state" for use in product.operands):  # it may be overwritten by then
        return False
    if not suits_blas(product):
        # The update's code is repeated for each vector of a tile, so it must be short.
        return kernel.cost <= 8 and math.prod(product.shape) >= 2**10
    # All that BLAS can add is `state -= scalar * product`.
    if [node.op for node in kernel.members] != ["subtract", "multiply"] or len(kernel.stored) > 1:
        return False
    subtraction, scaling = kernel.members
    expected = Use(kernel.overwrites[subtraction], (0, 1)), Use(scaling, (0, 1))
    return subtraction.operands == expected and not scaling.operands[0].axes
