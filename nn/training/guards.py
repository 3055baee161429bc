"""The mistakes in a loss that would otherwise train on without a word."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nn.activations import RANGES, made_by
from nn.data import Array
from nn.module import Module
from nn.objective import Objective
from nn.training.problem import Problem
from tinygraph.backward import topological_order
from tinygraph.core.frames import Logbook, user_frame, user_line
from tinygraph.core.operand import Value
from tinygraph.tensor import Tensor

_ROUNDING = 1e-6  # by which scaled targets may overshoot their range


class NonFiniteError(FloatingPointError, ValueError):
    """Training met a NaN or an infinity. The network keeps its last finite weights.

    >>> nn.fit(nn.MLP([1, 1]), [0], [1], loss=lambda p, t: np.log(p - t))
    Traceback (most recent call last):
    nn.training.guards.NonFiniteError: The loss is not finite: NaN was first made ... `log`...
    """


def broadcast_guard(rows: int, net: Module) -> Callable[[Tensor, tuple[Value, ...]], None]:
    """An observer that refuses (rows, 1) against (rows,), which NumPy makes rows × rows."""

    def observe(result: Tensor, inputs: tuple[Value, ...]) -> None:
        if rows == 1 or result.shape != (rows, rows) or result.op is None:
            return
        shapes = [np.shape(x) for x in inputs]
        if (rows, 1) not in shapes or (rows,) not in shapes:
            return
        vector = inputs[shapes.index((rows,))]
        # By chance there may be as many outputs, or units in a layer, as there are rows.
        if isinstance(vector, Tensor):
            if any(vector is p for p in net.parameters()):
                return
        elif rows == net.outputs:
            return
        raise ValueError(
            f"The loss broadcasts shape ({rows}, 1) against ({rows},) into ({rows}, {rows}) in "
            f"`{result.op.__name__}`, at {user_line()}. That pairs every row with every other. "
            "Prediction and target are both rows × outputs: keep both that way, or take [:, 0] "
            "of both. If you do mean all pairs, write a[:, None] and b[None, :]."
        )

    return observe


def check_connected(error: Tensor, problem: Problem, flat_ops: list[str]) -> None:
    """Refuse an error whose gradient is zero whatever the weights, for any parameter it uses."""
    nodes = topological_order(error) if error.requires_grad else []
    reached = {id(error)}
    for node in reversed(nodes):
        if id(node) in reached:
            reached.update(id(x) for x, closure in zip(node.inputs, node.closures) if closure)
    cut_off, used = [p for p in problem.parameters if id(p) not in reached], set(nodes)
    blocked = [p for p in cut_off if p in used]
    if not blocked and len(cut_off) < len(problem.parameters):
        return
    names = ", ".join(map(problem.selection.name, blocked or cut_off))
    culprit = f"It passes through {flat_ops[0]}. " if flat_ops else ""
    raise ValueError(
        f"The loss is cut off from the parameters {names}: their gradient "
        f"is zero whatever the weights. {culprit}The step activation, round, sign, comparisons, "
        "argmax, .data, .item() and .detach() have no slope. Use something smooth (sigmoid, "
        "softmax), or freeze those parameters with requires_grad = False."
    )


def check_loss(problem: Problem, batch: list[Array]) -> Value:
    """Run the loss once on a batch, and refuse the mistakes above. Returns any prediction."""
    flat_ops: list[str] = []
    guard = broadcast_guard(len(batch[0]), problem.net)

    def observe(result: Any, inputs: tuple[Value, ...]) -> None:
        guard(result, inputs)
        if result.closures and not any(result.closures):
            flat_ops.append(f"`{result.op.__name__}`, reached from {user_line()}")

    errors: list[Tensor] = []
    predictions: list[Value] = [None]

    def step() -> Value:
        errors.append(problem.error(batch, predictions.append))
        return problem.objective.penalised(errors[0], len(problem.examples))

    problem.reads.checked(step, observe)
    if not problem.objective.is_built_in:
        problem.refresh()  # a Module may make its parameters in its first call
    check_connected(errors[0], problem, flat_ops)
    return predictions[-1]


def warn_of_unreachable_targets(objective: Objective, y: Array, prediction: Value) -> None:
    """Where Y has a target for each output, it should lie in the output activation's range."""
    if not isinstance(prediction, Tensor):
        return
    name, loss = objective.output_activation() or made_by(prediction), objective.loss
    is_compared = loss.is_ours or (
        not loss.net_input and y[0].size * len(prediction) == prediction.size
    )
    if name in (None, "linear") or not is_compared:
        return
    low, high = RANGES[name]
    least, most = np.fmin.reduce(y, axis=None), np.fmax.reduce(y, axis=None)
    if least < low - _ROUNDING or most > high + _ROUNDING:
        warnings.warn(
            f"Y runs from {least:.4g} to {most:.4g}, but the output activation {name!r} only "
            f'reaches from {low:.4g} to {high:.4g}. End it linearly (output="linear"), or '
            "scale Y into that range.",
            stacklevel=user_frame()[1],
        )


def explain_non_finite(
    objective: Callable[[], Tensor], spoilt: Tensor | None, what: str = "loss"
) -> str:
    """Replay a step to say where its loss, or the gradient of `spoilt`, went wrong."""
    logbook = Logbook()
    with observing(logbook):
        root = objective()
    if not np.isfinite(root.data).all():
        return f"The {what} is not finite: {logbook.forward_origin(root)}"
    if spoilt is None:
        return f"The {what} was not finite, but it is when the step is replayed: is it random?"
    return f"The gradient is not finite: {logbook.backward_origin(root, spoilt)}"
