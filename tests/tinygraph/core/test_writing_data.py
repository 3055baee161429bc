"""Writing to `.data` changes what comes later, and nothing that was already computed."""

import copy
import operator
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ENGINES, table

import nn
import tinygraph as tg
from tinygraph.tensor import wrap

WRITES = {
    "=": lambda t: setattr(t, "data", t.data - 1),
    "-=": lambda t: setattr(t, "data", operator.isub(t.data, 1)),
    "[...] =": lambda t: operator.setitem(t.data, ..., 7),
    "out=": lambda t: np.negative(t.data, out=t.data),
    "another shape": lambda t: setattr(t, "data", np.ones(1, np.float32)),
}
HELD = []  # live arrays, as a user might keep them
every_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
every_size = pytest.mark.parametrize("n", [2, 100])  # each is compared in its own way


def twos(n, requires_grad=True, was_read=False):
    tensor = tg.Tensor(np.full((n, n), 2.0), requires_grad=requires_grad)
    HELD[:] = [*HELD[-3:], tensor.data] if was_read else HELD
    return tensor


@every_write
@every_size
@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("target", ["leaf", "constant", "view", "inner", "result"])
def test_the_gradient_is_that_of_the_forward_pass(write, n, was_read, target):
    w, c = twos(n, was_read=was_read), twos(n, False, was_read)
    view = w.T
    inner = np.exp(view)
    result = inner**2 * c + w**3
    write({"leaf": w, "constant": c, "view": view, "inner": inner, "result": result}[target])
    for passes in (1, 2):
        result.backward(np.ones((n, n)))
        assert_allclose(w.grad, np.full((n, n), passes * (4 * np.exp(4) + 12)), strict=True)


@every_size
def test_an_alias_stays_live_and_each_use_keeps_its_own_values(n):
    w = twos(n)
    alias = w.data
    first = np.sum(w**3)
    alias[-1, -1] = 3
    second = np.sum(w**3)
    alias[...] = 0
    (first + second).backward()
    assert (w.grad[0, 0], w.grad[-1, -1]) == (24, 39)
    assert w.data is alias
    assert np.sum(w + 1).item() == n * n


@every_size
def test_a_change_of_sign_at_zero_is_a_change(n):
    c, w = tg.Tensor(np.zeros((n, n))), twos(n)
    alias = c.data
    before = w * c
    alias *= -1
    assert np.signbit((w * c).data).all() and not np.signbit(before.data).any()


@every_write
@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("target", ["argument", "closed over", "inner"])
def test_a_pull_is_that_of_the_forward_pass(write, tracked, target):
    x, w, kept = twos(2, tracked), twos(2, tracked), []

    def f(x):
        kept.append(np.exp(w * x))
        return kept[0] * x**2

    _, pull = tg.vjp(f, x)
    write({"argument": x, "closed over": w, "inner": kept[0]}[target])
    (slope,) = pull(np.ones((2, 2)))
    assert_allclose(slope.data if tracked else slope, np.full((2, 2), 12 * np.exp(4)))
    if tracked:
        np.sum(slope).backward()
        assert_allclose(w.grad, 28 * np.exp(4))
        assert_allclose(x.grad, 34 * np.exp(4))


def test_a_loop_does_not_copy_a_weight_at_each_step():
    w, h = twos(200, was_read=True), np.zeros(200)
    alias = w.data
    alias[0, 0] = np.nan
    tracemalloc.start()
    for _ in range(1000):
        h = w.T @ h
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * w.data.nbytes


def test_read_only_data_is_not_copied():
    rows = np.ones((500, 2))
    rows.flags.writeable = False
    x = wrap(rows)
    assert x.data is rows and x.detach().data is rows
    assert (x @ twos(2)).given[0] is rows


@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("tracking", [False, True])
@pytest.mark.parametrize(
    "derive",
    [
        *(tg.Tensor.detach, copy.copy, np.transpose, np.ravel, np.diagonal),
        lambda w: w[0],
        lambda w: w.T.detach(),
        lambda w: np.broadcast_to(w, (3, 2, 2)),
        tg.primitive(lambda x: (x, lambda g, y: g)),
    ],
)
def test_what_is_made_from_a_parameter_does_not_follow_it(derive, tracking, was_read):
    w = twos(2, was_read=was_read)
    made = derive(w) if tracking else tg.no_grad()(derive)(w)
    w.data -= 1
    assert_array_equal(made.data, 2)
    if made.data.flags.writeable:
        made.data += 5
    assert_array_equal(w.data, 1)


def test_a_penalty_on_the_distance_from_a_detached_start_holds_in_both_engines():
    def moved(engine):
        net = nn.MLP([2, 1], output="linear", seed=0)
        w = net.layers[0].weight
        start, first = w.detach(), w.data.copy()

        def penalty(net):
            return 4 * np.sum((w - start) ** 2) + np.sum(w - w.detach()) ** 2

        X, _ = table(20, 2, 1)
        nn.fit(net, X, X @ [3, -3], penalty=penalty, epochs=20, batch_size=None, engine=engine)
        return w.data - first

    eager, compiled = map(moved, ENGINES)
    assert_allclose(eager, compiled)
    assert 0.01 < np.abs(eager).max() < 0.6


def test_a_loss_can_be_shown_after_the_update():
    w = tg.Tensor(2.0, requires_grad=True, name="w")
    loss = w**3
    loss.backward()
    w.data -= 0.1 * w.grad
    assert "12" in str(tg.explain(loss))
    assert tg.draw(loss) is not None


@every_write
@pytest.mark.parametrize("show", [lambda y: tg.explain(y).text(), lambda y: tg.draw(y).svg()])
def test_a_graph_is_shown_as_it_was_computed(write, show):
    w, scale = twos(2, was_read=True), twos(2, requires_grad=False)
    cube = w**3
    loss = np.sum(cube * scale + nn.Dense(2, 2, seed=0)(w))
    loss.backward()
    before = show(loss)
    for tensor in (w, scale, cube):
        write(tensor)
    assert show(loss) == before


def test_a_tensor_with_two_values_in_one_graph_is_shown_with_both():
    w = tg.Tensor(2.0, requires_grad=True, name="w")
    cube = w**3
    w.data += 5
    total = cube + w**2
    text = tg.explain(total).text()
    assert all(line in text for line in ("w₁ = 2", "w₂ = 7", "2³ = 8", "7² = 49", "= 12", "= 14"))
    assert ">2<" in (svg := tg.draw(total).svg()) and ">7<" in svg


@pytest.mark.parametrize("value", [3, 3.0, [3], np.array([3]), np.int32(3), tg.Tensor([3.0])])
def test_what_is_assigned_becomes_an_array_of_floats(value):
    w = tg.Tensor([2.0], requires_grad=True)
    w.data = value
    (w * w / 4).backward()
    assert type(w.data) is np.ndarray and w.dtype == float and w.grad == 1.5


@pytest.mark.parametrize("keep", [lambda a: a[1:], lambda a: np.asarray(memoryview(a))[1:]])
def test_a_view_of_the_live_array_stays_live_and_out_of_graphs(keep):
    w = twos(2)
    view = keep(w.data)
    cubes = np.sum(w**3)
    view[...] = 0
    cubes.backward()
    assert (w.grad == 12).all() and np.sum(w).item() == 4


def test_an_updated_table_is_shared_with_graphs_again():
    table = twos(100)
    table.data -= 1
    assert table[0].given[0] is table.current
