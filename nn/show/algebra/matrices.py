"""What the theta notation says of whole layers at once."""

from __future__ import annotations

import numpy as np
import sympy

from nn.show.algebra import example as s
from nn.show.algebra.notation import lettered
from tinygraph.ops.matmul import matmul
from tinygraph.show.math import typeset as t
from tinygraph.show.math.document import Equation, Item, Sentence
from tinygraph.show.math.expressions import Expr
from tinygraph.show.math.indices import is_elementwise
from tinygraph.show.math.printer import Printer, WholeArrays
from tinygraph.show.math.simplify import simplified
from tinygraph.show.math.value import Symbolic


def matrix_form(by_net_input: Expr, layer: int) -> list[Item]:
    """A hidden layer's δ as a vector: the closure of Θ @ a, times the activation's slope."""
    if not is_elementwise(by_net_input) or by_net_input == 0:
        return []
    values = {s.WEIGHT: np.ones((3, 2)), s.BY_NET_INPUT: np.ones(3), s.OUTPUT: np.ones(2)}
    theta, delta, a = (Symbolic(*pair) for pair in values.items())
    _, _, by_a = matmul.rule(theta, a)
    slope = simplified(by_net_input.xreplace({s.BY_OUTPUT: sympy.S.One}))
    names = {
        s.WEIGHT: lettered("Θ", layer=layer + 2),
        s.BY_NET_INPUT: lettered("δ", layer=layer + 3),
        s.OUTPUT: lettered("a", layer=layer + 2),
        s.NET_INPUT: lettered("z", layer=layer + 2),
    }
    write = Printer(WholeArrays(names, {**values, s.NET_INPUT: a.value}))
    return [
        Sentence("For the whole layer, with the bias column of ", names[s.WEIGHT], " left out:"),
        Equation(lettered("δ", layer=layer + 2), write(by_a(delta, delta).expr * slope)),
    ]


def descent_step(layer: int) -> list[Item]:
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
