"""Compiling a step only if it has no effects, and leaving everything as it was either way.

Native code never calls the step's Python again. That is right only if a call changes nothing
that a later call reads, and takes nothing from outside: fresh entropy, the clock, a file.
"""

from __future__ import annotations

import dis
import functools
import gc
import random
import sys
from collections.abc import Callable, Sequence, Set
from contextlib import ExitStack, suppress
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy as np

from tinygraph.compiler.native import effect_of
from tinygraph.compiler.snapshot import Snapshot
from tinygraph.core.frames import is_library, user_line
from tinygraph.tensor import Tensor
from tinygraph.trace.program import NotCompilable, Trace

# With these, code may work out an attribute's name as it runs.
_REFLECTION = {
    *("getattr", "setattr", "delattr", "vars", "attrgetter", "methodcaller"),
    *("__dict__", "__getattribute__", "__setattr__"),
}
# A lazy import, reading source or a signature for a message, and `warnings.catch_warnings`.
_UNWATCHED = ("importlib", "linecache", "inspect", "warnings", "_py_warnings")

_ADVICE = "pass noise in with the data, and keep counters and logging in a callback"


class _Stop(BaseException):
    """Ends a step before its effect happens. No `except Exception` in the step can hold it."""


class _Names:
    """The names in a piece of code, by what it does with them."""

    def __init__(self, code: CodeType) -> None:
        steps = list(dis.get_instructions(code))

        def given_to(*operations: str) -> set[str]:
            return {step.argval for step in steps if step.opname in operations}

        self.written = given_to("STORE_GLOBAL", "DELETE_GLOBAL")
        self.read = given_to("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
        self.imports = bool(given_to("IMPORT_NAME"))
        self.attributes = {part for name in code.co_names for part in name.split(".")}
        self.reflects = not _REFLECTION.isdisjoint(code.co_names)
        if self.reflects:
            self.attributes |= {text for text in code.co_consts if isinstance(text, str)}


_names_in = functools.lru_cache(1024)(_Names)


class _Profiler:
    """A profiling hook, which shows each function to a snapshot just before it runs."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.snapshot = Snapshot(parameters, self.refuse)
        self.reason: str | None = None
        self.unwatched_frame: FrameType | None = None
        self.engine_globals = {id(globals())}
        self.started: set[tuple[_Names, int]] = set()
        self.attributes: set[str] = set()  # that the user's code names

    def refuse(self, reason: str, advice: str = _ADVICE) -> NoReturn:
        self.reason = self.reason or f"{reason} (at {user_line()}); {advice}"
        raise _Stop

    def run(self, step: Callable[[], Trace], roots: Sequence[Any]) -> Trace:
        other: Any = sys.getprofile()
        is_cprofile = not callable(other) and hasattr(other, "enable")  # before Python 3.12
        if not (other is None or callable(other) or is_cprofile):
            raise NotCompilable("a profiler holds the hook that watches a step for effects")
        collects = gc.isenabled()
        gc.disable()  # or some finaliser might run, and be taken for part of the step
        try:
            with suppress(_Stop):
                self.snapshot.add((type(root).__name__, root) for root in roots)
                sys.setprofile(self.on_event)
                trace = step()
                if sys.getprofile() != self.on_event:
                    self.refuse(
                        "it takes away the hook that watches it", "leave sys.setprofile alone"
                    )
        finally:
            if is_cprofile:
                other.enable()
            else:
                sys.setprofile(other)
            if collects:
                gc.enable()
        if self.reason:
            raise NotCompilable(self.reason)
        return trace

    def on_event(self, frame: FrameType, event: str, function: Any) -> None:
        if id(frame.f_globals) in self.engine_globals:  # nearly always
            return
        if self.unwatched_frame is not None:
            if event == "return" and frame is self.unwatched_frame:
                self.unwatched_frame = None
        elif event == "call":
            self._on_call(frame)
        elif event == "c_call":
            self._on_native_call(frame, function)
        elif event == "return" and frame.f_code in self.snapshot.cached_code:
            # All else can be undone, but a cache can't be made to forget one result.
            for change in self.snapshot.changes(mid_step=True):
                self.refuse(change)

    def _on_call(self, frame: FrameType) -> None:
        package = str(frame.f_globals.get("__name__")).split(".")[0]
        if package == "tinygraph":
            self.engine_globals.add(id(frame.f_globals))
        elif package in _UNWATCHED:
            self.unwatched_frame = frame
        elif package in ("nn", "scipy"):  # with no state of their own, they lead to a user's
            self.snapshot.add_names(set(frame.f_code.co_names))
            if package == "scipy":
                self.snapshot.add([("np.random", np.random.random)])
        elif not is_library(package):
            self._add_reach(_names_in(frame.f_code), frame.f_globals)

    def _add_reach(self, names: _Names, space: dict[str, Any]) -> None:
        if (names, id(space)) in self.started:
            return
        self.started.add((names, id(space)))
        self.attributes |= names.attributes
        self.snapshot.add_names(names.attributes, and_all_others=names.reflects)
        self.snapshot.add_globals(space, names.read, names.written)
        if names.reflects:  # as in getattr(np.random, name)
            self.snapshot.add([("np.random", np.random.random), ("random", random.random)])
        if names.imports:
            modules = list(sys.modules.items())
            self.snapshot.add(m for m in modules if m[0].rpartition(".")[2] in names.attributes)

    def _on_native_call(self, frame: FrameType, function: Any) -> None:
        if frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            self.refuse("it draws random numbers from a generator with no seed")
        if effect := effect_of(function):
            self.refuse(effect)


class Effects:
    """Watches steps that run a user's code, which they reach through `roots`.

    `updated` is an object, and those of its attributes that the caller changes between steps.
    """

    def __init__(
        self, roots: Sequence[Any], parameters: Sequence[Tensor], updated: tuple[Any, Set[str]]
    ) -> None:
        self.roots, self.parameters, self.updated = roots, parameters, updated
        self.earlier: list[tuple[Callable[[], Trace], Trace]] = []
        # Whether a step leaves something behind that no step reads, such as `self.h = …`.
        self.leaves_values = False

    def watch(self, step: Callable[[], Trace]) -> Trace:
        """The trace that `step` makes, or NotCompilable. Either way, all is as it was."""
        with ExitStack() as undo:

            def watched(step: Callable[[], Trace]) -> tuple[Trace, list[str]]:
                watch = _Profiler(self.parameters)
                undo.callback(watch.snapshot.restore)
                trace = watch.run(step, self.roots)
                owner, names = self.updated
                if id(owner) in watch.snapshot.seen and (read := names & watch.attributes):
                    raise NotCompilable(
                        f"it reads the `{min(read)}` of {type(owner).__name__}, which training "
                        "changes; copy what it needs in a callback"
                    )
                return trace, watch.snapshot.changes()

            trace, changes = watched(step)
            self.leaves_values |= bool(changes)
            if self.leaves_values:
                # A change is harmless if it settles at once, and no step turns out differently.
                cause = changes or ["it reads what an earlier step changed"]
                try:
                    again, further = watched(step)
                    pairs = [*self.earlier, (step, trace)] if self.earlier else []
                    is_harmless = not further and again.is_same_as(trace)
                    is_harmless = is_harmless and all(watched(s)[0].is_same_as(t) for s, t in pairs)
                except NotCompilable as reason:  # it has met a tracer from the first call
                    raise NotCompilable(f"{cause[0]}; {_ADVICE}") from reason
                if not is_harmless:
                    raise NotCompilable(f"{(further or cause)[0]}; {_ADVICE}")
        self.earlier.append((step, trace))
        return trace
