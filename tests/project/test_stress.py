"""Data as people bring it, interrupts, threads, workers and sizes that can't fit."""

import contextlib
import multiprocessing
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ENGINES, ROOT, flat, run_code, table

import nn
import tinygraph as tg

BITS = np.random.default_rng(0).integers(2, size=(9, 3)).astype(float)


def mapped(array, folder):
    path = folder / f"{array.shape}.npy"
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def misaligned(array):
    return np.frombuffer(b"x" + array.tobytes(), offset=1).reshape(array.shape)


def frame(array, dtype):
    return pd.DataFrame(array).astype(dtype).squeeze(axis=1)  # one column gives a series


FORMS = {
    "lists": lambda a, _: a.tolist(),
    "tensor": lambda a, _: tg.Tensor(a),
    "fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a, _: a[::-1].copy()[::-1],
    "read-only": lambda a, _: np.frombuffer(a.tobytes()).reshape(a.shape),
    "misaligned": lambda a, _: misaligned(a),
    "masked": lambda a, _: np.ma.array(a),
    "matrix": lambda a, _: a.view(np.matrix),
    "mapped": mapped,
    **{t: lambda a, _, t=t: a.astype(t) for t in ("i8", "u1", "?", "f2", "f4", ">f8", "O")},
    **{t: lambda a, _, t=t: frame(a, t) for t in ("float64", "Int64", "Float32", "boolean")},
    "categories": lambda a, _: frame(a, "category"),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_the_same_result(form, engine, tmp_path):
    def train(X, Y):
        net = nn.MLP([3, 4, 1], seed=0)
        options = {"batch_size": 2, "epochs": 2, "seed": 0, "engine": engine}
        history = nn.fit(net, X, Y, validation=(X, Y), **options)
        return [*flat(net), *history.validation_loss, *net.predict(X).ravel()]

    clean = BITS.copy(), BITS[:, :1].copy()
    assert_array_equal(train(*(FORMS[form](a, tmp_path) for a in clean)), train(*clean))
    assert_array_equal(clean[0], BITS)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"age": pd.array([1, None], "Int64")}), "NaN .* row 1, column 'age'"),
        (pd.DataFrame({"age": [1, 2], "town": ["Oslo", "Rome"]}), "town"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"] * 2)}), "'day'.*datetime"),
        (np.ma.array([1, 2], mask=[0, 1]), "NaN .* row 1"),
        ([1, None], "NaN .* row 1"),
        ([1, 2j], "complex"),
        ({"a": 1}, "table of real numbers"),
        (np.zeros((2, 1, 1)), "shape"),
    ],
)
def test_data_that_is_not_numbers_is_named(X, message):
    with pytest.raises(ValueError, match=message):
        nn.fit(nn.MLP([1, 1]), X, [0, 1])


@pytest.mark.parametrize("engine", ENGINES)
def test_one_row_and_one_column(engine):
    net = nn.MLP([1, 1], output="linear", seed=0)
    nn.fit(net, [2], [3], epochs=100, engine=engine)
    assert_allclose(net.predict([2]), [[3]])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_loss_cannot_write_into_the_callers_data(engine):
    def loss(p, t):
        t.data[...] = 0
        return p - t

    X, Y = table(4, 2, 1)
    with pytest.raises(ValueError, match="read-only"):
        nn.fit(nn.MLP([2, 1]), X, Y, loss=loss, batch_size=None, engine=engine)
    assert_array_equal(Y, table(4, 2, 1)[1])


INTERRUPTED = """
import numpy as np, nn, threading, time
class Count(nn.Optimizer):
    def start(self, parameter):
        return (0.0,)
    def update(self, parameter, gradient, state, lr):
        return parameter + 1 + 0 * gradient, (state[0] + 1,)
net, rule = nn.MLP([20, 30, 1]), Count(1)
for p in net.parameters(): p.data[...] = 0
def announce(state):
    while not any(steps for steps, in list(state.values())): time.sleep(0.01)
    print(flush=True)
threading.Thread(target=announce, args=[rule.state], daemon=True).start()
try:
    nn.fit(net, np.ones((5000, 20)), np.ones(5000), optimizer=rule, epochs=100_000)
except KeyboardInterrupt:
    counts = {float(n) for p in net.parameters() for n in (*p.data.ravel(), *rule.state[p])}
    print(len(counts), net.predict(np.ones(20)))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_leaves_every_parameter_at_the_same_step():
    def let_signals_in():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    command = [sys.executable, "-c", INTERRUPTED]
    options = {"stdout": subprocess.PIPE, "text": True, "cwd": ROOT, "preexec_fn": let_signals_in}
    with subprocess.Popen(command, **options) as child:
        try:
            child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0].strip() == "1 [1.]"
        finally:
            child.kill()


def train_one(seed):
    net, engine = nn.MLP([3, 4 + seed % 3, 2], seed=seed), ENGINES[seed % 2]
    with tg.no_grad() if seed % 3 == 0 else contextlib.nullcontext():
        nn.fit(net, *table(20, 3, 2), epochs=5, seed=seed, engine=engine)
    return flat(net).tolist()


def test_fits_in_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(train_one, range(18))) == list(map(train_one, range(18)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_fits_in_worker_processes(method):
    expected, script = (
        list(map(train_one, range(4))),
        (
            "import multiprocessing as m, concurrent.futures as c, sys\n"
            "sys.path[:0] = ['tests/project', 'tests/helpers']\n"
            "from test_stress import train_one; train_one(1)\n"
            f"with c.ProcessPoolExecutor(2, m.get_context({method!r})) as pool:\n"
            "    print(list(pool.map(train_one, range(4))))"
        ),
    )
    assert run_code(script, timeout=120) == str(expected)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: nn.MLP([10**6, 10**6]),
        lambda: nn.Dense(10**6, 10**6),
        lambda: tg.hessian(np.sum)(np.zeros(10**6)),
        lambda: nn.fit(
            nn.MLP([1000, 1000, 1]), *table(4, 1000, 1), optimizer=nn.LevenbergMarquardt()
        ),
        lambda: nn.fit(nn.MLP([1, 10**6, 1]), *table(10**6, 1, 1), batch_size=999_999),
    ],
)
def test_sizes_that_cannot_fit_in_memory_are_refused(attempt):
    with pytest.raises(MemoryError, match="GiB of memory"):
        attempt()


@pytest.mark.parametrize("options", [{}, {"tol": 1e-9}, {"validation": 0.2}, {"batch_size": None}])
def test_fit_holds_at_most_one_more_copy_of_the_data(options):
    X, Y = table(200_000, 20, 1)
    X = X.astype(np.float32)  # so that it has to be converted
    nn.fit(nn.MLP([20, 30, 1]), X[:9], Y[:9], epochs=1, engine="compiled")
    tracemalloc.start()
    nn.fit(nn.MLP([20, 30, 1]), X, Y, epochs=2, engine="compiled", **{"batch_size": 32, **options})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.35 * 8 * (X.size + Y.size)
