"""What is shown is the network that is trained, or else it is refused."""

import functools

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from pictures import Picture
from support import table

import nn
import tinygraph as tg

X, Y = table(4, 2, 2)
VIEWS = {
    "signals": lambda net: nn.signals(net, X, Y),
    "draw": lambda net: nn.draw(net),
    "explain": lambda net: nn.explain(net, X[0], Y[0]),
    "lesson": lambda net: nn.lesson(net, X, Y, loss="squared_error", epochs=0),
}


@pytest.fixture(autouse=True)
def _no_figures_left():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def plain(kind=nn.MLP, **options):
    return kind([2, 2, 2], init="uniform", seed=0, **options)


def doubling(base, method):
    def doubled(self, x):
        return 2 * getattr(base, method)(self, x)

    return type("Own", (base,), {method: doubled})


def with_layer(layer):
    net = plain()
    net.layers[1] = layer
    return net


def with_own(part, method):
    """A network on which, or on whose last layer, one method is replaced."""
    net = plain()
    owner = net if part == "net" else net.layers[1]
    setattr(owner, method, functools.partial(lambda f, x: 2 * f(x), getattr(owner, method)))
    return net


DIFFERENT = {
    **{f"MLP.{m}": plain(doubling(nn.MLP, m)) for m in ("forward", "__call__")},
    **{
        f"Dense.{m}": with_layer(doubling(nn.Dense, m)(2, 2, seed=0))
        for m in ("forward", "__call__", "net_input", "activate")
    },
    "net.forward": with_own("net", "forward"),
    "layer.activate": with_own("layer", "activate"),
    "nested": with_layer(plain()),
    "function": with_layer(np.tanh),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", DIFFERENT)
def test_a_network_with_code_of_its_own_is_refused(kind, view):
    with pytest.raises(TypeError, match=r"(has its own|not a Dense).*tg\.draw"):
        VIEWS[view](DIFFERENT[kind])


def test_a_subclass_that_only_adds_helpers_is_shown():
    class Labelling(nn.MLP):
        def predict(self, X):
            return super().predict(X).argmax(axis=-1)

    net = plain(Labelling)
    assert_allclose(VIEWS["signals"](net).g, VIEWS["signals"](plain()).g)
    assert VIEWS["draw"](net).source == VIEWS["draw"](plain()).source
    assert str(VIEWS["explain"](net)) == str(VIEWS["explain"](plain()))
    assert VIEWS["lesson"](net).html == VIEWS["lesson"](plain()).html


def test_plots_follow_a_subclasss_own_forward():
    net = plain(doubling(nn.MLP, "forward"))
    points = nn.plot_predictions(net, X, Y).collections[0].get_offsets()
    assert_allclose(points[:, 1], 2 * plain().predict(X)[:, 0])
    sizes = nn.plot_gradients(net, X, Y).lines[0].get_ydata()
    (np.sum((net(X) - Y) ** 2) / 2 / len(X)).backward()
    assert_allclose(sizes, [np.sqrt(np.mean(layer.weight.grad**2)) for layer in net.layers])
    with pytest.raises(TypeError, match=r"layers\[1\]\.weight is not a Tensor"):
        nn.plot_gradients(DIFFERENT["nested"], X, Y)


def tied(how):
    net = plain()
    first, second = net.layers
    if how == "layer":
        net.layers[1] = first
    elif how == "memory":
        second.weight.data = first.weight.data.T
    elif how == "transpose":
        second.weight = first.weight.T
    else:
        setattr(second, how, getattr(first, how))
    return net


@pytest.mark.parametrize("how", ["weight", "threshold", "layer", "transpose", "memory"])
def test_tied_weights_get_no_updates_but_keep_their_signals(how):
    net = tied(how)
    for view in ("explain", "lesson"):
        with pytest.raises(ValueError, match=r"layers\[1\].* tied"):
            VIEWS[view](net)
    signals, p = VIEWS["signals"](net), net.predict(X)
    assert_allclose(signals.g, p * (1 - p) * (Y - p))
    assert Picture(nn.draw(net, X[0], Y[0])).says(f"{p[0, 0]:.3g}")


def test_a_computed_weight_has_no_gradient_of_its_own_to_plot():
    with pytest.raises(ValueError, match="computed from another"):
        nn.plot_gradients(tied("transpose"), X, Y)


@pytest.mark.parametrize("view", ["draw", "explain", "lesson"])
def test_one_threshold_for_a_whole_layer_is_refused(view):
    net = plain()
    net.layers[0].threshold = tg.Tensor([0.5], requires_grad=True)
    with pytest.raises(ValueError, match=r"layers\[0\] have shapes"):
        VIEWS[view](net)


def test_a_loss_that_reads_a_weight_is_refused():
    net = plain()

    def decaying(p, t):
        return (p - t) ** 2 + np.sum(net.layers[0].weight ** 2)

    with pytest.raises(ValueError, match=r"reads layers\[0\]\.weight"):
        nn.explain(net, X[0], Y[0], decaying)


def test_an_activations_own_parameter_is_a_constant_that_a_lesson_will_not_train():
    class Sloped(nn.Module):
        def __init__(self):
            self.slope = tg.Tensor(0.3, requires_grad=True)

        def forward(self, z):
            return self.slope * z

    net = plain(hidden=Sloped())
    derivation = VIEWS["explain"](net)
    assert derivation.agrees and "taken as constants" in " ".join(str(derivation).split())
    with pytest.raises(ValueError, match=r"activation\.slope"):
        nn.lesson(net, X, Y, epochs=5)


def test_agrees_is_measured_against_the_real_forward(monkeypatch):
    forward = nn.MLP.forward
    monkeypatch.setattr(nn.MLP, "forward", lambda self, x: forward(self, x) / 2)
    assert not VIEWS["explain"](plain()).agrees
    assert '"agrees":[false' in VIEWS["lesson"](plain()).html


@tg.primitive
@functools.wraps(tg.sigmoid)
def steep(x):
    """σ(2x), with the name and the module of the built-in sigmoid."""
    return 1 / (1 + np.exp(-2 * x)), lambda g, y: 2 * g * y * (1 - y)


def softmax(z):
    return tg.sigmoid(5 * z)


@pytest.mark.parametrize(
    ("output", "outputs", "factor", "formula"),
    [
        (lambda z: tg.sigmoid(3 * z), 2, 3, "g_j = 3(y_j − ŷ_j)"),
        (lambda z: tg.softmax(z / 4), 3, 1 / 4, "g_j = (1/4)(y_j − ŷ_j)"),
        (steep, 1, 2, "g_j = 2(y_j − ŷ_j)"),
        (softmax, 2, 5, "g_j = 5(y_j − ŷ_j)"),
    ],
)
def test_cross_entropy_after_an_activation_that_only_looks_built_in(
    output, outputs, factor, formula
):
    net = nn.MLP([2, outputs], output=output, init="uniform", seed=0)
    x, y, loss = X[0], np.eye(outputs)[0], "cross_entropy"
    g = factor * (y - net.predict(x))
    derivation = nn.explain(net, x, y, loss)
    assert derivation.agrees and formula in str(derivation) and "(σ)" not in str(derivation)
    assert_allclose(derivation.g, g)
    assert_allclose(nn.signals(net, x, y, loss).g, g)
    assert Picture(nn.draw(net, x, y, loss=loss)).says(f"{g[0]:.3g}")
    (size,) = nn.plot_gradients(net, [x], [y], loss=loss).lines[0].get_ydata()
    assert size == pytest.approx(np.sqrt(np.mean(np.outer(x, g) ** 2)))
    page = nn.lesson(net, [x], [y], loss, epochs=0).html
    assert '"agrees":[true]' in page and f" {g[0]:.4g} " in page


def test_a_users_activation_is_not_labelled_or_treated_as_the_built_in_one():
    net = plain(output=steep)
    assert Picture(nn.draw(net)).says("custom sigmoid")
    page = nn.lesson(net, X, Y, epochs=0).html
    assert "custom sigmoid" in page and "cross_entropy" not in page


@pytest.mark.parametrize("name", ["multiply", "exp", "log", "sigmoid", "constant", "getitem"])
def test_a_primitive_is_known_by_identity_and_not_by_name(name):
    def rule(a, b):
        return np.vectorize(lambda a, b: a + b**3)(a, b), lambda g, y: g, lambda g, y: 3 * g * b**2

    rule.__name__, rule.__module__ = name, "tinygraph.ops.arithmetic"
    op = tg.primitive(rule)
    a = tg.Tensor(2.0, requires_grad=True, name="a")
    assert Picture(tg.draw(op(a, a))).says(f"= {name}(a, a)")
    assert f"L = {name}(a, a) = {name}(2, 2) = 10" in str(tg.explain(op(a, a)))

    def loss(p, t):
        return op(t, p) * np.exp(p * t) * np.log(1 + p)

    net, (y, yhat) = nn.MLP([2, 1], seed=0), sympy.symbols("y yhat")
    formula = sympy.lambdify([y, yhat], nn.explain(net, X[0], 0.3, loss).output_signal)
    signals = nn.signals(net, X[1], 0.8, loss)
    assert_allclose(formula(np.array([0.8]), signals.prediction), signals.g)


def test_a_loss_with_the_target_first_is_shown_the_right_way_round():
    def q90(y_true, y_pred):
        return np.maximum(0.9 * (y_true - y_pred), 0.1 * (y_pred - y_true))

    net, x = nn.MLP([2, 1], output="linear", seed=0), [0.0, 0.0]
    derivation = nn.explain(net, x, 1.0, q90)
    assert derivation.agrees and "max(0.9(y_j − ŷ_j), 0.1(ŷ_j − y_j))" in str(derivation)
    assert_allclose([derivation.g, nn.signals(net, x, 1.0, q90).g], 0.9)
    assert Picture(nn.draw(net, x, 1.0, loss=q90)).says("= 0.9")
    assert_allclose(nn.plot_gradients(net, [[1, 1]], [9], loss=q90).lines[0].get_ydata(), 0.9)
    page = nn.lesson(net, [x], [1.0], q90, epochs=0).html
    assert '"error":0.9,' in page and '"agrees":[true]' in page


def test_one_target_for_several_outputs_is_explained():
    net = nn.MLP([2, 3], output="linear", seed=0)
    derivation = nn.explain(net, X[0], 9.0, nn.pinball(quantile=[0.1, 0.5, 0.9]))
    assert derivation.agrees
    assert_allclose(derivation.g, [0.1, 0.5, 0.9])
