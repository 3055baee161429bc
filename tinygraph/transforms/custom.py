"""`tg.primitive`: a user's own rule, which is checked where ours are trusted."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from tinygraph.core.context import TRACKING
from tinygraph.core.operand import Closure, Function, Operand, Value
from tinygraph.core.primitive import Kind, Primitive
from tinygraph.core.values import as_array, map_nested
from tinygraph.tensor import Tensor, wrap
from tinygraph.trace.tracer import trace_of


@overload
def primitive(rule: Function, *, elementwise: bool = False) -> Primitive: ...
@overload
def primitive(*, elementwise: bool = False) -> Callable[[Function], Primitive]: ...
def primitive(rule: Function | None = None, *, elementwise: bool = False) -> Any:
    """Turn a rule into an operation on Tensors.

    The rule returns its value, then one closure for each positional input (None where the
    slope is zero). A closure takes the upstream gradient `g` and the op's own output `y`.
    A Tensor input may be passed by name. Other keyword arguments are options, and are never
    differentiated.

    `elementwise=True` promises that each element of the value comes from the same element of
    each input, so that zero absorbs. A rule made of NumPy calls shows that for itself.

    >>> @tg.primitive
    ... def softsign(x):
    ...     return x / (1 + np.abs(x)), lambda g, y: g * (1 - np.abs(y)) ** 2
    >>> tg.grad(softsign)(1.0)
    array(0.25)
    """
    if rule is None:
        return functools.partial(primitive, elementwise=elementwise)
    return CustomPrimitive(rule, Kind.ELEMENTWISE if elementwise else Kind.OPAQUE)


class CustomPrimitive(Primitive):
    is_built_in = False

    def bind(self, inputs: tuple[Value, ...], options: dict[str, Any]) -> Value:
        if any(isinstance(x, Tensor) for x in inputs):
            result = super().bind(inputs, map_nested(_option, options))
            if result.inputs:
                unmatched = inputs[len(result.closures) :]
                if any(getattr(x, "requires_grad", False) for x in unmatched):
                    raise self._malformed()
            return result
        output = super().bind(self._as_arrays(inputs, copy=True), options)
        return wrap(self._held(output)) if options and type(output) is Tensor else output

    def run(self, /, *values: Value, **options: Any) -> Any:
        result = super().run(*values, **options)
        if type(result) is not tuple:
            raise self._malformed()
        closures = [closure and functools.partial(_as_gradient, closure) for closure in result[1:]]
        if any(isinstance(x, Operand) for x in values):
            return result[0], *closures
        output = self._held(result[0])
        if self.kind is Kind.ELEMENTWISE:
            shape = np.broadcast_shapes(*map(np.shape, values))
            if np.shape(output) != shape:
                raise ValueError(
                    f"The primitive `{self.name}` is declared elementwise, but made shape "
                    f"{np.shape(output)} from inputs of shape {shape}."
                )
        return output, *closures

    def value(self, values: Sequence[Value], options: dict[str, Any]) -> Value:
        return self._held(super().value(values, options))

    def kind_for(self, inputs: Sequence[Value], options: dict[str, Any]) -> Kind:
        """An undeclared rule is elementwise if its trace has only elementwise calls."""

        def rule(tracers: list[Value]) -> list[Value]:
            remaining = iter(tracers)
            given = [next(remaining) if isinstance(x, Operand) else x for x in inputs]
            return [self.rule(*given, **options)[0]]

        if self.kind is Kind.ELEMENTWISE:
            return self.kind
        try:
            operands = [x for x in inputs if isinstance(x, Operand)]
            trace = trace_of(rule, operands, lambda op: op.kind is Kind.ELEMENTWISE, False)
        except Exception:  # a rule that needs real arrays can fail on tracers in any way
            return Kind.OPAQUE
        return Kind.OPAQUE if trace.outputs[0].value is not None else Kind.ELEMENTWISE

    def _held(self, output: Value) -> Value:
        """The rule's value as a Tensor can hold it."""
        if not isinstance(output, Tensor):
            return np.float64(output) if type(output) is float else output
        if output.requires_grad and TRACKING.get():
            raise TypeError(
                f"The primitive `{self.name}` uses a tracked Tensor that is not one of its inputs, "
                "so its rule would lose the gradient. Write it as a positional input, with a "
                "closure."
            )
        return output.frozen()

    def _malformed(self) -> TypeError:
        return TypeError(
            f"The primitive `{self.name}` must return its value and then one closure for "
            "each input: `return value, lambda g, y: ...`."
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        # Another process can't import a script's or a notebook's names, so there the rule itself
        # is sent, as joblib does for a function. If this primitive has taken the rule's name,
        # pickle must be told where the rule has gone.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            if self.__module__ != "__main__":
                return name
            self.rule.__qualname__ = f"{name}.rule"
        return CustomPrimitive, (self.rule, self.kind)

    def __deepcopy__(self, memo: Any) -> CustomPrimitive:
        return self


def _as_gradient(closure: Closure, g: Value, y: Value) -> Value:
    return as_array(closure(g, y))  # it may return a list or a plain number


def _option(x: Any) -> Any:
    """A keyword's value, safe from later changes by the caller."""
    if isinstance(x, Tensor):
        x = x.release("A primitive's keyword argument", "it as a positional input")
    return x.copy() if isinstance(x, np.ndarray) else x
