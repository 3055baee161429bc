"""Formulas about whole arrays: transposes, ⊙, sums over axes, and the arrays' numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from tinygraph.core.operand import Function, Value
from tinygraph.show.elision import Shown, shown_indices, tally, telling
from tinygraph.show.known import known_name
from tinygraph.show.math import typeset as t
from tinygraph.show.math.expressions import Call, Expr, Head, Shape, name_of
from tinygraph.show.math.printer import Printer
from tinygraph.show.math.simplify import folded
from tinygraph.show.math.typeset import Binding, Math
from tinygraph.show.math.value import Symbolic

_MOST_ALONG_AN_AXIS = 4


class ArraySymbolic(Symbolic):
    """Closures turn vectors into rows and columns to multiply them. A book doesn't show that."""

    def formula(
        self, op: Function, inputs: Sequence[Value], options: dict[str, Any], value: Value
    ) -> Expr:
        name, first, last = known_name(op), self.expr_of(inputs[0]), self.expr_of(inputs[-1])
        plainer = None
        if name in ("reshape", "broadcast_to") and value.shape == inputs[0].shape:
            plainer = first
        elif name == "reshape" and value.squeeze().shape == inputs[0].value.squeeze().shape:
            plainer = _sum_keeping_axes(first, value.shape)
        elif name == "multiply" and np.ndim(inputs[1]):
            plainer = _product_of_vectors(first, last, np.ndim(inputs[1]), value.shape)
        elif name == "equal" and not value.any():
            plainer = sympy.S.Zero  # a special case for ties or zeros, of which there are none
        elif name == "getitem" and _index_text(options["index"]) in ("…, 0", "…, 0, :"):
            plainer = _matrix_times_vector(first, value.shape)
        return folded(super().formula(op, inputs, options, value)) if plainer is None else plainer


def _sum_keeping_axes(expr: Expr, shape: Shape) -> Expr:
    return replace(expr.head, shape=shape)(*expr.args) if name_of(expr) == "sum" else None


def _product_of_vectors(left: Expr, right: Expr, right_ndim: int, shape: Shape) -> Expr:
    """a[:, None] * b[None, :] is the outer product, and a number needs no axis to broadcast."""
    if _lifted(left) == "number":
        return left.args[0] * right
    if _lifted(left) == "column" and (right_ndim == 1 or _lifted(right) == "row"):
        vector = right if right_ndim == 1 else right.args[0]
        return Head("outer", None, np.outer, shape=shape)(left.args[0], vector)
    return None


def _matrix_times_vector(expr: Expr, shape: Shape) -> Expr:
    """(M @ v[:, None])[:, 0] is M @ v, and (v[None, :] @ M)[0] is Mᵀ @ v."""
    if name_of(expr) != "matmul" or len(expr.head.shape) != 2 or len(shape) != 1:
        return None
    (left, right), product = expr.args, Head("matmul", None, np.matmul, shape=shape)
    if _lifted(right) == "column" and expr.head.shape == (*shape, 1):
        return product(left, right.args[0])
    turned = Head("transpose", None, np.transpose, {"axes": (1, 0)}, (*shape, -1))
    is_row = _lifted(left) == "row" and expr.head.shape == (1, *shape)
    return product(turned(right), left.args[0]) if is_row else None


def _lifted(expr: Expr) -> str | None:
    """Whether `expr` is v[:, None] or v[None, :] for a vector v, or a number given an axis."""
    if name_of(expr) != "getitem":
        return None
    index = _index_text(expr.head.options["index"])
    if len(expr.head.shape) != 2:
        return "number" if (index, expr.head.shape) == ("…, None", (1,)) else None
    forms = {"…, None": "column", ":, None": "column", "…, None, :": "row", "None, :": "row"}
    return forms.get(index)


def _index_text(index: Any) -> str:
    if isinstance(index, tuple):
        return ", ".join(map(_index_text, index))
    if isinstance(index, slice):
        start, stop, step = ("" if n is None else n for n in (index.start, index.stop, index.step))
        return f"{start}:{stop}:{step}".removesuffix(":")
    if isinstance(index, (list, np.ndarray)):
        return array(np.asarray(index)).text
    return "…" if index is Ellipsis else str(index)


def is_shown_whole(value: Value) -> bool:
    return np.ndim(value) <= 2 and max(np.shape(value), default=0) <= _MOST_ALONG_AN_AXIS


def array(value: Value) -> Math:
    """An array's numbers, or the first and last few of them and any that those would hide."""
    value = np.asarray(value)
    kept = [] if is_shown_whole(value) else telling(value, _shown(value))
    return _written(value, kept, t.constant if value.dtype.kind in "iu" else t.number)


def hidden_counts(value: Value) -> list[str]:
    """What `array` leaves out that a reader would not expect, such as "3 not 0"."""
    return [] if is_shown_whole(value) else tally(value, _shown(value))


def _shown(value: Value, kept: Sequence[Shape] = ()) -> Shown:
    """More than a matrix would fill the page, so of a stack of them only the first is given."""
    return [
        shown_indices(
            count,
            _MOST_ALONG_AN_AXIS if axis >= value.ndim - 2 else 1,
            [0, *(place[axis] for place in kept)],
        )
        for axis, count in enumerate(value.shape)
    ]


def _written(value: Value, kept: Sequence[Shape], number: Callable[[float], Math]) -> Math:
    if value.ndim == 0:
        return number(value)

    def listed(parts: Sequence[Math]) -> Math:
        return t.bracketed(t.joined(parts, t.COMMA), "[]")

    def part(i: int) -> Math:
        return _written(value[i], [place[1:] for place in kept if place[0] == i], number)

    shown = _shown(value, kept)
    if value.ndim != 2 or not value.size:
        return listed([t.DOTS if i is None else part(i) for i in shown[0]])
    rows, columns = shown
    cells = [[t.DOTS if None in (i, j) else number(value[i, j]) for j in columns] for i in rows]
    text = listed([t.DOTS if i is None else listed(line) for i, line in zip(rows, cells)]).text
    latex, mathml = t.table(cells, "bmatrix")
    return Math(text, latex, f"<mrow><mo>[</mo>{mathml}<mo>]</mo></mrow>")


@dataclass
class ArrayPrinter(Printer):
    """Writes each symbol as its name, or as its numbers. Symbols are ranked as they are listed."""

    names: Mapping[Expr, Math]
    values: Mapping[Expr, Value]
    in_numbers: bool = False

    def with_numbers(self) -> ArrayPrinter:
        return replace(self, in_numbers=True)

    def symbol(self, symbol: Expr) -> Math:
        return array(self.values[symbol]) if self.in_numbers else self.names[symbol]

    def rank(self, factor: Expr) -> Any:
        return min((i for i, s in enumerate(self.names) if factor.has(s)), default=-1)

    def is_array(self, expr: Expr) -> bool:
        if isinstance(expr, Call) and expr.head.shape is not None:
            return expr.head.shape != ()
        return (
            np.ndim(self.values[expr]) > 0 if expr.is_Symbol else any(map(self.is_array, expr.args))
        )

    def product(self, coefficient: Expr, factors: list[Expr]) -> Math:
        """Numbers come first. Between arrays goes ⊙, so that none reads as a matrix product."""
        arrays = [self.factor(factor) for factor in factors if self.is_array(factor)]
        parts = [self.factor(factor) for factor in factors if not self.is_array(factor)]
        parts += [t.multiplied(arrays, "⊙")] if arrays else []
        if not parts:
            return self.number(coefficient)
        mark = "×" if self.in_numbers else "·"
        if coefficient != 1:
            parts.insert(0, self.number(coefficient))
        return t.multiplied(parts, mark)

    def call(self, call: Expr) -> Math:
        name, options = name_of(call), call.head.options
        if name == "constant":
            return (array if call.head.shape else t.constant)(call.head.compute())
        if name in ("add", "subtract"):
            return t.added([self(x) for x in call.args], [False, name == "subtract"])
        if name == "multiply":
            mark = "⊙" if all(map(self.is_array, call.args)) else "×" if self.in_numbers else "·"
            return t.multiplied([self(x) for x in call.args], mark)
        if name in ("matmul", "outer"):
            operands = [self(x).within(Binding.DERIVATIVE) for x in call.args]
            return t.joined(operands, t.operator("@" if name == "matmul" else "⊗"), Binding.SIGMA)
        if name in _SHORT_FORMS:
            return _SHORT_FORMS[name](*map(self, call.args))
        if name == "transpose" and options["axes"] == (1, 0):
            return t.power(self(call.args[0]), t.name("T"))
        if name == "sum":
            return t.sigma(
                _axes(options.get("axis")), self(call.args[0]).within(Binding.DERIVATIVE)
            )
        if name == "getitem":
            index = t.words(f"[{_index_text(options['index'])}]")
            return t.row(self(call.args[0]).within(Binding.ATOM), index)
        if name == "where":  # it chooses element by element, which a brace would hide
            condition, *values = call.args
            return t.applied(t.name(name), self.condition(condition), *map(self, values))
        return super().call(call)

    def options(self, call: Expr) -> list[Math]:
        if name_of(call) in ("reshape", "broadcast_to"):
            return [t.words(str(call.head.shape))]
        if name_of(call) == "scatter":
            index = _index_text(call.head.options["index"])
            return [t.words(f"at [{index}] of zeros{call.head.shape}")]
        return super().options(call)


_SHORT_FORMS: dict[str, Callable[..., Math]] = {
    "divide": t.fraction,
    "power": t.power,
    "negative": t.negated,
}


def _axes(axis: Any) -> Math:
    axes = [] if axis is None else np.ravel(axis).tolist()
    label = ("axes " if len(axes) > 1 else "axis ") + ",".join(map(t.digits, axes))
    return t.words(label if axes else "all" if axis is None else "none")
