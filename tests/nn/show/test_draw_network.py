"""nn.draw: the neurons, the numbers on them, and what is left out."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pictures import AWKWARD_NAMES, Picture, value
from support import flat, network

import nn
from nn.show.layout import shown_units
from tinygraph.show import palette

V, GAMMA = np.array([[0.5, -2.0], [1.25, 4.0]]), np.array([0.3, -0.7])
W, THETA = np.array([[-1.5], [0.75]]), np.array([0.2])


class Diagram(Picture):
    def __init__(self, *args, **options):
        super().__init__(nn.draw(*args, **options))
        self.neurons = {t[0]: t[1:] for node, t in self.nodes.items() if node.startswith("unit")}
        self.equations = {
            t[0]: value(t[1]) for t in self.nodes.values() if len(t) == 2 and t[1].startswith("=")
        }
        self.lines = {
            (self.nodes[edge[0]][0], self.nodes[edge[1]][0]): edge.attr
            for edge in self.graph.edges()
            if edge[0].startswith("unit")
        }


@pytest.fixture
def net():
    return network([V, W], [GAMMA, THETA])


def test_neurons_thresholds_and_weights(net):
    diagram = Diagram(net)
    assert list(diagram.neurons) == ["x₁", "x₂", "b₁", "b₂", "ŷ₁"]
    assert diagram.equations == {"γ₁": 0.3, "γ₂": -0.7, "θ₁": 0.2}
    weights = {
        ("x₁", "b₁"): 0.5, ("x₁", "b₂"): -2, ("x₂", "b₁"): 1.25, ("x₂", "b₂"): 4,
        ("b₁", "ŷ₁"): -1.5, ("b₂", "ŷ₁"): 0.75,
    }  # fmt: skip
    assert {pair: value(line["tooltip"]) for pair, line in diagram.lines.items()} == weights
    for pair, weight in weights.items():
        assert diagram.lines[pair]["color"] == (palette.BLUE if weight > 0 else palette.VERMILION)
    by_width = sorted(weights, key=lambda pair: float(diagram.lines[pair]["penwidth"]))
    assert by_width == sorted(weights, key=lambda pair: abs(weights[pair]))
    assert "weight" in diagram.nodes["legend"]


def test_each_number_sits_on_its_own_line(net):
    diagram = Diagram(net)
    places = {
        texts[0]: np.array(diagram.graph.get_node(node).attr["pos"].split(","), float)
        for node, texts in diagram.nodes.items()
    }
    for line in diagram.lines.values():
        start, *_, end = (np.array(point.split(","), float) for point in line["pos"].split())
        x, y = places[f"{value(line['tooltip']):.2f}".replace("-", "−")]
        assert y == pytest.approx(np.interp(x, *zip(start, end)), abs=0.2)


def test_a_sample_shows_the_textbooks_activations_and_signals(net):
    x, y = np.array([1.0, -0.5]), np.array([1.0])
    b, prediction = nn.textbook.forward(x, V, GAMMA, W, THETA)
    g = nn.textbook.output_signal(prediction, y)
    e = nn.textbook.hidden_signal(b, W, g)
    before = flat(net)

    diagram = Diagram(net, x, y)
    shown = [value(texts[0]) for texts in diagram.neurons.values()]
    assert shown == pytest.approx([*x, *b, *prediction], rel=5e-3)
    signals = [diagram.equations[name] for name in ("e₁", "e₂", "g₁")]
    assert signals == pytest.approx([*e, *g], rel=5e-3)
    assert np.array_equal(flat(net), before) and all(p.grad is None for p in net.parameters())

    forward_only = Diagram(net, x)
    assert forward_only.neurons == diagram.neurons and "g₁" not in forward_only.equations


def test_the_loss_decides_the_signals(net):
    diagram = Diagram(net, [1, 0], 1, loss="cross_entropy")
    assert diagram.equations["g₁"] == pytest.approx(1 - net.predict([1, 0])[0], rel=5e-3)


def test_wide_layers_elide_and_say_so():
    diagram = Diagram(nn.MLP([64, 32, 10], seed=0))
    assert diagram.texts.count("⋮") == 2
    assert {"56 more", "24 more", "144 of the 2,368 weights are drawn."} <= set(diagram.texts)
    assert len(diagram.lines) == 144 and ("x₆₄", "b₃₂") in diagram.lines


def test_the_predicted_and_the_true_class_are_never_elided():
    net = nn.MLP([2, 100], seed=0)
    net.layers[0].threshold.data[40] = -20
    assert {"ŷ₄₁", "ŷ₇₁"} <= set(Diagram(net, [0, 0], np.eye(100)[70]).neurons)


def test_deep_networks_elide_layers():
    diagram = Diagram(nn.MLP([2] * 101, seed=0))
    assert diagram.says("95 more layers") and diagram.says("hidden 99")


@pytest.mark.parametrize(
    "sizes",
    [[1, 1], [2, 2, 1], [2, 5, 1], [4, 5, 3], [2, 10, 2], [4, 4, 4, 4, 4], [784, 512, 512, 10],
     [30] * 7, [12] * 60, [20_000, 3, 1000]],
    ids=str,
)  # fmt: skip
@pytest.mark.parametrize("with_sample", [False, True])
def test_nothing_overlaps_and_all_fits(sizes, with_sample):
    sample = (np.full(sizes[0], 0.123), np.ones(sizes[-1])) if with_sample else ()
    diagram = Diagram(nn.MLP(sizes, init="uniform", seed=0), *sample)
    assert max(diagram.size) < 2000
    assert diagram.overlaps() == []


def test_zero_and_non_finite_weights(net):
    net.layers[0].weight.data[0] = [np.nan, 0]
    diagram = Diagram(net, [1, 1], 1)
    assert diagram.lines["x₁", "b₁"]["color"] == palette.INK
    assert diagram.lines["x₁", "b₂"]["color"] == palette.FAINT
    assert diagram.says("NaN or infinite: 1 parameter") and diagram.neurons["b₁"] == ["NaN"]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_are_text(net, name):
    def diagram(name):
        net.layers[0].activation = lambda z: z
        net.layers[0].activation.__name__ = name
        return Diagram(net, features=[name, "other"], classes=[name])

    awkward = diagram(name)
    assert awkward.texts.count(name) == 2 and f"2 units, {name}" in awkward.texts
    assert awkward.tags == diagram("plain").tags


@pytest.mark.parametrize("rows", [0, [0]], ids=["series", "frame"])
def test_a_frame_names_the_inputs(net, rows):
    frame = pd.DataFrame({"age": [1, 2], "height": [0.5, 0.7]})
    diagram = Diagram(net, frame.iloc[rows])
    assert {"age", "height"} <= set(diagram.texts) and diagram.neurons["x₂"] == ["0.5"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [["no", "yes"], ["ant", "bee", "cat"]])
def test_a_classifier_brings_its_names_scaling_and_loss(classes):
    frame = pd.DataFrame({"age": np.arange(12.0) * 100, "height": np.arange(12.0) % 5})
    labels = np.resize(classes, 12)
    model = nn.MLPClassifier((3,), max_iter=5, random_state=0).fit(frame, labels)
    diagram = Diagram(model, frame.iloc[1], labels[1])
    names = [text for text in diagram.texts if text in (*frame, *classes)]
    assert names == ["age", "height", *(classes if len(classes) > 2 else ["yes"])]
    last = "₃" if len(classes) > 2 else "₁"
    probability, target = model.predict_proba(frame)[1, -1], labels[1] == classes[-1]
    assert value(diagram.neurons["ŷ" + last][0]) == pytest.approx(probability, rel=5e-3)
    assert diagram.equations["g" + last] == pytest.approx(target - probability, rel=5e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": 1}, "needs its example"),
        ({"x": np.ones((4, 2))}, "one example"),
        ({"x": [1, 2, 3]}, "2 input"),
        ({"x": [1, np.nan]}, "NaN"),
        ({"x": [1, 2], "y": [1, 0]}, "1 output"),
        ({"features": ["a"]}, "features has 1 name"),
    ],
)
def test_bad_arguments(net, options, message):
    with pytest.raises(ValueError, match=message):
        nn.draw(net, **options)


def test_what_is_not_a_network_is_refused():
    with pytest.raises(ValueError, match="not fitted"):
        nn.draw(nn.MLPClassifier())
    with pytest.raises(TypeError, match=r"tg\.draw"):
        nn.draw(nn.Module())


def test_a_gap_stands_for_two_units_or_more():
    for count, most, keep in itertools.product(range(1, 25), range(3, 11), range(24)):
        shown = shown_units(count, most, [keep % count])
        assert keep % count in shown and len(shown) <= most + 2
        bounds = [-1, *shown, count]
        for before, unit, after in zip(bounds, shown, bounds[2:]):
            assert after - before > 2 if unit is None else before in (None, unit - 1)
