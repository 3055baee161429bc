"""Formulas with gaps for their numbers, so that one formula serves every example and epoch."""

from __future__ import annotations

from nn.show.algebra.example import Example, Quantity
from tinygraph.show.math.render import BREAKS, pieces
from tinygraph.show.math.typeset import Binding, Form, Math, row
from tinygraph.show.numerals import rounded


class Slots:
    """Numbers each quantity that a page shows. All losses share the numbering."""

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
