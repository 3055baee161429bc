"""What an estimator carries from one call to the next: the optimiser, and the columns' order."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import nn

X, Y = datasets.load_iris(return_X_y=True)
BOTH = [nn.MLPClassifier, nn.MLPRegressor]


def steady(kind, **settings):
    usual = {"shuffle": False, "learning_rate": "constant", "alpha": 0.5, "max_iter": 1}
    return kind(8, random_state=0, warm_start=True, **usual | settings)


def assert_same_weights(model, other):
    for ours, theirs in zip(model.network_.parameters(), other.network_.parameters()):
        np.testing.assert_allclose(ours.data, theirs.data, rtol=1e-7, atol=1e-9)


@pytest.mark.filterwarnings("ignore:By its own loss")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *(
            (kind, {"solver": solver})
            for kind in BOTH
            for solver in ("adam", "sgd", "rprop", nn.Adam([0.1, 0.01]), nn.AdaptiveRate(0.1, 0.9))
        ),
        (nn.MLPRegressor, {"solver": "lm"}),
        (nn.MLPRegressor, {"loss": nn.huber(delta=0.3)}),
        (nn.MLPClassifier, {"loss": nn.focal(gamma=1)}),
    ],
)
def test_ten_epochs_are_the_same_however_they_are_split(kind, settings):
    before = pickle.dumps(settings)
    whole, model = steady(kind, max_iter=10, **settings).fit(X, Y), steady(kind, **settings)
    for epoch in range(10):
        model = model.partial_fit(X, Y) if epoch in (2, 3, 7) else model.fit(X, Y)
        model = [model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))][epoch % 3]
    assert_same_weights(model, whole)
    assert pickle.dumps(settings) == before


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_new_rate_takes_effect_and_keeps_the_moments(method):
    model = steady(nn.MLPRegressor).fit(X, Y)
    by_hand = copy.deepcopy(model)
    by_hand.optimizer_.lr = 0.2
    x, y = model.encode(X, Y)
    options = {"batch_size": 50, "epochs": 1, "shuffle": False, "penalty": nn.L2(0.5)}
    nn.fit(by_hand.network_, x, y, optimizer=by_hand.optimizer_, **options)
    getattr(model.set_params(learning_rate_init=0.2), method)(X, Y)
    assert_same_weights(model, by_hand)


def test_other_new_settings_take_effect():
    model = steady(nn.MLPRegressor).fit(X, Y)
    assert model.set_params(beta_1=0.5).fit(X, Y).optimizer_.beta1 == 0.5
    assert type(model.set_params(solver="sgd").fit(X, Y).optimizer_) is nn.Momentum
    model.set_params(activation="tanh", loss="poisson").fit(X, Y)
    assert [layer.activation for layer in model.network_.layers] == ["tanh", "softplus"]
    before = model.set_params(solver="rprop").fit(X, Y).network_.layers[0].weight.data.copy()
    model.set_params(learning_rate_init=1e-5).fit(X, Y)
    assert np.abs(model.network_.layers[0].weight.data - before).max() == pytest.approx(1e-5)


def test_a_warm_start_holds_out_the_same_rows():
    model = steady(nn.MLPRegressor, early_stopping=True, validation_fraction=0.5)
    for _ in range(4):
        x, _ = model.fit(np.eye(10), np.arange(10)).encode(np.eye(10))
    assert np.sum(x.any(axis=0)) == 5  # a held-out row's column is constant in training


def test_a_failed_fit_leaves_the_shuffling_as_it_was():
    model, twin = (steady(nn.MLPRegressor, shuffle=True).fit(X, Y) for _ in range(2))
    with pytest.raises(nn.NonFiniteError):
        model.set_params(solver=nn.SGD(1e100), max_iter=5).fit(X, Y)
    assert_same_weights(model.set_params(solver="adam", max_iter=1).fit(X, Y), twin.fit(X, Y))


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("labels", [["a", "b"], [0, 1]])
@pytest.mark.parametrize("reordered", [0, 1])
def test_reordered_columns_are_refused(kind, labels, reordered):
    data = [pd.DataFrame(table, columns=labels) for table in (X[:, :2], 1 * (X[:, 2:] > 1.5))]
    model, other = steady(kind).fit(*data), list(data)
    other[reordered] = data[reordered][labels[::-1]]
    calls = [model.fit, model.partial_fit, model.score, model.encode]
    calls.append(lambda *held_out: kind(max_iter=1).fit(*data, validation=held_out))
    calls += [lambda x, y: model.predict(x)] * (reordered == 0)
    for call in calls:
        with pytest.raises(ValueError, match="order"):
            call(*other)
