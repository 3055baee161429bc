"""Figures that others have published or computed. Each file in cases/ names its sources."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ENGINES, load_cases, network

import nn
import tinygraph as tg

PUBLISHED = {case["name"]: (case["inputs"], case["published"]) for case in load_cases("published")}


@pytest.mark.parametrize("engine", ENGINES)
def test_mazur(engine):
    given, published = PUBLISHED["mazur"]
    net = network([given["W1"], given["W2"]], [-np.array(given["b1"]), -np.array(given["b2"])])
    hidden, output = net.layers
    hidden.threshold.requires_grad = output.threshold.requires_grad = False

    loss = np.sum(nn.squared_error(net(given["x"]), given["y"]))
    loss.backward()
    found = {
        "hidden": hidden(given["x"]).data,
        "output": net.predict(given["x"]),
        "loss": loss.item(),
        "dE_dW2_00": output.weight.grad[0, 0],
        "dE_dW1_00": hidden.weight.grad[0, 0],
    }
    nn.fit(net, [given["x"]], [given["y"]], optimizer=nn.SGD(0.5), epochs=1, engine=engine)
    found |= {"W1_after_1": hidden.weight.data, "W2_after_1": output.weight.data}
    for name, value in published.items():
        assert_allclose(found[name], value, rtol=0, atol=1e-8, err_msg=name)
    assert hidden.threshold.data.tolist() == [-0.35, -0.35]


@pytest.mark.parametrize("lam", [1, 3])
def test_ng_exercise_4(lam):
    given, published = PUBLISHED["ng_ex4_sin"]
    thetas, X, Y = [np.array(t) for t in given["Theta"]], np.array(given["X"]), np.array(given["Y"])
    net = network([t[:, 1:].T for t in thetas], [-t[:, 0] for t in thetas])
    error = np.sum(nn.cross_entropy(net(X), Y)) / len(X)
    nn.L2(lam).combine(error, net, len(X)).backward()
    automatic = [nn.textbook.theta_matrix(a.weight.grad, a.threshold.grad) for a in net.layers]
    for matrices in (automatic, nn.textbook.gradients(thetas, X, Y, lam)):
        unrolled = np.concatenate([D.ravel(order="F") for D in matrices])
        assert_allclose(unrolled, published[f"grad_lambda_{lam}"], rtol=0, atol=1e-5)


def test_cs231n_sigmoid_circuit():
    given, published = PUBLISHED["cs231n_sigmoid"]

    def circuit(w0, x0, w1, x1, w2):
        return tg.sigmoid(w0 * x0 + w1 * x1 + w2)

    value, gradients = tg.value_and_grad(circuit, argnums=range(5))(*given["at"])
    assert_allclose(value, published["value"], atol=0.01)
    assert_allclose(gradients, published["grad"], atol=0.01)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", load_cases("trajectories"))
def test_amore_trajectories(case, engine):
    net = network(**case["initial"], hidden=case["hidden"], output=case["output"])
    momentum = nn.Momentum(case["lr"], case["momentum"], dampen=False)
    options = {"loss": case["loss"], "batch_size": case["batch_size"], "shuffle": False}
    for epochs, expected in [(1, case["after_1"]), (24, case["after_25"])]:
        history = nn.fit(
            net, case["X"], case["Y"], optimizer=momentum, epochs=epochs, engine=engine, **options
        )
        assert history.engine == engine
        for layer, weight, threshold in zip(net.layers, *expected.values(), strict=True):
            assert_allclose(layer.weight.data, weight, rtol=0, atol=1e-9)
            assert_allclose(layer.threshold.data, threshold, rtol=0, atol=1e-9)
