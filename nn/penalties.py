"""Penalties on the size of the parameters. A plain `penalty(net)` function works too."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nn.checks import fraction, positive_number
from nn.module import Module
from tinygraph.core.operand import Value
from tinygraph.tensor import Tensor


def _sum_of_squares(parameters: list[Tensor]) -> Value:
    return sum(np.sum(p * p) for p in parameters)


@dataclass(frozen=True)
class L2:
    """E + (λ/2m)·Σw², over weights but not thresholds; m is the size of the training set.

    >>> history = nn.fit(nn.MLP([1, 1]), [0, 1], [0, 1], penalty=nn.L2(0.1), epochs=2)
    """

    lam: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "lam", positive_number("L2's lam", self.lam, or_zero=True))

    def combine(self, error: Value, net: Module, rows: int) -> Value:
        return error + self.lam / (2 * rows) * _sum_of_squares(net.weights())


@dataclass(frozen=True)
class Tradeoff:
    """λ·E + (1 − λ)·Σp², over weights and thresholds. Here λ weighs the error.

    >>> history = nn.fit(nn.MLP([1, 1]), [0, 1], [0, 1], penalty=nn.Tradeoff(0.99), epochs=2)
    """

    lam: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "lam", fraction("Tradeoff's lam", self.lam))

    def combine(self, error: Value, net: Module, rows: int) -> Value:
        return self.lam * error + (1 - self.lam) * _sum_of_squares(net.parameters())
