"""What is written in a box: a formula, a shape, the values and the gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygraph.show import palette
from tinygraph.show.elision import non_finite_counts
from tinygraph.show.graph.boxes import Box
from tinygraph.show.known import known_name
from tinygraph.show.markup import cell, lines, shortened, table, text, title
from tinygraph.show.numerals import brief, counted, exact, superscript

KINDS = {
    "input": palette.MUTED,
    "parameter": palette.ORANGE,
    "operation": palette.SKY,
    "result": palette.GREEN,
}
_NOTATION = {
    "add": "{} + {}",
    "subtract": "{} − {}",
    "multiply": "{} × {}",
    "divide": "{} / {}",
    "matmul": "{} @ {}",
    "power": "{} ^ {}",
    "negative": "−{}",
    "absolute": "|{}|",
}
_MOST_ROWS, _MOST_COLUMNS = 3, 5  # of an array that is written out


def operation_name(box: Box) -> str:
    return shortened(box.module or getattr(box.tensor.op, "__name__", "").lstrip("_"))


def _notation(box: Box) -> str | None:
    """The symbols for one of our own primitives; a user's may share its name, but not its sense."""
    return None if box.module else _NOTATION.get(known_name(box.tensor.op) or "")


def formula(box: Box, name_of: Callable[[Box], str]) -> str:
    """How a result is made from its operands, such as "x @ w" or "sum(t₂, axis=1)"."""
    operands = box.operands if len(box.operands) <= 4 else box.operands[:1]
    names = [name_of(x) if isinstance(x, Box) else exact(x) for x in operands]
    if notation := _notation(box):
        if (
            operation_name(box) == "power"
            and names[1].isdecimal()
            and isinstance(operands[1], float)
        ):
            return names[0] + superscript(names[1])
        return notation.format(*(f"({name})" if name[0] == "−" else name for name in names))
    if len(names) < len(box.operands):
        names[0] += f" and {len(box.operands) - 1:,} more"
    options = {} if box.module else box.tensor.options or {}
    if known_name(box.tensor.op) == "getitem" and "index" in options:
        return f"{names[0]}[{shortened(_written(options['index']))}]"
    # The card shows the shape already, and a flag that is off says nothing.
    settings = [
        f"{key}={_written(value)}"
        for key, value in options.items()
        if key != "shape" and value is not None and value is not False
    ]
    names += [shortened(", ".join(settings))] if settings else []
    return f"{operation_name(box)}({', '.join(names)})"


def _written(option: Any) -> str:
    """An index or another option, as it would be typed."""
    if isinstance(option, tuple):
        return ", ".join(map(_written, option))
    if isinstance(option, slice):
        parts = (option.start, option.stop, option.step)
        return ":".join("" if part is None else str(part) for part in parts).removesuffix(":")
    if isinstance(option, np.ndarray):
        return str(option.tolist()) if option.size <= 4 else f"{_shape(option)} array"
    return "..." if option is ... else getattr(option, "__name__", str(option))


def _shape(array: Any) -> str:
    return " × ".join(map(str, np.shape(array)))


def card(box: Box, words: str, kind: str, remarks: list[str], faults: list[str]) -> str:
    tensor = box.tensor
    facts = [operation_name(box)] if _notation(box) or not box.operands else []
    if box.module:
        facts = [counted(box.size, "operation")]
    facts += [f"shape {tensor.shape}" if tensor.ndim else "scalar"]
    facts += [str(tensor.dtype)] if tensor.dtype != np.float64 else []
    small_print = [" · ".join(filter(None, facts)), *remarks]
    heading = [title(words)]
    heading += [text(line, 10, palette.MUTED) for line in small_print]

    colour = KINDS[kind]
    rows = [[cell(lines(heading, padding=0), colspan=2, bgcolor=fill(kind), cellpadding=4)]]
    rows.append(_row("value", tensor.current, palette.INK))
    if tensor.grad is not None:
        rows.append(_row("grad", tensor.grad, palette.BACKWARD))
    for fault in faults:
        warning = text(fault, 11, palette.PAPER, bold=True)
        rows.append([cell(warning, colspan=2, bgcolor=palette.VERMILION)])
    border = {"border": 2, "color": palette.VERMILION} if faults else {"border": 1, "color": colour}
    return table(rows, cellpadding=3, bgcolor=palette.PAPER, **border)


def fill(kind: str) -> str:
    return palette.tint(KINDS[kind], 0.15 if kind == "input" else 0.27)


def _row(label: str, values: Any, colour: str) -> list[str]:
    heading = text(label, 10, palette.MUTED if colour == palette.INK else colour)
    return [cell(heading, align="left"), cell(_values(np.asarray(values), colour), align="right")]


def _values(array: Any, colour: str) -> str:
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


def summary(array: Any) -> list[str]:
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
