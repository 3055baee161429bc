"""No constant is rounded into another formula, and no gap in an array hides a surprise."""

import re

import numpy as np
import pytest
import sympy
from pictures import Picture

import nn
import tinygraph as tg

CONSTANTS = ["1.0001", "0.99999", "0.3333333", "0.50001", "2.0000001", "1234567.5", "1.2345e-12"]


def leaf(value, name="p"):
    return tg.Tensor(value, requires_grad=True, name=name)


def explained(loss):
    return nn.explain(nn.MLP([2, 1], seed=0), [1.0, 0.5], 1.0, loss)


def every_form(derivation):
    latex = derivation.latex().replace("{-}", "-")
    return [text.replace("−", "-") for text in (str(derivation), latex, derivation._repr_html_())]


@pytest.mark.parametrize("written", CONSTANTS)
@pytest.mark.parametrize(
    "formula", [lambda c, p: 1 / (c - p), lambda c, p: c * p, lambda c, p: p**c], ids=list("-*^")
)
def test_a_constant_keeps_every_digit(formula, written):
    c = float(written)
    result, derivation = formula(c, leaf(0.25)), explained(lambda p, t: formula(c, p))
    for text in [*every_form(tg.explain(result)), *every_form(derivation)]:
        assert written in text
    assert Picture(tg.draw(result)).says(written.replace("-", "−"))
    yhat, p = sympy.Symbol("yhat"), 0.9999
    slope = tg.grad(lambda p: formula(c, p))(p)
    signal = float(derivation.output_signal.subs(yhat, p))
    assert signal == pytest.approx(-p * (1 - p) * slope, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda p, t: 1 / (1.0001 - p), "E_k = Σ_j 1/(1.0001 − ŷ_j)"),
        (lambda p, t: 1 / (1.0001 - p), "E_k = 1/(1.0001 − 0."),
        (lambda p, t: np.log(1 - p + 1e-20), "ln(1 + (1e−20) − ŷ_j)"),
        (lambda p, t: np.log(np.minimum(p, 1 - 1e-15)), "min(ŷ_j, 0.999999999999999)"),
        (lambda p, t: p ** (1 / 3), "ŷ_j^(1/3)"),
        (lambda p, t: p / 11, "(1/11)Σ_j ŷ_j"),
        (nn.pinball(quantile=0.99999), "0.49999ŷ_j(1 − ŷ_j)"),
    ],
)
def test_formulas_with_awkward_constants(loss, expected):
    derivation = explained(loss)
    assert derivation.agrees and expected in str(derivation)


def test_sympy_keeps_a_constant_that_a_float_would_lose():
    signal = explained(lambda p, t: np.log(1 - p + 1e-20)).output_signal
    assert "1.00000000000000000001" in str(signal)


def test_the_lesson_keeps_every_digit():
    page = nn.lesson(nn.MLP([1, 1], seed=0), [0], [1], lambda p, t: 1 / (1.0001 - p), epochs=0)
    assert "<mn>1.0001</mn>" in page.html


def test_a_float32_constant_is_written_as_it_was_typed():
    result = leaf(np.float32(2)) * np.float32(0.1)
    assert "L = p · 0.1 = " in str(tg.explain(result))
    assert "t₁ = p × 0.1" in Picture(tg.draw(result)).texts


def test_a_value_is_not_rounded_to_zero_or_to_a_whole_number():
    result = -leaf([1.00001, 1e-30, 1 - 1e-12, 1.0])
    assert "p = [1.00001, 1e−30, 1.000, 1]" in str(tg.explain(result))
    assert Picture(tg.draw(result)).says("[1.00001, 1e−30, 1.00, 1]")


@pytest.mark.parametrize("place", [(40,), (4, 5), (3, 4, 5), (1, 0, 0), (2, 1, 3, 4)])
@pytest.mark.parametrize(
    ("usual", "odd", "written"),
    [
        (0, 7.25, "7.25"),
        (0, 1e-30, "1e−30"),
        (1, 0.125, "0.125"),
        (0, np.nan, "NaN"),
        (2, -np.inf, "−∞"),
    ],
)
def test_the_odd_entry_of_a_long_gradient_is_shown(place, usual, odd, written):
    seed = np.full([2 * index + 1 for index in place], float(usual))
    seed[place] = odd
    result = leaf(np.ones(seed.shape)) + 1
    (line,) = re.findall(r"∂L/∂p = .*", str(tg.explain(result, seed)), re.S)
    assert written in line.split(" = ")[-1].split("shape")[0]
    assert written.replace("−∞", r"\infty") in tg.explain(result, seed).latex().replace("{-}", "−")
    result.backward(seed)
    assert Picture(tg.draw(result)).says("1 infinite" if np.isinf(odd) else written)


def test_what_stays_hidden_is_counted():
    p = leaf(np.arange(100.0))
    text = str(tg.explain(7 * p[40] + p[50] + p[60]))
    assert "= [0, 0, …, 7, …, 0]    shape (100,); 3 not 0" in text
    assert "p = [0, 1, …, 99]    shape (100,)\n" in text


def test_a_far_larger_entry_and_a_nan_among_ordinary_ones_are_shown():
    values = np.linspace(1e-9, 2e-9, 50)
    values[[10, 20]] = 5, np.nan
    assert re.search("…, 5, …, NaN, ….*; 1 NaN", str(tg.explain(-leaf(values)).only("Forward")))


@pytest.fixture
def sparse():
    """A network and an example in which only inputs 31 and 41 and hidden unit 21 are not 0."""
    net, x = nn.MLP([64, 40, 1], hidden="relu", seed=0), np.zeros(64)
    x[[30, 40]] = 0.75, 0.25
    net.layers[0].weight.data[...] = 0
    net.layers[0].weight.data[30, 20] = 0.5
    return net, x


def test_a_derivation_works_the_units_that_are_not_zero(sparse):
    text = " ".join(str(nn.explain(*sparse, 1.0)).split())
    for shown in ("x₃₁ = 0.75", "64 inputs: 2 not 0", "+ 0.5 × 0.75 +", "b₂₁ = ", "Δv₃₁,₂₁ = "):
        assert shown in text


def test_a_diagram_draws_the_units_that_are_not_zero(sparse):
    picture = Picture(nn.draw(*sparse, 1.0))
    assert picture.nodes["unit_0_30"] == ["x₃₁", "0.75"]
    assert picture.nodes["unit_1_20"] == ["b₂₁", "0.375"]
    assert picture.says("Of the 64 values in input: 2 not 0.")
    assert Picture(nn.draw(sparse[0])).says("Of the 2,560 weights in hidden: 1 not 0.")


def test_a_diagram_draws_a_unit_that_is_nan(sparse):
    net, x = sparse
    net.layers[0].threshold.data[12] = np.nan
    assert Picture(nn.draw(net, x)).nodes["unit_1_12"] == ["b₁₃", "NaN"]


def test_a_lesson_draws_the_units_that_are_not_zero(sparse):
    net, x = sparse
    page = nn.lesson(net, [x], [1.0], epochs=0).html
    assert '"weight 0 30 20"' in page


def test_the_true_class_is_shown_in_the_gradient_of_a_softmax():
    z = tg.Tensor(np.linspace(0, 1, 80), requires_grad=True, name="z")
    true_class = f"{tg.softmax(z.data)[20] - 1:.4g}".replace("-", "−")
    assert true_class in tg.explain(-tg.log_softmax(z)[20]).text()
