"""The estimators as scikit-learn estimators: conformance, searches and default accuracy."""

import copy
import itertools
import pickle

import joblib
import numpy as np
import pytest
from sklearn import datasets
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)
from support import XOR

import nn

BOTH = [nn.MLPClassifier, nn.MLPRegressor]
DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)
WINE = datasets.load_wine(return_X_y=True)


@pytest.mark.parametrize("kind", BOTH)
def test_scikit_learns_own_checks(kind):
    check_estimator(kind(), on_skip=None)
    check_dataframe_column_names_consistency(kind.__name__, kind(max_iter=5))


@pytest.mark.parametrize(
    ("kind", "data", "least"),
    [
        (nn.MLPClassifier, datasets.load_digits(return_X_y=True), 0.975),
        (nn.MLPClassifier, datasets.load_breast_cancer(return_X_y=True), 0.97),
        (nn.MLPClassifier, WINE, 0.97),
        (nn.MLPRegressor, DIABETES, 0.47),
    ],
    ids=["digits", "breast cancer", "wine", "diabetes"],
)
def test_defaults_on_unscaled_data(kind, data, least):
    folds = (KFold if kind is nn.MLPRegressor else StratifiedKFold)(5, shuffle=True, random_state=0)
    scores = [cross_val_score(kind(random_state=seed), *data, cv=folds) for seed in range(3)]
    assert np.mean(scores) >= least


@pytest.mark.parametrize("kind", BOTH)
def test_xor_on_every_seed(kind):
    X, y = XOR[0], XOR[1].ravel()
    for seed in range(10):
        np.testing.assert_allclose(kind(random_state=seed).fit(X, y).predict(X), y, atol=0.1)


@pytest.mark.parametrize("kind", BOTH)
def test_a_truth_table_is_not_mistaken_for_noise(kind):
    X = np.array(list(itertools.product([0, 1], repeat=5)))
    parity = X.sum(axis=1) % 2
    assert kind(random_state=0).fit(X, parity).score(X, parity) > 0.98


def test_the_automatic_penalty_follows_the_noise():
    X, y = datasets.make_friedman1(300, random_state=0)
    noise = np.random.default_rng(0).normal(0, 5, len(y))
    clean, noisy = (nn.MLPRegressor(random_state=0).fit(X, target) for target in (y, y + noise))
    assert noisy.alpha_ > 5 * clean.alpha_
    fresh = datasets.make_friedman1(1000, random_state=1)
    unpenalised = nn.MLPRegressor(alpha=0, random_state=0).fit(X, y + noise)
    assert clean.score(*fresh) > 0.95 and noisy.score(*fresh) > unpenalised.score(*fresh) + 0.2
    assert clean.history_.engine == "compiled"


@pytest.mark.parametrize("loss", ["squared_error", "huber", lambda p, t: np.abs(p - t)])
def test_the_units_of_the_target_do_not_matter(loss):
    X, y = DIABETES
    model = nn.MLPRegressor(loss=loss, max_iter=20, random_state=0)
    scores = [model.fit(X, y * unit).score(X, y * unit) for unit in (1, 1e-4, 1e4)]
    np.testing.assert_allclose(scores, scores[0], atol=1e-6)


def searched(**options):
    grid = {"alpha": [0.1, 1e4], "hidden_layer_sizes": nn.hidden_sizes(13, 3)[:2]}
    model = nn.MLPClassifier(max_iter=30, random_state=0)
    search = GridSearchCV(model, grid, cv=2, error_score="raise", **options).fit(*WINE)
    assert search.best_params_["alpha"] == 0.1
    return search.cv_results_["mean_test_score"]


def test_a_grid_search_on_every_core():
    np.testing.assert_allclose(searched(n_jobs=-1), searched())


def test_a_grid_search_on_a_dask_cluster(tmp_path):
    from dask.distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    size = {"n_workers": 2, "threads_per_worker": 1, "local_directory": str(tmp_path)}
    with LocalCluster(**loopback, **size) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            scores = searched(n_jobs=-1)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) > 0
    np.testing.assert_allclose(scores, searched())


@pytest.mark.parametrize(
    "model", [nn.MLPClassifier(max_iter=3), nn.MLPRegressor(max_iter=3, loss=nn.huber(delta=2))]
)
@pytest.mark.filterwarnings("ignore:By its own loss")
def test_copies_predict_and_train_on_alike(model, tmp_path):
    model.fit(*WINE)
    twins = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    model.partial_fit(*WINE)
    for twin in twins:
        np.testing.assert_array_equal(twin.partial_fit(*WINE).coefs_[0], model.coefs_[0])
        np.testing.assert_array_equal(twin.predict(WINE[0]), model.predict(WINE[0]))
    with pytest.raises(TypeError, match="scaling"):
        nn.save(model, tmp_path / "model.safetensors")
