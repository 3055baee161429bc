"""Primitives with several outputs.

A node has one value and one gradient. So the outputs travel as one bundle, and `pick` takes each
out as a node of its own. On the way back, their gradients gather in a bundle again.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygraph.core.operand import Closure, Function, Operand, Value
from tinygraph.core.primitive import Kind, Primitive, movement


class Bundle:
    """The outputs of one call, or their gradients: None for an output that was not used."""

    shape, size, dtype = (), 1, np.dtype(object)

    def __init__(self, parts: Iterable[Value]) -> None:
        self.parts = tuple(parts)

    def __add__(self, other: Bundle) -> Bundle:
        pairs = zip(self.parts, other.parts)
        return Bundle(b if a is None else a if b is None else a + b for a, b in pairs)


@movement
def pick(bundle: Value, *, position: int, count: int) -> Any:
    def by_bundle(g: Value, y: Value) -> Bundle:
        return Bundle(g if i == position else None for i in range(count))

    if isinstance(bundle, Operand):  # no NumPy function would lead back here
        return pick(bundle, position=position, count=count), by_bundle
    return bundle.parts[position], by_bundle


class SeveralOutputs(Primitive):
    """Its rule returns a tuple of outputs. Its closures get tuples for both g and y."""

    def __init__(self, rule: Function, kind: Kind, outputs: int) -> None:
        def on_bundles(closure: Closure, g: Bundle, y: Value) -> Value:
            return closure(g.parts, self._apart(y))

        @functools.wraps(rule)
        def bundled(*inputs: Value, **options: Any) -> Any:
            parts, *closures = rule(*inputs, **options)
            return Bundle(parts), *(c and functools.partial(on_bundles, c) for c in closures)

        super().__init__(bundled, kind)
        self.outputs = outputs

    def __call__(self, *inputs: Value, **options: Any) -> tuple[Value, ...]:
        return self._apart(super().__call__(*inputs, **options))

    def _apart(self, bundle: Value) -> tuple[Value, ...]:
        if isinstance(bundle, Operand):
            return tuple(pick(bundle, position=i, count=self.outputs) for i in range(self.outputs))
        return tuple(bundle.parts)
