"""The steps of backpropagation in words and equations: in general, and for one unit or weight."""

from __future__ import annotations

from dataclasses import dataclass, replace

import sympy

from nn.show.algebra import example as s
from nn.show.algebra.formulas import Formulas
from nn.show.algebra.matrices import descent_step, matrix_form
from nn.show.algebra.notation import Index, Theta, Threshold, lettered
from nn.show.algebra.printer import Numbers, UnitPrinter
from nn.show.algebra.tracing import is_elementwise, total
from nn.show.subject import activation_label
from tinygraph.show.math import typeset as t
from tinygraph.show.math.document import Equation, Item, Sentence
from tinygraph.show.math.expressions import Call, Expr, name_of
from tinygraph.show.math.simplify import scaled, simplified
from tinygraph.show.math.typeset import Math

_CHAIN, _RESULT, _NUMBERS = "chain", "result", "numbers"  # CSS classes


@dataclass(frozen=True)
class Steps:
    """A unit that is left out stands for every unit of its layer, and is written as a letter."""

    formulas: Formulas
    notation: Threshold
    numbers: Numbers

    def printer(self, layer: int, source: Index = None, unit: Index = None) -> UnitPrinter:
        i, j = self.notation.letters(layer)
        source, unit = i if source is None else source, j if unit is None else unit
        summed = j + "′" * (unit == j)
        return UnitPrinter(self.formulas, self.notation, layer, source, unit, summed)

    def worked(
        self, name: Math, expr: Expr, printer: UnitPrinter, remark: Math | None = None
    ) -> Equation:
        """`expr` with its numbers put in, and its value."""
        value = self.numbers.number(printer.quantity(expr))
        fill = replace(printer, numbers=self.numbers)
        return Equation(name, fill(expr), value, remark=remark or fill.reason(expr), kind=_NUMBERS)

    def layer_name(self, layer: int) -> str:
        if layer == self.formulas.last:
            return "output layer"
        return f"hidden layer {layer + 1}" if self.formulas.last > 1 else "hidden layer"

    # The forward pass

    def _weighted_sum(self) -> Expr:
        net_input = self.notation.translated(self.formulas.affine.net_input)
        return net_input.xreplace({s.THRESHOLD: 0})  # a threshold is taken off afterwards

    def forward(self, layer: int, unit: Index = None) -> list[Item]:
        write, output = self.printer(layer, unit=unit), self.formulas.activations[layer].output
        real = self.formulas.net.layers[layer]
        name = activation_label(real)
        offset = "adds its bias" if self.notation.sign > 0 else "subtracts its threshold"
        function = name if real.activation_name.isidentifier() else "the activation"
        applies = "" if output == s.NET_INPUT else f", then applies {function}"
        short = " (σ)" if name == "sigmoid" else ""
        return [
            Sentence(f"A unit weighs its inputs and {offset}{applies}{short}."),
            Equation(write(self.notation.sum_symbol), write(self._weighted_sum()), kind=_RESULT),
            Equation(write(s.OUTPUT), write(output), kind=_RESULT),
            *_constants(output),
        ]

    def forward_numbers(self, layer: int, unit: int) -> list[Item]:
        write = self.printer(layer, unit=unit)
        return [
            self.worked(write(self.notation.sum_symbol), self._weighted_sum(), write),
            self.worked(write(s.OUTPUT), self.formulas.activations[layer].output, write),
        ]

    def error(self) -> list[Item]:
        formulas, name = self.formulas, self.notation.error
        write = replace(self.printer(formulas.last), summed="j")
        loss = formulas.loss.name if formulas.loss.name.isidentifier() else "loss"
        value = formulas.error.value
        if value is None:
            whole = replace(write, unit=None)
            call = t.applied(t.name(loss), whole(s.OUTPUT), whole(s.TARGET))
            why = (
                "This loss has no short formula for one unit, so it appears by name, "
                "with autodiff's numbers for it and for its gradient."
            )
            return [
                Sentence(why),
                Equation(name, call, self.numbers.number(write.quantity(s.ERROR))),
            ]
        if formulas.net.sizes[-1] == 1 and name_of(value) != "where":
            value = total(value, 1)  # a sum of one term left no trace, but a book writes it
        return [
            Sentence(f"The error on this example{'' if loss == 'loss' else f', by {loss}'}:"),
            Equation(name, write(value), kind=_RESULT),
            *_constants(value),
            self.worked(name, value, replace(write, unit=0)),
        ]

    # The backward pass

    def signal_formula(self, layer: int) -> Expr:
        """g or e, or δ."""
        if layer == self.formulas.last:
            return scaled(self.formulas.error.by_net_input, self.notation.sign)
        return self.notation.gathered(self.formulas.activations[layer].by_net_input)

    def _signed(self, gradient: Math) -> Math:
        return t.negated(gradient) if self.notation.sign < 0 else gradient

    def signal(self, layer: int, unit: Index = None) -> list[Item]:
        write = self.printer(layer, unit=unit)
        links = (
            self._output_links(write) if layer == self.formulas.last else self._hidden_links(write)
        )
        name = self.notation.signal(layer, write.unit)
        items = [*links, Equation(name, write(self.signal_formula(layer)), kind=_RESULT)]
        if isinstance(self.notation, Theta) and unit is None and layer < self.formulas.last:
            items += matrix_form(self.formulas.activations[layer].by_net_input, layer)
        return items

    def signal_numbers(self, layer: int, unit: int) -> Equation:
        name, formula = self.notation.signal(layer, unit), self.signal_formula(layer)
        return self.worked(name, formula, self.printer(layer, unit=unit))

    def _through_activation(self, write: UnitPrinter) -> tuple[Equation, list[Equation]]:
        """The chain rule from a unit's output to its net input, and the local derivative."""
        notation, layer = self.notation, write.layer
        gradient = self.formulas.activations[layer].by_net_input
        net_input = notation.weighted_sum(layer, write.unit)
        by_itself = is_elementwise(gradient)
        output = notation.output(layer, write.unit if by_itself else write.summed)
        local = t.derivative(output, net_input)
        chain = t.multiplied([t.derivative(notation.error, output), local], "·")
        chain = chain if by_itself else t.sigma(t.name(write.summed), chain)
        whole = t.derivative(notation.error, net_input)
        name = notation.signal(layer, write.unit)
        rule = Equation(name, self._signed(whole), self._signed(chain), kind=_CHAIN)
        if not by_itself:
            return rule, []
        slope = simplified(gradient.xreplace({s.BY_OUTPUT: sympy.S.One}))
        return rule, [Equation(local, write(slope), kind=_CHAIN)]

    def _output_links(self, write: UnitPrinter) -> list[Item]:
        notation, error, layer = self.notation, self.formulas.error, write.layer
        name, net_input = notation.signal(layer, write.unit), write(notation.sum_symbol)
        by_net_input = t.derivative(notation.error, net_input)
        opening: list[str | Math] = [
            name,
            " is the negative gradient at ",
            net_input,
            ": the way that lowers the error.",
        ]
        if notation.sign > 0:
            opening = [
                *("Mind the sign. ", name, " is the positive gradient at ", net_input, ", so "),
                *(t.joined([name, t.negated(lettered("g", write.unit))], t.operator("=")), ": "),
                "the threshold notation adds its updates, and this one subtracts them.",
            ]
        if error.directly != 0:
            direct = " The loss reads the net input itself, so the chain does not all go through "
            return [
                Sentence(*opening, direct, write(s.OUTPUT), "."),
                Equation(name, self._signed(by_net_input), kind=_CHAIN),
            ]
        rule, slope = self._through_activation(write)
        links: list[Item] = [Sentence(*opening), rule]
        if error.value is not None:
            links.append(Equation(write(s.BY_OUTPUT), write(error.by_output), kind=_CHAIN))
        if not slope:
            gradient = self.formulas.activations[layer].by_net_input
            links.append(Equation(by_net_input, write(gradient), kind=_CHAIN))
        if error.sums_to_one:
            links.append(Sentence("The targets sum to 1, which leaves:"))
        return [*links, *slope]

    def _hidden_links(self, write: UnitPrinter) -> list[Item]:
        notation, layer = self.notation, write.layer
        output, onward = write(s.OUTPUT), notation.weighted_sum(layer + 1, notation.onward)
        path = t.multiplied(
            [t.derivative(notation.error, onward), t.derivative(onward, output)], "·"
        )
        paths = t.sigma(t.name(notation.onward), path)
        gathered = self._signed(t.derivative(notation.error, output))
        rule, slope = self._through_activation(write)
        return [
            Sentence(
                output,
                " reaches the error through every unit of the next layer, so it gathers their "
                "signals, each by the weight between them. The loss enters only through those.",
            ),
            rule,
            Equation(gathered, self._signed(paths), write(s.BY_OUTPUT), kind=_CHAIN),
            *slope,
        ]

    # The updates. A `source` of None means the unit's threshold or bias.

    def _gradient(self, is_offset: bool) -> Expr:
        affine, notation = self.formulas.affine, self.notation
        # A bias is a negated threshold.
        gradient = -notation.sign * affine.by_threshold if is_offset else affine.by_weight
        return notation.translated(gradient)

    def _update(self, is_offset: bool) -> Expr:
        """The threshold notation works out the step, and the other the gradient."""
        gradient = self._gradient(is_offset)
        return gradient if isinstance(self.notation, Theta) else -s.RATE * gradient

    def update_chain(self, layer: int, source: Index, unit: Index) -> Equation:
        write, error = self.printer(layer, source, unit), self.notation.error
        parameter = write(self.notation.offset_symbol if source is None else s.WEIGHT)
        is_threshold = source is None and not isinstance(self.notation, Theta)
        middle = write(s.NET_INPUT if is_threshold else self.notation.sum_symbol)
        middle = middle.within(t.Binding.POWER)
        chain = t.multiplied([t.derivative(error, middle), t.derivative(middle, parameter)], "·")
        gradient = write(self._gradient(source is None))
        return Equation(t.derivative(error, parameter), chain, gradient, kind=_CHAIN)

    def update_rule(self, layer: int, source: Index, unit: Index) -> Equation:
        write = self.printer(layer, source, unit)
        name = self.notation.update(layer, source, unit)
        return Equation(name, write(self._update(source is None)), kind=_RESULT)

    def update_numbers(self, layer: int, source: int | None, unit: int) -> Equation:
        write = self.printer(layer, source, unit)
        parameter = self.notation.offset_symbol if source is None else s.WEIGHT
        moved = parameter - s.RATE * self._gradient(source is None)
        before, after = (self.numbers.number(write.quantity(x)) for x in (parameter, moved))
        remark = t.row(write(parameter), t.words(": "), before, t.operator("→"), after)
        name = self.notation.update(layer, source, unit)
        return self.worked(name, self._update(source is None), write, remark)

    def update(self, layer: int) -> list[Item]:
        source, unit = self.notation.letters(layer)
        rate = self.numbers.number(self.printer(layer).quantity(s.RATE))
        items: list[Item] = [
            Sentence(
                "Each parameter steps against its gradient, at the rate ",
                t.joined([lettered("η"), rate], t.operator("=")),
                ".",
            ),
            *(self.update_chain(layer, i, unit) for i in (source, None)),
            *(self.update_rule(layer, i, unit) for i in (source, None)),
        ]
        if isinstance(self.notation, Theta):
            items += descent_step(layer)
        real = self.formulas.net.layers[layer]
        if not (real.weight.requires_grad and real.threshold.requires_grad):
            items.append(Sentence("This layer has a frozen parameter, which fit leaves as it is."))
        return items


def _constants(expr: Expr) -> list[Item]:
    letters = {call.head.options.get("letter") for call in expr.atoms(Call) if not call.args}
    return [
        Sentence(t.name(letter), " is an array in the code, with one number for each unit.")
        for letter in sorted(filter(None, letters))
    ]
