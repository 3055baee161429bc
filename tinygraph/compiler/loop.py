"""Running a compiled step over the batches of many epochs, without coming back to Python."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tinygraph.compiler import machine
from tinygraph.compiler.executable import Executable
from tinygraph.compiler.lower import Step, lower, trace_step
from tinygraph.compiler.memory import aligned_zeros
from tinygraph.core.batches import Batches
from tinygraph.trace.program import Trace

Watch: TypeAlias = Callable[[Callable[[], Trace]], Trace]  # makes a trace, and refuses effects

# The loop over epochs is the same for every step. `setup` holds the Loop's addresses and sizes,
# then an executable (function, scratch, constants, tables) for full batches and one for the last.
_EPOCHS = """
%Executable = type {ptr, ptr, ptr, ptr}
%Setup = type {ptr, ptr, i64, i64, i64, i64, [2 x %Executable]}

define i64 @run(ptr %setup, ptr %orders, i64 %start, i64 %stop, ptr %totals, double %below) {
entry:
  %s = load %Setup, ptr %setup
  %state = extractvalue %Setup %s, 0
  %data = extractvalue %Setup %s, 1
  %rows = extractvalue %Setup %s, 2
  %size = extractvalue %Setup %s, 3
  %steps = extractvalue %Setup %s, 4
  %full_steps = extractvalue %Setup %s, 5
  br label %stretch

stretch:  ; as many steps as one executable can take
  %number = phi i64 [%start, %entry], [%next, %stretch]
  %epoch = udiv i64 %number, %steps
  %step = urem i64 %number, %steps
  %is_last = icmp eq i64 %step, %full_steps
  %full_left = sub i64 %full_steps, %step
  %wanted = sub i64 %stop, %number
  %full_count = call i64 @llvm.umin.i64(i64 %full_left, i64 %wanted)
  %count = select i1 %is_last, i64 1, i64 %full_count

  %which = zext i1 %is_last to i64
  %at = getelementptr %Setup, ptr %setup, i64 0, i32 6, i64 %which
  %executable = load %Executable, ptr %at
  %function = extractvalue %Executable %executable, 0
  %scratch = extractvalue %Executable %executable, 1
  %constants = extractvalue %Executable %executable, 2
  %tables = extractvalue %Executable %executable, 3

  %epoch_rows = mul i64 %epoch, %rows
  %step_rows = mul i64 %step, %size
  %skipped = add i64 %epoch_rows, %step_rows
  %order = getelementptr i64, ptr %orders, i64 %skipped
  %slot = getelementptr double, ptr %totals, i64 %epoch
  %before = load double, ptr %slot
  %total = call double %function(ptr %state, ptr %scratch, ptr %constants, ptr %tables,
                                 ptr %data, ptr %order, i64 %count, double %before)
  store double %total, ptr %slot

  %next = add i64 %number, %count
  %reached = add i64 %step, %count
  %epoch_over = icmp eq i64 %reached, %steps
  %low_or_nan = fcmp ult double %total, %below
  %early = and i1 %epoch_over, %low_or_nan
  %finished = icmp eq i64 %next, %stop
  %leave = or i1 %early, %finished
  br i1 %leave, label %done, label %stretch

done:
  ret i64 %next
}
declare i64 @llvm.umin.i64(i64, i64)
"""


@functools.cache
def _epochs_function() -> Any:
    function = machine.load(_EPOCHS, machine.host())
    pointer, integer = ctypes.c_void_p, ctypes.c_int64
    signature = ctypes.CFUNCTYPE(
        integer, pointer, pointer, integer, integer, pointer, ctypes.c_double
    )
    return signature(function.address), function  # a ctypes call releases the GIL


def _is_plain(array: Any, *dtypes: type) -> bool:
    return array.dtype in dtypes and array.flags.c_contiguous and array.flags.aligned


class Loop:
    """`step(state, batch) -> (next state, a scalar)`, compiled for the batches of `data`.

    `state` gives the shapes and dtypes. The Loop keeps its own, as the arrays in `.state`:
    write to them before `run`, and read from them after. A step that may have effects needs a
    `watch`.

    >>> from tinygraph.core.batches import Batches
    >>> step = lambda state, batch: ([state[0] + batch[0].sum()], batch[0].max())
    >>> loop = Loop(step, [np.zeros(())], [np.arange(5.0)], Batches.of(5, 2))
    >>> totals = np.zeros(1)
    >>> loop.run(np.array([[0, 1, 2, 3, 4]]), 0, 3, totals), loop.state, totals
    (3, [array(10.)], array([8.]))
    """

    def __init__(
        self,
        step: Step,
        state: Sequence[Any],
        data: Sequence[Any],
        batches: Batches,
        watch: Watch | None = None,
    ) -> None:
        if not all(_is_plain(x, np.float32, np.float64) and len(x) == batches.rows for x in data):
            raise ValueError(f"The data must be C-ordered floats, {batches.rows} rows of each.")
        self.step, self.data, self.batches = step, list(data), batches
        self.state = list(state)
        self._pointers = np.array([x.ctypes.data for x in data], np.int64)
        self._traces = self._traced(watch)
        self._lowered = [lower(trace, data) for trace in self._traces]
        self._executables = [Executable(lowered) for lowered in self._lowered]
        code = self._executables[0].code
        self._memory = aligned_zeros(code.sizes["state"])
        self.state = [
            np.expand_dims(buffer.view(self._memory), [i for i, n in enumerate(x.shape) if n == 1])
            for buffer, x in zip(code.state, state)
        ]
        self._link()

    def _traced(self, watch: Watch | None) -> list[Trace]:
        """The step's trace for a full batch, and for the last if that is another size."""
        sizes = dict.fromkeys([self.batches.size, self.batches.last_size])
        step = functools.partial(trace_step, self.step, self.state, self.data)
        return [watch(functools.partial(step, n)) if watch else step(n, False) for n in sizes]

    def trace_again(self, watch: Watch | None = None) -> None:
        """Take in changes to the data, and to the Python variables that the step reads."""
        for i, trace in enumerate(self._traced(watch)):
            if not trace.is_same_as(self._traces[i]):
                self._traces[i], self._lowered[i] = trace, lower(trace, self.data)
            if self._lowered[i].structure == self._executables[i].structure:
                self._executables[i].load_constants(self._lowered[i])
            else:
                self._executables[i] = Executable(self._lowered[i])
        self._link()

    def _link(self) -> None:
        batches, full, last = self.batches, self._executables[0], self._executables[-1]
        sizes = batches.rows, batches.size, batches.steps, batches.steps - (last is not full)
        addresses = self._memory.ctypes.data, self._pointers.ctypes.data
        self._setup = (ctypes.c_int64 * 14)(
            *addresses, *sizes, *full.addresses(), *last.addresses()
        )

    def run(self, orders: Any, start: int, stop: int, totals: Any, below: float = -np.inf) -> int:
        """Take steps `start` to `stop`, counted through the epochs whose row orders are given.

        Each result is added to its epoch's total. An epoch whose total ends NaN or under `below`
        ends the run early. Returns the number of the next step.
        """
        rows, size, steps = self.batches.rows, self.batches.size, self.batches.steps
        fits = orders.shape == (*totals.shape, rows) and 0 <= start < stop <= totals.size * steps
        if not (fits and _is_plain(orders, np.int64) and _is_plain(totals, np.float64)):
            raise ValueError("The orders, totals and steps don't fit the data, or each other.")
        if steps > 1:
            first = start // steps * rows + start % steps * size
            used = orders.ravel()[first : stop // steps * rows + stop % steps * size]
            if used.view(np.uint64).max() >= rows:
                raise IndexError("An order names a row that the data does not have.")
        run, _ = _epochs_function()
        return int(run(self._setup, orders.ctypes.data, start, stop, totals.ctypes.data, below))

    def run_in_order(self) -> float:
        """One epoch with the rows as they come, and the total of its results."""
        totals = np.zeros(1)
        for step in range(self.batches.steps):  # one by one, for Ctrl-C to be heard
            self.run(self._in_order, step, step + 1, totals)
        return float(totals[0])

    @functools.cached_property
    def _in_order(self) -> Any:
        return np.arange(self.batches.rows, dtype=np.int64)[None]
