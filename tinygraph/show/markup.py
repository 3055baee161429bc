"""Text for Graphviz's HTML-like labels. Users' names enter through `escaped` alone."""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Iterable
from typing import Any

from tinygraph.show.palette import INK

FONT = "Arial,Helvetica,sans-serif"
MATH_FONT = "Times New Roman,Times,serif"  # where γ can be told from y
LONGEST_NAME = 60


def shortened(name: Any) -> str:
    """A long name loses its middle, since names tend to differ at their ends."""
    whole, half = str(name), LONGEST_NAME // 2
    return whole if len(whole) <= LONGEST_NAME else f"{whole[:half]}…{whole[1 - half :]}"


def escaped(words: str) -> str:
    """`words` as markup that shows them literally. Control characters are spelt as in Python."""
    visible = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in "\ufffe\uffff" else c
        for c in words
    )
    # Graphviz expands \N and its kin even in HTML labels.
    return html.escape(visible).replace("\\", "\\\\")


def text(words: str, size: float = 12, colour: str = INK, *, bold: bool = False) -> str:
    inner = escaped(words) or " "  # Graphviz refuses an empty element
    inner = f"<b>{inner}</b>" if bold else inner
    return f'<font point-size="{size}" color="{colour}">{inner}</font>'


def symbol(letters: str, size: float, colour: str = INK, *, equals: str | None = None) -> str:
    """A mathematical symbol, and perhaps its value."""
    inner = f"<i>{letters}</i>" + ("" if equals is None else f" = {equals}")
    return f'<font face="{MATH_FONT}" point-size="{size}" color="{colour}">{inner}</font>'


def cell(content: str = "", **attributes: Any) -> str:
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: Iterable[Iterable[str]], **attributes: Any) -> str:
    """A table of cells, with no borders or spacing unless they are asked for."""
    settings = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0, **attributes}
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f"<table{_attributes(settings)}>{body}</table>"


def lines(contents: Iterable[str], align: str = "center", padding: int = 1) -> str:
    return table(([cell(content, align=align)] for content in contents), cellpadding=padding)


def swatch(width: int, height: int, colour: str, **attributes: Any) -> str:
    """A cell with a rectangle of colour in it, for a legend."""
    size: dict[str, Any] = {"width": width, "height": height, "fixedsize": "true"}
    return cell(table([[cell(bgcolor=colour, **size, **attributes)]], **size))


def _attributes(attributes: dict[str, Any]) -> str:
    return "".join(f' {name}="{value}"' for name, value in attributes.items())
