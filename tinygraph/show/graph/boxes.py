"""A trace as a picture reads it: a box for each variable, but for numbers and indices."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from tinygraph.core.context import Scope, ScopeKind
from tinygraph.core.operand import Value
from tinygraph.core.primitive import Kind, Primitive
from tinygraph.ops.indexing import filled
from tinygraph.trace.non_finite import gradient_origins, value_origins
from tinygraph.trace.program import Call, Trace, Variable

_LARGEST_COMPARED = 10_000  # elements, in plain arrays that are drawn once if they are equal


def has_box(x: Variable) -> bool:
    """A plain number is written in the formula that uses it."""
    return x.tensor is not None or (x.call is None and x.shape != ())


def gradient(x: Variable) -> Value:
    return None if x.tensor is None else x.tensor.grad


def modules(scope: Scope | None) -> list[Scope]:
    """The module calls that a scope is in, outermost first."""
    return [each for each in scope.path() if each.kind is ScopeKind.MODULE] if scope else []


class Boxes:
    """Takes a trace over, and rewrites its calls to be drawn."""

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
            if call.op.takes_indices:  # an index reads best between its brackets
                index = filled(call.options["index"], [x.value for x in call.inputs[1:]])
                call.inputs, call.options = call.inputs[:1], {**call.options, "index": index}
            call.inputs = [x if x.call else merged(x) for x in call.inputs]
        self.order = self._in_order()
        self.faults = _faults(trace, self.order)

    def _in_order(self) -> list[Variable]:
        """Each box comes after its operands, and the result is last."""
        used = dict.fromkeys(x for call in self.calls for x in (*call.inputs, *call.outputs))
        return [*filter(has_box, used)] or [self.result]

    def module_paths(self) -> list[list[Scope]]:
        return [path for scope in {call.scope for call in self.calls} if (path := modules(scope))]

    def collapse(self, chosen: set[Scope]) -> None:
        """Make each chosen module call one call, with a box for each result that leaves it."""

        def outermost(call: Call) -> Scope | None:
            return next((module for module in modules(call.scope) if module in chosen), None)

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
        self.order = self._in_order()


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
