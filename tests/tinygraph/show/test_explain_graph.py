"""tg.explain: the chain rule for any graph."""

import math
import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import sympy
from function_cases import CASES
from numpy.testing import assert_allclose
from running_cases import each, results, tracked, variables

import nn
import tinygraph as tg
from tinygraph.core.outputs import Bundle
from tinygraph.show.math.expressions import evaluate
from tinygraph.show.math.value import Symbolic
from tinygraph.trace.program import Trace


def leaf(value, name=None):
    return tg.Tensor(value, requires_grad=True, name=name)


def squeezed(derivation):
    """The text with each equation on one line."""
    return re.sub(r"\n +([=+]) ", r" \1 ", str(derivation))


def test_a_scalar_step_is_upstream_times_local_in_symbols_and_in_numbers():
    x = leaf(2.0, "x")
    text = squeezed(tg.explain(3 * np.sin(x)))
    assert "t₁ = sin(x) = sin(2) = 0.9093" in text
    assert "∂L/∂x = ∂L/∂t₁ · ∂t₁/∂x = ∂L/∂t₁ · cos(x) = 3 × (−0.4161) = −1.248" in text


def test_the_sum_over_consumers_is_written_out():
    x = leaf(2.0, "x")
    text = squeezed(tg.explain(x**3 - np.log(x)))
    assert (
        "∂L/∂x = ∂L/∂t₂ · ∂t₂/∂x + ∂L/∂t₁ · ∂t₁/∂x = ∂L/∂t₂ · 1/x + ∂L/∂t₁ · 3 · x²"
        " = (−1) × 0.5 + 1 × 12 = −0.5 + 12 = 11.5"
    ) in text


def test_one_consumer_that_uses_a_node_twice_has_one_local_derivative():
    x = leaf(3.0, "x")
    assert "∂L/∂x = ∂L/∂L · 2 · x = 1 × 6 = 6" in squeezed(tg.explain(x * x))


@pytest.mark.parametrize(
    ("function", "shapes", "by_a", "by_b"),
    [
        (np.matmul, [(2, 3), (3, 4)], "∂L/∂t₁ @ bᵀ", "aᵀ @ ∂L/∂t₁"),
        (np.matmul, [(2, 3), (3,)], "∂L/∂t₁ ⊗ b", "aᵀ @ ∂L/∂t₁"),
        (np.matmul, [(2,), (2, 3)], "b @ ∂L/∂t₁", "a ⊗ ∂L/∂t₁"),
        (np.matmul, [(3,), (3,)], "∂L/∂t₁ · b", "∂L/∂t₁ · a"),
        (np.multiply, [(2, 3), (2, 3)], "∂L/∂t₁ ⊙ b", "∂L/∂t₁ ⊙ a"),
        (np.multiply, [(2, 3), (3,)], "∂L/∂t₁ ⊙ b", "Σ_(axis 0) (∂L/∂t₁ ⊙ a)"),
        (np.subtract, [(2, 3), (2, 1)], "∂L/∂t₁", "Σ_(axis 1) (−∂L/∂t₁)"),
        (np.add, [(2, 3), ()], "∂L/∂t₁", "Σ_(axes 0,1) ∂L/∂t₁"),
    ],
)
def test_arrays_get_the_true_vector_jacobian_product(function, shapes, by_a, by_b):
    a, b = (leaf(np.ones(shape), name) for shape, name in zip(shapes, "ab"))
    text = squeezed(tg.explain(np.sum(function(a, b))))
    assert f"∂L/∂a = {by_a} = " in text
    assert f"∂L/∂b = {by_b} = " in text


def test_length_follows_the_graph_and_not_the_data():
    def lines(rows, width):
        net = nn.MLP([width, width, 1], seed=0)
        return squeezed(tg.explain(np.mean(net(np.ones((rows, width)))))).splitlines()

    small, large = (
        [line for line in lines(*size) if " = " in line] for size in [(6, 6), (300, 200)]
    )
    assert len(small) == len(large)
    assert max(map(len, large)) < 300


def test_a_closure_that_is_a_whole_algorithm_is_named():
    assert "= cumprod_vjp(∂L/∂t" in str(tg.explain(np.cumprod(leaf(np.ones(50_000), "x"))))


@each(case for case in CASES if case.differentiable)
def test_every_function_is_explained_by_formulas_that_give_its_gradients(case):
    outputs = [x for x in results(case, *map(tracked, variables(case))) if np.size(x)]
    roots = [x for x in outputs if getattr(x, "requires_grad", False)]
    for root in roots:
        derivation = tg.explain(root)
        ElementTree.fromstring(f"<div>{derivation._repr_html_()}</div>")
        for call in Trace.of(root).calls:
            check_formulas(call)


def check_formulas(call):
    """Derive with one upstream gradient, and evaluate with another."""
    rng, values = np.random.default_rng(1), {}

    def symbol(derived_at, evaluated_at):
        x = Symbolic(sympy.Symbol(f"x{len(values)}"), derived_at)
        values[x.expr] = evaluated_at
        return x

    def bundled(parts):
        return Bundle(parts) if len(parts) > 1 else parts[0]

    inputs = [x.value if x.tensor is None else symbol(x.value, x.value) for x in call.inputs]
    g = [symbol(np.ones(x.shape), rng.normal(size=x.shape)) for x in call.outputs]
    y = [symbol(x.value, x.value) for x in call.outputs]
    closures = g[0].closures_for(call.op, inputs, call.options)
    for x, derived, real in zip(call.inputs, closures, call.closures):
        if real and x.is_tracked:
            share = derived(bundled(g), bundled(y))
            with np.errstate(all="ignore"):
                expected = real(*(bundled([values[x.expr] for x in part]) for part in (g, y)))
            known = ~np.isnan(expected)
            got = np.broadcast_to(evaluate(share.expr, values), np.shape(expected))
            assert_allclose(got[known], np.asarray(expected)[known], rtol=1e-6, atol=1e-9)


def test_a_factorisation_is_one_step_with_several_outputs():
    w, v = np.linalg.eigh(leaf([[2.0, 0.0], [0.0, 3.0]], "a"))
    text = squeezed(tg.explain(w[0] + v[0, 1]))
    assert "t₃ = eigh(t₂, UPLO=L)[0] = [2, 3]" in text
    assert "∂L/∂t₂ = eigh_vjp(∂L/∂t₃, ∂L/∂t₄, t₂)" in text


def test_a_mask_does_not_read_as_positions():
    x = leaf([[3.0, 1.0], [0.0, 4.0]], "x")
    assert "t₁ = x[[True, False]] = " in str(tg.explain(x[np.array([True, False])]))
    assert "t₁ = x[[[True, False], [False, True]]] = [3, 4]" in str(tg.explain(x[x > 2]))
    large = leaf(np.eye(3), "x")
    assert "t₁ = x[3 × 3 mask] = [1, 1, 1]" in str(tg.explain(large[large > 0]))


def test_a_gradient_keeps_the_place_of_its_factor():
    u, _, vh = np.linalg.svd(leaf([[3.0, 1.0], [0.0, 2.0]], "a"))
    assert "svd_vjp(∂L/∂t₁, a)" in str(tg.explain(u[0, 0]))
    assert "svd_vjp(0, 0, ∂L/∂t₁, a)" in str(tg.explain(vh[0, 0]))


def test_a_drawing_numbers_a_shared_name_as_the_derivation_does():
    a, b = leaf(1.0, "w"), leaf(2.0, "w")
    first = np.sin(b) * a
    a.data += 1
    for shown in (str(tg.explain(y := first + np.cos(a))), tg.draw(y).svg()):
        assert "sin(w₃)" in shown and "cos(w₂)" in shown


def test_the_legend_is_for_the_marks_used_and_not_for_names_that_look_like_them():
    x = leaf([1.0, 2.0], "a @ b ⊗ f_vjp")
    text = " ".join(str(tg.explain(np.sum(np.sin(x)))).split())
    assert "Here ⊙ multiplies element by element." in text


def test_a_derivation_can_be_pickled():
    derivation = tg.explain(np.sum(leaf(np.ones((6, 2)), "x") / 2))
    copy = pickle.loads(pickle.dumps(derivation))
    assert (copy.text(), copy.latex()) == (derivation.text(), derivation.latex())


def test_a_new_primitive_gets_its_own_formula():
    @tg.primitive
    def softsign(x):
        return x / (1 + np.abs(x)), lambda g, y: g * (1 - np.abs(y)) ** 2

    text = squeezed(tg.explain(np.sum(softsign(leaf([1.0, -3.0], "x")))))
    assert "t₁ = softsign(x) = [0.5, −0.75]" in text
    assert "∂L/∂x = ∂L/∂t₁ ⊙ (1 − |t₁|)² = " in text


def test_an_op_that_needs_numbers_appears_by_name():
    @tg.primitive
    def sine(x):
        return math.sin(x), lambda g, y: g * math.cos(x)

    @tg.primitive
    def backwards(x):
        return np.array(x)[::-1], lambda g, y: np.array(g)[::-1]

    assert "∂L/∂L · sine′(x) = 1 × (−0.4161)" in squeezed(tg.explain(sine(leaf(2.0, "x"))))
    text = squeezed(tg.explain(backwards(leaf([1.0, 2.0], "x")), seed=[3.0, 4.0]))
    assert re.search(r"∂L/∂x = backwards_vjp\(∂L/∂t₁, x\) = .* = \[4, 3\]", text)


def test_a_primitive_is_not_mistaken_for_one_of_ours_with_its_name():
    @tg.primitive
    def power(x):
        return x * x, lambda g, y: 2 * g * x

    assert "L = power(x) = power(3) = 9" in str(tg.explain(power(leaf(3.0, "x"))))


def test_an_unused_branch_gives_zero_as_in_the_engine():
    x = leaf([-1.0, 4.0], "x")
    with np.errstate(invalid="ignore"):
        loss = np.sum(np.where(x > 0, np.sqrt(x), 0))
    assert re.search(r"∂L/∂x = .* = \[0, 0.25\]", squeezed(tg.explain(loss)))


def test_a_flat_step_stops_the_gradient():
    text = str(tg.explain(np.sign(leaf(2.0, "x"))))
    assert re.search("∂L/∂x = 0 +no gradient reaches it", text)


def test_names_are_unique_and_stay_text():
    names = ["w", "w", "t₁", "L", r"<b>\input{x}$%_"]
    derivation = tg.explain(sum(leaf(float(i), name) for i, name in enumerate(names)))
    lines = str(derivation).split("Backward")[0].splitlines()
    written = [line.split(" = ")[0] for line in lines if " = " in line]
    assert len(set(written)) == len(written) == 10
    assert "<b>" not in derivation._repr_html_()
    assert r"\input" not in derivation.latex()


def test_gradients_are_left_alone():
    x = leaf(2.0)
    tg.explain(x * x)
    assert x.grad is None


def test_a_long_chain_does_not_recurse():
    x = y = leaf(0.5, "x")
    for _ in range(1100):
        y = -y
    assert str(tg.explain(y)).count("∂L/∂t") > 1100
    assert x.grad is None


def test_bad_input_is_refused(monkeypatch):
    with pytest.raises(TypeError, match=r"nn\.explain"):
        tg.explain(nn.MLP([1, 1]))
    with pytest.raises(ValueError, match="requires_grad"):
        tg.explain(tg.Tensor(1.0) * 2)
    with pytest.raises(ValueError, match="seed has shape"):
        tg.explain(leaf([1.0, 2.0]) * 2, seed=[1.0])
    monkeypatch.setattr("tinygraph.show.math.derivation.MOST_NODES", 2)
    with pytest.raises(ValueError, match="3 nodes"):
        tg.explain(-(leaf(1.0) * 2))
