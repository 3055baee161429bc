"""Native code against NumPy: single functions, random programs, and other processors."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_slope

import tinygraph as tg
from tinygraph.compiler import Loop, NotCompilable, executable, machine
from tinygraph.compiler.lower import lower, trace_step
from tinygraph.compiler.vecmath import ELEMENTWISE
from tinygraph.core.batches import Batches

DTYPES = [np.float64, np.float32]


def natively(function, *arrays):
    """`function(*arrays)`, computed by compiled code."""
    with np.errstate(all="ignore"):
        expected = np.asarray(function(*arrays))
    state = [*arrays, np.zeros(expected.shape, arrays[0].dtype)]

    def step(state, batch):
        return [*state[:-1], function(*state[:-1])], 0.0

    loop = Loop(step, state, [np.zeros(1)], Batches.of(1, 1))
    for own, given in zip(loop.state, state):
        own[...] = given
    loop.run_in_order()
    return loop.state[-1], expected


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1, 2, 2.5, 40, 88.7, 89, 103]
    sizes += [105, 709.7, 710, 745, 746, 1e4, info.max, np.inf, np.nan]
    return np.array([*sizes, *(-float(x) for x in sizes)], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [np.exp, np.expm1, np.tanh, np.log, np.log1p, tg.sigmoid])
def test_exp_and_its_kin_are_within_a_few_ulp(function, dtype):
    rng, largest = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    spread = np.exp(rng.uniform(-largest - 15, largest, 20_000)) * rng.choice([-1, 1], 20_000)
    plain = [rng.uniform(-reach, reach, 20_000) for reach in (1, 3, 20, largest)]
    x = np.concatenate([spread, *plain]).astype(dtype)
    found, _ = natively(function, x)
    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble)
        exact = 1 / (1 + np.exp(-wide)) if function is tg.sigmoid else function(wide)
        usable = np.isfinite(exact.astype(dtype)) & (
            (function is not tg.sigmoid) | (x > 2 - largest)
        )
        ulps = np.abs(found - exact) / np.spacing(np.abs(exact).astype(dtype))
    assert ulps[usable].max() <= (5 if function in (tg.sigmoid, np.tanh) else 4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "name", [n for n in ELEMENTWISE if isinstance(getattr(np, n, None), np.ufunc)]
)
def test_infinities_nan_and_zeros_are_treated_as_numpy_does(name, dtype):
    ufunc, x = getattr(np, name), edges(dtype)

    def function(*xs):
        on_bits = name == "invert" or name.startswith("bitwise")
        return ufunc(*(x > 0 if on_bits else x for x in xs))

    found, expected = natively(function, *[x[:, None], x][: ufunc.nin])
    assert_allclose(
        found, expected, 8 * np.finfo(dtype).eps, 2 * np.finfo(dtype).smallest_subnormal
    )
    if ufunc.nin == 1:
        assert_array_equal(np.signbit(found)[expected == 0], np.signbit(expected)[expected == 0])


def random_program(seed, dtype):
    """A chain of shape changes, reductions, products and elementwise steps, and its inputs."""
    rng = np.random.default_rng(seed)

    def length():
        return int(rng.choice([1, 1, 2, 3, 5, 8, 9, 16, 17, 33, 50]))

    def normal(*shape):
        return rng.normal(size=shape).astype(dtype)

    inputs, steps = [normal(*(length() for _ in range(rng.integers(1, 4))))], []
    x = inputs[0]
    for _ in range(rng.integers(2, 8)):
        axis, keep, new = int(rng.integers(x.ndim)), bool(rng.integers(2)), len(inputs)
        order, picks = rng.permutation(x.ndim), rng.integers(len(x), size=length())
        partner = [n if rng.integers(3) else 1 for n in x.shape]
        step, extra = _steps(x, axis, keep, new, order, picks, partner, length())[rng.integers(17)]
        inputs += [normal(*extra)] if extra else []
        steps.append(step)
        x = np.reshape(step(x, inputs), np.shape(step(x, inputs)) or 1)

    def function(*given):
        x = given[0]
        for step in steps:
            x = step(x, given)
            x = x.reshape(x.shape or 1)
        return x

    return function, inputs


def _steps(x, axis, keep, new, order, picks, partner, n):
    return [
        (lambda x, v: np.tanh(x) * x, None),
        (lambda x, v: np.where(x > v[new], x, v[new] / 3), partner),
        (lambda x, v: x * v[new].T, partner[::-1]),
        (lambda x, v: x - x.mean(axis=axis, keepdims=True), None),
        (lambda x, v: x.sum(axis=axis, keepdims=keep), None),
        (lambda x, v: x.max(axis=axis, keepdims=keep), None),
        (lambda x, v: x + (x * x).min(), None),
        (lambda x, v: x @ v[new] / 4, (x.shape[-1], n)),
        (lambda x, v: x @ v[new].T / 4, (n, x.shape[-1])),
        (lambda x, v: v[new] @ x / 4, (x.shape[-min(2, x.ndim)],)),
        (lambda x, v: x.transpose(order), None),
        (lambda x, v: x.reshape(-1, x.shape[0]), None),
        (lambda x, v: x[picks], None),
        (lambda x, v: x[..., ::-2], None),
        (lambda x, v: np.concatenate([x, np.ones_like(x), 2 * x], axis), None),
        (lambda x, v: np.broadcast_to(x[..., :1], (*x.shape[:-1], n)), None),
        (lambda x, v: tg.softmax(x, axis), None),
    ]


def check_random_program(seed):
    dtype = DTYPES[seed % 4 == 0]
    function, inputs = random_program(seed, dtype)

    def with_gradient(*given):
        value, slope = tg.value_and_grad(lambda x: np.sum(np.sin(function(x, *given[1:]))))(
            given[0]
        )
        return slope + value / 1000

    if dtype is np.float64:
        x, *rest = inputs
        direction = np.random.default_rng(seed).normal(size=x.shape)
        assert_slope(lambda t: np.sum(np.sin(function(x + t * direction, *rest))))
    for f in (function, with_gradient):
        found, expected = natively(f, *inputs)
        tolerance = 2e-3 if dtype is np.float32 else 1e-9
        assert_allclose(found, expected, 0, tolerance * (1 + np.abs(expected).max()))


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_and_their_gradients(seed):
    check_random_program(seed)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("flip", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_products_large_enough_for_blas(flip, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(35, 600)).astype(dtype), rng.normal(size=(600, 210)).astype(dtype)
    stored = [x.T.copy() if flipped else x for x, flipped in zip((a, b), flip)]
    found, expected = natively(
        lambda a, b: (a.T if flip[0] else a) @ (b.T if flip[1] else b), *stored
    )
    assert_allclose(found, expected, 0, 1000 * np.finfo(dtype).eps)


def test_state_is_not_overwritten_while_it_is_still_needed():
    def step(state, batch):
        a, b, _ = state
        return [b + 1, a + a.T, a], a.sum()

    start = [np.arange(9.0).reshape(3, 3), np.ones((3, 3)), np.zeros((3, 3))]
    loop = Loop(step, start, [np.zeros(1)], Batches.of(1, 1))
    for own, given in zip(loop.state, start):
        own[...] = given
    assert loop.run_in_order() == 36
    assert_array_equal(loop.state, step(start, None)[0])


@pytest.mark.parametrize("shape", [(), (1,), (3,), (8,), (70,), (2, 5), (9, 1, 2)])
@pytest.mark.parametrize("size", [1, 2, 8, 19])
def test_batches_hold_the_rows_that_the_order_names(shape, size):
    rng = np.random.default_rng(0)
    data, order, totals = rng.normal(size=(21, *shape)), rng.permutation(21)[None], np.zeros(1)
    batches = Batches.of(21, size)

    def step(state, batch):
        return [state[0] * 3 + batch[0].sum(axis=0)], 1.0

    loop, expected = Loop(step, [data[0]], [data], batches), [0]
    loop.run(order, 0, batches.steps, totals)
    for number in range(batches.steps):
        expected, _ = step(expected, [data[order[0, batches.span(number)]]])
    assert_allclose(loop.state[0], expected[0], 1e-10)
    assert totals[0] == batches.steps


def test_nothing_that_could_read_outside_a_buffer_reaches_native_code():
    def step(state, batch):
        return state, batch[0].sum()

    with pytest.raises(ValueError, match="C-ordered"):
        Loop(step, [], [np.zeros(8)[::2]], Batches.of(4, 1))
    loop, good = Loop(step, [], [np.zeros(4)], Batches.of(4, 3)), np.arange(4)[None]
    for order in (good + 1, good - 1):
        with pytest.raises(IndexError):
            loop.run(order, 0, 2, np.zeros(1))
    for order, stop in [(good, 3), (good[:, :3], 2), (good.astype(np.int32), 2)]:
        with pytest.raises(ValueError, match="don't fit"):
            loop.run(order, 0, stop, np.zeros(1))


def test_a_rule_that_only_numpy_can_run_is_named():
    with pytest.raises(NotCompilable, match="argsort"):
        natively(np.argsort, np.ones(3))


def layer_step(state, batch):
    loss, slope = tg.value_and_grad(lambda w: np.sum(tg.sigmoid(batch[0] @ w) ** 2))(state[0])
    return [state[0] - 0.1 * slope], loss


@pytest.mark.parametrize(
    ("target", "vector_instruction", "absent"),
    [
        (
            machine.Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma"),
            r"vfmadd\d+pd.*ymm",
            "zmm",
        ),
        (
            machine.Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
            r"fmla\s+v\d+\.2d",
            "ymm",
        ),
    ],
    ids=["avx2", "aarch64"],
)
def test_other_processors_get_vector_code(target, vector_instruction, absent):
    machine.llvm.initialize_all_targets()
    machine.llvm.initialize_all_asmprinters()
    data = [np.zeros((64, 17))]
    lowered = lower(trace_step(layer_step, [np.zeros((17, 12))], data, 8), data)
    text = executable.write_step(lowered, target).writer.module(
        executable.SIGNATURE, machine.ATTRIBUTES
    )
    assembly = machine.translate(text, target, readable=True)
    assert re.search(vector_instruction, assembly)
    assert absent not in assembly
    assert machine.translate(text, target).startswith(b"\x7fELF")


@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")])
def test_results_hold_with_fewer_cpu_features(cpu, features, monkeypatch):
    if not set(features.split(",")) <= set(machine.host().features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    restricted = machine.Target(machine.host().triple, cpu, features)
    monkeypatch.setattr(machine, "host", lambda: restricted)
    for seed in range(100, 112):
        check_random_program(seed)
    for dtype in DTYPES:
        for function in (np.exp, np.log, np.tanh):
            test_exp_and_its_kin_are_within_a_few_ulp(function, dtype)


def test_the_cache_of_machine_code_is_bounded(monkeypatch):
    monkeypatch.setattr(executable, "_MOST_CACHED", 3)
    for length in range(2, 8):
        assert_array_equal(*natively(np.negative, np.ones(length)))
    assert len(executable._cache) == 3
