"""Checking the gradient that `fit` would follow, against finite differences."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nn.data import Array
from nn.module import Module, contents
from nn.objective import Objective
from tinygraph.backward import ancestors, backpropagate
from tinygraph.checking import compare, names, pieces
from tinygraph.operand import Function
from tinygraph.tensor import TRACKING, Tensor, setting, wrap


def gradcheck(
    module: Module,
    X: Any,
    Y: Any = None,
    *,
    loss: str | Function = "squared_error",
    objective: Function | None = None,
    penalty: Any = None,
    sample_weight: Any = None,
    rtol: float = 1e-6,
    atol: float = 1e-9,
) -> bool:
    """True if the gradient of the loss on X and Y agrees with finite differences, in float64.

    Otherwise an AssertionError names the parameter and element that is furthest off. It checks
    the parameters of `module`, and of a loss that is a Module, unless they are frozen. The other
    arguments are as in `fit` and `tg.gradcheck`. No value or `.grad` is changed.

    >>> nn.gradcheck(nn.MLP([2, 3, 1], seed=0), [[0, 1], [1, 1]], [1, 0], loss="cross_entropy")
    True
    """
    goal = Objective(module, loss, objective, penalty)
    paths = {p: path for path, p in module.named_parameters().items()}
    for path, p in contents({"loss": loss, "objective": objective}):
        if isinstance(p, Tensor) and not p.inputs:
            paths.setdefault(p, path)
    checked = [p for p in paths if p.requires_grad]

    with _in_float64(list(paths)), setting(TRACKING, True), np.errstate(all="ignore"):
        examples = goal.examples(X, Y, sample_weight).ready()

        def total() -> Tensor:
            error = goal.error(*map(wrap, examples.arrays))
            return goal.penalised(error, len(examples))  # type: ignore[no-any-return]

        def total_at(vector: Array) -> Array:
            for p, piece in zip(checked, pieces(vector, checked)):
                p.data[...] = piece
            return np.ravel(total().data)

        def pull(seed: Array) -> Array:
            found = backpropagate(nodes, seed.reshape(()).astype(nodes[-1].dtype))
            gradients = [np.zeros(p.shape) if found.get(p) is None else found[p] for p in checked]
            return np.concatenate(gradients, axis=None)

        nodes = ancestors(total())
        if set(nodes).isdisjoint(checked):
            raise ValueError(
                "The loss does not depend on any parameter with requires_grad=True, so there is "
                "no gradient to check. Is it cut off by .data, .item() or .detach()?"
            )
        point = np.concatenate([p.data for p in checked], axis=None)
        inputs = [name for p in checked for name in names(p.data, f"the parameter {paths[p]}")]
        compare(total_at, pull, point, ["the loss"], inputs, rtol, atol)
    return True


@contextmanager
def _in_float64(parameters: list[Tensor]) -> Iterator[None]:
    """Lend the same Tensors copies of their values, so that every route to them sees those."""
    saved = [(p, p.data) for p in parameters]
    try:
        for p, data in saved:
            p.data = np.array(data, np.float64 if p.dtype.kind == "f" else None)
        yield
    finally:
        for p, data in saved:
            p.data = data
