"""A graph with the values that it was computed from, whatever was written to `.data` since."""

from __future__ import annotations

from collections import defaultdict

from tinygraph.backward import ancestors
from tinygraph.core.operand import Value
from tinygraph.core.storage import is_unchanged
from tinygraph.tensor import Tensor, wrap

_RESULT_FIELDS = ("op", "inputs", "options", "given", "output", "closures", "blocks")


def as_computed(root: Tensor) -> Tensor:
    """`root`, or if a Tensor under it has been updated, the root of a copy from before that.

    A Tensor that was updated between two of its uses becomes one Tensor for each of its values.
    """
    results = [node for node in ancestors(root) if node.inputs]
    uses = (
        use for node in results for use in zip((*node.inputs, node), (*node.given, node.output))
    )
    if all(is_unchanged(x.current, value) for x, value in uses if isinstance(x, Tensor)):
        return root

    copies: dict[Tensor, list[Tensor]] = defaultdict(list)

    def copy_of(x: Value, value: Value) -> Value:
        if not isinstance(x, Tensor):
            return x
        earlier = copies[x]
        if earlier and is_unchanged(earlier[-1].current, value):
            return earlier[-1]
        copy = wrap(value)
        copy.name, copy.requires_grad, copy.serial = x.name, x.requires_grad, x.serial
        for field in _RESULT_FIELDS if x.inputs else ():
            setattr(copy, field, getattr(earlier[0] if earlier else x, field))
        earlier.append(copy)
        return copy

    for node in results:
        copy_of(node, node.output).inputs = tuple(map(copy_of, node.inputs, node.given))
    for x, (copy, *later) in copies.items():
        copy.grad = None if later else x.grad  # which is the sum over all its values
    return copies[root][0]
