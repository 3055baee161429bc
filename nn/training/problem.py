"""One training step, written once. The eager engine calls it, and the compiler traces it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from nn.checks import positive_number
from nn.data import Array, Examples
from nn.objective import Objective
from nn.optimizers import SGD, Adam, AdaptiveRate, Momentum, Optimizer, State
from nn.training.parameters import Reads, Selection
from tinygraph.backward import backpropagate, chain_rule, topological_order
from tinygraph.core.batches import Batches
from tinygraph.core.node import Gradients
from tinygraph.core.operand import Value
from tinygraph.core.storage import bound
from tinygraph.core.values import is_finite
from tinygraph.tensor import Tensor, wrap
from tinygraph.trace.program import NotCompilable

BatchFunction: TypeAlias = Callable[[list[Value]], tuple[Value, list[Value]]]

_ROWS_IN_A_PART = 2048


class TrainState(NamedTuple):
    """All that a step reads and changes, with an entry in each list for each parameter."""

    values: Sequence[Value]  # arrays or tracers; or the parameters, for the values that they have
    rates: Sequence[Value]
    optimizer: Sequence[State]


class Problem:
    """What is trained, on which examples, by which rule."""

    def __init__(
        self,
        objective: Objective,
        selection: Selection,
        examples: Examples,
        batches: Batches,
        optimizer: Optimizer,
    ) -> None:
        self.objective, self.examples, self.batches = objective, examples, batches
        self.net, self.selection, self.optimizer = objective.net, selection, optimizer
        # With these rules, a gradient that is not finite always gives a weight that is not.
        self.may_hide_bad_gradients = type(optimizer) not in (SGD, Momentum, AdaptiveRate, Adam)
        self.refresh()

    def refresh(self) -> None:
        """Look at the network again: a callback may have frozen or replaced parameters."""
        leaves = self.selection.leaves()
        self.parameters = [p for p in leaves if p.requires_grad]
        if not self.parameters:
            owner = "parameters" if self.selection.is_explicit else "net"
            raise ValueError(
                f"{owner} has no parameter with requires_grad=True, so nothing to train."
            )
        for p in leaves:
            if not (isinstance(p.data, np.ndarray) and p.data.flags.writeable):
                p.data = np.array(p.data)
            if p.requires_grad and (p.dtype.kind != "f" or not is_finite(p.data)):
                name = self.selection.name(p)
                raise ValueError(f"The parameter {name} must hold finite floating-point numbers.")
        self.selection.check_apart(leaves)
        self.reads = Reads(self.selection, self.parameters)
        self.optimizer.prepare(self.parameters)

    @property
    def is_built_in(self) -> bool:
        """Whether a step runs no code of a user's."""
        return self.objective.is_built_in and self.optimizer.is_built_in

    @property
    def units(self) -> int:
        """About how many neurons the network has."""
        return sum(p.shape[-1] for p in self.net.parameters() if p.ndim > 1)

    def rates(self) -> list[float]:
        """The learning rate of each parameter."""
        lr = self.optimizer.lr
        if not isinstance(lr, (list, tuple, np.ndarray)):
            return [positive_number("lr", lr, or_zero=True)] * len(self.parameters)
        layers = getattr(self.net, "layers", [self.net])
        rate_of = {p: float(rate) for rate, layer in zip(lr, layers) for p in layer.parameters()}
        if len(lr) != len(layers):
            raise ValueError(
                f"lr lists {len(lr)} rates, but net.layers has {len(layers)}: give one rate for "
                "each layer, or a single number."
            )
        if outside := [self.selection.name(p) for p in self.parameters if p not in rate_of]:
            raise ValueError(
                f"lr lists a rate for each layer, but the parameter {outside[0]} is not in "
                "net.layers: give a single number."
            )
        return [rate_of[p] for p in self.parameters]

    def states(self) -> list[State]:
        return [self.optimizer.state[p] for p in self.parameters]

    def loss(self, *batch: Tensor) -> Tensor:
        """The error with its penalty."""
        error = self.objective.error(*batch)
        return self.objective.penalised(error, len(self.examples))  # type: ignore[no-any-return]

    def parts(self, examples: Examples) -> Batches:
        """A whole set, split to bound memory if it is large and that is known to change nothing."""
        rows = len(examples)
        splits = rows > _ROWS_IN_A_PART and self.objective.goes_row_by_row
        return Batches.of(rows, _ROWS_IN_A_PART if splits else rows)

    @property
    def steps_in_parts(self) -> bool:
        """Whether a step is on so many rows that its gradient is best summed part by part."""
        is_long = self.batches.steps == 1 and self.batches.rows > 16 * _ROWS_IN_A_PART
        return is_long and self.parts(self.examples).steps > 1

    def gradients(self, batch: Sequence[Value], masks: bool = True) -> tuple[Value, list[Value]]:
        """The loss and its gradient for each parameter. No `.grad` is touched.

        Without `masks`, zero does not absorb.
        """
        loss, nodes = self.reads.graph(lambda: self.loss(*map(wrap, batch)))
        found = (backpropagate if masks else chain_rule)(nodes, np.array(1, loss.dtype))
        return loss.current, self.of_parameters(found)

    def of_parameters(self, found: Gradients) -> list[Value]:
        """The parameters' gradients out of all those found; zeros for any that were not reached."""
        gradients = [found.get(p) for p in self.parameters]
        return [
            np.zeros(p.shape, p.dtype) if g is None else g
            for p, g in zip(self.parameters, gradients)
        ]

    def step(
        self, state: TrainState, batch: list[Value], gradients_of: BatchFunction
    ) -> tuple[TrainState, Value, list[Value]]:
        """The next state, and the loss and gradients that led to it. Nothing is changed."""
        if state.values is not self.parameters:
            with self.at(state.values):
                return self.step(state._replace(values=self.parameters), batch, gradients_of)
        loss, gradients = gradients_of(batch)
        values, states = [], []
        for p, gradient, own, lr in zip(self.parameters, gradients, state.optimizer, state.rates):
            pair = self.optimizer.update(p.data, gradient, own, lr)
            if not isinstance(pair, tuple):
                raise TypeError(
                    "An optimiser's update must return a pair: (next value, next state)."
                )
            value, after = pair
            values.append(value)
            states.append(tuple(after))
        return TrainState(values, state.rates, states), loss, gradients

    @contextmanager
    def at(self, values: Sequence[Value]) -> Iterator[None]:
        """Inside this `with` block, read the parameters as having these values."""
        with bound(dict(zip(self.parameters, values))):
            yield
            if any(p.data is not value for p, value in zip(self.parameters, values)):
                raise NotCompilable("it assigns to a parameter; do that in a callback")

    def values(self) -> list[Array]:
        return [p.data.copy() for p in self.parameters]

    def commit(self, values: Sequence[Array], states: Sequence[State] = ()) -> None:
        """Write a step's results into the network and the optimiser, all of them or none."""
        try:
            self._write(values, states)
        except KeyboardInterrupt:
            self._write(values, states)
            raise

    def _write(self, values: Sequence[Array], states: Sequence[State]) -> None:
        kept = self.optimizer.state
        for p, state in zip(self.parameters, states):
            kept[p] = state and tuple([np.array(s, p.dtype) for s in state])
        for p, value in zip(self.parameters, values):
            p.data[...] = value


def gradients_from(root: Tensor) -> Gradients:
    """Those that `root.backward()` would find, without setting any `.grad`."""
    return backpropagate(topological_order(root), np.ones(root.shape, root.dtype))
