"""The code in the README and the docs runs, their links lead somewhere, and no name lacks help."""

import inspect
import re

import pytest
from support import ROOT, run_script

import nn
import tinygraph as tg

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run(page, folder, encoding="utf-8"):
    script = folder / "page.py"
    script.write_text("\n".join(blocks(page, "python")), "utf-8")
    return run_script(script, folder, encoding)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_code_runs_and_prints_what_the_page_shows(page, tmp_path):
    printed = " ".join(run(page, tmp_path).split())
    for shown in blocks(page, "text"):
        for line in shown.replace("...\n", "").splitlines():  # pages show excerpts
            assert " ".join(line.split()) in printed
    if not printed.isascii():  # it must also run where stdout is not Unicode
        assert run(page, tmp_path, "cp1252")


@every_page
def test_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_ci_runs_the_readmes_test_command():
    (command,) = [
        c for c in "".join(blocks(ROOT / "README.md", "sh")).splitlines() if "pytest" in c
    ]
    assert command in (ROOT / ".ci" / "run").read_text("utf-8")


@pytest.mark.parametrize("package", [tg, nn], ids=["tinygraph", "nn"])
def test_every_public_name_has_an_example_and_a_type(package):
    named = {name: getattr(package, name) for name in package.__all__}
    assert [n for n, x in named.items() if not inspect.ismodule(x) and ">>>" not in x.__doc__] == []
    stub = (ROOT / package.__name__ / "__init__.pyi").read_text("utf-8")
    assert sorted(re.findall(r" as (\w+)", stub)) == sorted(named)


def test_the_main_example(tmp_path):
    printed = run_script(ROOT / "examples" / "backprop.py", tmp_path, "cp1252")
    pairs = re.findall(r"[ge]_\d +(\S+) +(\S+)", printed)
    assert len(pairs) == 5
    assert all(abs(float(ours) - float(by_hand)) <= 1e-12 for ours, by_hand in pairs)
    assert float(re.search(r"test MSE of the best: (\S+)", printed)[1]) <= 0.002
    assert float(re.search(r"accuracy: (\S+)%", printed)[1]) >= 96
    assert re.search(r"\d of 10 starts stalled", printed)
    assert printed.count(", compiled") == 2
    for name in ("network.svg", "lesson.html", "regression.png"):
        assert name in printed
        assert (tmp_path / "output" / name).stat().st_size
