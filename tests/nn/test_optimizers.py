"""Each rule against a plain NumPy transcription of it, on the textbook's closed-form gradients."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ENGINES, ROOT, flat, table

import nn
from nn import textbook

X, Y = table(12, 2, 2)
SHAPES = [(2, 3), (3,), (3, 2), (2,)]

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def fresh():
    return nn.MLP([2, 3, 2], init="uniform", seed=1)


def unpack(p):
    parts = np.split(p, np.cumsum([np.prod(shape) for shape in SHAPES]))
    return [part.reshape(shape) for part, shape in zip(parts, SHAPES)]


def residuals(p):
    return (textbook.forward(X, *unpack(p))[1] - Y).ravel()


def error(p):
    return np.sum(residuals(p) ** 2) / 2 / len(X)


def gradient(p, rows=range(12)):
    total = 0
    for k in rows:
        b, y_hat = textbook.forward(X[k], *unpack(p))
        g = textbook.output_signal(y_hat, Y[k])
        change = textbook.updates(X[k], b, g, textbook.hidden_signal(b, unpack(p)[2], g), 1.0)
        total -= np.concatenate([change.v.ravel(), change.gamma, change.w.ravel(), change.theta])
    return total / len(rows)


def batches(size, epochs):
    return [range(i, min(i + size, 12)) for _ in range(epochs) for i in range(0, 12, size)]


def check(optimizer, expected, engine, epochs, **options):
    """Train in two calls, so that the optimiser must also carry its state from one to the next."""
    net, histories = fresh(), []
    for part in (epochs // 2, epochs - epochs // 2):
        histories.append(
            nn.fit(
                net, X, Y, optimizer=optimizer, epochs=part, shuffle=False, engine=engine, **options
            )
        )
    assert histories[1].engine == engine
    assert_allclose(flat(net), expected, rtol=0, atol=1e-9)
    return histories[0].learning_rate + histories[1].learning_rate


@pytest.mark.parametrize("size", [1, 5, 12])
def test_sgd_with_a_rate_for_each_layer(engine, size):
    p, rates = flat(fresh()), np.repeat([0.7, 0.2], [9, 8])
    for rows in batches(size, 6):
        p = p - rates * gradient(p, rows)
    check(nn.SGD([0.7, 0.2]), p, engine, 6, batch_size=size)


@pytest.mark.parametrize("dampen", [True, False])
def test_momentum(engine, dampen):
    p, change = flat(fresh()), 0
    for rows in batches(5, 6):
        change = 0.95 * change - (0.05 if dampen else 1) * 0.5 * gradient(p, rows)
        p = p + change
    check(nn.Momentum(0.5, dampen=dampen), p, engine, 6, batch_size=5)


@pytest.mark.parametrize(
    ("momentum", "undo", "size"), [(0, True, 12), (0.6, True, 4), (0, False, 12)]
)
def test_adaptive_rate(engine, momentum, undo, size):
    p, change, lr, rates, fired = flat(fresh()), 0, 30.0, [], set()
    for _ in range(40):
        rates.append(lr)
        kept = p
        for rows in batches(size, 1):
            change = momentum * change - (1 - momentum) * lr * gradient(p, rows)
            p = p + change
        ratio = error(p) / error(kept)
        factor = 1.05 if ratio < 1 else 0.7 if ratio > 1.04 else 1
        lr *= factor
        fired.add(factor)
        if factor == 0.7 and undo:
            p, change = kept, 0
    assert fired == {1.05, 0.7, 1}
    optimizer = nn.AdaptiveRate(30.0, momentum, undo)
    assert_allclose(check(optimizer, p, engine, 40, batch_size=size), rates)


def test_the_adaptive_rate_recovers_from_an_epoch_that_overflows(engine):
    net, optimizer = nn.MLP([2, 2], output="linear", seed=0), nn.AdaptiveRate(1e30)
    history = nn.fit(net, X, Y, optimizer=optimizer, epochs=260, engine=engine, seed=0)
    assert history.loss[-1] < 0.2
    assert np.isfinite(history.loss).all()


def test_adam(engine):
    p, m, v = flat(fresh()), 0, 0
    for t, rows in enumerate(batches(5, 8), 1):
        g = gradient(p, rows)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        p = p - 0.05 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    check(nn.Adam(0.05), p, engine, 8, batch_size=5)


def test_rprop(engine):
    p = flat(fresh())
    step, last, moved, flips = np.full(17, 0.1), np.zeros(17), np.zeros(17), 0
    for _ in range(20):
        g = gradient(p)
        for i in range(17):
            if g[i] * last[i] < 0:
                step[i], g[i], flips = max(step[i] * 0.5, 1e-6), 0, flips + 1
                p[i] -= moved[i]
            else:
                step[i] = min(step[i] * 1.2, 50) if g[i] * last[i] > 0 else step[i]
                moved[i] = -np.sign(g[i]) * step[i]
                p[i] += moved[i]
        last = g
    assert flips
    check(nn.Rprop(), p, engine, 20)


def test_levenberg_marquardt(engine):
    p, mu, rejected = flat(fresh()), 1e-3, 0

    def complex_residuals(p):
        v, gamma, w, theta = unpack(p)
        return (1 / (1 + np.exp(theta - 1 / (1 + np.exp(gamma - X @ v)) @ w)) - Y).ravel()

    for _ in range(6):
        J = np.array([complex_residuals(p + 1e-30j * unit).imag * 1e30 for unit in np.eye(17)]).T
        while error(
            trial := p - np.linalg.solve(J.T @ J + mu * np.eye(17), J.T @ residuals(p))
        ) >= error(p):
            mu, rejected = mu * 10, rejected + 1
        p, mu = trial, mu / 10
    assert rejected
    check(nn.LevenbergMarquardt(), p, engine, 6)


def test_lbfgs(engine):
    from scipy.optimize import minimize

    expected = minimize(
        error, flat(fresh()), jac=gradient, method="L-BFGS-B", options={"maxiter": 10}
    )
    net = fresh()
    history = nn.fit(net, X, Y, optimizer=nn.LBFGS(), epochs=10, engine=engine)
    assert (history.engine, len(history.loss)) == (engine, 10)
    assert_allclose(flat(net), expected.x, atol=1e-9)


@pytest.mark.parametrize("rule", [nn.LBFGS, nn.LevenbergMarquardt])
@pytest.mark.parametrize("penalty", [nn.L2(3.0), nn.Tradeoff(0.8)])
def test_whole_set_methods_reach_weighted_ridge_regression(engine, rule, penalty):
    weights, A = np.arange(1, 13) / 6.5, np.column_stack([X, -np.ones(12)])
    ridge = [3, 3, 0] if isinstance(penalty, nn.L2) else [12 * 2 * 0.2 / 0.8] * 3
    exact = np.linalg.solve(A.T * weights @ A + np.diag(ridge), A.T * weights @ Y)
    net, epochs = nn.MLP([2, 2], output="linear", seed=0), 50 if rule is nn.LBFGS else 3
    options = {"penalty": penalty, "sample_weight": 7 * weights, "engine": engine}
    history = nn.fit(net, X, Y, optimizer=rule(), epochs=epochs, **options)
    assert_allclose(flat(net), exact.ravel(), atol=1e-6)
    assert (len(history.loss), history.stop_reason) == (epochs, "epochs")


def test_a_users_own_optimiser(engine):
    class RMSProp(nn.Optimizer):
        def start(self, parameter):
            return (np.zeros_like(parameter),)

        def update(self, parameter, gradient, state, lr):
            square = 0.9 * state[0] + 0.1 * gradient**2
            return parameter - lr * gradient / np.sqrt(square + 1e-8), (square,)

    p, square = flat(fresh()), 0
    for rows in batches(4, 4):
        square = 0.9 * square + 0.1 * gradient(p, rows) ** 2
        p = p - 0.01 * gradient(p, rows) / np.sqrt(square + 1e-8)
    check(RMSProp(0.01), p, engine, 4, batch_size=4)


def test_levenberg_marquardt_solves_the_worked_regression(engine):
    X, Y, X_test, Y_test = runpy.run_path(str(ROOT / "examples/backprop.py"))["regression_data"]()
    errors = []
    for seed in range(7):
        net = nn.MLP([2, 5, 1], "tansig", "linear", seed=seed)
        nn.fit(net, X, Y, optimizer=nn.LevenbergMarquardt(), epochs=300, engine=engine)
        errors.append(np.mean((net.predict(X_test) - Y_test) ** 2))
    assert np.median(errors) <= 1e-3
