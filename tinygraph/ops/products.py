"""Products of vectors, matrices and tensors, up to `einsum`, all composed from `matmul`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygraph.core.operand import Value, implements
from tinygraph.core.values import as_array
from tinygraph.ops.casting import alike, promoted
from tinygraph.ops.matmul import matmul
from tinygraph.ops.rearranging import rearranged
from tinygraph.ops.reductions import lanes

Term: TypeAlias = tuple[str, Value]  # an array, and a letter for each of its axes
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    a, b = alike(a, b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ValueError(f"Axes {of_a} of shape {a.shape} don't match axes {of_b} of {b.shape}.")
    if not of_a:
        return a.reshape(a.shape + (1,) * b.ndim) * b
    a, b = lanes(a, of_a), lanes(b, of_b)
    if a.ndim == b.ndim == 1:
        return a @ b
    rows, columns = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (a, b))
    return (rows @ columns.T).reshape(a.shape[:-1] + b.shape[:-1])


@implements(np.dot)
def dot(a: Value, b: Value) -> Value:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    return matmul(a, b) if np.ndim(b) <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Value, b: Value) -> Value:
    return tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


@implements(np.vdot)
def vdot(a: Value, b: Value) -> Value:
    return np.ravel(a) @ np.ravel(b)


@implements(np.outer, np.linalg.outer)
def outer(a: Value, b: Value) -> Value:
    return tensordot(np.ravel(a), np.ravel(b), 0)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(a: Value, b: Value, *, axis: int = -1) -> Value:
    a, b = (lanes(x, axis) for x in alike(a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot got vectors of lengths {a.shape[-1]} and {b.shape[-1]}.")
    terms = a * b
    return terms.sum(axis=-1, dtype=terms.dtype)


implements(np.matvec)(lambda a, b: matmul(a, as_array(b)[..., None])[..., 0])
implements(np.vecmat)(lambda a, b: matmul(as_array(a)[..., None, :], b)[..., 0, :])


@implements(np.kron)
def kron(a: Value, b: Value) -> Value:
    a, b = alike(a, b)
    left, right = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    a = a.reshape([size for n in left for size in (n, 1)])
    b = b.reshape([size for n in right for size in (1, n)])
    return (a * b).reshape([n * m for n, m in zip(left, right)])


@implements(np.cross, np.linalg.cross)
def cross(
    a: Value, b: Value, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = lanes(as_array(a), axisa), lanes(as_array(b), axisb)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"cross needs vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}.")
    after, before = (..., [1, 2, 0]), (..., [2, 0, 1])
    return np.moveaxis(a[after] * b[before] - a[before] * b[after], -1, axisc)


@implements(np.trace)
def trace(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Value:
    return np.diagonal(a, offset, axis1, axis2).sum(axis=-1, dtype=dtype)


implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))
implements(np.linalg.diagonal)(lambda x, *, offset=0: np.diagonal(x, offset, -2, -1))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Value]) -> Value:
    return functools.reduce(np.dot, arrays)


@implements(np.linalg.matrix_power)
def matrix_power(a: Value, n: int) -> Value:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not isinstance(n, (int, np.integer)):
        raise ValueError(f"matrix_power needs square matrices and an integer, not {a.shape}, {n}.")
    if n < 0:
        return matrix_power(np.linalg.inv(a), -n)
    if n <= 1:
        return a if n else np.where(False, a, np.eye(a.shape[-1], dtype=bool))
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False) -> Value:
    """Einstein summation, as a series of matrix products."""
    terms, output = _parsed(*operands)
    sizes: dict[str, int] = {}
    for letters, x in terms:
        for letter, n in zip(letters, x.shape):
            (sizes[letter],) = np.broadcast_shapes((sizes.get(letter, 1),), (n,))
    terms = [_with_distinct_axes(term, sizes) for term in terms]

    def still_needed(pair: tuple[int, int]) -> set[str]:
        elsewhere = set(output).union(*(term[0] for i, term in enumerate(terms) if i not in pair))
        return elsewhere & set(terms[pair[0]][0] + terms[pair[1]][0])

    while len(terms) > 1:  # always the pair with the smallest product
        pairs = itertools.combinations(range(len(terms)), 2)
        i, j = min(pairs, key=lambda pair: math.prod(sizes[c] for c in still_needed(pair)))
        terms[i] = _contracted(terms[i], terms[j], still_needed((i, j)), sizes)
        del terms[j]
    return _arranged(terms[0], output)


def _parsed(*operands: Any) -> tuple[list[Term], str]:
    """The terms and the output's letters, with nothing left implicit."""
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0].replace(" ", ""), promoted(*operands[1:])
    else:  # einsum(a, [0, 1], b, [1, 2], [0, 2])
        paired = len(operands) // 2 * 2
        arrays = promoted(*operands[:paired:2])
        subscripts = "->".join(
            [",".join(map(_spelt, operands[1::2])), *map(_spelt, operands[paired:])]
        )
    np.einsum(subscripts, *(np.zeros((1,) * x.ndim) for x in arrays))  # NumPy checks the syntax

    inputs, arrow, output = subscripts.partition("->")
    if not arrow:
        output = "..." + "".join(c for c in LETTERS if inputs.count(c) == 1)
    spare = "".join(c for c in LETTERS if c not in subscripts)
    hidden = [x.ndim - len(s.replace("...", "")) for s, x in zip(inputs.split(","), arrays)]
    spelt_out = [s.replace("...", spare[:n][::-1]) for s, n in zip(inputs.split(","), hidden)]
    return list(zip(spelt_out, arrays)), output.replace("...", spare[: max(hidden)][::-1])


def _spelt(axes: Any) -> str:
    return "".join("..." if axis is ... else LETTERS[axis] for axis in axes)


def _with_distinct_axes(term: Term, sizes: dict[str, int]) -> Term:
    """The term at its full size, reduced to its diagonal where a letter is repeated."""
    letters, x = term
    distinct = "".join(dict.fromkeys(letters))
    if distinct != letters:
        x = rearranged(x, lambda numbers: np.einsum(f"{letters}->{distinct}", numbers))
    shape = tuple(sizes[c] for c in distinct)
    return distinct, x if x.shape == shape else np.broadcast_to(x, shape)


def _arranged(term: Term, wanted: str) -> Value:
    """The term summed over the letters that are not wanted, with the rest in the wanted order."""
    letters, x = term
    if unwanted := tuple(i for i, c in enumerate(letters) if c not in wanted):
        x = x.sum(axis=unwanted, dtype=x.dtype)
    kept = "".join(c for c in letters if c in wanted)
    return x if kept == wanted else x.transpose([kept.index(c) for c in wanted])


def _contracted(a: Term, b: Term, needed: set[str], sizes: dict[str, int]) -> Term:
    batch = "".join(c for c in a[0] if c in b[0] and c in needed)
    summed = "".join(c for c in a[0] if c in b[0] and c not in needed)
    rows = "".join(c for c in a[0] if c not in b[0] and c in needed)
    columns = "".join(c for c in b[0] if c not in a[0] and c in needed)

    def as_matrices(term: Term, down: str, across: str) -> Value:
        groups = [batch, down, across] if batch else [down, across]
        shape = [math.prod(sizes[c] for c in group) for group in groups]
        return _arranged(term, "".join(groups)).reshape(shape)

    left, right = as_matrices(a, rows, summed), as_matrices(b, summed, columns)
    if not summed:
        product = left * right
    else:  # elementwise where that is as cheap, since there zero absorbs
        product = left @ right if rows or columns else (left * right.mT).sum(-1, left.dtype)
    letters = batch + rows + columns
    return letters, product.reshape([sizes[c] for c in letters])
