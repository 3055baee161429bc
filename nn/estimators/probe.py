"""Learning about a loss from what it computes, since its name and its author say nothing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import tinygraph as tg
from nn.activations import linear
from nn.data import Array
from nn.objective import Loss, per_row
from tinygraph.core.operand import Function, Value
from tinygraph.core.storage import unwrap
from tinygraph.tensor import Tensor, wrap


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
