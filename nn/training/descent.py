"""The loop over epochs, for optimisers that step batch by batch."""

from __future__ import annotations

import contextlib
import copy
import math
import time

import numpy as np

from nn.optimizers import AdaptiveRate
from nn.training.monitor import Monitor
from nn.training.non_finite import NonFiniteError
from nn.training.orders import Orders

_SLICE_SECONDS = 0.1  # how long an engine may keep us from Ctrl-C and the progress bar


class Descent:
    def __init__(
        self, monitor: Monitor, rng: np.random.Generator | None, *, is_shared: bool
    ) -> None:
        self.monitor, self.engine, self.problem = monitor, monitor.engine, monitor.engine.problem
        batches = self.problem.batches
        # A user's code might draw from a generator that the user passed in.
        is_alone = not is_shared or (self.problem.is_built_in and not monitor.callbacks)
        ahead = self.engine.name == "compiled" and is_alone
        self.orders = Orders(
            batches.rows, monitor.epochs, rng if batches.steps > 1 else None, ahead
        )
        self.slice_steps = 1

    def run(self) -> None:
        with contextlib.closing(self.orders):
            self._run()

    def _run(self) -> None:
        monitor, optimizer = self.monitor, self.problem.optimizer
        kept = None
        while monitor.remaining:
            lr = copy.copy(optimizer.lr)
            if isinstance(optimizer, AdaptiveRate):
                loss, kept = self._reviewed_epoch(optimizer, None if monitor.callbacks else kept)
                monitor.end_epochs([loss], lr)
            else:
                most = 1 if monitor.watches_every_epoch else monitor.remaining
                monitor.end_epochs(self._epochs(most), lr)

    def _reviewed_epoch(self, optimizer: AdaptiveRate, before: float | None) -> tuple[float, float]:
        """An epoch that may be undone: its loss, and the objective at the weights kept."""
        problem = self.problem
        if before is None:
            before = self.engine.evaluate(problem.examples, penalised=True)
        values = problem.values()
        try:
            (loss,) = self._epochs(1)
            after = self.engine.evaluate(problem.examples, penalised=True)
        except NonFiniteError:
            unmoved = all(np.array_equal(p.data, v) for p, v in zip(problem.parameters, values))
            if unmoved or not (optimizer.undo and math.isfinite(before)):
                raise  # no smaller rate would help
            loss, after = before, math.inf
            self.orders.advance(1)
        if optimizer.review(before, after):
            return loss, after
        problem.commit(values, [optimizer.start(value) for value in values])
        return loss, before

    def _epochs(self, most: int) -> list[float]:
        """Run up to `most` epochs, fewer if one ends under `tol`, and give their mean losses."""
        monitor, steps = self.monitor, self.problem.batches.steps
        orders = self.orders.upcoming()[:most]
        below = -math.inf if monitor.tol is None else monitor.tol * steps
        totals, done = np.zeros(len(orders)), 0
        while True:
            stop, began = min(done + self.slice_steps, steps * len(orders)), time.monotonic()
            start, done = done, self.engine.run(orders, done, stop, totals, below)
            pace = (done - start) / (time.monotonic() - began + 1e-6)
            self.slice_steps = max(1, int(pace * _SLICE_SECONDS))
            finished, partial = divmod(done, steps)
            if not partial and (finished == len(orders) or totals[finished - 1] < below):
                self.orders.advance(finished)
                return list((totals[:finished] / steps).tolist())
            latest = totals[finished - 1] / steps if finished else totals[0] / partial
            monitor.progress.show(len(monitor.history.loss) + done / steps, [latest])
