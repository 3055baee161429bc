"""`nn.draw`: the textbook's diagram of neurons and weights."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nn.data import Array
from nn.show.canvas import Canvas, Point, label_size, number_places
from nn.show.columns import Column, columns_of
from nn.show.legend import legend, weight_style
from nn.show.subject import Subject
from nn.show.units import shown_units
from tinygraph.core.operand import Function
from tinygraph.show import palette
from tinygraph.show.drawing import Drawing
from tinygraph.show.elision import tally
from tinygraph.show.markup import cell, lines, shortened, symbol, table, text
from tinygraph.show.numerals import brief, counted, narrow, subscript, superscript

_MOST_COLUMNS = 7
_MOST_NUMBERED = 20  # weights between two layers
_LINE = 16  # the height of a line of small print


def draw(
    net: Any,
    x: Any = None,
    y: Any = None,
    *,
    loss: str | Function | None = None,
    features: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
) -> Drawing:
    """The neurons, weights and thresholds of an MLP or of a fitted estimator.

    x: one example, whose activations are shown going forward.
    y: its target, for the signals g and e coming back.
    loss: what g and e are taken from: squared error, or the estimator's own, unless given.
    features, classes: names for the inputs and outputs. An estimator or a data frame has its own.

    >>> net = nn.MLP([2, 5, 1], seed=0)
    >>> picture = nn.draw(net, [1, 0], 1, features=["height", "weight"]).svg()
    >>> "height" in picture, "e₅" in picture
    (True, True)
    """
    if x is None and y is not None:
        raise ValueError("A target y needs its example x: nn.draw(net, x, y).")
    subject = Subject.of(net, x, loss=loss, features=features, classes=classes)
    columns, error = columns_of(subject, x, y)
    diagram = _Diagram(columns)
    notes = diagram.omissions()
    if x is not None and subject.estimator is not None:
        notes.append("The numbers are those that the network sees, after any scaling.")
    return diagram.drawn(error, notes)


class _Diagram:
    def __init__(self, every_column: list[Column]) -> None:
        self.every_column = every_column
        slots = shown_units(len(every_column), _MOST_COLUMNS)
        self.columns = [every_column[depth] for depth in slots if depth is not None]
        pairs = itertools.pairwise(self.columns)
        self.joined = [(left, right) for left, right in pairs if right.depth == left.depth + 1]
        weights = [_weights(left, right) for left, right in self.joined]
        self.weights = np.concatenate([block.ravel() for block in weights])
        self.largest = float(np.abs(self.weights[np.isfinite(self.weights)]).max(initial=0)) or 1.0
        busiest = max(block.size for block in weights)
        self.is_numbered = busiest <= _MOST_NUMBERED and len(every_column) <= 5

        output = self.columns[-1]
        self.radius = 21 if output.values is None else 26
        self.small_print = _LINE * (1 if output.signals is None else 2)
        tallest = max(len(column.shown) for column in self.columns)
        self.pitch = 2 * self.radius + self.small_print + (44 if tallest <= 4 else 14)
        self.reach = (tallest - 1) * self.pitch / 2  # from the middle to the top unit's centre
        # Lines must stay shallow enough to pass the small print, and to carry their numbers.
        wanted = max(230, 1.15 * self.reach, 160 + 17 * busiest * self.is_numbered)
        self.spacing = min(wanted, 1560 / (len(slots) - 1))
        self.x = {depth: i * self.spacing for i, depth in enumerate(slots)}
        self.canvas = Canvas("network")

    def omissions(self) -> list[str]:
        notes = []
        total = sum(a.size * b.size for a, b in itertools.pairwise(self.every_column))
        if len(self.weights) < total:
            notes.append(f"{len(self.weights):,} of the {total:,} weights are drawn.")
        for column in self.columns:
            arrays = {name: (vector, [column.shown]) for name, vector in column.numbers.items()}
            if column.weights is not None:
                before = self.every_column[column.depth - 1]
                arrays["weights"] = column.weights, [before.shown, column.shown]
            for name, (values, shown) in arrays.items():
                if counts := tally(values, shown):
                    whole = f"Of the {values.size:,} {name} in {column.title}"
                    notes.append(f"{whole}: {', '.join(counts)}.")
        parameters = [(column.weights, column.thresholds) for column in self.every_column[1:]]
        if bad := sum(np.sum(~np.isfinite(np.asarray(p))) for pair in parameters for p in pair):
            notes.append(
                f"NaN or infinite: {counted(int(bad), 'parameter')}. Such weights are black."
            )
        return notes

    def drawn(self, error: float | None, notes: list[str]) -> Drawing:
        top = self.reach + self.radius + 34
        bottom = -self.reach - self.radius - self.small_print - 16
        width = max(self.x.values())
        for column in self.columns:
            self._heading(column, top)
            self._units(column)
        for left, right in self.joined:
            self._connect(left, right)
            middle = self.x[left.depth] + self.spacing / 2
            self.canvas.place((middle, top), symbol(self._weight_symbol(right), 20))
        if None in self.x:
            hidden = counted(len(self.every_column) - len(self.columns), "more layer")
            gap = lines([text("⋯", 30), text(f"{hidden}, not shown", 12, palette.MUTED)])
            self.canvas.place((self.x[None], 0), gap)

        if self.columns[-1].values is not None:
            self._arrow(0, width, top + 36, "forward: activations", palette.FORWARD)
        if error is not None:
            words = f"backward: signals, from E = {brief(error)}"
            self._arrow(width, 0, bottom - 18, words, palette.BACKWARD)
            bottom -= 34
        key = legend(self.columns, self.largest, not self.is_numbered, notes)
        self.canvas.place((width / 2, bottom - label_size(key)[1] / 2), key, "legend")
        return Drawing(self.canvas.graph)

    def _centre(self, column: Column, slot: int) -> Point:
        """A short column spreads out, which parts its lines."""
        count = len(column.shown)
        pitch = np.clip(2 * self.reach / count, self.pitch, 2 * self.pitch)
        return self.x[column.depth], ((count - 1) / 2 - slot) * pitch

    def _heading(self, column: Column, y: float) -> None:
        facts = counted(column.size, "unit")
        if column.activation:
            facts += f", {shortened(column.activation)}"
        heading = lines([text(column.title, 14, bold=True), text(facts, 11, palette.MUTED)])
        self.canvas.place((self.x[column.depth], y), heading)

    def _weight_symbol(self, column: Column) -> str:
        layers = len(self.every_column) - 1
        if layers > 2:
            return "w" + superscript(f"({column.depth})")
        return "wᵢⱼ" if layers == 1 else "vᵢₕ" if column.depth == 1 else "wₕⱼ"

    def _arrow(self, start: float, end: float, y: float, words: str, colour: str) -> None:
        self.canvas.arrow((start, y), (end, y), colour)
        self.canvas.place(((start + end) / 2, y + 11), text(words, 12, colour))

    def _units(self, column: Column) -> None:
        bounds = [-1, *column.shown, column.size]
        for slot, unit in enumerate(column.shown):
            x, y = self._centre(column, slot)
            if unit is None:
                skipped = bounds[slot + 2] - bounds[slot] - 1  # type: ignore[operator]
                gap = lines([text("⋮", 22), text(f"{skipped:,} more", 11, palette.MUTED)])
                self.canvas.place((x, y - self.small_print / 2), gap)
            else:
                self._neuron(column, unit, (x, y))
                self._annotate(column, unit, (x, y))

    def _neuron(self, column: Column, unit: int, centre: Point) -> None:
        words = [symbol(column.letter + subscript(unit + 1), 19 if unit < 999 else 13)]
        fill = palette.tint(palette.MUTED, 0.08)
        if column.values is not None:
            value = column.values[unit]
            written = brief(value)
            words.append(text(written, 11 if len(written) < 7 else 9, palette.FORWARD))
            strength = np.nan_to_num(abs(value) / np.abs(column.values).max(initial=1))
            fill = palette.tint(palette.GREEN, 0.03 + 0.3 * float(strength))
        self.canvas.place(
            centre, lines(words, padding=0), _id(column, unit), shape="circle", fixedsize="shape",
            width=f"{self.radius / 36:.3f}", margin="0", style="filled", fillcolor=fill,
            color=palette.INK, penwidth="1.2",
        )  # fmt: skip

    def _annotate(self, column: Column, unit: int, centre: Point) -> None:
        """Under a neuron go its threshold and signal, and beside it its name and target."""
        (x, y), index = centre, subscript(unit + 1)
        under = [
            (column.threshold_letter, column.thresholds, palette.INK),
            (column.signal_letter, column.signals, palette.BACKWARD),
        ]
        for row, (letter, values, colour) in enumerate(under):
            if values is not None:
                words = symbol(letter + index, 13, colour, equals=brief(values[unit]))
                backed = table([[cell(words)]], bgcolor=palette.PAPER)  # above any steep line
                self.canvas.place((x, y - self.radius - 10 - row * _LINE), backed)

        beside = [text(shortened(column.names[unit]), 13)] if column.names else []
        if column.targets is not None:
            target = f"target y{index} = {brief(column.targets[unit])}"
            beside.append(text(target, 11, palette.MUTED))
        if beside:
            side = 1 if column.depth else -1
            label = lines(beside, "left" if column.depth else "right")
            self.canvas.place_beside((x + side * (self.radius + 8), y), label, side)

    def _connect(self, left: Column, right: Column) -> None:
        pairs = list(itertools.product(left.units, right.units))
        weights = _weights(left, right).ravel()
        rim = np.array([self.radius, 0])
        starts = np.array([self._centre(left, left.shown.index(i)) for i, _ in pairs]) + rim
        ends = np.array([self._centre(right, right.shown.index(j)) for _, j in pairs]) - rim
        for (i, j), weight, start, end in zip(pairs, weights, starts, ends):
            colour, width = weight_style(weight, self.largest, not self.is_numbered)
            self.canvas.line(
                _id(left, i), _id(right, j), start, end,
                color=colour, penwidth=f"{width:.2f}", tooltip=brief(weight, 6),
            )  # fmt: skip
        if self.is_numbered:
            for weight, place in zip(weights, number_places(starts, ends)):
                colour, _ = weight_style(weight, self.largest, False)
                written = text(narrow(weight), 11)
                tag = table(
                    [[cell(written)]], border=1, color=colour, bgcolor=palette.PAPER, cellpadding=1
                )
                self.canvas.place(place, tag)


def _weights(left: Column, right: Column) -> Array:
    return np.asarray(right.weights)[np.ix_(left.units, right.units)]


def _id(column: Column, unit: int) -> str:
    return f"unit_{column.depth}_{unit}"
