"""The map in docs/internals.md is true: imports point down, and the core stands alone."""

import ast
import graphlib
import shutil
import subprocess
import sys
from importlib.util import resolve_name

import pytest
from support import ROOT

# From the bottom up. A module belongs to the longest name that it starts with, and may import
# from its own folder and from lower layers. A package's `__init__` exports the names of all its
# layers, so it stands above them.
LAYERS = [
    ["tinygraph.core"],
    ["tinygraph.backward"],
    ["tinygraph.tensor"],
    ["tinygraph.ops"],
    ["tinygraph.trace"],
    ["tinygraph.compiler"],
    ["tinygraph.transforms"],
    ["tinygraph.show"],
    ["tinygraph.__init__"],
    ["nn"],
    ["nn.training"],
    ["nn.estimators", "nn.show"],
    ["nn.__init__"],
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
SHORTCUTS = {("nn.history", "nn.show.plots")}  # history.plot() imports the plots when it is called


def imports(sources):
    """Each (importer, imported) pair among modules given as {name: source}, wherever it stands."""

    def module_at(name):
        return next((each for each in (name, f"{name}.__init__") if each in sources), None)

    pairs = set()
    for module, source in sources.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                pairs |= {(module, module_at(alias.name)) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                written = "." * node.level + (node.module or "")
                parent = resolve_name(written, module.rpartition(".")[0])
                pairs |= {
                    (module, module_at(f"{parent}.{alias.name}") or module_at(parent))
                    for alias in node.names
                }
    return {pair for pair in pairs if pair[1] is not None}


def layer(module):
    names = [name for name in HEIGHTS if f"{module}.".startswith(f"{name}.")]
    assert names, f"{module} is in none of the layers"
    return max(names, key=len)


def not_downward(pairs):
    return {
        (importer, imported)
        for importer, imported in pairs
        if layer(importer) != layer(imported)
        and HEIGHTS[layer(importer)] <= HEIGHTS[layer(imported)]
    }


def circle(pairs):
    """The modules on some circle of imports. Empty if there is none."""
    sorter = graphlib.TopologicalSorter()
    for importer, imported in sorted(pairs):
        sorter.add(importer, imported)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


@pytest.fixture(scope="module")
def library():
    paths = [*ROOT.glob("tinygraph/**/*.py"), *ROOT.glob("nn/**/*.py")]
    return imports(
        {".".join(p.relative_to(ROOT).with_suffix("").parts): p.read_text("utf-8") for p in paths}
    )


def test_imports_point_down(library):
    assert not_downward(library) == SHORTCUTS


def test_no_modules_import_each_other_in_a_circle(library):
    assert circle(library - SHORTCUTS) == set()


MADE_UP = dict.fromkeys(
    [
        *("tinygraph.__init__", "tinygraph.tensor", "tinygraph.core.a"),
        *("tinygraph.ops.a", "tinygraph.ops.b", "tinygraph.ops.c"),
        *("tinygraph.compiler.__init__", "tinygraph.compiler.a"),
        *("nn.__init__", "nn.a", "nn.show.a", "nn.estimators.a"),
    ],
    "",
)


@pytest.mark.parametrize(
    ("importer", "source", "imported"),
    [
        ("tinygraph.ops.a", "import nn", "nn.__init__"),
        ("tinygraph.ops.a", "import os, nn.a", "nn.a"),
        ("tinygraph.ops.a", "import tinygraph.compiler.a as c", "tinygraph.compiler.a"),
        ("tinygraph.ops.a", "import tinygraph as tg", "tinygraph.__init__"),
        ("tinygraph.ops.a", "from tinygraph import draw", "tinygraph.__init__"),
        ("tinygraph.ops.a", "from tinygraph import compiler", "tinygraph.compiler.__init__"),
        ("tinygraph.ops.a", "from tinygraph.compiler import Loop", "tinygraph.compiler.__init__"),
        ("tinygraph.ops.a", "from tinygraph.compiler.a import *", "tinygraph.compiler.a"),
        ("tinygraph.ops.a", "from .. import tensor, compiler", "tinygraph.compiler.__init__"),
        ("tinygraph.ops.a", "from ..compiler.a import f", "tinygraph.compiler.a"),
        ("tinygraph.compiler.__init__", "from .. import draw", "tinygraph.__init__"),
        ("tinygraph.tensor", "from .ops import a", "tinygraph.ops.a"),
        ("tinygraph.core.a", "if TYPE_CHECKING: import tinygraph.tensor", "tinygraph.tensor"),
        ("tinygraph.core.a", "def f(): from tinygraph.tensor import Tensor", "tinygraph.tensor"),
        ("nn.a", "import nn", "nn.__init__"),
        ("nn.show.a", "from nn.estimators import a", "nn.estimators.a"),
    ],
)
def test_an_import_that_does_not_point_down_is_caught(importer, source, imported):
    assert not_downward(imports(MADE_UP | {importer: source})) == {(importer, imported)}


def test_imports_from_below_and_from_the_same_folder_pass():
    source = "import numpy, tinygraph.core.a\nfrom . import b\nfrom tinygraph import tensor"
    pairs = imports(MADE_UP | {"tinygraph.ops.a": source})
    assert len(pairs) == 3 and not not_downward(pairs) and not circle(pairs)


def test_a_module_in_no_layer_is_caught():
    with pytest.raises(AssertionError, match="none of the layers"):
        not_downward(imports(MADE_UP | {"tinygraph.new": "import tinygraph.tensor"}))


def test_a_circle_inside_one_layer_is_caught():
    sources = {
        "tinygraph.ops.a": "from tinygraph.ops.b import f",
        "tinygraph.ops.b": "def f(): from . import c",
        "tinygraph.ops.c": "if TYPE_CHECKING: import tinygraph.ops.a",
    }
    assert circle(imports(MADE_UP | sources)) == set(sources)


def test_the_engine_works_without_the_compiler_and_the_drawings(tmp_path):
    left_out = shutil.ignore_patterns("compiler", "show", "__pycache__")
    shutil.copytree(ROOT / "tinygraph", tmp_path / "tinygraph", ignore=left_out)
    script = "import numpy as np, tinygraph as tg; print(tg.hessian(np.cosh)(0.0), tg.__file__)"
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout.startswith(f"1.0 {tmp_path}")
