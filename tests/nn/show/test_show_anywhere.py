"""Showing works without Graphviz's system libraries, without Unicode, and from several threads."""

import runpy
import sys

import numpy as np
import pytest
from support import ROOT, printing, run_script

import nn
import tinygraph as tg


def run(code, folder):
    """In a process of its own, since a failure may abort the interpreter."""
    (folder / "script.py").write_text(code, "utf-8")
    return run_script(folder / "script.py", folder)


def test_without_the_system_libraries_only_a_picture_fails(tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libX11.so.6: cannot open')")
    code = """
import nn, tinygraph as tg
net = nn.MLP([2, 2, 1], seed=0)
assert nn.explain(net, [1, 0], 1).agrees and nn.lesson(net, [[1, 0]], [1], epochs=0).html
for drawing in nn.draw(net, [1, 0], 1, features=["a", "b"]), tg.draw(net([1.0, 0.0])):
    assert "sigmoid" in drawing.save("a.dot").read_text("utf-8")
    try:
        drawing.save("a.svg")
    except ImportError as error:
        print(error)
"""
    printed = run(code, tmp_path)
    command = "apt-get install libglib2.0-0 libx11-6 libxext6 libxrender1 libexpat1 fontconfig"
    assert printed.count(command) == printed.count("libX11.so.6") == 2
    assert command in (ROOT / "README.md").read_text("utf-8")
    assert not (tmp_path / "a.svg").exists()


def test_the_main_example_finishes_without_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    (tmp_path / "output").mkdir()
    example = runpy.run_path(str(ROOT / "examples" / "backprop.py"))
    example["draw_and_explain"](*example["compare_signals"]())
    assert "apt-get install" in capsys.readouterr().out
    assert {path.name for path in tmp_path.glob("output/*")} == {"network.dot", "lesson.html"}


def test_threads_draw_what_one_thread_would(tmp_path):
    code = """
import sys
from concurrent.futures import ThreadPoolExecutor
import nn, tinygraph as tg

def pictures(i):
    net = nn.MLP([2, 2 + i % 3, 1], seed=0)
    return nn.draw(net, [1, 0], 1).svg(), tg.draw(net([1.0, 0.0])).svg()

sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(8) as pool:
    print(list(pool.map(pictures, range(48))) == [*map(pictures, range(3))] * 16)
"""
    assert run(code, tmp_path) == "True\n"


def printed(thing, encoding):
    with printing(encoding) as stdout:
        print(thing)
        assert (stdout.encoding, stdout.errors) == (encoding, "strict")
        return stdout.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp437", "gbk"])
def test_a_derivation_is_spelt_out_where_stdout_is_not_unicode(encoding):
    net = nn.MLP([2, 12, 2], hidden="relu", seed=0)
    book, theta = (nn.explain(net, [1, 0], [1, 0], notation=n) for n in ("threshold", "theta"))
    W = tg.Tensor(np.ones((6, 2)), requires_grad=True, name="W")
    graph = tg.explain(np.sum(np.sqrt(W @ np.ones(2)) ** 10))
    for derivation, line in [
        (book, "g_j = yhat_j(1 - yhat_j)(y_j - yhat_j)"),
        (book.only("Update"), "Delta w_hj = eta g_j b_h"),
        (theta, "z^(2)_j = Theta^(1)_j0 + Sum_i Theta^(1)_ji a^(1)_i"),
        (graph, "t3 = t2^10 = "),
    ]:
        text = printed(derivation, encoding)
        assert line in text and text.isascii() and "\\" not in text
        assert printed(derivation, "utf-8") == derivation.text() + "\n" != text


def test_parameters_with_greek_names_can_be_printed():
    parameters = nn.MLP([2, 3, 1], seed=0).parameters()
    assert "name='\\u03b8'" in printed(parameters, "cp1252")
    assert "name='θ'" in printed(parameters, "utf-8")


def test_a_users_name_is_escaped_only_where_it_cannot_be_printed():
    derivation = tg.explain(-tg.Tensor(1.0, requires_grad=True, name="é权"))
    assert "L = -é\\u6743" in printed(derivation, "cp1252")
