"""The settings that hold inside a `with` block or a call. Each thread has its own."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


class ScopeKind(enum.Enum):
    MODULE = "a call of a Module"
    FUNCTION = "a NumPy function that is composed from primitives"
    PASS = "one pass of a loop"


class Scope:
    """One stretch of a program that a reader would take as a single step."""

    __slots__ = ("kind", "parent", "returned", "source")

    def __init__(self, kind: ScopeKind, source: Callable[..., Any]) -> None:
        self.kind = kind
        self.source = source  # a function or a class: a Module that kept a result would be a cycle
        self.parent: Scope | None = SCOPE.get()
        self.returned: int | None = None  # the serial of its result, if that was a Tensor

    @property
    def label(self) -> str:
        return self.source.__name__

    def path(self) -> list[Scope]:
        """The scopes around this one, outermost first, and then itself."""
        path = [self]
        while path[-1].parent:
            path.append(path[-1].parent)
        return path[::-1]

    def call(self, function: Callable[..., T], args: Any, kwargs: dict[str, Any]) -> T:
        """Call `function` inside this scope."""
        token = SCOPE.set(self)
        try:
            result = function(*args, **kwargs)
        finally:
            SCOPE.reset(token)
        self.returned = getattr(result, "serial", None)
        return result


TRACKING: ContextVar[bool] = ContextVar("tracking", default=True)  # off inside `no_grad`
SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the length of a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
