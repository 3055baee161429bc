"""Einstein summation, as a series of matrix products."""

from __future__ import annotations

import itertools
import math
from typing import Any, TypeAlias

import numpy as np

from tinygraph.core.operand import Value, implements
from tinygraph.ops.casting import promoted
from tinygraph.ops.rearranging import rearranged

Term: TypeAlias = tuple[str, Value]  # an array, and a letter for each of its axes
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False) -> Value:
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
