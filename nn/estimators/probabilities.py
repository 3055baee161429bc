"""A user's classification loss, given the care that cross-entropy by name takes for itself."""

from __future__ import annotations

import numpy as np

import tinygraph as tg
from nn.data import Array
from nn.estimators.probe import Probe
from nn.objective import Loss
from tinygraph.operand import Function, Value

_LARGEST_LOGIT = 30  # from 37 on, a probability rounds to 1


class OnProbabilities:
    """A loss that never sees a probability of 0 or 1.

    If `mirrored`, it scores the class that each sigmoid stands against as well.
    """

    def __init__(self, function: str | Function, output: Function, mirrored: bool) -> None:
        self.loss, self.output, self.mirrored = Loss(function), output, mirrored
        self.__name__ = self.loss.name

    def __call__(self, prediction: Value, target: Value, net_input: Value = None) -> Value:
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


def suited(loss: str | Function, y: Array, weights: Array, output: Function) -> str | Function:
    """The loss itself, unless it needs `OnProbabilities`."""
    if output is not tg.sigmoid and output is not tg.softmax:
        return loss
    # −y ln ŷ ignores a target of 0. With no softmax to hold it down, every output would go to 1.
    targets = np.indices(y.shape).sum(axis=0) % 2.0
    mirrored = output is tg.sigmoid and not np.any(
        Probe(loss, targets, weights, output).slopes(3.0)[targets == 0]
    )
    probe, certain = Probe(loss, y, weights, output), 1000 * (2 * y - 1)
    is_finite = all(
        np.isfinite([probe.mean(z), *probe.steepness(z)]).all() for z in (certain, -certain)
    )
    return loss if is_finite and not mirrored else OnProbabilities(loss, output, mirrored)
