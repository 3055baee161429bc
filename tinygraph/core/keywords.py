"""Telling a primitive's inputs from its options, when they are passed by keyword."""

from __future__ import annotations

import inspect
from inspect import Parameter
from typing import Any

from tinygraph.core.operand import Function, Operand, Value


def positional_parameters(rule: Function) -> dict[str, Any]:
    """The parameters of `rule` that can be inputs, in order, with their defaults."""
    try:
        parameters = inspect.signature(rule).parameters.values()
    except ValueError:  # a function written in C need not say
        return {}
    kinds = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
    return {p.name: p.default for p in parameters if p.kind in kinds}


def by_position(
    name: str, parameters: dict[str, Any], inputs: tuple[Value, ...], options: dict[str, Any]
) -> tuple[Value, ...]:
    """`inputs`, followed by the Tensors among `options`, which are taken out of it.

    Closures go by position, so the parameters before such a Tensor become inputs too. Any other
    plain value, such as `axis=0`, stays an option.
    """
    remaining = list(parameters)[len(inputs) :]
    for i, key in enumerate(remaining):
        if not isinstance(options.get(key), Operand):
            later = [options[k] for k in remaining[i:] if isinstance(options.get(k), Operand)]
            is_first = not any(isinstance(x, Operand) for x in inputs)
            if not any(is_first or getattr(x, "requires_grad", False) for x in later):
                break
        value = options.pop(key, parameters[key])
        if value is Parameter.empty:
            raise TypeError(f"The primitive `{name}` is missing its argument `{key}`.")
        if value is None or isinstance(value, str) or callable(value):
            raise TypeError(
                f"`{key}` comes before a Tensor input of the primitive `{name}`, so it is an "
                f"input too, but it is {value!r}. Put options after the inputs."
            )
        inputs += (value,)
    return inputs
