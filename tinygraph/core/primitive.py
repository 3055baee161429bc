"""Primitives, and how a call of one finds the operand that carries it out."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from tinygraph.core.context import RECORDER
from tinygraph.core.operand import Function, Operand, Value
from tinygraph.core.values import as_array


class Kind(enum.Enum):
    """Which elements of its inputs an element of a primitive's result comes from."""

    ELEMENTWISE = "those in the same place, after broadcasting"
    REDUCTION = "all of those along `axis`, which the result lacks"
    ALONG_AXIS = "any of those along `axis`, which the result keeps"
    CONTRACTION = "a sum of products over an axis that two inputs share"
    MOVEMENT = "copies, from places that don't depend on their values"
    OPAQUE = "any"


class Primitive:
    """An operation with a rule of its own. Two are the same only if they are one object.

    The rule's positional parameters are the inputs, and its keyword parameters are options.
    """

    outputs = 1
    is_built_in = True

    def __init__(
        self,
        rule: Function,
        kind: Kind,
        *,
        name: str | None = None,
        axis: int | None = None,
        differentiable: bool = True,
        takes_indices: bool = False,
    ) -> None:
        functools.update_wrapper(self, rule, updated=())
        self.name = self.__name__ = name or getattr(rule, "__name__", type(rule).__name__)
        self.rule, self.kind = rule, kind
        self.axis = axis  # that it works along, if it has no option of that name
        self.differentiable = differentiable  # if not, as for `<`, its result is never tracked
        self.takes_indices = takes_indices  # as its inputs after the first
        self.ufunc: np.ufunc | None = None  # that it implements
        self.decomposition: Function | None = None

    def __call__(self, *inputs: Value, **options: Any) -> Value:
        for x in options.values() if options else ():
            if isinstance(x, Operand):
                return self.bind(self._by_position(inputs, options), options)
        return self.bind(inputs, options)

    def bind(self, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        """Hand the call to the operand of the highest level, or run the rule if there is none."""
        top, has_arrays = None, False
        for x in inputs:
            if isinstance(x, Operand):
                if top is None or x.level > top.level:
                    top = x
            elif type(x) is not float and type(x) is not int:  # as arrays, they'd promote float32
                has_arrays = True
        # They are copied for an operand, which may keep them.
        arrays = self._as_arrays(inputs, copy=top is not None) if has_arrays else inputs
        if top is None:
            return self.rule(*arrays, **options)[0]
        if recorder := RECORDER.get():
            return recorder(top, self, arrays, options, inputs)
        return top.apply(self, arrays, options)

    def run(self, /, *values: Value, **options: Any) -> Any:
        """As the rule, but a tracer or a symbol among `values` is handed the primitive itself."""
        top = _highest(values)
        if top is None:
            return self.rule(*values, **options)
        return top.apply(self, values, options), *top.closures_for(self, values, options)

    def value(self, values: Sequence[Value], options: dict[str, Any]) -> Value:
        """The output of `run` alone."""
        top = _highest(values)
        if top is None:
            return self.rule(*values, **options)[0]
        return top.apply(self, tuple(values), options)

    def kind_for(self, inputs: Sequence[Value], options: dict[str, Any]) -> Kind:
        """The kind of one call. Only for a user's rule does that depend on the call."""
        return self.kind

    def decomposes(self, function: Function) -> Function:
        """Declare how to get the output from simpler primitives, where the rule doesn't show it."""
        self.decomposition = function
        return function

    def _as_arrays(self, inputs: tuple[Value, ...], copy: bool) -> tuple[Value, ...]:
        arrays = list(inputs)
        for i, x in enumerate(inputs):
            if i and self.takes_indices:
                arrays[i] = x.copy() if copy and isinstance(x, np.ndarray) else x
            elif type(x) is not float and type(x) is not int:
                arrays[i] = as_array(x, copy)
        return tuple(arrays)

    def _by_position(self, inputs: tuple[Value, ...], options: dict[str, Any]) -> tuple[Value, ...]:
        """`inputs`, followed by the Tensors among `options`, which are taken out of it.

        Closures go by position, so the parameters before such a Tensor become inputs too. Any
        other plain value, such as `axis=0`, stays an option.
        """
        defaults = _positional_parameters(self)
        remaining = list(defaults)[len(inputs) :]
        for i, key in enumerate(remaining):
            if not isinstance(options.get(key), Operand):
                later = [options[k] for k in remaining[i:] if isinstance(options.get(k), Operand)]
                is_first = not any(isinstance(x, Operand) for x in inputs)
                if not any(is_first or getattr(x, "requires_grad", False) for x in later):
                    break
            value = options.pop(key, defaults[key])
            if value is Parameter.empty:
                raise TypeError(f"The primitive `{self.name}` is missing its argument `{key}`.")
            if value is None or isinstance(value, str) or callable(value):
                raise TypeError(
                    f"`{key}` comes before a Tensor input of the primitive `{self.name}`, so it is "
                    f"an input too, but it is {value!r}. Put options after the inputs."
                )
            inputs += (value,)
        return inputs

    def __reduce__(self) -> str | tuple[Any, ...]:
        return str(self.__qualname__)  # type: ignore[attr-defined]  # by name, as a function is

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def _highest(values: Sequence[Value]) -> Operand | None:
    top = None
    for x in values:
        if isinstance(x, Operand) and (top is None or x.level > top.level):
            top = x
    return top


@functools.lru_cache(256)
def _positional_parameters(op: Primitive) -> dict[str, Any]:
    """The rule's parameters that can be inputs, in order, with their defaults."""
    try:
        parameters = inspect.signature(op.rule).parameters.values()
    except ValueError:  # a function written in C need not say
        return {}
    kinds = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
    return {p.name: p.default for p in parameters if p.kind in kinds}


def declare(kind: Kind, **traits: Any) -> functools.partial[Primitive]:
    """A decorator that makes a rule into one of our own primitives."""
    return functools.partial(Primitive, kind=kind, **traits)


elementwise = declare(Kind.ELEMENTWISE)
reduction = declare(Kind.REDUCTION)
along_last_axis = declare(Kind.ALONG_AXIS, axis=-1)
contraction = declare(Kind.CONTRACTION)
movement = declare(Kind.MOVEMENT)
opaque = declare(Kind.OPAQUE)
