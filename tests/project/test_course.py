"""Each lesson runs, which checks its own assertions, and reads as a notebook."""

import importlib
import re
import runpy
import sys
import types

import jupytext
import matplotlib.pyplot as plt
import pytest
from support import ROOT, printing

import nn

COURSE = ROOT / "examples" / "course"
FILES = {
    "01_one_neuron": ["01_graph.png", "01_descent.png"],
    "02_signals": ["02_signals.png", "02_xor.png", "02_xor.html"],
    "03_graphs_and_matrices": ["03_graph.png", "03_jacobian.png"],
    "04_losses_and_activations": ["04_signals.png", "04_signal_curves.png", "04_outliers.png"],
    "05_depth": ["05_chain.png", "05_vanishing.png"],
    "06_beyond_layers": ["06_shared.png", "06_slope_graph.png", "06_derivatives.png"],
}


@pytest.fixture
def showing(tmp_path, monkeypatch):
    """The lessons' helper, with an empty folder to work in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(COURSE)
    plt.switch_backend("agg")
    return importlib.import_module("showing")


@pytest.mark.parametrize("lesson", FILES)
def test_a_script_prints_a_derivation_and_saves_its_pictures(lesson, showing, tmp_path):
    with printing("cp1252") as stdout:  # as on Windows, when stdout is redirected
        runpy.run_path(str(COURSE / f"{lesson}.py"))
    printed = stdout.buffer.getvalue().decode("cp1252")
    assert "\nBackward" in printed and "/d" in printed

    saved = list((tmp_path / "output").iterdir())
    assert sorted(path.name for path in saved) == sorted(FILES[lesson])
    for path in saved:
        assert path.name in printed
        if path.suffix == ".png":
            assert plt.imread(path)[..., :3].std() > 0
        else:
            assert "<math" in path.read_text("utf-8")


@pytest.mark.parametrize("lesson", FILES)
def test_a_lesson_is_a_notebook_from_its_title_to_its_exercises(lesson):
    notebook = jupytext.read(COURSE / f"{lesson}.py")
    first, *middle, last = notebook.cells
    assert notebook.metadata["jupytext"]["text_representation"]["format_name"] == "percent"
    assert first.cell_type == "markdown" and first.source.startswith(f"# {int(lesson[:2])}. ")
    assert last.cell_type == "markdown" and "## Try" in last.source

    code = [cell.source for cell in middle if cell.cell_type == "code"]
    for source in code:
        compile(source, lesson, "exec")  # no cell ends in the middle of a statement
    assert any("assert " in source for source in code)


def test_a_notebook_shows_everything_inline_and_once(showing, tmp_path, monkeypatch, capsys):
    net = nn.MLP([1, 1], seed=0)
    things = [nn.draw(net), nn.explain(net, [1], [1]), plt.figure()]
    shown = []
    monkeypatch.setattr(showing, "IN_NOTEBOOK", True)
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=shown.append))
    for thing, filename in zip(things, ["net.png", None, "figure.png"]):
        showing.show(thing, filename)
    assert shown == things and not plt.fignum_exists(things[-1].number)
    assert not list(tmp_path.iterdir()) and not capsys.readouterr().out


def test_the_index_links_every_lesson_in_order():
    index = (ROOT / "docs" / "course.md").read_text("utf-8")
    linked = re.findall(r"\(\.\./examples/course/(\w+)\.py\)", index)
    assert linked == list(FILES) == sorted(path.stem for path in COURSE.glob("[0-9]*.py"))
