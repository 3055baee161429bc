"""What the engine promises about graphs, gradients and the ways out of them."""

import copy
import gc
import math
import pickle
import threading
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import run_code

import tinygraph as tg


def tracked(values):
    return tg.Tensor(values, requires_grad=True)


def test_leaves_accumulate_and_inner_nodes_hold_the_latest_pass():
    x = tracked([1.0, 2.0])
    square = x * x
    loss = np.sum(3 * square)
    loss.backward()
    loss.backward()
    assert_array_equal(x.grad, [12, 24])
    assert_array_equal(square.grad, [3, 3])
    assert type(loss.grad) is np.ndarray


def test_two_leaves_never_share_a_gradient_array():
    a, b = tracked([1.0]), tracked([1.0])
    np.sum(a + b).backward()
    a.grad *= 5
    assert_array_equal(b.grad, [1])


def test_a_non_scalar_needs_a_seed_of_its_shape():
    x = tracked([1.0, 2.0])
    with pytest.raises(ValueError, match="seed"):
        (x * x).backward()
    with pytest.raises(ValueError, match="shape"):
        (x * x).backward([1.0])
    (x * x).backward([1, 10])
    assert_array_equal(x.grad, [2, 40])


def test_a_million_operations_differentiate_and_are_freed():
    script = (
        "import tinygraph as tg\n"
        "y = x = tg.Tensor(1.0, requires_grad=True)\n"
        "for _ in range(500_000): y = y * 1.0 + x\n"
        "y.backward(); del y; print(x.grad)"
    )
    assert run_code(script) == "500001.0"


def test_a_dropped_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        inner = np.exp(tracked([1.0]))
        alive = weakref.ref(inner.data)
        loss = np.sum(tg.sigmoid(inner))
        loss.backward()
        del inner, loss
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_leaves_copy_and_pickle(clone):
    x = tg.Tensor(np.float32([1, 2]), requires_grad=True, name="x")
    np.sum(x * x).backward()
    twin = clone(x)
    assert (twin.name, twin.requires_grad, twin.dtype) == ("x", True, np.float32)
    assert_array_equal(twin.grad, [2, 4])
    assert not np.shares_memory(twin.data, x.data)


@pytest.mark.parametrize(
    "escape",
    [
        float,
        int,
        math.exp,
        np.asarray,
        tg.Tensor,
        np.fft.fft,
        lambda t: np.array([t, t]),
        lambda t: np.sum([t, t]),
        lambda t: np.exp(t, out=np.zeros(1)),
        lambda t: np.sum(t, out=np.zeros(())),
        lambda t: np.zeros(1).__iadd__(t),
    ],
)
def test_a_gradient_is_never_lost_silently(escape):
    with pytest.raises(TypeError, match="would lose the gradient"):
        escape(tracked([1.0]))


def test_the_deliberate_ways_out():
    x = tracked(1.5)
    assert x.item() == float(x.detach()) == 1.5
    assert f"{x:.2f}" == "1.50"
    assert f"{tracked([1, 2]):.1f}" == "[1.0 2.0]"
    assert "1.5" in f"{x}"
    assert np.asarray(x > 1).dtype == bool


def test_tensors_are_immutable():
    x = tracked([1.0, 2.0, 3.0])
    with pytest.raises(TypeError, match=r"at\[i\]\.set"):
        x[0] = 5
    with pytest.raises(TypeError, match=r"p\.data -="):
        x -= 1
    v = tracked([10.0, 20.0])
    changed = x.at[[0, 0]].set(v)
    np.sum(changed * [1, 2, 3]).backward()
    assert_array_equal(changed.data, [20, 2, 3])
    assert_array_equal(x.grad, [0, 2, 3])
    assert_array_equal(v.grad, [0, 1])


def test_later_changes_to_plain_arrays_and_indices_do_not_reach_the_gradient():
    x, factor, index, listed = tracked([1.0, 2.0]), np.array([3.0, 4.0]), np.array([0, 0]), [1]
    loss = np.sum((x * factor)[index]) + np.sum(x[listed, ...])
    factor[:], index[:], listed[0] = 0, 1, 0
    loss.backward()
    assert_array_equal(x.grad, [6, 1])


def test_dtypes():
    assert tg.Tensor([1, 2]).dtype == np.float64
    x = tracked(np.float32([1, 2]))
    assert np.mean(tg.sigmoid(2 * x + 0.5) ** 2).dtype == np.float32
    np.sum(x * np.ones(2)).backward()
    assert x.grad.dtype == np.float32
    for make in (lambda: tg.Tensor([1j]), lambda: x * 1j):
        with pytest.raises(TypeError, match="Complex"):
            make()


def test_pandas_leaves_the_product_to_us():
    x = tracked([1.0, 2.0])
    np.sum(pd.Series([3, 4]) * x).backward()
    assert_array_equal(x.grad, [3, 4])


def test_no_grad_stays_in_its_thread():
    x, seen = tracked(1.0), []
    with tg.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    assert seen == [True, False]


def test_inner_gradients_absorb_too():
    x = tracked([-1.0, 4.0])
    safe = np.where(x > 0, x, 0.0)
    np.sum(np.where(x > 0, np.sqrt(safe), 0.0)).backward()
    assert_array_equal(safe.grad, [0, 0.25])


def test_a_real_nan_gradient_is_not_hidden():
    with np.errstate(invalid="ignore"):
        assert np.isnan(tg.grad(np.sqrt)(-1.0))


def test_higher_orders():
    second = lambda f: tg.grad(tg.grad(f))  # noqa: E731
    assert second(lambda x: (x - 1) ** 2)(1.0) == 2
    assert second(tg.sigmoid)(-800.0) == 0
    assert_allclose(second(second(np.sin))(0.3), np.sin(0.3))
    with np.errstate(invalid="ignore"):
        assert second(lambda x: np.where(x > 0, np.sqrt(x), x**2))(-3.0) == 2


def test_nested_calls_keep_their_variables_apart():
    outer = tg.grad(lambda x: x * tg.grad(lambda y: x + y)(1.0))(1.0)
    assert (type(outer), outer) == (np.ndarray, 1)
    assert tg.grad(lambda x: x * tg.grad(lambda y: x * y)(x))(3.0) == 6


def test_grad_gives_a_tensor_only_when_an_outer_graph_needs_it():
    w = tracked(3.0)
    slope = tg.grad(lambda x: w * x**2)(2.0)
    assert w.grad is None
    slope.backward()
    assert (slope.item(), w.grad) == (12, 4)
    with tg.no_grad():
        assert type(tg.grad(lambda x: w * x**2)(2.0)) is np.ndarray


def test_importing_loads_numpy_and_no_other_package():
    script = (
        "import sys, numpy.random; before = set(sys.modules); import tinygraph, nn\n"
        "nn.fit(nn.MLP([1, 1]), [0], [0], epochs=1)\n"
        "print(sorted({m.split('.')[0] for m in set(sys.modules) - before}"
        " - set(sys.stdlib_module_names) - {'numpy'}))"
    )
    assert run_code(script) == "['nn', 'tinygraph']"
