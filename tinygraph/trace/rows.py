"""Following a batch's row axis through a trace, to see where rows meet other rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np

from tinygraph.core.context import ScopeKind
from tinygraph.core.primitive import Kind
from tinygraph.ops import reductions, shapes
from tinygraph.ops.indexing import ARRAY, getitem
from tinygraph.ops.matmul import matmul
from tinygraph.trace.program import Call, Trace, Variable

_DIAGONALS = (np.diag, np.diagonal, np.trace)


class Role(Enum):
    ROWS = "runs over the batch's rows, or over some of them"
    INSERTED = "was added on purpose, as by None, to be stretched"
    OTHER = "anything else"


Roles: TypeAlias = tuple[Role, ...]  # one for each axis


class Pairing(NamedTuple):
    """A call in which broadcasting alone has set every row against every other."""

    call: Call
    shapes: tuple[tuple[int, ...], tuple[int, ...]]


class RowFlow:
    """What each axis of each variable is for, given the variables that hold the batch.

    A plain array or an opaque result does not say where its axes came from, so one that is as
    long as a row axis is taken for one. Confirm what follows from that on another number of rows.

    >>> from tinygraph.trace.recording import recording
    >>> t = tg.Tensor(np.ones((3, 1)))
    >>> with recording() as trace:
    ...     _ = t[:, 0][:, None] > t[:, 0], t - t[:, 0]
    >>> [pairing.call.op.name for pairing in RowFlow(trace, [trace.variable(t)]).pairings]
    ['subtract']
    """

    def __init__(self, trace: Trace, batch: Sequence[Variable]) -> None:
        self.pairings: list[Pairing] = []
        self.crossings: list[Call] = []  # that work across rows, and not on each by itself
        self._roles = {x: (Role.ROWS, *[Role.OTHER] * (x.ndim - 1)) for x in batch}
        self._counts = {x.shape[0] for x in batch}  # the lengths of the row axes so far
        for call in trace.calls:
            inputs = [self.roles(x, call) for x in call.inputs]
            roles = self._through(call, inputs)
            if roles is None:
                self._cross(call, [role for each in inputs for role in each])
                continue
            self._roles[y := call.outputs[0]] = roles
            self._counts.update(n for n, role in zip(y.shape, roles) if role is Role.ROWS)
            if any(scope.source in _DIAGONALS for scope in call.scopes):
                # The diagonal of all pairs sets each row against itself again.
                behind = trace.sources(call.inputs)
                self.pairings = [p for p in self.pairings if p.call.outputs[0] not in behind]

    @property
    def compares_rows(self) -> bool:
        """Whether the trace does more with its rows than to add them up once."""
        totals = [call.op in (reductions.sum, reductions.mean) for call in self.crossings]
        return len(totals) > 1 or not all(totals)

    def roles(self, x: Variable, reader: Call | None = None) -> Roles:
        """The roles of the axes of `x`, as they are to the call that reads it."""
        if x not in self._roles:
            is_parameter = x.call is None and x.is_tracked
            counts = () if is_parameter else self._counts - {1}
            return tuple(
                Role.ROWS if n in counts else Role.INSERTED if (n, step) == (1, 0) else Role.OTHER
                for n, step in itertools.zip_longest(x.shape, x.strides)
            )
        roles = self._roles[x]
        if Role.INSERTED in roles and x.call and reader and _leaves_module(x.call, reader):
            # A network that ends with out[:, None] means a column, not a pairing.
            return tuple(Role.OTHER if role is Role.INSERTED else role for role in roles)
        return roles

    def stretched(self, call: Call, x: Variable, axis: int) -> Role | None:
        """The role of an axis of `x`, counted from the end, if `call` broadcasts it unasked."""
        if call.kind is not Kind.ELEMENTWISE or (x.ndim >= -axis and x.shape[axis] != 1):
            return None
        role = self.roles(x, call)[axis] if x.ndim >= -axis else Role.OTHER
        return None if role is Role.INSERTED else role

    def _cross(self, call: Call, roles: Sequence[Role]) -> None:
        if Role.ROWS in roles:
            self.crossings.append(call)

    def _through(self, call: Call, inputs: list[Roles]) -> Roles | None:
        """The roles of a call's output, if they can be known."""
        op, kind, first, output = call.op, call.kind, inputs[0], call.outputs[0]
        if kind is Kind.ELEMENTWISE:
            return self._broadcast(call, list(zip(call.inputs, inputs)))
        if kind in (Kind.REDUCTION, Kind.ALONG_AXIS):
            axes = reductions.reduced_axes(call.inputs[0], call.options.get("axis", op.axis))
            self._cross(call, [first[axis] for axis in axes])
            if kind is Kind.ALONG_AXIS:
                return first
            if output.ndim == len(first):
                return tuple(Role.OTHER if i in axes else role for i, role in enumerate(first))
            return tuple(role for i, role in enumerate(first) if i not in axes)
        if op is matmul:
            a, b = inputs
            self._cross(call, [a[-1], b[-min(2, len(b))]])
            return *_merged([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())
        if op is getitem:
            return self._indexed(call, first, list(zip(call.inputs, inputs))[1:])
        if op is shapes.transpose:
            return tuple(first[axis] for axis in call.options["axes"])
        if op is shapes.concatenate:
            axis, joined = (
                call.options["axis"],
                list(_merged([*inputs, (Role.OTHER,) * output.ndim])),
            )
            self._cross(call, [joined[axis]])
            if output.shape[axis] in self._counts - {1}:  # as when a loop over the rows is stacked
                joined[axis] = Role.ROWS
            return tuple(joined)
        if op is shapes.broadcast_to:
            return _merged([first, (Role.OTHER,) * output.ndim])
        return _reshaped(call, first) if op is shapes.reshape else None

    def _broadcast(self, call: Call, operands: list[tuple[Variable, Roles]]) -> Roles:
        roles = _merged([each for _, each in operands])
        if roles.count(Role.ROWS) > max((each.count(Role.ROWS) for _, each in operands), default=0):
            self.crossings.append(call)
            for (a, of_a), (b, of_b) in itertools.permutations(operands, 2):
                # NumPy lines axes up from the right, so b's rows slide onto another axis of a.
                slides = 0 < b.ndim < a.ndim and of_b[0] is Role.ROWS
                if not (slides and of_a[-b.ndim] is Role.OTHER):
                    continue
                is_by_chance = b not in self._roles and a.shape[-b.ndim] != 1  # as many columns
                if (b.shape[0], Role.ROWS) in zip(a.shape[: -b.ndim], of_a) and not is_by_chance:
                    self.pairings.append(Pairing(call, (a.shape, b.shape)))
        return roles

    def _indexed(self, call: Call, roles: Roles, arrays: list[tuple[Variable, Roles]]) -> Roles:
        index = call.options["index"]
        parts = list(index) if isinstance(index, tuple) else [index]
        remaining = iter(arrays)
        operands = [next(remaining) if part is ARRAY else None for part in parts]
        widths = [
            _axes_taken(part, operand and operand[0]) for part, operand in zip(parts, operands)
        ]
        if ... not in parts:
            parts, operands, widths = [*parts, ...], [*operands, None], [*widths, 0]
        widths[parts.index(...)] = len(roles) - sum(widths)

        result: list[Role] = []
        picks: list[tuple[Variable, Roles]] = []  # the index arrays, which broadcast together
        places: list[tuple[int, int]] = []  # of each in the index, and in the result
        ends = itertools.accumulate(widths)
        for i, (part, operand, width, end) in enumerate(zip(parts, operands, widths, ends)):
            taken = roles[end - width : end]
            if not (part is ... or part == slice(None)):
                self._cross(call, taken)
            if part is None or part is ... or isinstance(part, slice):
                result += [Role.INSERTED] if part is None else taken
                continue
            places.append((i, len(result)))
            x, own = operand or (Variable.holding(part), ())
            role = Role.ROWS if Role.ROWS in (*taken, *own) else Role.OTHER
            picks.append((x, (role,) if x.dtype == bool or x.ndim == 1 else own))
        known = len(self.pairings)
        picked, shape = self._broadcast(call, picks), call.outputs[0].shape
        if roles.count(Role.ROWS) > 1:  # a table of pairs is rightly indexed by pairs
            del self.pairings[known:]
        elif Role.ROWS in result and picked == (Role.ROWS,) and shape[:1] == shape[1:2]:
            self.pairings.append(Pairing(call, (call.inputs[0].shape, shape[1:2])))  # p[:, labels]
        # As in NumPy, the arrays' axes go where the arrays were, or first if those were apart.
        is_together = bool(places) and places[-1][0] - places[0][0] < len(places)
        at = places[0][1] if is_together else 0
        return *result[:at], *picked, *result[at:]


def _axes_taken(part: object, array: Variable | None) -> int:
    if array is not None:
        return array.ndim if array.dtype == bool else 1
    return 0 if part is None or part is ... or isinstance(part, (bool, np.bool_)) else 1


def _merged(operands: Sequence[Roles]) -> Roles:
    """The roles after broadcasting. An inserted axis stays so only until it meets another."""
    columns = itertools.zip_longest(*map(reversed, operands), fillvalue=Role.INSERTED)
    order = (Role.ROWS, Role.OTHER, Role.INSERTED)
    return tuple(min(column, key=order.index) for column in columns)[::-1]


def _reshaped(call: Call, roles: Roles) -> Roles:
    """The roles after a reshape. Rows go to the new axis along which the first of them change."""
    before, after = call.inputs[0].shape, call.outputs[0].shape
    # `reshape(-1, 1)` is just a column, but np.expand_dims and np.outer mean their axes.
    functions = [s.source for s in call.scopes if s.kind is ScopeKind.FUNCTION]
    is_meant = len(after) > max(2, len(before)) or functions not in ([], [np.reshape])
    result = [Role.INSERTED if n == 1 and is_meant else Role.OTHER for n in after]
    for axis in (i for i, role in enumerate(roles) if role is Role.ROWS and after):
        reach = math.prod(before[:axis]) * min(2, before[axis])
        sizes = itertools.accumulate(after, lambda size, n: size * n)
        result[next((i for i, size in enumerate(sizes) if size >= reach), 0)] = Role.ROWS
    return tuple(result)


def _leaves_module(maker: Call, reader: Call) -> bool:
    module = next((s for s in reversed(maker.scopes) if s.kind is ScopeKind.MODULE), None)
    return module is not None and module not in reader.scopes
