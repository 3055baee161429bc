"""A step with an effect runs eagerly, an ordinary one compiles, and recording leaves no trace."""

import collections
import contextlib
import cProfile
import dataclasses
import enum
import functools
import io
import itertools
import logging
import math
import os
import pstats
import random
import sys
import threading
import time
import types
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from support import flat, table

import nn
import tinygraph as tg

X, Y = table(23, 3, 2)
CALLS = 0
SETTINGS = types.ModuleType("settings_for_effects")


def run(make, engine, seed=0, **options):
    """Train afresh. `make` gives a loss or fit's options, and a function that reads its state."""
    np.random.seed(seed)
    random.seed(seed)
    given, state = make(np.random.default_rng(seed))
    given = given if isinstance(given, dict) else {"loss": given}
    options = {"batch_size": 2, "epochs": 60, "seed": 0, **given, **options}
    net = options.pop("net", None) or nn.MLP([3, 8, 2], seed=0)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        history = nn.fit(net, X, Y, engine=engine, **options)
    draws = np.random.random(), random.random()
    numbers = [*flat(net), *history.loss, *history.validation_loss, *draws]
    return numbers, state(), history.engine, [str(warning.message) for warning in said]


def scaled_by(factor):
    return lambda p, t: factor() * (p - t) ** 2


def nothing():
    return 0


def dropout(rng):
    def activation(z):
        return np.tanh(z) * (rng.random(z.shape) > 0.1)

    return {"net": nn.MLP([3, 8, 2], activation, seed=0), "batch_size": 1}, rng.random


def branch(rng):
    return (lambda p, t: (p - t) ** 2 if rng.random() < 0.5 else np.abs(p - t)), rng.random


def closure_counter(rng):
    calls = 0

    def factor():
        nonlocal calls
        calls += 1
        return 0.5 ** (calls // 200)

    return scaled_by(factor), lambda: calls


def global_counter(rng):
    global CALLS
    CALLS = 0

    def factor():
        global CALLS
        CALLS += 1
        return 0.5 ** (CALLS // 200)

    return scaled_by(factor), lambda: CALLS


def counter_in(make, bump):
    """A case whose count is kept in `make()`, and raised and read by `bump`."""

    def case(rng):
        holder = make()
        return scaled_by(lambda: 0.5 ** (bump(holder) // 200)), lambda: float(bump(holder))

    return case


def bump_item(holder):
    holder[0] += 1
    return holder[0]


def bump_attribute(holder):
    holder.count += 1
    return holder.count


def bump_by_name(holder, name="co" + "unt"):
    setattr(holder, name.lower(), getattr(holder, name.lower()) + 1)
    return vars(holder)[name.lower()]


def bump_imported(holder):
    import settings_for_effects

    return bump_attribute(settings_for_effects)


def counting(holder):
    holder.count = 0
    return holder


@dataclasses.dataclass(slots=True)
class Slotted:
    count: int = 0


def with_default():
    def bump(count=[0]):  # noqa: B006
        return bump_item(count)

    return bump


def cached_holder():
    return functools.lru_cache(4)(lambda: [0])


def drawing(draw):
    return lambda rng: (scaled_by(lambda: 1 + (draw(rng) > 0.9)), rng.random)


class Running(nn.Module):
    def __init__(self):
        self.layer, self.stats, self.seen = nn.Dense(3, 2, seed=0), {"mean": np.zeros(2)}, []

    def forward(self, x):
        return self.note(self.layer(x))


class RunningMean(Running):
    def note(self, h):
        self.stats["mean"] = 0.9 * self.stats["mean"] + 0.1 * h.data.mean(axis=0)
        return h


class Appending(Running):
    def note(self, h):
        self.seen.append(h.detach().sum())
        return h


class Clipping(Running):
    def note(self, h):
        self.layer.weight.data = np.clip(self.layer.weight.data, -0.5, 0.5)
        return h


class Delayed(Running):
    last = 0.0

    def note(self, h):
        result, self.last = h + 0.1 * self.last, h.data.mean()
        return result


def module(cls):
    def case(rng):
        net = cls()
        return {"net": net}, lambda: [*net.stats["mean"], *map(float, net.seen)]

    return case


class NoisyDense(nn.Dense):
    weight = property(lambda self: self.mean * (1 + (np.random.random() > 0.9)), lambda *_: None)


def noisy_weights(rng):
    net = NoisyDense(3, 2)
    net.mean = tg.Tensor(np.ones((3, 2)), requires_grad=True)
    return {"net": net}, nothing


def aliasing(view):
    def case(rng):
        net = nn.MLP([3, 2], seed=0)
        weight = net.layers[0].weight
        live = view(weight.data)
        return {"net": net, "penalty": lambda net: np.sum(weight) * live.sum() ** 2 / 99}, nothing

    return case


def in_the_optimiser(rng):
    class Langevin(nn.Optimizer):
        def update(self, parameter, gradient, state, lr):
            return parameter - lr * gradient * (rng.random() > 0.1), state

    return {"optimizer": Langevin(0.1)}, rng.random


def in_a_backward_closure(rng):
    flaky = tg.primitive(lambda x: (x * 1, lambda g, y: g * (rng.random() > 0.1)))
    return (lambda p, t: flaky(p - t) ** 2), rng.random


def only_on(rows, **options):
    def case(rng):
        def loss(p, t):
            return (p - t) ** 2 * (1 + (len(p) == rows and rng.random() > 0.5))

        return {"loss": loss, **options}, rng.random

    return case


def switched_on_by_a_callback(rng):
    rate = [0]

    def loss(p, t):
        return (p - t) ** 2 * (rng.random() > rate[0] if rate[0] else 1)

    def callback(net, history):
        rate[0] = 0.1 * (len(history.loss) > 2)

    return {"loss": loss, "callbacks": [callback], "batch_size": 1, "epochs": 400}, rng.random


def sharing_the_shuffle(rng):
    return {"loss": scaled_by(lambda: rng.random() > 0.1), "seed": rng}, rng.random


def widest_batch_so_far(rng):
    widest = [0]

    def loss(p, t):
        widest[0] = max(widest[0], len(p))
        return (p - t) ** 2 / widest[0]

    return {"loss": loss, "validation": (X, Y)}, lambda: widest


def printing(rng):
    def loss(p, t):
        print("step")
        return (p - t) ** 2

    return loss, nothing


def logged(rng):
    stream, logger = io.StringIO(), logging.Logger("steps")
    logger.addHandler(logging.StreamHandler(stream))
    return scaled_by(lambda: logger.info("step") or 1), stream.tell


def written(rng):
    stream = io.StringIO()
    return scaled_by(lambda: stream.write(".")), stream.tell


def mocked(rng):
    loss = mock.Mock(wraps=lambda p, t: (p - t) ** 2)
    return (lambda p, t: loss(p, t)), lambda: loss.call_count


def hiding_a_read(rng):
    def loss(p, t):
        with contextlib.suppress(Exception):
            return (p - t) ** 2 * (1 + float(t.mean()))
        return (p - t) ** 2

    return loss, nothing


def mask_for_each_epoch(rng):
    epoch = [0]
    mask = functools.cache(lambda epoch: rng.random(2) > 0.3)
    callbacks = [lambda net, history: bump_item(epoch) and None]
    return {"loss": scaled_by(lambda: mask(epoch[0])), "callbacks": callbacks}, rng.random


def noise_for_each_size(rng):
    noise = functools.cache(lambda rows: rng.random((rows, 1)))
    return (lambda p, t: noise(len(p)) * (p - t) ** 2), rng.random


def reading(optimizer, read):
    def make(rng):
        own = optimizer()
        return {"optimizer": own, "loss": scaled_by(lambda: 1 + read(own))}, nothing

    return make


def mean_moment(adam):
    return np.mean([state[0].sum() for state in adam.state.values()])


FRAME, UNIFORM = pd.DataFrame(X), scipy.stats.uniform()
EFFECTS = {
    "cached by epoch": (mask_for_each_epoch, "random numbers"),
    "cached by size": (noise_for_each_size, "random numbers"),
    "adapted rate": (reading(nn.AdaptiveRate, lambda own: own.lr), "`lr` of AdaptiveRate"),
    "moments": (reading(nn.Adam, mean_moment), "`state` of Adam"),
    "frame": (drawing(lambda rng: 1 / len(FRAME)), "`FRAME`, of type DataFrame"),
    "scipy.sparse": (drawing(lambda rng: 0 * scipy.sparse.random(2, 2, 1).sum()), "random numbers"),
    "frozen distribution": (drawing(lambda rng: UNIFORM.rvs()), "random"),
    "dropout": (dropout, "random numbers from `rng`"),
    "branch": (branch, "random numbers"),
    "np.random": (drawing(lambda rng: np.random.rand()), "random numbers"),
    "np.random by name": (drawing(lambda rng, f="rand": getattr(np.random, f)()), "random numbers"),
    "random": (drawing(lambda rng: random.random()), "random numbers"),
    "scipy.stats": (drawing(lambda rng: scipy.stats.uniform.rvs()), "random numbers"),
    "spawn": (drawing(lambda rng: rng.spawn(1)[0].random()), "spawn"),
    "no seed": (drawing(lambda rng: 0 * np.random.default_rng().random()), "random numbers"),
    "no seed, stdlib": (drawing(lambda rng: 0 * random.Random().random()), "random numbers"),
    "urandom": (drawing(lambda rng: 0 * os.urandom(1)[0]), "random numbers"),
    "clock": (drawing(lambda rng: 0 * time.time()), "`time`"),
    "closure": (closure_counter, "`calls`"),
    "global": (global_counter, "`CALLS`"),
    "list": (counter_in(lambda: [0], bump_item), "`holder`"),
    "Counter": (counter_in(collections.Counter, bump_item), "`holder`"),
    "deque": (counter_in(lambda: collections.deque([0]), bump_item), "`holder`"),
    "array": (counter_in(lambda: np.zeros(1), bump_item), "`holder`"),
    "set": (counter_in(set, lambda seen: seen.add(len(seen)) or len(seen)), "`holder`"),
    "Tensor": (counter_in(lambda: tg.Tensor([0.0]), lambda t: bump_item(t.data)), "`holder`"),
    "namespace": (counter_in(lambda: types.SimpleNamespace(count=0), bump_attribute), "`count`"),
    "slots": (counter_in(Slotted, bump_attribute), "`count`"),
    "class": (counter_in(lambda: type("Kept", (), {"count": 0}), bump_attribute), "`count`"),
    "function": (counter_in(lambda: counting(lambda: 0), bump_attribute), "`count`"),
    "module": (counter_in(lambda: counting(SETTINGS), bump_attribute), "`count`"),
    "import": (counter_in(lambda: counting(SETTINGS) and None, bump_imported), "`count`"),
    "setattr": (counter_in(lambda: types.SimpleNamespace(count=0), bump_by_name), "`count`"),
    "default": (counter_in(with_default, lambda bump: bump()), "changes"),
    "cached": (counter_in(cached_holder, lambda get: bump_item(get())), "changes"),
    "itertools": (counter_in(itertools.count, next), "`holder`"),
    "generator": (counter_in(lambda: (i for i in range(10**6)), next), "`holder`"),
    "thread-local": (counter_in(lambda: counting(threading.local()), bump_attribute), "`holder`"),
    "running mean": (module(RunningMean), "`stats`"),
    "appending": (module(Appending), "`seen`"),
    "clipping": (module(Clipping), "assigns to a parameter"),
    "delayed": (module(Delayed), "`last`"),
    "property": (noisy_weights, "random numbers"),
    "alias": (aliasing(lambda data: data), "`live` shares its memory"),
    "view": (aliasing(lambda data: data.T[0]), "`live` shares its memory"),
    "optimiser": (in_the_optimiser, "random numbers"),
    "backward": (in_a_backward_closure, "random numbers"),
    "last batch": (only_on(1), "random numbers"),
    "validation": (only_on(len(X), validation=(X, Y)), "random numbers"),
    "callback": (switched_on_by_a_callback, "random numbers"),
    "shuffle": (sharing_the_shuffle, "random numbers"),
    "widest": (widest_batch_so_far, "`widest`"),
    "print": (printing, "`print`"),
    "partial": (counter_in(lambda: functools.partial(print, "."), lambda f: f() or 0), "`print`"),
    "logging": (logged, ""),
    "file": (written, "`stream`"),
    "mock": (mocked, ""),
    "swallowed": (hiding_a_read, "reads a value"),
}


@pytest.mark.parametrize("case", EFFECTS)
def test_a_step_with_an_effect_equals_the_eager_engine(case, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, SETTINGS.__name__, SETTINGS)
    monkeypatch.setattr("nn.training.engines._compiling_pays", lambda *_: True)
    make, reason = EFFECTS[case]
    expected, state, _, quiet = run(make, "eager", epochs=20)
    printed = capsys.readouterr()
    found, state_after, engine, said = run(make, "auto", epochs=20)
    assert_allclose(found, expected, 1e-9)
    assert state_after == pytest.approx(state, rel=1e-9)
    assert capsys.readouterr() == printed
    assert (engine, quiet, len(said)) == ("eager", [], 1)
    assert reason in said[0]
    with pytest.raises(RuntimeError, match=reason or "can't be compiled"):
        run(make, "compiled", epochs=5)


@pytest.mark.parametrize("make", [dropout, branch])
def test_no_seed_gets_a_fixed_mask_or_branch(make, monkeypatch):
    monkeypatch.setattr("nn.training.engines._compiling_pays", lambda *_: True)
    for seed in range(30):
        assert run(make, "auto", seed, epochs=1)[:3] == run(make, "eager", seed, epochs=1)[:3]


class Mode(enum.Enum):
    SMOOTH = 2


Pair = collections.namedtuple("Pair", "low high")


class Busy(nn.Module):
    """It has much that a step never touches."""

    def __init__(self, rng):
        self.layer, self.rng, self.verbose = nn.Dense(3, 2, seed=rng), rng, False
        self.log, self.batches, self.masks = io.StringIO(), iter(X), {}

    @functools.cached_property
    def scale(self):
        return np.array([1.0, 2.0])

    def forward(self, x):
        if self.verbose:
            print(time.time(), self.rng.random())
        if len(x) not in self.masks:
            self.masks[len(x)] = np.ones((len(x), 1))
        return self.layer(x) * self.scale * self.masks[len(x)] / 2


def local_list(p, t):
    terms = []
    for i in range(2):
        terms.append((p[:, i] - t[:, i]) ** 2)
    return sum(terms)


def lazy_import():
    import colorsys

    return colorsys.rgb_to_hls(1, 1, 1)[1]


def with_cache(rng, size):
    ones = functools.lru_cache(size)(lambda rows: np.ones((rows, 1)))
    return lambda p, t: ones(len(p)) * (p - t) ** 2


@tg.no_grad()
def size_of(p):
    with np.errstate(all="ignore"):
        return 1 + np.abs(p)


def hushed(p, t):
    with warnings.catch_warnings(action="ignore"):
        return (p - t) ** 2


PURE = {
    "catch_warnings": lambda rng: hushed,
    "toeplitz": lambda rng: scaled_by(lambda: scipy.linalg.toeplitz([1, 0.5]).mean()),
    "expm": lambda rng: scaled_by(lambda: scipy.linalg.expm(-np.eye(2)).sum()),
    "logsumexp": lambda rng: scaled_by(lambda: scipy.special.logsumexp([0, 0.5])),
    "comb": lambda rng: scaled_by(lambda: scipy.special.comb(3, 2, exact=True)),
    "quantile": lambda rng: scaled_by(lambda: scipy.stats.norm.ppf(0.9)),
    "fixed rate": lambda rng: reading(nn.SGD, lambda own: own.lr)(rng)[0],
    "local list": lambda rng: local_list,
    "seeded": lambda rng: scaled_by(lambda: np.random.default_rng(3).random()),
    "seeded, stdlib": lambda rng: scaled_by(lambda: random.Random(3).random()),
    "import": lambda rng: scaled_by(lazy_import),
    "bounded cache": lambda rng: with_cache(rng, 8),
    "cache": lambda rng: with_cache(rng, None),
    "math": lambda rng: scaled_by(lambda: math.sqrt(Mode.SMOOTH.value) * max(Pair(1, 2))),
    "dataclass": lambda rng: scaled_by(lambda: Slotted(2).count),
    "getattr": lambda rng: lambda p, t, name="square": getattr(np, name)(p - t),
    "scipy": lambda rng: lambda p, t: scipy.special.erf(p - t) ** 2,
    "quiet logger": lambda rng: scaled_by(lambda: logging.getLogger().debug("step") or 1),
    "no_grad": lambda rng: lambda p, t: (p - t) ** 2 / size_of(p),
    "partial": lambda rng: functools.partial(lambda w, p, t: w * (p - t) ** 2, rng.random(2)),
    "built in": lambda rng: lambda p, t: nn.huber(delta=0.1)(p, t) + nn.cross_entropy(p, t),
    "busy": lambda rng: {"net": Busy(rng)},
    "busy, penalised": lambda rng: {"net": Busy(rng), "penalty": nn.L2(0.1)},
}


@pytest.mark.parametrize("case", PURE)
def test_ordinary_code_compiles(case):
    def make(rng):
        return PURE[case](rng), rng.random

    expected, state, _, _ = run(make, "eager", epochs=3, validation=0.2, batch_size=4)
    found, *rest = run(make, "compiled", epochs=3, validation=0.2, batch_size=4)
    assert rest == [state, "compiled", []]
    assert_allclose(found, expected, 1e-9)


class Keeping(nn.Module):
    def __init__(self):
        self.first, self.second = nn.Dense(3, 4, seed=0), nn.Dense(4, 2, seed=1)

    def forward(self, x):
        self.h = self.first(x)
        self.kept = [self.h.data, {"rows": len(x)}]
        return self.second(self.h)


@pytest.mark.parametrize(
    "options",
    [{}, {"validation": 0.3}, {"tol": 0.12}, {"optimizer": nn.LBFGS(), "batch_size": None}],
)
@pytest.mark.parametrize("with_callback", [False, True])
def test_a_kept_activation_compiles_and_holds_what_it_would_eagerly(options, with_callback):
    def make(rng):
        net, seen = Keeping(), []
        callbacks = [lambda net, history: seen.extend(net.h.data.ravel())] * with_callback
        given = {"net": net, "penalty": lambda net: net.h.mean() / 99, "callbacks": callbacks}
        return given, lambda: [*seen, *net.h.data.ravel(), *net.kept[0].ravel()]

    eager, compiled = (run(make, engine, epochs=4, **options) for engine in ("eager", "compiled"))
    assert_allclose(compiled[0], eager[0], 1e-9)
    assert_allclose(compiled[1], eager[1], 1e-9)
    assert compiled[2:] == ("compiled", [])


def test_a_refused_recording_leaves_real_values():
    net = RunningMean()
    with pytest.raises(RuntimeError, match="`stats`"):
        nn.fit(net, X, Y, engine="compiled")
    assert_array_equal(net.stats["mean"], 0.1 * net.layer.predict(X[:1])[0])  # from the checks


def compile_a_loss():
    assert nn.fit(nn.MLP([3, 2]), X, Y, loss=local_list, epochs=1, engine="compiled").loss


def test_a_profiler_and_a_debugger_keep_their_hooks():
    def afterwards():
        pass

    with cProfile.Profile() as profile:
        compile_a_loss()
        afterwards()
    assert "afterwards" in {name for _, _, name in pstats.Stats(profile).stats}

    for get, put in (sys.getprofile, sys.setprofile), (sys.gettrace, sys.settrace):
        calls, before = [], get()
        put(lambda frame, event, _, calls=calls: calls.append(frame.f_code))
        try:
            compile_a_loss()
            afterwards()
        finally:
            put(before)
        assert afterwards.__code__ in calls


def test_what_another_thread_sets_meanwhile_is_left_alone():
    app = types.SimpleNamespace(scale=2.0, ticks=0)
    asked, answered = os.pipe(), os.pipe()

    def tick():
        while os.read(asked[0], 1):
            app.ticks += 1
            os.write(answered[1], b".")

    def interrupt(frame, event, _):  # a debugger's hook is not watched, so it can wait
        if frame.f_code is loss.__code__:
            os.write(asked[1], b".")
            calls.append(os.read(answered[0], 1))

    def loss(p, t):
        return app.scale * (p - t) ** 2

    calls, thread, before = [], threading.Thread(target=tick), sys.gettrace()
    thread.start()
    sys.settrace(interrupt)
    try:
        nn.fit(nn.MLP([3, 2]), X, Y, loss=loss, epochs=1, engine="compiled")
    finally:
        sys.settrace(before)
        os.close(asked[1])
        thread.join()
    assert app.ticks == len(calls) > 1
