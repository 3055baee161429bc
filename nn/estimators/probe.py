"""Learning about a loss from what it computes, since its name and its author say nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import tinygraph as tg
from nn.activations import linear
from nn.data import Array
from nn.module import Module
from nn.objective import Loss, per_row
from tinygraph.core.operand import Function, Value
from tinygraph.core.storage import unwrap
from tinygraph.tensor import wrap


class WrappedLoss(Module):
    """A Module around a user's loss, so that `fit` finds any parameters that the loss has."""

    def __init__(self, function: str | Function) -> None:
        self.function, self.loss = function, Loss(function)
        self.__name__ = self.loss.name


@dataclass(frozen=True)
class Probe:
    """A loss on all the rows of a table, at net inputs of our choosing."""

    function: str | Function
    y: Array
    weights: Array
    parts: list[Array]  # the rows that the loss is given together
    activation: Function = linear

    @functools.cached_property
    def loss(self) -> Loss:
        return Loss(self.function)

    def result(self, z: Value, y: Array) -> Value:
        with np.errstate(all="ignore"):
            return self.loss(self.activation(z), wrap(y), z)

    def _total(self, z: Value, rows: Array) -> Value:
        values = per_row(self.result(z, self.y[rows]), len(rows))
        return np.sum(values * self.weights[rows]) / self.weights.sum()

    def _split(self, z: Any) -> Iterator[tuple[Array, Array]]:
        return ((np.broadcast_to(z, self.y.shape)[rows], rows) for rows in self.parts)

    def mean(self, z: Any) -> float:
        with np.errstate(all="ignore"):
            return float(sum(unwrap(self._total(wrap(at), rows)) for at, rows in self._split(z)))

    def slopes(self, z: Any) -> Array:
        """The slope of each row's loss, for each output."""

        def total(at: Value, rows: Array) -> Value:
            return len(rows) * per_row(self.result(at, self.y[rows]), len(rows)).mean()

        slopes = np.empty(self.y.shape)
        with np.errstate(all="ignore"):
            for at, rows in self._split(z):
                slopes[rows] = unwrap(tg.grad(total)(at, rows))
        return slopes

    def slopes_near(self, z: Array, likely: Array) -> Array:
        """The slopes at the constant `z`, or scattered halfway to `likely` net inputs if need be.

        A loss that divides by the predictions' deviation, as a correlation does, is vastly
        steeper at a constant than anywhere that training goes, or has no slope there.
        """
        scattered = (z + np.random.default_rng(0).permutation(likely)) / 2
        both = self.slopes(z), self.slopes(scattered)
        at_z, around = (root_mean_square(slopes, self.weights) for slopes in both)
        is_guide = ((at_z > 0) & (at_z < 3 * around)) | ~((around > 0) & (around < np.inf))
        return np.where(is_guide, *both)

    def steepness(self, z: Array, likely: Array) -> Array:
        """The root mean square of `slopes_near` for each output."""
        return root_mean_square(self.slopes_near(z, likely), self.weights)

    def best_constant(self, start: Array, step: Any, tilt: Any = 1, tries: int = 50) -> Array:
        """Where the loss is lowest, with the weights multiplied by `tilt`. NaN if it is nowhere.

        The step doubles until it has gone too far, and halves from then on.
        """

        def sign_of_slope(z: Array) -> Array:
            with np.errstate(all="ignore"):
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
    with np.errstate(all="ignore"):
        return np.asarray(np.sqrt(np.average(table**2, axis=0, weights=weights)))


def overall(steepness: Array) -> float:
    """One size for all the outputs. If there is none, `fit` will say what is wrong."""
    size = math.hypot(*steepness) / math.sqrt(len(steepness))
    return size if 0 < size < math.inf else 1.0
