"""The matrix product, from which every other product is composed."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygraph.core.absorbing import times
from tinygraph.core.operand import Value, implements
from tinygraph.core.primitive import contraction


def _product(a: Value, b: Value) -> Value:
    """a @ b. For plain vectors and matrices `dot` is the same, and starts up in half the time."""
    is_plain = type(a) is type(b) is np.ndarray and 0 < a.ndim <= 2 and 0 < b.ndim <= 2
    return a.dot(b) if is_plain else a @ b


def _outer(a: Value, g: Value) -> Value:
    is_plain = type(a) is type(g) is np.ndarray and g.ndim == 1
    return a[:, None].dot(g[None]) if is_plain else a[:, None] * g[..., None, :]


@implements(np.matmul, np.linalg.matmul)
@contraction
def matmul(a: Value, b: Value) -> Any:
    # NumPy treats a vector as a row on the left and as a column on the right.
    def by_a(g: Value, y: Value) -> Value:
        if b.ndim == 1:
            return times(g[..., None], b)
        if a.ndim == 1:
            return _product(b, g) if b.ndim == 2 else (b @ g[..., None])[..., 0]
        return _product(g, b.mT)

    def by_b(g: Value, y: Value) -> Value:
        if a.ndim == 1:
            return times(a, g) if b.ndim == 1 else _outer(a, g)
        return (g[..., None, :] @ a)[..., 0, :] if b.ndim == 1 else _product(a.mT, g)

    return _product(a, b), by_a, by_b
