"""Telling a loss that was written for more outputs than the network has."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

import tinygraph as tg
from nn.data import Array
from nn.estimators.probe import Probe
from tinygraph.core.operand import Value
from tinygraph.ops.indexing import getitem
from tinygraph.tensor import Tensor

_MANY = 256  # outputs: twice as many as a loop over a list of quantiles is likely to read


def check_width(probe: Probe, advice: str, *, may_combine: bool) -> None:
    """Refuse a loss that would make something different of more outputs, if it had them.

    With `may_combine`, several terms can share an output if they agree on where it should be.
    """
    y = probe.y[probe.parts[0]]
    outputs = y.shape[1]
    try:
        steps = _Steps.of(probe, y)
    except (IndexError, ValueError) as error:
        if isinstance(error, IndexError) or "could not be broadcast" in str(error):
            raise ValueError(
                f"The loss failed on {outputs} output(s): {error}. {advice}"
            ) from error
        raise
    if not (steps.widths or steps.picks):
        return
    try:  # a width that follows the number of rows comes from comparing rows, which is fine
        few = np.resize(y, (24 if len(y) == 16 else 16, outputs))
        y, widths = few, steps.widths & _Steps.of(probe, few).widths
    except Exception:  # it is tied to these rows
        widths = steps.widths - {y.size}

    # With more outputs, a loss may expect the targets as they are, or one for each output.
    trials = [_Trial(probe, y, is_repeated) for is_repeated in (False, True)]
    if steps.picks_nothing:
        reads = [trial.reads(outputs + 1) for trial in trials]
        is_refused = not any(read is not None and not read[outputs] for read in reads)
    else:
        is_refused = steps.picks and any(trial.stops_short() for trial in trials)
    if is_refused or (widths and any(trial.differs(widths, may_combine) for trial in trials)):
        raise ValueError(
            f"The loss seems to be written for more outputs than the network's {outputs}. {advice} "
            f"If {outputs} is what you mean, say so by starting the loss with "
            f"`p = p[:, :{outputs}]`, where p is its prediction."
        )


@dataclass
class _Steps:
    """What a loss does with its prediction. A final mean would hide it, so each step is watched."""

    widths: set[int] = field(default_factory=set)  # values in a row, wherever it is stretched
    picks: bool = False  # it indexes, or loops over, what it has made of the prediction
    picks_nothing: bool = False  # as a slice past the last output does

    @classmethod
    def of(cls, probe: Probe, y: Array) -> _Steps:
        steps, sizes = cls(), set()

        def watch(result: Tensor, inputs: tuple[Value, ...]) -> None:
            shapes = [np.shape(x) for x in inputs]
            tracked = [x.shape for x in inputs if isinstance(x, Tensor) and x.requires_grad]
            if tracked and result.op is getitem:
                steps.picks = True
                steps.picks_nothing |= result.shape[:1] == (len(y),) and not result.size
            elif tracked and _broadcast(tracked) != result.shape == _broadcast(shapes):
                sizes.add(result.size)

        z = Tensor(np.full(y.shape, 0.5), requires_grad=True)
        with observing(watch):
            sizes.add(math.prod(np.shape(probe.result(z, y))))
        steps.widths = {size // len(y) for size in sizes if size // len(y) > y.shape[1]}
        return steps


@dataclass(frozen=True)
class _Trial:
    """The loss, given more outputs than there are, all for the first column of the targets."""

    probe: Probe
    y: Array
    is_repeated: bool

    def _targets(self, width: int) -> Array:
        return np.repeat(self.y[:, :1], width if self.is_repeated else self.y.shape[1], axis=1)

    def _slopes(self, row: Array) -> Array | None:
        """Where every row has these outputs. None if the loss can't take so many."""
        z, y = np.tile(row, (len(self.y), 1)), self._targets(len(row))
        with suppress(Exception), np.errstate(all="ignore"):
            return np.asarray(tg.grad(lambda at: np.sum(self.probe.result(at, y)))(z))
        return None

    def reads(self, width: int) -> Array | None:
        """Which of this many outputs the loss depends on."""
        lowest, span = self.y[:, 0].min(), np.ptp(self.y[:, 0]) or 1
        ramp = lowest + span * np.linspace(0.1, 0.9, width)
        # Both ways round, for a loss that looks only at its largest or smallest errors.
        rising, falling = self._slopes(ramp), self._slopes(ramp[::-1])
        if rising is None or falling is None:
            return None
        return np.asarray(rising.any(axis=0) | falling.any(axis=0))

    def stops_short(self) -> bool:
        """Whether it reads more outputs, but only so many, as `zip(p.T, quantiles)` does."""
        outputs = self.y.shape[1]
        read = self.reads(2 * outputs + _MANY)
        return read is not None and bool(read[outputs]) and not read[len(read) // 2 :].any()

    def differs(self, widths: set[int], may_combine: bool) -> bool:
        """Whether it would take more outputs, and is not known to treat them all alike."""
        outputs = self.y.shape[1]
        for width in sorted({outputs + 1, *widths}):
            if (read := self.reads(width)) is not None:
                return any(read[outputs:]) and not (may_combine and self._leans_alike(width))
        return False

    def _leans_alike(self, width: int) -> bool:
        """Whether each output's slopes far above and far below the targets have the same ratio.

        That ratio is what sets one quantile apart from another. A weight, an offset or a bin of
        a histogram leaves it alone.
        """
        far = np.full(width, 1e3 * (1 + np.abs(self.y).max()))
        above, below = self._slopes(far), self._slopes(-far)
        if above is None or below is None or not np.all(np.hypot(above, below) > 0):
            return False
        z = Tensor(np.tile(far, (len(self.y), 1)))
        if np.size(self.probe.result(z, self._targets(width))) > z.size:
            return False  # several terms for each output, which the slopes have added together
        lean = np.arctan2(above - below, above + below)
        return bool(np.isfinite([above, below]).all() and np.ptp(lean, axis=1).max() < 1e-9)


def _broadcast(shapes: list[tuple[int, ...]]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None
