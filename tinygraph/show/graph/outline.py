"""Which boxes a picture of a trace shows, and which of them stand in for those left out."""

from __future__ import annotations

import functools
import itertools
from collections import Counter

import numpy as np

from tinygraph.core.context import Scope, ScopeKind
from tinygraph.core.operand import Value
from tinygraph.core.primitive import Kind, Primitive
from tinygraph.trace.names import write_out_index
from tinygraph.trace.non_finite import gradient_origins, value_origins
from tinygraph.trace.program import Call, Trace, Variable
from tinygraph.trace.repeats import Repeat, find_repeats

_LARGEST_COMPARED = 10_000  # elements, in plain arrays that are drawn once if they are equal
_MOST_OPERANDS = 5  # that are followed from one box, in a picture that is cut short
_MOST_PARAMETERS = 3  # that are kept there, however far from the result they are

REST = Variable.holding(0)  # the box that stands in for all that is cut off


def has_box(x: Variable) -> bool:
    """A plain number is written in the formula that uses it."""
    return x.tensor is not None or (x.call is None and x.shape != ())


def gradient(x: Variable) -> Value:
    return None if x.tensor is None else x.tensor.grad


def modules_around(scope: Scope | None) -> list[Scope]:
    """The module calls that a scope is in, outermost first."""
    return [each for each in scope.path() if each.kind is ScopeKind.MODULE] if scope else []


class Outline:
    """Takes a trace over. All boxes show, until `collapse`, `fold` or `cut_to` hides some."""

    def __init__(self, trace: Trace) -> None:
        self.calls, self.result = trace.calls, trace.outputs[0]
        self.sizes: dict[Call, int] = {}  # for a collapsed module call, how many calls it made
        self.parts: set[Variable] = set()  # that leave a collapsed call, but are not its result
        arrays: dict[object, Variable] = {}

        def merged(x: Variable) -> Variable:
            """The engine copies a plain array at each use, so only its values can identify it."""
            if x.tensor is not None or not x.shape or x.value.size > _LARGEST_COMPARED:
                return x
            return arrays.setdefault((x.shape, x.dtype, x.value.tobytes()), x)

        for call in self.calls:
            write_out_index(call)
            call.inputs = [x if x.call else merged(x) for x in call.inputs]
        self._show_all()
        self.faults = _faults(trace, self.boxes)

    def _show_all(self) -> None:
        used = dict.fromkeys(x for call in self.calls for x in (*call.inputs, *call.outputs))
        self.boxes = [*filter(has_box, used)] or [self.result]  # each comes after its operands
        uses = ((x, box) for box in self.boxes if box.call for x in box.call.inputs if has_box(x))
        self.edges = list(dict.fromkeys(uses))
        self.repeats: list[Repeat] = []  # those that are folded
        self.stand_ins: dict[Variable, Variable] = {}  # for each box that is not shown

    def collapse(self, chosen: set[Scope]) -> None:
        """Make each chosen module call one call, with a box for each result that leaves it."""

        def outermost(call: Call) -> Scope | None:
            return next((each for each in modules_around(call.scope) if each in chosen), None)

        last_use = {x: call for call in self.calls for x in call.inputs}
        primitive = functools.cache(lambda module: Primitive(module, Kind.OPAQUE))  # never run
        calls: list[Call] = []
        for scope, group in itertools.groupby(self.calls, outermost):
            if scope is None:
                calls += group
                continue
            inside = dict.fromkeys(group)
            made = [y for call in inside for y in call.outputs if has_box(y)]
            read = (x for call in inside for x in call.inputs if x.call not in inside)
            inputs = [*filter(has_box, dict.fromkeys(read))]
            outputs = [y for y in made if last_use.get(y) not in inside]
            calls.append(Call(primitive(scope.source), inputs, {}, outputs, scope.parent))
            self.sizes[calls[-1]] = len(inside)
            self.parts |= {y for y in outputs if not _is_result(y, scope)}
            if faults := [self.faults.pop(y) for y in made if y in self.faults]:
                self.faults[outputs[-1]] = faults[0]
        self.calls = calls
        self._show_all()

    def shown(self, box: Variable) -> Variable:
        return self.stand_ins.get(box, box)

    def tensor_counts(self) -> Counter[Variable]:
        """How many tensors each box stands for, its own included."""
        counts = Counter(box for box in self.boxes if box is not REST)
        counts.update(self.stand_ins.values())
        for call, size in self.sizes.items():
            counts[self.shown(call.outputs[-1])] += size - len(call.outputs)
        return counts

    def _hide(self, stand_ins: dict[Variable, Variable]) -> None:
        moved = ((stand_ins.get(a, a), stand_ins.get(b, b)) for a, b in self.edges)
        self.edges = list(dict.fromkeys(moved))
        self.boxes = [box for box in self.boxes if box not in stand_ins]
        earlier = {hidden: stand_ins.get(box, box) for hidden, box in self.stand_ins.items()}
        self.stand_ins = earlier | stand_ins

    def fold(self) -> None:
        """Roll each run of repeated steps up into its last step."""
        self.repeats = find_repeats(self.calls)
        for repeat in self.repeats:
            self._hide(self._twins(repeat))

    def _twins(self, repeat: Repeat) -> dict[Variable, Variable]:
        """For each box of the earlier steps, the one in the same place in the last step."""
        twins: dict[Variable, Variable] = {}
        step = self.calls[repeat.last_step : repeat.end]
        # A leaf goes too if each step has its own. One that the last step uses must stay.
        staying = {self.shown(x) for call in step for x in call.inputs}
        for call, twin in zip(self.calls[repeat.start : repeat.last_step], itertools.cycle(step)):
            twins.update(pair for pair in zip(call.outputs, twin.outputs) if has_box(pair[0]))
            for mine, its in zip(call.inputs, twin.inputs):
                if mine.call or its.call or self.shown(mine) in staying:
                    continue
                if has_box(mine) and has_box(its):
                    twins.setdefault(self.shown(mine), self.shown(its))
        return twins

    def cut_to(self, count: int) -> None:
        """Keep the `count` boxes nearest the result and a few others, with one for the rest."""
        sources: dict[Variable, list[Variable]] = {}
        for source, box in self.edges:
            if source is not REST:
                sources.setdefault(box, []).append(source)
        nearest = [self.boxes[-1]]
        for box in nearest:  # the list grows as we walk it
            new = [x for x in sources.get(box, [])[:_MOST_OPERANDS] if x not in nearest]
            nearest += new[: count - len(nearest)]

        faulty = [self.shown(x) for x in (*self.boxes, *self.stand_ins) if x in self.faults]
        parameters = [x for x in self.boxes if not x.call and x.is_tracked and x.name]
        kept = {*nearest, *faulty[:2], *parameters[:_MOST_PARAMETERS]} - {REST}
        if len(kept) == len(self.boxes):
            return
        self._hide({x: REST for x in self.boxes if x not in kept and x is not REST})
        self.boxes = list(dict.fromkeys([REST, *self.boxes]))
        # An arrow into the rest is clutter, unless it is all that ties a box to the picture.
        tied = {REST, *nearest}
        self.edges = [(a, b) for a, b in self.edges if not (b is REST and a in tied)]


def _is_result(x: Variable, scope: Scope) -> bool:
    return x.tensor is not None and x.tensor.serial == scope.returned


def _faults(trace: Trace, boxes: list[Variable]) -> dict[Variable, str]:
    """What to write on each box where a NaN or an infinity starts."""
    faults = {}
    for x, call, is_nan in gradient_origins(trace, boxes, gradient):
        # A result that is NaN explains its operands' gradients, and is marked at its own origin.
        if not (call and any(np.isnan(y.value).any() for y in call.outputs)):
            faults[x] = f"gradient's {'NaN' if is_nan else '∞'} starts here"
    for x, call, is_nan in value_origins(trace, boxes):
        box = x if has_box(x) or call is None else call.outputs[0]
        faults[box] = f"{'NaN' if is_nan else '∞'} starts here"
    return faults
