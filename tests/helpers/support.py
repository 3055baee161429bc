"""Helpers that several test files share."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import nn
import tinygraph as tg

ROOT = Path(__file__).parents[2]
ENGINES = ["eager", "compiled"]
XOR = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]])


def load_cases(name):
    return json.loads((ROOT / "tests" / "cases" / f"{name}.json").read_text("utf-8"))["cases"]


def run_script(path, folder, encoding="utf-8"):
    """What a script prints when it is run from `folder`. It must succeed."""
    settings = {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": encoding, "MPLBACKEND": "agg"}
    options = {"cwd": folder, "env": os.environ | settings, "encoding": encoding}
    run = subprocess.run([sys.executable, path], capture_output=True, **options)
    assert run.returncode == 0, run.stderr
    return run.stdout


def run_code(code, timeout=None):
    """What `code` prints in a new interpreter, stripped. It must succeed."""
    options = {"cwd": ROOT, "capture_output": True, "text": True, "timeout": timeout}
    run = subprocess.run([sys.executable, "-c", code], **options)
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def printing(encoding):
    """A `with` block in which stdout has this encoding, and keeps its bytes in `.buffer`."""
    stdout = io.TextIOWrapper(io.BytesIO(), encoding, newline="\n", write_through=True)
    return contextlib.redirect_stdout(stdout)


def assert_slope(function, slope=None):
    """The slope at 0 of a function of a number (by autodiff, unless given) fits a difference."""
    slope = tg.grad(function)(0.0) if slope is None else slope
    difference = (function(1e-7) - function(-1e-7)) / 2e-7
    np.testing.assert_allclose(slope, difference, 1e-4, 1e-5 * (1 + abs(function(0.0))))


def network(weights, thresholds, **options):
    """An MLP with the given parameters."""
    net = nn.MLP([len(weights[0]), *map(len, thresholds)], **options)
    for layer, weight, threshold in zip(net.layers, weights, thresholds):
        layer.weight.data[...], layer.threshold.data[...] = weight, threshold
    return net


def flat(net):
    """A copy of all the parameters, as one vector."""
    return np.concatenate([p.data.ravel() for p in net.parameters()])


def table(rows, inputs, outputs, seed=0):
    """Random inputs, and targets between 0 and 1."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, inputs)), rng.uniform(0.05, 0.95, (rows, outputs))
