"""How a Tensor meets plain Python. Whatever would lose a gradient without a word is refused."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np

from tinygraph.core.context import TRACKING
from tinygraph.core.node import Node
from tinygraph.core.operand import Function, Value
from tinygraph.core.storage import Stored
from tinygraph.core.values import as_array, map_nested, printable


class LostGradientError(TypeError):
    """A tracked Tensor was about to become a plain array or number."""


class Guarded(Stored):
    __slots__ = ("grad", "inputs", "known_leaf", "name", "requires_grad")

    level = math.inf  # a Tensor may hold any other kind of operand, so it always goes first

    requires_grad: bool
    grad: Value
    inputs: tuple[Value, ...]
    name: str | None
    known_leaf: Guarded  # one that it came from; set only once `tg.grad` has had to look

    def item(self) -> Any:
        """The one value, as a Python number. This leaves the graph on purpose."""
        return self.current.item()

    def release(self, call: str, instead: str) -> Value:
        """Hand `.data` to `call`, unless a gradient would be lost by it."""
        if self.requires_grad and TRACKING.get():
            raise LostGradientError(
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
            return x.release(f"`{call}`, unsupported,", instead) if isinstance(x, Guarded) else x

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


def leaf_values(data: Value, requires_grad: bool) -> Value:
    """A new leaf's own copy of `data`."""
    if isinstance(data, Guarded):
        data = data.release("Tensor(t)", "t itself")
    data = as_array(data, copy=True)
    return data.astype(float) if requires_grad and data.dtype == bool else data


def seed_for(root: Node, seed: Value) -> Value:
    """The gradient that `root.backward(seed)` starts from."""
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
        return np.ones(result.shape, result.dtype) if result.ndim else result.dtype.type(1)
    seed = as_array(np.asarray(seed)).astype(result.dtype)
    if seed.shape != result.shape:
        raise ValueError(f"The seed has shape {seed.shape}, but the result has {result.shape}.")
    return seed


def misshapen_gradient(node: Node, gradient: Value, x: Value) -> ValueError:
    return ValueError(
        f"A closure of `{node.op.name}` returned a gradient of shape {gradient.shape} "
        f"for an input of shape {x.shape}."
    )
