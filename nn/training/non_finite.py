"""Saying where a step's NaN or infinity came from, and what would mend it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nn.data import Array, Examples
from nn.training.problem import Problem, gradients_from
from tinygraph.core.values import is_finite
from tinygraph.tensor import Tensor, wrap
from tinygraph.trace.non_finite import gradient_origins, value_origins
from tinygraph.trace.recording import recording

_ROWS_ADDED = 512


class NonFiniteError(FloatingPointError, ValueError):
    """Training met a NaN or an infinity. The network keeps its last finite weights.

    >>> nn.fit(nn.MLP([1, 1]), [0], [1], loss=lambda p, t: np.log(p - t))
    Traceback (most recent call last):
    nn.training.non_finite.NonFiniteError: The loss is not finite: NaN was first made ... `log`...
    """


def training_error(
    problem: Problem, batch: Sequence[Array], spoilt: Sequence[Tensor] | None
) -> NonFiniteError:
    """For a step whose loss, or gradient for the `spoilt`, is not finite; with None, its update."""
    lr, batches = getattr(problem.optimizer, "lr", None), problem.batches
    lower = f"lower the learning rate (lr={lr}) or " if lr else ""
    advice = f"If training diverged, {lower}scale X and Y to about unit size."
    if spoilt is None:
        origin = "The optimiser's update made a weight NaN or infinite"
    else:
        origin = _origin(problem.loss, batch, spoilt, "loss")
        if batches.steps > 1 and (lack := _lack(problem, batch)):
            is_short = batches.last_size != batches.size
            last = f", and the last batch has {batches.last_size}" if is_short else ""
            advice = (
                f"The batch is the cause: {lack}. batch_size is {batches.size}{last}. Choose "
                "another (None is the whole set), or have the loss allow for such a batch."
            )
    return NonFiniteError(f"{origin}.\n{advice} The network keeps its last finite weights.")


def validation_error(problem: Problem, held_out: Examples, epoch: int) -> NonFiniteError:
    what = f"validation loss after epoch {epoch}"
    origin = _origin(problem.objective.error, held_out.arrays, (), what)
    advice = (
        f"The validation set is the cause: {lack}. Hold out more rows."
        if (lack := _lack(problem, held_out.arrays))
        else "Mask or drop the validation rows that cause it; or, if training diverged, lower the "
        "learning rate."
    )
    return NonFiniteError(f"{origin}.\n{advice} The network keeps finite weights.")


def _lack(problem: Problem, batch: Sequence[Array]) -> str | None:
    """What the batch lacks, if its rows give a finite step once other rows are added to them."""
    more = problem.examples.spread(_ROWS_ADDED).arrays
    try:
        loss, gradients = problem.gradients([np.concatenate(pair) for pair in zip(batch, more)])
    except Exception:  # a loss that is written for one size of batch can fail in any way
        return None
    if not all(map(is_finite, [loss, *gradients])):
        return None
    if len(batch[0]) == 1:
        return "it has only one row, and the loss is finite only among others"
    return "it has none of the rows that the loss needs (no events, say), and with more all is well"


def _origin(
    loss: Callable[..., Tensor], batch: Sequence[Array], spoilt: Sequence[Tensor], what: str
) -> str:
    """Replay `loss`, to say where its value or the gradient of the `spoilt` went wrong."""
    with recording() as trace:
        root = loss(*map(wrap, batch))
    origins, way = value_origins(trace, [trace.variable(root)]), "forward"
    if spoilt and not origins:
        what, way, gradients = "gradient", "backward", gradients_from(root)
        leaf = trace.variable(spoilt[0])
        origins = gradient_origins(trace, [leaf], lambda x: gradients.get(x.tensor))
    if not origins:
        return f"The {what} was not finite, but it is when the step is replayed: is it random?"
    variable, call, is_nan = origins[0]
    kind, fault = "NaN" if is_nan else "infinity", f"The {what} is not finite"
    if call is None:
        return f"{fault}: it was given as {kind}"
    place = f"`{call.op.name}`, reached from {call.line}"
    if way == "forward" and variable.call is None:
        return f"{fault}: {kind} in the data or a constant went unmasked into {place}"
    return f"{fault}: {kind} was first made going {way} by {place}"
