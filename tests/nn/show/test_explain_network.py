"""nn.explain: the textbook derivation, for any activations and loss."""

import math
import re
import unicodedata
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import Phase, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import flat, network

import nn
import tinygraph as tg

Y, YHAT, Z = sympy.symbols("y yhat z")


@tg.primitive
def softsign(x):
    return x / (1 + np.abs(x)), lambda g, y: g * (1 - np.abs(y)) ** 2


@tg.primitive
def sine(x):
    """It runs on numbers alone."""
    return np.vectorize(math.sin)(x), lambda g, y: g * np.vectorize(math.cos)(x)


def elu(z):
    return np.where(z > 0, z, np.expm1(z))


def asymmetric(p, t):
    return np.where(p > t, 3, 1) * (p - t) ** 2


def written_with_if(p, t):
    assert np.all(np.isfinite(p))
    r = np.sum(np.abs(p - t))
    return r * r / 2 if r < 0.3 else 0.3 * (r - 0.15)


ACTIVATIONS = [
    *("sigmoid", "tanh", "tansig", "linear", "gaussian", "relu", "softplus", "softmax"),
    *(softsign, sine, elu, np.arctan),
    lambda z: z * tg.sigmoid(z),
    lambda z: np.clip(z, -0.5, 0.5),
    lambda z: z - z.mean(axis=-1, keepdims=True),
    lambda z: z * np.roll(z, 1, axis=-1),
]
ELEMENTWISE = [
    *("squared_error", "lmls", "absolute_error", "log_cosh"),
    *(nn.huber(delta=0.3), nn.pinball(quantile=0.9), nn.tao(scale=0.2), asymmetric),
    lambda p, t: np.maximum(0, 1 - t * p) ** 2,
    lambda p, t: np.abs(p - t) ** 1.5,
    lambda p, t: softsign(p - t) ** 2,
    lambda p, t: np.hypot(p - t, 1) + np.logaddexp(p, t) ** 2 * np.logaddexp(p, -t),
    lambda p, t: np.minimum(np.where(p > t, p, t * p), p),
    lambda p, t: sine(p - t) ** 2,
    lambda p, t, net_input: (p - t) ** 2 + 0.1 * net_input**2,
]
COUPLED = [
    written_with_if,
    lambda p, t: np.sqrt(np.mean((p - t) ** 2)),
    lambda p, t: (p[:, 0] - t[:, 0]) ** 2 * np.exp(-p[:, -1]) + p[:, -1],
    lambda p, t: np.cumsum(p - t, axis=1) ** 2,
    lambda p, t: np.max((p - t) ** 2, axis=1),
    lambda p, t: (p - t) ** 2 @ np.arange(1.0, p.shape[1] + 1),
    lambda p, t: ((p - t).T @ (p - t)).sum() * p.detach().sum().item(),
]


def explained(loss="squared_error", sizes=(2, 3, 1), y=None, notation="threshold", **options):
    net = nn.MLP(sizes, init="uniform", seed=0, **options)
    y = np.eye(sizes[-1])[0] if y is None else y
    return nn.explain(net, [1.0, 0.5], y, loss=loss, notation=notation)


def lines(derivation):
    return [line.strip() for line in re.sub(r"\n +([=+]) ", r" \1 ", str(derivation)).splitlines()]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "α_h = Σ_i v_ih x_i"),
        ({}, "ŷ_j = σ(β_j − θ_j)"),
        ({}, "E_k = ½Σ_j (ŷ_j − y_j)²"),
        ({}, "g_j = ŷ_j(1 − ŷ_j)(y_j − ŷ_j)"),
        ({}, "e_h = b_h(1 − b_h)Σ_j w_hj g_j"),
        ({}, "Δw_hj = η g_j b_h"),
        ({}, "Δθ_j = −η g_j"),
        ({}, "Δv_ih = η e_h x_i"),
        ({}, "Δγ_h = −η e_h"),
        ({"hidden": "tanh"}, "e_h = (1 − b_h²)Σ_j w_hj g_j"),
        ({"hidden": softsign}, "e_h = (1 − |b_h|)² Σ_j w_hj g_j"),
        ({"hidden": sine}, "e_h = sine′(α_h − γ_h)Σ_j w_hj g_j"),
        ({"hidden": "relu"}, "e_h = ⎧ Σ_j w_hj g_j   if α_h − γ_h > 0"),
        ({"output": "linear"}, "g_j = y_j − ŷ_j"),
        ({"loss": "cross_entropy"}, "E_k = −Σ_j (y_j ln(ŷ_j) + (1 − y_j) ln(1 − ŷ_j))"),
        ({"loss": "cross_entropy"}, "g_j = y_j − ŷ_j"),
        ({"loss": "cross_entropy", "sizes": (2, 3, 4)}, "g_j = y_j − ŷ_j"),
        ({"loss": "cross_entropy", "sizes": (2, 3, 4), "output": "softmax"}, "g_j = y_j − ŷ_j"),
        ({"loss": lambda p, t: -t * np.log(p) - (1 - t) * np.log(1 - p)}, "g_j = y_j − ŷ_j"),
        (
            {"loss": lambda p, t: -t * np.log(p), "sizes": (2, 3), "output": "softmax"},
            "g_j = y_j − ŷ_j",
        ),
        (
            {"loss": "cross_entropy", "sizes": (2, 3), "output": "softmax", "y": [1, 1, 0]},
            "g_j = y_j − ŷ_j Σ_j′ y_j′",
        ),
        ({"loss": asymmetric, "output": "linear"}, "g_j = ⎧ 6(y_j − ŷ_j)   if y_j < ŷ_j"),
        ({"loss": written_with_if, "output": "linear"}, "⎩ 0.3 sign(y_j − ŷ_j)   otherwise"),
        ({"sizes": (2, 1)}, "Δw_ij = η g_j x_i"),
        ({"sizes": (2, 3, 3, 1)}, "e⁽¹⁾_h = b⁽¹⁾_h(1 − b⁽¹⁾_h)Σ_j w⁽²⁾_hj e⁽²⁾_j"),
        ({"notation": "theta", "loss": "cross_entropy"}, "δ⁽³⁾_j = a⁽³⁾_j − y_j"),
        ({"notation": "theta"}, "z⁽²⁾_j = Θ⁽¹⁾_j0 + Σ_i Θ⁽¹⁾_ji a⁽¹⁾_i"),
        ({"notation": "theta"}, "δ⁽²⁾ = ((Θ⁽²⁾)ᵀ @ δ⁽³⁾) ⊙ a⁽²⁾ ⊙ (1 − a⁽²⁾)"),
        ({"notation": "theta"}, "Δ⁽¹⁾_ji = δ⁽²⁾_j a⁽¹⁾_i"),
    ],
)
def test_formulas_are_the_books(options, expected):
    assert expected in lines(explained(**options))


def as_python(text):
    """A line's arithmetic, as a reader would take it."""
    text = unicodedata.normalize("NFKC", re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"**\g<0>", text))
    text = re.sub(r"(^|(?<=[( −]))\|", "abs(", text).replace("|", ")")
    for mark, python in {"×": "*", "−": "-", "^": "**", "√(": "sqrt(", "σ": "sigmoid"}.items():
        text = text.replace(mark, python)
    return text


FUNCTIONS = {**vars(np), "ln": np.log, "max": max, "min": min, "sine": np.sin}
FUNCTIONS.update(sigmoid=tg.sigmoid, relu=tg.relu, softplus=tg.softplus, softsign=softsign)


def check_arithmetic(derivation):
    """Work out each line in numbers from its text alone, and give how many there were."""
    count = 0
    for line in lines(derivation):
        sides = line.split("    ")[0].split(" = ")
        if len(sides) == 3 and not re.search("[_∂Σ…₀-₉,]", sides[1] + sides[2]):
            worked, value = (eval(as_python(x), FUNCTIONS) for x in sides[1:])
            largest = max(map(float, re.findall(r"\d+\.?\d*", sides[1])))
            assert worked == pytest.approx(value, rel=0.02, abs=2e-3 * largest), line
            count += 1
    return count


@settings(max_examples=120, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    hidden=st.lists(st.tuples(st.integers(2, 4), st.sampled_from(ACTIVATIONS)), max_size=3),
    output=st.sampled_from(ACTIVATIONS),
    outputs=st.integers(1, 3),
    loss=st.sampled_from(ELEMENTWISE + COUPLED),
    notation=st.sampled_from(["threshold", "theta"]),
    seed=st.integers(0, 1000),
)
def test_formulas_give_autodiffs_numbers(hidden, output, outputs, loss, notation, seed):
    rng, outputs = np.random.default_rng(seed), max(outputs, 1 + (output == "softmax"))
    sizes = [2, *(units for units, _ in hidden), outputs]
    net = nn.MLP(sizes, [f for _, f in hidden], output, init="uniform", seed=seed)
    x, y = rng.normal(size=2), rng.uniform(size=outputs)
    derivation, signals = (
        nn.explain(net, x, y, loss, notation=notation),
        nn.signals(net, x, y, loss),
    )
    assert derivation.agrees
    for derived, expected in zip(
        [derivation.g, *derivation.e], [signals.g, *signals.e], strict=True
    ):
        assert_allclose(derived, expected, rtol=1e-7, atol=1e-12)
    assert check_arithmetic(derivation) >= 2


@pytest.mark.parametrize(
    ("loss", "output"),
    [
        *((loss, "sigmoid") for loss in [*ELEMENTWISE, "cross_entropy", "focal"]),
        *(("lmls", output) for output in ["tansig", "relu", "gaussian", softsign, sine, elu]),
        ("poisson", "softplus"),
    ],
)
def test_output_signal_holds_on_other_examples(loss, output):
    net = network([[[1.0]]], [[0.0]], output=output)
    formula = nn.explain(net, 0.3, 0.8, loss).output_signal
    assert formula.free_symbols <= {Y, YHAT, Z}
    z, y = np.linspace(-3, 3, 24)[:, None], np.resize([0.1, 0.9, 0.4], (24, 1))
    expected = nn.signals(net, z, y, loss)
    derived = sympy.lambdify([Y, YHAT, Z], formula)(y, expected.prediction, z)
    assert_allclose(derived, expected.g, atol=1e-12)


def test_output_signal_is_plain_sympy():
    assert explained().output_signal == YHAT * (1 - YHAT) * (Y - YHAT)
    assert explained("cross_entropy", (2, 3), output="softmax").output_signal == Y - YHAT
    assert explained(sizes=(2, 3), output="softmax").output_signal is None


@pytest.mark.parametrize("outputs", [2, 3, 4])
def test_an_axis_is_the_units_by_where_it_came_from_and_not_by_its_length(outputs):
    def of_its_own(p, t):
        return np.sum((p[:, :1] - t[:, :1]) ** 2 * np.arange(3.0), axis=1)

    def copied(p, t):
        return np.sum(p * t * np.ones((3, 1)))

    named, summed = (explained(loss, (2, outputs)) for loss in (of_its_own, copied))
    assert named.agrees and "E_k = of_its_own(ŷ, y)" in str(named)
    assert summed.agrees and "E_k = 3Σ_j ŷ_j y_j" in lines(summed)


def test_primitives_of_one_name_keep_their_own_slopes():
    def wave(k):
        def rule(x):
            return np.sin(k * np.asarray(x)), lambda g, y: g * k * np.cos(k * np.asarray(x))

        return tg.primitive(rule, elementwise=True)

    for k in (1, 2):
        derivation = explained(hidden=wave(k))
        assert derivation.agrees and "e_h = rule′(α_h − γ_h)Σ_j w_hj g_j" in lines(derivation)


def test_one_derivation_does_not_leak_into_the_next():
    for outputs in (2, 5):
        assert explained(lambda p, t: np.max(p * t, axis=1), (2, outputs), range(outputs)).agrees


def test_the_updates_are_a_step_of_sgd():
    net = nn.MLP([2, 3, 2], init="uniform", seed=0)
    texts = [
        str(nn.explain(net, [1, 0.5], [1, 0], lr=[0.5, 2.0], notation=notation))
        for notation in ("threshold", "theta")
    ]
    nn.fit(net, [[1, 0.5]], [[1, 0]], optimizer=nn.SGD([0.5, 2.0]), epochs=1)
    for text, sign in zip(texts, (1, -1)):
        moved = [float(x.replace("−", "-")) for x in re.findall(r"→ (\S+)", text)]
        expected = [[*layer.weight.data.flat, *sign * layer.threshold.data] for layer in net.layers]
        assert_allclose(moved, expected[1] + expected[0], rtol=1e-3)


def test_the_sign_flip_is_pointed_out():
    assert "δ⁽³⁾_j = −g_j" in str(explained(notation="theta"))


@pytest.mark.parametrize("y", [0.0, 1.0])
def test_cross_entropy_is_exact_where_the_output_has_saturated(y):
    derivation = nn.explain(network([[[1000.0]]], [[0.0]]), 1.0, y, "cross_entropy")
    assert derivation.agrees
    assert derivation.g == y - 1
    assert "g_j = y_j − ŷ_j" in lines(derivation)


def test_a_disagreement_is_reported():
    def naive(p, t):
        return -t * np.log(p) - (1 - t) * np.log(1 - p)

    derivation = nn.explain(network([[[1000.0]]], [[0.0]]), 1.0, 0.0, naive)
    assert not derivation.agrees
    assert "✓" not in str(derivation)
    assert "net input is 1 by formula and NaN by autodiff" in str(derivation)


def tangled(p, t):
    r = p - t
    for _ in range(60):
        r = np.sin(r) * r + r / (1 + r * r)
    return r


def looping(p, t):
    r = np.sum((p - t) ** 2)
    while r < 1000:
        r = r * 2
    return r


@pytest.mark.parametrize(
    "loss",
    [
        tangled,
        looping,
        lambda p, t: (0.3 + p / 7 - t / 11) ** 1_000_000 + (1.7 * p) ** 0.123456789,
        lambda p, t: sum(1 / (k + p * t + p**k) for k in range(1, 14)),
        lambda p, t: math.prod(p + k * t + np.exp(p / k) for k in range(1, 10)),
        lambda p, t: sum(np.maximum(np.sin(k * p), t / k) for k in range(1, 12)),
    ],
)
def test_an_awkward_loss_is_long_or_named_but_right(loss):
    derivation = explained(loss)
    expected = nn.signals(nn.MLP([2, 3, 1], init="uniform", seed=0), [1.0, 0.5], 1.0, loss)
    assert derivation.agrees
    assert_allclose(derivation.g, expected.g)


def test_a_wide_network_is_elided_and_checked_in_full():
    net = nn.MLP([784, 128, 10], output="softmax", seed=0)
    derivation = nn.explain(net, np.linspace(0, 1, 784), np.eye(10)[4], "cross_entropy")
    assert derivation.agrees
    assert derivation.e[0].shape == (128,)
    assert "y₅ = 1" in lines(derivation)  # the true class is never among those left out
    assert "of the 100,480 parameters" in str(derivation)
    assert len(str(derivation)) < 12_000


def test_the_network_is_left_as_it_was():
    net = nn.MLP([2, 3, 1], seed=0, dtype=np.float32)
    net.layers[0].weight.requires_grad = False
    before = flat(net)
    with tg.no_grad():
        derivation = nn.explain(net, [1, 2], 1)
    assert derivation.agrees
    assert derivation.e[0].all()
    assert "frozen" in str(derivation)
    assert_array_equal(flat(net), before)
    assert all(p.grad is None for p in net.parameters())


def test_estimators_bring_their_scaling_names_and_loss():
    X = pd.DataFrame({"age": [10.0, 20, 30, 40], "<i>height</i> $5": [1.0, 3, 2, 4]})
    classifier = nn.MLPClassifier((3,), max_iter=5, random_state=0).fit(X, list("abcb"))
    derivation = nn.explain(classifier, X.iloc[0], "a")
    assert derivation.agrees
    assert derivation.output_signal == Y - YHAT
    assert re.search(r"x₁ = −1.342 +age", str(derivation))
    assert "<i>" not in derivation._repr_html_()
    assert r"\$5" in derivation.latex()

    regressor = nn.MLPRegressor((3,), loss=asymmetric, max_iter=5, random_state=0).fit(X, X.age)
    derivation = nn.explain(regressor, X.iloc[0], 10.0)
    assert derivation.agrees
    assert isinstance(derivation.output_signal, sympy.Piecewise)


@pytest.mark.parametrize("notation", ["threshold", "theta"])
def test_latex_and_mathml_are_well_formed(notation):
    derivation = explained("huber", (2, 12, 3), hidden=elu, output="softmax", notation=notation)
    latex = derivation.latex()
    assert latex.isascii()
    for opening, closing in ["{}", (r"\begin", r"\end"), (r"\left(", r"\right)")]:
        assert latex.count(opening) == latex.count(closing) > 0
    page = ElementTree.fromstring(f"<div>{derivation._repr_html_()}</div>")
    for tag, count in {"mfrac": 2, "msub": 2, "msup": 2, "munder": 2, "msubsup": 3}.items():
        assert all(len(element) == count for element in page.iter(tag))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1, 2, 3]}, "2 input"),
        ({"x": [[1, 2], [3, 4]]}, "one example"),
        ({"y": None}, "y is missing"),
        ({"y": [1, 0]}, "1 output"),
        ({"y": 2, "loss": "cross_entropy"}, "between 0 and 1"),
        ({"loss": "tao"}, "scale="),
        ({"notation": "thetas"}, "Did you mean 'theta'"),
        ({"lr": [0.1]}, "1 rates"),
        ({"lr": -1}, "positive"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.explain(nn.MLP([2, 3, 1]), **{"x": [1, 2], "y": 1, **arguments})
