"""What the estimators add to scikit-learn's MLPs, and how they meet awkward data."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.exceptions import NotFittedError
from sklearn.metrics import recall_score

import nn

X, Y = datasets.load_wine(return_X_y=True, as_frame=True)
NAMES = np.array(["barolo", "grignolino", "barbera"])[Y]
BOTH = [nn.MLPClassifier, nn.MLPRegressor]


def line(rows=400):
    """A random generator, one input, and a target that is far from unit size."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (rows, 1))
    return rng, x, 500 + 30 * x[:, 0]


def test_data_frames_and_string_labels():
    model = nn.MLPClassifier(random_state=0).fit(X, pd.Series(NAMES, dtype="category"))
    assert list(model.feature_names_in_) == list(X.columns)
    assert list(model.classes_) == sorted(set(NAMES))
    x, y = model.encode(X, NAMES)
    np.testing.assert_allclose(x, (X - X.mean()) / X.std(ddof=0), atol=1e-12)
    np.testing.assert_array_equal(model.classes_[y.argmax(1)], NAMES)
    np.testing.assert_allclose(model.network_.predict(x), model.predict_proba(X))
    assert model.score(X, NAMES) == 1 and model.encode(X)[1] is None


def test_two_classes_share_one_sigmoid_that_stands_for_the_second():
    labels = np.where(Y == 0, "yes", "no")
    model = nn.MLPClassifier(max_iter=5).fit(X, labels)
    x, y = model.encode(X, labels)
    assert model.network_.layers[-1].activation_name == "sigmoid"
    np.testing.assert_array_equal(y[:, 0], labels == "yes")
    np.testing.assert_allclose(model.network_.predict(x)[:, 0], model.predict_proba(X)[:, 1])


def test_an_activation_for_each_layer_and_scikit_learns_attributes():
    model = nn.MLPRegressor((4, 3, 2), ["logistic", np.sin, "identity"], max_iter=7).fit(X, Y)
    assert [layer.activation_name for layer in model.network_.layers[:3]] == [
        "sigmoid", "sin", "linear",
    ]  # fmt: skip
    assert model.n_iter_ == len(model.loss_curve_) == 7
    values = np.asarray(X)
    for weight, bias, layer in zip(model.coefs_, model.intercepts_, model.network_.layers):
        values = layer.activate(values @ weight + bias)
    np.testing.assert_allclose(values[:, 0], model.predict(X))


@pytest.mark.parametrize("solver", ["sgd", "rprop", "lbfgs", "lm", nn.AdaptiveRate(0.1, 0.9)])
def test_every_solver_learns(solver):
    _, x, y = line(60)
    model = nn.MLPRegressor(5, "tanh", solver=solver, max_iter=60, random_state=0)
    assert model.fit(x, y).score(x, y) > 0.95
    assert not getattr(solver, "state", None)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(("value", "message"), [("red", "convert string"), (np.nan, "NaN")])
def test_scikit_learns_error_gains_the_columns_name(kind, value, message):
    spoilt = X.assign(hue=[value, *X["hue"][1:]])
    model = kind(max_iter=1).fit(X, Y)
    for call in lambda: model.fit(spoilt, Y), lambda: model.predict(spoilt):
        with pytest.raises(ValueError, match=f"{message}.*X's column 'hue'"):
            call()
    with pytest.raises(ValueError, match="X's column 10"):
        model.fit(spoilt.to_numpy(), Y)


def test_a_missing_target_is_named():
    with pytest.raises(ValueError, match=r"NaN.*y's column 'price'"):
        nn.MLPRegressor().fit(X, pd.DataFrame({"kind": Y, "price": np.nan}))
    with pytest.raises(ValueError, match=r"NaN.*y's column 'grape'"):
        nn.MLPClassifier().fit(X, pd.Series([None, *NAMES[1:]], name="grape"))


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden_layer_sizes": (0,)}, {"activation": "rellu"}, {"solver": "adamw"}, {"alpha": -1},
        {"batch_size": 0}, {"max_iter": 2.5}, {"learning_rate": "adaptive"}, {"loss": "mse"},
        {"learning_rate_init": 0}, {"early_stopping": "no"}, {"shuffle": None},
    ],
)  # fmt: skip
def test_a_bad_setting_is_named_and_loses_nothing(setting):
    model = nn.MLPRegressor(max_iter=2).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=next(iter(setting))):
        model.set_params(**setting).fit(X.iloc[:, :3] * 100, Y + 50)
    np.testing.assert_array_equal(model.predict(X), before)
    unfitted = nn.MLPRegressor(**setting)
    with pytest.raises(ValueError):
        unfitted.fit(X, Y)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)


def test_constant_columns_and_targets_of_different_sizes():
    _, x, y = line()
    targets = np.column_stack([y * 1e6, np.sin(x[:, 0]) * 1e-6, np.full(len(y), 0.1)])
    model = nn.MLPRegressor(random_state=0).fit(np.c_[x, np.full(len(x), 0.7)], targets)
    predictions = model.predict(np.c_[x, np.full(len(x), 1e9)])
    assert np.all((predictions - targets).std(0)[:2] < 0.1 * targets.std(0)[:2])
    np.testing.assert_allclose(predictions[:, 2], 0.1, rtol=1e-12)


def test_a_constant_count_with_weights_is_predicted_as_a_number():
    for seed in range(8):  # for some, rounding makes the column's weighted variance negative
        rng = np.random.default_rng(seed)
        x, weights = rng.random((30, 1)), rng.random(30)
        model = nn.MLPRegressor(3, loss="poisson", max_iter=30, random_state=0)
        assert np.isfinite(model.fit(x, np.c_[x, np.ones(30)], weights).predict(x)).all()


def test_a_loss_function_works_in_the_targets_own_units():
    rng, x, y = line()
    noisy = y + rng.normal(0, 5, len(y))
    plus_20 = nn.MLPRegressor(loss=lambda p, t: np.mean((p - t - 20) ** 2), random_state=0)
    assert np.mean(plus_20.fit(x, noisy).predict(x) - noisy) == pytest.approx(20, abs=1)
    upper = nn.MLPRegressor(loss=nn.pinball(quantile=0.9), random_state=0).fit(x, noisy)
    assert np.mean(noisy < upper.predict(x)) == pytest.approx(0.9, abs=0.04)
    assert upper.history_.engine == "compiled"


def test_a_loss_function_sees_a_zero_as_exactly_zero():
    _, x, y = line()
    recorded = np.where(np.arange(len(y)) % 4, y, 0)
    model = nn.MLPRegressor(loss=lambda p, t: np.where(t == 0, 0, (p - t) ** 2), random_state=0)
    assert model.fit(x, recorded).score(x, y) > 0.99


@pytest.mark.parametrize("loss", ["lmls", "absolute_error", lambda p, t: np.abs(p - t)])
def test_outliers_do_not_set_the_scale_of_a_robust_loss(loss):
    _, x, y = line()
    spoilt = np.where(np.arange(len(y)) % 10, y, 1e7)
    assert nn.MLPRegressor(loss=loss, random_state=0).fit(x, spoilt).score(x, y) > 0.99


def test_counts_stay_positive():
    rng, x, _ = line()
    rate = np.exp(x[:, 0] / 2 - 2)
    model = nn.MLPRegressor(loss="poisson", random_state=0).fit(x, rng.poisson(rate))
    assert model.score(x, rate) > 0.97 and model.predict([[-50]]) >= 0


def test_a_loss_that_cannot_compile_is_reported_once():
    def branching(p, t):
        return (p - t) ** 2 if np.mean(p) > -1e9 else p

    model = nn.MLPRegressor(loss=branching, max_iter=50, batch_size=None, random_state=0)
    with pytest.warns(UserWarning, match="eagerly") as caught:
        model.fit(*line(5000)[1:])
    assert len(caught) == 1


def test_class_weights_are_sample_weights_and_help_the_rare_class():
    x, y = datasets.make_classification(1500, 4, weights=[0.95], class_sep=0.5, random_state=0)

    def fitted(class_weight, sample_weight=None):
        model = nn.MLPClassifier(class_weight=class_weight, max_iter=20, random_state=0)
        return model.fit(x, y, sample_weight)

    np.testing.assert_allclose(
        fitted({1: 5}).predict_proba(x), fitted(None, 1 + 4 * y).predict_proba(x)
    )
    plain, balanced = (recall_score(y, fitted(each).predict(x)) for each in (None, "balanced"))
    assert balanced > plain + 0.2


def test_weights_that_sum_to_one_change_nothing():
    model = nn.MLPRegressor(max_iter=10, random_state=0)
    tiny = np.full(len(Y), 1 / len(Y))
    np.testing.assert_allclose(model.fit(X, Y, tiny).predict(X), model.fit(X, Y).predict(X))


def test_ones_own_validation_set_stops_training_and_stays_out_of_the_scaling():
    _, x, y = line()
    model = nn.MLPRegressor(n_iter_no_change=3, random_state=0)
    model.fit(x, y, validation=(x + 5, -y))
    assert model.history_.stop_reason == "validation"
    scaled_x, scaled_y = model.encode(x, y)
    np.testing.assert_allclose([scaled_x.mean(), scaled_y.mean()], 0, atol=1e-12)
    held_x, held_y = model.encode(x + 5, -y)
    error = nn.squared_error(model.network_.predict(held_x), held_y).mean()
    assert error == pytest.approx(min(model.history_.validation_loss))


def test_early_stopping_scales_by_the_rows_that_it_trains_on():
    model = nn.MLPRegressor(early_stopping=True, validation_fraction=0.5, max_iter=1)
    x, _ = model.fit(np.eye(10), np.arange(10)).encode(np.eye(10))
    assert np.sum(x.any(axis=0)) == 5  # the held-out rows' columns were constant in training


def test_partial_fit_learns_an_unscaled_stream_row_by_row():
    model = nn.MLPClassifier(random_state=0)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, NAMES)
    for row in np.random.default_rng(0).permutation(len(X)):
        model.partial_fit(X.iloc[[row]], NAMES[[row]], classes=np.unique(NAMES))
    assert model.score(X, NAMES) > 0.9 and model.n_iter_ == len(X)
    with pytest.raises(ValueError, match="chianti"):
        model.partial_fit(X[:1], ["chianti"])


def test_warm_start_goes_on_from_the_present_weights():
    model = nn.MLPClassifier(max_iter=20, warm_start=True, random_state=0)
    first = model.fit(X, Y).loss_curve_[0]
    assert model.fit(X, Y).loss_curve_[0] < first / 2
    with pytest.raises(ValueError, match="sizes"):
        model.set_params(hidden_layer_sizes=3).fit(X, Y)
