"""The NaN policy: when the backward pass needs the closures of absorbing.py or overflow.py."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygraph.core.absorbing import may_hold_nan, with_masks
from tinygraph.core.node import STORED, ClosuresOf, Gradients
from tinygraph.core.operand import Operand, Value
from tinygraph.core.overflow import distrusting, has_overflowed


def handling_nans(chain_rule: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """`chain_rule`, run again with masks if it makes a NaN or one reaches a leaf.

    Masks would double the cost of every pass, and nearly every pass can do without them. The
    result also takes `ends`, the nodes to look at in place of the leaves.
    """
    until_nan = np.errstate(all="ignore", invalid="raise")(chain_rule)
    quietly = np.errstate(all="ignore")(chain_rule)

    def backpropagate(
        nodes: list[Any],
        seed: Value,
        closures_of: ClosuresOf | None = None,
        ends: Sequence[Any] = (),
    ) -> Gradients:
        if not isinstance(nodes[-1].current, Operand):  # only real numbers can be searched for NaN
            if has_overflowed(nodes, seed):
                return quietly(nodes, seed, distrusting(closures_of or STORED))
            try:
                gradients = until_nan(nodes, seed, closures_of)
                for node in ends or [node for node in nodes if not node.inputs]:
                    if (gradient := gradients.get(node)) is not None and may_hold_nan(gradient):
                        break
                else:
                    return gradients
            except FloatingPointError:
                pass
        return quietly(nodes, seed, with_masks(closures_of or STORED))

    return backpropagate
