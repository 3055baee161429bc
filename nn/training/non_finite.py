"""Saying where a step's NaN or infinity came from, and what would mend it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nn.data import Array, Examples
from nn.training.problem import Problem
from tinygraph.backward import backpropagate, topological_order
from tinygraph.core.values import is_finite
from tinygraph.ops.arithmetic import divide, log
from tinygraph.tensor import Tensor, wrap
from tinygraph.trace.non_finite import Origin, gradient_origins, value_origins
from tinygraph.trace.program import Call
from tinygraph.trace.recording import recording
from tinygraph.trace.rows import Role, RowFlow


class NonFiniteError(FloatingPointError, ValueError):
    """Training met a NaN or an infinity. The network keeps its last finite weights.

    >>> nn.fit(nn.MLP([1, 1]), [0], [1], loss=lambda p, t: np.log(p - t))
    Traceback (most recent call last):
    nn.training.non_finite.NonFiniteError: The loss is not finite: NaN was first made ... `log`...
    """


def training_error(problem: Problem, origin: str, lack: str | None = None) -> NonFiniteError:
    lr, batches = getattr(problem.optimizer, "lr", None), problem.batches
    lower = f"lower the learning rate (lr={lr}) or " if lr else ""
    advice = f"If training diverged, {lower}scale X and Y to about unit size."
    if lack:
        is_short = batches.last_size != batches.size
        last = f", and the last batch has {batches.last_size}" if is_short else ""
        advice = (
            f"The batch is the cause: {lack}. batch_size is {batches.size}{last}. Choose another "
            "(None is the whole set), or have the loss allow for such a batch."
        )
    return NonFiniteError(f"{origin}.\n{advice} The network keeps its last finite weights.")


def validation_error(problem: Problem, held_out: Examples, epoch: int) -> NonFiniteError:
    what = f"validation loss after epoch {epoch}"
    origin, lack = diagnose(problem.objective.error, held_out.arrays, (), what)
    advice = (
        f"The validation set is the cause: {lack}. Hold out more rows."
        if lack
        else "Mask or drop the validation rows that cause it; or, if training diverged, lower the "
        "learning rate."
    )
    return NonFiniteError(f"{origin}.\n{advice} The network keeps finite weights.")


def diagnose(
    loss: Callable[..., Tensor], arrays: Sequence[Array], spoilt: Sequence[Tensor], what: str
) -> tuple[str, str | None]:
    """Replay `loss` on a batch, whose value or gradient for the `spoilt` was not finite.

    Returns where that began, and what the batch lacks if that is the cause.
    """
    tensors = list(map(wrap, arrays))
    with recording() as trace:
        root = loss(*tensors)
    origins: list[Origin] = []
    if not is_finite(root.current):
        origins = value_origins(trace, [trace.variable(root)])
    elif spoilt:
        what, seed = "gradient", np.ones(root.shape, root.dtype)
        gradients = backpropagate(topological_order(root), seed)
        origins = gradient_origins(
            trace, map(trace.variable, spoilt[:1]), lambda x: gradients.get(x.tensor)
        )
    if not origins:
        return (
            f"The {what} was not finite, but it is when the step is replayed: is it random?",
            None,
        )

    variable, call, is_nan = origins[0]
    kind, fault = "NaN" if is_nan else "infinity", f"The {what} is not finite"
    if call is None:
        return f"{fault}: it was given as {kind}", None
    place = f"`{call.op.name}`, reached from {call.line}"
    if what != "gradient" and variable.call is None:
        return f"{fault}: {kind} in the data or a constant went unmasked into {place}", None
    way = "backward" if what == "gradient" else "forward"
    flow = RowFlow(trace, [trace.variable(x) for x in tensors])
    crossed = trace.dependents(y for each in flow.crossings for y in each.outputs)
    lack = None
    if len(arrays[0]) == 1 and not crossed.isdisjoint(call.outputs):
        lack = "it has only one row, and the loss compares rows"
    elif _has_nothing_to_average(call, flow):
        lack = "it has none of the rows that the loss averages over (no events, say)"
    return f"{fault}: {kind} was first made going {way} by {place}", lack


def _has_nothing_to_average(call: Call, flow: RowFlow) -> bool:
    """Whether the call reads an empty selection, or a count of 0 that no weight could change."""
    count = call.inputs[-1]
    is_fixed = not count.is_tracked and Role.ROWS not in flow.roles(count)
    is_zero_count = call.op in (divide, log) and is_fixed and not np.all(count.value)
    return is_zero_count or any(0 in x.shape for x in call.inputs)
