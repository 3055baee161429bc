"""What the page says at each step, and about each neuron and weight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from nn.show.algebra import example as s
from nn.show.algebra.example import Example, Quantity
from nn.show.algebra.steps import Steps
from tinygraph.show.math.document import Equation, Item, Section, Sentence
from tinygraph.show.math.expressions import Expr
from tinygraph.show.math.render import BREAKS, as_text, pieces
from tinygraph.show.math.typeset import Binding, Form, Math, row
from tinygraph.show.numerals import rounded

_MOST_UPDATES = 16


class Slots:
    """Gaps for the numbers in formulas, so that one formula serves every example and epoch.

    Each quantity has a place in a list of numbers, and that place is the same for every loss.
    """

    def __init__(self, places: dict[Quantity, int]) -> None:
        self.places = places
        self.used: dict[int, Quantity] = {}  # by this loss

    def place(self, quantity: Quantity) -> int:
        place = self.places.setdefault(quantity, len(self.places))
        self.used[place] = quantity
        return place

    def number(self, quantity: Quantity) -> Math:
        """Whether it needs brackets beside an operator is known only once it is filled in."""
        return Math(Form.SLOT, (), str(self.place(quantity)), Binding.NEGATED)

    def either(self, condition: Quantity, then: Math, otherwise: Math) -> Math:
        place = str(self.place(condition))
        parts = [
            Math(form, piece.parts, place)
            for form, branch in ((Form.IF, then), (Form.UNLESS, otherwise))
            for piece in pieces(branch, BREAKS)
        ]
        return row(*parts, binding=min(then.binding, otherwise.binding))

    def filled(self, example: Example) -> str:
        """The example's numbers in the order of their places, with a space after each."""
        numbers = [""] * (max(self.used) + 1)
        for place, quantity in self.used.items():
            numbers[place] = rounded(example.value(*quantity))
        return " ".join(numbers)


@dataclass(frozen=True)
class Cards:
    """The cards for one loss in one notation. `units` lists those drawn, from the inputs on."""

    steps: Steps
    slots: Slots
    units: Sequence[Sequence[int]]
    input_names: Sequence[str] | None

    def walk(self) -> dict[str, Section]:
        """The steps of backpropagation, in order."""
        return self.steps.walk(self.units, self._parameters)

    def _parameters(self, layer: int) -> list[tuple[int | None, int]]:
        sources, units = self.units[layer : layer + 2]
        return [(i, j) for j in units for i in [*sources, None]][:_MOST_UPDATES]

    def details(self) -> dict[str, Section]:
        """A card for each "neuron 0 3" (layer, unit) and "weight 1 3 0" (layer, source, unit)."""
        cards = {f"neuron -1 {i}": self._input(i) for i in self.units[0]}
        for layer, (sources, units) in enumerate(pairwise(self.units)):
            for j in units:
                signal = [*self.steps.signal(layer, j), self.steps.signal_numbers(layer, j)]
                cards[f"neuron {layer} {j}"] = self._neuron(layer, j, signal)
                for i in sources:
                    cards[f"weight {layer} {i} {j}"] = self._weight(layer, i, j, signal)
        return cards

    def _input(self, unit: int) -> Section:
        name = self.steps.printer(0, unit)(s.INPUT)
        value = self.slots.number(Quantity(0, s.INPUT, source=unit))
        label = f": {self.input_names[unit]}" if self.input_names else ""
        why = Sentence(
            "An input has no parameter and needs no signal. It scales the update of each weight "
            "that leaves it, so an input of 0 leaves those weights as they are."
        )
        return Section(f"Input {as_text(name)}{label}", [Equation(name, value), why])

    def _update(self, layer: int, source: int | None, unit: int) -> list[Item]:
        steps, weight = self.steps, (layer, source, unit)
        return [*steps.weight_update(*weight), steps.update_numbers(*weight)]

    def _neuron(self, layer: int, unit: int, signal: list[Item]) -> Section:
        steps, notation = self.steps, self.steps.notation
        offset = "bias" if notation.sign > 0 else "threshold"
        items = [
            *steps.forward(layer, unit),
            *steps.forward_numbers(layer, unit),
            *signal,
            Sentence(f"Its {offset} then moves by that signal alone."),
            *self._update(layer, None, unit),
        ]
        name = as_text(steps.printer(layer, unit=unit)(s.OUTPUT))
        return Section(f"Neuron {name}", items)

    def _weight(self, layer: int, source: int, unit: int, signal: list[Item]) -> Section:
        write = self.steps.printer(layer, source, unit)
        name = write(s.WEIGHT)
        route = Sentence(
            *(name, " carries ", write(s.INPUT), " into "),
            *(write(write.notation.weighted_sum), ", and reaches the error in no other way."),
        )
        items = [route, *self._update(layer, source, unit), *signal]
        return Section(f"Weight {as_text(name)}", items)

    def labels(self) -> dict[str, Any]:
        """The diagram's names, and the places of its numbers, by the key of each part's card."""
        notation, last = self.steps.notation, self.steps.formulas.last

        def label(layer: int, symbol: Expr, i: int = 0, j: int = 0) -> dict[str, Any]:
            name = notation.error if symbol == s.ERROR else notation.printer(layer, i, j)(symbol)
            return {"name": as_text(name), "value": self.slots.place(Quantity(layer, symbol, i, j))}

        parts = {f"error {last}": label(last, s.ERROR)}
        parts.update({f"neuron -1 {i}": label(0, s.INPUT, i) for i in self.units[0]})
        for layer, (sources, units) in enumerate(pairwise(self.units)):
            for j in units:
                neuron = parts[f"neuron {layer} {j}"] = label(layer, s.OUTPUT, j=j)
                neuron["signalName"], neuron["signal"] = label(layer, notation.signal, j=j).values()
                for i in sources:
                    parts[f"weight {layer} {i} {j}"] = label(layer, s.WEIGHT, i, j)
        return parts | {f"target {j}": label(last, s.TARGET, j=j) for j in self.units[-1]}
