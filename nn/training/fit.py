"""`fit`: check the arguments, choose an engine, and train."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np

from nn import checks
from nn.data import Examples, column_labels, in_order
from nn.history import History
from nn.losses import TAO_MIN_ROWS
from nn.module import Module, fitted_columns, keep_columns
from nn.objective import Objective
from nn.optimizers import SGD, AdaptiveRate, Optimizer
from nn.training.descent import Descent
from nn.training.engines import choose_engine
from nn.training.mistakes import check_loss, warn_of_unreachable_targets
from nn.training.monitor import Monitor
from nn.training.parameters import Selection
from nn.training.problem import Problem
from nn.training.progress import Progress
from nn.training.second_order import WholeSetOptimizer
from tinygraph.core.batches import Batches
from tinygraph.core.context import TRACKING, setting
from tinygraph.core.limits import check_fits_in_memory
from tinygraph.core.operand import Function, Value


def fit(
    net: Module,
    X: Any,
    Y: Any = None,
    *,
    loss: str | Function = "squared_error",
    objective: Function | None = None,
    parameters: Any = None,
    optimizer: Optimizer | None = None,
    batch_size: int | Literal["auto"] | None = "auto",
    epochs: int = 1000,
    tol: float | None = None,
    shuffle: bool = True,
    seed: Any = None,
    validation: Any = None,
    patience: int | None = None,
    penalty: Any = None,
    sample_weight: Any = None,
    callbacks: Sequence[Function] = (),
    progress: bool | None = None,
    engine: str = "auto",
) -> History:
    """Train `net` on the rows of X and Y, from its present weights.

    loss: a name, or `loss(prediction, target)` giving a value for each element, one for each
        row, or a scalar. It also gets `net_input` if it has a parameter of that name.
        A second parameter called `y_pred` or the like gets the prediction.
    objective: `objective(net, x, y)`, in place of a loss that needs the network itself.
    parameters: the Modules and Tensors to train; any other Tensor is then a constant. Unless
        given, they are `net`, and the loss if it is a Module.
    optimizer: `nn.SGD(0.1)` unless given.
    batch_size: rows in a step; None is the whole set. Unless given it is 1, or the whole set
        for Rprop, LBFGS and LevenbergMarquardt.
    tol: stop once the objective on the whole training set is under this.
    validation: (X, Y), or the fraction of the rows to hold out.
    patience: stop after this many epochs without a lower validation loss, and however training
        ends, keep the weights that had the lowest.
    penalty: `nn.L2`, `nn.Tradeoff`, or `penalty(net)` to be added to the error.
    callbacks: each is called as `callback(net, history)` after an epoch; True stops training.
    progress: a bar on stderr. Unless given, only long runs in a terminal or notebook show it.
    engine: "eager", "compiled", or "auto", which compiles when that pays and is possible.

    >>> X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> net = nn.MLP([2, 4, 1], seed=0)
    >>> nn.fit(net, X, Y, optimizer=nn.SGD(2.0), epochs=10_000, tol=0.005, seed=0).stop_reason
    'tol'
    >>> net.predict(X).round().ravel()
    array([0., 1., 1., 0.])
    """
    optimizer = SGD() if optimizer is None else optimizer
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be an object such as nn.SGD(0.1), not {optimizer!r}.")
    epochs = checks.positive_integer("epochs", epochs)
    tol = None if tol is None else checks.positive_number("tol", tol, or_zero=True)
    patience = None if patience is None else checks.positive_integer("patience", patience)
    if patience is not None and validation is None:
        raise ValueError("patience needs validation=(X, Y), or a fraction such as validation=0.2.")
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    if not all(map(callable, callbacks)):
        raise TypeError("callbacks must be a list of functions of (net, history).")
    checks.choice("engine", engine, dict.fromkeys(["auto", "eager", "compiled"]))

    rng = np.random.default_rng(seed)
    goal = Objective(net, loss, objective, penalty)
    inputs, targets = fitted_columns(net)
    columns = inputs or column_labels(X), targets or column_labels(Y)
    examples, held_out = _split(goal, (X, Y, sample_weight), validation, columns, rng)
    batches = _batches(goal, len(examples), batch_size, optimizer)
    problem = Problem(goal, Selection(goal, parameters), examples, batches, optimizer)

    # NumPy's warnings are noise here: a NaN is either masked out, or reported with its origin.
    with setting(TRACKING, True), np.errstate(all="ignore"):
        is_measured = tol is not None or isinstance(optimizer, AdaptiveRate)
        given_rows = len(examples) + (len(held_out or ()) if isinstance(validation, Real) else 0)
        prediction = _check(problem, held_out or (examples if is_measured else None), given_rows)
        if isinstance(optimizer, WholeSetOptimizer):
            optimizer.check(problem)
        warn_of_unreachable_targets(goal, examples.y, prediction)
        keep_columns(net, *columns)
        runner = choose_engine(engine, problem, epochs, bool(callbacks))
        bar = Progress(epochs, progress)
        monitor = Monitor(runner, epochs, tol, held_out, patience, callbacks, bar)
        try:
            if isinstance(optimizer, WholeSetOptimizer):
                optimizer.minimise(monitor)
            else:
                Descent(monitor, rng if shuffle else None, is_shared=_is_generator(seed)).run()
        finally:
            monitor.close()
    return monitor.history


def _is_generator(seed: Any) -> bool:
    return isinstance(seed, (np.random.Generator, np.random.BitGenerator, np.random.RandomState))


def _split(
    goal: Objective,
    data: tuple[Any, Any, Any],
    validation: Any,
    columns: tuple[Any, Any],
    rng: np.random.Generator,
) -> tuple[Examples, Examples | None]:
    examples = goal.examples(*data, copy=isinstance(validation, Real))
    if validation is None:
        return examples.ready(), None
    if isinstance(validation, (tuple, list)) and len(validation) in (2, 3):
        X, Y, *weights = validation
        X, Y = in_order("validation X", X, columns[0]), in_order("validation Y", Y, columns[1])
        held_out = goal.examples(X, Y, *weights, prefix="validation ")  # type: ignore[misc]
        if any(a.shape[1:] != b.shape[1:] for a, b in zip(examples.arrays, held_out.arrays)):
            raise ValueError("validation X and Y must have the same columns as X and Y.")
        return examples.ready(), held_out.ready()
    if not isinstance(validation, Real):
        raise ValueError("validation must be a pair (X, Y), or a fraction such as 0.2.")
    count = max(1, round(checks.fraction("validation", validation) * len(examples)))
    if count >= len(examples):
        raise ValueError(
            f"validation={validation} leaves none of {len(examples)} row(s) to train on."
        )
    examples, held_out = examples.hold_out(np.sort(rng.permutation(len(examples))[:count]))
    return examples.ready(), held_out.ready()


def _batches(goal: Objective, rows: int, size: Any, optimizer: Optimizer) -> Batches:
    if isinstance(size, str) and size == "auto":
        size = optimizer.default_batch_size
    size = rows if size is None else checks.positive_integer("batch_size", size)
    smallest = min(size, TAO_MIN_ROWS) if goal.loss.needs_whole_batch else 1
    return Batches.of(rows, size, smallest)


def _check(problem: Problem, measured: Examples | None, given_rows: int) -> Value:
    """Try the loss before any weight changes: on a batch, and on a set that is measured whole.

    Returns the last prediction, if the objective makes one.
    """
    size = problem.parts(problem.examples).size if problem.steps_in_parts else problem.batches.size
    numbers = 3 * size * problem.units  # net inputs, outputs and their gradients
    advice = "Use a smaller batch_size."
    check_fits_in_memory(f"A step on {size:,} rows", numbers * problem.examples.x.itemsize, advice)
    # One row will do for our own formulas. A large product here would wake NumPy's BLAS threads,
    # which then spin for a while against those of SciPy's that compiled code uses.
    trials = [(problem.examples, 1 if problem.objective.goes_row_by_row else size)]
    if size == 1 and measured:  # one row hides a wrong broadcast
        trials.append((measured, 16))
    for examples, rows in trials:
        prediction = check_loss(problem, [array[:rows] for array in examples.arrays], given_rows)
    return prediction
