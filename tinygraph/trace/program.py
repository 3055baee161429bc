"""The one description of what the user wrote: variables, and the calls that link them."""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygraph.backward import topological_order
from tinygraph.core.context import Scope
from tinygraph.core.frames import Line
from tinygraph.core.operand import Closure, Shape, Value
from tinygraph.core.outputs import Bundle, pick
from tinygraph.core.primitive import Kind, Primitive
from tinygraph.core.storage import is_unchanged
from tinygraph.tensor import Tensor, wrap


class NotCompilable(RuntimeError):
    """Some code needs real numbers, or Python. The message says why, and what to write instead."""


class Variable:
    """An input of a trace, a constant, or an output of one of its calls."""

    __slots__ = ("_call", "dtype", "name", "shape", "strides", "tensor", "value")

    def __init__(self, shape: Shape, dtype: np.dtype[Any], value: Value = None) -> None:
        self.shape, self.dtype = shape, dtype
        self.value = value  # an array or a Python number; None if it is not known yet
        self.tensor: Tensor | None = None  # that held it, if one did
        self._call: weakref.ref[Call] | None = None  # weak, or arrays would outlive the trace
        self.strides: Shape = ()  # of a plain array in a recording: 0 where None put an axis
        self.name: str | None = None  # a label, and never a key

    @classmethod
    def holding(cls, value: Value) -> Variable:
        if isinstance(value, (int, float)):
            return cls((), np.dtype(type(value)), value)
        return cls(value.shape, value.dtype, value)

    @property
    def call(self) -> Call | None:
        """The call that made it, if one in the trace did."""
        return self._call() if self._call else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_tracked(self) -> bool:
        return self.tensor is not None and self.tensor.requires_grad


class Call:
    """One use of a primitive."""

    __slots__ = ("__weakref__", "closures", "inputs", "line", "op", "options", "outputs", "scope")

    def __init__(
        self,
        op: Primitive,
        inputs: Sequence[Variable],
        options: dict[str, Any],
        outputs: Sequence[Variable],
        scope: Scope | None,
        line: Line | None = None,  # a finished graph keeps none
        closures: Sequence[Closure | None] = (),  # only a tracked call has them
    ) -> None:
        self.op, self.inputs, self.options, self.outputs = op, inputs, options, outputs
        self.scope, self.line, self.closures = scope, line, closures
        for output in outputs:
            output._call = weakref.ref(self)

    @property
    def kind(self) -> Kind:
        inputs = [x.value if x.tensor is None else x.tensor for x in self.inputs]
        return self.op.kind_for(inputs, self.options)

    @property
    def scopes(self) -> list[Scope]:
        """The scopes that it was made in, outermost first."""
        return self.scope.path() if self.scope else []


@dataclass
class Trace:
    """Calls in the order that they were made. `inputs` are the variables that came from outside,
    apart from plain arrays and numbers, which are a new constant at each use.
    """

    calls: list[Call] = field(default_factory=list)
    inputs: list[Variable] = field(default_factory=list)
    outputs: list[Variable] = field(default_factory=list)
    failed: Call | None = None  # the last call that raised an error, and so has no outputs
    variables: dict[Tensor, Variable] = field(default_factory=dict)
    _bundles: dict[Tensor, Sequence[Variable]] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Tensor) -> Trace:
        """The tracked calls that made `root`, with the values that they had at the time.

        >>> x = tg.Tensor([1.0, 2.0], requires_grad=True)
        >>> [(call.op.name, call.outputs[0].shape) for call in Trace.of(np.sum(x * x)).calls]
        [('multiply', (2,)), ('sum', ())]
        """
        trace, nodes = cls(), _as_computed(topological_order(root))
        for node in nodes:
            if node.inputs:
                trace.add(node, node.inputs, node.options, node.scope)
        trace.outputs.append(trace.variable(nodes[-1]))
        return trace

    def variable(self, x: Value) -> Variable:
        """The variable of a Tensor, which is an input if it is new here, or else a constant."""
        if not isinstance(x, Tensor):
            return Variable.holding(x)
        if x not in self.variables:
            self.inputs.append(self._held_by(x, Variable.holding(x.frozen())))
        return self.variables[x]

    def add(
        self,
        result: Any,
        inputs: Sequence[Value],
        options: dict[str, Any],
        scope: Scope | None,
        line: Line | None = None,
    ) -> None:
        """Append the call that made the Tensor `result`."""
        if result.op is pick:  # here, a call simply has several outputs
            self._held_by(result, self._bundles[inputs[0]][options["position"]])
            return
        value, arguments = result.frozen(), [self.variable(x) for x in inputs]
        if isinstance(value, Bundle):
            outputs = self._bundles[result] = [Variable.holding(part) for part in value.parts]
        else:
            outputs = [self._held_by(result, Variable.holding(value))]
        closures = result.closures if result.inputs else ()
        self.calls.append(Call(result.op, arguments, options, outputs, scope, line, closures))

    def _held_by(self, tensor: Tensor, variable: Variable) -> Variable:
        variable.tensor, variable.name = tensor, tensor.name
        self.variables[tensor] = variable
        return variable

    def is_same_as(self, other: Trace) -> bool:
        """Whether the two traces make the same calls, on the same inputs and constants."""
        twins = dict(zip(self.inputs, other.inputs))

        def match(mine: Sequence[Variable], theirs: Sequence[Variable]) -> bool:
            return len(mine) == len(theirs) and all(
                twins[x] is y if x in twins else _same_constant(x.value, y.value)
                for x, y in zip(mine, theirs)
            )

        for a, b in zip(self.calls, other.calls):
            if a.op is not b.op or a.options != b.options or not match(a.inputs, b.inputs):
                return False
            twins.update(zip(a.outputs, b.outputs))
        return len(self.calls) == len(other.calls) and match(self.outputs, other.outputs)

    def failed_to_broadcast(self) -> bool:
        """Whether the call that failed is elementwise, with shapes that don't go together."""
        if self.failed is None or self.failed.kind is not Kind.ELEMENTWISE:
            return False
        axes = itertools.zip_longest(*(x.shape[::-1] for x in self.failed.inputs), fillvalue=1)
        return any(len({*lengths} - {1}) > 1 for lengths in axes)

    def sources(self, results: Iterable[Variable], *, with_slope: bool = False) -> set[Variable]:
        """`results` and all that they came from; `with_slope`, all that their gradient reaches."""
        found = set(results)
        for call in reversed(self.calls):
            if not found.isdisjoint(call.outputs):
                pairs = zip(call.inputs, call.closures)
                found.update((x for x, closure in pairs if closure) if with_slope else call.inputs)
        return found

    def dependents(self, variables: Iterable[Variable]) -> set[Variable]:
        """`variables` and all that were computed from them."""
        found = set(variables)
        for call in self.calls:
            if not found.isdisjoint(call.inputs):
                found.update(call.outputs)
        return found

    def calls_behind(self, results: Iterable[Variable]) -> list[Call]:
        """The calls that `results` need, in order."""
        needed = self.sources(results)
        return [call for call in self.calls if not needed.isdisjoint(call.outputs)]


def _same_constant(a: Value, b: Value) -> bool:
    if isinstance(a, np.ndarray):
        return is_unchanged(a, b)
    return type(a) is type(b) and repr(a) == repr(b)  # which tells −0.0 from 0.0


_RESULT_FIELDS = ("op", "inputs", "options", "given", "output", "closures", "scope")


def _as_computed(nodes: list[Any]) -> list[Any]:
    """`nodes`, or if one has been written to since it was used, a copy of them from before that.

    A Tensor that was updated between two of its uses becomes one Tensor for each of its values.
    """
    results = [node for node in nodes if node.inputs]
    uses = (
        use for node in results for use in zip((*node.inputs, node), (*node.given, node.output))
    )
    if all(is_unchanged(x.current, value) for x, value in uses if isinstance(x, Tensor)):
        return nodes

    copies: dict[Tensor, list[Tensor]] = defaultdict(list)

    def copy_of(x: Value, value: Value) -> Value:
        if not isinstance(x, Tensor):
            return x
        earlier = copies[x]
        if earlier and is_unchanged(earlier[-1].current, value):
            return earlier[-1]
        copy = wrap(value)
        copy.name, copy.requires_grad, copy.serial = x.name, x.requires_grad, x.serial
        for name in _RESULT_FIELDS if x.inputs else ():
            setattr(copy, name, getattr(earlier[0] if earlier else x, name))
        earlier.append(copy)
        return copy

    for node in results:
        copy_of(node, node.output).inputs = tuple(map(copy_of, node.inputs, node.given))
    for x, (copy, *later) in copies.items():
        copy.grad = None if later else x.grad  # which is the sum over all its values
    return topological_order(copies[nodes[-1]][0])
