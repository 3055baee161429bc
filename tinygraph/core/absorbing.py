"""Zero absorbs: in an elementwise op, 0 × ∞ and 0 × NaN in the chain rule give 0.

This is what keeps the unused branch of a `where` from poisoning a gradient.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tinygraph.core.node import ClosuresOf, Node
from tinygraph.core.operand import Closure, Operand, Value
from tinygraph.core.primitive import Kind
from tinygraph.core.storage import unwrap


def is_elementwise(node: Node) -> bool:
    return node.op.kind_for(node.inputs, node.options) is Kind.ELEMENTWISE


def with_masks(closures_of: ClosuresOf) -> ClosuresOf:
    """The same closures, with zero absorbing in those of elementwise calls."""

    def masked(node: Node) -> tuple[Sequence[Closure | None], Value]:
        closures, output = closures_of(node)
        if is_elementwise(node):
            closures = [closure and absorbing(closure) for closure in closures]
        return closures, output

    return masked


def absorbing(closure: Closure, *, slopes: bool = True) -> Closure:
    """The same closure, but 0 where it gives NaN and the upstream or the local slope is 0.

    Without `slopes`, only an upstream of 0 absorbs.
    """

    def absorbed(upstream: Value, output: Value) -> Value:
        product = closure(upstream, output)
        local = closure(np.ones(upstream.shape, upstream.dtype), output) if slopes else 1
        return _absorbed(product, upstream, local)

    return absorbed


def times(a: Value, b: Value) -> Value:
    """a × b with zero absorbing, for the closures of ops that are not elementwise."""
    product = a * b
    return _absorbed(product, a, b) if may_hold_nan(product) else product


def may_hold_nan(x: Value) -> bool:
    """Whether `x` has a NaN in it, or has no numbers to look at."""
    if type(x) is not np.ndarray and isinstance(x := unwrap(x), Operand):
        return x.may_hold_nan()
    # argmax finds a NaN if there is one, and is quicker than isnan.
    return x.size > 0 and math.isnan(x.item(x.argmax()))


def _absorbed(product: Value, a: Value, b: Value) -> Value:
    # Only the NaNs: replacing every zero would cut the graph that second derivatives need.
    return np.where(np.isnan(product) & ((a == 0) | (b == 0)), 0, product)
