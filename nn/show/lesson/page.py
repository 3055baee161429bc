"""`nn.lesson`: check the arguments, gather the content, and put the page together."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from numbers import Integral
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from nn.activations import built_in_name
from nn.checks import choice, positive_integer
from nn.data import Array, Examples
from nn.module import contents
from nn.objective import Loss, Objective
from nn.optimizers import SGD, Momentum, Optimizer, Rate
from nn.show.algebra.example import Example
from nn.show.algebra.notation import NOTATIONS
from nn.show.derivation import layer_rates
from nn.show.lesson.content import Content, page_layout
from nn.show.lesson.training import Trainer, affordable, engine_for
from nn.show.subject import Subject, check_derivable
from tinygraph.core.files import write_atomically
from tinygraph.show import palette
from tinygraph.show.math.document import STYLE

MOST_LAYERS, MOST_LOSSES, MOST_EXAMPLES = 12, 8, 12
_USUAL_EXAMPLES = 4
_SCRIPTS = ("svg.js", "diagram.js", "plots.js", "lesson.js")
_COLOURS = ("POSITIVE", "NEGATIVE", "FORWARD", "BACKWARD", "INK", "MUTED", "FAINT", "PAPER")


class Lesson:
    """A web page that needs no other file and no network. A notebook shows it in a frame.

    >>> page = nn.lesson(nn.MLP([1, 2, 1], seed=0), [0, 1], [1, 0], epochs=0)
    >>> page.html.splitlines()[0]
    '<!doctype html>'
    """

    def __init__(self, html: str) -> None:
        self.html = html

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page. If that fails, an earlier file stays whole."""
        write_atomically(path, self.html.encode(errors="replace"))
        return Path(path)

    def _repr_html_(self) -> str:
        frame = 'title="Lesson" sandbox="allow-scripts" style="width:100%;height:780px;border:0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return "<Lesson: show it in a notebook, or .save() it as .html>"


def lesson(
    net: Any,
    X: Any,
    Y: Any,
    loss: Any = None,
    *,
    losses: Any = None,
    lr: Rate | None = None,
    optimizer: Optimizer | None = None,
    epochs: int | None = None,
    batch_size: Any = "auto",
    seed: Any = 0,
    examples: Sequence[int] | None = None,
    notation: str = "threshold",
    features: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
    title: str = "Backpropagation, step by step",
) -> Lesson:
    """A page that steps through backpropagation in `net`, at any point of its training.

    net: an `nn.MLP` or a fitted estimator. Copies are trained from its present weights.
    loss, losses: one loss, a list to switch among, or a dict of them by label. Unless given,
        the estimator's loss, or else squared error and, where it applies, cross-entropy.
    lr: η in the updates shown, and in training unless there is an `optimizer`.
    epochs: unless given, as many as take about a second. With 0, nothing is trained.
    examples: the rows that can be stepped through. Unless given, four with a spread of targets.

    >>> X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> nn.lesson(nn.MLP([2, 3, 1], seed=0), X, Y, losses=["squared_error", "huber"], epochs=50)
    <Lesson: show it in a notebook, or .save() it as .html>
    """
    subject = Subject(net, X, features=features, classes=classes, check=check_derivable)
    net = subject.net
    _check(subject, Y, loss, losses, optimizer, epochs)
    choice("notation", notation, NOTATIONS)
    x, y = subject.rows(X, Y)
    if loss is None and losses is None:
        losses = subject.loss if optimizer else _usual_losses(subject, y)
    named = _named_losses(losses if loss is None else loss)
    if lr is None:
        lr = optimizer.lr if isinstance(optimizer, (SGD, Momentum)) else _usual_rate(subject)
    rates, optimizer = layer_rates(lr, subject), optimizer or SGD(lr)

    engines = []
    for each in named.values():
        data = Objective(net, each.function).examples(x, y)
        first = Example(net, each, data.x[0], data.y[0], rates)  # one row must have an error
        if epochs != 0:
            _check_constants(first, net=net, loss=each.function)
        engines.append("eager" if epochs == 0 else engine_for(net, each, data, optimizer))
    rows = _usual_rows(subject, data) if examples is None else _checked_rows(examples, data)
    trained_on = data
    if epochs is None:
        kept, epochs = affordable(net, len(data), optimizer, engines)
        trained_on = data.take(kept)

    training = Trainer(trained_on, optimizer, batch_size, epochs, seed)
    content = Content(subject, training, data.take(rows), rates, [*named.values()])
    runs = [content.run(name, each, engine) for (name, each), engine in zip(named.items(), engines)]
    facts = {
        "notation": notation,
        "columns": content.network(),
        "rows": rows.tolist(),
        # An input of 0 makes a weight's update 0, which is a dull place to begin.
        "firstExample": int(data.x[rows].all(axis=1).argmax()) if examples is None else 0,
        "epochs": content.stops,
        "plot": content.plot(),
        "series": palette.SERIES,
        "runs": runs,
    }
    return Lesson(_assembled(str(title), _summary(subject, training, len(data)), content, facts))


def _check(subject: Subject, Y: Any, loss: Any, losses: Any, optimizer: Any, epochs: Any) -> None:
    if len(subject.net.layers) > MOST_LAYERS:
        raise ValueError(
            f"A lesson draws at most {MOST_LAYERS} layers, and this network has "
            f"{len(subject.net.layers)}. nn.explain takes any depth."
        )
    if Y is None:
        raise ValueError("Y is missing: the error, and so every gradient, needs the targets.")
    if loss is not None and losses is not None:
        raise ValueError("Pass either loss= or losses=, not both.")
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be an object such as nn.SGD(0.1), not {optimizer!r}.")
    if epochs is not None and epochs != 0:
        positive_integer("epochs", epochs)


def _check_constants(example: Example, **modules: Any) -> None:
    """One set of formulas serves every epoch, so the constants in them must not be trained."""
    if example.run.other_leaves:
        leaf = example.run.other_leaves[0]
        path = next((path for path, x in contents(modules) if x is leaf), None)
        raise ValueError(
            f"Training would change {path or leaf.name or 'a tracked Tensor'}, which a "
            "lesson's formulas take as a constant. Freeze it with requires_grad = False, or pass "
            "epochs=0."
        )


def _gives_probabilities(subject: Subject) -> bool:
    return built_in_name(subject.net.layers[-1].activation) in ("sigmoid", "softmax")


def _usual_rate(subject: Subject) -> float:
    """An unbounded output has larger signals, and diverges at a rate that suits a bounded one."""
    return 0.1 if _gives_probabilities(subject) else 0.01


def _usual_losses(subject: Subject, y: Any) -> list[Any]:
    are_probabilities = _gives_probabilities(subject) and np.all((y >= 0) & (y <= 1))
    is_second = are_probabilities and subject.estimator is None
    return [subject.loss, "cross_entropy"] if is_second else [subject.loss]


def _named_losses(given: Any) -> dict[str, Loss]:
    if isinstance(given, str) or callable(given):
        given = [given]
    if not isinstance(given, (Mapping, list, tuple)) or not 1 <= len(given) <= MOST_LOSSES:
        raise ValueError(f"losses must be a list or dict of 1 to {MOST_LOSSES} losses.")
    if isinstance(given, Mapping):
        return {str(label): Loss(each) for label, each in given.items()}
    losses = [Loss(each) for each in given]
    labels = [each.name if each.name.isidentifier() else "loss" for each in losses]
    return {
        label if labels.count(label) == 1 else f"{label} {number}": each
        for number, (label, each) in enumerate(zip(labels, losses), 1)
    }


def _usual_rows(subject: Subject, data: Examples) -> Array:
    """A few rows with a spread of targets, from classes that the diagram draws anyway."""
    targets = np.nan_to_num(data.y)
    classes = targets.argmax(axis=1)
    order = np.argsort(targets[:, 0] if targets.shape[1] == 1 else classes)
    is_drawn = np.isin(classes[order], page_layout(subject).columns[-1].units)
    order = order[is_drawn] if is_drawn.any() else order
    count = min(len(order), _USUAL_EXAMPLES)
    return np.sort(order[((np.arange(count) + 0.5) * len(order) / count).astype(int)])


def _checked_rows(rows: Sequence[int], data: Examples) -> Array:
    listed = np.ravel(rows).tolist()
    are_rows = all(isinstance(row, Integral) and 0 <= int(row) < len(data) for row in listed)
    if not (are_rows and 1 <= len(listed) <= MOST_EXAMPLES):
        raise ValueError(
            f"examples must list 1 to {MOST_EXAMPLES} row numbers, each from 0 to {len(data) - 1}."
        )
    return np.array(listed, int)


def _summary(subject: Subject, training: Trainer, rows: int) -> str:
    network = f"A {'-'.join(map(str, subject.net.sizes))} network"
    if not training.epochs:
        return network
    used = len(training.examples)
    data = f"{rows:,} rows" if used == rows else f"{used:,} of the {rows:,} rows"
    return f"{network}, trained by {training.optimizer!r} on {data}"


def _assembled(title: str, summary: str, content: Content, facts: dict[str, Any]) -> str:
    def source(name: str) -> str:
        return files(__package__).joinpath(name).read_text("utf-8")

    colours = "".join(f"--{name.lower()}: {getattr(palette, name)}; " for name in _COLOURS)
    data = json.dumps(facts, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Template(source("page.html")).substitute(
        title=escape(title),
        summary=escape(summary),
        style=f":root {{ {colours}}}\n{STYLE}{source('lesson.css')}",
        items="\n".join(content.items),
        data=data.replace("<", "\\u003c"),  # so that no name can end the script element
        script="\n".join(map(source, _SCRIPTS)),
    )
