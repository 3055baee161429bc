"""The eager engine: each step runs the Python code again."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nn.data import Array, Examples
from nn.training.non_finite import training_error
from nn.training.problem import BatchFunction, Problem, TrainState
from tinygraph.core.batches import Batches
from tinygraph.core.operand import Value
from tinygraph.core.values import is_finite
from tinygraph.tensor import wrap
from tinygraph.transforms.scan import BatchScan


def add_share(
    function: BatchFunction, rows: int, sums: list[Value], batch: list[Value]
) -> tuple[list[Value], Value]:
    """A batch's share of an average over `rows` rows: added to the `sums`, and of the scalar."""
    result, arrays = function(batch)
    share = len(batch[0]) / rows
    return [so_far + share * array for so_far, array in zip(sums, arrays)], share * result


class EagerEngine:
    name = "eager"

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def refresh(self) -> None:
        """Take in whatever a callback has changed."""
        self.problem.refresh()

    def close(self) -> None:
        """Let go of working memory."""

    def run(self, orders: Array, start: int, stop: int, totals: Array, below: float) -> int:
        """Train as `BatchScan.run` says. Returns the number of the next step."""
        problem = self.problem
        in_parts = problem.steps_in_parts
        gradients = (lambda batch: self.gradients()) if in_parts else problem.gradients
        step = functools.partial(self._committed_step, gradients)
        state = TrainState(problem.parameters, problem.rates(), problem.states())
        steps = BatchScan(step, problem.examples.arrays, problem.batches)
        return steps.run(state, orders, start, stop, totals, below)[1]

    def _committed_step(
        self, gradients_of: BatchFunction, state: TrainState, batch: list[Array]
    ) -> tuple[TrainState, float]:
        """A step, checked and written at once, since a user's code may look at the network."""
        problem = self.problem
        after, loss, gradients = problem.step(state, batch, gradients_of)
        values = [np.asarray(value, p.dtype) for value, p in zip(after.values, problem.parameters)]
        are_finite = all(map(is_finite, values))
        if problem.may_hide_bad_gradients or not (are_finite and math.isfinite(loss)):
            self.check_finite(batch, loss, gradients)
        if not are_finite:
            raise training_error(problem, batch, None)
        problem.commit(values, after.optimizer)
        return TrainState(problem.parameters, state.rates, problem.states()), loss

    def check_finite(self, batch: Sequence[Array], loss: float, gradients: list[Array]) -> None:
        spoilt = [p for p, g in zip(self.problem.parameters, gradients) if not is_finite(g)]
        if spoilt or not math.isfinite(loss):
            raise training_error(self.problem, batch, spoilt)

    def average(
        self,
        key: Any,
        function: BatchFunction,
        examples: Examples,
        parts: Batches,
        zeros: list[Array],
    ) -> tuple[float, list[Array]]:
        """The scalar and the arrays that `function` gives, averaged over a set's parts by size.

        `zeros` are shaped like the arrays. The results last until the next call with this `key`.
        """
        step = functools.partial(add_share, function, parts.rows)
        sums, total = BatchScan(step, examples.arrays, parts).run_in_order(zeros)
        return total, sums

    def gradients(self) -> tuple[float, list[Array]]:
        """The loss on the whole training set, and its gradients."""
        problem, examples = self.problem, self.problem.examples
        zeros = [np.zeros_like(p.data) for p in problem.parameters]
        return self.average(
            "gradients", problem.gradients, examples, problem.parts(examples), zeros
        )

    def evaluate(self, examples: Examples, *, penalised: bool) -> float:
        """The error, or the loss, on a whole set."""
        measure = self.problem.loss if penalised else self.problem.objective.error
        key, parts = (id(examples), penalised), self.problem.parts(examples)

        def function(batch: list[Value]) -> tuple[Value, list[Value]]:
            return measure(*map(wrap, batch)).current, []

        return self.average(key, function, examples, parts, [])[0]
