"""What the page says at each step, and about each neuron and weight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nn.show.algebra import example as s
from nn.show.algebra.example import Example, Quantity
from nn.show.algebra.steps import Steps
from tinygraph.show.math.document import Equation, Item, Sentence
from tinygraph.show.math.expressions import Expr
from tinygraph.show.math.render import BREAKS, as_text, pieces
from tinygraph.show.math.typeset import Binding, Form, Math, row
from tinygraph.show.numerals import rounded

_MOST_UPDATES = 16
_IN_NUMBERS = Sentence("In numbers:")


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
class Card:
    key: str  # "forward 0", "neuron 0 3" (layer, unit) or "weight 1 3 0" (layer, source, unit)
    title: str
    items: Sequence[Item]


@dataclass(frozen=True)
class Cards:
    """The cards for one loss in one notation. `units` lists those drawn, from the inputs on."""

    steps: Steps
    slots: Slots
    units: Sequence[Sequence[int]]
    input_names: Sequence[str] | None

    @property
    def layers(self) -> range:
        return range(len(self.units) - 1)

    def walk(self) -> Iterator[Card]:
        """The steps of backpropagation, in order."""
        steps, last = self.steps, self.layers[-1]

        def card(phase: str, layer: int, title: str, general: list[Item], lines: Any) -> Card:
            title = f"{title}: {steps.layer_name(layer)}"
            return Card(f"{phase} {layer}", title, [*general, _IN_NUMBERS, *lines])

        for layer in self.layers:
            lines = [
                line for j in self.units[layer + 1] for line in steps.forward_numbers(layer, j)
            ]
            yield card("forward", layer, "Forward pass", steps.forward(layer), lines)
        yield Card(f"error {last}", "Error", steps.error())
        for layer in reversed(self.layers):
            signals = [steps.signal_numbers(layer, j) for j in self.units[layer + 1]]
            phase = "output" if layer == last else "hidden"
            yield card(phase, layer, "Backward pass", steps.signal(layer), signals)
        for layer in reversed(self.layers):
            pairs = [(i, j) for j in self.units[layer + 1] for i in [*self.units[layer], None]]
            lines = [steps.update_numbers(layer, i, j) for i, j in pairs[:_MOST_UPDATES]]
            if len(pairs) > _MOST_UPDATES:
                lines.append(Sentence("Click any other weight for its own update."))
            yield card("update", layer, "Update", steps.update(layer), lines)

    def details(self) -> Iterator[Card]:
        yield from map(self._input, self.units[0])
        for layer in self.layers:
            for unit in self.units[layer + 1]:
                signal = [*self.steps.signal(layer, unit), self.steps.signal_numbers(layer, unit)]
                yield self._neuron(layer, unit, signal)
                yield from (self._weight(layer, i, unit, signal) for i in self.units[layer])

    def _input(self, unit: int) -> Card:
        name = self.steps.printer(0, unit)(s.INPUT)
        value = self.slots.number(Quantity(0, s.INPUT, source=unit))
        label = f": {self.input_names[unit]}" if self.input_names else ""
        why = Sentence(
            "An input has no parameter and needs no signal. It scales the update of each weight "
            "that leaves it, so an input of 0 leaves those weights as they are."
        )
        title = f"Input {as_text(name)}{label}"
        return Card(f"neuron -1 {unit}", title, [Equation(name, value), why])

    def _update(self, layer: int, source: int | None, unit: int) -> list[Item]:
        steps, weight = self.steps, (layer, source, unit)
        return [*steps.weight_update(*weight), steps.update_numbers(*weight)]

    def _neuron(self, layer: int, unit: int, signal: list[Item]) -> Card:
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
        return Card(f"neuron {layer} {unit}", f"Neuron {name}", items)

    def _weight(self, layer: int, source: int, unit: int, signal: list[Item]) -> Card:
        write = self.steps.printer(layer, source, unit)
        name = write(s.WEIGHT)
        route = Sentence(
            *(name, " carries ", write(s.INPUT), " into "),
            *(write(write.notation.weighted_sum), ", and reaches the error in no other way."),
        )
        items = [route, *self._update(layer, source, unit), *signal]
        return Card(f"weight {layer} {source} {unit}", f"Weight {as_text(name)}", items)

    def labels(self) -> dict[str, Any]:
        """The diagram's names, and the places of its numbers, by the key of each part's card."""
        notation, last = self.steps.notation, self.layers[-1]

        def label(layer: int, symbol: Expr, i: int = 0, j: int = 0) -> dict[str, Any]:
            name = notation.error if symbol == s.ERROR else notation.printer(layer, i, j)(symbol)
            return {"name": as_text(name), "value": self.slots.place(Quantity(layer, symbol, i, j))}

        parts = {f"error {last}": label(last, s.ERROR)}
        parts.update({f"neuron -1 {i}": label(0, s.INPUT, i) for i in self.units[0]})
        for layer in self.layers:
            for j in self.units[layer + 1]:
                neuron = parts[f"neuron {layer} {j}"] = label(layer, s.OUTPUT, j=j)
                neuron["signalName"], neuron["signal"] = label(layer, notation.signal, j=j).values()
                for i in self.units[layer]:
                    parts[f"weight {layer} {i} {j}"] = label(layer, s.WEIGHT, i, j)
        return parts | {f"target {j}": label(last, s.TARGET, j=j) for j in self.units[-1]}
