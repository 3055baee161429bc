"""The forward half of the engine: Tensors, which remember how they were computed.

Every operation is a *primitive*, made from a *rule*. A rule takes plain arrays. It returns the
result, and for each input a *closure* that turns the result's gradient g into that input's:

    def multiply(a, b):
        return a * b, lambda g, y: g * b, lambda g, y: g * a

    def tanh(x):
        return np.tanh(x), lambda g, y: g * (1 - y * y)  # y is the result itself

`a * b` and `np.tanh(a)` look up their primitive and hand it to `Tensor.apply`, below. That runs
the rule, and keeps the inputs and the closures on the result. So computing a loss leaves a graph
that leads from the loss back to every weight, and backward.py follows it.

In both files, read `Value` as an array or a number.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from tinygraph.backward import backward
from tinygraph.core.context import SCOPE, TRACKING, Scope, setting
from tinygraph.core.guards import Guarded, leaf_values
from tinygraph.core.operand import Closure, Value
from tinygraph.core.primitive import Primitive
from tinygraph.core.storage import evaluate, unwrap_call

next_serial = itertools.count().__next__
_new = object.__new__  # a blank Tensor: results need none of the checks that a user's data gets


class Tensor(Guarded):
    """A node of the graph: an array, and where it came from.

    A *leaf* is made from data, as a weight is. A Tensor is *tracked* if it requires a gradient.
    The base class supplies NumPy's operators and methods, printing, and `.data`: the array in
    `.stored`, lent out so that writing to it can't spoil a graph that was built before.

    >>> w = tg.Tensor([1.0, 2.0], requires_grad=True)
    >>> loss = np.sum(w * w)
    >>> loss.backward()
    >>> w.grad
    array([2., 4.])
    >>> w.data -= 0.1 * w.grad  # one step of gradient descent
    """

    __slots__ = ("closures", "given", "op", "options", "output", "scope", "serial")

    requires_grad: bool
    grad: Value  # set by backward()
    serial: int  # counts up, so a node's serial is higher than those of its inputs

    # How it was computed. A leaf has no inputs.
    op: Primitive | None
    options: dict[str, Any]  # such as axis=0
    inputs: tuple[Value, ...]  # Tensors, plain arrays and numbers
    closures: Sequence[Closure | None]  # one for each input; None where the slope is zero
    given: Sequence[Value]  # the arrays that went in,
    output: Value  # and the one that came out, whatever is written to `.data` later

    # Labels for drawings and messages.
    name: str | None
    scope: Scope | None

    def __new__(cls, data: Value, requires_grad: bool = False, name: str | None = None) -> Tensor:
        leaf = wrap(leaf_values(data, requires_grad), cls=cls)
        leaf.requires_grad, leaf.name = requires_grad, name
        return leaf

    def apply(self, op: Primitive, inputs: tuple[Value, ...], options: dict[str, Any]) -> Tensor:
        """Compute `op` of `inputs`, one of which is this Tensor, and link the result to them."""
        tracked = self.requires_grad or _any_tracked(inputs)
        if not (tracked and op.differentiable and TRACKING.get()):  # as for `a < b`, or in no_grad
            return wrap(evaluate(op, inputs, options), op)  # no gradient will come this way

        given, rule = unwrap_call(op, inputs)  # the inputs' arrays, safe from later updates
        result = rule(*given, **options) if options else rule(*given)  # the output, then closures

        node = _new(Tensor)
        node.stored = node.output = result[0]
        node.inputs, node.given, node.closures = inputs, given, result[1:]
        node.op, node.options, node.scope = op, options, SCOPE.get()
        node.requires_grad, node.serial = True, next_serial()
        node.grad = node.name = node.snapshot = None
        return node

    def backward(self, seed: Value = None) -> None:
        """Give every node that this one came from a `.grad`. A non-scalar needs a `seed`."""
        backward(self, seed)

    def detach(self) -> Tensor:
        """A snapshot of the values, with no link to the graph."""
        return wrap(self.frozen())


def _any_tracked(inputs: tuple[Value, ...]) -> bool:
    for x in inputs:  # noqa: SIM110  (`any` would take longer than many a rule)
        if isinstance(x, Tensor) and x.requires_grad:
            return True
    return False


def wrap(array: Value, op: Primitive | None = None, cls: type[Tensor] = Tensor) -> Tensor:
    """An untracked Tensor around `array` as it is: no check and no copy."""
    tensor = _new(cls)
    tensor.stored, tensor.op, tensor.serial = array, op, next_serial()
    tensor.requires_grad = False
    tensor.inputs = ()
    tensor.grad = tensor.name = tensor.snapshot = None
    return tensor


def no_grad() -> AbstractContextManager[None]:
    """Build no graph inside this `with` block, in this thread. Also works as a decorator.

    >>> x = tg.Tensor(3.0, requires_grad=True)
    >>> with tg.no_grad():
    ...     (x * x).requires_grad
    False
    """
    return setting(TRACKING, False)
