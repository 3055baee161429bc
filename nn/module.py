"""The base class of everything that has parameters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nn.data import Array, as_numbers, in_order
from tinygraph.core.context import MODULE, in_scope
from tinygraph.core.operand import Value
from tinygraph.core.storage import unwrap
from tinygraph.tensor import Tensor, no_grad, wrap


class Module:
    """A function with parameters: keep Tensors or Modules as attributes, and write `forward`.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         self.factor = tg.Tensor(2.0, requires_grad=True)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale().predict([[1.0], [3.0]]).ravel()
    array([2., 6.])
    """

    inputs: int | None = None  # the numbers of columns in and out, where they are known
    outputs: int | None = None
    _fitted_columns: tuple[Any, Any] = None, None  # the labels of X and Y, if they were frames

    def forward(self, x: Value) -> Value:
        raise NotImplementedError(f"{type(self).__name__} needs a forward(self, x) method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Value:
        if labels := self._fitted_columns[0]:
            if args:
                args = in_order("X", args[0], labels), *args[1:]
            elif len(kwargs) == 1:
                kwargs = {name: in_order("X", x, labels) for name, x in kwargs.items()}
        return in_scope(MODULE, type(self), self.forward, args, kwargs)

    def named_parameters(self) -> dict[str, Tensor]:
        """Every parameter once, frozen ones too, under a path such as "layers.0.weight"."""
        return {path: x for path, x in contents(self) if isinstance(x, Tensor) and not x.inputs}

    def parameters(self) -> list[Tensor]:
        """Every parameter once, frozen ones too."""
        return list(self.named_parameters().values())

    def weights(self) -> list[Tensor]:
        """The parameters that are not called `threshold` or `bias`: those that L2 penalises."""
        named = self.named_parameters().items()
        return [p for path, p in named if path.split(".")[-1] not in ("threshold", "bias")]

    def zero_grad(self) -> None:
        """Forget the gradients that `backward()` has added up."""
        for parameter in self.parameters():
            parameter.grad = None

    def predict(self, X: Any) -> Array:
        """The outputs for the rows of `X` as an array, with no graph."""
        x = as_numbers("X", in_order("X", X, self._fitted_columns[0]), float_type(self))
        with no_grad():
            return np.array(unwrap(self(wrap(x[:, None] if x.ndim == 1 else x))))


def by_name(net: Any, X: Any, Y: Any = None, prefix: str = "") -> tuple[Any, Any]:
    """X and Y with their columns in the order that `net` was fitted on, if it is a Module."""
    if not isinstance(net, Module):
        return X, Y
    inputs, targets = net._fitted_columns
    return in_order(prefix + "X", X, inputs), in_order(prefix + "Y", Y, targets)


def fitted_columns(net: Module) -> tuple[Any, Any]:
    """The column labels of the X and Y that `net` was fitted on. Each is None for an array."""
    return net._fitted_columns


def keep_columns(net: Module, inputs: list[str] | None, targets: list[str] | None) -> None:
    if inputs or targets:
        vars(net)["_fitted_columns"] = inputs, targets  # even if it is a frozen dataclass


def float_type(module: Module) -> np.dtype[Any]:
    """The dtype that a module computes in."""
    return np.result_type(
        np.float32, *([p.dtype for p in module.parameters()] or [np.dtype(float)])
    )


_SEARCHED = (Tensor, Module, dict, list, tuple)


def contents(item: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Each Module and Tensor in `item`, once, with its path."""
    seen = set() if seen is None else seen
    if not isinstance(item, _SEARCHED) or id(item) in seen:
        return
    seen.add(id(item))
    if isinstance(item, (Tensor, Module)):
        yield path, item
    inside = vars(item) if isinstance(item, Module) else () if isinstance(item, Tensor) else item
    for key, child in inside.items() if isinstance(inside, dict) else enumerate(inside):
        if isinstance(child, _SEARCHED):
            yield from contents(child, f"{path}.{key}" if path else str(key), seen)
