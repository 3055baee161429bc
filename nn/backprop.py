"""The textbook's signals g_j and e_h, read off the engine's backward pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nn.data import Array
from nn.layers import MLP, Dense, is_plain
from nn.module import by_name
from nn.objective import Objective, per_row
from tinygraph.backward import backpropagate, topological_order
from tinygraph.core.context import TRACKING, setting
from tinygraph.core.operand import Function
from tinygraph.core.storage import unwrap
from tinygraph.tensor import Tensor

INSTEAD = "Use tg.draw(net(x)) or tg.explain(net(x)), which follow any code."


@dataclass(frozen=True)
class Signals:
    """One pass through a network. The lists start at the first hidden layer.

    >>> s = nn.signals(nn.MLP([2, 4, 3, 1]), [1.0, 0.0], [1.0])
    >>> s.g.shape, [e.shape for e in s.e]
    ((1,), [(4,), (3,)])
    """

    g: Array  # −∂E_k/∂β_j
    e: list[Array]  # −∂E_k/∂α_h
    b: list[Array]  # the hidden layers' outputs
    prediction: Array
    error: Array  # E_k


def check_plain(net: MLP) -> None:
    """Refuse a network that the textbook's layers, and so its signals, would not describe."""
    if is_plain(net):
        return
    cause = f"This {type(net).__name__} has its own forward, __call__ or trace"
    for number, layer in enumerate(net.layers):
        if not isinstance(layer, Dense):
            cause = f"layers[{number}] is a {type(layer).__name__}, not a Dense"
        elif not is_plain(layer):
            cause = f"layers[{number}] has its own forward, __call__, net_input or activate"
    raise TypeError(f"{cause}, so plain Dense layers would show a different network. {INSTEAD}")


def signals(net: MLP, x: Any, y: Any, loss: str | Function = "squared_error") -> Signals:
    """g and e by autodiff: vectors for one sample, or a row for each row of a batch.

    They are negative gradients, so Δw = η·g·b. The network's `.grad`s are left alone.

    >>> s = nn.signals(nn.MLP([2, 3, 1], seed=0), [1.0, 0.0], [1.0])
    >>> bool(np.allclose(s.g, s.prediction * (1 - s.prediction) * (1 - s.prediction)))
    True
    """
    if not isinstance(net, MLP):
        raise TypeError(f"signals needs an nn.MLP, not {type(net).__name__}.")
    check_plain(net)
    objective, (x, y) = Objective(net, loss), by_name(net, x, y)
    one_sample = np.ndim(x) == 0 or (np.ndim(x) == 1 and (net.inputs != 1 or len(x) == 1))
    if one_sample:
        x, y = np.reshape(unwrap(x), (1, -1)), np.reshape(unwrap(y), (1, -1))
    examples = objective.examples(x, y)

    with setting(TRACKING, True):
        layers = net.trace(Tensor(examples.x, requires_grad=True))  # tracked even if net is frozen
        (z, prediction), target = layers[-1], Tensor(examples.y)
        errors: Any = per_row(objective.loss(prediction, target, z), len(examples))
        if errors.ndim == 0:  # a scalar loss: E_k is its value on row k alone
            rows = [slice(k, k + 1) for k in range(len(examples))]
            errors = np.stack([objective.loss(prediction[k], target[k], z[k]) for k in rows])
    gradients = backpropagate(topological_order(errors), np.ones(errors.shape, errors.dtype))

    def shown(array: Array) -> Array:
        return np.array(array[0] if one_sample else array)

    def signal(z: Tensor) -> Array:
        gradient = gradients.get(z)
        return shown(np.zeros_like(z.data) if gradient is None else 0 - gradient)

    *e, g = (signal(z) for z, _ in layers)
    *b, output = (shown(unwrap(a)) for _, a in layers)
    return Signals(g, e, b, output, shown(errors.data))
