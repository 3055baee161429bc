"""A value that stands for a formula, for the engine's rules and closures to run on."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from tinygraph.core.context import setting
from tinygraph.core.operand import Closure, Function, Operand, Shape, Value
from tinygraph.core.outputs import Bundle
from tinygraph.core.primitive import Kind, Primitive
from tinygraph.core.values import as_array
from tinygraph.ops.indexing import filled
from tinygraph.show.math import arrays, indices as by_index
from tinygraph.show.math.expressions import Expr, Head, Indices, NoFormula, Term, size

_LONGEST_FORMULA = 1000
_LONGEST_CLOSURE = 60  # in symbols; a longer one is an algorithm, and is better named

# Which way to go at each `if` that a run on symbols has yet to reach.
ANSWERS: ContextVar[list[bool] | None] = ContextVar("answers", default=None)


class Undecided(NoFormula):
    """An `if` was reached, with the condition in `args[0]`."""


class Symbolic(Operand):
    """A SymPy expression, together with the numbers that it has in one example.

    The expression is for the whole array or, given `indices`, for its typical element.

    >>> import sympy
    >>> x = Symbolic(sympy.Symbol("x"), 3.0)
    >>> y = x * x / 2
    >>> y.expr, y.value
    (x**2/2, array(4.5))
    """

    def __init__(self, expr: Expr, value: Value, indices: Indices | None = None) -> None:
        if size(expr) > _LONGEST_FORMULA:
            raise NoFormula("it is too long to read")
        self.expr, self.value, self.indices = expr, np.asarray(value), indices
        self._formulas = arrays if indices is None else by_index

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    def term(self, x: Value) -> Term:
        """Another symbol, or a constant, as an operand beside this one."""
        if isinstance(x, Symbolic):
            return Term(x.expr, x.value, x.indices)
        return self._formulas.of_constant(x)  # type: ignore[no-any-return]

    def apply(self, op: Any, inputs: tuple[Value, ...], options: dict[str, Any]) -> Symbolic:
        if getattr(op, "outputs", 1) > 1:
            raise NoFormula("it has several outputs")
        if getattr(op, "takes_indices", False):  # a formula writes the index out
            index = filled(options["index"], [np.asarray(array) for array in inputs[1:]])
            inputs, options = inputs[:1], {**options, "index": index}
        with np.errstate(all="ignore"):
            value = op(*_numbers(inputs), **options)
        if not isinstance(value, (np.ndarray, np.generic, float)):
            raise NoFormula("it gives no array")
        return self._made_by(head_of(op, inputs, options, np.shape(value)), inputs, value)

    def _made_by(self, head: Head, inputs: Sequence[Value], value: Value) -> Symbolic:
        operands = [self.term(x) for x in inputs]
        return Symbolic(*self._formulas.of_call(head, operands, np.asarray(value)))

    def closures_for(
        self, op: Primitive, inputs: Sequence[Value], options: dict[str, Any]
    ) -> list[Closure | None]:
        """The op's own closures, made from symbols. One that needs numbers is named instead."""
        with np.errstate(all="ignore"), setting(ANSWERS, None):
            try:
                closures = op.rule(*inputs, **options)[1:]
            except Exception:  # a user's rule may fail on symbols in any way
                closures = [c and self._refuse for c in op.rule(*_numbers(inputs), **options)[1:]]

        def share(position: int, g: Value, y: Value) -> Symbolic:
            g = g._beside(y) if isinstance(g, Symbolic) else g
            try:
                found = Symbolic(*self.term(as_array(closures[position](g, y))))
                given = max(size(x.expr) for x in (g, y, *inputs) if isinstance(x, Symbolic))
                if size(found.expr) <= _LONGEST_CLOSURE * given:
                    return found._beside(inputs[position])
            except Exception:  # and so may its closure
                pass
            return self._named_share(op, inputs, options, position, g)

        return [closure and functools.partial(share, i) for i, closure in enumerate(closures)]

    def _beside(self, x: Symbolic) -> Symbolic:
        """This gradient, with the indices of `x`, which it is the gradient of."""
        if self.indices is None:
            return self
        return Symbolic(self.expr, self.value, by_index.aligned(self.indices, x.indices))

    def _named_share(
        self, op: Primitive, inputs: Sequence[Value], options: dict[str, Any], position: int, g: Any
    ) -> Symbolic:
        """g × f′(x) if the op works by element, or else f_vjp(g, x), with the closure's numbers."""
        which = str(position + 1) if len(inputs) > 1 else ""
        call: dict[str, Any] = {"op": op, "options": options, "position": position}
        with np.errstate(all="ignore"):
            if _works_by_element(op, inputs, options):
                head = Head(slope, call, name=f"{op.name}′{which}")
                local = self._made_by(head, inputs, head.compute(*_numbers(inputs)))
                return g * local  # type: ignore[no-any-return]
            gradients = g.parts if isinstance(g, Bundle) else [g]
            call["used"] = [i for i, gradient in enumerate(gradients) if gradient is not None]
            # An output that was not used keeps its place, as a 0.
            inputs = [*(0 if g is None else g for g in gradients[: call["used"][-1] + 1]), *inputs]
            value = vjp(*_numbers(inputs), **call)
        head = Head(vjp, call, np.shape(value), name=f"{op.name}_vjp{which}")
        return self._made_by(head, inputs, value)

    def unsupported(
        self, call: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Symbolic:
        """A function that has no derivative here can still be part of one, by its name."""
        if kwargs or not all(isinstance(x, (Symbolic, int, float)) for x in args):
            raise NoFormula(call)
        return self.apply(function, args, {})

    def may_hold_nan(self) -> bool:
        return bool(np.isnan(self.value).any())

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NoFormula("a symbol has no one value")

    __array__ = __float__ = __int__ = item = _refuse

    def __bool__(self) -> bool:
        if answers := ANSWERS.get():
            return answers.pop(0)
        raise Undecided(self.expr)


def _numbers(inputs: Sequence[Value]) -> list[Value]:
    return [x.value if isinstance(x, Symbolic) else x for x in inputs]


def head_of(op: Any, inputs: Sequence[Value], options: dict[str, Any], shape: Shape) -> Head:
    return Head(op, options, None if _works_by_element(op, inputs, options) else shape)


def _works_by_element(op: Any, inputs: Sequence[Value], options: dict[str, Any]) -> bool:
    if not isinstance(op, Primitive):
        return isinstance(op, np.ufunc) and op.signature is None
    if op.kind_for(inputs, options) is Kind.ELEMENTWISE:
        return True
    return not op.is_built_in and _only_scales(op, _numbers(inputs), options)


def _only_scales(op: Primitive, values: Sequence[Value], options: dict[str, Any]) -> bool:
    """For an undeclared rule that needs numbers: whether it acts elementwise on these ones.

    That chooses between f′(x) and f_vjp(g, x). Both take their numbers from the rule's closure.
    """
    with np.errstate(all="ignore"):
        result, *closures = op.rule(*values, **options)
        ones = np.ones(np.shape(result))
        uneven = 2 + np.sin(np.arange(ones.size)).reshape(ones.shape)
        return all(np.shape(x) in ((), ones.shape) for x in values) and all(
            np.allclose(closure(uneven, result), uneven * closure(ones, result), 1e-6, 0, True)
            for closure in filter(None, closures)
        )


def vjp(
    *values: Value, op: Primitive, options: dict[str, Any], position: int, used: Sequence[int]
) -> Value:
    """What a closure returns, given gradients up to the last `used` output, then the inputs."""
    result, *closures = op.rule(*values[used[-1] + 1 :], **options)
    if isinstance(result, Bundle):
        given = {i: values[i] for i in used}
        return closures[position](Bundle(map(given.get, range(op.outputs))), result)
    return closures[position](values[0] * np.ones(np.shape(result)), result)


def slope(*inputs: Value, **call: Any) -> Value:
    return vjp(1.0, *inputs, used=[0], **call)
