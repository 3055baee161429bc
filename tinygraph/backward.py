"""The backward half of the engine: one sweep from the result to the leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tinygraph.core.absorb import absorbing, is_elementwise, may_hold_nan
from tinygraph.core.operand import Function, Operand, Value
from tinygraph.core.overflow import distrusting, has_overflowed
from tinygraph.core.values import as_array

if TYPE_CHECKING:
    from tinygraph.tensor import Tensor

Gradients: TypeAlias = dict[Any, Value]  # by node; None where no gradient arrived
Pullback: TypeAlias = Callable[["Tensor"], tuple[Sequence[Function | None], Value]]

_AGE = attrgetter("serial")


def ancestors(root: Tensor) -> list[Tensor]:
    """`root` and every tracked node that it came from, each after its own inputs."""
    nodes, seen = [root], {root}
    for node in nodes:  # the list grows as we walk it
        for x in node.inputs:
            if getattr(x, "requires_grad", False) and x not in seen:
                seen.add(x)
                nodes.append(x)
    nodes.sort(key=_AGE)
    return nodes


def sweep(
    nodes: list[Tensor], seed: Value, pullback: Pullback | None = None, absorb: bool = False
) -> Gradients:
    """The chain rule: visit `nodes` last to first, and hand each one's gradient to its inputs.

    `pullback` supplies a node's closures and output in place of the ones it stored, which is
    how they come to run on other kinds of value. With `absorb`, 0 × ∞ and 0 × NaN give 0.
    """
    gradients: Gradients = dict.fromkeys(nodes)
    gradients[nodes[-1]] = seed
    for node in reversed(nodes):
        upstream = gradients[node]
        if upstream is None or not node.inputs:
            continue
        closures, output = pullback(node) if pullback else (node.closures, node.output)
        if absorb and is_elementwise(node):
            closures = [closure and absorbing(closure) for closure in closures]
        for i, x in enumerate(node.inputs if closures else ()):
            if getattr(x, "requires_grad", False) and x in gradients and (closure := closures[i]):
                share, like = closure(upstream, output), node.given[i]
                try:
                    fits = share.shape == like.shape and share.dtype is like.dtype
                except AttributeError:  # a plain number
                    fits = False
                if not fits:
                    share = _fitted(share, like, node)
                so_far = gradients[x]
                gradients[x] = share if so_far is None else so_far + share
    return gradients


def _fitted(share: Value, x: Value, node: Any) -> Value:
    """Undo what NumPy did to `x` on the way forward: broadcasting and promotion."""
    share, shape = as_array(share), x.shape
    if share.shape != shape:
        padded = (1,) * (share.ndim - len(shape)) + shape
        copied = tuple([axis for axis, n in enumerate(share.shape) if n != padded[axis]])
        if len(padded) != share.ndim or (copied and {padded[axis] for axis in copied} != {1}):
            raise ValueError(
                f"A closure of `{node.op.__name__}` returned a gradient of shape {share.shape} "
                f"for an input of shape {shape}."
            )
        # An input that was used many times gets the sum of its copies' gradients.
        share = (share.sum(axis=copied) if copied else share).reshape(shape)
    return share if share.dtype == x.dtype else share.astype(x.dtype)


def backpropagate(
    nodes: list[Tensor], seed: Value, pullback: Pullback | None = None, ends: Sequence[Tensor] = ()
) -> Gradients:
    """Sweep, and pay for absorbing zeros only if a NaN is made or reaches `ends` (the leaves)."""
    if not isinstance(nodes[-1].current, Operand):  # only real numbers can be searched for NaN
        if has_overflowed(nodes, seed):
            with np.errstate(all="ignore"):
                return sweep(nodes, seed, distrusting(pullback))
        try:
            gradients = _sweep_until_nan(nodes, seed, pullback)
            for node in ends or [node for node in nodes if not node.inputs]:
                if (gradient := gradients.get(node)) is not None and may_hold_nan(gradient):
                    break
            else:
                return gradients
        except FloatingPointError:
            pass
    with np.errstate(all="ignore"):
        return sweep(nodes, seed, pullback, absorb=True)


_sweep_until_nan = np.errstate(all="ignore", invalid="raise")(sweep)


def backward(root: Tensor, seed: Value = None) -> None:
    """Store a gradient on every node under `root`: leaves add it up, the others keep the latest."""
    if not root.requires_grad:
        raise ValueError(
            "This Tensor does not depend on any Tensor with requires_grad=True (or it was made "
            "under no_grad), so there is nothing to differentiate."
        )
    result = root.output if root.inputs else root.current
    if seed is None:
        if result.size != 1:
            raise ValueError(
                f"backward() needs a scalar, but the shape is {result.shape}: "
                "sum it first, or pass a seed of that shape."
            )
        seed = np.ones_like(result) if result.ndim else result.dtype.type(1)
    else:
        seed = as_array(np.asarray(seed)).astype(result.dtype)
        if seed.shape != result.shape:
            raise ValueError(f"The seed has shape {seed.shape}, but the result has {result.shape}.")

    nodes = ancestors(root)
    for node, gradient in backpropagate(nodes, seed).items():
        if gradient is None:
            gradient = np.zeros(node.shape, node.dtype)
        if node.inputs:
            node.grad = np.asarray(gradient)
        elif node.grad is None:
            node.grad = np.array(gradient)  # a copy: closures may hand one array to two inputs
        else:
            node.grad = np.asarray(node.grad + gradient)
