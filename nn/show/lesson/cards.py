"""What the page says at each step, and about each neuron and weight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nn.show.algebra import example as s
from nn.show.algebra.notation import lettered
from nn.show.algebra.printer import Quantity
from nn.show.algebra.steps import Steps
from nn.show.lesson.slots import Slots
from tinygraph.show.math.document import Equation, Item, Sentence

_MOST_UPDATES = 16
_IN_NUMBERS = Sentence("In numbers:")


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
        name = self.steps.notation.output(-1, unit)
        value = self.slots.number(Quantity(0, s.INPUT, source=unit))
        label = f": {self.input_names[unit]}" if self.input_names else ""
        why = Sentence(
            "An input has no parameter and needs no signal. It scales the update of each weight "
            "that leaves it, so an input of 0 leaves those weights as they are."
        )
        return Card(f"neuron -1 {unit}", f"Input {name.text}{label}", [Equation(name, value), why])

    def _update(self, layer: int, source: int | None, unit: int) -> list[Item]:
        parts = (self.steps.update_chain, self.steps.update_rule, self.steps.update_numbers)
        return [part(layer, source, unit) for part in parts]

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
        return Card(f"neuron {layer} {unit}", f"Neuron {notation.output(layer, unit).text}", items)

    def _weight(self, layer: int, source: int, unit: int, signal: list[Item]) -> Card:
        notation = self.steps.notation
        name = notation.weight(layer, source, unit)
        route = Sentence(
            *(name, " carries ", notation.output(layer - 1, source), " into "),
            *(notation.weighted_sum(layer, unit), ", and reaches the error in no other way."),
        )
        items = [route, *self._update(layer, source, unit), *signal]
        return Card(f"weight {layer} {source} {unit}", f"Weight {name.text}", items)

    def labels(self) -> dict[str, Any]:
        """The diagram's names, and the places of its numbers, by the key of each part's card."""
        notation, place, last = self.steps.notation, self.slots.place, self.layers[-1]
        parts: dict[str, Any] = {
            f"error {last}": {"name": notation.error.text, "value": place(Quantity(last, s.ERROR))}
        }
        for i in self.units[0]:
            value = place(Quantity(0, s.INPUT, source=i))
            parts[f"neuron -1 {i}"] = {"name": notation.output(-1, i).text, "value": value}
        for layer in self.layers:
            for j in self.units[layer + 1]:
                parts[f"neuron {layer} {j}"] = {
                    "name": notation.output(layer, j).text,
                    "value": place(Quantity(layer, s.OUTPUT, unit=j)),
                    "signalName": notation.signal(layer, j).text,
                    "signal": place(Quantity(layer, notation.signal_symbol, unit=j)),
                }
                for i in self.units[layer]:
                    name, value = (
                        notation.weight(layer, i, j),
                        place(Quantity(layer, s.WEIGHT, i, j)),
                    )
                    parts[f"weight {layer} {i} {j}"] = {"name": name.text, "value": value}
        for j in self.units[-1]:
            name, value = lettered("y", j), place(Quantity(last, s.TARGET, unit=j))
            parts[f"target {j}"] = {"name": name.text, "value": value}
        return parts
