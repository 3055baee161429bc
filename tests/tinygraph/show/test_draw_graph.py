"""tg.draw: what is in the picture, what is left out, and saving it."""

import base64
import os
import re
import subprocess
import sys

import graphviz
import numpy as np
import pytest
from pictures import AWKWARD_NAMES, Picture, value
from support import ROOT

import nn
import tinygraph as tg


def leaf(data, name=None):
    return tg.Tensor(data, requires_grad=True, name=name)


class Chart(Picture):
    """A graph's picture, with its cards by name."""

    def __init__(self, tensor, **options):
        super().__init__(tg.draw(tensor, **options))
        name = {node: texts[0].split(" = ")[0] for node, texts in self.nodes.items()}
        self.cards = {name[node]: texts for node, texts in self.nodes.items()}
        self.titles = {texts[0] for texts in self.nodes.values()}
        self.arrows = {(name[a], name[b]) for a, b in self.graph.edges()}

    def row(self, name, heading):
        return self.cards[name][self.cards[name].index(heading) + 1]

    def cards_saying(self, words):
        return [texts[0] for texts in self.nodes.values() if any(words in text for text in texts)]

    def fits(self):
        """Within the limit, and without being scaled down to get there."""
        scale = float(re.search(r"scale\((\S+)", self.root[0].get("transform"))[1])
        return max(self.size) <= 2001 and scale > 0.98


def test_one_box_for_each_tensor_with_its_value_and_gradient():
    x, w = tg.Tensor(2.0, name="x"), leaf(-3.0, "w")
    loss = (1 - x * w) ** 2 + w
    assert not Chart(loss).says("grad")
    loss.backward()
    chart = Chart(loss)
    assert chart.titles == {"x", "w", "t₁ = x × w", "t₂ = 1 − t₁", "t₃ = t₂²", "t₄ = t₃ + w"}
    assert chart.arrows == {
        ("x", "t₁"), ("w", "t₁"), ("t₁", "t₂"), ("t₂", "t₃"), ("t₃", "t₄"), ("w", "t₄"),
    }  # fmt: skip
    expected = {"w": (-3, -27), "t₁": (-6, -14), "t₂": (7, 14), "t₃": (49, 1), "t₄": (46, 1)}
    for name, numbers in expected.items():
        assert (value(chart.row(name, "value")), value(chart.row(name, "grad"))) == numbers
    assert "grad" not in chart.cards["x"]
    assert not chart.overlaps()


def test_the_kinds_of_tensor_differ_in_colour():
    chart = Chart(np.sin(tg.Tensor(2.0) * leaf(3.0)))
    fills = {re.search('bgcolor="(#(?!ffffff).{6})', n.attr["label"])[1] for n in chart.graph}
    assert len(fills) == 4
    assert {"input", "parameter", "operation", "result"} <= set(chart.texts)


def test_small_arrays_are_written_out_and_large_ones_summarised():
    big = leaf(np.arange(600.0).reshape(20, 30), "big")
    chart = Chart(big[0, 1:3] * leaf([[1.5, 2], [3, 4]], "small"))
    assert chart.cards["big"] == ["big", "shape (20, 30)", "value", "0 to 599", "mean 300"]
    assert chart.cards["small"][-4:] == ["1.5", "2", "3", "4"]
    assert chart.cards["t₁"] == ["t₁ = big[0, 1:3]", "shape (2,)", "value", "[1, 2]"]


def test_a_plain_array_used_twice_is_one_input():
    target, w = np.array([1.0, 2.0]), leaf([3.0, 4.0], "w")
    assert Chart((w - target) * target).titles == {"w", "c₁", "t₁ = w − c₁", "t₂ = t₁ × c₁"}


def test_numbered_names_avoid_the_users_own():
    assert Chart(np.sin(leaf(1.0, "t₁"))).titles == {"t₁", "t₂ = sin(t₁)"}


def test_tensors_that_share_a_name_are_numbered():
    assert Chart(leaf(1.0, "w") * leaf(2.0, "w")).titles == {"w₁", "w₂", "t₁ = w₁ × w₂"}


def test_an_index_is_written_between_its_brackets():
    x = leaf([3.0, 1.0], "x")
    assert Chart(x[[1, 0]][x > 2]).titles == {"x", "t₁ = x[[1, 0]]", "t₂ = t₁[[True, False]]"}


def test_each_output_of_a_call_that_is_used_has_a_box():
    u, s, _ = np.linalg.svd(leaf([[2.0, 1.0], [0.0, 3.0]], "A"))
    assert Chart(u * s).titles == {"A", "t₁ = svd(A)[0]", "t₂ = svd(A)[1]", "t₃ = t₁ × t₂"}


def test_a_users_primitive_does_not_borrow_our_notation():
    @tg.primitive
    def add(x):
        return x + 1, lambda g, y: g

    assert "t₁ = add(x)" in Chart(add(leaf(1.0, "x"))).titles


@pytest.mark.parametrize("data", [np.zeros((0, 3)), np.ones((2, 2, 2), np.float32), [True] * 9])
def test_an_untracked_tensor_is_one_box(data):
    chart = Chart(tg.Tensor(data))
    assert len(chart.nodes) == 1
    assert chart.says(f"shape {np.shape(data)}") and chart.says("not tracked")


def test_a_gradient_is_a_graph():
    chart = Chart(tg.grad(lambda x: np.sin(x) * x)(leaf(2.0, "x")))
    assert chart.says("= cos(")
    assert value(chart.texts[-1]) == pytest.approx(np.sin(2) + 2 * np.cos(2), rel=1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
class TestFaults:
    def test_only_the_origin_of_a_nan_is_marked(self):
        total = np.sum(np.log(leaf([1.0, -1.0], "x")) ** 2)
        total.backward()
        assert Chart(total).cards_saying("starts here") == ["t₁ = log(x)"]

    def test_a_nan_in_the_data(self):
        total = leaf([1.0, 2.0]) * np.array([np.nan, 1.0])
        assert Chart(total).cards_saying("NaN starts here") == ["c₁"]

    def test_a_gradient_that_alone_is_infinite(self):
        root = np.sqrt(leaf(1.0, "x") - 1)
        root.backward()
        assert Chart(root).cards_saying("gradient's ∞ starts here") == ["t₁ = x − 1"]

    def test_an_origin_survives_folding_and_truncation(self):
        x = leaf(100.0)
        for _ in range(1000):
            x = np.sqrt(x) - 1
        assert Chart(x).cards_saying("NaN starts here, in an earlier") == ["t₁ = sqrt(t₂′)"]
        cut = Chart(without_repeats(np.log(leaf(-1.0, "x")), 2000))
        assert cut.cards_saying("NaN starts here") == ["t₁ = log(x)"]


def test_modules_are_frames_that_collapse():
    output = nn.MLP([2, 3, 1], seed=0)(tg.Tensor([1.0, 2.0], name="x"))
    whole, layers, one = (Chart(output, collapse=c) for c in (None, "Dense", True))
    assert (whole.frames, len(whole.nodes)) == (["Dense", "Dense", "MLP"], 11)
    assert layers.frames == ["MLP"]
    assert layers.cards_saying("3 operations") == ["t₁ = Dense(x, v, γ)", "t₂ = Dense(t₁, w, θ)"]
    assert one.frames == [] and one.arrows == {(name, "t₁") for name in "xvγwθ"}
    assert value(one.row("t₁", "value")) == pytest.approx(output.item(), rel=1e-3)


def test_what_leaves_a_collapsed_module_does_not_pass_for_its_result():
    class Keeping(nn.Module):
        def forward(self, x):
            self.kept = np.exp(x)
            return np.sin(self.kept)

    module = Keeping()
    chart = Chart(module(leaf(0.0, "x")) + module.kept, collapse=True)
    assert chart.titles == {"x", "t₁ = part of Keeping(x)", "t₂ = Keeping(x)", "t₃ = t₂ + t₁"}
    assert chart.row("t₁", "value") == "1"
    kept_alone = Chart(module.kept, collapse=True)
    assert kept_alone.titles == {"x", "t₁ = part of Keeping(x)"}


def chain(x, steps):
    for _ in range(steps):
        x = np.tanh(x * 1.01)
    return x


def recurrent(W, steps=1000):
    X, h, loss = leaf(np.linspace(0, 1, 2 * steps).reshape(-1, 2), "X"), np.zeros(2), 0
    for t in range(steps):
        h = np.tanh(h @ W + X[t])
        loss = loss + np.sum((h - np.array([t, 1.0])) ** 2)
    return loss


def without_repeats(x, count):
    functions = [np.sin, np.cos, np.tanh, tg.sigmoid, np.negative, np.abs]
    for k in np.random.default_rng(0).integers(len(functions), size=count):
        x = functions[k](x)
    return x


def test_a_short_loop_is_drawn_whole():
    chart = Chart(chain(leaf(0.5), 6))
    assert (len(chart.nodes), chart.frames) == (13, [])


def test_a_long_loop_folds_into_its_last_step():
    result = chain(leaf(0.5, "x"), 1000)
    chart = Chart(result)
    assert chart.frames == ["× 1000"]
    assert chart.titles == {"x", "t₁ = t₂′ × 1.01", "t₂ = tanh(t₁)"}
    assert chart.arrows == {("x", "t₁"), ("t₁", "t₂"), ("t₂", "t₁")}
    assert value(chart.row("t₂", "value")) == pytest.approx(result.item(), rel=1e-3)


def test_a_like_operation_before_a_loop_is_not_counted_as_a_step():
    rate, h = leaf(0.5) * 2, leaf(1.0)
    for _ in range(500):
        h = h * rate
    assert Chart(h).frames == ["× 500"]


def test_steps_with_their_own_inputs_fold():
    chart = Chart(recurrent(leaf(np.eye(2), "W")))
    assert chart.frames == ["× 1000"] and chart.fits()
    assert chart.says("X[999]") and len(chart.cards_saying("one of 1,000")) == 1


def test_nested_loops_fold():
    x = leaf(0.5)
    for _ in range(50):
        x = np.exp(-chain(x, 30))
    assert Chart(x).frames == ["× 30", "× 50"]


def test_a_deep_network_folds_by_layer():
    chart = Chart(nn.MLP([3] * 201, seed=0)(np.ones(3)))
    assert chart.frames == ["Dense", "MLP", "× 200"]
    assert sorted(chart.cards_saying("one of 200")) == ["w200", "θ200"]


def test_a_last_step_that_uses_fewer_outputs_is_drawn_apart():
    class Cell(nn.Module):
        def forward(self, h, c):
            c = c + np.sin(h)
            return np.tanh(c), c

    cell, h, c = Cell(), leaf(0.5, "h"), leaf(0.1, "c")
    for _ in range(300):
        h, c = cell(h, c)
    chart = Chart(h, collapse=True)
    assert chart.frames == ["× 299"] and len(chart.nodes) == 5


def test_like_operations_wired_at_random_are_not_a_loop():
    rng, nodes = np.random.default_rng(0), [leaf(1.0)]
    for _ in range(3000):
        nodes.append(np.maximum(nodes[-1], nodes[rng.integers(len(nodes))]))
    chart = Chart(nodes[-1])
    assert chart.frames == [] and chart.says("Truncated") and chart.fits()


def test_truncation_accounts_for_every_tensor():
    chart = Chart(without_repeats(leaf(0.5, "x"), 100_000))
    left_out = 100_001 - (len(chart.nodes) - 1)
    assert chart.says(f"{left_out:,} of 100,001 tensors are left out")
    assert "x" in chart.cards and chart.fits()


LARGE = {
    "wide layers": lambda: nn.MLP([784, 512, 512, 10], seed=0)(np.ones((8, 784))).sum(),
    "mixed layers": lambda: nn.MLP([3] * 42, ["tanh", "gaussian", "relu", "step"] * 10)([1, 2, 3]),
    "fan-in": lambda: np.concatenate([leaf([1.0]) for _ in range(3000)]).sum(),
    "stack": lambda: np.stack([np.sin(leaf(k)) for k in range(1000)]).sum(),
    "gradient": lambda: tg.grad(recurrent)(leaf(np.eye(2)), 200).sum(),
    "second derivative": lambda: tg.grad(tg.grad(chain))(leaf(0.5), 100),
    "long names": lambda: without_repeats(leaf(1.0, "w" * 5000), 10),
}


@pytest.mark.parametrize("case", LARGE)
def test_large_graphs_fit(case):
    result = LARGE[case]()
    result.backward(np.ones(result.shape))
    chart = Chart(result)
    assert chart.fits() and not chart.overlaps()


def test_max_size_and_direction():
    result = without_repeats(leaf(0.5), 60)
    assert max(Chart(result, max_size=600).size) <= 601
    wide = Chart(result, max_size=10_000, direction="LR")
    assert len(wide.nodes) == 61 and wide.size[0] > 5 * wide.size[1]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_are_text(name):
    def chart(name):
        def rule(x, *, option):
            return x, lambda g, y: g

        rule.__name__ = name
        op = tg.primitive(rule)
        module = type(name, (nn.Module,), {"forward": lambda self, x: op(x, option=name)})
        return Chart(module()(leaf(1.0, name)))

    awkward = chart(name)
    assert awkward.titles == {name, f"t₁ = {name}({name}, option={name})"}
    assert awkward.frames == [name]
    assert awkward.tags == chart("plain").tags


def test_control_characters_are_spelt_out():
    assert Chart(leaf(1.0, "a\n\0\ud800")).titles == {"a\\n\\x00\\ud800"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"collapse": "Dense"}, "Dense"),
        ({"direction": "up"}, "LR"),
        ({"max_size": 1e9}, "max_size"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        tg.draw(leaf(1.0), **options)


def test_an_array_is_refused():
    with pytest.raises(TypeError, match="needs a Tensor, not ndarray"):
        tg.draw(np.ones(3))


class TestDrawing:
    @pytest.fixture
    def drawing(self):
        return tg.draw(np.sin(leaf(1.0, "θ")))

    def test_saves_by_extension_with_no_dot_on_the_path(self, tmp_path):
        starts = {"svg": b"<?xml", "PNG": b"\x89PNG", "pdf": b"%PDF", "dot": b"digraph"}
        code = (
            "import nn, tinygraph as tg\n"
            f"for end in {list(starts)}:\n"
            "    tg.draw(tg.Tensor(1.0, True) * 2).save('graph.' + end)\n"
            "    nn.draw(nn.MLP([2, 2, 1])).save('net.' + end)"
        )
        environment = {**os.environ, "PATH": "", "PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
        assert len(list(tmp_path.iterdir())) == 8
        for path in tmp_path.iterdir():
            assert path.read_bytes().startswith(starts[path.suffix[1:]])

    def test_a_notebook_gets_the_whole_picture(self, drawing):
        picture = Picture(drawing)
        assert drawing._repr_svg_() == drawing.svg()
        image = re.fullmatch(r'<img src="[^,]*,(.*?)".*max-width:100%.*>', drawing._repr_html_())
        assert base64.b64decode(image[1]).decode() == drawing.svg()
        view = [float(n) for n in picture.root.get("viewBox").split()]
        assert view == pytest.approx([0, 0, *picture.size], abs=1)
        assert picture.root[0].get("transform").startswith("scale(1 1)")

    def test_changes_to_the_digraph_show(self, drawing):
        assert isinstance(drawing.graph, graphviz.Digraph)
        drawing.graph.node("extra")
        assert "extra" in Picture(drawing).nodes

    def test_a_failed_save_leaves_the_earlier_file(self, drawing, tmp_path, monkeypatch):
        def full_disk(descriptor):
            raise OSError(28, "No space left on device")

        path = tmp_path / "graph.svg"
        path.write_text("earlier")
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", full_disk)
            drawing.save(path)
        drawing.graph.body.append("= = [")
        with pytest.raises(ValueError):
            drawing.save(path)
        assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]

    def test_unknown_formats_and_huge_bitmaps_are_refused(self, drawing, tmp_path):
        with pytest.raises(ValueError, match=r"\.svg, \.png"):
            drawing.save(tmp_path / "graph.bmp")
        with pytest.raises(ValueError, match="dpi"):
            drawing.save(tmp_path / "graph.png", dpi=100_000)
        assert not list(tmp_path.iterdir())
