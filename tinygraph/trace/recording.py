"""The trace of a run on real values: every call on a Tensor, tracked or not, with its line."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygraph.core.context import RECORDER, SCOPE, setting
from tinygraph.core.frames import user_line
from tinygraph.core.operand import Operand, Value
from tinygraph.core.primitive import Primitive
from tinygraph.tensor import Tensor
from tinygraph.trace.program import Call, Trace


@contextmanager
def recording(name_of: Callable[[Tensor], str | None] | None = None) -> Iterator[Trace]:
    """A trace that grows as the `with` block runs. The run itself is not changed.

    `name_of` may name each Tensor from outside, at the moment when it is first read.

    >>> with recording() as trace:
    ...     _ = np.sin(tg.Tensor(1.0)) > 0
    >>> [call.op.name for call in trace.calls]
    ['sin', 'greater']
    """
    trace, outer = Trace(), RECORDER.get()

    def record(
        top: Operand, op: Primitive, inputs: Any, options: dict[str, Any], originals: Any
    ) -> Value:
        try:
            call = op, inputs, options
            result = outer(top, *call, originals) if outer else top.apply(*call)
        except Exception:
            arguments = [trace.variable(x) for x in inputs]
            trace.failed = Call(op, arguments, options, (), SCOPE.get(), user_line())
            raise
        if isinstance(result, Tensor):
            known = len(trace.inputs)
            trace.add(result, inputs, options, SCOPE.get(), user_line())
            for x, original in zip(trace.calls[-1].inputs, originals):
                if type(original) is np.ndarray:
                    x.strides = original.strides
            for x in trace.inputs[known:]:
                if name_of and x.tensor is not None:
                    x.name = name_of(x.tensor) or x.name
        return result

    with setting(RECORDER, record):
        yield trace
