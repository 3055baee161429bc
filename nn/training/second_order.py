"""Optimisers that use curvature. Each epoch is one step on the whole training set."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nn import losses
from nn.checks import positive_integer, positive_number
from nn.data import Array
from nn.optimizers import Optimizer
from nn.training.monitor import Monitor
from nn.training.problem import Problem, gradients_from
from tinygraph.backward import backpropagate, topological_order
from tinygraph.core.limits import check_fits_in_memory
from tinygraph.core.operand import Value
from tinygraph.core.storage import bound
from tinygraph.core.values import is_finite, pieces
from tinygraph.tensor import Tensor, wrap


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays], dtype=float)


def _position(problem: Problem) -> Array:
    return _joined([p.data for p in problem.parameters])


def _move_to(problem: Problem, point: Array) -> None:
    problem.commit(pieces(point, problem.parameters))


def _slope(monitor: Monitor, *, checked: bool) -> tuple[float, Array]:
    """The loss and its gradient. If `checked`, one that is not finite is explained and raised."""
    engine = monitor.engine
    loss, gradients = engine.gradients()
    if checked:
        engine.check_finite(engine.problem.examples.arrays, loss, gradients)
    return loss, _joined(gradients)


class WholeSetOptimizer(Optimizer):
    """An optimiser that chooses its own step length, so has no learning rate."""

    default_batch_size = None

    def check(self, problem: Problem) -> None:
        """Refuse a problem that this method can't take."""
        if problem.batches.steps > 1:
            raise ValueError(f"{type(self).__name__} uses the whole set: pass batch_size=None.")

    def advance(self, monitor: Monitor) -> bool:
        """Run at least one epoch and say True, or find no lower point and say False."""
        raise NotImplementedError

    def minimise(self, monitor: Monitor) -> None:
        problem = monitor.engine.problem
        while monitor.remaining:
            if self.advance(monitor):
                continue
            # At a minimum, epochs change nothing and cost nothing, unless a callback steps in.
            loss = monitor.engine.evaluate(problem.examples, penalised=True)
            met_tol = monitor.tol is not None and loss < monitor.tol
            count = 1 if monitor.watches_every_epoch or met_tol else monitor.remaining
            monitor.end_epochs([loss] * count, math.nan)


class LBFGS(WholeSetOptimizer):
    """SciPy's limited-memory quasi-Newton method, which remembers `memory` steps of one fit.

    >>> net = nn.MLP([1, 1], output="linear", seed=0)
    >>> history = nn.fit(net, [0, 1], [1, 3], optimizer=nn.LBFGS(), epochs=20)
    >>> net.predict([2]).round(6)
    array([[5.]])
    """

    def __init__(self, memory: int = 10) -> None:
        self.memory = positive_integer("memory", memory)

    def advance(self, monitor: Monitor) -> bool:
        from scipy.optimize import minimize

        problem, epochs_before = monitor.engine.problem, monitor.remaining
        point, (loss, _) = _position(problem), _slope(monitor, checked=True)

        def value_and_gradient(trial: Array) -> tuple[float, Array]:
            try:
                _move_to(problem, trial)
                value, gradient = _slope(monitor, checked=False)
            finally:
                _move_to(problem, point)  # between trials, the network holds a whole step
            if math.isfinite(value) and is_finite(gradient):
                return value, gradient
            return loss + abs(loss) + 1, np.zeros_like(trial)  # the line search backs away

        def end_epoch(intermediate_result: Any) -> None:
            nonlocal point, loss
            if not intermediate_result.fun < loss:
                raise StopIteration
            _move_to(problem, intermediate_result.x)
            point, before, loss = _position(problem), loss, float(intermediate_result.fun)
            monitor.end_epochs([before], math.nan)
            if not (monitor.remaining and np.array_equal(point, _position(problem))):
                raise StopIteration  # done, or a callback has moved the weights

        limits = {"maxiter": 2**31 - 1, "maxfun": 2**31 - 1, "ftol": 0, "gtol": 0}
        options = {"maxcor": self.memory, **limits}
        minimize(
            value_and_gradient,
            point,
            jac=True,
            method="L-BFGS-B",
            callback=end_epoch,
            options=options,
        )
        return monitor.remaining < epochs_before


def _for_each_row(parameter: Tensor, rows: int) -> tuple[int, ...]:
    """The shape of a stack of copies of a parameter, each as a matrix."""
    return (rows, *(1, 1, *parameter.shape)[-2:])


def _jacobians(problem: Problem, batch: Sequence[Value]) -> tuple[Value, list[Value]]:
    """∂ŷ/∂p for every row: an array for each output and parameter, in that order.

    Each row gets its own copy of the parameters, so one backward pass serves all rows.
    """
    x, parameters = batch[0], problem.parameters
    copies = [np.broadcast_to(p.data, _for_each_row(p, len(x))) for p in parameters]
    with bound(dict(zip(parameters, copies))):
        prediction = problem.net(wrap(x[:, None, :]))
        if prediction.shape != batch[1][:, None, :].shape:
            raise ValueError(f"the prediction has shape {prediction.shape}")
        nodes, blocks = topological_order(prediction), []
        for output in np.eye(prediction.shape[-1], dtype=prediction.dtype):
            found = backpropagate(nodes, np.broadcast_to(output, prediction.shape))
            blocks += problem.of_parameters(found)
    return prediction.current.sum(), blocks


class LevenbergMarquardt(WholeSetOptimizer):
    """Gauss-Newton steps on squared error, Δ = −(JᵀJ + μI)⁻¹Jᵀr: MATLAB's trainlm.

    The damping μ shrinks tenfold after a step that lowers the objective, and grows tenfold
    until one does. It is the method of choice up to a few thousand parameters.

    >>> net = nn.MLP([1, 1], output="linear", seed=0)
    >>> history = nn.fit(net, [0, 1], [1, 3], optimizer=nn.LevenbergMarquardt(), epochs=5)
    >>> net.predict([2]).round(6)
    array([[5.]])
    """

    def __init__(self, damping: float = 1e-3) -> None:
        self.damping = positive_number("damping", damping)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        objective = problem.objective
        if objective.custom is not None or objective.loss.formula is not losses.squared_error:
            raise ValueError("LevenbergMarquardt is for loss='squared_error'; use LBFGS.")
        count, residuals = sum(p.size for p in problem.parameters), problem.examples.y.size
        check_fits_in_memory(
            f"LevenbergMarquardt's Jacobian of {residuals:,} × {count:,}",
            8 * 4 * count * (residuals + count),
            "Use LBFGS or Adam.",
        )
        if not _rows_can_have_own_parameters(problem):
            raise ValueError(
                "LevenbergMarquardt needs a network that broadcasts over a leading axis on its "
                "parameters and inputs, as Dense layers do; use nn.LBFGS()."
            )

    def advance(self, monitor: Monitor) -> bool:
        engine, problem = monitor.engine, monitor.engine.problem
        point, (loss, gradient) = _position(problem), _slope(monitor, checked=True)
        curvature, rows = _gauss_newton(monitor), len(problem.examples)
        damping = self.damping
        while damping < 1e10:
            improved = False
            try:
                with suppress(np.linalg.LinAlgError):
                    damped = curvature + damping / rows * np.eye(len(point))
                    _move_to(problem, point - np.linalg.solve(damped, gradient))
                    improved = engine.evaluate(problem.examples, penalised=True) < loss * (
                        1 - 1e-14
                    )
            finally:
                if not improved:
                    _move_to(problem, point)
            if improved:
                self.damping = max(damping / 10, 1e-20)
                monitor.end_epochs([loss], math.nan)
                return True
            damping *= 10
        return False


def _gauss_newton(monitor: Monitor) -> Array:
    """The objective's curvature, without the terms that vanish at a perfect fit."""
    problem = monitor.engine.problem
    examples, count = problem.examples, len(problem.parameters)
    zeros = [
        np.broadcast_to(p.dtype.type(0), _for_each_row(p, len(examples)))
        for p in problem.parameters
    ]
    jacobians, outputs = functools.partial(_jacobians, problem), examples.y.shape[1]
    _, blocks = monitor.engine.average(
        "jacobians", jacobians, examples, problem.batches, zeros * outputs
    )
    curvature: Any = 0
    for first in range(0, len(blocks), count):
        columns = [block.reshape(len(examples), -1) for block in blocks[first : first + count]]
        jacobian = np.concatenate(columns, axis=1, dtype=float)
        if examples.weights is not None:
            jacobian *= np.sqrt(examples.weights)[:, None]
        curvature = curvature + jacobian.T @ jacobian / len(examples)
    if not hasattr(problem.objective.penalty, "combine"):
        return np.asarray(curvature)

    # L2 and Tradeoff are sums of squares, so their slope at p = 1 is their curvature.
    error = Tensor(0.0, requires_grad=True)
    with bound({p: np.ones(p.shape) for p in problem.parameters}):
        total = problem.objective.penalised(error, len(examples))
        found = gradients_from(total)
    return np.asarray(found[error] * curvature + np.diag(_joined(problem.of_parameters(found))))


def _rows_can_have_own_parameters(problem: Problem) -> bool:
    """Whether `_jacobians` agrees with an ordinary backward pass, on a few rows."""
    batch = [array[:3] for array in problem.examples.arrays]
    try:
        _, blocks = _jacobians(problem, batch)
    except (ValueError, IndexError):
        return False
    total, count = problem.net(wrap(batch[0])).sum(), len(problem.parameters)
    expected = _joined(problem.of_parameters(gradients_from(total)))
    summed = _joined([np.sum(blocks[i::count], axis=(0, 1)) for i in range(count)])
    slack = 1e-4 * np.abs(expected).max()
    return summed.shape == expected.shape and np.allclose(summed, expected, 1e-3, slack, True)
