"""What an estimator makes of a loss follows from what the loss computes."""

import numpy as np
import pytest
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, r2_score

import nn
import tinygraph as tg

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

QUANTILES = np.array([0.1, 0.5, 0.9])


def squared(p, t):
    return (p - t) ** 2


def q90(y_true, y_pred):
    return np.mean(np.maximum(0.9 * (y_true - y_pred), 0.1 * (y_pred - y_true)))


def tilted(p, t):
    return np.maximum(QUANTILES * (t - p), (QUANTILES - 1) * (t - p))


def regressor(loss, **settings):
    return nn.MLPRegressor(loss=loss, random_state=0, **settings)


def inputs(rows=400, columns=1):
    rng = np.random.default_rng(0)
    return rng, rng.uniform(-2, 2, (rows, columns))


@pytest.mark.parametrize(
    ("name", "own", "least"),
    [
        ("squared_error", squared, 0.99),
        ("squared_error", lambda p, t: 1e-9 * np.sum((p - t) ** 2), 0.99),
        ("absolute_error", lambda p, t: np.abs(p - t), 0.98),
        ("huber", nn.huber(delta=5.0), 0.98),
        ("poisson", lambda p, t: p - t * np.log(p), 0.98),
        ("poisson", lambda p, t: p - t * np.log(np.maximum(p, 1e-9)), 0.98),
    ],
)
def test_a_function_fits_a_skewed_target_as_well_as_the_name(name, own, least):
    _, x = inputs()
    y = np.exp(3 * x[:, 0])
    named, written = (regressor(loss).fit(x, y).score(x, y) for loss in (name, own))
    assert min(named, written) > least and written > named - 0.01


@pytest.mark.parametrize("loss", [nn.pinball(quantile=0.9), q90])
@pytest.mark.parametrize("follows_x", [False, True])
def test_a_quantile_covers_its_share_of_a_target_that_is_mostly_near_zero(loss, follows_x):
    rng, x = inputs(3000)
    is_large = x[:, 0] > 1.2 if follows_x else rng.random(3000) < 0.2
    y = np.where(is_large, rng.gamma(3, 20, 3000), rng.normal(0, 1e-4, 3000))
    model = regressor(loss).fit(x[:1000], y[:1000])
    assert np.mean(y[1000:] <= model.predict(x[1000:])) == pytest.approx(0.9, abs=0.03)


def test_a_robust_loss_reaches_large_values_that_it_can_predict_and_ignores_the_others():
    rng, x = inputs(600)
    ramp, line = 100 * np.maximum(x[:, 0] - 1, 0), 5 + x[:, 0]
    clean = np.c_[ramp + rng.normal(0, 1e-4, 600), line]
    spoilt = np.where(rng.random((600, 2)) < 0.04, 1e8, clean)
    predictions = regressor(lambda p, t: np.abs(p - t)).fit(x, spoilt).predict(x)
    assert r2_score(clean, predictions, multioutput="raw_values").min() > 0.98


@pytest.mark.parametrize(
    ("loss", "solver"),
    [(squared, "adam"), (squared, "lbfgs"), (lambda p, t: np.mean((p - t) ** 2), "adam")],
)
def test_a_column_in_small_units_is_not_drowned(loss, solver):
    _, x = inputs(200, 2)
    y = np.c_[1e6 * x[:, 0] ** 2, 1e-6 * np.sin(2 * x[:, 1])]
    assert regressor(loss, solver=solver).fit(x, y).score(x, y) > 0.99


def test_weights_that_a_loss_gives_to_columns_still_count():
    _, x = inputs(200, 2)
    model = regressor(lambda p, t: [1, 100] * (p - t) ** 2, hidden_layer_sizes=1)
    predictions = model.set_params(activation="identity").fit(x, x).predict(x)
    first, second = r2_score(x, predictions, multioutput="raw_values")
    assert first < 0.1 and second > 0.99


def test_columns_that_a_loss_ties_together_keep_their_best_values():
    _, x = inputs(200)

    def tied(p, t):  # lowest where p = t + 1, but not if its columns are weighted differently
        error = p - t
        return np.stack([(error[:, 0] - 1) ** 2 + error[:, 1] ** 2, (error[:, 1] - 2) ** 2], 1)

    y = x * [20, 2]
    errors = regressor(tied).fit(x, y).predict(x) - y
    np.testing.assert_allclose(errors.mean(axis=0), [1, 1], atol=0.1)


def correlation(p, t, floor):
    return np.mean((p - p.mean()) * (t - t.mean())) / (p.std() * t.std() + floor)


@pytest.mark.parametrize("floor", [1e-8, 0])
@pytest.mark.parametrize(
    ("kind", "load", "least"),
    [
        (nn.MLPRegressor, datasets.load_diabetes, 0.42),
        (nn.MLPClassifier, datasets.load_breast_cancer, 0.95),
    ],
)
def test_a_loss_that_is_singular_at_a_constant_fits(kind, load, least, floor):
    X, y = load(return_X_y=True)
    model = kind(loss=lambda p, t: np.mean(squared(p, t)) - correlation(p, t, floor))
    assert model.set_params(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > least


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: np.exp(p) - t * p,
        lambda p, t: t * np.exp(-p) + p,
        lambda p, t: np.abs(np.exp(p) - t),
        lambda p, t: (p - np.log(t)) ** 2,
    ],
)
@pytest.mark.parametrize("level", [3, 14])
def test_a_loss_may_want_the_logarithm_of_the_targets(loss, level):
    rng, x = inputs(1000)
    logarithm = level + x[:, 0] / 2
    model = regressor(loss).fit(x, np.maximum(1, rng.poisson(np.exp(logarithm))))
    assert np.abs(model.predict(x) - logarithm).mean() < 0.05


def test_a_stream_keeps_the_scale_of_a_logarithm():
    rng, x = inputs(1000)
    model = regressor(lambda p, t: np.exp(p) - t * p)
    for rows in rng.integers(1000, size=(60, 200)):
        model.partial_fit(x[rows], rng.poisson(np.exp(5 + x[rows, 0] / 2)))
    assert np.abs(model.predict(x) - 5 - x[:, 0] / 2).mean() < 0.05


def test_a_loss_that_only_ranks_the_rows_has_no_centre_to_find():
    rng, x = inputs(200)

    def cox(p, t):
        return np.log((t <= t.T) @ np.exp(p)) - p

    model = regressor(cox, max_iter=100).fit(x, rng.exponential(np.exp(-x[:, 0])))
    assert np.polyfit(x[:, 0], model.predict(x), 1)[0] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("kind", "loss"),
    [
        (nn.MLPRegressor, squared),
        (nn.MLPRegressor, "huber"),
        (nn.MLPRegressor, lambda p, t: np.exp(p) - t * p),
        (nn.MLPClassifier, "focal"),
    ],
)
def test_a_fit_that_is_no_better_than_a_constant_warns(kind, loss):
    _, x = inputs(100)
    model = kind(loss=loss, learning_rate_init=1e-9, max_iter=2, random_state=0)
    y = x[:, 0] ** 2 // 1
    with pytest.warns(ConvergenceWarning, match="no better than predicting a constant") as caught:
        model.fit(x, y)
    assert caught[0].filename == __file__
    model.set_params(learning_rate_init=0.01, max_iter="auto").fit(x, y)
    with pytest.warns(ConvergenceWarning):
        model.fit(0 * x, y)


def test_every_row_counts_towards_the_size_of_a_loss():
    _, x = inputs(1000)
    y = np.where(np.arange(1000) % 2, 1e-6 * x[:, 0], 0)
    model = regressor(lambda p, t: np.where(t == 0, 0, (p - t) ** 2)).fit(x, y)
    assert model.score(x, 1e-6 * x[:, 0]) > 0.99


def test_the_first_row_of_a_stream_does_not_fix_the_size_of_a_loss():
    _, x = inputs()
    y, model = 1e-6 * x[:, 0], regressor(squared)
    model.partial_fit(x[:1], y[:1])
    for _ in range(20):
        model.partial_fit(x, y)
    assert model.score(x, y) > 0.98


@pytest.mark.parametrize(
    "loss",
    [
        tilted,
        nn.pinball(quantile=QUANTILES),
        lambda p, t: np.mean(tilted(p, t)),
        lambda p, t: np.sum((QUANTILES - (t < p)) * (t - p), axis=1),
        lambda p, t: np.hstack([nn.pinball(p, t, q) for q in QUANTILES]),
        lambda p, t: sum(nn.pinball(p[:, i], t[:, 0], q) for i, q in enumerate(QUANTILES)),
        lambda p, t: sum(np.sum(np.abs(p[:, i : i + 1] - t)) for i in range(3)),
        lambda p, t: sum(nn.pinball(c, t[:, 0], q) for c, q in zip(p.T, QUANTILES)),
        lambda p, t: sum(nn.pinball(c, u, q) for c, u, q in zip(p.T, t.T, np.arange(1, 100) / 100)),
        lambda p, t: np.maximum(QUANTILES * t - QUANTILES * p, (1 - QUANTILES) * (p - t)),
        lambda p, t: (
            np.mean(QUANTILES * tg.relu(t - p)) + np.mean(tg.relu(p - t) * (1 - QUANTILES))
        ),
        lambda p, t: QUANTILES * (t - p) + tg.softplus(p - t),
        lambda p, t: np.abs(QUANTILES - (t < p)) * (t - p) ** 2,
        lambda p, t: np.mean(tilted(p, t.reshape(-1, 1))),
        lambda p, t: np.mean(tilted(np.log(p + 10), np.log(t + 10))),
        lambda p, t: np.mean(squared(p, t) + tilted(p, t)),
        lambda p, t: np.sum(squared(p[:, :1], t) * np.exp(-p[:, 1:]) + p[:, 1:]),
    ],
)
@pytest.mark.parametrize("rows", [3, 50])
def test_a_loss_for_more_outputs_than_y_has_is_refused(loss, rows):
    _, x = inputs(rows)
    with pytest.raises(ValueError, match=r"repeat y's column.*column_stack"):
        regressor(loss).fit(x, x[:, 0])


def test_a_primitive_of_ones_own_does_not_hide_several_quantiles():
    @tg.primitive
    def spread(error):
        slopes = QUANTILES - (np.asarray(error) < 0)
        return slopes * error, lambda g, y: g * slopes

    _, x = inputs(50)
    with pytest.raises(ValueError, match="more outputs"):
        regressor(lambda p, t: np.mean(spread(t - p))).fit(x, x[:, 0])


def test_the_advice_on_width_follows_from_the_shapes_and_not_from_an_errors_words():
    def refusing(p, t):
        raise ValueError("This could not be broadcast.")

    _, x = inputs(50, 2)
    with pytest.raises(ValueError, match=r"failed on 2 output.*repeat y's column"):
        regressor(tilted).fit(x, x)
    with pytest.raises(ValueError, match=r"^This could not be broadcast\.$"):
        regressor(refusing).fit(x, x)


LAYER, OFFSETS, CENTRES = np.array([[0.3, -0.5, 1, 0.1]]), QUANTILES - 0.5, np.linspace(-1, 1, 10)


def histogram(v):
    return np.exp(-((v - CENTRES) ** 2)).mean(axis=0)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: (np.tanh(p @ LAYER) - np.tanh(t @ LAYER)) ** 2,
        lambda p, t: (tg.relu(p @ LAYER) - tg.relu(t @ LAYER)) ** 2,
        lambda p, t: np.mean(squared(p, t)) + np.sum((histogram(p) - histogram(t)) ** 2),
        lambda p, t: np.mean(squared(p, t)) + np.var(histogram(p[..., None] - t[..., None])),
        lambda p, t: np.abs(p + OFFSETS - t).mean(axis=1),
        lambda p, t: np.abs(t - p + OFFSETS) * [1, 4, 1],
        lambda p, t: ((p - t) * np.linspace(0.5, 1.5, 5)) ** 2,
        lambda p, t: sum(squared(c, u) for c, u in zip(p.T, t.T)),
        lambda p, t: np.mean(squared(p, t)) + np.mean(nn.pinball(p[:, 0], t[:, 0], 0.6)),
        lambda p, t: np.mean(np.sort(squared(p, t).ravel())[-10:]),
        lambda p, t: -np.mean(np.sort(-squared(p, t).ravel())[:10]),
    ],
)
@pytest.mark.parametrize("rows", [16, 100])
def test_a_loss_may_make_several_terms_of_one_output(loss, rows):
    _, x = inputs(rows)
    assert regressor(loss, max_iter=400).fit(x, x[:, 0]).score(x, x[:, 0]) > 0.97


def sampled(p, t, rng=np.random.default_rng(0)):  # noqa: B008
    return np.mean((p + rng.normal(0, 0.1, 5) - t) ** 2)


@pytest.mark.parametrize(
    "loss",
    [
        tilted,
        sampled,
        lambda p, t: (np.tanh(p * QUANTILES) - np.tanh(t * QUANTILES)) ** 2,
        lambda p, t: np.hstack([squared(p, t), np.abs(p - t)]),
        lambda p, t: np.mean(squared(p, t)) + np.sum(tg.relu(p[:, :-1] - p[:, 1:])),
        lambda p, t: sum(weight * squared(c, t[:, 0]) for c, weight in zip(p.T, [1, 2])),
    ],
)
def test_the_refusal_gives_a_way_to_say_that_one_output_is_meant(loss):
    _, x = inputs(100)
    with pytest.raises(ValueError, match=r"p = p\[:, :1\]"):
        regressor(loss).fit(x, x[:, 0])
    model = regressor(lambda p, t: loss(p[:, :1], t), max_iter=100, engine="eager")
    assert model.fit(x, x[:, 0]).score(x, x[:, 0]) > 0.97


def test_a_loop_over_quantiles_needs_a_column_for_each():
    def loss(p, t):
        return sum(nn.pinball(c, u, q) for c, u, q in zip(p.T, t.T, QUANTILES))

    rng, x = inputs()
    y = x + rng.normal(size=x.shape)
    with pytest.raises(ValueError, match="more outputs"):
        regressor(loss).fit(x, np.hstack([y, y]))
    predictions = regressor(loss).fit(x, np.hstack([y, y, y])).predict(x)
    np.testing.assert_allclose(np.mean(y <= predictions, axis=0), QUANTILES, atol=0.02)


def test_several_quantiles_on_a_repeated_column():
    rng, x = inputs()
    y = x + rng.normal(size=x.shape)
    predictions = regressor(tilted).fit(x, np.column_stack([y, y, y])).predict(x)
    np.testing.assert_allclose(np.mean(y <= predictions, axis=0), QUANTILES, atol=0.02)


def test_a_loss_on_all_pairs_of_rows_is_not_taken_for_several_outputs():
    _, x = inputs(40)
    model = regressor(lambda p, t: np.mean((t > t.T) * np.exp(p.T - p)), max_iter=50)
    assert np.corrcoef(model.fit(x, x[:, 0]).predict(x), x[:, 0])[0, 1] > 0.95


def test_the_name_of_a_users_function_decides_nothing():
    def called(name, function):
        function.__name__ = name
        return function

    _, x = inputs(50)
    fits = [
        regressor(
            called(loss, lambda p, t: (p - t) ** 2),
            activation=called(hidden, lambda z: np.tanh(z)),
            output_activation=output if output == "auto" else called(output, lambda z: 2 * z),
            max_iter=40,
        ).fit(x, x[:, 0] - 5)
        for loss, hidden, output in [
            ("f", "g", "auto"), ("poisson", "sigmoid", "auto"),
            ("f", "g", "h"), ("f", "g", "linear"), ("f", "g", "relu"),
        ]
    ]  # fmt: skip
    for plain, named in (fits[0], fits[1]), (fits[2], fits[3]), (fits[2], fits[4]):
        np.testing.assert_array_equal(named.predict(x), plain.predict(x))
        np.testing.assert_array_equal(named.coefs_[-1], plain.coefs_[-1])


def binary(y_true, y_pred):
    return -y_true * np.log(y_pred) - (1 - y_true) * np.log(1 - y_pred)


@pytest.mark.parametrize(
    "loss",
    [
        binary,
        lambda p, t: np.sum(binary(t, p)),
        lambda p, t: 1e-3 * nn.cross_entropy(p, t),
    ],
)
@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_a_written_cross_entropy_does_as_well_as_the_name(loss, load):
    X, y = load(return_X_y=True)
    named, written = (
        nn.MLPClassifier(loss=each, random_state=0).fit(X[::2], y[::2]).predict_proba(X[1::2])
        for each in ("cross_entropy", loss)
    )
    assert log_loss(y[1::2], written) < log_loss(y[1::2], named) + 0.03


def test_a_loss_that_ignores_zeros_needs_a_softmax():
    model = nn.MLPClassifier(loss=lambda p, t: -t * np.log(p), random_state=0)
    X, y = datasets.load_wine(return_X_y=True)
    assert model.fit(X, y).score(X, y) > 0.97
    with pytest.raises(ValueError, match=r"ignores targets of 0.*1 - p"):
        model.fit(X, y > 0)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: np.sum([1, 5] * -t * np.log(p), axis=1),
        lambda p, t: [1, 5] * nn.cross_entropy(p, t),
        lambda p, t: sum(weight * binary(u, c) for c, u, weight in zip(p.T, t.T, [1, 5])),
    ],
)
def test_a_loss_for_two_columns_is_refused_for_two_classes(loss):
    with pytest.raises(ValueError, match="share one output"):
        nn.MLPClassifier(loss=loss).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: (np.tanh(p @ LAYER) - np.tanh(t @ LAYER)) ** 2,
        lambda p, t: np.mean(squared(p[:, :1], t)) + np.var(histogram(p[:, :1]) - histogram(t)),
    ],
)
def test_a_classifiers_loss_may_make_several_terms_of_one_output(loss):
    _, x = inputs(100)
    y = x[:, 0] > 0
    assert nn.MLPClassifier(loss=loss, random_state=0).fit(x, y).score(x, y) > 0.95


def test_a_classifiers_cross_entropy_heeds_a_factor_in_the_output():
    x, y = np.zeros((100, 1)), np.arange(100) < 73
    output = lambda z: tg.sigmoid(3 * z)  # noqa: E731
    model = nn.MLPClassifier(output_activation=output, random_state=0).fit(x, y)
    assert model.predict_proba(x)[0, 1] == pytest.approx(0.73, abs=0.02)
    model = regressor("cross_entropy", output_activation=output).fit(x, y)
    assert model.predict(x)[0] == pytest.approx(0.73, abs=0.02)


def test_a_loss_that_is_a_module_is_trained_as_a_copy():
    class Gaussian(nn.Module):
        def __init__(self):
            self.log_variance = tg.Tensor(0.0, requires_grad=True)

        def forward(self, y_true, y_pred):
            return (y_pred - y_true) ** 2 * np.exp(-self.log_variance) + self.log_variance

    rng, x = inputs()
    model = regressor(Gaussian()).fit(x, x[:, 0] + rng.normal(0, 0.5, len(x)))
    (learnt,) = model.loss_function_.parameters()
    assert np.exp(learnt.item()) == pytest.approx(0.25, abs=0.05)
    assert model.loss.log_variance.item() == 0


@pytest.mark.parametrize("kind", [nn.MLPRegressor, nn.MLPClassifier])
def test_a_free_tensor_is_refused_with_advice_that_an_estimator_can_take(kind):
    _, x = inputs(40)
    s, teacher, y = tg.Tensor(0.0, requires_grad=True), nn.MLP([1, 2, 1], seed=0), x[:, 0] > 0

    def taught(p, t):
        return squared(p, t) + squared(teacher(p), teacher(t))

    for loss in lambda p, t: squared(p, t) * np.exp(-s) + s, taught:
        with pytest.raises(ValueError, match=r"nn\.Module.*detach.*requires_grad") as caught:
            kind(loss=loss).fit(x, y)
        assert "parameters=" not in str(caught.value) and "nn.fit" not in str(caught.value)
    for parameter in teacher.parameters():
        parameter.requires_grad = False
    for loss in lambda p, t: squared(p, t) * np.exp(-s.detach()), taught:
        assert kind(loss=loss, random_state=0).fit(x, y).score(x, y) > 0.8


@pytest.mark.filterwarnings("ignore:Training runs eagerly")
@pytest.mark.parametrize("noisy", ["loss", "activation"])
def test_the_engines_agree_when_random_numbers_are_drawn(noisy):
    _, x = inputs(200)

    def result(engine):
        rng = np.random.default_rng(0)
        settings = {
            "loss": {"loss": lambda p, t: np.abs(p - t) * (rng.random(p.shape) > 0.1)},
            "activation": {
                "loss": "absolute_error",
                "activation": lambda z: tg.relu(z) * (rng.random(z.shape) > 0.1),
            },
        }
        model = regressor(engine=engine, max_iter=30, **settings[noisy])
        return [*model.fit(x, np.exp(3 * x[:, 0])).predict(x), rng.random()]

    assert result("auto") == result("eager")


@pytest.mark.parametrize("level", [3, 10, 288, 1e4])
@pytest.mark.parametrize(
    "loss", [lambda p, t: (np.log1p(p) - np.log1p(t)) ** 2, lambda p, t: t / p + np.log(p)]
)
def test_a_loss_for_positive_numbers_fits_targets_however_far_above_zero(loss, level):
    x = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    y = level + np.sin(2 * x[:, 0]) + x[:, 1] ** 2
    assert nn.MLPRegressor(loss=loss, random_state=0).fit(x, y).score(x, y) > 0.98
