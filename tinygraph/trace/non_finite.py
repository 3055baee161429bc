"""Where a NaN or an infinity starts, going forward and going backward."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tinygraph.core.operand import Value
from tinygraph.core.primitive import Kind
from tinygraph.core.values import is_finite
from tinygraph.ops.arithmetic import where
from tinygraph.trace.program import Call, Trace, Variable


class Origin(NamedTuple):
    """The value or the gradient of `variable` is the first on its path that is not finite."""

    variable: Variable
    call: Call | None  # that made it so; for a value given from outside, one that read it
    is_nan: bool  # or else it is infinite


def _severity(values: Value) -> int:
    """0 if all is finite, 1 with an infinity, and 2 with a NaN."""
    return 0 if values is None or is_finite(values) else 2 if np.isnan(values).any() else 1


def value_origins(trace: Trace, results: Iterable[Variable]) -> list[Origin]:
    """Where the non-finite elements of `results` come from, earliest first.

    Those that were masked out on the way don't count. An infinity that turns into a NaN is a
    second origin.
    """
    bad = {x: ~np.isfinite(x.value) for x in results if _severity(x.value)}
    origins = {x: Origin(x, None, _severity(x.value) == 2) for x in bad if x.call is None}
    for call in reversed(trace.calls) if bad else ():
        for y in filter(bad.__contains__, call.outputs):
            suspects, severity = _suspects(call, bad[y]), _severity(y.value)
            if all(_severity(x.value) < severity for x, _ in suspects):
                origins[y] = Origin(y, call, severity == 2)
            for x, elements in reversed(suspects):
                bad[x] = bad.get(x, False) | elements
                if x.call is None:
                    origins.pop(x, None)
                    origins[x] = Origin(x, call, _severity(x.value) == 2)
    return list(origins.values())[::-1]


def _suspects(call: Call, bad: Any) -> list[tuple[Variable, Any]]:
    """The inputs with non-finite elements behind a result's `bad` ones, and which those are."""
    reach = [bad if call.kind is Kind.ELEMENTWISE else True] * len(call.inputs)
    if call.op is where:
        chosen = np.asarray(call.inputs[0].value, bool)
        reach = [False, bad & chosen, bad & ~chosen]
    found = []
    for x, relevant in zip(call.inputs, reach):
        if _severity(x.value) and (behind := (own := ~np.isfinite(x.value)) & relevant).any():
            found.append((x, behind if behind.shape == x.shape else own))
    return found


def gradient_origins(
    trace: Trace, leaves: Iterable[Variable], gradient_of: Callable[[Variable], Value]
) -> list[Origin]:
    """Where the non-finite gradients of `leaves` come from: calls whose own were still finite."""
    pending = [x for x in leaves if _severity(gradient_of(x))]
    users: dict[Variable, list[tuple[Call, int]]] = defaultdict(list)
    for call in trace.calls if pending else ():
        if any(gradient_of(y) is not None for y in call.outputs):
            for i, (x, closure) in enumerate(zip(call.inputs, call.closures)):
                users[x] += [(call, i)] if closure else []

    def spoils(call: Call, position: int) -> bool:
        y, closure = call.outputs[0], call.closures[position]
        if closure is None or len(call.outputs) > 1:
            return True
        with np.errstate(all="ignore"):
            return bool(_severity(closure(gradient_of(y), y.value)))

    origins, seen = [], set(pending)
    for x in pending:  # the list grows as we walk it
        uses = users[x]
        calls = [call for call, i in uses if len(uses) == 1 or spoils(call, i)]
        upstream = [y for call in calls for y in call.outputs if _severity(gradient_of(y))]
        if not upstream:  # finite shares can also overflow as they are added up
            culprit = next(iter(calls or [call for call, _ in uses]), None)
            origins.append(Origin(x, culprit, _severity(gradient_of(x)) == 2))
        pending += [y for y in dict.fromkeys(upstream) if y not in seen]
        seen.update(upstream)
    return origins
