"""Finding the operation, and the user's line, that first made a NaN or an infinity."""

from __future__ import annotations

import linecache
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from tinygraph.backward import ancestors, backpropagate
from tinygraph.core.operand import Value
from tinygraph.tensor import Tensor, unwrap

_LIBRARIES = ("tinygraph", "nn", "numpy", "scipy", "contextlib", "functools")


def is_library(module: Any) -> bool:
    """Whether the module of this name is ours, or one that our own code runs through."""
    return str(module).split(".")[0] in _LIBRARIES


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame of the user's own code, and its `stacklevel` for a warning."""
    frame, level = sys._getframe(), 0
    while frame.f_back:
        package = str(frame.f_globals.get("__name__")).split(".")[0]
        if not (is_library(package) or package in sys.stdlib_module_names):
            break
        frame, level = frame.f_back, level + 1
    return frame, level


def user_line() -> str:
    """Where the user's code is just now."""
    frame, _ = user_frame()
    file, number = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(file, number, frame.f_globals).strip()
    return f'"{file}", line {number}' + (f": `{source}`" if source else "")


def _bad(x: Value) -> Any:
    return ~np.isfinite(unwrap(x))


def _kind(x: Value) -> str:
    return "NaN" if np.isnan(unwrap(x)).any() else "infinity"


@dataclass(frozen=True)
class _Entry:
    inputs: tuple[Value, ...]
    line: str


class Logbook:
    """An observer that notes every operation, tracked or not, and the line that called it."""

    def __init__(self) -> None:
        self.entries: dict[Tensor, _Entry] = {}

    def __call__(self, result: Tensor, inputs: tuple[Value, ...]) -> None:
        self.entries[result] = _Entry(inputs, user_line())

    def sources(self, results: list[Value]) -> set[Tensor]:
        """The Tensors among `results`, and all that they came from, with a slope or without."""
        found: set[Tensor] = set()
        pending = list(results)
        for x in pending:  # the list grows as we walk it
            if isinstance(x, Tensor) and x not in found:
                found.add(x)
                pending += self.entries[x].inputs if x in self.entries else x.inputs
        return found

    def _name(self, node: Any) -> str:
        return f"`{node.op.__name__}`, reached from {self.entries[node].line}"

    def forward_origin(self, root: Tensor) -> str:
        """Follow the bad elements of `root` back, past any that were masked out on the way."""
        node, bad = root, _bad(root)
        while node in self.entries:
            suspects = self._suspects(node, bad)
            if not suspects:
                return f"{_kind(node)} was first made going forward by {self._name(node)}"
            if not (isinstance(suspects[0][0], Tensor) and suspects[0][0] in self.entries):
                given = _kind(suspects[0][0])
                return f"{given} in the data or a constant went unmasked into {self._name(node)}"
            node, bad = suspects[0]
        return f"the loss was given as {_kind(root)}"

    def _suspects(self, node: Any, bad: Any) -> list[tuple[Value, Any]]:
        """The inputs that hold non-finite elements behind the `bad` ones of `node`."""
        inputs = self.entries[node].inputs
        reach = [bad] * len(inputs)
        if node.op.__name__ == "where":
            chosen = np.asarray(unwrap(inputs[0]), bool)
            reach = [bad & False, bad & chosen, bad & ~chosen]
        elif getattr(getattr(node.op, "ufunc", None), "signature", "") is not None:
            reach = [True] * len(inputs)  # not elementwise, so any element may be behind it
        found = []
        for x, relevant in zip(inputs, reach):
            behind = _bad(x) & relevant
            if behind.any():
                found.append((x, behind if behind.shape == np.shape(x) else _bad(x)))
        return found

    def backward_origin(self, root: Tensor, leaf: Tensor) -> str:
        """Follow the bad gradient of `leaf` up to the operation whose own was still finite."""
        nodes = ancestors(root)
        gradients = backpropagate(nodes, np.ones(root.shape, root.dtype))
        users: dict[int, list[Tensor]] = {}
        for node in nodes:
            for x in node.inputs if gradients[node] is not None else ():
                users.setdefault(id(x), []).append(node)

        def spoils(user: Tensor, x: Tensor) -> bool:
            pairs = zip(user.inputs, user.closures)
            shares = (f(gradients[user], user.output) for i, f in pairs if f and i is x)
            return any(_bad(share).any() for share in shares)

        node = leaf
        while _bad(gradients[node]).any() and id(node) in users:
            below, candidates = node, users[id(node)]
            node = next((user for user in candidates if spoils(user, below)), candidates[0])
        if node not in self.entries:
            return "it was made going backward"
        return f"{_kind(gradients[below])} was first made going backward by {self._name(node)}"
