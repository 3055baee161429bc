"""`nn.explain`: the textbook derivation of backpropagation, for any activations and loss."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nn.checks import choice
from nn.objective import Loss
from nn.optimizers import SGD, Rate
from nn.show.algebra import example as s
from nn.show.algebra.example import Example, of_units
from nn.show.algebra.formulas import Check, Formulas
from nn.show.algebra.notation import NOTATIONS, lettered
from nn.show.algebra.steps import Steps
from nn.show.subject import Subject, check_derivable
from tinygraph.core.operand import Function
from tinygraph.show.elision import tally
from tinygraph.show.math import typeset as t
from tinygraph.show.math.document import Derivation, Equation, Item, Section, Sentence
from tinygraph.show.math.expressions import Expr
from tinygraph.show.math.indices import is_elementwise
from tinygraph.show.math.simplify import scaled
from tinygraph.show.math.typeset import Math
from tinygraph.show.numerals import rounded

_MOST_UNITS = 6  # of a layer, to be worked in numbers
_MOST_WEIGHTS = 24


def explain(
    net: Any,
    x: Any,
    y: Any,
    loss: str | Function | None = None,
    *,
    notation: str = "threshold",
    lr: Rate = 0.1,
    features: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
) -> NetworkDerivation:
    """Derive the forward pass, the error, g_j, e_h and the updates, and work them for one example.

    net: an `nn.MLP`, or a fitted estimator with `x` and `y` as it takes them. It is not changed.
    loss: as for `fit`. Unless given, the estimator's, or else "squared_error".
    notation: "threshold" (g, e, w, θ) or "theta" (δ, Θ, Δ, D).
    lr: η in the updates, or a list with one for each layer.
    features, classes: names for the inputs and outputs.

    >>> derivation = nn.explain(nn.MLP([2, 3, 1], seed=0), [1, 0], 1, loss="cross_entropy")
    >>> "g_j = y_j − ŷ_j" in str(derivation)
    True
    >>> derivation.output_signal
    y - yhat
    """
    subject = Subject(net, x, loss=loss, features=features, classes=classes, check=check_derivable)
    style = choice("notation", notation, NOTATIONS)
    inputs, targets = subject.sample(x, y)
    if targets is None:
        raise ValueError("y is missing: the error, and so every gradient, needs the target.")
    example = Example(subject.net, Loss(subject.loss), inputs, targets, layer_rates(lr, subject))
    return NetworkDerivation(subject, Steps(style(Formulas([example]), example)), example)


def layer_rates(lr: Rate, subject: Subject) -> list[float]:
    rates, count = SGD(lr).lr, len(subject.net.layers)
    if isinstance(rates, list) and len(rates) != count:
        raise ValueError(f"lr lists {len(rates)} rates, but the network has {count} layer(s).")
    return rates if isinstance(rates, list) else [rates] * count


class NetworkDerivation(Derivation):
    """What `nn.explain` returns. `g` and `e` are the formulas' numbers, as in `nn.signals`.

    >>> derivation = nn.explain(nn.MLP([2, 3, 1], seed=0), [1, 0], 1)
    >>> derivation.agrees, derivation.g.shape, derivation.e[0].shape
    (True, (1,), (3,))
    """

    def __init__(self, subject: Subject, steps: Steps, example: Example) -> None:
        self._subject, self._steps, self._example = subject, steps, example
        checks = list(steps.formulas.checks(example))
        *self.e, self.g = (
            0 - np.broadcast_to(check.derived, check.autodiff.shape)
            for check in checks
            if check.symbol == s.BY_NET_INPUT
        )
        self.agrees = all(check.agrees for check in checks)
        self._shown = [self._units(layer) for layer in range(-1, len(subject.net.layers))]
        given, walk = (
            Section("The example", self._given()),
            steps.walk(self._shown, self._parameters),
        )
        super().__init__([given, *walk.values(), Section("Check", self._verdict(checks))])

    @functools.cached_property
    def output_signal(self) -> Expr:
        """g_j in the SymPy symbols y, yhat and z. None if it depends on the other outputs."""
        from tinygraph.show.math.export import to_sympy  # it loads SciPy

        error = self._steps.formulas.error
        if error.value is None or not is_elementwise(error.by_net_input):
            return None
        return to_sympy(scaled(error.by_net_input, -1))

    def _units(self, layer: int, most: int = _MOST_UNITS) -> list[int]:
        shown = self._steps.formulas.shown(layer, most, of_units([self._example], layer))
        return [unit for unit in shown if unit is not None]

    def _parameters(self, layer: int) -> list[tuple[int | None, int]]:
        sources, units = self._shown[layer : layer + 2]
        if len(sources) * len(units) > _MOST_WEIGHTS:
            sources, units = self._units(layer - 1, 4), self._units(layer, 4)
        return [(i, j) for i in [*sources, None] for j in units]

    def _given(self) -> list[Item]:
        subject, first = self._subject, self._example.layers[0]
        shape = "-".join(map(str, subject.net.sizes))
        encoded = ", as the estimator encodes them" if subject.estimator else ""
        items: list[Item] = [Sentence(f"The inputs and targets of the {shape} network{encoded}:")]
        inputs, targets = first[s.INPUT][:, 0], first[s.TARGET]
        sources, units, names = self._shown[0], self._shown[-1], subject.output_names
        if len(targets) != subject.net.sizes[-1]:  # a loss may take more or fewer
            units, names = list(range(len(targets))), None
        for i in sources:
            name, label = self._steps.printer(0, i)(s.INPUT), _label(subject.input_names, i)
            items.append(Equation(name, t.number(inputs[i]), remark=label))
        for j in units:
            items.append(Equation(lettered("y", j), t.number(targets[j]), remark=_label(names, j)))
        for what, values, shown in (("inputs", inputs, sources), ("targets", targets, units)):
            if counts := tally(values, [shown]):
                items.append(Sentence(f"Of the {values.size:,} {what}: {', '.join(counts)}."))
        if self._example.run.other_leaves:
            items.append(
                Sentence(
                    "The loss or an activation has tracked Tensors of its own. They are taken as "
                    "constants here, and their updates are not shown."
                )
            )
        return items

    def _verdict(self, checks: list[Check]) -> list[Item]:
        if self.agrees:
            gap = max(np.abs(check.derived - check.autodiff).max() for check in checks)
            agreed = "✓ Every formula gives autodiff's numbers, for every unit and parameter."
            return [Sentence(f"{agreed} The largest difference is {rounded(float(f'{gap:.1g}'))}.")]
        advice = Sentence(
            "Some formulas do not give autodiff's numbers here. Look for a value that is not "
            "finite, a unit so saturated that rounding took over, or code that is random."
        )
        return [advice, *(self._difference(check) for check in checks if not check.agrees)]

    def _difference(self, check: Check) -> Sentence:
        derived, autodiff = np.broadcast_arrays(check.derived, check.autodiff)
        with np.errstate(all="ignore"):
            worst = np.abs(derived - autodiff).argmax()
        what = f"In the {self._steps.layer_names[check.layer]}, {_MEANINGS[check.symbol]}"
        by_formula, by_autodiff = (rounded(x.flat[worst]) for x in (derived, autodiff))
        return Sentence(f"{what} is {by_formula} by formula and {by_autodiff} by autodiff.")


def _label(names: list[str] | None, unit: int) -> Math | None:
    return t.words(names[unit]) if names else None


_MEANINGS = {
    s.NET_INPUT: "a net input",
    s.OUTPUT: "an output",
    s.ERROR: "the error",
    s.BY_OUTPUT: "the gradient of an output",
    s.BY_NET_INPUT: "the gradient of a net input",
    s.BY_WEIGHT: "the gradient of a weight",
    s.BY_THRESHOLD: "the gradient of a threshold",
}
