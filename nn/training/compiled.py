"""The compiled engine: the same step, recorded once and run as native code.

The network and the optimiser hold the truth between runs. Native code works on copies, which
are written back only if they are finite.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from nn.data import Array, Examples
from nn.optimizers import AdaptiveRate, State
from nn.training.eager import BatchFunction, EagerEngine, add_share
from nn.training.parameters import UntrainedTensorError
from nn.training.problem import Problem
from tinygraph.compiler import Loop, NotCompilable
from tinygraph.compiler.record import Recording
from tinygraph.core.batches import Batches
from tinygraph.core.frames import user_frame
from tinygraph.core.operand import Value
from tinygraph.core.values import is_finite

if TYPE_CHECKING:
    from tinygraph.compiler.effects import Effects


class CompiledEngine(EagerEngine):
    name = "compiled"

    def __init__(self, problem: Problem, *, insist: bool) -> None:
        super().__init__(problem)
        self.insist = insist  # raise, rather than run eagerly, what can't be compiled
        self.absorb = False  # compiled with masks only once a NaN has shown up, as the sweep is
        self.loops: dict[Any, Loop] = {}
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
                loop.record_again()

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

    def _watch(self, record: Callable[[], Recording]) -> Recording:
        return self.effects.record(record) if self.effects else record()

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

    def _loaded(
        self,
        key: Any,
        step: Callable[..., Any],
        state: list[Array],
        examples: Examples,
        batches: Batches,
    ) -> Loop | None:
        """The loop for `step`, holding `state`; None if we are running eagerly."""

        def on_placeholders(state: list[Value], batch: list[Value]) -> Any:
            with self.problem.holding(state):  # state starts with the parameters' values
                result = step(state, batch)
                if any(p.data is not x for p, x in zip(self.problem.parameters, state)):
                    raise NotCompilable("it assigns to a parameter; do that in a callback")
                return result

        if key not in self.loops and self.name == "compiled":
            with self._or_eagerly():
                self.loops[key] = Loop(
                    on_placeholders, state, examples.arrays, batches, self._watch
                )
        loop = self.loops.get(key)
        for own, value in zip(loop.state if loop else (), state):
            own[...] = value
        return loop

    def _values(self) -> list[Array]:
        return [p.data for p in self.problem.parameters]

    def _state(self) -> list[Array]:
        """Each parameter's value, then each one's rate, then the optimiser's states."""
        problem = self.problem
        rates = [np.array(rate, p.dtype) for rate, p in zip(problem.rates(), problem.parameters)]
        return [*self._values(), *rates, *(x for state in problem.states() for x in state)]

    def _parts(self, flat: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value], list[State]]:
        count = len(self.problem.parameters)
        rest = iter(flat[2 * count :])
        states = [tuple(next(rest) for _ in state) for state in self.problem.states()]
        return flat[:count], flat[count : 2 * count], states

    def _training_step(self, flat: list[Value], batch: list[Value]) -> tuple[Value, list[Value]]:
        _, rates, states = self._parts(flat)
        loss, gradients = self.problem.gradients(batch, self.absorb)
        if self.problem.may_hide_bad_gradients:
            loss = loss + sum(np.sum(0 * gradient) for gradient in gradients)
        values, states = self.problem.updated(gradients, states, rates)
        return loss, [*values, *rates, *(x for state in states for x in state)]

    def run(self, orders: Array, start: int, stop: int, totals: Array, below: float) -> int:
        problem = self.problem
        if problem.steps_in_parts:  # the gradient is compiled, and the update is too rare to matter
            return super().run(orders, start, stop, totals, below)
        loop = self._loaded(
            "train", self._training_step, self._state(), problem.examples, problem.batches
        )
        if loop is None:
            return super().run(orders, start, stop, totals, below)
        if self._leaves_values and stop == len(orders) * problem.batches.steps:
            # The last step is eager, so that what it keeps is there for callbacks and afterwards.
            if stop - start == 1:
                return super().run(orders, start, stop, totals, below)
            stop -= 1
        trial = totals.copy()
        done = loop.run(orders, start, stop, trial, below)
        values, _, states = self._parts(loop.state)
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
        if not self.absorb:
            self.absorb = True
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
        count = len(self.problem.parameters)

        def step(state: list[Value], batch: list[Value]) -> tuple[Value, list[Value]]:
            share, sums = add_share(function, batch, parts.rows, state[count:])
            return share, state[:count] + sums

        loop = self._loaded(key, step, self._values() + zeros, examples, parts)
        if loop is None or self._leaves_values:
            return super().average(key, function, examples, parts, zeros)
        return loop.run_in_order(), loop.state[count:]
