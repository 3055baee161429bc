"""`nn.draw`: the textbook's diagram of neurons and weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nn.backprop import Pass
from nn.data import Array
from nn.objective import Loss
from nn.show.canvas import Canvas, Point, label_size, number_places
from nn.show.layout import Column, Layout
from nn.show.subject import Subject, weights_and_thresholds
from tinygraph.core.operand import Function
from tinygraph.core.storage import unwrap
from tinygraph.show import palette
from tinygraph.show.drawing import Drawing
from tinygraph.show.elision import tally
from tinygraph.show.markup import cell, lines, shortened, swatch, symbol, table, text
from tinygraph.show.numerals import brief, counted, narrow, subscript, superscript

_MOST_COLUMNS, _MOST_UNITS = 7, 10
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
    subject = Subject(net, x, loss=loss, features=features, classes=classes)
    return _Diagram(subject, x, y).drawn()


def _numbers(subject: Subject, x: Any, y: Any) -> tuple[list[dict[str, Array]], float | None]:
    """For each column, the vectors that have a number for each unit. And, given `y`, the error."""
    net, error = subject.net, None
    columns: list[dict[str, Array]] = [{} for _ in net.sizes]
    if x is not None:
        x, y = subject.sample(x, y)
        with np.errstate(all="ignore"):  # a NaN is for the picture to show
            run = Pass(net, x[None], None if y is None else y[None], Loss(subject.loss))
        columns[0]["values"] = x
        for column, step in zip(columns[1:], run.layers):
            column["values"] = unwrap(step.output)[0]
            if y is not None:
                column["signals"] = 0 - run.gradient(step.net_input)[0]
        if y is not None:
            columns[-1]["targets"], error = np.broadcast_to(y, net.sizes[-1]), run.errors[0]
    for column, layer in zip(columns[1:], net.layers):
        column["thresholds"] = unwrap(layer.threshold)
    return columns, error


class _Diagram:
    def __init__(self, subject: Subject, x: Any, y: Any) -> None:
        numbers, error = _numbers(subject, x, y)
        self.subject, self.numbers, self.error = subject, numbers, error
        self.weights = {d: unwrap(layer.weight) for d, layer in enumerate(subject.net.layers, 1)}
        self.last, output = len(self.weights), numbers[-1]
        self.has_values = "values" in output
        self.layout = layout = Layout(
            subject,
            _MOST_UNITS,
            # Four units, a gap and four; or two and two, where many layers leave little room.
            if_wider=9 if self.last <= 3 else 5,
            classes=[int(output[key].argmax()) for key in ("values", "targets") if key in output],
            numbers=lambda depth: numbers[depth].values(),
            most_columns=_MOST_COLUMNS,
            spread=2,
        )
        blocks = [self._between(left, right) for left, right in layout.joined]
        self.drawn_weights = drawn = np.concatenate(blocks)
        self.largest = float(np.abs(drawn[np.isfinite(drawn)]).max(initial=0)) or 1.0
        busiest = max(map(len, blocks))
        self.is_numbered = busiest <= _MOST_NUMBERED and self.last <= 4

        self.radius = 26 if self.has_values else 21
        self.small_print = _LINE * (1 if error is None else 2)
        self.pitch = 2 * self.radius + self.small_print + (44 if layout.height <= 4 else 14)
        self.reach = (layout.height - 1) * self.pitch / 2  # from the middle to the top unit
        # Lines must stay shallow enough to pass the small print, and to carry their numbers.
        wanted = max(230, 1.15 * self.reach, 160 + 17 * busiest * self.is_numbered)
        self.spacing = min(wanted, 1560 / (len(layout.depths) - 1))
        self.x = {depth: i * self.spacing for i, depth in enumerate(layout.depths)}
        self.canvas = Canvas("network")

    def drawn(self) -> Drawing:
        top = self.reach + self.radius + 34
        bottom = -self.reach - self.radius - self.small_print - 16
        width = max(self.x.values())
        for column in self.layout.drawn:
            self._heading(column, top)
            self._units(column)
        for left, right in self.layout.joined:
            self._connect(left, right)
            middle = self.x[left.depth] + self.spacing / 2
            self.canvas.place((middle, top), symbol(self._weight_symbol(right), 20))
        if None in self.x:
            hidden = counted(len(self.layout.columns) - len(self.layout.drawn), "more layer")
            gap = lines([text("⋯", 30), text(f"{hidden}, not shown", 12, palette.MUTED)])
            self.canvas.place((self.x[None], 0), gap)

        if self.has_values:
            self._arrow(0, width, top + 36, "forward: activations", palette.FORWARD)
        if self.error is not None:
            words = f"backward: signals, from E = {brief(self.error)}"
            self._arrow(width, 0, bottom - 18, words, palette.BACKWARD)
            bottom -= 34
        key = _legend(self.largest, not self.is_numbered, self._notes())
        self.canvas.place((width / 2, bottom - label_size(key)[1] / 2), key, "legend")
        return Drawing(self.canvas.graph)

    def _notes(self) -> Iterator[str]:
        """What the letters mean, and what is left out."""
        if has_hidden := self.last > 1:
            yield "Thresholds are subtracted from the weighted sums α and β."
        else:
            yield "A threshold θ is subtracted from the weighted sum β."
        if self.error is not None:
            yield f"Signals are negative gradients: g = −∂E/∂β{' and e = −∂E/∂α' * has_hidden}."
        total = sum(weights.size for weights in self.weights.values())
        if len(self.drawn_weights) < total:
            yield f"{len(self.drawn_weights):,} of the {total:,} weights are drawn."
        for column in self.layout.drawn:
            depth = column.depth
            arrays = {name: (each, [column.shown]) for name, each in self.numbers[depth].items()}
            if depth:
                before = self.layout.columns[depth - 1]
                arrays["weights"] = self.weights[depth], [before.shown, column.shown]
            for name, (values, shown) in arrays.items():
                if counts := ", ".join(tally(values, shown)):
                    yield f"Of the {values.size:,} {name} in {self._title(column)}: {counts}."
        parameters = weights_and_thresholds(self.subject.net).values()
        if bad := sum(int(np.sum(~np.isfinite(unwrap(p)))) for p in parameters):
            yield f"NaN or infinite: {counted(bad, 'parameter')}. Such weights are black."
        if self.has_values and self.subject.estimator is not None:
            yield "The numbers are those that the network sees, after any scaling."

    def _between(self, left: Column, right: Column) -> Array:
        """The weights of the lines that are drawn between two columns."""
        return np.ravel(self.weights[right.depth][np.ix_(left.units, right.units)])

    def _centres(self, column: Column) -> list[Point]:
        return [(self.x[column.depth], 0 - row * self.pitch) for row in self.layout.rows(column)]

    def _title(self, column: Column) -> str:
        hidden = "hidden" if self.last == 2 else f"hidden {column.depth}"
        return {0: "input", self.last: "output"}.get(column.depth, hidden)

    def _heading(self, column: Column, y: float) -> None:
        facts = counted(column.size, "unit")
        if column.activation:
            facts += f", {shortened(column.activation)}"
        heading = lines([text(self._title(column), 14, bold=True), text(facts, 11, palette.MUTED)])
        self.canvas.place((self.x[column.depth], y), heading)

    def _weight_symbol(self, column: Column) -> str:
        if self.last > 2:
            return "w" + superscript(f"({column.depth})")
        return "wᵢⱼ" if self.last == 1 else "vᵢₕ" if column.depth == 1 else "wₕⱼ"

    def _arrow(self, start: float, end: float, y: float, words: str, colour: str) -> None:
        self.canvas.arrow((start, y), (end, y), colour)
        self.canvas.place(((start + end) / 2, y + 11), text(words, 12, colour))

    def _units(self, column: Column) -> None:
        bounds = [-1, *column.shown, column.size]
        for row, (unit, (x, y)) in enumerate(zip(column.shown, self._centres(column))):
            if unit is None:
                skipped = bounds[row + 2] - bounds[row] - 1  # type: ignore[operator]
                gap = lines([text("⋮", 22), text(f"{skipped:,} more", 11, palette.MUTED)])
                self.canvas.place((x, y - self.small_print / 2), gap)
            else:
                self._neuron(column, unit, (x, y))
                self._annotate(column, unit, (x, y))

    def _neuron(self, column: Column, unit: int, centre: Point) -> None:
        letter = {0: "x", self.last: "ŷ"}.get(column.depth, "b")
        words = [symbol(letter + subscript(unit + 1), 19 if unit < 999 else 13)]
        fill = palette.tint(palette.MUTED, 0.08)
        if self.has_values:
            values = self.numbers[column.depth]["values"]
            written = brief(values[unit])
            words.append(text(written, 11 if len(written) < 7 else 9, palette.FORWARD))
            strength = np.nan_to_num(abs(values[unit]) / np.abs(values).max(initial=1))
            fill = palette.tint(palette.GREEN, 0.03 + 0.3 * float(strength))
        self.canvas.place(
            centre, lines(words, padding=0), _id(column, unit), shape="circle", fixedsize="shape",
            width=f"{self.radius / 36:.3f}", margin="0", style="filled", fillcolor=fill,
            color=palette.INK, penwidth="1.2",
        )  # fmt: skip

    def _annotate(self, column: Column, unit: int, centre: Point) -> None:
        """Under a neuron go its threshold and signal, and beside it its name and target."""
        (x, y), index, numbers = centre, subscript(unit + 1), self.numbers[column.depth]
        is_hidden = column.depth < self.last
        under = [  # the textbook has γ only where there is one hidden layer
            ("thresholds", "γ" if is_hidden and self.last == 2 else "θ", palette.INK),
            ("signals", "e" if is_hidden else "g", palette.BACKWARD),
        ]
        for row, (key, letter, colour) in enumerate(under):
            if key in numbers:
                words = symbol(letter + index, 13, colour, equals=brief(numbers[key][unit]))
                backed = table([[cell(words)]], bgcolor=palette.PAPER)  # above any steep line
                self.canvas.place((x, y - self.radius - 10 - row * _LINE), backed)

        beside = [text(shortened(column.names[unit]), 13)] if column.names else []
        if "targets" in numbers:
            target = f"target y{index} = {brief(numbers['targets'][unit])}"
            beside.append(text(target, 11, palette.MUTED))
        if beside:
            side = 1 if column.depth else -1
            label = lines(beside, "left" if column.depth else "right")
            self.canvas.place((x + side * (self.radius + 8 + label_size(label)[0] / 2), y), label)

    def _connect(self, left: Column, right: Column) -> None:
        pairs = list(itertools.product(left.units, right.units))
        weights = self._between(left, right)
        sources, units = (dict(zip(side.shown, self._centres(side))) for side in (left, right))
        rim = np.array([self.radius, 0])
        starts = np.array([sources[i] for i, _ in pairs]) + rim
        ends = np.array([units[j] for _, j in pairs]) - rim
        for (i, j), weight, start, end in zip(pairs, weights, starts, ends):
            colour, width = _weight_style(weight, self.largest, not self.is_numbered)
            self.canvas.line(
                _id(left, i), _id(right, j), start, end,
                color=colour, penwidth=f"{width:.2f}", tooltip=brief(weight, 6),
            )  # fmt: skip
        if self.is_numbered:
            for weight, place in zip(weights, number_places(starts, ends)):
                colour, _ = _weight_style(weight, self.largest, False)
                written = [[cell(text(narrow(weight), 11))]]
                tag = table(written, border=1, color=colour, bgcolor=palette.PAPER, cellpadding=1)
                self.canvas.place(place, tag)


def _id(column: Column, unit: int) -> str:
    return f"unit_{column.depth}_{unit}"


def _weight_style(weight: float, largest: float, is_crowded: bool) -> tuple[str, float]:
    """The colour and width of a weight's line."""
    if weight == 0:
        return palette.FAINT, 0.5
    if not abs(weight) <= largest:  # NaN or infinite
        return palette.INK, 1.0
    strength = abs(weight) / largest
    colour = palette.POSITIVE if weight > 0 else palette.NEGATIVE
    if is_crowded:  # the weaker a weight, the more transparent
        opacity = round(255 * (0.25 + 0.75 * strength))
        return f"{colour}{opacity:02x}", 0.4 + 2.6 * strength
    return colour, 0.5 + 3.5 * strength


def _legend(largest: float, is_crowded: bool, notes: Iterable[str]) -> str:
    """The key under the diagram: how a line shows a weight's sign and size, then the notes."""
    keys = [cell(text("weight ", 12, palette.MUTED))]
    for weight in (-largest, -largest / 4, largest / 4, largest):
        colour, width = _weight_style(weight, largest, is_crowded)
        keys += [
            swatch(26, round(width), colour),
            cell(text(f"{'+' * (weight > 0)}{brief(weight, 2)}  ", 12), align="left"),
        ]
    return lines([table([keys], cellpadding=3), *(text(note, 11, palette.MUTED) for note in notes)])
