"""The mistakes in a loss that would otherwise train on without a word, read from its trace."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nn.activations import RANGES, made_by
from nn.data import Array
from nn.objective import Objective, check_shapes
from nn.training.problem import Problem, gradients_from
from tinygraph.core.frames import user_frame
from tinygraph.core.operand import Shape, Value
from tinygraph.ops.arithmetic import multiply
from tinygraph.tensor import Tensor, wrap
from tinygraph.trace.program import Call, Trace, Variable
from tinygraph.trace.recording import recording
from tinygraph.trace.rows import Role, RowFlow

_ROUNDING = 1e-6  # by which scaled targets may overshoot their range
_SMALL_GRADIENT = 1e-3  # that the ε in ln(Σ + ε) may leave where there would be none
_ROWS_TRIED, _ROWS_TOGETHER = 256, 32  # few together, as a loss may loop over all pairs
_ON_PURPOSE = "If you do mean all pairs, write a[:, None] and b[None, :]."


@dataclass
class Trial:
    """One run of the loss on some rows, whether or not it got to the end."""

    trace: Trace
    batch: list[Variable]
    error: Tensor | None = None
    prediction: list[Value] = field(default_factory=list)
    failure: Exception | None = None

    @classmethod
    def of(cls, problem: Problem, arrays: Sequence[Array], *, is_first: bool = False) -> Trial:
        """The first trial includes the penalty, and refuses Tensors that training would miss."""
        tensors = [wrap(x.ravel().reshape(x.shape)) for x in arrays]  # with no mark of a None
        with problem.reads.recording() if is_first else recording() as trace:
            trial = cls(trace, [trace.variable(x) for x in tensors])
            try:
                trial.error = problem.objective.error(*tensors, seen=trial.prediction.append)
                if is_first:
                    loss = problem.objective.penalised(trial.error, len(problem.examples))
                    trace.outputs.append(trace.variable(loss))
            except Exception as failure:
                trial.failure = failure
        return trial

    @functools.cached_property
    def flow(self) -> RowFlow:
        return RowFlow(self.trace, self.batch)

    @functools.cached_property
    def of_batch(self) -> set[Variable]:
        return self.trace.dependents(self.batch)

    def steepest(self, problem: Problem) -> float:
        """The largest finite element of the error's gradient."""
        if self.error is None:
            return 0.0
        gradients = problem.of_parameters(gradients_from(self.error))
        return max(float(np.abs(g).max(initial=0, where=np.isfinite(g))) for g in gradients)


def check_loss(problem: Problem, arrays: list[Array], given_rows: int) -> Value:
    """Run the loss on a batch, and refuse the mistakes below. Returns any prediction.

    `given_rows` counts the training rows with any that were held out from them.
    """
    trial = Trial.of(problem, arrays, is_first=True)
    if not problem.objective.is_built_in:
        _check_pairings(problem, arrays, trial)
        _check_outside_arrays(problem, trial, {given_rows, len(problem.examples)})
    if trial.failure:
        if trial.prediction and trial.trace.failed_to_broadcast():
            check_shapes(trial.prediction[0], arrays[1], trial.failure)
        raise trial.failure
    if not problem.objective.is_built_in:
        problem.refresh()  # a Module may make its parameters in its first call
        if problem.batches.size == 1 == len(arrays[0]):
            _check_one_row_is_enough(problem, trial)
    _check_connected(problem, trial)
    return trial.prediction[-1] if trial.prediction else None


def _check_pairings(problem: Problem, arrays: list[Array], trial: Trial) -> None:
    """Refuse (rows, 1) against (rows,), and its kin, which NumPy makes rows × rows."""
    rows = len(arrays[0])
    if rows == 1 or not trial.flow.pairings:
        return
    # An axis may be as long as the batch by chance. It is not also as long as another batch.
    half = rows if rows <= 64 else 32
    other = Trial.of(problem, [np.concatenate([x[:half], x[:half]]) for x in arrays])
    confirmed = {(call.op, call.line) for call, _ in other.flow.pairings}
    of_batch, is_whole_set = trial.of_batch, rows == len(problem.examples)
    for call, (a, b) in trial.flow.pairings:
        reads_the_set = is_whole_set and of_batch.isdisjoint(call.inputs)  # as in net(X) - y
        if other.failure or reads_the_set or (call.op, call.line) in confirmed:
            raise _pairing_error(call, a, b)


def _pairing_error(call: Call, a: Shape, b: Shape) -> ValueError:
    mend = "Prediction and target are both rows × outputs: keep them so, or take [:, 0] of both"
    if call.op.takes_indices:
        mend = "To pick one column for each row, write p[np.arange(len(p)), y[:, 0].astype(int)]"
    return ValueError(
        f"The loss broadcasts shape {a} against {b} into {call.outputs[0].shape} in "
        f"`{call.op.name}`, at {call.line}. That pairs every row with every other. {mend}. "
        f"{_ON_PURPOSE}"
    )


def _check_outside_arrays(problem: Problem, trial: Trial, sizes: set[int]) -> None:
    """Refuse an array with a value for each row of the set, which a batch's rows don't follow."""
    trace, rows = trial.trace, trial.batch[0].shape[0]
    failed = [trace.failed] if trace.failed and trial.failure and rows < max(sizes) else []
    sizes = sizes - {1, problem.net.outputs}
    of_batch, of_target = trial.of_batch, trace.dependents(trial.batch[1:2])

    def is_misplaced(call: Call, x: Variable, array: Variable) -> bool:
        """A grid, or a kernel's centres, may be as many as the rows, and yet belong to none."""
        role = trial.flow.stretched(call, x, -array.ndim)
        is_in_net = type(problem.net) in [scope.source for scope in call.scopes]
        if role is None or is_in_net or not (x.is_tracked or x in of_target):
            return False
        if array.shape[0] == rows:  # the batch is the whole set, so only a vector can slip
            return array.ndim == 1 and x.shape[:1] == (rows,)
        is_weight = call.op is multiply and x.is_tracked and x in of_target
        return is_weight or role is Role.ROWS

    for call in (*trace.calls, *failed):
        for x, array in itertools.permutations(call.inputs[:3], 2):
            is_outside = array.ndim and array not in of_batch and not array.is_tracked
            if not (is_outside and x in of_batch and array.shape[0] in sizes):
                continue
            if call in failed or is_misplaced(call, x, array):
                fault = "Its values don't line up with the batch's rows"
                if array.shape[0] == rows:
                    fault = "That pairs every row with every other: add [:, None]"
                raise ValueError(
                    f"The loss sets an outside array of shape {array.shape}, with a value for each "
                    f"row of the set, against shape {x.shape} from a batch of {rows} row(s), in "
                    f"`{call.op.name}`, at {call.line}. {fault}. For any batch_size, pass weights "
                    f"as sample_weight=, and anything else in Y. {_ON_PURPOSE}"
                ) from trial.failure


def _check_one_row_is_enough(problem: Problem, trial: Trial) -> None:
    """Refuse a loss that compares rows, and so has a gradient on several but none on one."""
    is_tracked = trial.error is not None and trial.error.requires_grad
    if is_tracked and not (trial.flow.compares_rows and trial.steepest(problem) < _SMALL_GRADIENT):
        return
    together = Trial.of(problem, problem.examples.spread(_ROWS_TOGETHER).arrays)
    if not together.flow.compares_rows:
        return
    arrays = problem.examples.spread(_ROWS_TRIED).arrays
    slope = together.steepest(problem) or Trial.of(problem, arrays).steepest(problem)
    alone = (Trial.of(problem, [x[i : i + 1] for x in arrays]) for i in range(len(arrays[0])))
    if all(each.steepest(problem) < _SMALL_GRADIENT * slope for each in alone):
        raise ValueError(
            "The loss compares rows with each other, so a batch of one row gives it no gradient, "
            "and nothing would be learnt. Pass a batch_size such as 32, or batch_size=None for the "
            "whole set."
        )


def _check_connected(problem: Problem, trial: Trial) -> None:
    """Refuse an error whose gradient is zero whatever the weights, for any parameter it uses."""
    assert trial.error is not None
    graph = Trace.of(trial.error)  # unlike a recording, it has the calls of other threads too
    # By serial, since the graph holds a copy of a parameter that the step has written to.
    used = {tensor.serial: x for tensor, x in graph.variables.items()}
    reached = graph.sources(graph.outputs, with_slope=True)
    cut_off = [p for p in problem.parameters if used.get(p.serial) not in reached]
    blocked = [p for p in cut_off if p.serial in used]
    if not blocked and len(cut_off) < len(problem.parameters):
        return
    names = ", ".join(map(problem.selection.name, blocked or cut_off))
    flat = next((c for c in trial.trace.calls if c.closures and not any(c.closures)), None)
    culprit = f"It passes through `{flat.op.name}`, reached from {flat.line}. " if flat else ""
    raise ValueError(
        f"The loss is cut off from the parameters {names}: their gradient "
        f"is zero whatever the weights. {culprit}The step activation, round, sign, comparisons, "
        "argmax, .data, .item() and .detach() have no slope. Use something smooth (sigmoid, "
        "softmax), or freeze those parameters with requires_grad = False."
    )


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
