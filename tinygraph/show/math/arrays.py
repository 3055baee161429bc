"""Formulas about whole arrays, without the rows and columns that closures make to multiply them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy

from tinygraph.core.operand import Shape, Value
from tinygraph.ops import reductions
from tinygraph.ops.indexing import getitem
from tinygraph.ops.shapes import broadcast_to, reshape, transpose
from tinygraph.show.math.expressions import Expr, Head, Term, applied, constant, function_of
from tinygraph.show.math.simplify import folded
from tinygraph.show.numerals import as_typed

_ALL = slice(None)
_AS_COLUMN, _AS_ROW = [(..., None), (_ALL, None)], [(..., None, _ALL), (None, _ALL)]


def of_constant(x: Value) -> Term:
    return Term(constant(x if np.ndim(x) else as_typed(x)), np.asarray(x))


def of_call(head: Head, operands: Sequence[Term], value: Value) -> Term:
    """The formula for `value`, which `head` made from `operands`."""
    function, first, last, plainer = head.function, operands[0], operands[-1], None
    if function in (reshape, broadcast_to) and value.shape == first.value.shape:
        plainer = first.expr
    elif function is reshape and value.squeeze().shape == first.value.squeeze().shape:
        if function_of(first.expr) is reductions.sum:  # as with keepdims
            plainer = replace(first.expr.head, shape=value.shape)(*first.expr.args)
    elif function is np.multiply and last.value.ndim:
        plainer = _product_of_vectors(first.expr, last, value.shape)
    elif function is np.equal and not value.any():
        plainer = sympy.S.Zero  # a special case for ties or zeros, of which there are none
    elif value.ndim == 1 and _indexes(head, [(..., 0, _ALL)]):
        plainer = _vector_times_matrix(first.expr, value.shape)
    return Term(folded(applied(head, operands, value)) if plainer is None else plainer, value)


def _product_of_vectors(left: Expr, right: Term, shape: Shape) -> Expr:
    """a[:, None] * b[None, :] is the outer product, and a number needs no axis to broadcast."""
    if _is_lifted(left, _AS_COLUMN, ndim=1):
        return left.args[0] * right.expr
    if _is_lifted(left, _AS_COLUMN) and (right.value.ndim == 1 or _is_lifted(right.expr, _AS_ROW)):
        vector = right.expr if right.value.ndim == 1 else right.expr.args[0]
        return Head(np.outer, shape=shape)(left.args[0], vector)
    return None


def _vector_times_matrix(expr: Expr, shape: Shape) -> Expr:
    """(v[None, :] @ M)[0] is Mᵀ @ v."""
    product = Head(np.matmul, shape=shape)
    if function_of(expr) is not product.function or not _is_lifted(expr.args[0], _AS_ROW):
        return None
    row, matrix = expr.args
    return product(Head(transpose, {"axes": (1, 0)}, (*shape, -1))(matrix), row.args[0])


def _is_lifted(expr: Expr, indices: Sequence[object], ndim: int = 2) -> bool:
    """Whether `expr` gets its `ndim` axes from one of these NumPy indices."""
    is_indexing = function_of(expr) is getitem
    return is_indexing and len(expr.head.shape) == ndim and _indexes(expr.head, indices)


def _indexes(head: Head, indices: Sequence[object]) -> bool:
    index = head.options["index"] if head.function is getitem else None
    is_basic = isinstance(index, tuple) and not any(isinstance(x, np.ndarray) for x in index)
    return is_basic and index in indices
