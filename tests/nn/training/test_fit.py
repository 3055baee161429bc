"""What `fit` does with its options: stopping, validation, weights, history and progress."""

import contextlib
import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ENGINES, XOR, flat, table

import nn
from nn.training import progress

both_engines = pytest.mark.parametrize("engine", ENGINES)


def error(net, X, Y):
    return np.mean(np.sum((net.predict(X) - Y) ** 2, axis=1)) / 2


def trained(X, Y, sizes=(3, 4, 2), **options):
    net = nn.MLP(sizes, seed=0)
    return net, nn.fit(net, X, Y, **{"epochs": 3, "seed": 0, **options})


def test_initialisations():
    wide, narrow, textbook = nn.MLP([200, 100]), nn.MLP([1, 2]), nn.MLP([200, 100], init="uniform")
    assert 0.14 < np.abs(flat(wide)).max() <= np.sqrt(6 / 300)
    assert np.abs(flat(narrow)).max() <= 1
    assert not wide.layers[0].threshold.data.any()
    assert all(0.9 < np.abs(p.data).max() <= 1 for p in textbook.parameters())


def test_a_vector_of_targets_is_one_column():
    X, Y = table(8, 3, 1)
    assert_array_equal(flat(trained(X, Y[:, 0], [3, 1])[0]), flat(trained(X, Y, [3, 1])[0]))


def test_every_shape_of_loss_gives_the_same_training():
    X, Y = table(10, 3, 2)
    expected = flat(trained(X, Y, batch_size=4)[0])
    for options in [
        {"loss": lambda p, t: (p - t) ** 2 / 2},
        {"loss": lambda p, t: np.sum((p - t) ** 2, axis=1) / 2},
        {"loss": lambda p, t: np.mean((p - t) ** 2)},
        {"objective": lambda net, x, y: (net(x) - y) ** 2 / 2},
    ]:
        assert_allclose(flat(trained(X, Y, batch_size=4, **options)[0]), expected)


def test_a_weight_of_two_is_a_repeated_row():
    (X, Y), rows = table(4, 3, 2), [0, 1, 1, 2]
    weighted, _ = trained(X, Y, batch_size=None, sample_weight=[5, 10, 5, 0])
    assert_allclose(flat(weighted), flat(trained(X[rows], Y[rows], batch_size=None)[0]))


@both_engines
def test_history_holds_the_penalised_mean_and_the_plain_validation_error(engine):
    (X, Y), held_out, start = table(12, 3, 2), table(9000, 3, 2, seed=1), nn.MLP([3, 4, 2], seed=0)
    options = {"penalty": nn.L2(5.0), "validation": held_out, "engine": engine}
    net, history = trained(X, Y, batch_size=4, optimizer=nn.SGD(1e-12), **options)
    penalty = 5 / 24 * sum(np.sum(layer.weight.data**2) for layer in start.layers)
    assert_allclose(history.loss, [error(start, X, Y) + penalty] * 3)
    assert_allclose(history.validation_loss, [error(net, *held_out)] * 3)
    assert (history.learning_rate, history.stop_reason) == ([1e-12] * 3, "epochs")


@both_engines
def test_tol_is_confirmed_with_the_final_weights(engine):
    net, history = trained(
        *XOR, [2, 4, 1], optimizer=nn.SGD(3.0), epochs=9999, tol=0.01, engine=engine
    )
    assert history.stop_reason == "tol"
    assert error(net, *XOR) < 0.01

    # Each step fits its own row, so the epoch's mean is low while the whole set's error is not.
    X, Y = np.zeros((100, 1)), np.repeat([0.0, 1.0], 50)
    net = nn.MLP([1, 1], output="linear")
    options = {"optimizer": nn.SGD(1.0), "shuffle": False, "engine": engine}
    history = nn.fit(net, X, Y, epochs=4, tol=0.1, **options)
    assert max(history.loss) < 0.1
    assert history.stop_reason == "epochs"


@both_engines
@pytest.mark.parametrize("ending", ["validation", "epochs", "callback", "interrupt"])
def test_early_stopping_leaves_the_best_weights_however_it_ends(engine, ending):
    held_out, seen = table(20, 3, 2, seed=1), []

    def callback(net, history):
        seen.append(history)
        if ending == "interrupt" and len(history.loss) == 40:
            raise KeyboardInterrupt
        return ending == "callback" and len(history.loss) == 40

    net = nn.MLP([3, 8, 2], seed=0)
    options = {"validation": held_out, "patience": 5 if ending == "validation" else 99}
    options |= {"optimizer": nn.Adam(0.02), "callbacks": [callback], "engine": engine}
    with pytest.raises(KeyboardInterrupt) if ending == "interrupt" else contextlib.nullcontext():
        assert nn.fit(net, *table(8, 3, 2), epochs=50, seed=0, **options).stop_reason == ending
    history = seen[0]
    assert history.best_epoch == np.argmin(history.validation_loss) < len(history.loss) - 1
    assert_allclose(error(net, *held_out), min(history.validation_loss))
    if ending == "validation":
        assert len(history.loss) == history.best_epoch + 6


def test_a_validation_fraction_is_never_trained_on():
    seen = []

    def loss(p, t):
        seen.append(set(t.data.ravel()))
        return (p - t) ** 2

    trained(
        np.zeros(10),
        np.arange(10) / 9,
        [1, 1],
        loss=loss,
        validation=0.3,
        batch_size=None,
        epochs=1,
    )
    assert (len(seen[-2]), len(seen[-1]), len(seen[-2] | seen[-1])) == (7, 3, 10)


@pytest.mark.parametrize("rows", [5, 9])
def test_each_epoch_visits_every_row_once_in_a_new_order(rows):
    seen = []

    def loss(p, t):
        seen.append(t.item())
        return (p - t) ** 2

    trained(np.zeros(rows), np.arange(rows) / rows, [1, 1], loss=loss, engine="eager")
    orders = np.reshape(seen[-3 * rows :], (3, rows))
    assert_array_equal(np.sort(orders), [np.arange(rows) / rows] * 3)
    assert len(set(map(tuple, orders))) == 3


@pytest.mark.parametrize(
    ("terminal", "wanted", "delay", "shown"),
    [
        (True, None, 0, True),
        (True, None, 99, False),
        (False, None, 0, False),
        (False, True, 99, True),
        (True, False, 0, False),
    ],
)
def test_the_progress_bar_is_for_long_runs_that_someone_watches(
    terminal, wanted, delay, shown, monkeypatch
):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", delay)
    trained(*table(4, 3, 2), progress=wanted)
    assert "epoch 3/3" in stream.getvalue() if shown else stream.getvalue() == ""


def test_hidden_size_rules():
    assert nn.hidden_sizes(64, 10) == [6, *range(10, 20), 25]
    assert nn.hidden_sizes(1, 1)[0] == 1


@both_engines
@pytest.mark.parametrize("centred", [False, True])
def test_a_large_whole_set_step_is_exact_whether_or_not_it_can_be_split(engine, centred):
    def loss(p, t):
        return (p - centred * p.mean(axis=0) - t) ** 2

    (X, Y), by_hand = table(40_001, 3, 2), nn.MLP([3, 4, 2], seed=0)
    X = np.sort(X, axis=0)  # so that no part is like the whole
    options = {"loss": loss, "batch_size": None, "validation": (X, Y), "engine": engine}
    net, history = trained(X, Y, optimizer=nn.SGD(1.0), epochs=1, **options)
    before = np.sum(loss(by_hand(X), Y)) / len(X)
    before.backward()
    for p in by_hand.parameters():
        p.data -= p.grad
    assert_allclose(flat(net), flat(by_hand), 1e-10)
    after = np.sum(loss(by_hand.predict(X), Y)) / len(X)
    assert_allclose([*history.loss, *history.validation_loss], [before.item(), after], 1e-10)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: (p - p.mean() - t) ** 2,
        lambda p, t: (p - p.data.mean() - t) ** 2,
        lambda p, t: (p - t) ** 2 / (t.mean() + 1e-4),
    ],
)
def test_a_loss_that_mixes_rows_is_measured_whole_though_a_few_rows_would_hide_it(loss):
    X, Y = np.sort(table(5000, 3, 1)[0], axis=0), np.zeros((5000, 1))
    X[:8], Y[100:103] = X[0], 1  # equal rows first, and a rare class
    options = {"loss": loss, "batch_size": None, "epochs": 1, "optimizer": nn.SGD(1e-6)}
    net, history = trained(X, Y, [3, 4, 1], validation=(X, Y), **options)
    assert_allclose(history.validation_loss, loss(net(X), Y).mean().item(), 1e-12)
