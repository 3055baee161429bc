"""The activations that can be asked for by name. Any other callable works too."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from nn.checks import choice
from tinygraph import Tensor, relu, sigmoid, softmax, softplus
from tinygraph.core.operand import Function, Value
from tinygraph.ops.activations import softmax_primitive
from tinygraph.ops.arithmetic import tanh
from tinygraph.ops.indexing import getitem
from tinygraph.ops.shapes import reshape

Activation: TypeAlias = str | Function

_TANSIG_HEIGHT = 1.715904708575539


def tansig(z: Value) -> Value:
    """AMORE's scaled tanh, which maps ±1 to about ±1. (MATLAB's `tansig` is plain tanh.)"""
    return _TANSIG_HEIGHT * np.tanh(z * (2 / 3))


def linear(z: Value) -> Value:
    return z


def gaussian(z: Value) -> Value:
    return np.exp(-(z * z))


def step(z: Value) -> Value:
    """1 where z ≥ 0, and 0 elsewhere. It predicts, but has no slope to train with."""
    return np.minimum(np.sign(z) + 1, 1)


ACTIVATIONS: dict[str, Function] = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "tansig": tansig,
    "linear": linear,
    "gaussian": gaussian,
    "step": step,
    "relu": relu,
    "softplus": softplus,
    "softmax": softmax,
}

# The lowest and highest values that each comes near.
RANGES: dict[str | None, tuple[float, float]] = {
    **dict.fromkeys(["sigmoid", "gaussian", "step", "softmax"], (0, 1)),
    **dict.fromkeys(["relu", "softplus"], (0, math.inf)),
    "tanh": (-1, 1),
    "tansig": (-_TANSIG_HEIGHT, _TANSIG_HEIGHT),
    "linear": (-math.inf, math.inf),
}

_PRIMITIVES: dict[Any, str] = {
    op: op.name for op in (sigmoid, tanh, relu, softplus, softmax_primitive)
}


def find_activation(activation: Activation, argument: str = "activation") -> Function:
    if callable(activation):
        return activation
    return choice(argument, activation, ACTIVATIONS, ", or any function of z")


def built_in_name(activation: Activation) -> str | None:
    """The name in ACTIVATIONS, or None for a user's own function, whatever that is called."""
    function = find_activation(activation)
    return next((name for name, ours in ACTIVATIONS.items() if ours is function), None)


def made_by(output: Tensor) -> str | None:
    """The name of the built-in activation whose primitive made `output`, before any reshaping."""
    while output.inputs and output.op in (getitem, reshape):
        output = output.inputs[0]
    return _PRIMITIVES.get(output.op)


def activation_name(activation: Activation) -> str:
    """A label: the name in ACTIVATIONS, or else the callable's own."""
    own = getattr(activation, "__name__", type(activation).__name__)
    return built_in_name(activation) or own
