"""The built-in losses and activations, against their definitions."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from support import ENGINES, table

import nn
import tinygraph as tg

rng = np.random.default_rng(0)
P, T = rng.uniform(0.05, 0.95, (2, 20, 1))
R = P - T


def tukey(u, c):
    return np.where(np.abs(u) > c, 1, 1 - (1 - u**2 / c**2) ** 3) * c**2 / 6


def tao(r):
    scale = brentq(lambda s: np.mean(tukey(r / s, 1.56)) - 1.56**2 / 12, 1e-6, 10, xtol=1e-15)
    return scale**2 * np.mean(tukey(r / scale, 6.08))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (nn.squared_error, R**2 / 2),
        (nn.lmls, np.log(1 + R**2 / 2)),
        (nn.absolute_error, np.abs(R)),
        (nn.huber(delta=0.3), np.where(np.abs(R) < 0.3, R**2 / 2, 0.3 * np.abs(R) - 0.045)),
        (nn.log_cosh, np.log(np.cosh(R))),
        (nn.pinball(quantile=0.8), np.where(R < 0, -0.8 * R, 0.2 * R)),
        (nn.poisson, P - T * np.log(P)),
        (nn.cross_entropy, -T * np.log(P) - (1 - T) * np.log(1 - P)),
        (nn.focal, -T * (1 - P) ** 2 * np.log(P) - (1 - T) * P**2 * np.log(1 - P)),
        (nn.tao(scale=0.05), 0.05**2 * tukey(R / 0.05, 6.08)),
        (nn.tao, tao(R)),
    ],
)
def test_value_and_gradient(loss, expected):
    assert_allclose(loss(P, T), expected, atol=1e-14)
    assert tg.gradcheck(lambda p: loss(p, T), P)
    squashed = tg.sigmoid(tg.Tensor(np.log(P / (1 - P)), requires_grad=True))
    assert_allclose(loss(squashed, T).data, expected, atol=1e-14)
    assert loss(np.float32(P), np.float32(T)).dtype == np.float32


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("output", "expected"), [("sigmoid", 2000), ("softmax", 2000)])
@pytest.mark.parametrize("loss", ["cross_entropy", lambda p, t: nn.cross_entropy(p, t), "focal"])
def test_cross_entropy_is_exact_at_net_inputs_of_1000(engine, output, expected, loss):
    net, X, Y = nn.MLP([1, 2], output=output), [[1.0]], [[0.0, 1.0]]
    net.layers[0].weight.data[:] = [[1000, -1000]]
    history = nn.fit(net, X, Y, loss=loss, epochs=1, validation=(X, Y), engine=engine)
    assert_allclose([*history.loss, *history.validation_loss], [expected, expected - 0.4])
    assert_allclose(net.layers[0].weight.data, [[999.9, -999.9]])


def test_cross_entropy_on_bare_probabilities_asks_which_kind():
    p, t = [[0.25, 0.75]], [[0, 1]]
    with pytest.raises(ValueError, match="kind="):
        nn.cross_entropy(p, t)
    assert_allclose(nn.cross_entropy(p, t, kind="categorical").sum(), -np.log(0.75))
    assert_allclose(nn.cross_entropy(p, t, kind="binary").sum(), -2 * np.log(0.75))


@pytest.mark.parametrize("wrong_rows", [0, 3])
def test_tao_is_finite_when_most_residuals_are_zero(wrong_rows):
    value, slope = tg.value_and_grad(nn.tao)(T + (np.arange(20) < wrong_rows)[:, None], T)
    assert_allclose([value, *slope.ravel()], 0, atol=1e-20)


def test_tao_refuses_small_batches_but_takes_a_short_last_one():
    net, (X, Y) = nn.MLP([2, 1]), table(35, 2, 1)
    with pytest.raises(ValueError, match="batch_size=16"):
        nn.fit(net, X, Y, loss="tao", batch_size=15)
    assert len(nn.fit(net, X, Y, loss="tao", batch_size=16, epochs=2).loss) == 2


def test_activations():
    z = np.array([-2.0, 0.0, 0.5])
    expected = {
        "sigmoid": 1 / (1 + np.exp(-z)),
        "tanh": np.tanh(z),
        "tansig": 1.715904708575539 * np.tanh(2 * z / 3),
        "linear": z,
        "gaussian": np.exp(-(z**2)),
        "step": [0, 1, 1],
        "relu": [0, 0, 0.5],
        "softplus": np.log(1 + np.exp(z)),
        "softmax": np.exp(z) / np.exp(z).sum(),
    }
    assert set(expected) == set(nn.activations.ACTIVATIONS)
    for name, values in expected.items():
        net = nn.MLP([1, 3], output=name)
        net.layers[0].threshold.data[:] = -z
        assert_allclose(net.predict([[0]])[0], values)


def tempered_sigmoid(z):
    return tg.sigmoid(3 * z)


def tempered_softmax(z):
    return tg.softmax(z / 4)


@tg.primitive
def sigmoid(z):  # not ours, whatever it is called
    return 1 / (1 + np.exp(-3 * z)), lambda g, y: 3 * g * y * (1 - y)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "loss", ["cross_entropy", lambda p, t, net_input: nn.cross_entropy(p, t, net_input)]
)
@pytest.mark.parametrize("output", [tempered_sigmoid, tempered_softmax, sigmoid])
def test_cross_entropy_fits_the_true_share_whatever_the_output_does(engine, loss, output):
    shares = [0.73, 0.27] if output is tempered_softmax else [0.73]
    net = nn.MLP([1, len(shares)], output=output, seed=0)
    nn.fit(net, [0], [shares], loss=loss, optimizer=nn.LBFGS(), epochs=30, engine=engine)
    assert_allclose(net.predict([0]), [shares], 1e-6)


@pytest.mark.parametrize("tracked", [True, False])
@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.focal])
@pytest.mark.parametrize(
    ("output", "kind"),
    [
        (tempered_sigmoid, "binary"),
        (tempered_softmax, "categorical"),
        (lambda z: tg.softmax(z, axis=0), "categorical"),
    ],
)
def test_the_net_input_is_not_taken_for_the_logits(tracked, loss, output, kind):
    logits, targets = table(5, 3, 3)
    z = tg.Tensor(logits, requires_grad=tracked)
    assert_allclose(loss(output(z), targets, z).data, loss(output(logits), targets, kind=kind))


def test_a_net_input_keeps_cross_entropy_exact_with_no_graph():
    z = tg.Tensor([[-1000.0]])
    assert nn.cross_entropy(tg.sigmoid(z), [[1.0]], net_input=z).item() == 1000


def test_an_activation_is_not_judged_by_its_name():
    def linear(z):
        return tg.sigmoid(z)

    def softmax(z):
        return z

    assert nn.fit(nn.MLP([1, 1], output=linear), [0], [1], loss="cross_entropy", epochs=1).loss
    assert nn.MLP([1, 1], output=softmax).predict([0]) == 0


def shortfall(prediction, target):
    return np.maximum(0.9 * (target - prediction), 0.1 * (prediction - target))


class Shortfall(nn.Module):
    def forward(self, y_true, y_pred):
        return shortfall(y_pred, y_true)

    def method(self, labels, outputs):
        return shortfall(outputs, labels)


class Called(nn.Module):
    def __call__(self, y_true, y_pred, net_input):
        return shortfall(net_input, y_true) + 0 * y_pred


def passing_on(function):
    return functools.wraps(function)(lambda *args: function(*args))


def swapped_by_hand(function):
    return functools.wraps(function)(lambda prediction, t: function(t, prediction))


@pytest.mark.parametrize(
    "loss",
    [
        lambda y_true, y_pred: shortfall(y_pred, y_true),
        lambda y, y_hat, /: shortfall(y_hat, y),
        lambda y, *, yhat: shortfall(yhat, y),
        lambda target, preds, net_input: shortfall(net_input, target) + 0 * preds,
        functools.partial(lambda scale, t, predictions: scale * shortfall(predictions, t), 1),
        lambda *, y_true, y_pred: shortfall(y_pred, y_true),
        Shortfall(),
        functools.partial(Shortfall()),
        Called(),
        Shortfall().method,
        passing_on(Shortfall().method),
        functools.wraps(Shortfall().method)(lambda a, b: Shortfall().method(a, b)),
        swapped_by_hand(Shortfall().method),
        lambda y, t: shortfall(y, t),
        lambda y_pred, y_true: shortfall(y_pred, y_true),
        lambda prediction, output: shortfall(prediction, output),
    ],
)
def test_the_prediction_goes_to_the_parameter_that_is_named_for_it(loss):
    net = nn.MLP([1, 1], output="linear")
    assert_allclose(nn.fit(net, [0], [1], loss=loss, epochs=1).loss, 0.9)
    assert_allclose(nn.signals(net, [0], [1], loss=loss).g, 0.9)


def test_several_quantiles_need_an_output_each():
    with pytest.raises(ValueError, match="3 quantiles, but the network has 1 output"):
        nn.fit(nn.MLP([1, 1]), [0], [1], loss=nn.pinball(quantile=[0.1, 0.5, 0.9]))
