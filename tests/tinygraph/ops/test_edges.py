"""Gradients where engines go wrong: singular points, ties, masked NaN, extremes, empty arrays."""

import numpy as np
import pandas as pd
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support import load_cases

import tinygraph as tg
from tinygraph.core.storage import unwrap

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAMES = {"np": np, "tg": tg, "la": la, "special": special, "pd": pd, "nan": np.nan}
nan, inf = np.nan, np.inf
HALF_ROOT = 0.5**0.5


def by_backward(f, inputs):
    tensors = {name: tg.Tensor(x, requires_grad=True) for name, x in inputs.items()}
    value = f(tensors)
    value.backward()
    unused = {name: np.zeros_like(x) for name, x in tensors.items()}
    return value.data, {
        name: unused[name] if x.grad is None else x.grad for name, x in tensors.items()
    }


def by_grad(f, inputs):
    return tg.value_and_grad(f)(inputs)


both_ways = pytest.mark.parametrize("differentiate", [by_backward, by_grad])


@both_ways
@pytest.mark.parametrize("case", load_cases("gradients"), ids=lambda case: case["name"])
def test_published_cases(case, differentiate):
    dtype = np.dtype(case.get("dtype", "float64"))
    inputs = {name: np.array(x, dtype) for name, x in case["inputs"].items()}
    value, gradients = differentiate(
        lambda variables: np.sum(eval(case["expr"], NAMES | inputs | variables)),
        {name: inputs[name] for name in case["grads"]},
    )
    floating = dtype if dtype.kind == "f" else np.float64
    tolerances = 1e-5 if dtype == np.float32 else 1e-9, case.get("atol", 1e-15)
    assert_allclose(value, np.array(case["value"], floating), *tolerances, strict=True)
    for name, expected in case["grads"].items():
        assert_allclose(gradients[name], np.array(expected, floating), *tolerances, strict=True)


ORDERS = ["None", "0", "1", "2", "3", "0.5", "-1", "-2", "np.inf", "-np.inf"]
MATRIX_ORDERS = ["'fro'", "'nuc'", "1", "-1", "2", "-2", "np.inf", "-np.inf"]
ZEROS, EYE = [[0, 0], [0, 0]], [[1, 0], [0, 1]]
RANK_2 = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]

# The expression, x, and the gradient of the expression's sum.
SINGULAR = [
    ("np.hypot(x[0], x[1])", [0, 0], [0, 0]),
    ("np.hypot(x, 0)", [-2, 0, 3], [-1, 0, 1]),
    ("np.arctan2(x[0], x[1])", [0, 0], [0, 0]),
    ("np.arctan2(x[0], x[1])", [0, -2], [-0.5, 0]),
    *[(f"la.norm(x, {order})", [0, 0], [0, 0]) for order in ORDERS],
    *[(f"la.norm(x, {order})", ZEROS, ZEROS) for order in MATRIX_ORDERS],
    *[(f"la.norm(x, {order})", [0, -2], [0, -1]) for order in [0.5, 1, 1.5, 2, 3]],
    ("la.norm(x, -1)", [0, 2], [0, 0]),
    ("la.norm(x, axis=1)", [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    ("la.norm(x, 'nuc')", [[1, 1], [1, 1]], [[0.5, 0.5], [0.5, 0.5]]),
    ("la.norm(x[:, None] - x, axis=-1)", [[0, 0], [3, 4]], [[-1.2, -1.6], [1.2, 1.6]]),
    ("np.sqrt(x @ x)", [0, 0], [0, 0]),
    ("np.sqrt(np.dot(x, x))", [0, 0], [0, 0]),
    ("np.sqrt(np.einsum('ij,ij->i', x, x))", [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    ("np.sqrt(np.var(x))", [2, 2], [0, 0]),
    ("np.sqrt(np.abs(x))", [0, 4], [0, 0.25]),
    ("np.sqrt(-x)", [0], [-inf]),
    ("np.std(x, axis=1, ddof=1)", [[2, 2], [0, 2]], [[0, 0], [-HALF_ROOT, HALF_ROOT]]),
    ("np.std(x)", [0.1, 0.1, 0.1], [0, 0, 0]),
    ("np.nanstd(x)", [2, nan, 2], [0, 0, 0]),
    ("np.cbrt(x)", [0, -8], [inf, 1 / 12]),
    ("np.arcsin(x)", [1, -1], [inf, inf]),
    ("np.arccosh(x)", [1], [inf]),
    ("np.log(x)", [0], [inf]),
    ("np.sinc(x)", [0, 1], [0, -1]),
    ("x ** np.array([0, 1, 2])", [0, 0, 0], [0, 1, 0]),
    ("np.polyval([3, 2, 1], x)", [0], [2]),
    ("np.vander(x, 3)", [0], [1]),
    ("la.det(x)", [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    ("la.det(x)", RANK_2, [[-3, 6, -3], [6, -12, 6], [-3, 6, -3]]),
    ("la.det(x)", ZEROS, ZEROS),
    ("la.det(x)", [[0]], [[1]]),
    ("la.det(x)", [ZEROS, EYE], [ZEROS, EYE]),
    ("la.det(np.diag(x))", [0, *range(1, 10)], [362880] + [0] * 9),
    ("la.slogdet(x)[1]", [[0, 0], [0, 2]], [[inf, 0], [0, 0]]),
    ("la.eigh(x)[0]", EYE, EYE),
    ("np.log(la.eigvalsh(2 * x))", EYE, EYE),
    ("la.eigh(x)[1] ** 2", EYE, ZEROS),
    ("la.eigh(np.diag(x))[1][:, :2] ** 2", [1, 1, 2], [0, 0, 0]),
    ("la.svdvals(x)", EYE, EYE),
    ("special.xlogy(x[0], x[1])", [0, 0], [0, 0]),
    ("special.xlogy(x[0], x[1])", [0, 2], [np.log(2), 0]),
    ("special.xlogy([0, 3], x)", [0, 2], [0, 1.5]),
    ("special.xlog1py([0, 3], x)", [-1, 1], [0, 1.5]),
    ("special.rel_entr([0, 1], x)", [0, 2], [0, -0.5]),
    ("special.entr(tg.softmax(x))", [0, -1000], [0, 0]),
    ("np.sqrt(tg.softmax(x))", [0, -1000], [0, 0]),
    ("np.prod(x)", [0, 3, 0], [0, 0, 0]),
    ("np.prod(x, axis=0)", [[0, 2], [3, 5]], [[3, 5], [0, 2]]),
    ("np.cumprod(x)", [0, 2, 0, 5], [3, 0, 0, 0]),
    ("np.nanprod(x)", [0, nan, 4], [4, 0, 0]),
]
TIES = [
    ("np.min(x, axis=1)", [[1, 1], [2, 3]], [[0.5, 0.5], [1, 0]]),
    ("np.max(x, initial=2)", [2, 1], [0.5, 0]),
    ("np.max(x)", [-inf, -inf], [0.5, 0.5]),
    ("np.nanmax(x)", [3, nan, 3], [0.5, 0, 0.5]),
    ("np.ptp(x)", [1, 1], [0, 0]),
    ("np.fmax(x, [1, nan, 0])", [1, 1, nan], [0.5, 1, 0]),
    ("np.fmin(1, x)", [1, 0, nan], [0.5, 1, 0]),
    ("np.sort(x) * [1, 2, 6]", [5, 1, 1], [6, 1.5, 1.5]),
    ("np.sort(x, axis=0)[0]", [[1, 1], [1, 2]], [[0.5, 1], [0.5, 0]]),
    ("np.partition(x, 0)[0]", [1, 2, 1], [0.5, 0, 0.5]),
    ("np.median(x)", [2, 1, 2, 3, 2], [1 / 3, 0, 1 / 3, 0, 1 / 3]),
    ("np.median(x)", [1, 2, 1, 3], [0.25, 0.5, 0.25, 0]),
    ("np.quantile(x, 0.25)", [1, 5, 1], [0.5, 0, 0.5]),
    ("np.percentile(x, 100)", [5, 1, 5], [0.5, 0, 0.5]),
    ("np.maximum.accumulate(x)", [1, 1, 0, 1, 2], [7 / 3, 4 / 3, 0, 1 / 3, 1]),
    ("np.clip(1, x[0], x[1])", [1, 3], [0.5, 0]),
    ("np.interp(x, [0, 1, 2], [0, 2, 6])", [-1, 0, 1, 2, 3], [0, 1, 3, 2, 0]),
    ("np.copysign(x, -1)", [-2, 0, 2], [1, 0, -1]),
    ("la.norm(x, np.inf)", [-2, 2, 1], [-0.5, 0.5, 0]),
    ("la.eigvalsh(x)[-1]", EYE, [[0.5, 0], [0, 0.5]]),
    ("la.norm(x, 2)", EYE, [[0.5, 0], [0, 0.5]]),
    ("x % 2 + x // 2 + np.round(x) + np.sign(x)", [0, 2, -3.5], [1, 1, 1]),
]
MASKED = [
    ("np.nansum((x - [nan, 1]) ** 2)", [5, 3], [0, 4]),
    ("np.nanmean(np.abs(x - [nan, 1, 9]))", [5, 3, 3], [0, 0.5, -0.5]),
    ("np.nansum(np.log(x))", [-1, 2], [0, 0.5]),
    ("np.nansum(np.nanmean(x, axis=1))", [[nan, nan], [1, 3]], [[0, 0], [0.5, 0.5]]),
    ("np.nansum(np.nanmedian(x, axis=1))", [[nan, nan], [1, nan]], [[0, 0], [1, 0]]),
    ("np.nanmin(x * [nan, 2])", [1, 1], [0, 2]),
    ("np.nanvar(x * [nan, 1, 1])", [1, 1, 3], [0, -1, 1]),
    ("np.nancumsum(np.sqrt(x))", [-1, 4], [0, 0.25]),
    ("np.nan_to_num(x / [0, 2])", [0, 1], [0, 0.5]),
    ("np.nan_to_num(1 / x, posinf=0)", [0, 1], [0, -1]),
    ("np.mean(x * [nan, 2], where=[False, True])", [1, 1], [0, 2]),
    ("np.sqrt(x)[x > 0]", [-1, 0, 4], [0, 0, 0.25]),
    ("np.log(x)[1:]", [0, 2], [0, 0.5]),
    ("np.log(x).at[0].set(0)", [0, 2], [0, 0.5]),
    ("np.max(np.log(x))", [0, 2], [0, 0.5]),
    ("np.maximum(np.log(x), -100)", [0, 2], [0, 0.5]),
    ("np.clip(np.exp(x), 0, 5)", [1000, 0], [0, 1]),
    ("np.select([x > 0, x < 0], [np.log(x), np.log(-x)])", [2, 0, -2], [0.5, 0, -0.5]),
    ("np.where(x == 0, 1, np.sin(x) / x)", [0], [0]),
    ("np.where(x > 0, x * np.log(x), 0)", [0, 1], [0, 1]),
    ("np.sort(np.sqrt(x))[0]", [-1, 4], [0, 0.25]),
    ("np.cumprod(x)[:2]", [2, 3, nan], [4, 2, 0]),
    ("np.outer(x, [nan, 2])[:, 1]", [1, 1], [2, 2]),
    ("tg.logsumexp(np.log(x))", [0, 2], [0, 0.5]),
    ("tg.softmax(np.where([True, False], x, -np.inf))[0]", [1, nan], [0, 0]),
    ("la.det(x)[1]", [[[nan, 1], [1, 1]], EYE], [ZEROS, EYE]),
    ("la.slogdet(x)[1][1]", [ZEROS, EYE], [ZEROS, EYE]),
    ("np.max(x)", [nan, 1], [nan, nan]),  # what is not masked is not hidden
    ("np.prod(x)", [nan, 2], [2, nan]),
]
EXTREME = [
    ("np.arcsinh(x)", [1e200, -1e200, 1e-200], [1e-200, 1e-200, 1]),
    ("np.arccosh(x)", [1e200], [1e-200]),
    ("np.arctan(x)", [1e150, 1e200, inf], [1e-300, 0, 0]),
    ("np.arctanh(x)", [1 - 2**-40], [2**39 / (1 - 2**-41)]),
    ("np.arcsin(x)", [1 - 2**-41], [2**20 / (1 - 2**-42) ** 0.5]),
    ("np.log10(x)", [1e308], [1e-308 / np.log(10)]),
    ("np.sinc(x)", [1e-9], [-(np.pi**2) / 3 * 1e-9]),
    ("np.reciprocal(x)", [1e-150, 1e150], [-1e300, -1e-300]),
    ("0.5 ** x", [inf, 2000], [0, 0]),
    ("np.logaddexp(x[0], x[1])", [-inf, -inf], [0.5, 0.5]),
    ("np.logaddexp(x[0], x[1])", [-100, 0], [np.exp(-100), 1]),
    ("np.logaddexp2(x[0], x[1])", [1e18, 1e18], [0.5, 0.5]),
    ("np.logaddexp2(x[0], x[1])", [2001, 2000], [2 / 3, 1 / 3]),
    ("np.logaddexp2(x[0], x[1])", [-inf, 3], [0, 1]),
    ("np.logaddexp.reduce(x)", [1000, 1000, -inf], [0.5, 0.5, 0]),
    ("np.hypot(x[0], x[1])", [inf, 1], [1, 0]),
    *[
        (expression, [3 * size, 4 * size], gradient)
        for size in (1e200, 1e-200)
        for expression, gradient in [
            ("np.hypot(x[0], x[1])", [0.6, 0.8]),
            ("la.norm(x)", [0.6, 0.8]),
            ("la.norm(x, 3)", [9 / 91 ** (2 / 3), 16 / 91 ** (2 / 3)]),
            ("np.std(x)", [-0.5, 0.5]),
            ("np.arctan2(x[0], x[1])", [0.16 / size, -0.12 / size]),
        ]
    ],
    ("la.norm(x, 1000)", [1, 1000], [0, 1]),
    ("np.var(x)", [1e9, 1e9 + 2], [-1, 1]),
    ("np.prod(x)", [1e200, 1e-200, 1e100], [1e-100, 1e300, 1]),
    ("np.median(x)", [1, inf, 2], [0, 0, 1]),
    ("la.det(np.diag(x))", [1e-200, 1e-200], [1e-200, 1e-200]),
    ("la.slogdet(np.diag(x))[1]", [1e-200, 1e-200], [1e200, 1e200]),
    ("np.log(la.eigvalsh(np.diag(x)))", [1e20, 1, 2], [1e-20, 1, 0.5]),
    ("special.log_expit(x)", [-1000, 100], [1, np.exp(-100)]),
    ("special.log_ndtr(x)", [-1e8, 100], [1e8, 0]),
    ("special.erf(x)", [20, inf], [2 / np.pi**0.5 * np.exp(-400), 0]),
    ("special.erfcx(x)", [1e8], [-1e-16 / np.pi**0.5]),
]
SHAPES_AND_TYPES = [
    *[
        (f"{function}(x[:0])", [1, 2], [0, 0])
        for function in (
            *("np.prod", "np.cumsum", "np.cumprod", "np.sort", "np.median", "np.var", "np.std"),
            *("np.nanmean", "np.diff", "np.flip", "np.trapezoid", "la.norm", "tg.logsumexp"),
        )
    ],
    ("x[[]]", [1, 2], [0, 0]),
    ("np.concatenate([x[:0], x])", [1, 2], [1, 1]),
    ("np.einsum('i,j->j', x[:0], x)", [1, 2], [0, 0]),
    ("np.max(x[:0], initial=0)", [1], [0]),
    ("np.repeat(x, [0, 3])", [1, 2], [0, 3]),
    ("np.pad(x, {-1: (0, 2)}, constant_values=x[0])", [1, 2], [3, 1]),
    ("np.hstack([x, 1, x[0]])", [1, 2], [2, 1]),
    ("[1, 2] @ x", [1, 2], [1, 2]),
    ("np.ones((3, 2)) @ x", [1, 2], [3, 3]),
    ("2 ** x", [0], [np.log(2)]),
    ("np.int64(7) % x + divmod(x, 2)[1]", [3], [-1]),
    ("sum(x) + max(x) + abs(x[0])", [-1, 2], [0, 2]),
    ("pd.DataFrame([[1, 2], [3, 4]]) * x", [1, 2], [4, 6]),
    ("x[pd.Series([1, 1])]", [1, 2], [0, 2]),
    ("np.average(x, weights=pd.Series([1, 3]))", [1, 2], [0.25, 0.75]),
    ("np.average(x, weights=x > 1)", [1, 2], [0, 1]),
    ("x[np.argsort(x)[:1]] + x[np.argmax(x)]", [3, 1, 2], [1, 1, 0]),
    ("x[(x > 1).copy()]", [1, 2], [0, 1]),
    ("x * (x > 1).astype(int) + np.zeros_like(x)", [1, 2], [0, 1]),
    ("x.compress(x > 1).real.conjugate()", [1, 2], [0, 1]),
    ("x.astype(np.float32) * 3", [1], [3]),
]


@both_ways
@pytest.mark.parametrize(
    ("expression", "x", "expected"), [*SINGULAR, *TIES, *MASKED, *EXTREME, *SHAPES_AND_TYPES]
)
def test_gradient(expression, x, expected, differentiate):
    x, expected = np.array(x, float), np.array(expected, float)
    _, found = differentiate(lambda named: np.sum(eval(expression, NAMES | named)), {"x": x})
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1
    assert_allclose(np.where(expected == 0, 0, found["x"]), expected, 1e-12, strict=True)
    assert_allclose(found["x"][expected == 0], 0, atol=1e-15 * scale)


@pytest.mark.parametrize(
    "function",
    [
        *(np.max, np.min, np.prod, np.var, np.std, np.median, np.ptp, np.sort, np.cumprod),
        *(la.norm, tg.softmax, tg.log_softmax, tg.logsumexp, np.maximum.accumulate),
    ],
)
@pytest.mark.parametrize("poison", [nan, inf, -inf])
def test_a_masked_row_does_not_reach_the_others(function, poison):
    def loss(shift, rows):
        return np.sum(function(rows * shift, axis=1)[-1] ** 2)

    shift, rows = np.array([1.0, 2.0, 3.0]), np.array([[1, poison, 2], [0.3, -0.2, 0.5]])
    for derivative in (tg.grad(loss), tg.hessian(loss)):
        assert_allclose(derivative(shift, rows), derivative(shift, rows[1:]), 1e-12, 1e-15, False)


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("np.prod(x)", [0, 0, 3], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
        ("np.prod(x)", [0, 2, 3], [[0, 3, 2], [3, 0, 0], [2, 0, 0]]),
        ("np.cumprod(x)", [0, 0, 3], [[0, 4, 0], [4, 0, 0], [0, 0, 0]]),
        ("la.det(x.reshape(2, 2))", [0] * 4, np.fliplr(np.diag([1, -1, -1, 1]))),
        ("np.logaddexp(x[0], x[1])", [7, 7], [[0.25, -0.25], [-0.25, 0.25]]),
        ("np.logaddexp(0, x)", [-1000, 1000], ZEROS),
        ("np.var(x)", [3, 3], [[0.5, -0.5], [-0.5, 0.5]]),
        ("la.norm(x)", [0, 0], ZEROS),
        ("la.norm(x)", [0, 2], [[0.5, 0], [0, 0]]),
        ("np.hypot(x[0], x[1])", [0, 2], [[0.5, 0], [0, 0]]),
        ("np.sinc(x)", [0], [[-(np.pi**2) / 3]]),
        ("x ** np.array([1, 2])", [0, 0], [[0, 0], [0, 2]]),
        ("np.nansum((x - [nan, 1]) ** 2)", [1, 1], [[0, 0], [0, 2]]),
        ("special.xlogy(x[0], x[1])", [0, 2], [[0, 0.5], [0.5, 0]]),
    ],
)
def test_hessian(expression, x, expected):
    found = tg.hessian(lambda x: np.sum(eval(expression, NAMES | {"x": x})))(x)
    assert_allclose(found, expected, 1e-12, 1e-15)


@pytest.mark.parametrize("weights", [[[1, 2], [3, 4]], [[1, 0], [0, 4]]])
def test_a_matrix_rebuilt_from_repeated_values_gives_nan_rather_than_a_wrong_gradient(weights):
    def rebuilt(x):
        w, v = la.eigh(x)
        return np.sum((v * w) @ v.T * weights)

    assert np.isnan(tg.grad(rebuilt)(np.eye(2))).any()


def test_a_singular_matrix_rebuilt_from_its_svd():
    def rebuilt(x):
        u, s, vh = la.svd(x)
        return np.sum((u * s) @ vh * [[1, 2], [3, 5]])

    assert_allclose(tg.grad(rebuilt)([[1, 2], [2, 4]]), [[1, 2], [3, 5]])


@pytest.mark.parametrize(("dtype", "size"), [(float, 1e200), (np.float32, 1e30)])
def test_a_norm_neither_overflows_nor_vanishes(dtype, size):
    for scale in (size, 1 / size):
        assert_allclose(
            la.norm(tg.Tensor(dtype(scale) * np.array([3, 4], dtype))).data, 5 * scale, 1e-6
        )


@pytest.mark.parametrize(
    "expression",
    [
        "np.median(x, axis=0)",
        "np.quantile(x, [0, 0.4], axis=0)",
        "np.nanmedian(x, axis=0)",
        "np.nanmax(x, axis=0)",
        "np.nanstd(x, axis=0)",
        "np.sort(x)",
        "np.interp(x, [0, 1, 1, 3], [5, 6, 7, 8], left=-1, right=-2)",
        "np.nan_to_num(1 / x)",
        "np.remainder(x, -2)",
        "np.heaviside(x, 0.3)",
        "special.xlogy(x[:, None], x)",
        "special.rel_entr(x[:, None], x)",
        "special.entr(x)",
        "special.logit(x)",
    ],
)
def test_values_at_nan_and_on_boundaries_are_numpys(expression):
    x = np.array([[nan, nan, 0, -1], [nan, 1, 3, 0.5]])
    ours = eval(expression, NAMES | {"x": tg.Tensor(x, requires_grad=True)})
    assert_allclose(unwrap(ours), eval(expression, NAMES | {"x": x}), 1e-14, strict=True)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("np.unique(x)", TypeError, "unique.*would lose the gradient"),
        ("np.add.reduceat(x, [0])", TypeError, "reduceat.*would lose the gradient"),
        ("np.take(x, [0], out=np.zeros(1))", TypeError, "out="),
        ("np.nansum(x, out=np.zeros(()))", TypeError, "out"),
        ("np.quantile(x, x[0, 0] / 9)", TypeError, "would lose the gradient"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", TypeError, "reflect_type="),
        ("np.pad(x, 1, 'linear_ramp')", TypeError, "linear_ramp"),
        ("la.svd(x)", TypeError, "full_matrices=False"),
        ("x.tolist()", TypeError, "would lose the gradient"),
        ("x.sort()", TypeError, r"np\.sort"),
        ("np.quantile(x, 2)", ValueError, "range"),
        ("np.einsum('ij,ij', x, x.T)", ValueError, "mismatch"),
        ("np.tensordot(x, x.T)", ValueError, "don't match"),
        ("np.average(x, weights=[1, 2])", ValueError, "Weights"),
        ("np.split(x, 2, axis=1)", ValueError, "equal division"),
        ("np.take(x, 0, axis=2)", IndexError, "range|bounds"),
        ("np.sort(x, axis=2)", IndexError, "range|bounds"),
        ("la.eigh(x)", la.LinAlgError, "square"),
    ],
)
def test_what_is_unsupported_or_wrong_is_refused(expression, error, message):
    with pytest.raises(error, match=message):
        eval(expression, NAMES | {"x": tg.Tensor(RANK_2[:2], requires_grad=True)})


def test_an_untracked_tensor_can_go_anywhere():
    x = tg.Tensor([[2.0, 1.0, 2.0]])
    assert_array_equal(np.unique(x), [1, 2])
    assert x.tolist() == [[2, 1, 2]]
    assert 1 in x and 3 not in x
