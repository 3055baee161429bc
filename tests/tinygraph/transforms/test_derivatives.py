"""jacobian, hessian, vjp and jvp; containers and argnums; a user's primitives; gradcheck."""

from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import tinygraph as tg
from tinygraph.backward import topological_order
from tinygraph.transforms import derivatives

rng = np.random.default_rng(0)
A, X, U, V = rng.normal(size=(2, 3)), rng.normal(size=3), rng.normal(size=2), rng.normal(size=3)
JACOBIAN = np.cos(A @ X)[:, None] * A


def wave(x):
    return np.sin(A @ x)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_jacobian_vjp_and_jvp_agree_with_the_closed_form():
    assert_allclose(tg.jacobian(wave)(X), JACOBIAN)
    value, pull = tg.vjp(wave, X)
    assert_allclose(value, wave(X))
    assert_allclose(pull(U), [U @ JACOBIAN])
    assert_allclose(pull(2 * U), [2 * U @ JACOBIAN])
    assert_allclose(tg.jvp(wave, (X,), (V,)), [wave(X), JACOBIAN @ V])


def test_hessian_and_its_product_with_a_vector():
    assert_allclose(tg.hessian(rosenbrock)(X), optimize.rosen_hess(X))
    assert_allclose(tg.jvp(tg.grad(rosenbrock), (X,), (V,))[1], optimize.rosen_hess_prod(X, V))


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_the_shape_is_the_results_and_then_the_arguments(shape):
    x = np.ones(shape, np.float32)
    jacobian = tg.jacobian(lambda x: np.stack([x, 2 * x]))(x)
    assert (jacobian.shape, jacobian.dtype) == ((2, *shape, *shape), np.float32)
    assert tg.hessian(lambda x: x**2)(x).shape == shape * 3


def test_constant_and_linear_functions():
    assert_array_equal(tg.jacobian(lambda x: np.ones(2))(X), np.zeros((2, 3)))
    assert_array_equal(tg.hessian(lambda x: V @ x)(X), np.zeros((3, 3)))
    assert_array_equal(tg.jvp(lambda x: np.ones(2), (X,), (V,))[1], [0, 0])
    assert tg.grad(lambda x: 3.0)(1.0) == 0


def test_a_tall_jacobian_takes_a_pass_for_each_input():
    t = np.linspace(0, 1, 200_000).reshape(2, -1)  # a pass for each row would take many minutes
    found = tg.jacobian(lambda p: p["a"] * np.exp(-p["k"][0] * t))({"a": 2, "k": [3, 0]})
    assert_allclose(found["a"], np.exp(-3 * t), strict=True)
    assert_allclose(found["k"], np.stack([-2 * t * np.exp(-3 * t), 0 * t], -1), strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f",
    [
        np.sqrt,
        np.sort,
        lambda z: np.where(z > 0, np.log(z), 0),
        lambda z: np.sqrt(z**2),
        lambda z: z / np.linalg.norm(z) + np.max(z),
        lambda z: opaque_cube(z),
    ],
)
def test_a_tall_jacobian_is_the_same_as_its_rows(f):
    def tall(x):
        return f(np.outer(np.arange(20.0) % 5, x).ravel())

    _, pull = tg.vjp(tall, [0.0, 2.0])
    assert_allclose(tg.jacobian(tall)([0.0, 2.0]), [pull(row)[0] for row in np.eye(40)], atol=1e-14)


def test_several_argnums():
    def f(a, text, b, *, scale):
        return scale * len(text) * a**2 * b

    assert tg.grad(f, argnums=(2, 0))(3.0, "ab", 5.0, scale=2) == (36, 120)
    assert tg.grad(f, argnums=-1)(3.0, "ab", 5.0, scale=2) == 36
    assert tg.hessian(f, argnums=(0, 2))(3.0, "a", 5.0, scale=1) == ((10, 6), (6, 0))
    assert tg.jvp(np.multiply, (2.0, 3.0), (10.0, 1.0)) == (6, 32)


def test_containers_keep_their_structure():
    Layer = namedtuple("Layer", "weight bias")
    parameters = {"layers": [Layer(A, U)], "unused": (1, [2.0, 3.0])}
    found = tg.grad(lambda p: np.sum(p["layers"][0].weight @ X - p["layers"][0].bias))(parameters)
    assert_allclose(found["layers"][0].weight, [X, X])
    assert_array_equal(found["layers"][0].bias, [-1, -1])
    assert type(found["unused"]) is tuple
    assert_array_equal(found["unused"][1], np.zeros(2), strict=True)


def test_results_may_be_containers():
    def f(p):
        return {"sum": p["a"] + p["b"], "both": (p["a"] * p["b"], p["a"])}

    point = {"a": 2.0, "b": 3.0}
    assert tg.jacobian(f)(point) == {
        "sum": {"a": 1, "b": 1},
        "both": ({"a": 3, "b": 2}, {"a": 1, "b": 0}),
    }
    assert tg.vjp(f, point)[1]({"both": (10.0, 100.0), "sum": 1.0}) == ({"a": 131, "b": 21},)
    assert tg.jvp(f, (point,), ({"b": 10.0, "a": 1.0},))[1] == {"sum": 11, "both": (23, 1)}


def test_the_transforms_can_stand_inside_a_loss():
    for inner in (
        lambda w: tg.jacobian(lambda x: np.tanh(w @ x))(X),
        lambda w: tg.hessian(lambda x: np.sum(np.tanh(w @ x)))(X),
        lambda w: tg.jvp(lambda x: np.tanh(w @ x), (X,), (V,))[1],
        lambda w: tg.jvp(wave, (X,), (w[0],))[1],
        lambda w: tg.vjp(wave, X)[1](w[:, 0])[0],
    ):
        assert tg.gradcheck(inner, A)


def test_results_are_the_callers_own():
    x = np.ones(2)
    value, pull = tg.vjp(lambda x: x, x)
    (gradient,) = pull(x)
    value[:] = gradient[:] = 7
    assert_array_equal(x, [1, 1])


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("BFGS", {}),
        ("L-BFGS-B", {}),
        ("SLSQP", {}),
        ("trust-exact", {"hess": tg.hessian(rosenbrock)}),
        ("Newton-CG", {"hessp": lambda x, v: tg.jvp(tg.grad(rosenbrock), (x,), (v,))[1]}),
    ],
)
def test_results_go_straight_into_minimize(method, options):
    both = tg.value_and_grad(rosenbrock)
    result = optimize.minimize(both, [-1.2, 1], jac=True, method=method, tol=1e-10, **options)
    assert_allclose(result.x, [1, 1], atol=1e-4)


def test_a_jacobian_goes_straight_into_least_squares():
    t = np.linspace(0, 2, 50)

    def residuals(p):
        return p[0] * np.exp(-p[1] * t) - 2 * np.exp(-3 * t)

    assert_allclose(optimize.least_squares(residuals, [1, 1], tg.jacobian(residuals)).x, [2, 3])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tg.grad(wave)(X), ValueError, "tg.jacobian"),
        (lambda: tg.grad(np.sin, argnums=1)(1.0), ValueError, "argnums"),
        (lambda: tg.grad(np.add, argnums=(0, -2))(1.0, 2.0), ValueError, "twice"),
        (lambda: tg.grad(np.sin)("one"), TypeError, "Expected numbers"),
        (lambda: tg.vjp(wave, X)[1](V), ValueError, "shape"),
        (lambda: tg.jvp(wave, X, V), TypeError, "tuples"),
        (lambda: tg.jvp(wave, (X,), (U,)), ValueError, "shape"),
        (lambda: tg.jvp(wave, (X,), (V, V)), ValueError, "1 arrays"),
        (lambda: tg.jacobian(np.sin)(np.zeros(3_000_000)), MemoryError, "GiB"),
        (lambda: tg.hessian(np.sum)(np.zeros(3_000_000)), MemoryError, "GiB"),
        (lambda: tg.gradcheck(np.sin), ValueError, "arguments"),
        (lambda: tg.gradcheck(np.sin, 1.0, order=3), ValueError, "order"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@tg.primitive
def softsign(x):
    return x / (1 + np.abs(x)), lambda g, y: g * (1 - np.abs(y)) ** 2


@tg.primitive
def opaque_cube(x):
    x = np.asarray(x)
    return x**3, lambda g, y: g * 3 * x**2


@tg.primitive
def scaled_product(a, b, *, scale=1):
    return scale * a * b, lambda g, y: g * scale * b, lambda g, y: g * scale * a


def test_a_primitive_of_numpy_calls_has_every_order():
    assert type(softsign(X)) is np.ndarray
    assert_allclose(tg.grad(tg.grad(tg.grad(softsign)))(1.0), 6 / 16)
    assert tg.gradcheck(softsign, X, order=2)


def test_a_primitive_broadcasts_and_takes_options():
    assert tg.gradcheck(lambda a, b: scaled_product(a, b, scale=3), U[:, None], X, order=2)
    with pytest.raises(TypeError, match="positional"):
        tg.grad(lambda s: scaled_product(s, 2.0, scale=s))(1.0)


def test_zero_absorbs_in_a_users_elementwise_primitive():
    root = tg.primitive(lambda x: (np.sqrt(x).astype(x.dtype), lambda g, y: g / (2 * y)))
    assert_array_equal(tg.grad(lambda x: root(x)[1])([0.0, 4.0]), [0, 0.25])


def test_an_opaque_primitive_has_a_first_derivative_only():
    assert tg.grad(opaque_cube)(2.0) == 12
    for higher in (
        lambda: tg.grad(tg.grad(opaque_cube))(2.0),
        lambda: tg.hessian(opaque_cube)(2.0),
        lambda: tg.jvp(opaque_cube, (2.0,), (1.0,)),
    ):
        with pytest.raises(TypeError, match="`opaque_cube` is opaque"):
            higher()


def test_an_opaque_primitive_is_no_obstacle_where_its_first_derivative_is_enough():
    assert tg.grad(lambda w: w * tg.grad(opaque_cube)(2.0))(5.0) == 12


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda x: x * 2, TypeError, "one closure for each input"),
        (lambda x: (x * 2,), TypeError, "one closure for each input"),
        (lambda x: (x * 2, lambda g, y: g[:2]), ValueError, r"shape \(2,\) for an input of shape"),
    ],
)
def test_a_malformed_rule_is_named(rule, error, message):
    with pytest.raises(error, match=message):
        tg.grad(lambda x: np.sum(tg.primitive(rule)(x)))(X)


def test_gradcheck_says_which_input_and_element_is_off_and_by_how_much():
    error = np.array([[0, 0, 0], [0, 0, 0.25]])
    faulty = tg.primitive(lambda x: (2 * x, lambda g, y: g * (2 + error)))
    with pytest.raises(AssertionError) as raised:
        tg.gradcheck(lambda x, p: np.sum(x * faulty(p["w"])), np.ones(3), {"w": A})
    assert str(raised.value) == (
        "The derivative of the result by input 1['w'], element [1, 2], is 2.25 by autodiff but 2 "
        "by finite differences: off by 0.25. 1 of 9 derivatives disagree."
    )


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.log, [1e-9, 1e9]),
        (np.sin, 1e5),
        (np.exp, [-30, 30]),
        (np.abs, 1e-5),
        (lambda x: x**3, 0),
        (lambda x: 1e8 + x, 1),
        (np.tanh, np.float32([0.3])),
        (np.tanh, tg.Tensor([0.3], requires_grad=True)),
    ],
)
def test_gradcheck_passes_right_rules_and_fails_wrong_ones_at_any_scale(f, x):
    assert tg.gradcheck(f, x) is True
    with pytest.raises(AssertionError, match="off by"):
        tg.gradcheck(lambda x: f(x) * 1.01 + 0.01 * x.detach() + 0.01 * f(x.detach()), x)


def test_gradcheck_leaves_other_arguments_and_tensors_alone():
    w = tg.Tensor(2.0, requires_grad=True)
    assert tg.gradcheck(lambda x, index: w * x[index], X, np.array([0, 0]), argnums=0)
    assert w.grad is None


def test_the_work_of_a_nested_call_does_not_grow_with_the_graph_around_it(monkeypatch):
    walked = []

    def counting(*arguments, **options):
        walked.append(len(nodes := topological_order(*arguments, **options)))
        return nodes

    def descend(x):
        for _ in range(100):
            x = x - 0.01 * tg.grad(lambda x: x**2)(x)
        return x

    monkeypatch.setattr(derivatives, "topological_order", counting)
    assert tg.grad(descend)(1.0) == pytest.approx(0.98**100)
    assert set(walked[:-1]) == {2}


def test_a_finished_call_leaves_only_constants_behind():
    kept = []
    tg.grad(lambda x: kept.append(x * x) or kept[0])(3.0)
    slope = tg.grad(lambda y: y * y * kept[0])(1.0)
    assert (type(slope), slope) == (np.ndarray, 18)


def test_an_enclosing_variable_may_be_returned_or_reached_through_an_old_node():
    def outer(w):
        square = w * w
        value, slope = tg.value_and_grad(lambda x: square)(1.0)
        return value + slope + tg.grad(lambda x: square * x * x)(w)

    assert tg.grad(outer)(2.0) == 4 + 24


def test_what_a_call_keeps_beside_its_result_is_a_constant_to_the_next():
    state, w = {"h": 0.0}, np.array(1.0)

    def step(w):
        h = w + state["h"]
        state["h"] = 0.5 * h
        return h**2

    for _ in range(2):
        w -= 0.25 * tg.grad(step)(w)
    assert w == 0


def test_a_graph_whose_leaves_are_frozen_is_a_constant_until_they_thaw():
    w = tg.Tensor(3.0, requires_grad=True)
    square = w * w
    for is_tracked in (True, False, True):
        w.requires_grad = is_tracked
        assert isinstance(tg.grad(lambda x: x * x * square)(1.0), tg.Tensor) == is_tracked
