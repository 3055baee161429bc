"""Running a layer, an activation or a loss on Tensors that hold one typical unit's symbols."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from tinygraph.backward import chain_rule, topological_order
from tinygraph.core.context import TRACKING, setting
from tinygraph.core.operand import Value
from tinygraph.core.storage import unwrap
from tinygraph.show.math.expressions import Expr, NoFormula, function_of, has_axes, literal
from tinygraph.show.math.simplify import folded, where
from tinygraph.show.math.value import ANSWERS, Symbolic, Undecided
from tinygraph.tensor import Tensor, wrap

_MOST_NESTED_IFS = 4


def holding(symbol: Expr, value: Value, *indices: int | None, tracked: bool = True) -> Tensor:
    """A leaf whose axes run over these indices. An axis of length 1 needs none."""
    needed = tuple(index if n > 1 else None for index, n in zip(indices, value.shape, strict=True))
    leaf = wrap(Symbolic(symbol, value, needed))
    leaf.requires_grad = tracked
    return leaf


def pulled_back(result: Value, upstream: Expr, *leaves: Tensor, name: Expr = None) -> list[Expr]:
    """The expression of `result`, then each leaf's gradient by the engine's own chain rule.

    In the gradients, `result` goes by `name` if it is given one.
    """
    expr, value, indices = leaves[0].current.term(unwrap(result))

    def closures_of(node: Tensor) -> Any:
        is_named = node is result and name is not None
        return node.closures, Symbolic(name, value, indices) if is_named else node.output

    # A tracked Tensor that holds numbers is a constant here.
    nodes = topological_order(result) if isinstance(result, Tensor) else []
    nodes = [node for node in nodes if isinstance(node.current, Symbolic)]
    seed = Symbolic(upstream, np.ones(value.shape), indices)
    found = map((chain_rule(nodes, seed, closures_of) if nodes else {}).get, leaves)
    return [expr, *(sympy.S.Zero if g is None else g.expr for g in found)]


def in_cases(run: Callable[[], list[Expr]], answers: Sequence[bool] = ()) -> list[Expr]:
    """The expressions from `run`. Where it meets an `if`, it goes both ways and gives cases."""
    try:
        with np.errstate(all="ignore"), setting(TRACKING, True), setting(ANSWERS, list(answers)):
            return run()
    except Undecided as undecided:
        if len(answers) >= _MOST_NESTED_IFS:
            raise NoFormula("it has too many branches") from None
        condition = undecided.args[0]
    branches = []
    for answer in (True, False):
        with contextlib.suppress(ValueError, AssertionError):  # the code's own check on its input
            branches.append(in_cases(run, [*answers, answer]))
    if not branches:
        raise NoFormula("every branch fails")
    return [folded(where(condition, a, b)) for a, b in zip(branches[0], branches[-1])]


def constants(*exprs: Expr) -> list[Expr]:
    """The arrays in these formulas that have a number for each unit, innermost first."""
    parts = (part for expr in exprs for part in sympy.postorder_traversal(expr))
    return list(dict.fromkeys(x for x in parts if function_of(x) is literal and has_axes(x)))


def with_letters(exprs: list[Expr], letter: str) -> list[Expr]:
    """The formulas, with their arrays called c, c′, c′′ and so on."""
    named = {
        x: replace(x.head, options={"letter": letter + "′" * i, **x.head.options})()
        for i, x in enumerate(constants(*exprs))
    }
    return [expr.xreplace(named) for expr in exprs]
