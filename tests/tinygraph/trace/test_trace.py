"""The three ways to a trace give the same calls, and the analyses read them."""

import copy
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import table

import nn
import tinygraph as tg
from tinygraph.backward import backpropagate, topological_order
from tinygraph.core.context import FUNCTION, MODULE
from tinygraph.core.primitive import Kind
from tinygraph.core.storage import bound
from tinygraph.ops.indexing import getitem
from tinygraph.tensor import wrap
from tinygraph.trace.non_finite import gradient_origins, value_origins
from tinygraph.trace.program import NotCompilable, Trace
from tinygraph.trace.recording import recording
from tinygraph.trace.tracer import trace_of


def tracked(values, name=None):
    return tg.Tensor(values, requires_grad=True, name=name)


def summary(calls):
    return [(c.op, [(x.shape, x.dtype) for x in (*c.inputs, *c.outputs)], c.options) for c in calls]


def program(x):
    return np.sum(tg.softmax(tg.sigmoid(x @ np.ones((3, 2), np.float32)))[[0, 0], ::-1] * 2)


def test_a_graph_a_run_and_tracers_give_the_same_calls():
    x = np.ones((4, 3), np.float32)
    with recording() as run:
        result = program(tracked(x))
    on_tracers = trace_of(lambda xs: [program(wrap(xs[0])).data], [x], lambda op: True)
    assert summary(Trace.of(result).calls) == summary(run.calls) == summary(on_tracers.calls)
    assert run.calls[1].op is tg.sigmoid and run.calls[1].kind is Kind.ELEMENTWISE
    for trace in (run, on_tracers):
        assert all("return np.sum(tg.softmax" in str(call.line) for call in trace.calls)


def test_calls_have_scopes_and_variables_have_names():
    calls = Trace.of(np.var(nn.MLP([2, 1], seed=0)(tracked([[1.0, 2.0]], "x")))).calls
    layer, last = calls[0].scope, calls[-1].scope
    assert (layer.kind, layer.label, layer.parent.label) == (MODULE, "Dense", "MLP")
    assert (last.kind, last.source, last.parent) == (FUNCTION, np.var, None)
    assert [x.name for x in calls[0].inputs] == ["x", "w"]


def test_an_index_is_an_input():
    x = tracked([1.0, -2.0, 3.0])
    with recording() as trace:
        x[x > 0]
    mask, picking = trace.calls
    assert picking.op is getitem and picking.inputs[1] is mask.outputs[0]


def test_a_factorisation_is_one_call_with_several_outputs():
    u, s, _ = np.linalg.svd(tracked(np.diag([3.0, 2.0])))
    factoring, *_ = Trace.of(np.sum(u * s)).calls
    assert [y.tensor is t for y, t in zip(factoring.outputs, (u, s, None))] == [True] * 3
    assert_allclose(factoring.outputs[1].value, [3, 2])


def test_a_call_that_fails_is_kept():
    with recording() as trace, pytest.raises(ValueError, match="broadcast"):
        tracked([1.0, 2.0]) + np.ones(3)
    assert trace.failed_to_broadcast()
    with recording() as trace, pytest.raises(ValueError, match="Integers to negative"):
        wrap(np.arange(2)) ** -1
    assert trace.failed and not trace.failed_to_broadcast()


def test_the_inner_trace_has_the_higher_level():
    def outer(xs):
        inner = trace_of(lambda ys: [xs[0] * ys[0], ys[0] - xs[0]], xs, lambda op: True)
        assert [call.op.name for call in inner.calls] == ["multiply", "subtract"]
        return xs

    assert not trace_of(outer, [np.ones(2)], lambda op: True).calls


def test_a_tracer_is_refused_after_its_trace():
    kept = []
    trace_of(lambda xs: kept.extend(xs) or xs, [np.ones(2)], lambda op: True)
    with pytest.raises(NotCompilable, match="keeps a value"):
        kept[0] + 1


@pytest.mark.parametrize(
    "other", [lambda x: x * -0.0, lambda x: x * 0, lambda x: x + 0.0, lambda x: 0.0 * x, abs]
)
def test_traces_are_the_same_only_to_the_bit(other):
    def trace(f):
        return trace_of(lambda xs: [f(xs[0])], [np.ones(2)], lambda op: True)

    assert trace(other).is_same_as(trace(other))
    assert not trace(other).is_same_as(trace(lambda x: x * 0.0))


def test_a_binding_is_by_identity_and_leaves_the_tensor_alone():
    w, seen = tracked([1.0, 2.0]), []
    with bound({w: np.float32([5])}):
        thread = threading.Thread(target=lambda: seen.append(w.data.tolist()))
        thread.start()
        thread.join()
        seen += [(w * w).item(), w.item(), w.detach().item(), w.shape, w.dtype]
        w.data = np.zeros(3)
    assert seen == [[1, 2], 25, 5, 5, (1,), np.float32]
    assert_array_equal(w.data, [1, 2])


def test_compiling_never_puts_a_tracer_in_a_parameter():
    net = nn.MLP([2, 1], seed=0)

    class Watching(nn.SGD):
        def update(self, *arguments):
            assert type(net.layers[0].weight.stored) is np.ndarray
            return super().update(*arguments)

    history = nn.fit(net, *table(4, 2, 1), optimizer=Watching(), epochs=1, engine="compiled")
    assert history.engine == "compiled"


@np.errstate(all="ignore")
def test_where_a_nan_starts():
    x = tracked([-1.0, 0.0])
    masked = np.where(x > 0, np.sqrt(x), 1)
    total = np.sum(masked + np.exp(np.log(x * x) * 0))
    trace = Trace.of(total)
    origins = [(o.call.op.name, o.is_nan) for o in value_origins(trace, trace.outputs)]
    assert origins == [("log", False), ("multiply", True)]

    trace = Trace.of(total := np.sum(np.sqrt(2 * (x + 1))))
    gradients = backpropagate(topological_order(total), np.ones(()))
    (origin,) = gradient_origins(trace, trace.inputs, lambda v: gradients.get(v.tensor))
    assert (origin.call.op.name, origin.is_nan) == ("sqrt", False)


def test_a_copy_of_a_tracer_stays_in_its_trace():
    trace = trace_of(lambda xs: [copy.deepcopy(xs[0]) * 2], [np.ones(2)], lambda op: True)
    assert trace.calls[0].inputs[0] is trace.inputs[0]
