"""At a repeated eigenvalue or singular value, a gradient is right or NaN."""

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose, assert_array_equal

import tinygraph as tg

rng = np.random.default_rng(0)
G, TURN = rng.normal(size=(3, 3)), la.qr(rng.normal(size=(3, 3))).Q
EYE, PAIR = np.eye(3), np.diag([1.0, 1, 2])
TURNED = TURN @ PAIR @ TURN.T
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def by_eigh(f, a):
    w, v = la.eigh((a + a.mT) / 2)
    return (v * f(w)[..., None, :]) @ v.mT


def by_svd(f, a):
    u, s, vh = la.svd(a, full_matrices=False)
    return (u * f(s)[..., None, :]) @ vh


def differences(f, a):
    steps = 1e-5 * np.eye(a.size).reshape(-1, *a.shape)
    return np.reshape([(f(a + step) - f(a - step)) / 2e-5 for step in steps], a.shape)


def assert_right_or_nan(f, a, dtype):
    right, a = differences(f, a), a.astype(dtype)
    direction = np.triu(np.ones(a.shape), 1)
    along = tg.jvp(f, (a,), (direction,))[1]
    for found, expected in [(tg.grad(f)(a), right), (along, np.sum(right * direction))]:
        assert_allclose(found, np.where(np.isnan(found), np.nan, expected), atol=1e-3)


@both_dtypes
@pytest.mark.parametrize("rebuild", [by_eigh, by_svd])
@pytest.mark.parametrize("f", [np.log, np.sqrt, np.exp, lambda w: w - 1, lambda w: (w - 1) ** 2])
@pytest.mark.parametrize(
    ("a", "weights"),
    [
        *[(a, G) for a in (EYE, PAIR, TURNED, TURN @ TURN.T, np.stack([EYE, G @ G.T + EYE]))],
        (EYE, np.ones((3, 3))),
        (EYE, np.diag([1, 2, 3])),
    ],
)
def test_a_function_of_a_matrix(rebuild, f, a, weights, dtype):
    assert_right_or_nan(lambda a: np.sum(rebuild(f, a) * weights.astype(a.dtype)), a, dtype)


@both_dtypes
@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: by_eigh(np.sqrt, a)[0, 1], EYE),
        (lambda a: by_eigh(np.exp, a)[0, 1], 0 * EYE),
        (lambda a: np.sum(by_eigh(np.sin, a) * G), 0 * EYE),
        (lambda a: np.sum(by_eigh(np.exp, a) * G), np.outer(G[0], G[0])),
        (lambda a: np.sum(by_svd(np.sin, a) * G), np.outer(G[0], G[1])),
        (lambda a: np.sum(by_svd(np.sin, a) * G[:2]), np.outer(G[0, :2], G[1])),
    ],
)
def test_zero_values_and_single_entries(f, a, dtype):
    assert_right_or_nan(f, a, dtype)


def test_one_vector_of_a_repeated_value_has_no_gradient():
    assert np.isnan(tg.grad(lambda a: la.eigh(a)[1][:, 0] @ G[0])(PAIR)[1, 0])


def test_a_hessian_is_right_or_nan():
    found = tg.hessian(lambda a: np.sum(la.eigvalsh(a) ** 2))(np.eye(2))[1, 0, 1, 0]
    assert np.isnan(found) or found == 4
    assert_array_equal(tg.hessian(lambda a: np.sum(la.eigvalsh(a)))(np.eye(2)), 0)


def subspace(v):
    return np.sum(v[:, :2] @ v[:, :2].T * G)


def values_and_top_vector(a):
    w, v = la.eigh(a)
    return np.sum(np.log(w)) + (v[:, 2] @ G[0]) ** 2


@both_dtypes
@pytest.mark.parametrize("a", [PAIR, TURNED])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.sum(np.log(la.eigh(a)[0])),
        lambda a: np.sum(la.svd(a)[1] ** 3),
        lambda a: subspace(la.eigh(a)[1]),
        lambda a: subspace(la.eigh(a - EYE.astype(a.dtype))[1]),
        lambda a: subspace(la.svd(a)[0][:, ::-1]),
        lambda a: np.sum(by_svd(np.ones_like, a) * G),
        lambda a: np.sum(by_eigh(lambda w: tg.relu(w - 1.5), a) * G),
        lambda a: np.trace(by_eigh(np.exp, a)),
        lambda a: np.sum(by_eigh(np.log, np.stack([0 * a + EYE, a + np.diag([0, 3, 0])]))[1] * G),
        values_and_top_vector,
    ],
)
def test_what_is_well_defined_is_right(f, a, dtype):
    assert_allclose(tg.grad(f)(a.astype(dtype)), differences(f, a), atol=1e-3, equal_nan=False)


@both_dtypes
@pytest.mark.parametrize("seed", range(10))
def test_whitening_fewer_rows_than_columns(seed, dtype):
    x, weights = np.random.default_rng(seed).normal(size=(2, 4, 8))

    def f(x):
        inverse_root = by_eigh(lambda w: w**-0.5, x.T @ x + 0.1 * np.eye(8, dtype=x.dtype))
        return np.sum(weights.astype(x.dtype) * (x @ inverse_root))

    assert_allclose(tg.grad(f)(x.astype(dtype)), differences(f, x), atol=2e-3, equal_nan=False)


@pytest.mark.parametrize("gap", 10.0 ** np.arange(-15, -6))
def test_values_that_are_nearly_equal(gap):
    a = np.diag([1, 1 + gap, 2])
    assert_right_or_nan(lambda a: np.sum(by_eigh(np.exp, a) * G), a, np.float64)


def test_the_hessian_of_a_tied_subspace():
    def f(a):
        u = la.svd(a)[0][:, 1:]
        return np.sum((u @ u.T) ** 3)

    assert tg.gradcheck(f, np.diag([1.0, 1, 2]), order=2, atol=1e-6)
