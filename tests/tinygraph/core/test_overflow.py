"""An overflow that reaches the result gives the right gradient, or one that is not finite."""

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose, assert_array_equal
from support import ENGINES, flat

import nn
import tinygraph as tg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
opaque_log = tg.primitive(lambda x: (np.log(np.asarray(x)), lambda g, y: g / np.asarray(x)))
NAMES = {"np": np, "tg": tg, "la": la, "opaque_log": opaque_log}


def function(expression):
    return lambda x: np.sum(eval(expression, NAMES | {"x": x}))


def by_backward(f, x):
    leaf = tg.Tensor(x, requires_grad=True)
    f(leaf).backward()
    return leaf.grad


def nested(f, x):
    return tg.grad(f)(tg.Tensor(x, requires_grad=True)).data


WAYS = {
    "backward": by_backward,
    "grad": lambda f, x: tg.grad(f)(x),
    "nested": nested,
    "jvp": lambda f, x: np.array([tg.jvp(f, (x,), (v,))[1] for v in np.eye(len(x))]),
    "tall jacobian": lambda f, x: tg.jacobian(lambda x: f(x) * np.ones(50, x.dtype))(x)[0],
    "hessian": lambda f, x: tg.hessian(f)(x),
}
# Each leaves the range of float32, and not that of float64.
OVERFLOWS = [
    *[
        (expression, [90, 1])
        for expression in (
            *("np.log(1 + np.exp(x))", "np.log1p(np.exp(x))", "np.log2(np.expm1(x))"),
            *("np.log(np.cosh(x))", "np.arcsinh(np.sinh(x))", "np.arccosh(np.cosh(x))"),
            *("np.exp(x) ** 0.01", "np.cbrt(np.exp(x))", "np.log10(10**x)"),
            *("np.log1p(np.exp(x)) - np.log1p(np.exp(x - 1)) / 2", "np.log(np.exp(x)) * x[::-1]"),
            *("np.log(1 / (1 + np.exp(x)))", "np.log(tg.sigmoid(-x))", "np.log(np.exp(-2 * x))"),
            *("np.log(tg.softmax(2 * x))", "np.log(x[1] * np.exp(x[0].detach()))"),
        )
    ],
    *[
        (expression, [89, 88])
        for expression in (
            *("np.log(np.sum(np.exp(x)))", "np.log(np.mean(np.exp(x)))"),
            *("np.log(np.cumsum(np.exp(x)))", "np.log(np.exp(x) @ np.ones((2, 2), x.dtype))"),
            *("np.log(la.norm(np.exp(x)))", "np.log(np.hypot(*np.exp(x)))"),
        )
    ],
    *[
        (expression, [3e19, 4e19])
        for expression in (
            *("np.sqrt(x**2)", "np.sqrt(x @ x)", "np.sqrt(np.mean(x * x))", "np.log(x[0] * x[1])"),
            *("np.log(np.prod(x))", "np.log(np.cumprod(x))", "np.log(la.det(np.diag(x)))"),
            *("np.max(x * x)", "np.maximum(*(x * x))", "tg.logsumexp(x * x)", "la.norm(x * x)"),
            *("np.logaddexp(*(x * x))", "np.sqrt(np.var(x * 9))"),
        )
    ],
    ("np.hypot(*x)", [3e38, 2e38]),
    ("la.norm(x)", [3e38, 2e38]),
]


def assert_right_or_not_finite(found, right, atol):
    finite = np.isfinite(found)
    assert_allclose(found[finite], right[finite], 1e-4, atol)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(("expression", "x"), OVERFLOWS)
def test_no_finite_wrong_derivative(expression, x, way):
    f = function(expression)
    assert not np.isfinite(f(tg.Tensor(np.float32(x))).data)
    rounding = 1e-6 if x[0] < 100 else 0
    assert_right_or_not_finite(way(f, np.float32(x)), way(f, np.float64(x)), rounding)


@pytest.mark.parametrize("way", [by_backward, WAYS["grad"], nested])
@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("np.log1p(np.exp(x))", [1000, 0], [np.nan, 0.5]),
        ("np.log1p(np.exp(x))", [1000, -np.inf], [np.nan, 0]),
        ("opaque_log(x * x)", [1e200, 1], [np.nan, 2]),
        ("1 / (1 + np.exp(-x))", [-1000, 0], [0, 0.25]),
        ("1 / (1 + np.exp(-x)) + np.log1p(np.exp(x))", [-1000, 1000], [0, np.nan]),
        ("x * np.tanh(np.log1p(np.exp(x)))", [1000], [1]),
        ("np.where(x < 50, np.log1p(np.exp(x)), x)", [1000, 0], [1, 0.5]),
        ("np.log1p(np.exp(x))[1:]", [1000, 1000, 0], [0, np.nan, 0.5]),
        ("np.log(np.where([True, False], np.exp(x), 1))", [1000, 1000], [np.nan, 0]),
        ("np.minimum(np.sqrt(x * x), 5)", [1e200, 1], [0, 1]),
        ("x * x", [1e200, 1], [2e200, 2]),
        ("np.log(2 * x)", [0, 1], [np.inf, 1]),
        ("tg.relu(x) * [np.nan, 1]", [-1, 1], [0, 1]),
    ],
)
def test_what_the_overflow_does_not_touch_keeps_its_gradient(expression, x, expected, way):
    assert_array_equal(way(function(expression), np.float64(x)), expected)


def test_a_jacobian_is_spoilt_only_where_the_result_is():
    found = tg.jacobian(lambda x: np.log1p(np.exp(x)))([1000.0, 0.0])
    assert_array_equal(found, [[np.nan, 0], [0, 0.5]])


def fitted(f, X, engine):
    """A network trained on a loss that holds the slope of `f`, and not `f` itself."""

    def objective(net, x, y):
        return (tg.grad(lambda z: np.sum(f(z)))(x)[:, :1] * net(x[:, 1:]) - 1) ** 2

    net = nn.MLP([1, 1], seed=0, dtype=np.float32)
    nn.fit(net, X, objective=objective, batch_size=2, epochs=2, seed=0, engine=engine)
    return flat(net)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("f", [lambda z: np.log1p(np.exp(z)), lambda z: np.sqrt((1e18 * z) ** 2)])
def test_training_on_an_overflowed_slope_is_refused(f, engine):
    with pytest.raises(nn.NonFiniteError):
        fitted(f, [[1, 1], [90, 1], [1, 1], [1, 1]], engine)


@pytest.mark.parametrize("f", [lambda z: np.log1p(np.exp(z)), lambda z: 1 / (1 + np.exp(z))])
def test_the_engines_agree_when_the_overflowed_slope_is_not_used(f):
    X = [[1, 1], [2, 90], [1, 1], [3, 1]]
    assert_allclose(*(fitted(f, X, engine) for engine in ENGINES), 1e-5)


def saturated(x):
    return -np.log(1 - tg.sigmoid(x))


def test_an_underflowed_slope_does_not_absorb_in_the_forward_direction():
    assert np.isnan(tg.jvp(saturated, (40.0,), (1.0,))[1])
    tall = tg.jacobian(lambda x: saturated(x * np.linspace(0, 1, 40)))(40.0)
    assert np.isnan(tall[-1]) and np.isfinite(tall[:30]).all()


def test_a_mask_of_minus_infinity_leaves_the_gradient_alone():
    def f(x, mask):
        return tg.log_softmax(x + np.array([0, 0, mask, mask]))

    x = np.arange(4.0)
    assert_allclose(tg.jacobian(f)(x, -np.inf), tg.jacobian(f)(x, -1e4), equal_nan=False)


def test_a_derivation_says_why_a_gradient_is_nan():
    x = tg.Tensor(1000.0, requires_grad=True)
    assert "An overflow has reached" in tg.explain(np.log1p(np.exp(x))).text()
    assert "overflow" not in tg.explain(tg.softplus(x)).text()
