"""The compiled engine: the same step, traced once and run as native code.

The network and the optimiser hold the truth between runs. Native code works on copies, which
are written back only if they are finite.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from nn.data import Array, Examples
from nn.optimizers import AdaptiveRate
from nn.training.eager import EagerEngine, add_share
from nn.training.parameters import UntrainedTensorError
from nn.training.problem import BatchFunction, Problem, TrainState
from tinygraph.compiler import NotCompilable
from tinygraph.core.batches import Batches
from tinygraph.core.frames import user_frame
from tinygraph.core.operand import Value
from tinygraph.core.values import is_finite
from tinygraph.transforms.scan import BatchScan, BatchStep

if TYPE_CHECKING:
    from tinygraph.compiler.effects import Effects


class CompiledEngine(EagerEngine):
    name = "compiled"

    def __init__(self, problem: Problem, *, insist: bool) -> None:
        super().__init__(problem)
        self.insist = insist  # raise, rather than run eagerly, what can't be compiled
        self.masks = False  # zero absorbs only once a NaN has shown up, as in `backpropagate`
        self.loops: dict[Any, BatchScan] = {}
        self.layout = self._layout()  # what the loops were made for
        self.effects = self._effects()

    def refresh(self) -> None:
        super().refresh()
        before, self.layout = self.layout, self._layout()
        self.effects = self._effects()
        if self.layout != before:
            self.loops.clear()
        with self._or_eagerly():
            for loop in self.loops.values():
                loop.trace_again(self._watch)

    def close(self) -> None:
        self.loops.clear()  # their steps refer back to us, so they would wait for the collector
        self.effects = None

    def _effects(self) -> Effects | None:
        """What watches the user's code in a step, if there is any."""
        problem = self.problem
        if problem.is_built_in:
            return None
        from tinygraph.compiler.effects import Effects

        optimizer = problem.optimizer
        roots = [problem.objective] if optimizer.is_built_in else [problem.objective, optimizer]
        updated = {"state", "lr"} if isinstance(optimizer, AdaptiveRate) else {"state", "damping"}
        return Effects(roots, problem.parameters, (optimizer, updated))

    @property
    def _watch(self) -> Any:
        return self.effects and self.effects.watch

    @property
    def _leaves_values(self) -> bool:
        """Whether a step keeps something, such as `self.h = …`, that only Python can set."""
        return self.effects is not None and self.effects.leaves_values

    def _layout(self) -> list[Any]:
        pairs = zip(self.problem.parameters, self.problem.states())
        return [(id(p), p.dtype, *(x.shape for x in (p, *state))) for p, state in pairs]

    @contextmanager
    def _or_eagerly(self) -> Iterator[None]:
        try:
            yield
        except NotCompilable as reason:
            if isinstance(reason.__cause__, UntrainedTensorError):  # no engine would help
                raise reason.__cause__ from None
            if self.insist:
                raise NotCompilable(f"The step can't be compiled, because {reason}.") from reason
            warnings.warn(
                f"Training runs eagerly, which is slower, because {reason}. "
                "Pass engine='eager' if that is what you want.",
                stacklevel=user_frame()[1],
            )
            self.name = "eager"
            self.loops.clear()

    def _loop(
        self, key: Any, step: BatchStep, state: Any, examples: Examples, batches: Batches
    ) -> BatchScan | None:
        """The compiled scan of `step`; None if we are running eagerly."""
        if key not in self.loops and self.name == "compiled":
            with self._or_eagerly():
                loop = BatchScan(step, examples.arrays, batches)
                loop.compile(state, self._watch)
                self.loops[key] = loop
        return self.loops.get(key)

    def _values(self) -> list[Array]:
        return [p.data for p in self.problem.parameters]

    def _step(self, state: TrainState, batch: list[Value]) -> tuple[TrainState, Value]:
        problem = self.problem
        gradients_of = functools.partial(problem.gradients, masks=self.masks)
        after, loss, gradients = problem.step(state, batch, gradients_of)
        if problem.may_hide_bad_gradients:  # 0 × NaN is NaN, so the loss gives them away
            loss = loss + sum(np.sum(0 * gradient) for gradient in gradients)
        return after, loss

    def run(self, orders: Array, start: int, stop: int, totals: Array, below: float) -> int:
        problem = self.problem
        if problem.steps_in_parts:  # the gradient is compiled, and the update is too rare to matter
            return super().run(orders, start, stop, totals, below)
        rates = [np.array(rate, p.dtype) for rate, p in zip(problem.rates(), problem.parameters)]
        state = TrainState(self._values(), rates, problem.states())
        loop = self._loop("train", self._step, state, problem.examples, problem.batches)
        if loop is None:
            del state  # while it holds their arrays, each use of a parameter would copy it
            return super().run(orders, start, stop, totals, below)
        if self._leaves_values and stop == len(orders) * problem.batches.steps:
            # The last step is eager, so that what it keeps is there for callbacks and afterwards.
            if stop - start == 1:
                return super().run(orders, start, stop, totals, below)
            stop -= 1
        trial = totals.copy()
        (values, _, states), done = loop.run(state, orders, start, stop, trial, below)
        if is_finite(trial) and all(map(is_finite, values)):
            totals[:] = trial
            problem.commit(values, states)
            return done

        # Halve the run until one step is to blame. The eager engine then says what is wrong
        # with it. If it finds nothing, the NaN was masked out, so compile the step with masks.
        if done - start > 1:
            middle = (start + done) // 2
            reached = self.run(orders, start, middle, totals, below)
            epoch, partial = divmod(reached, problem.batches.steps)
            ended = not partial and totals[epoch - 1] < below
            return reached if ended else self.run(orders, middle, done, totals, below)
        done = super().run(orders, start, done, totals, below)
        if not self.masks:
            self.masks = True
            del self.loops["train"]
        return done

    def average(
        self,
        key: Any,
        function: BatchFunction,
        examples: Examples,
        parts: Batches,
        zeros: list[Array],
    ) -> tuple[float, list[Array]]:
        def step(state: Any, batch: list[Value]) -> tuple[Any, Value]:
            values, sums = state
            with self.problem.at(values):
                sums, share = add_share(function, parts.rows, sums, batch)
            return (values, sums), share

        state = self._values(), zeros
        loop = self._loop(key, step, state, examples, parts)
        if loop is None or self._leaves_values:
            del state
            return super().average(key, function, examples, parts, zeros)
        (_, sums), total = loop.run_in_order(state)
        return total, sums
