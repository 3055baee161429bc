"""Finding the line of the user's own code that is running."""

from __future__ import annotations

import functools
import linecache
import sys
from types import FrameType
from typing import Any, NamedTuple

_LIBRARIES = ("tinygraph", "nn", "numpy", "scipy", "contextlib", "functools")


def is_library(module: Any) -> bool:
    """Whether the module of this name is ours, or one that our own code runs through."""
    return str(module).split(".")[0] in _LIBRARIES


@functools.lru_cache(1024)
def _is_users(module: str | None) -> bool:
    return not (is_library(module) or str(module).split(".")[0] in sys.stdlib_module_names)


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame of the user's own code, and its `stacklevel` for a warning."""
    frame, level = sys._getframe(), 0
    while not _is_users(frame.f_globals.get("__name__")) and frame.f_back:
        frame, level = frame.f_back, level + 1
    return frame, level


class Line(NamedTuple):
    """A line of source. It prints with its place and its text."""

    file: str
    number: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return f'"{self.file}", line {self.number}' + (f": `{source}`" if source else "")


def user_line() -> Line:
    """Where the user's code is just now."""
    frame, _ = user_frame()
    return Line(frame.f_code.co_filename, frame.f_lineno)
