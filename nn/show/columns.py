"""What a neuron diagram says: its columns of units, with their symbols and numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nn.backprop import Pass
from nn.data import Array
from nn.objective import Objective
from nn.show.subject import Subject, activation_label
from nn.show.units import shown_units
from tinygraph.tensor import unwrap

_MOST_UNITS = 10  # in a layer that is drawn whole


@dataclass
class Column:
    depth: int  # 0 for the inputs
    title: str
    size: int
    letter: str  # of the units' outputs
    activation: str | None = None
    weights: Array | None = None  # from the column before
    thresholds: Array | None = None
    values: Array | None = None
    signals: Array | None = None
    targets: Array | None = None
    names: list[str] | None = None
    shown: list[int | None] = field(default_factory=list)  # None is a gap

    @property
    def units(self) -> list[int]:
        return [unit for unit in self.shown if unit is not None]

    @property
    def numbers(self) -> dict[str, Array]:
        """The vectors that have a number for each unit, by what they are."""
        vectors = {
            "values": self.values,
            "signals": self.signals,
            "targets": self.targets,
            "thresholds": self.thresholds,
        }
        return {name: vector for name, vector in vectors.items() if vector is not None}

    @property
    def threshold_letter(self) -> str:
        return "γ" if self.title == "hidden" else "θ"  # γ is for the book's one hidden layer

    @property
    def signal_letter(self) -> str:
        return "e" if self.letter == "b" else "g"


def columns_of(subject: Subject, x: Any, y: Any) -> tuple[list[Column], float | None]:
    """A column for the inputs and one for each layer; and, given a target, the error."""
    net = subject.net
    columns = [Column(0, "input", net.sizes[0], "x", names=subject.input_names)]
    for depth, layer in enumerate(net.layers, 1):
        title = "hidden" if len(net.layers) == 2 else f"hidden {depth}"
        parameters = layer.weight.data, layer.threshold.data
        columns.append(
            Column(depth, title, layer.outputs, "b", activation_label(layer), *parameters)
        )
    output = columns[-1]
    output.title, output.letter, output.names = "output", "ŷ", subject.output_names

    error = None
    if x is not None:
        with np.errstate(all="ignore"):  # a NaN is for the picture to show
            error = _pass_through(subject, columns, *subject.sample(x, y))
    # Four units, a gap and four; or two and two, where many layers leave little room for lines.
    if_wider = 9 if len(columns) <= 4 else 5
    for column in columns:
        # However many classes there are, the predicted one and the true one are shown.
        telling = [column.values, column.targets] if column is output else []
        keep = [int(np.argmax(values)) for values in telling if values is not None]
        most = _MOST_UNITS if column.size <= _MOST_UNITS else if_wider
        column.shown = shown_units(column.size, most, keep, column.numbers.values())
    return columns, error


def _pass_through(
    subject: Subject, columns: list[Column], x: Array, y: Array | None
) -> float | None:
    objective = Objective(subject.net, subject.loss)
    run = Pass(
        subject.net, x[None], y if y is None else objective.examples([x], [y]).y, objective.loss
    )
    for column, values in zip(columns, [x[None], *(layer.output for layer in run.layers)]):
        column.values = unwrap(values)[0]
    if y is None:
        return None
    for column, layer in zip(columns[1:], run.layers):
        column.signals = 0 - run.gradient(layer.net_input)[0]
    columns[-1].targets = np.broadcast_to(y, columns[-1].size)
    return float(run.errors[0])
