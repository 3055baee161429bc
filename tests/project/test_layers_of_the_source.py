"""The map in docs/internals.md is true: imports point down, and the core stands alone."""

import ast
import shutil
import subprocess
import sys

from support import ROOT

LAYERS = [
    ("tinygraph",),
    ("tinygraph.ops",),
    ("tinygraph.transforms.derivatives", "tinygraph.transforms.gradcheck"),
    ("tinygraph.compiler",),
    ("tinygraph.show",),
    ("nn",),
    ("nn.training",),
    ("nn.estimators", "nn.show"),
]
EXCEPTIONS = {("nn.history", "nn.show.plots")}  # history.plot() is a shortcut, imported on use


def height(module):
    return max(
        i
        for i, names in enumerate(LAYERS)
        if f"{module}.".startswith(tuple(f"{n}." for n in names))
    )


def test_imports_point_down():
    upward = set()
    for path in [*ROOT.glob("tinygraph/**/*.py"), *ROOT.glob("nn/**/*.py")]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_ours = isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in (
                "nn",
                "tinygraph",
            )
            if is_ours and height(node.module) > height(module):
                upward.add((module, node.module))
    assert upward == EXCEPTIONS


def test_the_engine_works_without_the_compiler_and_the_drawings(tmp_path):
    left_out = shutil.ignore_patterns("compiler", "show", "__pycache__")
    shutil.copytree(ROOT / "tinygraph", tmp_path / "tinygraph", ignore=left_out)
    script = "import numpy as np, tinygraph as tg; print(tg.hessian(np.cosh)(0.0), tg.__file__)"
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout.startswith(f"1.0 {tmp_path}")
