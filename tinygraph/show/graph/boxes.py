"""A computation graph read into boxes: one for each tensor, or for a collapsed module call."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tinygraph.backward import ancestors
from tinygraph.show.numerals import as_typed
from tinygraph.tensor import Tensor, unwrap, wrap

_LARGEST_COMPARED = 10_000  # elements, in plain arrays that are drawn once if they are equal


@dataclass(eq=False)
class Box:
    tensor: Tensor
    operands: list[Box | float] = field(default_factory=list)  # a plain number gets no box
    module: str | None = None  # the label of the call that is collapsed into this box,
    size: int = 1  # and how many tensors that call made
    fault: str | None = None  # what went wrong first here

    @property
    def sources(self) -> list[Box]:
        return [operand for operand in self.operands if isinstance(operand, Box)]


class Frame(NamedTuple):
    """The results whose serials are above `after` and at most `last`: a module call or a step."""

    label: str
    after: int
    last: int
    repeats: int = 1


def module_calls(nodes: list[Tensor]) -> list[Frame]:
    """Each call comes before the calls that contain it."""
    return [Frame(label, after, node.serial) for node in nodes for label, after in node.blocks]


class Graph:
    """The tensors that a result came from, each after its inputs."""

    def __init__(self, root: Tensor) -> None:
        self.nodes = ancestors(root)
        self.calls = module_calls([node for node in self.nodes if node.inputs])
        self.faults = dict(_gradient_faults(self.nodes)) | dict(_value_faults(self.nodes))

    def innermost_calls(self) -> set[Frame]:
        previous_ends = [-1, *(call.last for call in self.calls)]
        return {call for call, end in zip(self.calls, previous_ends) if end <= call.after}

    def boxes(self, is_collapsed: Callable[[Frame], bool]) -> tuple[list[Box], list[Frame]]:
        """The boxes, each after its operands, and the module calls that are left open."""
        results = [node for node in self.nodes if node.inputs]
        serials = [node.serial for node in results]
        collapsed: dict[int, Frame] = {}
        open_calls = []
        covered_above = np.inf
        for call in reversed(self.calls):  # outermost first
            if call.last > covered_above:
                continue
            if is_collapsed(call):
                collapsed[call.last], covered_above = call, call.after
            else:
                open_calls.append(call)

        groups, end = [], len(results)
        while end:
            ending = collapsed.get(serials[end - 1])
            start = bisect.bisect_right(serials, ending.after) if ending else end - 1
            groups.append((results[start:end], ending and ending.label))
            end = start
        return self._linked(groups[::-1] or [(self.nodes, None)]), open_calls

    def _linked(self, groups: list[tuple[list[Tensor], str | None]]) -> list[Box]:
        boxes: list[Box] = []
        box_of: dict[Any, Box] = {}

        def operand(x: Any) -> Box | float:
            if not isinstance(x, Tensor) and np.ndim(x) == 0:
                return as_typed(x)
            key = _identity(x)
            if key not in box_of:
                tensor = x if isinstance(x, Tensor) else wrap(x)
                box_of[key] = Box(tensor, fault=self.faults.get(tensor) or _given_fault(tensor))
                boxes.append(box_of[key])
            return box_of[key]

        for members, module in groups:
            box = Box(members[-1], module=module, size=len(members))
            box_of.update({id(member): box for member in members})
            box.operands = [operand(x) for member in members for x in member.inputs]
            if module is not None:
                outside = [source for source in dict.fromkeys(box.sources) if source is not box]
                box.operands = list(outside)
            box.fault = next(filter(None, map(self.faults.get, members)), None)
            boxes.append(box)
        return boxes


def _identity(x: Any) -> Any:
    """The engine copies a plain array at each use, so only its values can identify it."""
    if isinstance(x, Tensor) or x.size > _LARGEST_COMPARED:
        return id(x)
    return x.shape, x.dtype, x.tobytes()


def _severity(values: Any) -> int:
    """0 if all is finite, 1 with an infinity, and 2 with a NaN."""
    if values is None:
        return 0
    # Long graphs are mostly made of scalars, and NumPy is slow on those.
    if math.isfinite(values) if getattr(values, "ndim", 0) == 0 else np.isfinite(values).all():
        return 0
    return 2 if np.isnan(values).any() else 1


_FAULTS = (None, "∞ starts here", "NaN starts here")


def _given_fault(leaf: Tensor) -> str | None:
    return _FAULTS[_severity(leaf.current)]


def _value_faults(nodes: list[Tensor]) -> Iterator[tuple[Tensor, str | None]]:
    """The tensors whose values are worse than those of all their inputs."""
    for node in nodes:
        if severity := _severity(node.current):
            arrays = (x for x in node.inputs if isinstance(x, Tensor) or np.ndim(x))
            if severity > max((_severity(unwrap(x)) for x in arrays), default=0):
                yield node, _FAULTS[severity]


def _gradient_faults(nodes: list[Tensor]) -> Iterator[tuple[Tensor, str | None]]:
    """The tensors whose gradients are not finite, though all was well in those that use them."""
    inherited: set[int] = set()
    for node in reversed(nodes):
        severity = _severity(node.grad)
        if severity and id(node) not in inherited:
            yield node, f"gradient's {_FAULTS[severity]}"
        if severity or (node.grad is not None and _severity(node.current) == 2):
            inherited.update(map(id, node.inputs))
