"""Loops as functions: `scan`, and a scan over a data set's batches, with or without compiling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from tinygraph.core.batches import Batches
from tinygraph.core.context import PASS, in_scope
from tinygraph.core.operand import Value
from tinygraph.core.values import flatten, map_arrays, map_nested, unflatten

if TYPE_CHECKING:
    from tinygraph.compiler.loop import Loop, Watch

Carry = TypeVar("Carry")
BatchStep: TypeAlias = Callable[[Any, list[Value]], tuple[Any, Value]]


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    start: Carry,
    xs: Any = None,
    length: int | None = None,
) -> tuple[Carry, Any]:
    """Run `carry, y = step(carry, x)` for each row x of `xs`: the last carry, and the ys stacked.

    `xs` and y may be nests of arrays, or None. Without `xs`, `length` says how many passes.

    >>> scan(lambda total, x: (total + x, total * x), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 2., 9.]))
    """
    columns = [] if xs is None else flatten(xs)
    lengths = {len(column) for column in columns} | (set() if length is None else {length})
    if len(lengths) != 1:
        raise ValueError(
            f"scan needs one length, from xs or length=, but has {sorted(lengths) or 'none'}."
        )
    carry, ys = start, []
    for i in range(lengths.pop()):
        x = None if xs is None else map_arrays(lambda column: column[i], xs)  # noqa: B023
        carry, y = in_scope(PASS, scan, step, (carry, x), {})
        if y is not None:
            ys.append(y)
    if not ys:
        return carry, None
    rows = [flatten(y, like=ys[0]) for y in ys]
    return carry, unflatten(ys[0], [np.stack(column) for column in zip(*rows)])


class BatchScan:
    """`step(state, batch) -> (next state, a scalar)`, scanned over the batches of `data`.

    The state is a nest of arrays. It runs in Python until it is compiled, and the same after.

    >>> def step(total, batch):
    ...     return total + batch[0].sum(), batch[0].max()
    >>> rows = BatchScan(step, [np.arange(5.0)], Batches.of(5, 2))
    >>> rows.run_in_order(np.zeros(()))
    (np.float64(10.0), 8.0)
    >>> rows.compile(np.zeros(()))
    >>> rows.run_in_order(np.zeros(()))
    (array(10.), 8.0)
    """

    def __init__(self, step: BatchStep, data: Sequence[Any], batches: Batches) -> None:
        self.step, self.data, self.batches = step, data, batches
        self.native: Loop | None = None
        self._native_state: Any = None  # its arrays, nested as the state is

    def compile(self, state: Any, watch: Watch | None = None) -> None:
        """Compile for states like this one, or raise NotCompilable."""
        from tinygraph.compiler.loop import Loop  # loads LLVM

        step, like = self.step, map_nested(lambda _: 0, state)

        def on_lists(arrays: list[Value], batch: list[Value]) -> tuple[list[Value], Value]:
            after, result = step(unflatten(like, arrays), batch)
            return flatten(after, like), result

        self.native = Loop(on_lists, flatten(state), self.data, self.batches, watch)
        self._native_state = unflatten(like, self.native.state)

    def trace_again(self, watch: Watch | None = None) -> None:
        """Have the compiled step take in changes to the Python variables that it reads."""
        if self.native:
            self.native.trace_again(watch)

    def run(
        self, state: Any, orders: Any, start: int, stop: int, totals: Any, below: float
    ) -> tuple[Any, int]:
        """Take steps `start` to `stop`, counted through the epochs whose row orders are given.

        Each scalar is added to its epoch's total. An epoch whose total ends NaN or under `below`
        ends the run early. Returns the state and the number of the next step. A compiled scan's
        state lasts until its next run.
        """
        if self.native:
            after = self._loaded(self.native, state)
            return after, self.native.run(orders, start, stop, totals, below)
        steps = self.batches.steps
        while start < stop:
            epoch, first = divmod(start, steps)
            count = min(stop - start, steps - first)
            state, totals[epoch] = self._scan(state, totals[epoch], orders[epoch], first, count)
            start += count
            if first + count == steps and not totals[epoch] >= below:
                break
        return state, start

    def run_in_order(self, state: Any) -> tuple[Any, float]:
        """One epoch with the rows as they come: the state, and the total of the scalars."""
        if self.native:
            return self._loaded(self.native, state), self.native.run_in_order()
        return self._scan(state, 0.0, None, 0, self.batches.steps)

    def _loaded(self, native: Loop, state: Any) -> Any:
        for own, value in zip(native.state, flatten(state)):
            own[...] = value
        return self._native_state

    def _scan(
        self, state: Any, total: float, order: Any, first: int, count: int
    ) -> tuple[Any, float]:
        def step(carry: tuple[Any, float, int], _: None) -> Any:
            state, total, number = carry
            rows = self.batches.span(number)
            if order is None or self.batches.steps == 1:
                batch = [array[rows] for array in self.data]
            else:
                batch = [array.take(order[rows], 0) for array in self.data]
            state, result = self.step(state, batch)
            return (state, total + float(result), number + 1), None

        return scan(step, (state, total, first), length=count)[0][:2]
