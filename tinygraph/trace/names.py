"""A different name for each variable, in drawings and derivations alike."""

from __future__ import annotations

import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tinygraph.ops.indexing import filled
from tinygraph.trace.program import Call, Variable


class Name(NamedTuple):
    stem: str  # the user's own name, or a letter
    number: int | None = None  # to be written as a subscript


def write_out_index(call: Call) -> None:
    """Move a call's index arrays into its options: they go between brackets, and need no names."""
    if call.op.takes_indices:
        index = filled(call.options["index"], [x.value for x in call.inputs[1:]])
        call.inputs, call.options = call.inputs[:1], {**call.options, "index": index}


def names_of(variables: Sequence[Variable], loss: Variable | None = None) -> dict[Variable, Name]:
    """Those with no name are numbered in order: c for inputs, p for parameters, t for results.

    So are those that share a name. A scalar `loss` with no name is L. For an array, L is kept
    free to stand for its sum.

    >>> from tinygraph.trace.program import Trace
    >>> trace = Trace.of(tg.Tensor(1.0, True, "w") * tg.Tensor(2.0, True))
    >>> [tuple(name) for name in names_of([*trace.inputs, *trace.outputs]).values()]
    [('w', None), ('p', 1), ('t', 1)]
    """
    own = {x: str(x.name) for x in variables if x.name}
    uses = Counter(own.values())
    if loss is not None and loss.ndim:
        uses["L"] += 1
    elif loss is not None and loss not in own and "L" not in uses:
        own[loss], uses["L"] = "L", 1
    taken = {unicodedata.normalize("NFKC", name) for name in uses}  # which turns t₁ into t1
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def name(x: Variable) -> Name:
        stem = own.get(x) or ("t" if x.call else "p" if x.is_tracked else "c")
        if x in own and uses[stem] == 1:
            return Name(stem)
        plain = unicodedata.normalize("NFKC", stem)
        return Name(stem, next(n for n in numbers[stem] if f"{plain}{n}" not in taken))

    # Tensors go by age, so that every view of a graph numbers them alike.
    ages = {
        x: x.tensor.serial for x in variables if x.tensor is not None and (x.name or x.is_tracked)
    }
    return {x: name(x) for x in sorted(variables, key=lambda x: ages.get(x, -1))}
