"""Mistakes about rows: paired by accident, compared in a batch of one, or missing from a batch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ENGINES, flat

import nn
import tinygraph as tg

ROWS = 40
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 1))
Y = X + RNG.normal(0, 0.1, X.shape)
WEIGHTS = RNG.uniform(0.5, 2, ROWS)
FREQUENCIES = np.linspace(0.5, 2, 16)


def regressor(outputs=1):
    return nn.MLP([1, 4, outputs], "tanh", "linear", seed=0)


def fit(loss, y=Y, net=None, **options):
    net = net or regressor()
    options = {"epochs": 1, "seed": 0, "engine": "eager", "optimizer": nn.SGD(1e-3), **options}
    nn.fit(net, X, y, loss=loss, **options)
    return net


ACCIDENTS = {
    "a column and a vector": lambda p, t: np.mean((p - t[:, 0]) ** 2),
    "a mask": lambda p, t: np.mean((p[t[:, 0] > 0] - t[t > 0]) ** 2),
    "a mask that picks nothing": lambda p, t: np.sum((p[t[:, 0] > 9] - t[t > 9]) ** 2),
    "a plain mask": lambda p, t: np.mean((p[t.data[:, 0] > 0] - t.data[t.data > 0]) ** 2),
    "differences": lambda p, t: np.mean((np.diff(p, axis=0) - np.diff(t[:, 0])) ** 2),
    "slices": lambda p, t: np.mean((p[1:] - t[:-1, 0]) ** 2),
    "a plain array": lambda p, t: np.mean((p - t.data[:, 0]) ** 2),
    "a plain column": lambda p, t: np.mean((p[:, 0] - t.data) ** 2),
    "unpacked columns": lambda p, t: np.mean((p - t.T[0]) ** 2),
    "ravel": lambda p, t: np.mean((p.reshape(-1, 1) - t.ravel()) ** 2),
    "a sum over outputs": lambda p, t: np.mean(np.sum((p - t) ** 2, axis=1) * t),
    "sorted": lambda p, t: np.mean((np.sort(p, axis=0) - np.sort(t[:, 0])) ** 2),
    "in order": lambda p, t: np.mean((p[np.argsort(t[:, 0])] - np.sort(t[:, 0])) ** 2),
    "inside np.clip": lambda p, t: np.mean(np.clip(p, t[:, 0], 5)),
    "a spent None": lambda p, t: np.mean((p - t[:, 0][:, None]) * t[:, 0]),
    "a loop over the rows": lambda p, t: np.mean((np.vstack(list(p)) - t[:, 0]) ** 2),
    "one-hot rows from a column": lambda p, t: np.mean(p * np.eye(3)[(t > 0).astype(int)]),
    "a column for each row": lambda p, t: np.mean(p[:, (t[:, 0] > 9).astype(int)]),
    "three axes": lambda p, t: np.mean((p[:, :, None] * np.ones((1, 3)) - t) ** 2),
}


@pytest.mark.parametrize("batch_size", [8, None])
@pytest.mark.parametrize("name", ACCIDENTS)
def test_rows_paired_by_accident_are_refused(name, batch_size):
    net = regressor()
    before = flat(net)
    with pytest.raises(ValueError, match=r"(?s)test_rows\.py.*pairs every row with every other"):
        fit(ACCIDENTS[name], net=net, batch_size=batch_size)
    assert_array_equal(flat(net), before)


def test_labels_in_a_column_are_refused_as_an_index():
    def picked(column):
        def loss(logits, y):
            return -tg.log_softmax(logits)[np.arange(len(y)), column(y.astype(int))].mean()

        return loss

    labels, options = (X > 0) * 1.0, {"batch_size": 8, "epochs": 30, "optimizer": nn.SGD(0.5)}
    with pytest.raises(ValueError, match=r"`getitem`.*pairs every row"):
        fit(picked(lambda y: y), labels, regressor(2), **options)
    net = fit(picked(lambda y: y[:, 0]), labels, regressor(2), **options)
    assert np.mean(net.predict(X).argmax(axis=1) == labels[:, 0]) > 0.9


def test_a_column_that_the_network_makes_with_none_is_no_mark_of_pairing():
    class Flat(nn.Module):
        def __init__(self, end):
            self.w, self.end = tg.Tensor([1.0], requires_grad=True), end

        def forward(self, x):
            return self.end(x @ self.w)

    for end in (lambda out: out, lambda out: out[:, None]):
        with pytest.raises(ValueError, match="pairs every row"):
            fit(ACCIDENTS["a column and a vector"], net=Flat(end), batch_size=8)


def ranking(p, t):
    p, t = p[:, 0], t[:, 0]
    return np.mean((t[:, None] > t) * tg.softplus(p - p[:, None]))


def in_order(p, t):
    order = np.argsort(t[:, 0])
    return np.mean(np.triu((p - p.T)[order[:, None], order]))


ON_PURPOSE = {
    "None": ranking,
    "None on a column": lambda p, t: np.mean((t[:, None] > t) * (p[:, None] - p)),
    "None in front": lambda p, t: np.mean((p - t[:, 0][None]) ** 2),
    "None, then a function": lambda p, t: np.mean(np.exp(p[:, 0, None]) * t[:, 0]),
    "None on a plain array": lambda p, t: np.mean(
        t.data[:, None] * p + t.data[:, 0, None] * p[:, 0]
    ),
    "the diagonal of all pairs": lambda p, t: np.mean(np.diag(p[:, (t[:, 0] > 9).astype(int)])),
    "a transpose": lambda p, t: np.mean((p - p.T) * (t - t.T)),
    "a reshaped row": lambda p, t: np.mean((p - t.reshape(1, -1)) ** 2),
    "a reshape to three axes": lambda p, t: np.mean((p.reshape(-1, 1, 1) - t) ** 2),
    "expand_dims": lambda p, t: np.mean(np.expand_dims(p[:, 0], 1) * t[:, 0]),
    "outer": lambda p, t: np.mean(np.outer(p, t) + np.subtract.outer(p[:, 0], t[:, 0])),
    "einsum": lambda p, t: np.mean(np.einsum("i,j->ij", p[:, 0], t[:, 0])),
    "a table of pairs, indexed": in_order,
    "frequencies": lambda p, t: np.mean((np.sin(p * FREQUENCIES) - np.sin(t * FREQUENCIES)) ** 2),
    "as many quantiles as rows": lambda p, t: np.mean(p - np.quantile(t[:, 0], FREQUENCIES / 2)),
    "a covariance": lambda p, t: -np.cov(p[:, 0], t[:, 0])[0, 1],
}


@pytest.mark.parametrize("batch_size", [16, None])
@pytest.mark.parametrize("name", ON_PURPOSE)
def test_rows_paired_on_purpose_train(name, batch_size):
    assert (flat(fit(ON_PURPOSE[name], batch_size=batch_size)) != flat(regressor())).any()


def test_as_many_outputs_as_rows_are_no_pairing_even_in_a_loss_for_square_batches():
    def loss(p, t):
        return np.linalg.svd((p - t) * np.arange(1, 5))[1].sum()

    net = fit(loss, np.tile(Y, 4), regressor(4), batch_size=4)
    assert (flat(net) != flat(regressor(4))).any()


@pytest.mark.parametrize("options", [{}, {"batch_size": 10}, {"batch_size": 10, "validation": 0.2}])
@pytest.mark.parametrize("count", [ROWS, ROWS * 4 // 5])
def test_a_grid_that_is_as_long_as_the_set_trains(count, options):
    grid = np.linspace(-3, 3, count)
    crps = fit(lambda p, t: np.mean((tg.sigmoid(grid - p) - (grid > t)) ** 2, axis=1), **options)
    assert (flat(crps) != flat(regressor())).any()


def test_a_column_that_came_as_a_vector_is_no_mark_of_pairing():
    with pytest.raises(ValueError, match="pairs every row"):
        fit(ACCIDENTS["a plain column"], Y[:, 0], batch_size=8)


def test_an_objective_that_reads_the_set_itself_is_checked_too():
    with pytest.raises(ValueError, match="pairs every row"):
        nn.fit(regressor(), X, objective=lambda net, x, y: net(X) - Y[:, 0], batch_size=None)


def test_a_forward_may_use_another_thread():
    class Threaded(nn.Dense):
        def forward(self, x):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(super().forward, x).result()

    threaded, plain = (
        fit("squared_error", net=cls(1, 1, "linear", seed=0)) for cls in (Threaded, nn.Dense)
    )
    assert_array_equal(flat(threaded), flat(plain))


class Fourier(nn.Module):
    def __init__(self, frequencies):
        self.frequencies, self.layer = frequencies, nn.Dense(len(frequencies), 1, "linear", seed=0)
        self.scale = tg.Tensor(1.0, requires_grad=True)

    def forward(self, x):
        return self.layer(np.sin(x * self.scale * self.frequencies))


@pytest.mark.parametrize("frequencies", [FREQUENCIES, np.linspace(0.5, 2, ROWS)])
@pytest.mark.parametrize("options", [{"validation": 0.5}, {"batch_size": 16}, {"batch_size": None}])
def test_features_that_are_as_many_as_the_rows_train(options, frequencies):
    net = fit("squared_error", net=Fourier(frequencies), **options)
    assert (flat(net) != flat(Fourier(frequencies))).any()


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 8}, {"validation": 0.2}, {"batch_size": None, "validation": 0.2}]
)
@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: WEIGHTS * (p - t) ** 2,
        lambda p, t: WEIGHTS[:, None] * (p - t) ** 2,
        lambda p, t: np.mean(WEIGHTS * (p - t)[:, 0] ** 2),
        lambda p, t: np.mean(WEIGHTS * (p - t).squeeze() ** 2),
        lambda p, t: WEIGHTS @ (p - t)[:, 0] ** 2,
        lambda p, t: np.mean((p - Y) ** 2),
    ],
)
def test_an_outside_array_with_a_value_for_each_row_names_sample_weight(loss, options):
    with pytest.raises(ValueError, match=r"(?s)test_rows\.py.*sample_weight"):
        fit(loss, **options)


def test_an_outside_column_lines_up_with_the_whole_set():
    outside = fit(lambda p, t: WEIGHTS[:, None] / WEIGHTS.mean() * (p - t) ** 2, batch_size=None)
    weighted = fit(lambda p, t: (p - t) ** 2, sample_weight=WEIGHTS, batch_size=None)
    assert_allclose(flat(outside), flat(weighted))
    with pytest.raises(ValueError, match=r"pairs every row.*sample_weight"):
        fit(lambda p, t: np.mean(WEIGHTS * (p - t) ** 2), batch_size=None)


SURVIVAL = np.c_[np.exp(-Y[:, 0]), RNG.random(ROWS) < 0.7]


def cox(p, t, eps=0.0):
    risk, time, event = p[:, 0], t[:, 0], t[:, 1]
    at_risk = time >= time[:, None]
    return -event * (risk - np.log(np.sum(at_risk * np.exp(risk), axis=1) + eps))


def cox_by_sorting(p, t):
    order = np.argsort(-t[:, 0])
    risk, event = p[order, 0], t[order, 1]
    return -np.sum(event * (risk - np.log(np.cumsum(np.exp(risk))))) / np.sum(event)


def ranking_in_a_loop(p, t):
    pairs = [(i, i + 1) for i in range(len(p) - 1)]
    return sum(tg.softplus(np.sign(t[j, 0] - t[i, 0]) * (p[i, 0] - p[j, 0])) for i, j in pairs)


def correlation(p, t):
    return -np.mean((p - p.mean()) * (t[:, :1] - t[:, :1].mean())) / p.std()


COMPARING = [cox, lambda p, t: cox(p, t, 1e-7), cox_by_sorting, ranking, ranking_in_a_loop]


@pytest.mark.parametrize("options", [{}, {"batch_size": 1}, {"validation": 0.2}])
@pytest.mark.parametrize("loss", [*COMPARING, correlation])
def test_a_loss_that_compares_rows_needs_more_than_one(loss, options):
    with pytest.raises(ValueError, match=r"compares rows.*batch_size"):
        fit(loss, SURVIVAL, **options)
    assert (flat(fit(loss, SURVIVAL, batch_size=20)) != flat(regressor())).any()


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t: np.sum((p / np.abs(p).max() * 0 + p - t[0]) ** 2),  # written for one row
        lambda p, t: np.sqrt(np.mean((p - t) ** 2)),
        lambda p, t: np.mean((p - t) ** 2) + ranking(p, t),
    ],
)
def test_a_loss_that_mixes_rows_trains_if_one_row_gives_a_gradient(loss):
    y, net = Y.copy(), regressor()
    y[0] = net.predict(X[:1])  # but not the first row
    assert (flat(fit(loss, y, net)) != flat(regressor())).any()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("loss", "batch_size", "cause"),
    [
        (lambda p, t: np.sum(cox(p, t)) / np.sum(t[:, 1]), 2, "none of the rows"),
        (correlation, 13, "only one row.*last batch has 1"),
    ],
)
def test_a_batch_that_makes_a_nan_is_named_as_the_cause(loss, batch_size, cause, engine):
    with pytest.raises(nn.NonFiniteError, match=cause) as error:
        fit(loss, SURVIVAL, batch_size=batch_size, epochs=20, engine=engine)
    assert "batch_size" in str(error.value) and "learning rate" not in str(error.value)


def test_an_empty_selection_is_named_as_the_cause():
    with pytest.raises(nn.NonFiniteError, match="none of the rows"):
        fit(lambda p, t: np.mean(cox(p, t)[t[:, 1] > 0]), SURVIVAL, batch_size=2, epochs=20)


def test_a_validation_set_with_no_events_is_named_as_the_cause():
    held_out = X[:4], np.c_[np.arange(4), np.zeros(4)]
    with pytest.raises(nn.NonFiniteError, match="validation set is the cause"):
        fit(cox_by_sorting, SURVIVAL, batch_size=None, validation=held_out)


@pytest.mark.parametrize(
    ("loss", "batch_size"),
    [
        (cox, 13),
        (lambda p, t: (p - t[:, :1])[t[:, 0] > 0] ** 2, 1),
        (lambda p, t: np.mean((p - t[:, :1]) ** 2) ** 2, 1),
        (lambda p, t: (p - t[:, :1]) ** 2 / np.var(0 * t), None),
    ],
)
def test_the_batch_is_not_blamed_where_more_rows_would_not_help(loss, batch_size):
    with pytest.raises(nn.NonFiniteError, match="lower the learning rate"):
        fit(loss, SURVIVAL, batch_size=batch_size, optimizer=nn.SGD(1e6), epochs=20)
