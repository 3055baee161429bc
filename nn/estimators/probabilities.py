"""A user's classification loss, given the care that cross-entropy by name takes for itself."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

import tinygraph as tg
from nn.estimators.probe import Probe, WrappedLoss
from tinygraph.operand import Function, Value

_LARGEST_LOGIT = 30  # from 37 on, a probability rounds to 1


class OnProbabilities(WrappedLoss):
    """A loss that never sees a probability of 0 or 1.

    If `mirrored`, it scores the class that each sigmoid stands against as well.
    """

    def __init__(self, function: str | Function, output: Function, mirrored: bool) -> None:
        super().__init__(function)
        self.output, self.mirrored = output, mirrored

    def forward(  # type: ignore[override]
        self, prediction: Value, target: Value, net_input: Value = None
    ) -> Value:
        if (z := net_input) is None:
            opposite = 1 - prediction
        elif self.output is tg.softmax:
            lowest = np.max(z, axis=-1, keepdims=True) - _LARGEST_LOGIT
            return self.loss(tg.softmax(np.maximum(z, lowest)), target, z)
        else:
            kept = np.clip(z, -_LARGEST_LOGIT, _LARGEST_LOGIT)
            prediction, opposite = tg.sigmoid(kept), tg.sigmoid(-kept)
        values = self.loss(prediction, target, z)
        if not self.mirrored:
            return values
        return values + self.loss(opposite, 1 - target, None if z is None else -z)


def suited(probe: Probe) -> str | Function:
    """The probe's loss itself, unless it needs `OnProbabilities`."""
    loss, output = probe.function, probe.activation
    if output is not tg.sigmoid and output is not tg.softmax:
        return loss
    # −y ln ŷ ignores a target of 0. With no softmax to hold it down, every output would go to 1.
    both = replace(probe, y=np.indices(probe.y.shape).sum(axis=0) % 2.0)
    if output is tg.sigmoid and not any(
        both.slopes(z)[both.y == 0].any() for z in (0.1, -3.0, 3.0)
    ):
        return OnProbabilities(loss, output, mirrored=True)
    for z in 1000 * (2 * probe.y - 1), 1000 * (1 - 2 * probe.y):
        if not np.isfinite([probe.mean(z), *probe.steepness(z)]).all():
            return OnProbabilities(loss, output, mirrored=False)
    return loss
