"""What is written in a box: a formula, a shape, the values and the gradient."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tinygraph.core.operand import Value
from tinygraph.ops import arithmetic
from tinygraph.ops.indexing import getitem
from tinygraph.ops.matmul import matmul
from tinygraph.show import palette
from tinygraph.show.elision import non_finite_counts
from tinygraph.show.graph.outline import gradient, has_box
from tinygraph.show.markup import MATH_FONT, cell, lines, shortened, table, text
from tinygraph.show.math.render import option_text, settings_text
from tinygraph.show.numerals import brief, counted, exact, superscript
from tinygraph.trace.program import Call, Variable

ROLES = {
    "input": palette.MUTED,
    "parameter": palette.ORANGE,
    "operation": palette.SKY,
    "result": palette.GREEN,
}
_NOTATION = {
    arithmetic.add: "{} + {}",
    arithmetic.subtract: "{} − {}",
    arithmetic.multiply: "{} × {}",
    arithmetic.divide: "{} / {}",
    arithmetic.power: "{} ^ {}",
    arithmetic.negative: "−{}",
    arithmetic.absolute: "|{}|",
    matmul: "{} @ {}",
}
_MOST_ROWS, _MOST_COLUMNS = 3, 5  # of an array that is written out


def formula(box: Variable, call: Call, name_of: Callable[[Variable], str]) -> str:
    """How `call` makes `box` from its operands, such as "x @ w" or "sum(t₂, axis=1)"."""
    operands = call.inputs if len(call.inputs) <= 4 else call.inputs[:1]
    names = [name_of(x) if has_box(x) else exact(x.value) for x in operands]
    if call.op is arithmetic.power and names[1].isdecimal() and not has_box(operands[1]):
        return names[0] + superscript(names[1])
    if call.op in _NOTATION:
        return _NOTATION[call.op].format(*(f"({x})" if x[0] == "−" else x for x in names))
    if call.op is getitem:
        return f"{names[0]}[{shortened(option_text(call.options['index']))}]"
    if len(names) < len(call.inputs):
        names[0] += f" and {len(call.inputs) - 1:,} more"
    # The card shows the shape already.
    settings = settings_text({key: x for key, x in call.options.items() if key != "shape"})
    names += [shortened(", ".join(settings))] if settings else []
    which = f"[{call.outputs.index(box)}]" if call.op.outputs > 1 else ""
    return f"{shortened(call.op.name.lstrip('_'))}({', '.join(names)}){which}"


def card(
    box: Variable, words: str, role: str, size: int | None, count: int, faults: list[str]
) -> str:
    """`size` counts the calls that are collapsed into the box, and `count` the leaves folded in."""
    op = None if box.tensor is None else box.tensor.op
    facts = [shortened(op.name)] if op and (op in _NOTATION or not box.call) else []
    if size:
        facts = [counted(size, "operation")]
    facts += [f"shape {box.shape}" if box.ndim else "scalar"]
    facts += [str(box.dtype)] if box.dtype != np.float64 else []
    small_print = [" · ".join(facts)] + [f"one of {count:,}"] * (count > 1 and not box.call)
    title = f'<font face="{MATH_FONT}">{text(words, 15, bold=True)}</font>'
    heading = [title, *(text(line, 10, palette.MUTED) for line in small_print)]

    colour = ROLES[role]
    rows = [[cell(lines(heading, padding=0), colspan=2, bgcolor=fill(role), cellpadding=4)]]
    rows.append(_row("value", box.value, palette.INK))
    if gradient(box) is not None:
        rows.append(_row("grad", gradient(box), palette.BACKWARD))
    for fault in faults:
        warning = text(fault, 11, palette.PAPER, bold=True)
        rows.append([cell(warning, colspan=2, bgcolor=palette.VERMILION)])
    border = {"border": 2, "color": palette.VERMILION} if faults else {"border": 1, "color": colour}
    return table(rows, cellpadding=3, bgcolor=palette.PAPER, **border)


def fill(role: str) -> str:
    return palette.tint(ROLES[role], 0.15 if role == "input" else 0.27)


def _row(label: str, values: Value, colour: str) -> list[str]:
    heading = text(label, 10, palette.MUTED if colour == palette.INK else colour)
    return [cell(heading, align="left"), cell(_values(np.asarray(values), colour), align="right")]


def _values(array: Value, colour: str) -> str:
    """The numbers themselves if they are few, and otherwise a summary."""
    if array.size <= 1:
        return text(brief(array.item(), 4) if array.size else "empty", 12, colour)
    grid = array.reshape(-1, array.shape[-1])
    fits = len(grid) <= _MOST_ROWS and grid.shape[1] <= _MOST_COLUMNS
    if array.ndim > 2 or not (fits or array.size <= _MOST_COLUMNS):
        return lines([text(line, 11, colour) for line in summary(array)], "right", padding=0)
    if 1 in grid.shape:
        listed = f"[{', '.join(map(brief, array.flat))}]"
        return text(listed + "ᵀ" * (len(grid) > 1), 11, colour)
    cells = ([cell(text(f"  {brief(x)}", 11, colour), align="right") for x in row] for row in grid)
    return table(cells)


def summary(array: Value) -> list[str]:
    """The range and the mean of the finite elements, and a count of the others.

    >>> summary(np.array([1.0, 2.0, 6.0, np.nan]))
    ['1 to 6', 'mean 3', '1 NaN']
    """
    if array.dtype == bool:
        return [f"{array.sum():,} of {array.size:,} true"]
    is_finite = np.isfinite(array)
    finite = array if is_finite.all() else array[is_finite]
    found = []
    if finite.size:
        low, high = finite.min(), finite.max()
        mean = np.sum(finite / np.float64(finite.size))  # divided first, so it can't overflow
        if low == high and finite is array:
            return [f"all {brief(low)}"]
        found = [f"{brief(low)} to {brief(high)}", f"mean {brief(mean)}"]
    return found + non_finite_counts(array)
