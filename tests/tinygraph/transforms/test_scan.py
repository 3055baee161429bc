"""`scan`, and the scan over batches that both of `fit`'s engines run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygraph as tg
from tinygraph.core.batches import Batches
from tinygraph.trace.program import Trace
from tinygraph.transforms.scan import BatchScan, scan


def test_nests_go_in_and_come_out_stacked():
    def step(carry, x):
        return carry + x["a"], {"before": carry, "pair": (x["b"], x["a"] * x["b"])}

    last, ys = scan(step, 0.0, {"a": np.array([1.0, 2.0]), "b": np.eye(2)})
    assert last == 3
    assert_array_equal(ys["before"], [0, 1])
    assert_array_equal(ys["pair"], [np.eye(2), np.diag([1, 2])])


def test_it_differentiates_to_any_order():
    def f(w, xs):
        last, ys = scan(lambda h, x: (np.tanh(w * h + x), h), 0.5, xs)
        return last + np.sum(ys**2)

    assert tg.gradcheck(f, 0.7, np.array([0.1, -0.2, 0.3]), order=2)


def test_each_pass_is_a_scope():
    last, ys = scan(lambda h, _: (np.sin(2 * h), None), tg.Tensor(1.0, True), length=3)
    scopes = [call.scope for call in Trace.of(last).calls]
    assert ys is None and len(set(scopes)) == 3 and scopes[::2] == scopes[1::2]


@pytest.mark.parametrize(("xs", "length"), [(None, None), (np.ones(2), 3), ([[1.0], [1, 2]], 1)])
def test_it_needs_one_length(xs, length):
    with pytest.raises(ValueError, match="one length"):
        scan(lambda carry, x: (carry, None), 0, xs, length)


@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize(("start", "below"), [(0, -np.inf), (2, -np.inf), (0, 3.0)])
def test_compiled_or_not_it_takes_the_same_steps(size, start, below):
    rng, batches = np.random.default_rng(0), Batches.of(7, size)
    data, orders = [rng.random((7, 2))], np.array([rng.permutation(7) for _ in range(5)])

    def step(state, batch):
        mean, (scale,) = state["mean"], state["rest"]
        after = {"mean": 0.5 * mean + batch[0].sum(axis=0), "rest": (scale * 0.5,)}
        return after, scale * len(batch[0])

    def run(is_compiled):
        state, totals = {"mean": np.zeros(2), "rest": (np.array(2.0),)}, np.zeros(5)
        loop = BatchScan(step, data, batches)
        if is_compiled:
            loop.compile(state)
        state, done = loop.run(state, orders, start, 5 * batches.steps, totals, below)
        return [done, *state["mean"], *state["rest"], *totals]

    assert_allclose(run(True), run(False))
    assert (run(False)[0] < 5 * batches.steps) == (below > 0)
