"""Checking the gradient that `fit` would follow, against finite differences."""

from __future__ import annotations

from typing import Any

import numpy as np

from nn.data import Array
from nn.module import Module
from nn.objective import Objective
from nn.training.parameters import Reads, Selection
from tinygraph.backward import backpropagate, topological_order
from tinygraph.core.context import TRACKING, setting
from tinygraph.core.operand import Function
from tinygraph.core.storage import bound
from tinygraph.core.values import pieces
from tinygraph.tensor import Tensor, wrap
from tinygraph.transforms.gradcheck import compare, names


def gradcheck(
    module: Module,
    X: Any,
    Y: Any = None,
    *,
    loss: str | Function = "squared_error",
    objective: Function | None = None,
    parameters: Any = None,
    penalty: Any = None,
    sample_weight: Any = None,
    rtol: float = 1e-6,
    atol: float = 1e-9,
) -> bool:
    """True if the gradient of the loss on X and Y agrees with finite differences, in float64.

    Otherwise an AssertionError names the parameter and element that is furthest off. It checks
    the parameters that `fit` would train. The other arguments are as in `fit` and `tg.gradcheck`.
    No value or `.grad` is changed.

    >>> nn.gradcheck(nn.MLP([2, 3, 1], seed=0), [[0, 1], [1, 1]], [1, 0], loss="cross_entropy")
    True
    """
    goal = Objective(module, loss, objective, penalty)
    selection = Selection(goal, parameters)
    leaves = selection.leaves()
    checked = [p for p in leaves if p.requires_grad]
    # Bound by identity, so that every route to a parameter finds the wider values.
    every = list({*leaves, *(p for p in selection.paths() if not p.inputs)})
    in_float64 = [np.array(p.current, float if p.dtype.kind == "f" else None) for p in every]

    with bound(dict(zip(every, in_float64))), setting(TRACKING, True), np.errstate(all="ignore"):
        examples = goal.examples(X, Y, sample_weight).ready()

        def total() -> Tensor:
            error = goal.error(*map(wrap, examples.arrays))
            return goal.penalised(error, len(examples))  # type: ignore[no-any-return]

        def total_at(vector: Array) -> Array:
            with bound(dict(zip(checked, pieces(vector, checked)))):
                return np.ravel(total().data)

        def pull(seed: Array) -> Array:
            found = backpropagate(nodes, seed.reshape(()).astype(nodes[-1].dtype))
            gradients = [np.zeros(p.shape) if found.get(p) is None else found[p] for p in checked]
            return np.concatenate(gradients, axis=None)

        with Reads(selection, checked).recording() as trace:
            trace.outputs.append(trace.variable(result := total()))
        nodes = topological_order(result)
        if set(nodes).isdisjoint(checked):
            raise ValueError(
                "The loss does not depend on any parameter with requires_grad=True, so there is "
                "no gradient to check. Is it cut off by .data, .item() or .detach()?"
            )
        point = np.concatenate([p.data for p in checked], axis=None)
        inputs = [n for p in checked for n in names(p.data, f"the parameter {selection.name(p)}")]
        compare(total_at, pull, point, ["the loss"], inputs, rtol, atol)
    return True
