"""Every function on booleans, integers, float32 and float64: eager and compiled, against NumPy.

The cases are those of function_cases.py, where a test holds each registered function to have one.
"""

import inspect
import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from function_cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from running_cases import name, results, variables
from scipy import special
from support import ENGINES, run_script, table

import nn
import tinygraph as tg
from tinygraph.compiler import Loop, NotCompilable
from tinygraph.compiler.lower import lower, trace_step
from tinygraph.core.batches import Batches
from tinygraph.core.operand import REGISTRY
from tinygraph.core.storage import unwrap
from tinygraph.ops.logic import QUERIES
from tinygraph.tensor import wrap
from tinygraph.trace.tracer import Tracer

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

KINDS = {
    "b": lambda x: x > (0 if (x < 0).any() else 0.8),
    "i": lambda x: np.rint(2 * np.nan_to_num(x)).astype(int),
    "f": lambda x: x.astype(np.float32),
    "d": lambda x: x.astype(np.float64),
}
MIXTURES = ["bi", "ib", "bf", "fb", "if", "fi", "fd", "df"]

# Some calls of these don't compile even on floats: they sort, factorise or make empty arrays.
EAGER_ONLY = """
    sort partition median nanmedian quantile nanquantile percentile nanpercentile pad interp where
    piecewise inv pinv det slogdet cholesky eigh eigvalsh svd svdvals qr solve lstsq norm
    matrix_power gamma betaln erfcx log_ndtr erfinv erfcinv ndtri gradient delete split array_split
    empty_like
"""
INEXACT = ("float16", "integers")  # the reasons to refuse what does compile on floats


def on_tracers(function, arrays, state):
    tracing = state[0].tracing
    given = [Tracer(tracing, tracing.variable(x)) for x in arrays]
    return [unwrap(y) for y in function(*map(wrap, given))]


def recorded(function, arrays):
    """The results of `function`, a list, when it is given Tensors that hold tracers."""
    found, data = [], [np.zeros(1)]

    def step(state, batch):
        found.extend(on_tracers(function, arrays, state))
        return state, sum(np.sum(y != y) for y in found if isinstance(y, Tracer))

    lower(trace_step(step, [np.zeros(())], data, 1), data)
    return found


def natively(jobs):
    """The results of each (function, arrays, recorded results), all from one native program."""

    def computed(outputs):
        return [y for ys in outputs for y in ys if isinstance(y, Tracer)]

    def step(state, batch):
        outputs = [on_tracers(function, arrays, state) for function, arrays, _ in jobs]
        return [state[0], *computed(outputs)], 0.0

    outputs = [ys for _, _, ys in jobs]
    state = [np.zeros(()), *(np.zeros(y.shape) for y in computed(outputs))]
    loop = Loop(step, state, [np.zeros(1)], Batches.of(1, 1))
    loop.run_in_order()
    found = dict(zip(map(id, computed(outputs)), loop.state[1:]))
    for y in computed(outputs):  # a boolean of 2, or an integer of 0.5, must not be cast away
        assert_array_equal(found[id(y)].astype(y.dtype), found[id(y)])
    return [[found[id(y)].astype(y.dtype) if id(y) in found else y for y in ys] for ys in outputs]


def compiled(function, *arrays):
    """The one result of `function`, by native code."""

    def listed(*xs):
        return [function(*xs)]

    return natively([(listed, arrays, recorded(listed, arrays))])[0][0]


def assert_same(ours, theirs, label, other_types=(), is_single=False):
    for a, b in zip(ours, theirs, strict=True):
        if isinstance(b, np.dtype):
            assert a == b, label
            continue
        a, b = np.asarray(unwrap(a)), np.asarray(b)
        assert (a.shape, a.dtype.kind) == (b.shape, b.dtype.kind), label
        assert a.dtype in (b.dtype, *other_types), label
        size = min(a.itemsize, b.itemsize, 4 if is_single else 8)
        tolerance = {2: 2e-3, 4: 2e-5, 8: 1e-10}[size] if b.dtype.kind == "f" else 0
        assert_allclose(a, b, tolerance, tolerance, err_msg=label)


def accepted(case):
    """The case's variables in each kind and mixture of kinds that NumPy accepts."""
    drawn = variables(case)
    for kinds in [*KINDS, *(MIXTURES if len(drawn) > 1 else [])]:
        arrays = [np.asarray(KINDS[kind](x)) for kind, x in zip(itertools.cycle(kinds), drawn)]
        try:
            expected = results(case, *arrays)
        except (TypeError, ValueError, ZeroDivisionError):  # as for −True, or a singular matrix
            continue
        yield kinds, arrays, expected


def check_both_engines(cases):
    jobs, eager = [], []
    for case in cases:
        function = partial(results, case)
        for kinds, arrays, expected in accepted(case):
            label = f"{name(case)} {case.kwargs} on {kinds}"
            if case.function is tg.relu:  # it makes floats of plain integers
                expected = [np.maximum(arrays[0], 0)]
            # Floats keep their inputs' precision, and small integers may be widened.
            promoted = np.result_type(*arrays, 0.0), np.dtype(int)
            found = function(*map(wrap, arrays))
            assert_same(
                found, expected, label, () if "dtype" in case.kwargs else promoted, "f" in kinds
            )
            try:
                jobs.append((function, arrays, recorded(function, arrays)))
                eager.append((found, label, "f" in kinds))
            except NotCompilable as reason:
                has_integers = {"b", "i"} & set(kinds) or "dtype" in case.kwargs
                is_inexact = has_integers and any(x in str(reason) for x in INEXACT)
                never = case.function in QUERIES or case.function.__name__ in EAGER_ONLY.split()
                assert is_inexact or never, f"{label}: {reason}"
    for ours, (theirs, label, is_single) in zip(natively(jobs), eager):
        assert_same(ours, list(map(unwrap, theirs)), f"compiled {label}", (), is_single)


BY_NAME = {name(case): [c for c in CASES if c.function == case.function] for case in CASES}


@pytest.mark.parametrize("function", BY_NAME)
def test_every_function_on_every_kind_of_number(function):
    check_both_engines(BY_NAME[function])


def test_no_registered_function_is_left_out():
    assert set(REGISTRY) <= {case.function for cases in BY_NAME.values() for case in cases}


def test_a_running_or_for_a_running_sum_fails(monkeypatch):
    monkeypatch.setattr("tinygraph.ops.scans.cast", lambda x, dtype: x)
    with pytest.raises(AssertionError, match=r"compiled np\.cumsum"):
        check_both_engines([case for case in BY_NAME["np.cumsum"] if not case.kwargs])


def takes_dtype(function):
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return function.__name__ != "outer"
    ours = REGISTRY.get(function, function)
    return "dtype" in inspect.signature(ours).parameters and function is not np.astype


WITH_DTYPE = {name(c): c for c in reversed(CASES) if takes_dtype(c.function)}


@pytest.mark.parametrize("function", WITH_DTYPE)
def test_dtype_gives_what_numpy_gives_or_is_refused(function):
    for dtype in (bool, np.int8, int, np.float32, np.float64):
        case = replace(WITH_DTYPE[function], kwargs={**WITH_DTYPE[function].kwargs, "dtype": dtype})
        is_float = np.dtype(dtype).kind == "f"
        for kinds, arrays, expected in accepted(case):
            label, call = f"{function} as {dtype} on {kinds}", partial(results, case)
            given = [tg.Tensor(x, True) if x.dtype.kind == "f" else wrap(x) for x in arrays]
            try:
                found = call(*given)
            except TypeError as error:
                is_spread = not is_float and function.endswith(("var", "std"))
                assert "dtype" in str(error) or "lose the gradient" in str(error), label
                assert is_spread or function.endswith(("reduce", "full_like")), label
                continue
            assert_same(found, expected, label, (), "f" in kinds)
            if kinds == "d":
                assert found[0].requires_grad == is_float, label
            if kinds in ("b", "d"):
                try:
                    job = call, arrays, recorded(call, arrays)
                except NotCompilable as reason:
                    assert not is_float, label
                    assert "integers" in str(reason), label
                    continue
                assert_same(natively([job])[0], expected, f"compiled {label}")


def test_an_integer_sum_truncates_each_term():
    t = tg.Tensor([1.5, 2.5, -0.7], requires_grad=True)
    for total in (np.sum(t, dtype=int), t.sum(None, "int64"), np.add.reduce(t, dtype=int)):
        assert (total.dtype, total.item(), total.requires_grad) == (int, 3, False)
    assert compiled(lambda t: np.sum(t > 0, dtype=int), t.data) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda t: np.sum(t, dtype=np.float16),
        lambda t: np.cumsum(t, dtype=complex),
        lambda t: np.concatenate([t, t], dtype=int),
        lambda t: np.logaddexp.accumulate(t, dtype=int),
        lambda t: np.add(t, 1, dtype=np.float32),
        lambda t: np.einsum("i->", t, dtype=np.float64),
        lambda t: np.linspace(t, 3, dtype=int),
        lambda t: (t > 0).at[0].set(t[1]),
        lambda t: np.insert((t > 0) * 1, 0, t),
        lambda t: np.full_like(t > 0, t[0]),
    ],
)
def test_what_would_lose_a_gradient_or_a_value_is_refused(call):
    with pytest.raises(TypeError):
        call(tg.Tensor([1.5, 2.5], requires_grad=True))


@pytest.mark.parametrize("kind", "bi")
def test_a_float_among_booleans_or_integers_gets_its_gradient(kind):
    for case in [case for case in CASES if isinstance(case.function, np.ufunc)]:
        if case.differentiable and [getattr(x, "shape", 0) for x in case.args] == [(2, 1), (3,)]:
            x, other = variables(case)
            for order in (1, -1):

                def total(x, other, case=case, order=order):
                    return np.sum(np.sin(results(case, *[x, wrap(other)][::order])[-1]))

                whole = KINDS[kind](other)
                expected = tg.grad(total)(x, whole * 1.0)
                assert_allclose(tg.grad(total)(x, whole), expected, 1e-12, err_msg=name(case))


T = np.array([[0.5, -1.0, 2.0, 1e-300], [-3.0, -0.0, 0.0, -1.0], [1.0, 1.0, -2.0, 0.0]])
ZEROS = np.array([0.0, -0.0, 0.0, -0.0])
EXACT = """
    np.cumsum(t > 0, axis=1)
    n * 2**40 + 1 - n * 2**40
    (n + 2**24 + 1).astype(np.float32)
    3 ** (n + 29)
    (n - 2) ** 9
    (n - 2) ** n
    np.power(t > 0, 2) * 100 * 2
    (n - 2) // (n - 3)
    (n - 2) % -n
    np.fmod(n - 5, n)
    1 / -n
    1 / (n * -1)
    1 / (n % -1)
    (t > 0) @ (t > 0).T
    ((t > 0) @ (t > 0).T) * 1.0
    np.tril(t > 0) + np.triu(t > 0)
    np.pad(t > 0, 1, constant_values=2) * 1.0
    np.pad(n, 1, constant_values=2.5)
    np.sum(t > 0, axis=1, initial=0.5)
    np.select([t > 1, t > 0], [2, 1])
    np.stack([n[0], 7])
    np.prod(n + 1)
    np.diff(n.sum(0, np.uint16, keepdims=True), append=0)
    np.logical_and(t, t)
    t.astype(bool).astype(np.float32).astype(float)
    (t / 3).astype(np.float32).astype(float)
    np.copysign(1, t * ZEROS)
    np.copysign(t, ZEROS)
    1 / np.sum(-t[2])
    1 / np.sum(t[1, 1:2])
    1 / np.sum(t[1, 1] * np.ones(3))
    1 / np.sum(-np.abs(t * 0), axis=1)
    1 / (t // 3)
    1 / (t % -1)
    1 / (t % 1)
    np.full_like(t, -0.0) * t
    1e308 * (2 * (t / 16))
    5e-324 * (0.5 * (t * 16))
    np.round(t * 125, -2)
    np.modf(1 / t)[0] ** 2
    special.digamma(np.where(t > 0, -2, t))
"""


def formula(text):
    """A function of a table `t`, in which `n` counts the positive elements of each row."""

    def function(t):
        n = np.sum(t > 0, axis=1)
        return eval(text, {"np": np, "special": special, "ZEROS": ZEROS, "t": t, "n": n})

    return function


def assert_identical(found, expected):
    assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)
    assert_array_equal(np.signbit(found) & (found == 0), np.signbit(expected) & (expected == 0))


@pytest.mark.parametrize("text", [line.strip() for line in EXACT.strip().splitlines()])
def test_shortcuts_and_constants_change_no_result(text):
    function = formula(text)
    assert_identical(unwrap(function(tg.Tensor(T))), function(T))
    assert_identical(compiled(function, T), function(T))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("n + 2**53", "53 bits"),
        ("n * 2**30 * 2**30", "53 bits"),
        ("np.cumprod(np.tile(n + 1, 20))", "53 bits"),
        ("np.sum(np.tile(n * 2**46, 20))", "53 bits"),
        ("np.tile(n * 2**25, 20) @ np.tile(n * 2**22, 20)", "53 bits"),
        ("2 ** (n * 20)", "53 bits"),
        ("np.sum(t, dtype=int)", "53 bits"),
        ("np.sum(n * 30, dtype=np.int8)", "int8"),
        ("np.sum(n, dtype=np.uint8) - 20", "uint8"),
        ("((t > 0) // (t > -9)) < 256", "int8"),
        ("np.exp(t > 0)", "float16"),
        ("t.astype(int)", r"astype\(int64\)"),
        ("np.reciprocal(n + 1)", "reciprocal"),
    ],
)
def test_what_native_code_cannot_hold_is_refused_and_runs_eagerly(text, reason):
    function = formula(text)
    assert_identical(unwrap(function(tg.Tensor(T))), function(T))
    with pytest.raises(NotCompilable, match=reason):
        compiled(function, T)


@pytest.mark.parametrize("text", ["n ** -1", "n ** (n - 1)", "-(t > 0)", "(t > 0) - (t > 1)"])
def test_what_numpy_refuses_does_not_compile(text):
    with pytest.raises((TypeError, ValueError)):
        formula(text)(tg.Tensor(T))
    with pytest.raises(NotCompilable):
        compiled(formula(text), T)


@pytest.mark.parametrize(
    "text", ["n // c", "c % n", "(n + c) // 0", "n * c - c", "np.where(n, c, 0)", "np.append(n, c)"]
)
def test_counts_made_before_recording_stay_integers(text):
    def function(t, before):
        return eval(text, {"np": np, "n": np.sum(t > 0, axis=1), "c": before})

    before = np.sum(tg.Tensor(T) > 1, axis=1)
    assert_identical(compiled(partial(function, before=before), T), function(T, before.data))


def test_booleans_added_twice_at_an_index_stay_true():
    found = compiled(lambda t: (t[0] > 9).at[[0, 0]].add(t[0, 0] > 0) * 1.0, T)
    assert found.tolist() == [1, 0, 0, 0]


def test_integers_added_many_times_at_an_index_may_not_fit():
    with pytest.raises(NotCompilable, match="53 bits"):
        compiled(lambda t: ((t > 0) * 1).at[[0] * 40].add((t[0] > 0) * 2**48), T)


@pytest.mark.parametrize("engine", ENGINES)
def test_fit_counts_booleans(engine):
    def loss(p, t):
        return (p - t) ** 2 * np.cumsum(t > 0, axis=1) + np.vecdot(t > 0, t > 0)[:, None]

    (X, Y), net = table(6, 2, 3), nn.MLP([2, 3], seed=0)
    expected = np.mean(np.sum((net.predict(X) - Y) ** 2 * [1, 2, 3] + True, axis=1))
    history = nn.fit(net, X, Y, loss=loss, optimizer=nn.SGD(1e-12), epochs=1, engine=engine)
    assert_allclose(history.loss[0], expected)


REMOVED = """
import warnings
import numpy as np
import scipy.special

vars(np).pop("fix", None)
missing = np.__getattr__

def deprecated(name):
    if name == "fix":
        warnings.warn("fix is deprecated", DeprecationWarning)
    return missing(name)

np.__getattr__ = deprecated
warnings.simplefilter("error")
import nn, tinygraph as tg

print(tg.grad(lambda x: np.sum(np.sort(x) * np.trunc(x) + scipy.special.erf(0 * x)))([2.5]))
"""


def test_the_engine_works_without_functions_that_numpy_deprecates(tmp_path):
    (tmp_path / "script.py").write_text(REMOVED, "utf-8")
    assert run_script(tmp_path / "script.py", tmp_path) == "[2.]\n"
