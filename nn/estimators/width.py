"""Telling a loss that was written for more outputs than the network has."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import tinygraph as tg
from nn.data import Array
from nn.estimators.probe import Probe
from tinygraph.core.operand import Shape
from tinygraph.core.primitive import Kind
from tinygraph.ops.indexing import getitem
from tinygraph.tensor import Tensor
from tinygraph.trace.program import Call
from tinygraph.trace.recording import recording

_MANY = 256  # outputs: twice as many as a loop over a list of quantiles is likely to read


def check_width(probe: Probe, advice: str, *, may_combine: bool) -> None:
    """Refuse a loss that would make something different of more outputs, if it had them.

    With `may_combine`, several terms can share an output if they agree on where it should be.
    """
    y = probe.y[probe.parts[0]]
    outputs = y.shape[1]
    picks, widths = _picks_and_widths(probe, y, advice)
    picks_nothing = any(shape[:1] == (len(y),) and 0 in shape for shape in picks)
    if not (picks or widths):
        return
    try:  # a width that follows the number of rows comes from comparing rows, which is fine
        few = np.resize(y, (24 if len(y) == 16 else 16, outputs))
        y, widths = few, widths & _picks_and_widths(probe, few, advice)[1]
    except Exception:  # the loss works on these rows only
        widths -= {y.size}

    # With more outputs, a loss may expect the targets as they are, or one for each output.
    widened = [_WiderLoss(probe, y, is_repeated) for is_repeated in (False, True)]
    if picks_nothing:  # as a slice past the last output does
        reads = [loss.reads(outputs + 1) for loss in widened]
        is_refused = not any(read is not None and not read[outputs] for read in reads)
    else:
        is_refused = bool(picks) and any(loss.stops_short() for loss in widened)
    if is_refused or (widths and any(loss.differs(widths, may_combine) for loss in widened)):
        raise ValueError(
            f"The loss seems to be written for more outputs than the network's {outputs}. {advice} "
            f"If {outputs} is what you mean, say so by starting the loss with "
            f"`p = p[:, :{outputs}]`, where p is its prediction."
        )


def _picks_and_widths(probe: Probe, y: Array, advice: str) -> tuple[list[Shape], set[int]]:
    """The shapes that a loss gets by indexing, and the columns of each result wider than `y`.

    A final mean would hide both, so they are read from the trace.
    """
    with recording() as trace:
        try:
            result = probe.result(Tensor(np.full(y.shape, 0.5), requires_grad=True), y)
        except (IndexError, ValueError) as error:
            if isinstance(error, IndexError) or trace.failed_to_broadcast():
                failure = f"The loss failed on {y.shape[1]} output(s): {error}."
                raise ValueError(f"{failure} {advice}") from error
            raise
    calls = [call for call in trace.calls if any(x.is_tracked for x in call.inputs)]
    shapes = [np.shape(result), *(call.outputs[0].shape for call in calls if _stretches(call))]
    widths = {math.prod(shape) // len(y) for shape in shapes}
    picks = [call.outputs[0].shape for call in calls if call.op is getitem]
    return picks, {width for width in widths if width > y.shape[1]}


def _stretches(call: Call) -> bool:
    """Whether a call broadcasts its tracked inputs or, if it is opaque, gives more values."""
    tracked, shape = [x.shape for x in call.inputs if x.is_tracked], call.outputs[0].shape
    if call.kind is Kind.ELEMENTWISE:
        return np.broadcast_shapes(*tracked) != shape
    return call.kind is Kind.OPAQUE and math.prod(shape) > sum(map(math.prod, tracked))


@dataclass(frozen=True)
class _WiderLoss:
    """The loss, given more outputs than there are, all for the first column of the targets."""

    probe: Probe
    y: Array
    is_repeated: bool

    def _targets(self, width: int) -> Array:
        return np.repeat(self.y[:, :1], width if self.is_repeated else self.y.shape[1], axis=1)

    def _slopes(self, row: Array) -> Array | None:
        """Where every row has these outputs. None if the loss can't take so many."""
        z, y = np.tile(row, (len(self.y), 1)), self._targets(len(row))
        with suppress(Exception):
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
                return any(read[outputs:]) and not (may_combine and self._tilts_alike(width))
        return False

    def _tilts_alike(self, width: int) -> bool:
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
        angle = np.arctan2(above - below, above + below)
        return bool(np.isfinite([above, below]).all() and np.ptp(angle, axis=1).max() < 1e-9)
