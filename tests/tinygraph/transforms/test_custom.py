"""A user's own primitives: what they declare, when they are opaque, and how they travel."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import run_code, table

import nn
import tinygraph as tg


def opaque_root(x):
    root = np.sqrt(np.asarray(x))
    return root, lambda g, y: g / (2 * root)


def masked(op):
    with np.errstate(invalid="ignore"):
        return tg.grad(lambda x: np.sum(np.where(x > 0, op(x), 0)))([-1.0, 0.0, 4.0])


def test_an_opaque_rule_declared_elementwise_gets_masks():
    assert_array_equal(masked(tg.primitive(opaque_root, elementwise=True)), [0, 0, 0.25])
    assert_array_equal(masked(tg.primitive(elementwise=True)(opaque_root)), [0, 0, 0.25])
    assert_array_equal(masked(tg.primitive(opaque_root)), [np.nan, np.nan, 0.25])


def test_a_rule_of_numpy_calls_needs_no_declaration():
    root = tg.primitive(lambda x: (np.sqrt(x), lambda g, y: g / (2 * y)))
    assert_array_equal(masked(root), [0, 0, 0.25])
    assert_array_equal(masked(tg.primitive(lambda x: root.rule(root(x * x)))), [0, 0, 0.25])


def test_a_rule_that_mixes_elements_gets_no_masks():
    mixing = tg.primitive(lambda x: (np.sqrt(x) + 0 * x.sum(), lambda g, y: g / (2 * y)))
    assert np.isnan(masked(mixing)[0])


def test_a_false_declaration_is_refused_where_the_shape_shows_it():
    total = tg.primitive(lambda x: (x.sum(), lambda g, y: g + 0 * x), elementwise=True)
    with pytest.raises(ValueError, match="declared elementwise"):
        tg.grad(total)([1.0, 2.0])


def test_a_closure_may_return_a_number_or_a_list():
    first = tg.primitive(lambda a, b: (a * 1, lambda g, y: [2, 3], lambda g, y: 0))
    found = tg.grad(lambda a, b: np.sum(first(a, b)), (0, 1))([1.0, 1.0], 1.0)
    assert found[0].tolist() == [2, 3] and found[1] == 0


def test_a_rules_own_error_is_not_taken_for_opacity():
    @tg.primitive
    def fussy(x):
        if not isinstance(x, np.ndarray):
            raise ValueError("the rule's own complaint")
        return x * x, lambda g, y: 2 * g * x

    assert tg.grad(fussy)(3.0) == 6
    with pytest.raises(ValueError, match="own complaint"):
        tg.hessian(fussy)(3.0)


def test_a_rule_that_fills_an_array_is_opaque_and_says_why():
    @tg.primitive
    def filling(x):
        out = np.empty(x.shape)
        out[0] = x[0] ** 2
        return out, lambda g, y: 2 * g * x

    with pytest.raises(TypeError, match="`filling` is opaque") as error:
        tg.hessian(filling)([3.0])
    assert error.value.__cause__ is not None


def test_a_refusal_of_ours_is_not_taken_for_opacity(monkeypatch):
    monkeypatch.setattr("tinygraph.core.limits.memory_limit", lambda: 10_000)
    with pytest.raises(MemoryError, match="singular determinant"):
        tg.grad(lambda a: np.sum(tg.grad(np.linalg.det)(a)))(np.zeros((9, 9)))


@tg.primitive
def softsign(x):
    return x / (1 + np.abs(x)), lambda g, y: g * (1 - np.abs(y)) ** 2


@pytest.mark.parametrize("op", [softsign, tg.sigmoid])
def test_a_primitive_is_copied_and_pickled_as_itself(op):
    assert copy.deepcopy(op) is op and pickle.loads(pickle.dumps(op)) is op


def test_a_primitive_from_a_script_reaches_other_processes():
    script = (
        "import pickle, joblib, tinygraph as tg\n"
        "@tg.primitive\n"
        "def cube(x): return x**3, lambda g, y: 3 * g * x**2\n"
        "ops = [cube, pickle.loads(pickle.dumps(cube))]\n"
        "slope = joblib.delayed(lambda op: float(tg.grad(op)(2.0)))\n"
        "print(joblib.Parallel(2)(map(slope, ops)))"
    )
    assert run_code(script) == "[12.0, 12.0]"


def test_an_effect_in_a_rule_is_seen():
    calls = []

    @tg.primitive
    def counted(x):
        calls.append(1)
        return x * 1, lambda g, y: g

    with pytest.raises(RuntimeError, match="changes `calls`"):
        nn.fit(nn.MLP([2, 1], output=counted), *table(4, 2, 1), epochs=2, engine="compiled")
