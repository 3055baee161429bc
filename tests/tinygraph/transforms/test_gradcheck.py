"""gradcheck never passes by comparing 0 with 0, and nn.gradcheck checks a network's parameters."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import flat, table

import nn
import tinygraph as tg

X, Y = table(4, 2, 2)
right = tg.primitive(lambda x: (x**3, lambda g, y: 3 * g * x**2))
wrong = tg.primitive(lambda x: (x**3, lambda g, y: g * x**2))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("given", [lambda p: p, lambda p: p.data], ids=["Tensors", "arrays"])
def test_closed_over_parameters_are_refused(given, frozen):
    net = nn.MLP([2, 2], output=wrong, seed=0)
    for p in net.parameters():
        p.requires_grad = not frozen
    w, theta = map(given, net.parameters())
    for f, *args in [
        (lambda *p: np.sum(net(X)), w, theta),
        (lambda w, theta: np.sum(net(X)) + np.sum(w**2), w, theta),
        (lambda p: np.sum(net(X)) * p["scale"], {"scale": 2.0, "w": w}),
        *[(lambda *p: np.sum(net(X)) + sum(np.sum(q**2) for q in p), w, theta)] * (not frozen),
    ]:
        with pytest.raises(ValueError, match=r"does not depend.*nn\.gradcheck"):
            tg.gradcheck(f, *args)


@pytest.mark.parametrize("f", [lambda x: 3.0, lambda x: [np.exp(x), nn.MLP([2, 1], seed=0)(X)][1]])
def test_a_result_that_is_unrelated_to_the_arguments_is_refused(f):
    with pytest.raises(ValueError, match="does not depend"):
        tg.gradcheck(f, 1.0)


@pytest.mark.parametrize(
    "f", [tg.hessian(lambda x: x**2), tg.grad(tg.relu), lambda x: x**2 if x > 0 else 0.0]
)
def test_a_function_that_reads_its_argument_may_be_constant(f):
    assert tg.gradcheck(f, -1.0)


def test_a_random_function_is_named_as_such():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="same point gave different results"):
        tg.gradcheck(lambda x: x * rng.random(), 1.0)


@pytest.mark.parametrize(
    "f", [right, np.floor, tg.relu, lambda x: 0 * x, lambda x: x > 1, lambda x: 2 * x]
)
def test_a_gradient_that_is_rightly_zero_passes(f):
    assert tg.gradcheck(lambda x: f(x - 0.5) + right(x - 0.25), 0.25, order=2)
    assert tg.gradcheck(f, -0.5)


def test_one_argument_may_go_unused_or_be_compared_with_its_own_snapshot():
    w = tg.Tensor(2.0, requires_grad=True)
    assert tg.gradcheck(lambda a, b: w * a, 1.0, 2.0)
    assert tg.gradcheck(lambda a: w.detach() * a, w)


@pytest.mark.parametrize(
    "f",
    [
        tg.primitive(lambda x: (x**3, None)),
        tg.primitive(lambda x: (x**3, lambda g, y: 0 * g)),
        lambda x: x.detach() ** 3,
    ],
)
def test_a_gradient_that_is_wrongly_zero_fails(f):
    with pytest.raises(AssertionError, match="is 0 by autodiff but 12"):
        tg.gradcheck(f, 2.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_network_is_checked_and_left_as_it_was(dtype):
    net = nn.MLP([2, 3, 2], hidden=right, seed=0, dtype=dtype)
    np.sum(net.layers[1](np.ones(3))).backward()
    values, before = flat(net), [(p.data, p.grad) for p in net.parameters()]
    with tg.no_grad():
        assert nn.gradcheck(net, X, Y, loss="cross_entropy", penalty=nn.L2(0.1)) is True
    net.layers[0].activation = wrong
    with pytest.raises(AssertionError, match=r"the parameter layers\.0\.\w+, element \["):
        nn.gradcheck(net, X, Y, sample_weight=[1, 2, 3, 4])
    assert_array_equal(flat(net), values, strict=True)
    assert all(p.data is a and p.grad is g for p, (a, g) in zip(net.parameters(), before))


class Tied(nn.Module):
    def __init__(self, cube):
        self.w = self.same = w = tg.Tensor(np.float32([[0.5, -1], [0.2, 0.3]]), requires_grad=True)
        self.frozen = tg.Tensor(0.7)
        self.decode = lambda h: h @ cube(w).T

    def forward(self, x):
        return self.decode(np.tanh(x @ self.same)) * wrong(self.frozen)


class Scaled(nn.Module):
    def __init__(self, cube):
        self.s, self.cube = tg.Tensor(np.float32(0.5), requires_grad=True), cube

    def forward(self, p, t):
        return (p - t) ** 2 * self.cube(self.s)


@pytest.mark.parametrize(
    ("check", "path"),
    [
        (lambda f: nn.gradcheck(Tied(f), X, Y), "w,"),
        (lambda f: nn.gradcheck(Tied(right), X, Y, loss=Scaled(f)), "loss.s "),
        (lambda f: nn.gradcheck(Tied(right), X, objective=lambda net, x, y: f(net(x))), "w,"),
        (lambda f: nn.gradcheck(net := Tied(right), X, Y, penalty=lambda _: f(net.w).sum()), "w,"),
    ],
)
def test_parameters_are_found_however_they_are_reached(check, path):
    assert check(right)
    with pytest.raises(AssertionError, match=f"the parameter {path}"):
        check(wrong)


def test_a_loss_that_reaches_no_parameter_is_refused():
    with pytest.raises(ValueError, match="does not depend"):
        nn.gradcheck(nn.MLP([2, 2]), X, Y, loss=lambda p, t: (p.detach() - t) ** 2)


def test_a_free_tensor_is_checked_if_listed_and_refused_if_not():
    net, s = nn.MLP([2, 2], seed=0), tg.Tensor(0.5, requires_grad=True, name="s")

    def loss(p, t):
        return (p - t) ** 2 * wrong(s)

    with pytest.raises(ValueError, match="the Tensor s, which is tracked"):
        nn.gradcheck(net, X, Y, loss=loss)
    with pytest.raises(AssertionError, match="the parameter s "):
        nn.gradcheck(net, X, Y, loss=loss, parameters=[net, s])
    assert nn.gradcheck(net, X, Y, loss=loss, parameters=[net])


def test_a_stale_weight_is_named():
    net = nn.MLP([2, 3, 2], seed=0)
    net.layers[1].weight = net.layers[0].weight.T
    with pytest.raises(ValueError, match=r"layers\.1\.weight is stale"):
        nn.gradcheck(net, X, Y)
