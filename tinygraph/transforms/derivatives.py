"""Derivatives as functions: `grad` and its kin, to any order."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tinygraph.backward import backpropagate, topological_order
from tinygraph.core import overflow
from tinygraph.core.context import TRACKING, setting
from tinygraph.core.guards import LostGradientError
from tinygraph.core.limits import check_fits_in_memory
from tinygraph.core.operand import Closure, Function, Operand, Value
from tinygraph.core.primitive import Kind, declare, opaque
from tinygraph.core.storage import is_unchanged, unwrap
from tinygraph.core.values import as_array, flatten, map_arrays, map_nested, unflatten
from tinygraph.tensor import Tensor, next_serial, wrap

Argnums: TypeAlias = int | Sequence[int]


@declare(Kind.ELEMENTWISE, name="variable")
def identity(x: Value) -> Any:
    """A fresh node for each call to differentiate by, so that nested calls don't mix theirs up."""
    return x, lambda g, y: g


@opaque
def final(gradient: Value, *depends_on: Value, name: str, cause: Exception) -> Any:
    """A first derivative that is right, but can't be differentiated again."""

    def refuse(g: Value, y: Value) -> NoReturn:
        raise TypeError(
            f"The primitive `{name}` is opaque: its rule does not run on Tensors, so it has no "
            "higher derivatives. Write its value and closures with NumPy calls."
        ) from cause

    return gradient, None, *[refuse] * len(depends_on)


def _as_it_was(x: Value, value: Value, retrack: bool = False) -> Value:
    """`x` in the graph, with the `value` that it had before any change to its `.data`.

    With `retrack`, a result that its `grad` call has since made a constant is tracked again.
    """
    if not isinstance(x, Tensor):
        return x
    tracked = x.requires_grad or (retrack and bool(x.inputs))
    if is_unchanged(x.current, value) and tracked == x.requires_grad:
        return x
    node = wrap(value, identity)
    node.requires_grad, node.options, node.scope = tracked, {}, None
    node.inputs, node.given = (x,), [value]
    node.output, *node.closures = identity.rule(value)
    return node


def _needs_arrays(error: BaseException | None) -> bool:
    """Whether this is how code fails that is handed a Tensor and can only take an array."""
    # For `array[i] = t`, NumPy raises a ValueError of its own from our refusal.
    return isinstance(error, (TypeError, AttributeError)) or (
        error is not None and isinstance(error.__cause__ or error.__context__, LostGradientError)
    )


def replayed(node: Any) -> tuple[Sequence[Closure | None], Value]:
    """A node's closures made again over Tensors, so that its gradients are graphs too."""

    def on_tensors(position: int, g: Value, y: Value) -> Value:
        try:
            share = rule_on_tensors()[1 + position](g, y)
            return share if node.op.is_built_in else as_array(share)
        except Exception as error:
            if node.op.is_built_in or not _needs_arrays(error):
                raise
            gradient = node.closures[position](unwrap(g), node.output)
            cause = error.with_traceback(None)  # which would keep the graph alive
            return final(gradient, g, *node.inputs, name=node.op.name, cause=cause)

    # An untracked Tensor converts to an array, which would hide that a user's rule is opaque.
    inputs = [_as_it_was(*pair, not node.op.is_built_in) for pair in zip(node.inputs, node.given)]
    rule_on_tensors = functools.cache(lambda: node.op.rule(*inputs, **node.options))
    closures = [c and functools.partial(on_tensors, i) for i, c in enumerate(node.closures)]
    return closures, _as_it_was(node, node.output)


def _has_tracked_leaf(node: Tensor) -> bool:
    """Whether a gradient could still reach a leaf from `node`. It can't from what an earlier
    `grad` call left behind. A leaf that is found is noted, so that a long chain is walked once.
    """
    pending, seen = [node], {node}
    for x in pending:  # the list grows as we walk it
        leaf = getattr(x, "known_leaf", None) if x.inputs else x
        if leaf is not None and leaf.requires_grad:
            if node.inputs:
                node.known_leaf = leaf
            return True
        new = {y for y in x.inputs if isinstance(y, Tensor) and y.requires_grad} - seen
        seen |= new
        pending += new
    return False


class _Linearized:
    """One run of `function` on fresh variables, ready for any number of backward passes.

    Its level is the serial at which it starts. Any older node is a constant to it, so its cost
    does not grow with the graph around it.
    """

    def __init__(self, function: Function, argument: Any) -> None:
        level, own_leaves = next_serial(), []

        def fresh(x: Value) -> Tensor:
            if not (isinstance(x, Tensor) and x.requires_grad):
                x = Tensor(x, requires_grad=True)
                own_leaves.append(x)
            return identity(x)  # type: ignore[no-any-return]

        with setting(TRACKING, True):
            self.argument = map_arrays(fresh, argument)
            result = function(self.argument)
        self.result = map_arrays(lambda y: y if isinstance(y, Tensor) else Tensor(y), result)
        self.variables: list[Tensor] = flatten(self.argument)
        self.outputs: list[Tensor] = flatten(self.result)
        graphs = [topological_order(y, since=level) for y in self.outputs]
        self.paths = [self._between(nodes) for nodes in graphs]

        # To an enclosing call, what comes from our own leaves alone is a mere constant.
        for leaf in own_leaves:
            leaf.requires_grad = False
        live: dict[Tensor, bool] = {}

        def is_live(x: Tensor) -> bool:
            if x.serial < level and x not in live:
                live[x] = _has_tracked_leaf(x)
            return live.get(x, True)

        for node in itertools.chain(self.variables, *graphs):
            if node.inputs and node.serial > level:
                for x in node.inputs:
                    if isinstance(x, Tensor) and x.requires_grad and is_live(x):
                        break
                else:
                    node.requires_grad = False
        self.nested = TRACKING.get() and any(y.requires_grad and is_live(y) for y in self.outputs)

    def _between(self, nodes: list[Any]) -> list[Any]:
        """Those of `nodes` that depend on the variables."""
        reached = set(map(id, self.variables))
        for node in nodes:
            if not reached.isdisjoint(map(id, node.inputs)):
                reached.add(id(node))
        return [node for node in nodes if id(node) in reached]

    def pull(self, output: int, seed: Value) -> list[Value]:
        """One output's gradient for each variable."""
        y, path = self.outputs[output], self.paths[output]
        seed = as_array(seed)
        if seed.shape != y.shape:
            raise ValueError(f"Got a vector of shape {seed.shape} for an array of shape {y.shape}.")
        as_graph = TRACKING.get() and (self.nested or getattr(seed, "requires_grad", False))
        seed = seed if as_graph else unwrap(seed)
        seed = seed if seed.dtype == y.dtype else seed.astype(y.dtype)
        closures_of = replayed if as_graph else None
        found = backpropagate(path, seed, closures_of, self.variables) if path else {}
        gradients = [
            np.zeros(x.shape, x.dtype) if found.get(x) is None else found[x] for x in self.variables
        ]
        if path and isinstance(y.current, Operand):
            flag = overflow.flag(y, seed)
            return [g * flag.astype(g.dtype) for g in gradients]
        return gradients

    def pull_all(self, vector: Any) -> Any:
        """The gradient for the argument, given one for the result."""
        each = [self.pull(i, seed) for i, seed in enumerate(flatten(vector, self.result))]
        return unflatten(self.argument, [_exported(sum(g[1:], g[0])) for g in zip(*each)])

    def has_overflowed(self, output: int) -> bool:
        path = self.paths[output]
        is_known = bool(path) and not isinstance(path[-1].current, Operand)
        return is_known and overflow.has_overflowed(path, 1)

    def value(self) -> Any:
        return map_nested(lambda y: _exported(y if self.nested else y.current), self.result)


def _exported(x: Value) -> Value:
    """A Tensor if an outer graph needs it, and otherwise an array of the caller's own."""
    if isinstance(x, Tensor) and x.requires_grad:
        return x
    x = unwrap(x)
    return x if isinstance(x, Operand) else np.array(x)


def _linearized(
    f: Function, argnums: Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Linearized:
    several = isinstance(argnums, Sequence)
    chosen = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(-len(args) <= i < len(args) for i in chosen):
        raise ValueError(f"argnums is {argnums}, but there are {len(args)} positional arguments.")
    if len({i % len(args) for i in chosen}) < len(chosen):
        raise ValueError(f"argnums={argnums} names an argument twice.")

    def of_chosen(argument: Any) -> Any:
        replaced = list(args)
        for i, x in zip(chosen, argument if several else [argument]):
            replaced[i] = x
        return f(*replaced, **kwargs)

    return _Linearized(of_chosen, tuple(args[i] for i in chosen) if several else args[chosen[0]])


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function giving the scalar `f` and its gradient, as `minimize(..., jac=True)` wants them.

    >>> tg.value_and_grad(lambda x: np.sum(x**2))([1.0, 2.0])
    (array(5.), array([2., 4.]))
    """

    def both(*args: Any, **kwargs: Any) -> tuple[Value, Any]:
        call = _linearized(f, argnums, args, kwargs)
        if not isinstance(call.result, Tensor) or call.result.size != 1:
            raise ValueError(
                f"grad needs a function with one scalar result, but it returned "
                f"{map_nested(np.shape, call.result)} (shapes): sum it, or use tg.jacobian."
            )
        gradients = call.pull(0, np.ones(call.result.shape))
        return call.value(), unflatten(call.argument, [_exported(g) for g in gradients])

    return both


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of the scalar function `f`, as a function. It nests.

    Arguments may be dicts, lists and tuples of arrays. The result is made of arrays, or of
    Tensors when it depends on a tracked Tensor outside the call.

    >>> tg.grad(tg.grad(lambda x: x**3))(2.0)
    array(12.)
    """
    both = value_and_grad(f, argnums)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """`f(*primals)`, and a function from a vector v to vᵀJ for each of the primals.

    >>> value, pull = tg.vjp(lambda x: x**2, [1.0, 2.0])
    >>> pull([1.0, 10.0])
    (array([ 2., 40.]),)
    """
    call = _Linearized(lambda arguments: f(*arguments), primals)
    return call.value(), call.pull_all


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative Jv in the direction of `tangents`.

    >>> tg.jvp(lambda x: x**2, ([1.0, 2.0],), ([1.0, 10.0],))
    (array([1., 4.]), array([ 2., 40.]))
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes primals and tangents as tuples: jvp(f, (x,), (v,)).")
    call = _Linearized(lambda arguments: f(*arguments), tuple(primals))
    value = call.value()
    # u -> uᵀJ is linear, so its own vector-Jacobian product, at any u, is v -> Jv.
    _, push = vjp(call.pull_all, map_nested(lambda y: np.ones(y.shape, y.dtype), value))
    slopes = flatten(push(tuple(tangents))[0])
    for i, y in enumerate(call.outputs):
        if call.has_overflowed(i):  # in this direction, a slope that underflowed absorbs it
            is_lost = ~np.isfinite(y.current) & (unwrap(slopes[i]) == 0)
            slopes[i] = _exported(slopes[i] * np.where(is_lost, np.nan, 1).astype(y.dtype))
    return value, unflatten(value, slopes)


def _unit_vectors(like: Tensor) -> Iterator[Value]:
    shape, size, dtype = like.shape, like.size, like.dtype
    for i in range(size):
        unit = np.zeros(size, dtype)
        unit[i] = 1
        yield unit if len(shape) == 1 else unit.reshape(shape)


def _stacked(rows: list[Value], dtype: Any) -> Value:
    is_plain = not any(isinstance(row, Operand) for row in rows)
    return np.array(rows, dtype) if is_plain else np.stack(rows)  # the first starts quicker


def _by_rows(call: _Linearized, output: int) -> list[Value]:
    """One output's Jacobian for each variable, from a backward pass for each of its elements."""
    rows = [call.pull(output, unit) for unit in _unit_vectors(call.outputs[output])]
    return [_stacked([row[i] for row in rows], x.dtype) for i, x in enumerate(call.variables)]


def _by_columns(call: _Linearized, output: int) -> list[Value] | None:
    """The same as `jvp` would find it, or None unless that is both much quicker and safe."""
    y, ops = call.outputs[output], [node.op for node in call.paths[output]]
    is_tall = y.size > 16 + 4 * sum(x.size for x in call.variables)
    is_ours = all(op.is_built_in and op is not final for op in ops)
    if not (is_tall and is_ours) or call.nested or isinstance(y.current, Operand):
        return None
    if call.has_overflowed(output):
        return None
    transposed = _Linearized(lambda u: call.pull(output, u), np.ones(y.shape, y.dtype))
    columns = [
        np.array([transposed.pull(i, unit)[0] for unit in _unit_vectors(x)], x.dtype)
        for i, x in enumerate(call.variables)
    ]
    # Zeros absorb infinities a little differently in this direction.
    if not all(np.isfinite(block).all() for block in columns):
        return None
    return [block.reshape(len(block), y.size).T for block in columns]


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The Jacobian of `f`, as a function. Its shape is the result's followed by the argument's.

    >>> tg.jacobian(lambda x: x**2)([1.0, 2.0])
    array([[2., 0.],
           [0., 4.]])
    """

    def matrix(*args: Any, **kwargs: Any) -> Any:
        call = _linearized(f, argnums, args, kwargs)
        entries = sum(y.size for y in call.outputs) * sum(x.size for x in call.variables)
        check_fits_in_memory(f"A Jacobian or Hessian of {entries:,} entries", 2 * 8 * entries)
        return unflatten(call.result, [blocks(call, i) for i in range(len(call.outputs))])

    def blocks(call: _Linearized, output: int) -> Any:
        y, found = call.outputs[output], _by_columns(call, output) or _by_rows(call, output)
        shaped = [block.reshape(y.shape + x.shape) for block, x in zip(found, call.variables)]
        return unflatten(call.argument, [_exported(block) for block in shaped])

    return matrix


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives of `f`, as a function.

    >>> tg.hessian(lambda x: x[0] ** 2 * x[1])([1.0, 2.0])
    array([[4., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums), argnums)
