"""Checking derivatives against finite differences."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygraph.backward import topological_order
from tinygraph.core.context import TRACKING, setting
from tinygraph.core.limits import check_fits_in_memory
from tinygraph.core.operand import Function, Value
from tinygraph.core.storage import unwrap
from tinygraph.core.values import as_array, flatten, map_arrays, pieces, unflatten
from tinygraph.tensor import Tensor, no_grad
from tinygraph.trace.recording import recording
from tinygraph.transforms.derivatives import grad, vjp

_STEP = 1e-4
_SEED = -1.5  # not 1, or a closure that forgets its upstream gradient would pass
_ADVICE = "Compute it from the arguments; for a network's parameters, use nn.gradcheck."


def gradcheck(
    f: Function,
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    order: int = 1,
    rtol: float = 1e-6,
    atol: float = 1e-9,
) -> bool:
    """True if the derivatives of `f` at `args` agree with finite differences, in float64.

    Otherwise an AssertionError says which input and element is furthest off, and by how much.
    Every argument is checked unless `argnums` chooses some; `order=2` checks second derivatives
    as well. A ValueError refuses an `f` that would pass only because it ignores its arguments.

    >>> tg.gradcheck(lambda a, b: np.sin(a) @ b, [1.0, 2.0], [3.0, 4.0], order=2)
    True
    >>> cube = tg.primitive(lambda x: (x**3, lambda g, y: g * x**2))
    >>> tg.gradcheck(lambda x: np.sum(cube(x)), [0.0, 2.0])
    Traceback (most recent call last):
    AssertionError: The derivative of the result by input 0, element [1], is 4 by autodiff but 12
    by finite differences: off by 8. 1 of 2 derivatives disagree.
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}.")
    positions = range(len(args)) if argnums is None else np.ravel(argnums).tolist()
    if not positions or not all(-len(args) <= i < len(args) for i in positions):
        raise ValueError(f"argnums is {argnums}, and there are {len(args)} arguments to check.")
    chosen = {i % len(args): map_arrays(_in_float64, args[i]) for i in positions}
    inputs = [name for i, x in chosen.items() for name in names(x, f"input {i}")]
    point = np.concatenate([x.ravel() for x in flatten(chosen)])

    def result(arrays: list[Value]) -> Any:
        replaced = unflatten(chosen, arrays)
        return f(*(replaced.get(i, x) for i, x in enumerate(args)))

    def flat(vector: Value) -> Value:
        ys = flatten(result(pieces(vector, flatten(chosen))))
        return np.concatenate([as_array(y) for y in ys], axis=None)

    def check(f: Function, outputs: list[str]) -> Value:
        _, pull = vjp(f, point)
        return compare(
            lambda x: f(Tensor(x)), lambda v: pull(v)[0], point, outputs, inputs, rtol, atol
        )

    stand_ins = [Tensor(x, requires_grad=True) for x in flatten(chosen)]
    with setting(TRACKING, True), recording() as trace:
        first = result(stand_ins)
    with no_grad():
        outputs = list(names(map_arrays(_in_float64, first), "the result"))
        reached = trace.sources(trace.variable(y) for y in flatten(first) if isinstance(y, Tensor))
        sources = {x.tensor for x in reached if x.tensor is not None}
        sources.update(*(topological_order(x) for x in sources if trace.variable(x).call is None))
        _refuse_originals({i: args[i] for i in chosen}, stand_ins, sources)
        if not check(flat, outputs).any():
            _refuse_unrelated(stand_ins, sources, set(trace.variables))
        if order == 2:
            # Curved, so that the closures are differentiated by their upstream gradients too.
            centre = unwrap(flat(Tensor(point))) + 2 + np.sin(np.arange(len(outputs)))
            slopes = grad(lambda vector: np.sum((flat(vector) - centre) ** 2) / 2)
            outputs = [f"the gradient for {name} (a second derivative)" for name in inputs]
            check(slopes, outputs)
    return True


def _refuse_originals(
    arguments: dict[int, Any], stand_ins: list[Tensor], sources: set[Tensor]
) -> None:
    """Refuse an `f` that reaches the very Tensor that it was to take as an argument."""
    originals = {id(x): tensor for tensor in sources for x in (tensor, tensor.current)}
    given = [(i, x) for i, nest in arguments.items() for x in flatten(nest)]
    for (i, x), stand_in in zip(given, stand_ins):
        original = originals.get(id(x))
        if original is not None and (original.requires_grad or stand_in not in sources):
            raise ValueError(
                f"f reads the original of its argument {i} by another route, such as a closure. "
                f"That part of the result does not depend on the argument, so would go unchecked. "
                f"{_ADVICE}"
            )


def _refuse_unrelated(stand_ins: list[Tensor], sources: set[Tensor], read: set[Tensor]) -> None:
    """Given that all derivatives are 0: refuse unless `f` is a constant function of its own."""
    uses_others = any(x.requires_grad for x in sources)
    if sources.isdisjoint(stand_ins) and (uses_others or read.isdisjoint(stand_ins)):
        raise ValueError(
            "The result of f does not depend on the arguments being checked, so this would "
            f"compare 0 with 0. {_ADVICE}"
        )


def _in_float64(x: Value) -> Value:
    return as_array(unwrap(x)).astype(np.float64)


def names(nest: Any, name: str) -> Iterator[str]:
    """What to call each element of each array in `nest`."""
    if isinstance(nest, np.ndarray):
        for index in np.ndindex(nest.shape):
            yield f"{name}, element {list(index)}," if index else name
    else:
        for key in nest if isinstance(nest, dict) else range(len(nest)):
            yield from names(nest[key], f"{name}[{key!r}]")


def _differences(f: Function, point: Value, element: int, step: float) -> Value:
    """The five-point central difference, whose error falls as step⁴."""
    nudge = np.eye(1, point.size, element)[0] * step
    with np.errstate(all="ignore"):
        far_left, left, right, far_right = (
            _in_float64(f(point + k * nudge)) for k in (-2, -1, 1, 2)
        )
        return (8 * (right - left) - (far_right - far_left)) / (12 * step)


def compare(
    f: Function, pull: Function, point: Value,
    outputs: list[str], inputs: list[str], rtol: float, atol: float,
) -> Value:  # fmt: skip
    """The Jacobian J of `f`, from a vector to a vector, if `pull(v)` agrees with it as vᵀJ."""
    shape = len(outputs), len(inputs)
    check_fits_in_memory(f"Checking {shape[0]:,} × {shape[1]:,} derivatives", 32 * math.prod(shape))
    value = _in_float64(f(point))
    rows = [pull(_SEED * np.eye(1, shape[0], i)[0]) / _SEED + 0 for i in range(shape[0])]
    found, expected, excess = np.reshape(rows, shape), np.zeros(shape), np.full(shape, np.inf)

    for j, size in enumerate(np.abs(point)):
        usual = _STEP * max(1, size)
        rounding = 4 * np.finfo(float).eps * np.abs(value) / usual
        # A kink, a pole or a quick wave nearby needs a smaller step. The best one counts.
        for step in dict.fromkeys([usual, usual / 100, _STEP * min(1, size) or usual]):
            estimate = _differences(f, point, j, step)
            with np.errstate(all="ignore"):
                off = np.abs(found[:, j] - estimate)
                ratio = np.where(off == 0, 0, off / (atol + rtol * np.abs(estimate) + rounding))
            better = (ratio < excess[:, j]) | (step == usual)
            expected[better, j] = estimate[better]
            excess[better, j] = np.nan_to_num(ratio[better], nan=np.inf, posinf=np.inf)
            if np.all(excess[:, j] <= 1):
                break

    if wrong := np.count_nonzero(excess > 1):
        if not np.array_equal(value, _in_float64(f(point)), equal_nan=True):
            raise ValueError(
                "Two calls at the same point gave different results, so finite differences mean "
                "nothing. Draw any random numbers beforehand, and hold counters still."
            )
        i, j = divmod(int(np.argmax(excess)), shape[1])
        raise AssertionError(
            f"The derivative of {outputs[i]} by {inputs[j]} is {found[i, j]:.8g} by autodiff but "
            f"{expected[i, j]:.8g} by finite differences: off by "
            f"{abs(found[i, j] - expected[i, j]):.3g}. "
            f"{wrong} of {found.size} derivatives disagree."
        )
    return expected
