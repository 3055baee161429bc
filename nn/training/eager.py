"""The eager engine: each step runs the Python code again."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from nn.data import Array, Examples
from nn.training.guards import NonFiniteError, explain_non_finite
from nn.training.problem import Problem
from tinygraph.core.batches import Batches
from tinygraph.core.operand import Value
from tinygraph.core.values import is_finite
from tinygraph.tensor import Tensor

BatchFunction: TypeAlias = Callable[[list[Value]], tuple[Value, list[Value]]]


def add_share(
    function: BatchFunction, batch: list[Value], rows: int, sums: list[Value]
) -> tuple[Value, list[Value]]:
    """A batch's share of an average over `rows` rows: of the scalar, and added to the `sums`."""
    result, arrays = function(batch)
    share = len(batch[0]) / rows
    return share * result, [so_far + share * array for so_far, array in zip(sums, arrays)]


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
        """Take steps `start` to `stop`, counted through the epochs whose row orders are given.

        Each step's loss is added to its epoch's total. An epoch whose total ends under `below`
        ends the run early. Returns the number of the next step, which is past `start`.
        """
        problem, batches = self.problem, self.problem.batches
        arrays, rates = problem.examples.arrays, problem.rates()
        for number in range(start, stop):
            epoch, step = divmod(number, batches.steps)
            if batches.steps == 1:
                totals[epoch] += self._step(arrays, rates)
            else:
                rows = orders[epoch, batches.span(step)]
                totals[epoch] += self._step([array.take(rows, 0) for array in arrays], rates)
            if step + 1 == batches.steps and totals[epoch] < below:
                return number + 1
        return stop

    def _step(self, batch: list[Array], rates: list[float]) -> float:
        problem = self.problem
        loss, gradients = self.gradients() if problem.steps_in_parts else problem.gradients(batch)
        if problem.may_hide_bad_gradients or not math.isfinite(loss):
            self.check_finite(batch, loss, gradients)
        values, states = problem.updated(gradients, problem.states(), rates)
        values = [np.asarray(value, p.dtype) for value, p in zip(values, problem.parameters)]
        if not all(map(is_finite, values)):
            self.check_finite(batch, loss, gradients)
            self._fail("The optimiser's update made a weight NaN or infinite")
        problem.commit(values, states)
        return float(loss)

    def check_finite(self, batch: Sequence[Array], loss: float, gradients: list[Array]) -> None:
        spoilt: list[Tensor] = [
            p for p, gradient in zip(self.problem.parameters, gradients) if not is_finite(gradient)
        ]
        if spoilt or not math.isfinite(loss):
            self._fail(
                explain_non_finite(lambda: self.problem.loss(batch), next(iter(spoilt), None))
            )

    def _fail(self, what: str) -> NoReturn:
        lr = getattr(self.problem.optimizer, "lr", None)
        lower = f"lower the learning rate (lr={lr}) or " if lr else ""
        raise NonFiniteError(
            f"{what}.\nIf training diverged, {lower}scale X and Y to about unit size. "
            "The network keeps its last finite weights."
        )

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
        total, arrays = 0.0, zeros
        for span in map(parts.span, range(parts.steps)):
            batch = [array[span] for array in examples.arrays]
            share, arrays = add_share(function, batch, parts.rows, arrays)
            total += float(share)
        return total, arrays

    def gradients(self) -> tuple[float, list[Array]]:
        """The loss on the whole training set, and its gradients."""
        problem, examples = self.problem, self.problem.examples
        zeros = [np.zeros_like(p.data) for p in problem.parameters]
        return self.average(
            "gradients", problem.gradients, examples, problem.parts(examples), zeros
        )

    def evaluate(self, examples: Examples, *, penalised: bool) -> float:
        """The error, or the loss, on a whole set."""
        measure = self.problem.loss if penalised else self.problem.error
        key, parts = (id(examples), penalised), self.problem.parts(examples)
        return self.average(key, lambda batch: (measure(batch).current, []), examples, parts, [])[0]
