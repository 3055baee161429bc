"""A regression loss in the user's own units, made to suit a network that works in scaled ones."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from nn.data import Array
from nn.estimators.probe import Probe, overall, root_mean_square
from nn.estimators.tables import Scaling
from nn.module import Module
from nn.objective import Loss
from tinygraph.core.operand import Function, Value
from tinygraph.tensor import Tensor, wrap


class InTargetUnits(Module):
    """A user's loss, handed predictions and targets with their scaling undone."""

    def __init__(self, function: str | Function, scaling: Scaling) -> None:
        self.function = function  # as an attribute, so that `fit` finds any parameters it has
        self.loss, self.scaling = Loss(function), scaling
        self.__name__ = self.loss.name
        self.factor: float | Array = 1.0  # on the result, or on each of its columns
        self.slope_factors: Array | None = None  # on each output's slope, but not on the result
        self.weight_seen = 0.0
        self.steepness = np.zeros_like(scaling.spread)  # in the user's units, on the rows seen

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "divisor" not in state:
            vars(self).update(state)
            return
        # Version 0.1.0 kept one steepness for all the outputs, in scaled units.
        InTargetUnits.__init__(self, state["loss"].function, state["scaling"])
        self.factor = 1 / state["divisor"]
        self.weight_seen = float(np.max(self.scaling.moments.n_samples_seen_))
        spread = self.scaling.spread
        self.steepness = state["divisor"] / np.where(spread > 0, spread, np.inf)

    def forward(  # type: ignore[override]
        self, prediction: Value, target: Value, net_input: Value = None
    ) -> Value:
        is_linear = net_input is prediction
        if self.slope_factors is not None and isinstance(prediction, Tensor):
            fixed = prediction.detach()
            prediction = fixed + (prediction - fixed) * self.slope_factors
        unscaled = self.scaling.undo(prediction)
        values = self.loss(
            unscaled, self.scaling.undo(target), unscaled if is_linear else net_input
        )
        return None if values is None else values * self.factor

    def calibrate(
        self, probe: Probe, steepness: Array, earlier: InTargetUnits | None, compares_values: bool
    ) -> None:
        """Make the typical slope 1, so that rates and alpha suit any units.

        `probe` has the user's own loss and targets, and `steepness` is its slope there. An
        optimiser that `compares_values` needs slopes that match the result.
        """
        self.weight_seen, self.steepness = probe.weights.sum(), np.nan_to_num(steepness, posinf=0)
        if earlier is not None:
            self.weight_seen += earlier.weight_seen
            share = earlier.weight_seen / self.weight_seen
            self.steepness = np.hypot(
                share**0.5 * earlier.steepness, (1 - share) ** 0.5 * self.steepness
            )
        scaled = self.steepness * self.scaling.spread
        boosts = _boosts(scaled, self.scaling.spread)
        if np.any(boosts > 1) and self._goes_column_by_column(probe):
            self.factor = boosts / overall(scaled * boosts)
        elif np.any(boosts > 1) and not compares_values:
            # The best prediction for a row, where its expected slopes are 0, stays where it was.
            self.factor, self.slope_factors = 1 / overall(scaled * boosts), boosts
        else:
            self.factor = 1 / overall(scaled)

    def _goes_column_by_column(self, probe: Probe) -> bool:
        """Whether the result has a column for each output, which depends on that output alone."""
        y, weighted = self.scaling.apply(probe.y), copy.copy(self)
        weighted.factor = 1.0 + np.arange(y.shape[1])
        probe = replace(probe, loss=Loss(self), y=y)
        z = (y.mean(axis=0) + np.random.default_rng(0).permuted(y, axis=0)) / 2
        rows = probe.parts[0]
        if np.shape(probe.result(wrap(z[rows]), y[rows])) != y[rows].shape:
            return False
        slopes = replace(probe, loss=Loss(weighted)).slopes(z)
        return bool(np.allclose(slopes, probe.slopes(z) * weighted.factor, 1e-9, 0))


def units_of_prediction(probe: Probe) -> tuple[Array, Array] | None:
    """The centre and spread of the predictions that a loss wants, unless they are the targets'.

    `np.exp(p) - t * p` wants logarithms. That shows in a constant doing better than the targets
    themselves would.
    """
    y = probe.y
    mean = np.average(y, axis=0, weights=probe.weights)
    deviation = root_mean_square(y - mean, probe.weights)
    at_targets = probe.mean(y)
    is_lowest = not any(probe.mean(y + side * deviation / 10) < at_targets for side in (-1, 1))
    if not deviation.any() or (is_lowest and at_targets != np.inf):
        return None
    zero, step = np.zeros(len(mean)), np.where(deviation > 0, deviation, 1)
    centre = probe.best_constant(mean if probe.mean(mean) <= probe.mean(zero) else zero, step)
    if not (lowest := probe.mean(centre)) < at_targets:
        return None
    # For squared error, this much favour to the higher targets moves the centre by 0.4 deviations.
    higher = probe.best_constant(centre, step, tilt=1 + np.sign(y - mean) / 2)
    spread = np.abs(higher - centre) / 0.4
    spread = np.where(spread <= 1e-9 * np.abs(centre), 1, spread)
    # A loss that only compares rows with each other has no centre.
    return (centre, spread) if 1e-9 * abs(lowest) < probe.mean(centre + spread) - lowest else None


def _boosts(steepness: Array, spread: Array) -> Array:
    """Factors that stop a column in small units from being drowned by the steepest one.

    None is larger than the units can account for, so weights that the user wrote still count.
    """
    steepest, counts = steepness.argmax(), steepness > 0
    most = np.maximum(1, (spread[steepest] / spread[counts]) ** 2)
    boosts = np.ones(len(spread))
    boosts[counts] = np.minimum(steepness[steepest] / steepness[counts], most)
    return boosts
