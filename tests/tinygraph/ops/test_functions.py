"""Every function in the registry: its value against NumPy, its derivatives against differences."""

import numpy as np
import pytest
from function_cases import CASES, Case, V
from numpy.testing import assert_allclose
from running_cases import MANUAL, each, results, tracked, variables
from support import ROOT

import tinygraph as tg
from tinygraph.compiler import Loop
from tinygraph.core.batches import Batches
from tinygraph.core.operand import REGISTRY
from tinygraph.core.storage import unwrap


def check_values(case, arrays, given, tolerance):
    for ours, theirs in zip(results(case, *given), results(case, *arrays), strict=True):
        if isinstance(theirs, np.dtype):
            assert ours == theirs
            continue
        ours, theirs = np.asarray(unwrap(ours)), np.asarray(theirs)
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
        assert ours.dtype == theirs.dtype or ours.dtype == arrays[0].dtype
        assert_allclose(ours, theirs, tolerance, tolerance)


def gradients(case, given):
    """For those of `given` that are Tensors, by way of `.backward()`."""
    outputs = [y for y in results(case, *given) if getattr(y, "requires_grad", False)]
    total = sum(np.sum(y * np.cos(np.arange(y.size)).reshape(y.shape)) for y in outputs)
    if outputs:
        total.backward()
    tensors = [x for x in given if isinstance(x, tg.Tensor)]
    return [np.zeros_like(x) if x.grad is None else x.grad for x in tensors]


def check_derivatives(case):
    arrays = variables(case)

    def with_gaps_kept(*xs):
        xs = [np.where(np.isnan(array), np.nan, x) for x, array in zip(xs, arrays)]
        return results(case, *xs)

    assert tg.gradcheck(with_gaps_kept, *map(np.nan_to_num, arrays), order=2, atol=1e-8)


DIFFERENTIABLE = [case for case in CASES if case.differentiable]
# NumPy looks for Tensors among only this many of these functions' variables.
NOT_ALONE = {np.pad: 1, np.full_like: 1, np.select: 2, np.interp: 3}


def test_every_registered_function_has_a_case():
    assert {MANUAL["name_of"](f) for f in set(REGISTRY) - {c.function for c in CASES}} == set()


def test_what_the_manual_calls_differentiable_is_checked_as_such():
    assert set(MANUAL["differentiable"]()) <= {case.function for case in DIFFERENTIABLE}


def test_the_manual_lists_the_registry():
    page = (ROOT / "docs" / "functions.md").read_text("utf-8")
    assert page == MANUAL["page"](), "run `python docs/make_functions.py`"


@each(CASES)
def test_values(case):
    arrays = variables(case)
    check_values(case, arrays, [tracked(x) for x in arrays], 1e-13)


@each(DIFFERENTIABLE)
def test_first_and_second_derivatives(case):
    check_derivatives(case)


@each([case for case in DIFFERENTIABLE if len(variables(case)) > 1])
def test_one_tensor_among_plain_arrays(case):
    arrays = variables(case)
    expected = gradients(case, [tracked(x) for x in arrays])
    for i in range(len(arrays))[: NOT_ALONE.get(case.function)]:
        given = [tracked(x) if j == i else x for j, x in enumerate(arrays)]
        check_values(case, arrays, given, 1e-13)
        assert_allclose(gradients(case, given)[0], expected[i], 1e-12, 1e-12)


@each(DIFFERENTIABLE)
def test_float32(case):
    arrays = variables(case, np.float32)
    check_values(case, arrays, [tracked(x) for x in arrays], 2e-5)
    singles = gradients(case, [tracked(x) for x in arrays])
    doubles = gradients(case, [tracked(x.astype(np.float64)) for x in arrays])
    for single, double in zip(singles, doubles, strict=True):
        assert single.dtype == np.float32
        assert_allclose(single, double, 1e-3, 1e-4)


COMPILING = """
    clip logaddexp hypot arctan2 sinc var std average nansum nanmean nanmax prod cumsum cumprod
    accumulate diff pad roll tile dot einsum kron convolve vector_norm xlogy gammaln erf logit
"""


@each({c.function: c for c in DIFFERENTIABLE if c.function.__name__ in COMPILING.split()}.values())
def test_what_losses_commonly_use_compiles(case):
    arrays = variables(case)
    gradient = tg.grad(lambda xs: sum(np.sum(np.sin(y)) for y in results(case, *xs)))
    loop = Loop(lambda state, _: (gradient(state), 0.0), arrays, [np.zeros(1)], Batches.of(1, 1))
    for own, given in zip(loop.state, arrays):
        own[...] = given
    loop.run_in_order()
    for native, eager in zip(loop.state, gradient(arrays), strict=True):
        assert_allclose(native, eager, 1e-11, 1e-12)


WRONG_RULES = {
    "sign": lambda x: (np.cos(x), lambda g, y: g * np.sin(x)),
    "a hundredth of a percent": lambda x: (np.exp(x), lambda g, y: g * y * 1.0001),
    "no upstream": lambda x: (np.sum(x**2), lambda g, y: 2 * x),
    "not transposed": lambda x: (x.T, lambda g, y: g),
    "no slope": lambda x: (np.sin(x), None),
    "NaN": lambda x: (x, lambda g, y: g * np.nan),
    "second order, by the input": lambda x: (np.sin(x), lambda g, y: g * np.cos(unwrap(x))),
    "second order, by the upstream": lambda x: (np.sin(x), lambda g, y: unwrap(g) * np.cos(x)),
}


@pytest.mark.parametrize("mistake", WRONG_RULES)
def test_a_wrong_rule_fails(mistake):
    with pytest.raises(AssertionError, match="finite differences") as error:
        check_derivatives(Case(tg.primitive(WRONG_RULES[mistake]), (V(2, 2),), {}, True))
    assert ("second derivative" in str(error.value)) == mistake.startswith("second")


@pytest.mark.parametrize(
    "wrong", [lambda x: np.cos(x), lambda x: np.cos(x - np.pi / 2)[None], lambda x: x * np.ones(3)]
)
def test_a_wrong_value_or_shape_fails(wrong, monkeypatch):
    monkeypatch.setitem(REGISTRY, np.sin, wrong)
    with pytest.raises(AssertionError):
        test_values(Case(np.sin, (V(3),), {}, True))


def test_a_lost_float32_fails(monkeypatch):
    monkeypatch.setitem(REGISTRY, np.negative, lambda x: x * np.float64(-1))
    with pytest.raises(AssertionError):
        test_float32(Case(np.negative, (V(3),), {}, True))


def test_a_function_with_no_case_fails(monkeypatch):
    monkeypatch.setitem(REGISTRY, np.unwrap, np.positive)
    with pytest.raises(AssertionError, match="unwrap"):
        test_every_registered_function_has_a_case()
