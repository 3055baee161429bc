"""The backward half of the engine: the chain rule, from the loss to the weights.

The gradient of a node is ∂loss/∂node, an array of the node's own shape. The loss's own is 1.
Any other node's is a sum of shares, one from each operation that used it:

    w ──┬─▶ a = w * x ──┬─▶ loss = a + b        a.grad = b.grad = 1
        └─▶ b = sin(w) ─┘                       w.grad = a.grad * x + b.grad * cos(w)

Each share is what that operation's closure makes of the operation's own gradient. So a node can
pass its gradient on only once all of its users have passed on theirs: the nodes are visited in
reverse topological order. (Read `Node` and `Operand` here as Tensor.)
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

import numpy as np

from tinygraph.core.guards import misshapen_gradient, seed_for
from tinygraph.core.nans import handling_nans
from tinygraph.core.node import ClosuresOf, Gradients, Node
from tinygraph.core.operand import Operand, Value

N = TypeVar("N", bound=Node)
_SERIAL = attrgetter("serial")


def backward(root: Node, seed: Value = None) -> None:
    """Set `.grad` on `root`, and on every tracked node that it came from."""
    # `backpropagate` runs `chain_rule`, below. The seed is the root's own gradient: 1 unless given.
    gradients = backpropagate(topological_order(root), seed_for(root, seed))
    for node, gradient in gradients.items():
        if gradient is None:  # it reaches the root only through steps with no slope
            gradient = np.zeros(node.shape, node.dtype)
        if node.inputs:
            node.grad = np.asarray(gradient)
        elif node.grad is None:
            node.grad = np.array(gradient)  # a copy: `a + b` hands one array to both a and b
        else:  # a leaf adds up its gradients until the user clears them
            node.grad = np.asarray(node.grad + gradient)


def topological_order(root: N, since: int = 0) -> list[N]:
    """`root` and the tracked nodes that it came from, each after its own inputs.

    Only `tg.grad` passes `since`, to leave out the nodes that are older than its call.
    """
    nodes, seen = [root], {root}
    for node in nodes:  # the list grows as we walk it
        for x in node.inputs:
            if getattr(x, "requires_grad", False) and x not in seen and x.serial >= since:
                seen.add(x)
                nodes.append(x)
    nodes.sort(key=_SERIAL)  # a node is made after its inputs
    return nodes


def chain_rule(
    nodes: Sequence[Node], seed: Value, closures_of: ClosuresOf | None = None
) -> Gradients:
    """The gradient of each of `nodes`, given that the last one's is `seed`.

    Skip `closures_of` on a first reading. It is the engine's one hook, by which other closures
    take the place of a node's own: ones that work on Tensors, say, for second derivatives.
    """
    gradients: Gradients = dict.fromkeys(reversed(nodes))  # None until a share arrives
    gradients[nodes[-1]] = seed
    for node, upstream in gradients.items():  # the loop itself fills in the values still to come
        if upstream is None or not node.inputs:
            continue
        closures, output = closures_of(node) if closures_of else (node.closures, node.output)
        for i, x in enumerate(node.inputs):
            is_wanted = isinstance(x, Operand) and x in gradients  # a constant needs no gradient
            if is_wanted and (closure := closures[i]):
                share, given = closure(upstream, output), node.given[i]
                if share.shape != given.shape or share.dtype is not given.dtype:
                    share = unbroadcast(share, given, node)
                so_far = gradients[x]
                gradients[x] = share if so_far is None else so_far + share
    return gradients


def unbroadcast(share: Value, x: Value, node: Node) -> Value:
    """`share` with the shape and dtype of `x`, which NumPy may have stretched on the way forward.

    In `x @ w - threshold`, each row uses the same threshold, so its gradient sums over the rows.
    """
    if share.shape != x.shape:
        padded = (1,) * (share.ndim - x.ndim) + x.shape
        stretched = tuple([axis for axis, n in enumerate(share.shape) if n != padded[axis]])
        if len(padded) != share.ndim or (stretched and {padded[axis] for axis in stretched} != {1}):
            raise misshapen_gradient(node, share, x)  # no broadcast explains it: a faulty rule
        share = (share.sum(axis=stretched) if stretched else share).reshape(x.shape)
    return share if share.dtype == x.dtype else share.astype(x.dtype)


# The chain rule, with the engine's conventions for 0 × ∞ and overflow. On finite numbers they
# change nothing.
backpropagate = handling_nans(chain_rule)
