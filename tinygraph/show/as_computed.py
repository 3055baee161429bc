"""A graph with the values that it was computed from, whatever was written to `.data` since."""

from __future__ import annotations

from tinygraph.backward import ancestors
from tinygraph.operand import Value
from tinygraph.storage import is_unchanged
from tinygraph.tensor import Tensor, wrap

_RESULT_FIELDS = ("op", "options", "given", "output", "closures", "blocks")


def as_computed(root: Tensor) -> Tensor:
    """`root`, or if a Tensor under it has been updated, the root of a copy from before that."""
    results = [node for node in ancestors(root) if node.inputs]
    values: dict[Tensor, Value] = {node: node.output for node in results}
    for node in results:
        for x, value in zip(node.inputs, node.given):
            if isinstance(x, Tensor) and not is_unchanged(values.setdefault(x, value), value):
                raise ValueError(
                    f"The Tensor {x.name or f'of shape {x.shape}'} has two values in this graph, "
                    "since its .data was changed in the middle. Compute the result again."
                )
    if all(is_unchanged(x.current, value) for x, value in values.items()):
        return root

    copies = {x: wrap(value) for x, value in values.items()}
    for x, copy in copies.items():
        copy.name, copy.grad, copy.requires_grad = x.name, x.grad, x.requires_grad
        copy.serial = x.serial
    for node in results:
        for field in _RESULT_FIELDS:
            setattr(copies[node], field, getattr(node, field))
        copies[node].inputs = tuple(copies[x] if isinstance(x, Tensor) else x for x in node.inputs)
    return copies[root]
