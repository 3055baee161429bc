"""Formulas about one typical element of an array, such as Σ_i w_ij x_i.

A value says which index each of its axes runs over, or None if the formula is the same all along
it. Reshaping and transposing only move those labels, and a sum or a matrix product is a Σ.

An index is a negative number: the axis along which the symbols' own numbers have it.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy

from tinygraph.core.operand import Value
from tinygraph.core.primitive import Kind
from tinygraph.ops import reductions
from tinygraph.show.math.expressions import (
    Applied,
    Expr,
    Head,
    Indices,
    NoFormula,
    Term,
    applied,
    constant,
    has_axes,
    literal,
)
from tinygraph.show.math.simplify import equal, is_negative, where

LAST = -1  # the only index that a constant, or a function of a whole vector, can have
_UNMET = 0  # LAST, on an axis that has not yet been broadcast against one with that index


def total(term: Value, *, index: int, count: int) -> Value:
    return np.sum(term, index)


def element(vector: Value, *, place: int) -> Value:
    return vector[place]


def counter(*, count: int) -> Value:
    return np.arange(1, count + 1)


def summed(term: Expr, index: int, count: int) -> Expr:
    """The sum of `term` over an index, with what all its values share taken outside."""
    factors = sympy.Mul.make_args(term)
    shared = sympy.Mul(*(factor for factor in factors if not has_axes(factor)))
    inside = sympy.Mul(*filter(has_axes, factors))
    if inside == 1:
        return count * shared
    if all(map(is_negative, sympy.Add.make_args(inside))):
        shared, inside = -shared, -inside
    return shared * Head(total, {"index": index, "count": count}, ())(inside)


def is_elementwise(expr: Expr) -> bool:
    """Whether an element's value of `expr` comes from that element's own symbols alone."""
    return all(x.head.shape is None or x.head.function is literal for x in expr.atoms(Applied))


def aligned(*operands: Indices | None) -> Indices:
    """The indices of arrays that are broadcast together."""
    axes = itertools.zip_longest(*(reversed(indices or ()) for indices in operands))
    found = [{index for index in axis if index is not None} for axis in axes][::-1]
    distinct = [{index or LAST for index in axis} for axis in found if axis]
    if any(len(axis) > 1 for axis in distinct) or len(set().union(*distinct)) < len(distinct):
        raise NoFormula("it pairs each element with the others")
    return tuple(min(axis, default=None) for axis in found)


def along(value: Value, index: int) -> Indices:
    """The indices of a vector, which may have more axes of length 1."""
    return aligned(tuple(index if n > 1 else None for n in np.shape(value)))


def of_constant(x: Value) -> Term:
    values = np.ravel(x)
    if np.unique(values).size == 1:
        return Term(constant(values[0]), np.asarray(x), (None,) * np.ndim(x))
    return Term(constant(values), np.asarray(x), along(x, _UNMET))


def of_call(head: Head, operands: Sequence[Term], value: Value) -> Term:
    """The formula for an element of `value`, which `head` made from `operands`."""
    function, first = head.function, operands[0]
    if head.shape is None:
        return Term(applied(head, operands, value), value, aligned(*(x.indices for x in operands)))
    if function is np.matmul:
        return _matrix_product(*operands, value=value)
    if function in (reductions.sum, reductions.mean):
        return _reduced(first, head.options.get("axis"), value, function is reductions.mean)
    if len(operands) == 1 and getattr(function, "kind", None) is Kind.MOVEMENT:
        return _moved(head, first, value)
    if function in (reductions.max, reductions.min, np.any, np.all) and first.value.size == 1:
        return Term(first.expr, value, along(value, LAST))
    return _of_whole_vectors(head, operands, value)


def _summed_along(term: Expr, index: int | None, count: int) -> Expr:
    if index == _UNMET:
        raise NoFormula("it sums over an axis of its own making")
    return term * count if index is None else summed(term, index, count)


def _reduced(x: Term, axis: reductions.Axis, value: Value, is_mean: bool) -> Term:
    expr, indices = x.expr, list(aligned(x.indices))
    for i in sorted(reductions.reduced_axes(x.value, axis), reverse=True):
        count = x.value.shape[i]
        expr = _summed_along(expr, indices[i], count) / (count if is_mean else 1)
        indices[i : i + 1] = [None] * (value.ndim == x.value.ndim)
    return Term(expr, value, tuple(indices))


def _matrix_product(a: Term, b: Term, *, value: Value) -> Term:
    """a[..., :, :, None] * b[..., None, :, :], summed over the axis that they share."""
    left, right = aligned(a.indices), aligned(b.indices)
    has_rows, has_columns = len(left) > 1, len(right) > 1
    if has_columns:
        left, right = (*left, None), right[:-2] + (None,) * has_rows + right[-2:]
    indices = list(aligned(left, right))
    shared = indices.pop(-2 if has_columns else -1)
    return Term(_summed_along(a.expr * b.expr, shared, a.value.shape[-1]), value, tuple(indices))


def _moved(head: Head, x: Term, value: Value) -> Term:
    """Reshaping, indexing or its reverse, where each axis stays whole or one element is moved."""
    copies = head.compute(np.ones(x.value.shape))
    if not np.all(copies == 1):
        if x.value.size != 1 or copies.sum() != 1:
            raise NoFormula("it scatters several elements")
        place = Head(counter, {"count": value.size}, (value.size,), name="index")()
        expr = where(equal(place, int(copies.argmax()) + 1), x.expr, 0)
        return Term(expr, value, along(value, _UNMET))
    expr, indices = x.expr, dict[int, int]()
    for index, before in zip(aligned(x.indices), np.indices(x.value.shape, float)):
        if index is None:
            continue
        places = head.compute(before)
        axes = [i for i, after in enumerate(np.indices(value.shape)) if np.all(after == places)]
        if axes and places.max() == before.max():
            indices[axes[0]] = index
        elif index == LAST and np.ptp(places) == 0:
            pick = Head(element, {"place": int(places.max())}, (), name="unit")
            expr = pick(expr) if has_axes(expr) else expr
        else:
            raise NoFormula("it moves several elements")
    return Term(expr, value, tuple(map(indices.get, range(value.ndim))))


def _of_whole_vectors(head: Head, operands: Sequence[Term], value: Value) -> Term:
    """Any other function, by name: max(z), or softmax(z)_j."""
    vectors = [x for x in operands if x.value.size > 1]
    is_indexed = any(LAST in aligned(x.indices) for x in vectors)
    shapes = {x.value.squeeze().shape for x in vectors} | ({value.squeeze().shape} - {()})
    if shapes and (len(shapes) > 1 or not is_indexed):
        raise NoFormula("it has an axis of its own making")
    given = tuple(x.value.shape for x in operands)
    whole = replace(head, shape=value.squeeze().shape, argument_shapes=given)
    return Term(whole(*(x.expr for x in operands)), value, along(value, LAST))
