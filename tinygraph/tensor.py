"""The forward half of the engine: Tensors, and the primitives that link them into a graph."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from tinygraph.backward import backward
from tinygraph.core.keywords import by_position, positional_parameters
from tinygraph.core.operand import Function, Operand, Value
from tinygraph.core.storage import Stored, apart_from
from tinygraph.core.values import as_array, map_nested, printable

# Context variables, so that one thread's setting never reaches another.
TRACKING: ContextVar[bool] = ContextVar("tracking", default=True)
OBSERVER: ContextVar[Function | None] = ContextVar("observer", default=None)

next_serial = itertools.count().__next__
_new = object.__new__
_NUMPY_TYPES = frozenset([np.ndarray, np.float64, np.float32])


class Tensor(Stored):
    """An array that remembers how it was computed.

    >>> x = tg.Tensor([1.0, 2.0], requires_grad=True, name="x")
    >>> np.sum(x * x).backward()
    >>> x.grad
    array([2., 4.])
    """

    __slots__ = (  # noqa: RUF023
        "grad", "requires_grad", "name",
        "op", "inputs", "options", "given", "output", "closures", "serial", "blocks",
    )  # fmt: skip

    grad: Value
    requires_grad: bool
    name: str | None
    op: Function | None  # the primitive that made this tensor,
    inputs: tuple[Value, ...]  # what it was given (nothing, for a leaf),
    options: dict[str, Any] | None  # with which keywords,
    given: list[Value]  # the inputs' values at the time
    output: Value  # and its own, whatever happens to `.data` later,
    closures: tuple[Function | None, ...]  # and how to send a gradient back to each input
    serial: int  # counts up, so a node is always younger than its inputs
    blocks: tuple[tuple[str, int], ...]  # (label, first serial) of each module call ending here

    def __new__(cls, data: Value, requires_grad: bool = False, name: str | None = None) -> Tensor:
        if isinstance(data, Tensor):
            data = data.release("Tensor(t)", "t itself")
        data = as_array(data, copy=True)
        if requires_grad and data.dtype == bool:
            data = data.astype(float)
        tensor = wrap(data, cls)
        tensor.requires_grad, tensor.name = requires_grad, name
        return tensor

    def backward(self, seed: Value = None) -> None:
        """Give every node that this one came from a `.grad`. A non-scalar needs a `seed`."""
        backward(self, seed)

    # The deliberate ways out of the graph (with `.data`) ...

    def item(self) -> Any:
        """The one value, as a Python number."""
        return self.current.item()

    def detach(self) -> Tensor:
        """A snapshot of the values, with no link to the graph."""
        return wrap(self.frozen())

    # ... and the accidental ones, which would lose a gradient without a word.

    def release(self, call: str, instead: str) -> Value:
        """Hand `.data` to `call`, unless a gradient would be lost by it."""
        if self.requires_grad and TRACKING.get():
            raise TypeError(
                f"{call} would lose the gradient of a tracked Tensor. Write {instead}; or, to "
                "leave the graph on purpose, t.item(), t.data or t.detach()."
            )
        return self.data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        data = self.release("Conversion to an array", "np.stack([a, b]) for np.array([a, b])")
        return np.array(data, dtype=dtype, copy=copy)

    def __float__(self) -> float:
        return float(self.release("float(t)", "np.exp(t) for math.exp(t), and so on").item())

    def __int__(self) -> int:
        return int(self.release("int(t)", "np.trunc(t)").item())

    def unsupported(
        self, call: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Value:
        instead = (
            "`a = a + t` rather than `a += t` or out=, axis= for dim=, np.where for where=, "
            "a function listed in docs/functions.md, or your own @tg.primitive"
        )

        def released(x: Any) -> Any:
            return x.release(f"`{call}`, unsupported,", instead) if isinstance(x, Tensor) else x

        return function(*map_nested(released, args), **map_nested(released, kwargs))

    def __setitem__(self, index: Any, value: Value) -> NoReturn:
        raise TypeError("Tensors are immutable: write `t = t.at[i].set(v)` for `t[i] = v`.")

    def _in_place(self, other: Value) -> Any:
        if self.requires_grad and not self.inputs:
            raise TypeError(
                "Tensors are immutable, so `p -= step` would leave the parameter as it was. "
                "Write `p.data -= step` to change it, or `q = p - step` for a new Tensor."
            )
        return NotImplemented  # Python goes on to `t = t - other`

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _in_place

    def __bool__(self) -> bool:
        return bool(self.current)

    def __format__(self, spec: str) -> str:
        if not spec:
            return repr(self)
        if self.size == 1:
            return format(self.item(), spec)
        return np.array2string(self.current, formatter={"all": lambda x: format(x, spec)})

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(self.current), separator=", ", prefix="Tensor(")
        name = f", name={printable(repr(self.name))}" if self.name else ""
        return f"Tensor({values}{', requires_grad=True' * self.requires_grad}{name})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.inputs:
            raise TypeError("Only a leaf can be pickled or copied: use t.detach().")
        arguments = self.current, self.requires_grad, self.name
        return type(self), arguments, (None, {"grad": self.grad})


def wrap(data: Value, cls: type[Tensor] = Tensor) -> Tensor:
    """An untracked leaf around `data` as it is: no check and no copy."""
    tensor = _new(cls)
    tensor.current = data
    tensor.requires_grad = False
    tensor.snapshot = tensor.grad = tensor.name = tensor.op = tensor.options = None
    tensor.inputs = tensor.closures = tensor.blocks = ()
    tensor.serial = next_serial()
    return tensor


def unwrap(x: Value) -> Value:
    """The values of `x`, whether or not it is a Tensor. They are for reading only."""
    return x.current if isinstance(x, Tensor) else x


def primitive(rule: Function, *, differentiable: bool = True) -> Function:
    """Turn a rule into an operation on Tensors.

    The rule returns its value, then one closure for each positional input (None where the
    slope is zero). A closure takes the upstream gradient `g` and the op's own output `y`.
    A Tensor input may be passed by name. Other keyword arguments are options, and are never
    differentiated.

    >>> @tg.primitive
    ... def softsign(x):
    ...     return x / (1 + np.abs(x)), lambda g, y: g * (1 - np.abs(y)) ** 2
    >>> tg.grad(softsign)(1.0)
    array(0.25)
    """

    parameters = positional_parameters(rule)

    @functools.wraps(rule)
    def op(*inputs: Value, **options: Any) -> Value:
        if options and len(inputs) < len(parameters):
            inputs = by_position(op.__name__, parameters, inputs, options)
        values: list[Value] = []
        live: tuple[int, ...] = ()  # the inputs whose arrays the user can write to
        any_tensor = tracked = False
        for x in inputs:
            if isinstance(x, Tensor):
                any_tensor = True
                tracked = tracked or x.requires_grad
                if x.snapshot is not None and x.is_lent():
                    live += (len(values),)
                x = x.current
            elif type(x) is not float and type(x) is not int:  # wrapped, they'd promote float32
                x = as_array(x, copy=True)  # a copy, since the closures outlive this call
                inputs = (*inputs[: len(values)], x, *inputs[len(values) + 1 :])
            values.append(x)

        if not any_tensor:
            for x in values:
                if isinstance(x, Operand):
                    return x.apply(op, tuple(values), options)
            output = rule(*values, **options)[0]
            return wrap(_as_output(rule, output)) if options and type(output) is Tensor else output

        tracked = tracked and differentiable and TRACKING.get()
        if live and tracked:  # the closures must not see later writes
            for i in live:
                values[i] = inputs[i].frozen()
        if options:
            options = map_nested(_option, options)
        result = rule(*values, **options) if options else rule(*values)
        if type(result) is not tuple or (differentiable and len(result) <= len(inputs)):
            _check_closures(rule, inputs, result)
        output = result[0]
        if type(output) not in _NUMPY_TYPES:
            output = _as_output(rule, output)
        if tracked:
            node = _new(Tensor)  # not by `wrap`, which would set half of the fields twice
            node.current = node.output = output
            node.snapshot = node.grad = node.name = None
            node.requires_grad, node.serial, node.blocks = True, next_serial(), ()
            node.inputs, node.given = inputs, values
            node.options, node.closures = options or None, result[1:]
        else:
            node = wrap(apart_from(values, output) if live else output)
        node.op = op
        if observer := OBSERVER.get():
            observer(node, inputs)
        return node

    op.rule = rule  # type: ignore[attr-defined]
    return op


def _option(x: Any) -> Any:
    """A keyword's value, safe from later changes by the caller."""
    if isinstance(x, Tensor):
        x = x.release("A primitive's keyword argument", "it as a positional input")
    return x.copy() if isinstance(x, np.ndarray) else x


def _as_output(rule: Function, output: Value) -> Value:
    """A rule's value as a Tensor can hold it."""
    if not isinstance(output, Tensor):
        return np.float64(output) if type(output) is float else output
    if output.requires_grad and TRACKING.get():
        raise TypeError(
            f"The primitive `{rule.__name__}` uses a tracked Tensor that is not one of its inputs, "
            "so its rule would lose the gradient. Write it as a positional input, with a closure."
        )
    return output.frozen()


def _check_closures(rule: Function, inputs: tuple[Value, ...], result: Any) -> None:
    without_closure = inputs[len(result) - 1 :] if type(result) is tuple else None
    if without_closure is None or any(getattr(x, "requires_grad", False) for x in without_closure):
        raise TypeError(
            f"The primitive `{rule.__name__}` must return its value and then one closure for "
            "each input: `return value, lambda g, y: ...`."
        )


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Set a context variable for the length of a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def no_grad() -> AbstractContextManager[None]:
    """Build no graph inside this `with` block, in this thread. Also works as a decorator.

    >>> x = tg.Tensor(3.0, requires_grad=True)
    >>> with tg.no_grad():
    ...     (x * x).requires_grad
    False
    """
    return setting(TRACKING, False)


def observing(
    observer: Callable[[Tensor, tuple[Value, ...]], None],
) -> AbstractContextManager[None]:
    """Call `observer(result, inputs)` after each primitive inside this `with` block."""
    return setting(OBSERVER, observer)
