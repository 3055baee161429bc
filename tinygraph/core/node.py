"""What the backward pass needs of a Tensor, so that it need not import one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

import numpy as np

from tinygraph.core.operand import Closure, Shape, Value


class Node(Protocol):
    requires_grad: bool
    grad: Value
    serial: int
    op: Any
    options: dict[str, Any]
    inputs: tuple[Value, ...]
    closures: Sequence[Closure | None]
    given: Sequence[Value]
    output: Value

    @property
    def current(self) -> Value: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...


Gradients: TypeAlias = dict[Any, Value]  # by node; None where no gradient arrived
# A node's closures, and the output to call them with.
ClosuresOf: TypeAlias = Callable[[Any], tuple[Sequence[Closure | None], Value]]
STORED: ClosuresOf = attrgetter("closures", "output")
