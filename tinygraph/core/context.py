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


MODULE, FUNCTION, PASS = ScopeKind  # as members they are slow to look up


class Scope:
    """One stretch of a program that a reader would take as a single step."""

    __slots__ = ("kind", "parent", "returned", "source")

    kind: ScopeKind
    source: Callable[..., Any]  # a function or a class: a Module that kept a result is a cycle
    parent: Scope | None
    returned: int | None  # the serial of its result, if that was a Tensor

    @property
    def label(self) -> str:
        return self.source.__name__

    def path(self) -> list[Scope]:
        """The scopes around this one, outermost first, and then itself."""
        path = [self]
        while path[-1].parent:
            path.append(path[-1].parent)
        return path[::-1]


TRACKING: ContextVar[bool] = ContextVar("tracking", default=True)  # off inside `no_grad`
SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)

# While a run is recorded, this is called in place of operand.apply(op, inputs, options), with
# those four and then the inputs as the user passed them.
RECORDER: ContextVar[Callable[..., Any] | None] = ContextVar("recorder", default=None)


def in_scope(
    kind: ScopeKind, source: Any, function: Callable[..., T], args: Any, kwargs: dict[str, Any]
) -> T:
    """Call `function` inside a new scope."""
    scope = Scope()
    scope.kind, scope.source, scope.parent, scope.returned = kind, source, SCOPE.get(), None
    token = SCOPE.set(scope)
    try:
        result = function(*args, **kwargs)
        scope.returned = getattr(result, "serial", None)
        return result
    finally:
        SCOPE.reset(token)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the length of a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
