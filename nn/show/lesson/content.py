"""Everything that a lesson's page holds: its formulas, and the numbers to put in them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nn.data import Examples
from nn.layers import MLP
from nn.objective import Loss
from nn.show.algebra.example import Example, Quantity, of_units
from nn.show.algebra.formulas import Formulas, true_classes
from nn.show.algebra.notation import NOTATIONS
from nn.show.algebra.steps import Steps
from nn.show.layout import Layout
from nn.show.lesson.cards import Cards, Slots
from nn.show.lesson.training import POINTS_ALONG, FittedFunction, Trainer, for_json
from nn.show.subject import Subject
from tinygraph.show.math.document import Section

_FEWEST_STOPS, _MOST_STOPS = 6, 41
_BYTES_FOR_NUMBERS = 450_000
_PARAMETERS_TO_WORK = 8_000_000  # over all the examples, stops and losses


def page_layout(
    subject: Subject, classes: Sequence[int] = (), examples: Sequence[Example] = ()
) -> Layout:
    """A deep network gets fewer units in each column."""
    depth = len(subject.net.layers)
    most = 8 if depth <= 3 else 6 if depth <= 6 else 4
    return Layout(subject, most, min(most, 7), classes, lambda at: of_units(examples, at - 1))


class Content:
    """The diagram, the slider's stops and the formulas' HTML, which all the losses share."""

    def __init__(
        self,
        subject: Subject,
        training: Trainer,
        worked: Examples,
        rates: Sequence[float],
        losses: Sequence[Loss],
    ) -> None:
        """`worked` has the examples that can be stepped through."""
        self.subject, self.training, self.worked, self.rates = subject, training, worked, rates
        net = subject.net
        examples = [example for loss in losses for example in self._examples(net, loss)]
        self.layout = page_layout(subject, true_classes(worked.y), examples)
        self.units = [column.units for column in self.layout.columns]
        self.fitted = FittedFunction(net, training.examples) if net.inputs in POINTS_ALONG else None
        self.stops = training.stops(self._most_stops(len(losses)))
        self.places: dict[Quantity, int] = {}
        self.items: dict[str, int] = {}  # each one's HTML, once however many cards have it

    def _most_stops(self, losses: int) -> int:
        """As many as keep the page small, and quick to make."""
        drawn = sum((len(a) + 2) * len(b) for a, b in zip(self.units, self.units[1:]))
        size = 48 * drawn * len(self.worked) + (self.fitted.size if self.fitted else 0)
        work = len(self.worked) * sum(p.size for p in self.subject.net.parameters())
        most = min(_BYTES_FOR_NUMBERS // size, _PARAMETERS_TO_WORK // work) // losses
        return int(np.clip(most, _FEWEST_STOPS, _MOST_STOPS))

    def _examples(self, net: MLP, loss: Loss) -> list[Example]:
        return [Example(net, loss, x, y, self.rates) for x, y in zip(self.worked.x, self.worked.y)]

    def run(self, name: str, loss: Loss, engine: str) -> dict[str, Any]:
        """One loss: its cards in each notation, and its numbers at each stop."""
        subject, slots = self.subject, Slots(self.places)
        formulas = Formulas(self._examples(subject.net, loss))
        views = {
            key: self._view(Steps(notation(formulas, slots)), slots)
            for key, notation in NOTATIONS.items()
        }
        stops = []
        for net in self.training.run(subject.net, loss, engine, self.stops):
            examples = self._examples(net, loss)
            stop = {
                "error": for_json(self.training.error(net, loss)),
                "numbers": [slots.filled(example) for example in examples],
                "agrees": [all(check.agrees for check in formulas.checks(e)) for e in examples],
                "fitted": self.fitted.snapshot(net) if self.fitted else None,
            }
            stops.append(stop)
        return {"name": name, "views": views, "stops": stops}

    def _view(self, steps: Steps, slots: Slots) -> dict[str, Any]:
        cards = Cards(steps, slots, self.units, self.subject.input_names)
        walk = cards.walk()
        stored = {key: self._stored(card) for key, card in (walk | cards.details()).items()}
        return {"walk": list(walk), "cards": stored, "labels": cards.labels()}

    def _stored(self, card: Section) -> dict[str, Any]:
        items = [self.items.setdefault(item.html(), len(self.items)) for item in card.items]
        return {"title": card.title, "items": items}

    def network(self) -> list[dict[str, Any]]:
        """The diagram's columns, from the inputs on, with each unit's row."""
        columns = []
        for column in self.layout.columns:
            count = f" × {column.size:,}" * (column.size > len(column.shown))
            names = column.names and {unit: column.names[unit] for unit in column.units}
            units = list(zip(column.shown, self.layout.rows(column)))
            caption = (column.activation or "input") + count
            columns.append({"caption": caption, "names": names, "units": units})
        return columns

    def plot(self) -> dict[str, Any] | None:
        if self.fitted is None:
            return None
        names = self.subject.input_names or ["x₁", "x₂"][: self.subject.net.inputs]
        scaled = "scaled " * (self.subject.estimator is not None)
        marked = np.hstack([self.worked.x, self.worked.y[:, :1]])
        return self.fitted.description([scaled + name for name in names], marked)
