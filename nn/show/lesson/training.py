"""Training a copy of the network for each loss, and what it has learnt at each slider stop."""

from __future__ import annotations

import base64
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nn.data import Array, Examples
from nn.layers import MLP
from nn.objective import Loss, Objective
from nn.optimizers import Optimizer
from nn.training.fit import fit
from tinygraph.compiler import NotCompilable
from tinygraph.core.context import TRACKING, setting
from tinygraph.tensor import wrap

# Budgets for all of a lesson's training. They are counts, so one call always gives one page.
_COMPILED_WORK = 2e9  # rows × epochs × (parameters + the overhead below)
_OVERHEAD = 500
_EAGER_STEPS = 12_000
_ENOUGH_STEPS = 200_000  # more would only stretch the flat end of the curve
_ENOUGH_WHOLE_SET_EPOCHS = 200
_EPOCHS = (5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)

POINTS_ALONG = {1: 120, 2: 40}  # by the number of inputs
_MOST_OUTPUTS = 8
_MOST_DOTS = 300


@dataclass(frozen=True)
class Trainer:
    """How each copy is trained."""

    examples: Examples
    optimizer: Optimizer
    batch_size: Any
    epochs: int
    seed: Any

    def stops(self, most: int) -> list[int]:
        """The epochs to keep, closer together at the start, where most happens."""
        return sorted({round(self.epochs * share**2) for share in np.linspace(0, 1, most)})

    def run(self, net: MLP, loss: Loss, engine: str, stops: Sequence[int]) -> Iterator[MLP]:
        """One copy of `net`, as it is at each stop in turn. The first stop is before training."""
        # Copied together, so that what the optimiser remembers of `net` belongs to the copy.
        net, optimizer = copy.deepcopy((net, self.optimizer))
        options = {"loss": loss.function, "optimizer": optimizer, "batch_size": self.batch_size}
        options |= {"seed": np.random.default_rng(self.seed), "engine": engine, "progress": False}
        yield net
        for done, stop in itertools.pairwise(stops):
            fit(net, *self.examples.arrays, epochs=stop - done, **options)
            yield net

    def error(self, net: MLP, loss: Loss) -> float:
        """E: the mean error over the training rows."""
        # With a graph, since cross-entropy finds its logits there.
        with setting(TRACKING, True), np.errstate(all="ignore"):
            error = Objective(net, loss.function).error(*map(wrap, self.examples.arrays))
        return float(error.item())


def engine_for(net: MLP, loss: Loss, examples: Examples, optimizer: Optimizer) -> str:
    """Whether this training compiles, which decides how much of it a lesson can afford."""
    trial = Trainer(Examples(examples.x[:2], examples.y[:2]), optimizer, "auto", 1, 0)
    try:
        list(trial.run(net, loss, "compiled", [0, 1]))
    except NotCompilable:
        return "eager"
    return "compiled"


def affordable(
    net: MLP, rows: int, optimizer: Optimizer, engines: Sequence[str]
) -> tuple[Array, int]:
    """The rows and the number of epochs that take about a second. Rows go only if they must."""
    parameters = sum(p.size for p in net.parameters())
    compiled = (parameters + _OVERHEAD) / _COMPILED_WORK
    eager = 1 / _EAGER_STEPS + 6 * compiled
    steps = 1 / sum(compiled if engine == "compiled" else eager for engine in engines)
    is_whole_set = optimizer.default_batch_size is None
    enough = _ENOUGH_WHOLE_SET_EPOCHS * rows if is_whole_set else _ENOUGH_STEPS
    epochs = max((n for n in _EPOCHS if n * rows <= min(steps, enough)), default=_EPOCHS[0])
    kept = min(rows, max(1, int(steps / epochs)))
    return np.sort(np.random.default_rng(0).permutation(rows)[:kept]), epochs


class FittedFunction:
    """What a network computes on a grid around the data.

    That is a curve for one input. For two, a decision boundary, or the first output as a shade.
    """

    def __init__(self, net: MLP, examples: Examples) -> None:
        x, y, outputs = examples.x, examples.y, net.sizes[-1]
        self.examples, self.side = examples, POINTS_ALONG[net.sizes[0]]
        self.ranges = [_padded(column, 0.12) for column in x.T]
        axes = np.meshgrid(*(np.linspace(*ends, self.side) for ends in self.ranges))
        self.grid = np.stack([axis.ravel() for axis in axes], axis=1)
        are_exclusive = outputs <= _MOST_OUTPUTS and (y.sum(axis=1) == 1).all()
        if net.inputs == 1:
            self.kind, self.outputs = "curve", min(outputs, _MOST_OUTPUTS)
        elif np.isin(y, (0, 1)).all() and (outputs == 1 or are_exclusive):
            self.kind, self.outputs = "boundary", outputs
        else:
            self.kind, self.outputs = "surface", 1
        self.size = len(self.grid) * self.outputs * 4 // 3  # the bytes that one snapshot takes

    def snapshot(self, net: MLP) -> dict[str, Any]:
        """The outputs, at a byte each between `low` and `high`."""
        outputs = MLP.predict(net, self.grid)  # a subclass's own predict may give labels, say
        values = np.nan_to_num(outputs[:, : self.outputs].T, posinf=0, neginf=0)
        low, high = float(values.min()), float(values.max())
        levels = np.rint(255 * (values - low) / (high - low or 1)).astype(np.uint8)
        return {"low": low, "high": high, "levels": base64.b64encode(levels.tobytes()).decode()}

    def description(self, names: list[str], marked: Array) -> dict[str, Any]:
        """What all snapshots share. `marked` has the inputs and targets of the worked examples."""
        rows = np.linspace(0, len(self.examples) - 1, min(len(self.examples), _MOST_DOTS))
        dots = np.hstack([self.examples.x, self.examples.y[:, : self.outputs]])[rows.astype(int)]
        return {
            "kind": self.kind,
            "side": self.side,
            "outputs": self.outputs,
            "names": names,
            "ranges": self.ranges,
            "targetRange": _padded(self.examples.y[:, : self.outputs], 0.1),
            "dots": [[for_json(x) for x in dot] for dot in dots],
            "marked": [[for_json(x) for x in dot] for dot in marked],
        }


def for_json(value: float) -> float | None:
    """A number as JSON can hold it."""
    return float(f"{value:.7g}") if np.isfinite(value) else None


def _padded(values: Array, margin: float) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    pad = margin * (high - low) or max(1.0, abs(low))
    return low - pad, high + pad
