"""The matplotlib plots: the numbers that they draw."""

import runpy

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from support import ROOT, XOR, network, table

import nn
from tinygraph.show import palette

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def shaded_class(ax, point):
    """The number of the class whose region holds the point."""
    shades = [palette.tint(colour, 0.2) for colour in palette.SERIES]
    regions = [artist for artist in ax.collections if getattr(artist, "filled", False)]
    (region,) = [region for region in regions if region.get_paths()[0].contains_point(point)]
    return shades.index(to_hex(region.get_facecolor()[0]))


def test_learning_curves(ax):
    history = nn.fit(nn.MLP([2, 2, 1], seed=0), *XOR, epochs=7, validation=XOR)
    assert history.plot(ax) is ax
    assert [list(line.get_ydata()) for line in ax.lines] == [history.loss, history.validation_loss]
    assert list(ax.lines[0].get_xdata()) == [1, 2, 3, 4, 5, 6, 7]
    lowest = [np.argmin(history.validation_loss) + 1, min(history.validation_loss)]
    assert ax.collections[0].get_offsets().tolist() == [lowest]
    assert ax.get_yscale() == "log"


def test_a_loss_that_is_not_positive_gets_a_linear_scale():
    assert nn.plot_history(nn.History(loss=[1.0, 0.0, -1.0])).get_yscale() == "linear"


@pytest.mark.parametrize(("output", "labels"), [("sigmoid", [0, 1]), ("tanh", [-1, 1])])
def test_the_boundary_of_one_output(ax, output, labels):
    net = network([[[1.0], [2.0]]], [[1.0]], output=output)
    assert nn.plot_boundary(net, [[-1, -1], [2, 2]], labels, ax) is ax
    outline = next(a for a in ax.collections if not getattr(a, "filled", True)).get_paths()[0]
    assert outline.vertices @ [1, 2] == pytest.approx(1, abs=1e-3)
    assert [shaded_class(ax, point) for point in [(0, 0), (1, 1)]] == [0, 1]
    assert legend(ax) == [str(label) for label in labels]


def test_the_largest_of_several_outputs_wins(ax):
    X = np.array([[1.0, 0], [0, 1], [-1, -1]])
    nn.plot_boundary(network([X.T], [np.zeros(3)]), X, np.eye(3), ax)
    assert [shaded_class(ax, point) for point in X] == [0, 1, 2]


def test_a_classifiers_boundary_is_in_raw_units_with_names_as_text(ax):
    X = pd.DataFrame({"$a^$": [100.0, 110, 900, 910], "b": [0.0, 1, 0, 1]})
    y = ["_low", "_low", "high", "high"]
    nn.plot_boundary(nn.MLPClassifier((4,), random_state=0).fit(X, y), X, y, ax)
    ax.figure.draw_without_rendering()  # it would raise on the name, read as mathematics
    assert [shaded_class(ax, point) for point in X.to_numpy()] == [0, 0, 1, 1]
    assert (legend(ax), ax.get_ylabel()) == (["_low", "high"], "b")


def test_predictions_against_targets_or_a_feature(ax):
    net, (X, Y) = nn.MLP([3, 2], seed=0), table(5, 3, 2)
    assert nn.plot_predictions(net, X, Y, ax) is ax
    for j, dots in enumerate(ax.collections):
        assert np.allclose(dots.get_offsets(), np.c_[Y[:, j], net.predict(X)[:, j]])
    assert legend(ax) == ["output 1", "output 2"]

    ax = nn.plot_predictions(net, pd.DataFrame(X, columns=list("abc")), Y, against="b")
    assert np.allclose(ax.collections[0].get_offsets(), np.c_[X[:, 1], Y[:, 0]])
    assert np.allclose(ax.collections[1].get_offsets(), np.c_[X[:, 1], net.predict(X)[:, 0]])
    assert ax.get_xlabel() == "b"


def test_gradient_sizes_match_the_closed_form_and_leave_the_network_alone(ax):
    net, (X, Y) = nn.MLP([3, 4, 4, 2], seed=0), table(6, 3, 2)
    net.layers[0].weight.requires_grad = False
    assert nn.plot_gradients(net, X, Y, ax, loss="cross_entropy") is ax
    thetas = [nn.textbook.theta_matrix(k.weight.data, k.threshold.data) for k in net.layers]
    expected = [np.sqrt(np.mean(D[:, 1:] ** 2)) for D in nn.textbook.gradients(thetas, X, Y)]
    assert ax.lines[0].get_ydata() == pytest.approx(expected)
    assert not net.layers[0].weight.requires_grad
    assert all(p.grad is None for p in net.parameters())


def test_a_frozen_weight_stays_frozen_while_its_gradient_is_found_along_every_path():
    net, seen = nn.MLP([2, 1], seed=0), []
    weight = net.layers[0].weight

    def decaying(p, t):
        seen.append(weight.requires_grad)
        return (p - t) ** 2 + np.sum(weight**2)

    np.mean(decaying(net(XOR[0]), np.reshape(XOR[1], (4, 1)))).backward()
    weight.requires_grad = False
    sizes = nn.plot_gradients(net, *XOR, loss=decaying).lines[0].get_ydata()
    assert sizes == pytest.approx([np.sqrt(np.mean(weight.grad**2))])
    assert seen == [True, False]


def test_gradients_that_vanish_or_are_zero_still_show(ax):
    sizes = nn.plot_gradients(nn.MLP([2] * 300, seed=0), *table(4, 2, 2)).lines[0].get_ydata()
    assert 0 < sizes[0] < 1e-170
    nn.plot_gradients(nn.MLP([2, 3, 1], hidden="step", seed=0), *XOR, ax)
    assert [(text.get_position()[0], text.get_text()) for text in ax.texts] == [(1, "0")]


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: nn.plot_boundary(nn.MLP([3, 1]), np.ones((2, 3)), [0, 1]), "two features"),
        (lambda: nn.plot_boundary(nn.MLP([2, 1]), XOR[0], [0, 1]), "4 rows"),
        (lambda: nn.plot_boundary(nn.MLP([2, 1]), XOR[0], list("abab")), "class names"),
        (lambda: nn.plot_boundary(nn.MLP([2, 1]), *table(50, 2, 1)), "plot_predictions"),
        (lambda: nn.plot_predictions(nn.MLP([2, 2]), *XOR), "shape"),
        (lambda: nn.plot_predictions(nn.MLP([2, 1]), *XOR, against=2), "against=2"),
    ],
)
def test_bad_arguments_leave_no_empty_figure(plot, message):
    with pytest.raises(ValueError, match=message):
        plot()
    assert not plt.get_fignums()


def test_the_script_makes_the_pictures_in_the_docs(tmp_path):
    runpy.run_path(ROOT / "docs" / "make_pictures.py")["main"](tmp_path)
    made = {path.name for path in tmp_path.iterdir()}
    assert made and made <= {path.name for path in (ROOT / "docs" / "images").iterdir()}


def test_labelled_histories_share_a_legend():
    runs = {"slow": nn.History([3.0, 2.0]), "fast": nn.History([3.0, 1.0])}
    ax = None
    for label, history in runs.items():
        ax = history.plot(ax, label=label)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["slow", "fast"]
