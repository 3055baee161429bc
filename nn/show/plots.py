"""Plots in matplotlib. Each draws on `ax`, or on a new figure, and returns the axes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from nn.backprop import tracked
from nn.data import Array, as_rows
from nn.history import History
from nn.module import Module, by_name
from nn.objective import Objective
from nn.show.subject import Subject, check_own_parameters, column_names
from tinygraph.backward import backpropagate, topological_order
from tinygraph.core.context import RECORDER, TRACKING, setting
from tinygraph.core.operand import Function, Operand, Value
from tinygraph.core.primitive import Primitive
from tinygraph.core.storage import unwrap
from tinygraph.show import palette
from tinygraph.show.numerals import exact
from tinygraph.tensor import Tensor

try:
    import matplotlib.pyplot as plt
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Plots need matplotlib: pip install matplotlib") from error

_GRID_POINTS = 300  # along each side of a decision boundary's plane
_MARKERS = "os^Dv<>PX"  # so that classes differ by more than colour
_MOST_CLASSES = 30


def plot_history(history: History, ax: Any = None, *, label: str | None = None) -> Any:
    """The learning curves: the loss at each epoch, on a log scale unless it reaches zero.

    >>> history = nn.fit(nn.MLP([1, 1]), [0, 1], [0, 1], epochs=5)
    >>> nn.plot_history(history).get_xlabel()
    'epoch'
    """
    if not isinstance(history, History):
        raise TypeError(f"Expected the History that nn.fit returns, not {type(history).__name__}.")
    ax = _axes(ax)
    names = (
        ("training", "validation")
        if label is None
        else (_literal(label), _literal(f"{label}, validation"))
    )
    curves = dict(zip(names, (history.loss, history.validation_loss)))
    for name, losses in curves.items():
        if len(losses):
            marker = "o" if len(losses) == 1 else None
            ax.plot(np.arange(1, len(losses) + 1), losses, label=name, marker=marker)
    if history.best_epoch is not None:
        epoch, lowest = history.best_epoch + 1, history.validation_loss[history.best_epoch]
        ring = {"facecolors": "none", "edgecolors": palette.INK, "zorder": 3}
        ax.scatter(epoch, lowest, 70, label=f"lowest, at epoch {epoch}", **ring)
    if all(np.all(np.greater(losses, 0)) for losses in curves.values()):
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="epoch", ylabel="loss")
    if label is not None or len(history.validation_loss):
        ax.legend(frameon=False)
    return ax


def plot_boundary(model: Any, X: Any, y: Any, ax: Any = None) -> Any:
    """The regions that a classifier of two features gives to each class, under the examples.

    `model` is a network or a fitted estimator. `y` holds labels or one-hot rows.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> ax = nn.plot_boundary(nn.MLP([2, 2, 1], seed=0), X, y)
    """
    X, y = by_name(model, X, y)
    points = as_rows("X", X, float)
    if points.shape[1:] != (2,):
        raise ValueError(f"A boundary needs two features, but X has shape {points.shape}.")
    labels = np.asarray(unwrap(y))
    labels = labels.argmax(1) if labels.ndim == 2 and labels.shape[1] > 1 else labels.ravel()
    if len(labels) != len(points):
        raise ValueError(f"X has {len(points)} rows, but y has {len(labels)}.")

    margin = 0.12 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    sides = np.linspace(points.min(0) - margin, points.max(0) + margin, _GRID_POINTS)
    across, up = np.meshgrid(*sides.T)
    grid = np.column_stack([across.ravel(), up.ravel()])
    names = column_names(X)
    classes, scores = _class_scores(model, type(X)(grid, columns=names) if names else grid, labels)
    everyone = list(dict.fromkeys([*classes, *np.unique(labels)]))
    if len(everyone) > _MOST_CLASSES:
        raise ValueError(
            f"There are {len(everyone)} classes, and a boundary shows at most {_MOST_CLASSES}. "
            "For a regression, use nn.plot_predictions."
        )

    ax = _axes(ax)
    dots = []
    styles = zip(everyone, itertools.cycle(palette.SERIES), itertools.cycle(_MARKERS))
    for k, (label, colour, marker) in enumerate(styles):
        if k < len(classes):
            rival = np.delete(scores, k, axis=1).max(axis=1)
            _region(ax, across, up, (scores[:, k] - rival).reshape(across.shape), colour)
        dot = ax.scatter(
            *points[labels == label].T, s=_dot_size(len(points)), color=colour, marker=marker,
            edgecolors=palette.PAPER, linewidths=0.5, zorder=3,
        )  # fmt: skip
        dots.append(dot)
    ax.legend(dots, [_literal(label) for label in everyone], framealpha=0.9)
    xlabel, ylabel = map(_literal, names) if names else ("$x_1$", "$x_2$")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def _class_scores(model: Any, grid: Any, labels: Array) -> tuple[Array, Array]:
    """The classes, and a column of scores for each: the largest score wins."""
    if not isinstance(model, Module):
        if not hasattr(model, "predict_proba"):
            raise TypeError(f"Expected a network or a classifier, not {type(model).__name__}.")
        probabilities = model.predict_proba(grid)
        return model.classes_, probabilities
    outputs = model.predict(grid).reshape(len(grid), -1)
    if labels.dtype.kind not in "biuf":
        raise ValueError("A network knows no class names: give y as the numbers it was trained on.")
    if outputs.shape[1] > 1:
        return np.arange(outputs.shape[1]), outputs
    classes = np.unique(labels)
    if len(classes) == 1:
        classes = np.array([-1 if classes[0] == -1 else 0, 1])
    return classes, -np.abs(outputs - classes)  # one output: the nearest target wins


def _region(ax: Any, across: Array, up: Array, lead: Array, colour: str) -> None:
    """Shade and outline where a class's score leads all the others."""
    if lead.max() > 0:
        ax.contourf(across, up, lead, [0, 2 * lead.max()], colors=[palette.tint(colour, 0.2)])
    if lead.min() < 0 < lead.max():
        ax.contour(across, up, lead, [0], colors=palette.INK, linewidths=1)


def plot_predictions(
    model: Any, X: Any, y: Any, ax: Any = None, *, against: int | str | None = None
) -> Any:
    """Prediction against target, where a perfect fit lies on the diagonal.

    With `against`, a column of X by number or name, both are plotted against that feature.

    >>> ax = nn.plot_predictions(nn.MLP([1, 1], output="linear"), [0, 1, 2], [0, 2, 4])
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('target', 'prediction')
    """
    targets = as_rows("y", by_name(model, X, y)[1], float, allow_nan=True)
    predictions = np.asarray(model.predict(X))
    predictions = predictions.reshape(len(predictions), -1)
    if predictions.shape != targets.shape:
        raise ValueError(f"y has shape {targets.shape}, but the predictions {predictions.shape}.")
    feature, feature_name = (None, "") if against is None else _feature(X, against)

    ax = _axes(ax)
    size, several = _dot_size(len(targets)), targets.shape[1] > 1
    colours = itertools.cycle(palette.SERIES)
    for j, (target, prediction) in enumerate(zip(targets.T, predictions.T)):
        number = f" {j + 1}" * several
        if feature is None:
            style = {"color": next(colours), "alpha": 0.75, "linewidths": 0}
            ax.scatter(target, prediction, size, label=f"output{number}", **style)
        else:
            ring = {"facecolors": "none", "edgecolors": next(colours)}
            ax.scatter(feature, target, size, label=f"target{number}", **ring)
            cross = {"marker": "+", "color": next(colours), "linewidths": 1}
            ax.scatter(feature, prediction, size, label=f"prediction{number}", **cross)
    if feature is None:
        on_diagonal = (np.nanmean(targets),) * 2
        ax.axline(on_diagonal, slope=1, color=palette.MUTED, linewidth=1, zorder=0)
        ax.set(xlabel="target", ylabel="prediction")
    else:
        ax.set(xlabel=feature_name, ylabel="$y$")
    if several or feature is not None:
        ax.legend()
    return ax


def _feature(X: Any, column: int | str) -> tuple[Array, str]:
    table, names = as_rows("X", X, float), column_names(X)
    if column not in names and column not in range(table.shape[1]):
        raise ValueError(f"against={column!r} is not one of X's {table.shape[1]} column(s).")
    index = names.index(column) if isinstance(column, str) else column
    named = len(names) == table.shape[1]
    return table[:, index], _literal(names[index]) if named else f"$x_{{{index + 1}}}$"


def plot_gradients(
    model: Any,
    X: Any,
    y: Any,
    ax: Any = None,
    *,
    loss: str | Function | None = None,
    label: str | None = None,
) -> Any:
    """The root-mean-square gradient of each layer's weights, on a log scale.

    A line that falls towards the first layer is a vanishing gradient. To compare networks,
    plot each on the same `ax` with a `label`. The network's `.grad`s are left alone.

    >>> ax = nn.plot_gradients(nn.MLP([1, 4, 4, 4, 1], seed=0), [0, 1], [0, 1])
    >>> sizes = ax.lines[0].get_ydata()
    >>> bool(sizes[0] < sizes[-1])
    True
    """
    subject = Subject(model, loss=loss, check=lambda net: check_own_parameters(net, ["weight"]))
    sizes = _gradient_sizes(subject, *subject.rows(X, y))
    ax = _axes(ax)
    layers = np.arange(1, len(sizes) + 1)
    (line,) = ax.plot(layers, sizes, marker="o", label=label and _literal(label))
    if np.any(sizes > 0):
        ax.set_yscale("log", nonpositive="mask")
    for layer in layers[~(sizes > 0)]:  # a log scale has no place for these
        text = "0" if sizes[layer - 1] == 0 else "NaN"
        place = ax.get_xaxis_transform()
        ax.text(layer, 0.02, text, transform=place, ha="center", color=line.get_color())
    ax.update_datalim([(1, 1), (len(sizes), 1)], updatey=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="layer (1 is nearest the input)", ylabel="RMS gradient of the weights")
    if label:
        ax.legend(frameon=False)
    return ax


def _gradient_sizes(subject: Subject, x: Array, y: Array | None) -> Array:
    objective = Objective(subject.net, subject.loss)
    examples = objective.examples(x, y)
    weights = [layer.weight for layer in subject.net.layers]
    stand_ins = {id(weight): tracked(weight) for weight in weights}

    def on_stand_ins(top: Operand, op: Primitive, inputs: Any, options: Any, _: Any) -> Value:
        """Every op reads the tracked stand-in, however the user's code reached the weight."""
        return top.apply(op, tuple(stand_ins.get(id(x), x) for x in inputs), options)

    with setting(TRACKING, True), setting(RECORDER, on_stand_ins):
        error = objective.error(Tensor(examples.x), Tensor(examples.y))
    found = backpropagate(topological_order(error), np.ones((), error.dtype))
    gradients = [0.0 if (g := found.get(stand_ins[id(w)])) is None else g for w in weights]
    # hypot, because the square of a vanishing gradient underflows.
    return np.array([np.hypot.reduce(np.ravel(np.abs(g))) / np.size(g) ** 0.5 for g in gradients])


def _axes(ax: Any) -> Any:
    if ax is None:
        _, ax = plt.subplots(figsize=(5.5, 4), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    if not ax.has_data():
        ax.set_prop_cycle(color=palette.SERIES)
    return ax


def _dot_size(count: int) -> float:
    return float(np.clip(400 / count**0.5, 6, 80))


def _literal(name: Any) -> str:
    """A user's name, kept from being read as mathematics."""
    if isinstance(name, (float, np.floating)):
        return exact(name)
    return str(name).replace("$", r"\$")
