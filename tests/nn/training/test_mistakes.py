"""Bad input and faulty losses get a message that names the cause, and lose nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ENGINES, flat, table

import nn

X, Y = table(6, 3, 1)
both_engines = pytest.mark.parametrize("engine", ENGINES)


def spoilt(array, value):
    array = array.copy()
    array[4, 0] = value
    return array


def refused(message, net=None, error=(ValueError, TypeError), **options):
    net = net or nn.MLP([3, 4, 1], seed=0)
    before = flat(net)
    with pytest.raises(error, match=message):
        nn.fit(net, **{"X": X, "Y": Y, "epochs": 2, **options})
    assert_array_equal(flat(net), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Y": Y[:5]}, "X has 6 rows, but Y has 5"),
        ({"X": X[:, :2]}, r"X has shape \(6, 2\), but the network has 3 input"),
        ({"Y": X}, r"Y has shape \(6, 3\), but the network has 1 output"),
        ({"Y": X, "loss": lambda p, t: (p - t) ** 2}, r"Y has rows of shape \(3,\)"),
        ({"X": spoilt(X, np.nan)}, "X has NaN .* row 4, column 0"),
        ({"X": spoilt(X, np.nan), "loss": lambda p, t: p - t}, "X has NaN"),
        ({"Y": spoilt(Y, np.nan)}, "Y has NaN .* row 4"),
        ({"Y": spoilt(Y, -np.inf), "loss": lambda p, t: p - t}, "Y has infinity"),
        ({"X": X[:0], "Y": Y[:0]}, "X is empty"),
        ({"Y": None}, "Y is missing"),
        ({"Y": list("abcdef")}, "Y must be .* numbers.* text"),
        ({"X": [[1, 2, 3], [4]]}, "X must be a rectangular table"),
        ({"loss": "squared"}, "Unknown loss 'squared'. Did you mean 'squared_error'"),
        ({"engine": "jit"}, "Unknown engine"),
        ({"optimizer": "adam"}, "optimizer must be an object"),
        ({"optimizer": nn.SGD([0.1])}, "lr lists 1 rates"),
        ({"epochs": 0}, "epochs must be a positive"),
        ({"batch_size": -1}, "batch_size must be a positive"),
        ({"batch_size": 2.5}, "batch_size must be a positive whole"),
        ({"tol": -1}, "tol must be"),
        ({"patience": 3}, "patience needs validation"),
        ({"validation": 1.5}, "validation must be above 0 and below 1"),
        ({"validation": (X, Y[:2])}, "validation X has 6 rows"),
        ({"penalty": 0.1}, "penalty must be"),
        ({"penalty": lambda net: np.sum(net.weights()[0].data)}, "not from their .data"),
        ({"sample_weight": [1, 2]}, "one weight for each of the 6 rows"),
        ({"sample_weight": -np.ones(6)}, "sample_weight must not be negative"),
        ({"sample_weight": np.ones(6), "loss": lambda p, t: np.mean(p - t)}, "returned a scalar"),
        ({"loss": lambda p, t: None}, "return"),
        ({"loss": lambda p, t: (p - t).T, "batch_size": 3}, r"returned shape \(1, 3\)"),
        ({"loss": "cross_entropy", "Y": np.arange(6)}, "between 0 and 1.*one-hot"),
        ({"loss": "lmls", "objective": lambda net, x, y: 0}, "either loss="),
        ({"optimizer": nn.LBFGS(), "batch_size": 2}, "batch_size=None"),
        ({"optimizer": nn.LevenbergMarquardt(), "loss": "lmls"}, "squared_error"),
    ],
)
def test_bad_arguments(options, message):
    refused(message, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.MLP([2, 0, 1]), "sizes must be a positive"),
        (lambda: nn.MLP([2]), "sizes must list"),
        (lambda: nn.MLP([2, 2, 1], hidden="sigmod"), "hidden activation .* mean 'sigmoid'"),
        (lambda: nn.MLP([2, 2, 1], hidden=["tanh", "tanh"]), "2 activations for 1 hidden"),
        (lambda: nn.MLP([2, 1], output="softmax"), "always 1"),
        (lambda: nn.MLP([2, 1], init="he"), "Unknown init"),
        (lambda: nn.MLP([2, 1], dtype=int), "float32 or float64"),
        (lambda: nn.Adam(nn.MLP([1, 1]).parameters()), "lr .* must be a positive"),
        (lambda: nn.SGD(0), "lr .* must be a positive"),
        (lambda: nn.SGD([0.1, float("nan")]), "lr .* must be a positive"),
        (lambda: nn.Momentum(0.1, 1.0), "momentum must be"),
        (lambda: nn.L2(-1), "lam must be"),
        (lambda: nn.Tradeoff(1), "lam must be"),
        (lambda: nn.MLP([2, 1]).predict([[1, np.nan]]), "X has NaN"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_assignments_that_would_be_ignored():
    with pytest.raises(AttributeError, match="threshold"):
        nn.Dense(1, 1).bias = np.ones(1)
    with pytest.raises(TypeError, match=r"weight\.data"):
        nn.Dense(1, 1).weight = np.ones((1, 1))


def test_an_update_that_forgets_its_state():
    class Forgetful(nn.Optimizer):
        def update(self, parameter, gradient, state, lr):
            return parameter - lr * gradient

    refused("must return a pair", optimizer=Forgetful(0.1))


def test_class_labels_where_one_hot_rows_were_meant():
    refused("one-hot", nn.MLP([3, 3]), Y=[0, 1, 2, 0, 1, 2])


@both_engines
@pytest.mark.parametrize(
    "options",
    [{"batch_size": 3}, {"batch_size": None}, {"tol": 1e-9}, {"validation": (X, Y)}],
)
def test_a_column_broadcast_against_a_vector(engine, options):
    def loss(p, t):
        return np.mean((p - t[:, 0]) ** 2)

    refused(
        r"broadcasts shape \(\d, 1\) against .* `subtract`.*t\[:, 0\]",
        loss=loss,
        engine=engine,
        **options,
    )


def test_square_results_that_are_meant_are_let_through():
    def ranking(p, t):
        return np.mean((p - p.T - (t - t.T)) ** 2)

    def weighted(p, t):
        return (p - t) ** 2 * (p.max(axis=1, keepdims=True) * np.array([1, 2, 3]))

    assert nn.fit(nn.MLP([3, 1]), X, Y, loss=ranking, batch_size=3, epochs=1).loss
    assert nn.fit(nn.MLP([3, 3], output="linear"), X, X, loss=weighted, batch_size=3, epochs=1).loss


def test_a_loss_written_for_one_row_at_a_time_is_let_through():
    def loss(p, t):
        return p - t if p > t else t - p

    assert nn.fit(nn.MLP([3, 1]), X, Y, loss=loss, epochs=1).loss


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: (np.round(p) - t) ** 2,
        lambda p, t: np.mean(np.argmax(p, axis=1) != np.argmax(t, axis=1)),
        lambda p, t: (p.data - t) ** 2,
        lambda p, t: np.where(p > 0.5, 1 - t, t),
        lambda p, t: (p.detach() - t) ** 2,
    ],
)
def test_a_loss_that_is_cut_off(loss):
    refused("cut off from the parameters", loss=loss, penalty=nn.L2(1.0))


def test_step_is_refused_unless_what_is_behind_it_is_frozen():
    net = nn.MLP([3, 4, 1], hidden="step", seed=0)
    refused("cut off from the parameters layers.0.weight.*step", net)
    for p in net.layers[0].parameters():
        p.requires_grad = False
    history = nn.fit(net, X, Y, epochs=20, seed=0)
    assert history.loss[-1] < history.loss[0]


@both_engines
def test_a_loss_at_its_minimum_is_not_cut_off(engine):
    net = nn.MLP([3, 1], seed=0)
    history = nn.fit(net, X, Y, loss=lambda p, t: np.maximum(p - t - 5, 0), epochs=2, engine=engine)
    assert history.loss == [0, 0]


@both_engines
def test_a_nan_loss_names_its_operation_and_line_and_keeps_the_last_weights(engine):
    def loss(p, t):
        harmless = np.where(t > 5, np.sqrt(-1 - p), 0)
        logarithm = np.log(t)
        return harmless + (p - logarithm) ** 2

    nets = [nn.MLP([3, 4, 1], output="linear", seed=0) for _ in "ab"]
    options = {"loss": loss, "shuffle": False}
    message = r"(?s)NaN was first made going forward by `log`.*test_mistakes.*logarithm = np.log"
    with pytest.raises(nn.NonFiniteError, match=message):
        nn.fit(nets[0], X, spoilt(Y, -1), engine=engine, **options)
    nn.fit(nets[1], X[:4], Y[:4], epochs=1, **options)
    assert_allclose(flat(nets[0]), flat(nets[1]))


@both_engines
@pytest.mark.parametrize("rule", [nn.SGD, nn.Adam, nn.Rprop, nn.LBFGS, nn.AdaptiveRate])
def test_an_infinite_gradient_names_its_operation_and_line(engine, rule):
    def loss(p, t):
        root = np.sqrt(p)
        return (root - t) ** 2

    net = nn.MLP([3, 1], output="linear")
    net.layers[0].weight.data[:] = 0
    message = r"gradient is not finite: infinity .* backward by `sqrt`.*root = np.sqrt"
    refused(message, net, loss=loss, optimizer=rule(), engine=engine)


@both_engines
def test_an_unmasked_nan_target(engine):
    options = {"Y": spoilt(Y, np.nan), "batch_size": None, "engine": engine}
    refused("NaN in the data .* `subtract`", loss=lambda p, t: (p - t) ** 2, **options)


@both_engines
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_divergence_names_the_rate_and_leaves_finite_weights(engine, dtype):
    net = nn.MLP([3, 4, 1], "linear", "linear", seed=0, dtype=dtype)
    with pytest.raises(FloatingPointError, match=r"learning rate \(lr=50.0\) or scale X"):
        nn.fit(net, 100 * X, Y, optimizer=nn.SGD(50.0), engine=engine)
    assert np.isfinite(flat(net)).all()
