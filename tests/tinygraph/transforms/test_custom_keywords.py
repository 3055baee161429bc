"""A primitive uses its own rule however its inputs are passed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ENGINES, flat, table

import nn
import tinygraph as tg


@tg.primitive
def reverse(x):
    return x * 1, lambda g, y: -g


@tg.primitive
def product(a, b=2.0, c=3.0, *, scale=1):
    """Its closures are 10 times too large, which shows that they were used."""
    k = 10 * scale
    closures = lambda g, y: g * k * b * c, lambda g, y: g * k * a * c, lambda g, y: g * k * a * b
    return scale * a * b * c, *closures


@pytest.mark.parametrize(
    ("f", "first", "second"),
    [
        (lambda v: reverse(x=v), -1, 0),
        (lambda v: product(a=v), 60, 0),
        (lambda v: product(a=v, scale=2), 120, 0),
        (lambda v: product(5.0, c=v), 100, 0),
        (lambda v: np.sum(product(c=v, a=[1, 4])), 100, 0),
        (lambda v: np.sum(product(c=np.ones(2), a=v)), 40, 0),
        (lambda v: product(b=v, a=tg.Tensor(5.0)), 150, 0),
        (lambda v: product(v, c=tg.Tensor(5.0)), 100, 0),
        (lambda v: product(v, b=v), 60 * 7, 60),
        (lambda v: product(c=v, a=v), 40 * 7, 40),
        (lambda v: tg.relu(x=v), 1, 0),
    ],
)
def test_inputs_by_keyword(f, first, second):
    v = tg.Tensor(7.0, requires_grad=True)
    f(v).backward()
    assert v.grad == tg.grad(f)(7.0) == first
    assert tg.hessian(f)(7.0) == second


def test_an_opaque_rule_gets_arrays_and_gives_a_tensor():
    plus = tg.primitive(lambda a, b: (np.asarray(a) + b.view(), lambda g, y: g, lambda g, y: g))
    for b in (tg.Tensor([2.0]), tg.Tensor([2.0], requires_grad=True)):
        assert_array_equal(plus(a=[1], b=b).data, [3])
    assert type(plus(a=[1], b=np.ones(1))) is np.ndarray


def test_plain_keywords_stay_options():
    @tg.primitive
    def pick(x, index, mode="plain", mask=None):
        assert mode == "plain"
        return x[index] * mask, lambda g, y: np.bincount(index, g * mask, len(x))

    def f(x):
        return np.sum(pick(x=x, index=np.array([1, 1]), mask=tg.Tensor([1.0, 2.0])))

    assert_array_equal(tg.grad(f)([5.0, 6.0]), [0, 3])


one_closure = tg.primitive(lambda x, slope=1.0: (x * slope, lambda g, y: g * slope))
with_gap = tg.primitive(lambda x, mode=None, w=1.0: (x * w, None, None, lambda g, y: g * x))
gathering = tg.primitive(lambda x, **named: (x * named["w"][0], lambda g, y: g))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda v: product(v, scale=v), "positional input"),
        (lambda v: product(1.0, scale=v), "positional input"),
        (lambda v: gathering(1.0, w=[v]), "positional input"),
        (lambda v: tg.primitive(lambda x: (x * v, lambda g, y: g))(v), "not one of its inputs"),
        (lambda v: one_closure(1.0, slope=v), "one closure for each input"),
        (lambda v: with_gap(1.0, w=v), "`mode` comes before"),
        (lambda v: product(b=v), "missing its argument `a`"),
        (lambda v: product(v, a=v), "positional input"),
    ],
)
def test_a_tensor_that_the_rule_would_not_differentiate_is_refused(f, message):
    with pytest.raises(TypeError, match=message):
        tg.grad(f)(2.0)


@pytest.mark.parametrize("engine", ENGINES)
def test_training_uses_the_rule(engine):
    def trained(loss):
        net = nn.MLP([2, 1], seed=0)
        nn.fit(net, *table(8, 2, 1), loss=loss, epochs=2, seed=0, engine=engine)
        return flat(net)

    by_name = trained(lambda p, t: (product(c=reverse(x=p), a=0.1) - t) ** 2)
    assert_allclose(by_name, trained(lambda p, t: (product(0.1, 2.0, reverse(p)) - t) ** 2))
