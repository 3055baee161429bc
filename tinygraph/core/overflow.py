"""An overflow that reaches the result must not leave a finite, wrong gradient.

Where eˣ has overflowed, the slope of ln(1 + eˣ) is 1/∞ × ∞, and zero must not absorb that. So if
an overflow has made the result infinite or NaN, two things change going backward. Only an
upstream gradient of 0 absorbs, as in a mask. And a gradient that depends on how large an
overflowed number really is becomes NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygraph.core.absorbing import absorbing, is_elementwise
from tinygraph.core.node import ClosuresOf, Node
from tinygraph.core.operand import Closure, Operand, Value
from tinygraph.core.outputs import Bundle
from tinygraph.core.storage import unwrap
from tinygraph.core.values import is_finite


def has_overflowed(nodes: list[Node], seed: Value) -> bool:
    """Whether the result is not finite where it is seeded, and the graph has made an infinity.

    One that was handed in as a variable doesn't count: there the rules give their limits.
    """
    root = nodes[-1]
    if not root.inputs or is_finite(root.output) or not np.any(_not_finite(root, seed)):
        return False
    visited = set(nodes)
    return any(_makes_infinity(node, visited) for node in nodes)


def flag(root: Node, seed: Value) -> Value:
    """For compiled code: NaN if the result is not finite, and otherwise 1.

    A step whose gradients are multiplied by NaN goes to the eager engine, which sorts them out.
    """
    return np.where(np.sum(np.where(_not_finite(root, seed), 1.0, 0.0)) > 0, np.nan, 1)


def _not_finite(root: Node, seed: Value) -> Value:
    return ~np.isfinite(root.output) & (unwrap(seed) != 0)


def _makes_infinity(node: Node, visited: set[Node]) -> bool:
    """Whether `node` has an infinity that its `visited` inputs lack, or reads one in a constant."""
    is_visited = [isinstance(x, Operand) and x in visited for x in node.inputs]
    if not any(is_visited) or _is_bundled(node):
        return False
    own = np.isinf(node.output)
    for infinite, is_variable in zip(map(np.isinf, node.given), is_visited):
        if infinite.any():
            if not is_variable:
                return True
            own = own & ~(infinite if is_elementwise(node) else infinite.any())
    return bool(own.any())


def _is_bundled(node: Node) -> bool:
    """Only factorisations have several outputs, and LAPACK scales its way round an overflow."""
    return isinstance(node.output, Bundle) or isinstance(node.given[0], Bundle)


def distrusting(closures_of: ClosuresOf) -> ClosuresOf:
    """The same closures, made safe for a result that has overflowed."""

    def distrusted(node: Node) -> tuple[Sequence[Closure | None], Value]:
        closures, output = closures_of(node)
        if _is_bundled(node):
            return closures, output
        shares = [c and functools.partial(_share, node, i, c) for i, c in enumerate(closures)]
        return shares, output

    return distrusted


def _share(node: Node, position: int, closure: Closure, g: Value, y: Value) -> Value:
    """One input's gradient, and no finite number where that would need an output that is lost."""
    by_element, upstream = is_elementwise(node), unwrap(g)
    share = (absorbing(closure, slopes=False) if by_element else closure)(g, y)
    underflowed = (node.output == 0) & ~np.isfinite(upstream)  # as a softmax, under a logarithm
    lost = (np.isinf(node.output) | underflowed) & (upstream != 0)
    if not np.any(lost):
        return share
    spoilt = _needs_lost_numbers(node, position, np.where(lost, upstream, 0), lost)
    # Made from g and y, so that the derivatives of this gradient are spoilt as well.
    nan = np.sum(np.where(lost, g * y, 0)) * np.nan
    return share + np.where(spoilt & lost if by_element else spoilt, nan, 0)


def _needs_lost_numbers(node: Any, position: int, upstream: Value, lost: Value) -> Value:
    """Where a closure's answer changes once the numbers that left the range are back inside."""
    inputs = [_in_range(x, np.isinf(x), size) for size, x in enumerate(node.given, 1)]
    try:
        output, *closures = node.op.rule(*inputs, **node.options)
        doubtful = closures[position](upstream, _in_range(output, lost & (output == node.output)))
    except ValueError:  # the output is truly infinite, as for the log of a singular determinant
        return False
    known = node.closures[position](upstream, node.output)
    return (doubtful != known) & ~np.isinf(known)


def _in_range(x: Value, lost: Value, size: int = 1) -> Value:
    """`x` with a huge number for each `lost` infinity and a tiny one for each 0, no two alike."""
    if not np.any(lost):
        return x
    x = np.asarray(x)
    huge = np.finfo(x.dtype).max ** 0.4 * np.linspace(size, size + 0.9, x.size).reshape(x.shape)
    return np.where(lost, np.where(x == 0, 1 / huge, np.sign(x) * huge), x).astype(x.dtype)
