"""Compiling is only an optimisation: the same seed gives the same results, to rounding."""

import contextlib
import copy
import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ENGINES, XOR, assert_slope, flat, table

import nn
import tinygraph as tg

pytestmark = pytest.mark.filterwarnings("error")


def train_both(net, X, Y, make_options, tolerance=1e-9, second="compiled", expected="compiled"):
    runs = []
    for engine in ("eager", second):
        twin = copy.deepcopy(net)
        history = nn.fit(twin, X, Y, **{"epochs": 3, "seed": 0, **make_options()}, engine=engine)
        runs.append((twin, history))
    (a, first), (b, other) = runs
    assert (first.engine, other.engine) == ("eager", expected)
    assert np.abs(flat(a) - flat(net)).max() > 0
    assert_allclose(flat(b), flat(a), rtol=tolerance, atol=tolerance)
    assert_allclose(other.loss, first.loss, rtol=tolerance, atol=tolerance)
    assert_allclose(other.validation_loss, first.validation_loss, rtol=tolerance, atol=tolerance)
    assert other.stop_reason == first.stop_reason
    assert flat(b).dtype == flat(net).dtype


def swish(z):
    return z * tg.sigmoid(1.5 * z)


@tg.primitive
def softsign(x):
    return x / (1 + np.abs(x)), lambda g, y: g * (1 - np.abs(y)) ** 2


HIDDEN = ["sigmoid", "tanh", "tansig", "relu", "softplus", "gaussian", "linear", swish, softsign]
ENDS = [
    *((output, "cross_entropy") for output in ("sigmoid", "softmax")),
    *((output, "focal") for output in ("sigmoid", "softmax")),
    *(("linear", loss) for loss in ("lmls", "huber", "log_cosh", "absolute_error", "pinball")),
    ("sigmoid", "squared_error"),
    ("softmax", "squared_error"),
    ("softplus", "poisson"),
    ("linear", nn.tao(scale=0.3)),
    ("linear", lambda p, t: np.sqrt(2) * (p - t) ** 2 / (1 + np.sum(t > 0.5))),  # promotes float32
    ("linear", lambda p, t: np.maximum(0.9 * (t - p), -0.1 * (t - p))),
    ("tanh", lambda p, t: np.linalg.norm(p - t, axis=1) + np.clip(p[:, -1], 0, 0.5) ** 3),
    ("sigmoid", lambda p, t, net_input: (p - t) ** 2 + 0.01 * np.logaddexp(net_input, 1)),
]
RULES = [nn.SGD, nn.Momentum, nn.AdaptiveRate, nn.Adam]
PENALTIES = [None, nn.L2(0.3), nn.Tradeoff(0.99), lambda net: np.abs(net.weights()[0]).mean()]


def check_random_setup(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    output, loss = ENDS[seed % len(ENDS)]
    sizes = [pick([1, 2, 3, 7, 8, 13, 16, 33]) for _ in range(rng.integers(2, 6))]
    sizes[-1] += output == "softmax"
    dtype, rule = pick([np.float64, np.float64, np.float32]), pick(RULES)
    if dtype is np.float32 and rule in (nn.Adam, nn.AdaptiveRate):
        rule = nn.Momentum  # those two turn a rounding error into a whole step
    hidden = [pick(HIDDEN) for _ in sizes[2:]]
    net = nn.MLP(sizes, hidden, output, seed=seed, dtype=dtype)
    if len(sizes) > 2:
        pick(net.parameters()).requires_grad = bool(rng.integers(2))
    rows = pick([5, 16, 23, 40])
    options = {
        "loss": loss,
        "batch_size": pick([1, 1, 2, 7, 16, None]),
        "penalty": pick(PENALTIES),
        "sample_weight": pick([None, rng.uniform(0.1, 2, rows)]),
        "validation": pick([None, None, 0.3]),
        "shuffle": pick([True, True, False]),
    }
    lr = pick([0.01, [0.02 / (i + 1) for i in range(len(sizes) - 1)]])
    X, Y = table(rows, sizes[0], sizes[-1], seed)
    tolerance = 1e-8 if dtype is np.float64 else 2e-4
    train_both(net, X, Y, lambda: {"optimizer": rule(lr), **options}, tolerance)
    if dtype is np.float64:
        check_step_against_differences(net, X, Y, options, rng)


def check_step_against_differences(net, X, Y, options, rng):
    """One whole-set step at rate 1 is minus the gradient of the loss that `history` reports."""
    options = {**options, "batch_size": None, "epochs": 1, "seed": 0, "optimizer": nn.SGD(1.0)}
    for p in net.parameters():
        p.data += rng.normal(0, 0.01, p.shape)  # off the kinks at zero thresholds
    directions = [rng.normal(size=p.shape) * p.requires_grad for p in net.parameters()]

    def stepped(distance):
        twin = copy.deepcopy(net)
        for p, direction in zip(twin.parameters(), directions):
            p.data += distance * direction
        return twin, nn.fit(twin, X, Y, **options).loss[0]

    gradient = flat(net) - flat(stepped(0)[0])
    assert_slope(lambda t: stepped(t)[1], gradient @ np.concatenate(directions, axis=None))


@pytest.mark.parametrize("seed", range(64))
def test_random_networks_losses_and_batch_sizes(seed):
    check_random_setup(seed)


# Each gives a factor for a loss. It is made from a generator of its own, and the first weight.
EFFECTS = [
    lambda rng, w: lambda p, t: rng.random(p.shape) > 0.1,
    lambda rng, w: lambda p, t: 1 if rng.random() < 0.5 else 0.5,
    lambda rng, w: lambda p, t, calls=itertools.count(): 0.5 ** (next(calls) // 4),  # noqa: B008
    lambda rng, w: lambda p, t, seen=[]: seen.append(p.data) or 1 / (1 + len(seen) // 4),
    lambda rng, w: lambda p, t, live=w.data.T: 1 + np.tanh(live.sum()) / 2,
]
PURE = [
    lambda rng, w: lambda p, t: np.cumsum(t > 0.5, axis=1),
    lambda rng, w: lambda p, t: np.cumsum(p > t, axis=0) / len(p),
    lambda rng, w: lambda p, t: np.vecdot(t > 0.3, t < 0.7)[:, None],
    lambda rng, w: lambda p, t: np.tril(t > 0.2, 1).sum(axis=1, keepdims=True),
    lambda rng, w: lambda p, t: np.pad(t > 0.5, 1, constant_values=2).sum() / t.size,
    lambda rng, w: lambda p, t: 1 + np.sum(t > 0.5, axis=1, keepdims=True) // 2 % 3,
    lambda rng, w: lambda p, t: 1 + ((t > 0.5) + (p > 0.5)) - (t > 0.7) * 1,
    lambda rng, w: lambda p, t: 1 + (t > 0.5) @ (t > 0.5).T @ (t < 0.5),
    lambda rng, w: lambda p, t, start=w.detach(): 1 + np.sum((w - start) ** 2),  # noqa: B008
    lambda rng, w: lambda p, t, start=w.data.copy(): 1 + np.sum((w.data - start) ** 2),  # noqa: B008
    lambda rng, w: lambda p, t: 1 + np.tanh(w.T[0].detach().sum()) / 2,
    lambda rng, w: lambda p, t, kept={}: kept.update(p=p) or 1,
    lambda rng, w: lambda p, t: 0.5 + np.random.default_rng(0).random(p.shape),
]


@pytest.mark.parametrize("seed", range(48))
def test_random_mixtures_of_effects_booleans_integers_and_aliasing(seed, monkeypatch):
    monkeypatch.setattr("nn.training.engines._compiling_pays", lambda *_: True)
    rng = np.random.default_rng(seed)
    makers = [PURE[seed % len(PURE)], *rng.choice(PURE, 2), *rng.choice(EFFECTS, seed % 2)]
    width, dtype = int(rng.choice([2, 3, 8])), [np.float64, np.float32][seed % 3 == 0]
    is_tied, data = rng.random() < 0.5, table(11, width, width, seed)
    options = {"batch_size": [1, 4, None][rng.integers(3)], "validation": [None, 0.3][seed % 5 < 2]}

    def train(engine):
        net = nn.MLP([width] * 3, seed=seed, dtype=dtype)
        weight, noise = net.layers[0].weight, np.random.default_rng(seed)
        if is_tied:
            net.layers[1].weight = weight
        factors = [make(noise, weight) for make in makers]

        def loss(p, t):
            return (p - t) ** 2 * sum(factor(p, t) for factor in factors)

        history = nn.fit(net, *data, loss=loss, epochs=3, seed=0, engine=engine, **options)
        return [*flat(net), *history.loss, *history.validation_loss, noise.random()], history.engine

    with pytest.warns(match="runs eagerly") if seed % 2 else contextlib.nullcontext():
        found, engine = train("auto")
    assert engine == ("eager" if seed % 2 else "compiled")
    tolerance = 1e-9 if dtype is np.float64 else 2e-4
    assert_allclose(found, train("eager")[0], tolerance, tolerance)


@pytest.mark.parametrize("rule", [nn.SGD, nn.Momentum])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_network_large_enough_for_blas(rule, dtype):
    net, (X, Y) = nn.MLP([300, 220, 301, 3], seed=0, dtype=dtype), table(150, 300, 3)
    tolerance = 1e-9 if dtype is np.float64 else 1e-4
    train_both(net, X, Y, lambda: {"optimizer": rule(0.1), "batch_size": 70}, tolerance)


@pytest.mark.parametrize("rule", [nn.SGD, nn.Momentum])
@pytest.mark.parametrize("penalty", [None, nn.L2(1.0)])
def test_updates_that_are_fused_into_their_products(rule, penalty):
    net, options = nn.MLP([50, 50, 37, 3], seed=0), {"batch_size": 16, "penalty": penalty}
    train_both(net, *table(41, 50, 3), lambda: {"optimizer": rule(0.5), **options})


def test_a_loss_with_second_derivatives():
    def objective(net, x, y):
        slope = tg.grad(lambda x: np.sum(net(x)))
        return (tg.grad(lambda x: np.sum(slope(x)))(x) + net(x) - y) ** 2

    net = nn.MLP([1, 6, 1], "tanh", "linear", init="uniform", seed=0)
    options = {"objective": objective, "batch_size": 4, "optimizer": nn.SGD(0.01)}
    train_both(net, *table(10, 1, 1), options.copy)


@pytest.mark.parametrize("rule", [nn.SGD, nn.Rprop, nn.LBFGS])
def test_masked_nan_targets(rule):
    X, Y = table(30, 3, 2)
    Y[[4, 17], [0, 1]] = np.nan

    def masked(p, t):
        return np.where(np.isnan(t), 0, (p - t) ** 2)

    train_both(nn.MLP([3, 4, 2], seed=0), X, Y, lambda: {"loss": masked, "optimizer": rule()})


def test_tol_stops_both_at_the_same_epoch():
    net = nn.MLP([2, 4, 1], seed=0)
    train_both(net, *XOR, lambda: {"optimizer": nn.SGD(3.0), "epochs": 5000, "tol": 0.01}, 1e-7)


def test_what_a_callback_changes_is_seen():
    def options():
        settings, optimizer = {"power": 2, "scale": 0.3}, nn.Momentum(0.5)

        def callback(net, history):
            optimizer.lr *= 0.9
            settings["scale"] += 0.1
            settings["power"] = 2 if len(history.loss) < 3 else 4
            net.layers[0].weight.requires_grad = len(history.loss) != 2
            net.layers[1].threshold.data += 0.01

        def loss(p, t):
            return settings["scale"] * (p - t) ** settings["power"]

        return {"loss": loss, "optimizer": optimizer, "callbacks": [callback], "epochs": 5}

    train_both(nn.MLP([3, 4, 2], seed=0), *table(9, 3, 2), options)


def test_a_later_fit_sees_changed_variables_and_reuses_the_machine_code(monkeypatch):
    from tinygraph.compiler import machine

    def run(scale):
        options = {"loss": lambda p, t: scale * (p - t) ** 2, "optimizer": nn.SGD(scale / 7)}
        train_both(nn.MLP([3, 4, 2], seed=0), *table(9, 3, 2), options.copy)

    run(0.3)
    monkeypatch.setattr(machine, "load", None)
    run(0.7)


class Noisy:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, p, t):
        return (p - t + self.rng.normal(0, 1e-12, t.shape)) ** 2


@tg.primitive
def opaque_square(x):
    x = np.asarray(x)
    return x**2, lambda g, y: g * 2 * x


UNRECORDABLE = {
    "reads a value": lambda p, t: (p - t) ** 2 if p.sum() > 0 else p,
    "reads a value ": lambda p, t: (p - t) ** 2 / (1 + p.mean().item()),
    "non-NumPy function": lambda p, t: opaque_square(p - t),
    "no compiled form": lambda p, t: (np.sort(p) - t) ** 2,
    "random numbers": Noisy(),
}


@pytest.mark.parametrize("reason", UNRECORDABLE)
def test_what_cannot_be_recorded_runs_eagerly_and_says_why_once(reason):
    net, (X, Y) = nn.MLP([3, 4, 2], seed=0), table(200, 3, 2)
    options = {"loss": UNRECORDABLE[reason], "validation": 0.1, "epochs": 4}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        train_both(net, X, Y, options.copy, second="auto", expected="eager")
    assert [reason.strip() in str(warning.message) for warning in said] == [True]
    assert said[0].filename == __file__

    before = flat(net)
    with pytest.raises(RuntimeError, match=reason.strip()):
        nn.fit(net, X, Y, engine="compiled", **options)
    assert np.array_equal(flat(net), before)


class Centred(nn.Module):
    def __init__(self):
        self.layer, self.centre = nn.Dense(3, 2, seed=0), np.zeros(3)

    def forward(self, x):
        self.centre = 0.9 * self.centre + 0.1 * x.data.mean(axis=0)
        return self.layer(x - self.centre)


class Decaying(nn.Optimizer):
    calls = 0

    def update(self, parameter, gradient, state, lr):
        self.calls += 1
        return parameter - lr / self.calls * gradient, state


@pytest.mark.parametrize(("net", "rule"), [(Centred(), nn.SGD), (nn.MLP([3, 2]), Decaying)])
def test_recording_leaves_no_mark_on_objects_that_keep_state(net, rule):
    data = table(200, 3, 2)
    with pytest.warns(match="runs eagerly"):
        train_both(net, *data, lambda: {"optimizer": rule(0.1)}, second="auto", expected="eager")


def test_auto_compiles_a_long_job_and_not_a_tiny_one():
    assert nn.fit(nn.MLP([2, 2, 1]), *XOR, epochs=3).engine == "eager"
    assert nn.fit(nn.MLP([2, 2, 1]), *XOR, epochs=1000).engine == "compiled"


def test_orders_drawn_ahead_on_a_thread_are_the_same(monkeypatch):
    monkeypatch.setattr("nn.training.orders._ROWS_AT_ONCE", 20)
    train_both(nn.MLP([3, 4, 2], seed=0), *table(9, 3, 2), {"epochs": 11}.copy)


def test_a_callback_may_resize_the_hidden_layer():
    def prune(net, history):
        hidden, output = net.layers
        hidden.weight.data, hidden.threshold.data = (
            hidden.weight.data[:, 1:],
            hidden.threshold.data[1:],
        )
        output.weight.data, output.inputs = output.weight.data[1:], output.inputs - 1

    net, (X, Y) = nn.MLP([3, 6, 2], seed=0), table(9, 3, 2)
    twins = [copy.deepcopy(net) for _ in ENGINES]
    for twin, engine in zip(twins, ENGINES):
        nn.fit(twin, X, Y, epochs=3, seed=0, callbacks=[prune], engine=engine)
    assert_allclose(*map(flat, twins))
