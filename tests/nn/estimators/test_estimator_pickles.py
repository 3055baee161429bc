"""Estimators that an earlier release pickled open whole.

The fixture holds `fitted()`, as version 0.1.0 (commit daac814) computed it with scikit-learn 1.9.
It was made by running this file, and must not be made again with later code:

    PYTHONPATH=<a checkout of 0.1.0> python tests/nn/estimators/test_estimator_pickles.py
"""

import gzip
import io
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.exceptions import InconsistentVersionWarning

import nn

FIXTURE = Path(__file__).parents[2] / "fixtures" / "estimators-0.1.0.pickle.gz"

X = np.c_[np.linspace(-2, 2, 40), np.sin(np.arange(40.0) ** 2)]
FRAME = pd.DataFrame(X, columns=["a", "b"])
Y, SKEWED = 50 + 10 * X[:, 0] + X[:, 1], np.exp(2 * X[:, 0])
LABELS = np.array(["low", "middle", "high"])[np.digitize(X[:, 0], [-0.7, 0.7])]


def squared(p, t):
    return (p - t) ** 2


def bounded_below(p, t):
    return (p - t) ** 2 + 0 * np.log(p + 100)  # undefined far below zero


class Squared(nn.Module):
    def forward(self, p, t):
        return (p - t) ** 2


STOPPING = {"early_stopping": True, "validation_fraction": 0.25, "n_iter_no_change": 50}
CASES = {
    "adam": (nn.MLPRegressor, {}, X, Y),
    "lbfgs": (nn.MLPRegressor, {"solver": "lbfgs"}, X, Y),
    "lm": (nn.MLPRegressor, {"solver": "lm"}, X, Y),
    "rprop": (nn.MLPRegressor, {"solver": "rprop"}, X, Y),
    "own solver": (nn.MLPRegressor, {"solver": nn.AdaptiveRate(0.05)}, X, Y),
    "early stopping": (nn.MLPRegressor, STOPPING, X, Y),
    "frames": (nn.MLPRegressor, {}, FRAME, pd.DataFrame({"y": Y, "z": X[:, 1]})),
    "huber": (nn.MLPRegressor, {"loss": "huber"}, X, SKEWED),
    "poisson": (nn.MLPRegressor, {"loss": "poisson"}, X, SKEWED),
    "settings": (nn.MLPRegressor, {"loss": nn.huber(delta=2)}, X, Y),
    "no settings": (nn.MLPRegressor, {"loss": nn.huber()}, X, Y),
    "function": (nn.MLPRegressor, {"loss": squared}, X, SKEWED),
    "positive function": (nn.MLPRegressor, {"loss": bounded_below}, X, Y),
    "module": (nn.MLPRegressor, {"loss": Squared()}, X, Y),
    "classes, adam": (nn.MLPClassifier, {}, X, LABELS),
    "classes, lbfgs": (nn.MLPClassifier, {"solver": "lbfgs"}, X, Y > 50),
    "classes, early stopping": (nn.MLPClassifier, STOPPING, X, LABELS),
    "classes, frame": (nn.MLPClassifier, {"loss": "log_loss"}, FRAME, LABELS),
    "classes, focal": (nn.MLPClassifier, {"loss": "focal"}, X, LABELS),
    "several labels": (nn.MLPClassifier, {}, X, 1 * (X > 0)),
}


def answers(model, x, y):
    outputs = model.predict_proba(x) if is_classifier(model) else model.predict(x)
    first = model.encode(x[:1], y[:1])
    signals = nn.signals(model.network_, *first, loss=model.loss_function_)
    return [outputs, model.score(x, y), *model.coefs_, signals.g]


def fitted():
    saved = {}
    for name, (kind, settings, x, y) in CASES.items():
        model = kind(4, max_iter=150, random_state=0, **settings).fit(x, y)
        saved[name] = model, model.predict(x), answers(model, x, y)
    return saved | {"not fitted": nn.MLPRegressor(4, random_state=0)}


class Unpickler(pickle.Unpickler):
    def find_class(self, module, name):  # the losses above were in __main__
        return globals()[name] if module == "__main__" else super().find_class(module, name)


def load(name):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return Unpickler(io.BytesIO(gzip.decompress(FIXTURE.read_bytes()))).load()[name]


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_same_answers(name):
    (model, predictions, expected), (*_, x, y) = load(name), CASES[name]
    for each in model, pickle.loads(pickle.dumps(model)):
        assert each.predict(x).ravel().tolist() == pytest.approx(predictions.ravel().tolist())
        for ours, theirs in zip(answers(each, x, y), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_it_goes_on_from_where_it_was(name, method):
    (model, *_), (*_, x, y) = load(name), CASES[name]
    score, optimizer, weight = model.score(x, y), model.optimizer_, model.coefs_[0]
    model.set_params(warm_start=True, max_iter=3)
    if method == "partial_fit":
        model.set_params(early_stopping=False)
    getattr(model, method)(x, y)
    assert model.score(x, y) > score - 0.03
    assert model.optimizer_ is optimizer and not np.array_equal(model.coefs_[0], weight)


@pytest.mark.parametrize("name", CASES)
def test_it_can_be_shown(name):
    (model, *_), (*_, x, y) = load(name), CASES[name]
    assert nn.explain(model, x[:1], y[:1]).agrees
    assert "<svg" in nn.draw(model, x[:1], y[:1])._repr_svg_()


def test_it_still_refuses_reordered_columns():
    with pytest.raises(ValueError, match="order"):
        load("frames")[0].predict(FRAME[["b", "a"]])


def test_a_new_fit_owes_nothing_to_the_old_one():
    new = nn.MLPRegressor(4, loss=squared, max_iter=150, random_state=0).fit(X, SKEWED)
    for old in load("function")[0], load("not fitted").set_params(loss=squared, max_iter=150):
        np.testing.assert_array_equal(old.fit(X, SKEWED).predict(X), new.predict(X))


if __name__ == "__main__":
    FIXTURE.write_bytes(gzip.compress(pickle.dumps(fitted()), mtime=0))
