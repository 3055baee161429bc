"""Learning about a loss from what it computes, since its name and its author say nothing."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

import tinygraph as tg
from nn.activations import linear
from nn.data import Array
from nn.objective import Loss, per_row
from tinygraph.core.operand import Function, Shape, Value
from tinygraph.core.primitive import Kind
from tinygraph.core.storage import unwrap
from tinygraph.ops.indexing import getitem
from tinygraph.tensor import Tensor, wrap
from tinygraph.trace.program import Call
from tinygraph.trace.recording import recording

_MANY = 256  # outputs: twice as many as a loop over a list of quantiles is likely to read


@dataclass(frozen=True)
class Probe:
    """A loss on all the rows of a table, at net inputs of our choosing.

    Those may lie where the loss is undefined, so use it with NumPy's warnings off.
    """

    loss: Loss
    y: Array
    weights: Array
    parts: list[Array]  # the rows that the loss is given together
    activation: Function = linear

    def result(self, z: Tensor, y: Array) -> Value:
        return self.loss(self.activation(z), wrap(y), z)

    def _per_row(self, z: Tensor, rows: Array) -> Tensor:
        return per_row(self.result(z, self.y[rows]), len(rows))

    def mean(self, z: Array | float) -> float:
        z, total = np.broadcast_to(z, self.y.shape), 0.0
        for rows in self.parts:
            values = unwrap(self._per_row(wrap(z[rows]), rows))
            total += np.sum(values * self.weights[rows]) / self.weights.sum()
        return float(total)

    def slopes(self, z: Array | float) -> Array:
        """The slope of each row's loss, for each output."""
        gradient = tg.grad(lambda at, rows: len(rows) * self._per_row(at, rows).mean())
        z, slopes = np.broadcast_to(z, self.y.shape), np.empty(self.y.shape)
        for rows in self.parts:
            slopes[rows] = unwrap(gradient(z[rows], rows))
        return slopes

    def slopes_near(self, z: Array, likely: Array) -> Array:
        """The slopes at the constant `z`, or scattered halfway to `likely` net inputs if need be.

        A loss that divides by the predictions' deviation, as a correlation does, is vastly
        steeper at a constant than anywhere that training goes, or has no slope there.
        """
        scattered = (z + np.random.default_rng(0).permutation(likely)) / 2
        both = self.slopes(z), self.slopes(scattered)
        at_z, around = (root_mean_square(slopes, self.weights) for slopes in both)
        is_typical = ((at_z > 0) & (at_z < 3 * around)) | ~((around > 0) & (around < np.inf))
        return np.where(is_typical, *both)

    def steepness(self, z: Array, likely: Array) -> Array:
        """The root mean square of `slopes_near` for each output."""
        return root_mean_square(self.slopes_near(z, likely), self.weights)

    def best_constant(self, start: Array, step: Any, tilt: Any = 1, tries: int = 50) -> Array:
        """Where the loss is lowest, with the weights multiplied by `tilt`. NaN if it is nowhere.

        The step doubles until it has gone too far, and halves from then on.
        """

        def sign_of_slope(z: Array) -> Array:
            return np.asarray(np.sign(self.weights @ (tilt * self.slopes(z))))

        z, uphill = start, sign_of_slope(start)
        sign, has_passed, is_found = uphill, False, uphill == 0
        for _ in range(tries):
            step = step * np.where(has_passed, 0.5, 2)
            z = z - np.where(np.isnan(sign), -uphill, sign) * step  # back from where it's undefined
            sign = sign_of_slope(z)
            has_passed, is_found = has_passed | (sign != uphill), is_found | (sign * uphill <= 0)
        return np.where(is_found, z, np.nan)


def root_mean_square(table: Array, weights: Array) -> Array:
    """Of each column."""
    return np.asarray(np.sqrt(np.average(table**2, axis=0, weights=weights)))


def overall(steepness: Array) -> float:
    """One size for all the outputs. If there is none, `fit` will say what is wrong."""
    size = math.hypot(*steepness) / math.sqrt(len(steepness))
    return size if 0 < size < math.inf else 1.0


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
