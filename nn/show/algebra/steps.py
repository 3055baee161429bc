"""The steps of backpropagation in words and equations: in general, and for one unit or weight."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nn.activations import find_activation
from nn.show.algebra import example as s
from nn.show.algebra.example import INPUTS, UNITS
from nn.show.algebra.formulas import Nonlinearity, constants
from nn.show.algebra.notation import LayerPrinter, Theta, Threshold, lettered, reason
from nn.show.subject import activation_label
from tinygraph.ops.activations import sigmoid
from tinygraph.ops.matmul import matmul
from tinygraph.show.math import typeset as t
from tinygraph.show.math.document import Equation, Item, Section, Sentence
from tinygraph.show.math.expressions import Expr
from tinygraph.show.math.indices import is_elementwise, summed
from tinygraph.show.math.printer import Printer, Subscript, WholeArrays
from tinygraph.show.math.simplify import has_cases, scaled
from tinygraph.show.math.typeset import Math
from tinygraph.show.math.value import Symbolic

_CHAIN, _RESULT, _NUMBERS = "chain", "result", "numbers"  # CSS classes


class Steps:
    """A unit that is left out stands for every unit of its layer, and is written as a letter."""

    def __init__(self, notation: Threshold) -> None:
        self.notation, self.formulas, self.printer = notation, notation.formulas, notation.printer
        self._is_theta = isinstance(notation, Theta)
        hidden = [f"hidden layer {layer + 1}" for layer in range(self.formulas.last)]
        self.layer_names = [*(["hidden layer"] if len(hidden) == 1 else hidden), "output layer"]

    def walk(
        self,
        units: Sequence[Sequence[int]],
        parameters: Callable[[int], Sequence[tuple[int | None, int]]],
    ) -> dict[str, Section]:
        """The steps in order, each under its phase and layer, such as "forward 0".

        units: those to work in numbers, from the inputs on.
        parameters: gives the (source, unit) of a layer's updates to work. None is the offset.
        """
        sizes, last = self.formulas.net.sizes, self.formulas.last
        layers, names, steps = range(last + 1), self.layer_names, {}
        for layer in layers:
            shown = units[layer + 1]
            items = [*self.forward(layer), _in_numbers(len(shown), sizes[layer + 1], "units")]
            items += [line for j in shown for line in self.forward_numbers(layer, j)]
            steps[f"forward {layer}"] = Section(f"Forward pass: {names[layer]}", items)
        steps[f"error {last}"] = Section("Error", self.error())
        for layer in reversed(layers):
            shown, phase = units[layer + 1], "output" if layer == last else "hidden"
            items = [*self.signal(layer), _in_numbers(len(shown), sizes[layer + 1], "units")]
            items += [self.signal_numbers(layer, j) for j in shown]
            steps[f"{phase} {layer}"] = Section(f"Backward pass: {names[layer]}", items)
        for layer in reversed(layers):
            pairs, count = parameters(layer), (sizes[layer] + 1) * sizes[layer + 1]
            items = [*self.update(layer), _in_numbers(len(pairs), count, "parameters")]
            items += [self.update_numbers(layer, i, j) for i, j in pairs]
            steps[f"update {layer}"] = Section(f"Update: {names[layer]}", items)
        return steps

    # The forward pass

    def _forward(self, layer: int) -> dict[Expr, Expr]:
        """A unit's weighted sum and its output. A threshold is taken off between the two."""
        net_input = self.formulas.affine.net_input.xreplace(self.notation.translation)
        return {
            self.notation.weighted_sum: net_input.xreplace({s.THRESHOLD: 0}),
            s.OUTPUT: self.formulas.activations[layer].output,
        }

    def forward(self, layer: int, unit: Subscript = None) -> list[Item]:
        write, forward = self.printer(layer, unit=unit), self._forward(layer)
        real = self.formulas.net.layers[layer]
        offset = "adds its bias" if self._is_theta else "subtracts its threshold"
        is_named = real.activation_name.isidentifier()
        function = activation_label(real) if is_named else "the activation"
        applies = "" if forward[s.OUTPUT] == s.NET_INPUT else f", then applies {function}"
        short = " (σ)" if find_activation(real.activation) is sigmoid else ""
        return [
            Sentence(f"A unit weighs its inputs and {offset}{applies}{short}."),
            *(Equation(write(x), write(expr), kind=_RESULT) for x, expr in forward.items()),
            *_constants(forward[s.OUTPUT]),
        ]

    def forward_numbers(self, layer: int, unit: int) -> list[Item]:
        write = self.printer(layer, unit=unit)
        return [_worked(write(x), expr, write) for x, expr in self._forward(layer).items()]

    def error(self) -> list[Item]:
        formulas, name, value = self.formulas, self.notation.error, self.formulas.error.value
        write = self.printer(formulas.last, unit=0)
        loss = formulas.loss.name if formulas.loss.name.isidentifier() else "loss"
        if value is None:
            call = t.applied(t.name(loss), *map(write.moved(UNITS, None), (s.OUTPUT, s.TARGET)))
            why = (
                "This loss has no short formula for one unit, so it appears by name, "
                "with autodiff's numbers for it and for its gradient."
            )
            return [Sentence(why), Equation(name, call, write.notation.number(s.ERROR, write))]
        if formulas.net.sizes[-1] == 1 and not has_cases(value):
            value = summed(value, UNITS, 1)  # a sum of one term needs no Σ, but a book writes it
        return [
            Sentence(f"The error on this example{'' if loss == 'loss' else f', by {loss}'}:"),
            Equation(name, write.moved(UNITS, "j")(value), kind=_RESULT),
            *_constants(value),
            _worked(name, value, write),
        ]

    # The backward pass

    def _signal(self, layer: int) -> Expr:
        """g or e, or δ."""
        if layer == self.formulas.last:
            return scaled(self.formulas.error.by_net_input, self.notation.sign)
        return self.notation.gathered(self.formulas.activations[layer].by_net_input)

    def signal(self, layer: int, unit: Subscript = None) -> list[Item]:
        write, is_hidden = self.printer(layer, unit=unit), layer < self.formulas.last
        items = self._hidden_links(write) if is_hidden else self._output_links(write)
        name, formula = map(write, (self.notation.signal, self._signal(layer)))
        items.append(Equation(name, formula, kind=_RESULT))
        if self._is_theta and unit is None and is_hidden:
            items += _matrix_form(self.formulas.activations[layer], layer)
        return items

    def signal_numbers(self, layer: int, unit: int) -> Equation:
        write = self.printer(layer, unit=unit)
        return _worked(write(self.notation.signal), self._signal(layer), write)

    def _signed(self, gradient: Math) -> Math:
        return gradient if self._is_theta else t.negated(gradient)

    def _chain_rule(self, by: Math, through: Math, over: str | None = None) -> list[Math]:
        """The error's gradient, and the same as a chain, summed over an index if one is given."""
        error = self.notation.error
        chain = t.multiplied([t.derivative(error, through), t.derivative(through, by)], t.DOT)
        return [t.derivative(error, by), t.sigma(t.name(over), chain) if over else chain]

    def _through_activation(self, write: LayerPrinter) -> tuple[Equation, list[Equation]]:
        """The chain rule from a unit's output to its net input, and the local derivative."""
        activation = self.formulas.activations[write.notation.layer]
        over = None if is_elementwise(activation.by_net_input) else write.summed[UNITS]
        net_input = write(self.notation.weighted_sum)
        output = (write.moved(UNITS, over) if over else write)(s.OUTPUT)
        sides = map(self._signed, self._chain_rule(net_input, output, over))
        rule = Equation(write(self.notation.signal), *sides, kind=_CHAIN)
        if over:
            return rule, []
        return rule, [
            Equation(t.derivative(output, net_input), write(activation.slope), kind=_CHAIN)
        ]

    def _output_links(self, write: LayerPrinter) -> list[Item]:
        notation, error = self.notation, self.formulas.error
        name, net_input = write(notation.signal), write(notation.weighted_sum)
        by_net_input = t.derivative(notation.error, net_input)
        opening: list[str | Math] = [
            *(name, " is the negative gradient at ", net_input),
            ": the way that lowers the error.",
        ]
        if self._is_theta:
            opening = [
                *("Mind the sign. ", name, " is the positive gradient at ", net_input, ", so "),
                *(t.related(name, "=", t.negated(lettered("g", write.at[UNITS]))), ": "),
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
            gradient = self.formulas.activations[-1].by_net_input
            links.append(Equation(by_net_input, write(gradient), kind=_CHAIN))
        if error.sums_to_one:
            links.append(Sentence("The targets sum to 1, which leaves:"))
        return [*links, *slope]

    def _hidden_links(self, write: LayerPrinter) -> list[Item]:
        notation, output = write.notation, write(s.OUTPUT)
        onward = self.printer(notation.layer + 1, unit=notation.onward)(notation.weighted_sum)
        sides = map(self._signed, self._chain_rule(output, onward, notation.onward))
        rule, slope = self._through_activation(write)
        why = (
            " reaches the error through every unit of the next layer, so it gathers their "
            "signals, each by the weight between them. The loss enters only through those."
        )
        gathered = Equation(*sides, write(s.BY_OUTPUT), kind=_CHAIN)
        return [Sentence(output, why), rule, gathered, *slope]

    # The updates

    def weight_update(self, layer: int, source: Subscript, unit: Subscript) -> list[Item]:
        """The chain rule and the update for a weight, or for the offset if `source` is None."""
        write = self.printer(layer, source, unit)
        parameter, gradient, update = self._update(source)
        middle = write(s.NET_INPUT if source is None else self.notation.weighted_sum)
        chain = self._chain_rule(write(parameter), middle.within(t.Binding.POWER))
        return [
            Equation(*chain, write(gradient), kind=_CHAIN),
            Equation(write.notation.update(source, unit), write(update), kind=_RESULT),
        ]

    def _update(self, source: Subscript) -> tuple[Expr, Expr, Expr]:
        """The parameter, its gradient, and what is worked out: the step, or else the gradient."""
        notation, affine = self.notation, self.formulas.affine
        parameter, gradient = s.WEIGHT, affine.by_weight
        if source is None:  # a bias is a negated threshold
            parameter, gradient = notation.offset, -notation.sign * affine.by_threshold
        gradient = gradient.xreplace(notation.translation)
        return parameter, gradient, gradient if self._is_theta else -s.RATE * gradient

    def update_numbers(self, layer: int, source: int | None, unit: int) -> Equation:
        write = self.printer(layer, source, unit)
        parameter, gradient, update = self._update(source)
        moved = parameter - s.RATE * gradient
        before, after = (write.notation.number(x, write) for x in (parameter, moved))
        remark = t.row(write(parameter), t.words(": "), before, t.operator("→"), after)
        return _worked(write.notation.update(source, unit), update, write, remark)

    def update(self, layer: int) -> list[Item]:
        write = self.printer(layer)
        rate = t.related(write(s.RATE), "=", write.with_numbers()(s.RATE))
        each = (self.weight_update(layer, i, write.at[UNITS]) for i in (write.at[INPUTS], None))
        items: list[Item] = [
            Sentence("Each parameter steps against its gradient, at the rate ", rate, "."),
            *(equation for pair in zip(*each) for equation in pair),
            *(_descent_step(layer) if self._is_theta else []),
        ]
        real = self.formulas.net.layers[layer]
        if not (real.weight.requires_grad and real.threshold.requires_grad):
            items.append(Sentence("This layer has a frozen parameter, which fit leaves as it is."))
        return items


def _in_numbers(shown: int, count: int, what: str) -> Sentence:
    some = f", for {shown} of the {count:,} {what}" if shown < count else ""
    return Sentence(f"In numbers{some}:")


def _worked(name: Math, expr: Expr, write: LayerPrinter, remark: Math | None = None) -> Equation:
    """`expr` with its numbers put in, and its value."""
    value, fill = write.notation.number(expr, write), write.with_numbers()
    return Equation(name, fill(expr), value, remark=remark or reason(expr, fill), kind=_NUMBERS)


def _constants(expr: Expr) -> list[Item]:
    return [
        Sentence(t.name(letter), " is an array in the code, with one number for each unit.")
        for letter in sorted(array.head.options["letter"] for array in constants(expr))
    ]


def _matrix_form(activation: Nonlinearity, layer: int) -> list[Item]:
    """A hidden layer's δ as a vector: the closure of Θ @ a, times the activation's slope."""
    if not is_elementwise(activation.by_net_input) or activation.by_net_input == 0:
        return []
    values = {s.WEIGHT: np.ones((3, 2)), s.BY_NET_INPUT: np.ones(3), s.OUTPUT: np.ones(2)}
    theta, delta, a = (Symbolic(*pair) for pair in values.items())
    _, _, by_a = matmul.rule(theta, a)
    signal = by_a(delta, delta).expr * activation.slope
    names = {
        s.WEIGHT: lettered("Θ", layer=layer + 2),
        s.BY_NET_INPUT: lettered("δ", layer=layer + 3),
        s.OUTPUT: lettered("a", layer=layer + 2),
        s.NET_INPUT: lettered("z", layer=layer + 2),
    }
    write = Printer(WholeArrays(names, {**values, s.NET_INPUT: a.value}))
    return [
        Sentence("For the whole layer, with the bias column of ", names[s.WEIGHT], " left out:"),
        Equation(lettered("δ", layer=layer + 2), write(signal)),
    ]


def _descent_step(layer: int) -> list[Item]:
    """What Δ is for. These are definitions: the derivative is all in Δ."""
    total, mean, theta = (lettered(letter, layer=layer + 1) for letter in "ΔDΘ")
    m = t.name("m")
    penalty = t.multiplied([t.fraction(t.name("λ"), m), theta])
    step = t.subtracted(theta, t.multiplied([t.name("η"), mean]))
    return [
        Sentence(
            *("Over m examples ", total, " adds up, and "),
            t.related(mean, "=", t.added([t.fraction(total, m), penalty])),
            ", with no penalty in column 0. For one example and no penalty, ",
            *(t.related(mean, "=", total), ". Then ", t.related(theta, "←", step), "."),
        )
    ]
