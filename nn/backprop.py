"""One pass forward and back through an MLP, and the textbook's signals g_j and e_h in it."""

from __future__ import annotations

import copy
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nn.data import Array
from nn.layers import MLP, Dense, is_plain
from nn.module import by_name
from nn.objective import Loss, Objective, per_row
from tinygraph.backward import backpropagate, topological_order
from tinygraph.core.context import TRACKING, setting
from tinygraph.core.operand import Function, Value
from tinygraph.core.storage import unwrap
from tinygraph.tensor import Tensor, next_serial, wrap

INSTEAD = "Use tg.draw(net(x)) or tg.explain(net(x)), which follow any code."


class LayerPass(NamedTuple):
    """The Tensors that one layer read and made. A linear layer's output is its net input."""

    input: Tensor
    weight: Tensor
    threshold: Tensor
    net_input: Tensor
    output: Tensor


class Pass:
    """Rows sent through a plain MLP's own forward and, given targets, their errors sent back.

    Each layer works on tracked stand-ins for its parameters, in `dtype` if one is given. So a
    frozen layer has gradients too, and the network is left as it was.

    >>> net, loss = nn.MLP([1, 1], output="linear"), Loss(lambda prediction, y: y * prediction)
    >>> run = Pass(net, np.array([[2.0]]), np.array([[3.0]]), loss)
    >>> run.gradient(run.layers[0].weight)
    array([[6.]])
    """

    errors: Array  # E_k, for each row
    other_leaves: list[Tensor]  # the tracked Tensors that the loss or an activation brought in

    def __init__(
        self, net: MLP, x: Array, y: Array | None, loss: Loss, dtype: DTypeLike | None = None
    ) -> None:
        self.layers: list[LayerPass] = []
        self._dtype, start = dtype, next_serial()
        watched = copy.copy(net)
        vars(watched)["layers"] = [functools.partial(self._through, layer) for layer in net.layers]
        with setting(TRACKING, y is not None):
            self.prediction: Tensor = watched(wrap(np.asarray(x, dtype)))
            if len(self.layers) != len(net.layers):
                raise TypeError("This network's forward does not go through each layer once.")
            if y is None:
                return
            errors = self._row_errors(loss, Tensor(np.asarray(y, dtype)))
        nodes = topological_order(errors)
        self._gradients = backpropagate(nodes, np.ones(errors.shape, errors.dtype))
        self.errors = np.reshape(unwrap(errors), len(y))
        self.other_leaves = [node for node in nodes if node.serial < start and not node.inputs]

    def _through(self, layer: Dense, x: Tensor) -> Tensor:
        twin = copy.copy(layer)
        twin.weight = tracked(layer.weight, self._dtype)
        twin.threshold = tracked(layer.threshold, self._dtype)
        z = twin.net_input(x)
        self.layers.append(LayerPass(x, twin.weight, twin.threshold, z, layer.activate(z)))
        return self.layers[-1].output

    def _row_errors(self, loss: Loss, y: Tensor) -> Value:
        prediction, z = self.prediction, self.layers[-1].net_input
        errors = per_row(loss(prediction, y, z), len(y))
        if errors.ndim or len(y) == 1:
            return errors
        # The loss gave one number for the batch, so E_k is its value on row k alone.
        rows = [slice(k, k + 1) for k in range(len(y))]
        return np.stack([loss(prediction[k], y[k], z[k]) for k in rows])

    def gradient(self, tensor: Tensor) -> Array:
        """The gradient of the summed errors by a Tensor in `layers`."""
        gradient = self._gradients.get(tensor)
        return np.zeros(tensor.shape, tensor.dtype) if gradient is None else np.asarray(gradient)


def tracked(parameter: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """A new leaf with the values of `parameter`, which gets a gradient even if that is frozen."""
    leaf = wrap(np.asarray(parameter.frozen(), dtype))
    leaf.requires_grad = True
    return leaf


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
    cause = f"This {type(net).__name__} has its own forward or __call__"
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
    run = Pass(net, examples.x, examples.y, objective.loss)

    def shown(array: Array) -> Array:
        return np.array(array[0] if one_sample else array)

    *e, g = (shown(0 - run.gradient(layer.net_input)) for layer in run.layers)
    *b, output = (shown(unwrap(layer.output)) for layer in run.layers)
    return Signals(g, e, b, output, shown(run.errors))
