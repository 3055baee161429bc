"""A derivation as a document: sections of sentences and equations."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files

from tinygraph.core.values import printable
from tinygraph.show.math import typeset as t
from tinygraph.show.math.letters import in_ascii, latex_text
from tinygraph.show.math.typeset import Math

WIDTH = 96  # of the text, in characters
_LATEX_WIDTH = 64  # the longest equation, as text, that is left on one line of a page
_GROUPS = (("{", "}"), (r"\left", r"\right"), (r"\begin", r"\end"))
STYLE = files(__package__).joinpath("document.css").read_text("utf-8")


def _math_html(formula: Math) -> str:
    """The formula in pieces, grouped so that a line breaks between terms before it does in one."""
    terms: list[list[str]] = []
    for piece in formula.mathml.split(t.BREAK):
        if not terms or not re.match("(<mrow[^>]*>)*<mo[^>]*>[×·]", piece):
            terms.append([])
        terms[-1].append(f'<math displaystyle="true">{piece}</math>')
    return "".join(
        f'<span class="term">{"".join(term)}</span>' if len(term) > 1 else term[0] for term in terms
    )


def _wrapped(formula: str, width: int, length: Callable[[str], int]) -> list[str]:
    """A long sum as several lines, broken before plus signs that are outside any LaTeX group."""
    terms: list[str] = []
    for piece in re.split(r"(?= \+ )", formula):
        if terms and any(terms[-1].count(a) != terms[-1].count(b) for a, b in _GROUPS):
            terms[-1] += piece
        else:
            terms.append(piece)
    lines = terms[:1]
    for term in terms[1:]:
        if length(lines[-1] + term) <= width:
            lines[-1] += term
        else:
            lines.append(term.lstrip())
    return lines


def _printed_length(latex: str) -> int:
    return len(re.sub(r"[{}_^ ]", "", re.sub(r"\\[a-zA-Z]+", "xx", latex)))


class Sentence:
    """Prose, with formulas in it."""

    def __init__(self, *parts: str | Math) -> None:
        self.parts = parts

    def text(self) -> str:
        # A formula is not split across lines.
        glued = (p if isinstance(p, str) else p.text.replace(" ", "\0") for p in self.parts)
        return textwrap.fill("".join(glued), WIDTH, break_on_hyphens=False).replace("\0", " ")

    def latex(self) -> str:
        return "".join(latex_text(p) if isinstance(p, str) else f"${p.latex}$" for p in self.parts)

    def html(self) -> str:
        parts = (
            escape(p) if isinstance(p, str) else f"<math>{p.element}</math>" for p in self.parts
        )
        return f"<p>{''.join(parts)}</p>"


class Equation:
    """Formulas that are all equal, from the name on the left to the value on the right."""

    def __init__(self, *sides: Math, remark: Math | None = None, kind: str = "") -> None:
        """A side that only repeats the one before it is dropped. `kind` is a CSS class."""
        kept = [a for a, b in zip(sides, (None, *sides)) if b is None or a.mathml != b.mathml]
        self.left, self.right, self.remark, self.kind = kept[0], kept[1:], remark, kind

    @property
    def line(self) -> str:
        return " = ".join(side.text for side in (self.left, *self.right))

    def text(self, remark_column: int = 0) -> str:
        remark = f"    {self.remark.text}" if self.remark else ""
        if len(self.line) <= WIDTH and not any(side.rows for side in self.right):
            return self.line.ljust(remark_column if remark else 0) + remark
        indent = " " * len(self.left.text)
        lines = (side.rows or _wrapped(side.text, WIDTH - len(indent), len) for side in self.right)
        sides = (f"\n{indent}   ".join(own) for own in lines)
        return f"{self.left.text} = " + f"\n{indent} = ".join(sides) + remark

    def latex(self) -> str:
        between = " = " if len(self.line) <= _LATEX_WIDTH else " \\\\\n  &= "
        remark = rf" \qquad {self.remark.latex}" if self.remark else ""
        lines = (_wrapped(side.latex, _LATEX_WIDTH, _printed_length) for side in self.right)
        sides = (" \\\\\n  &\\quad ".join(own) for own in lines)
        return f"{self.left.latex} &= {between.join(sides)}{remark}"

    def html(self) -> str:
        sides = "".join(
            f'<span class="side{" value" * (side is self.right[-1])}">'
            f"{_math_html(t.row(t.operator('='), side))}</span>"
            for side in self.right
        )
        if self.remark:
            sides += f'<span class="side remark">{_math_html(self.remark)}</span>'
        left = f"<span>{_math_html(self.left)}</span>"
        return f'<div class="equation {self.kind}">{left}<span class="sides">{sides}</span></div>'


Item = Sentence | Equation


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Item]

    def text(self) -> str:
        """A blank line comes before each sentence, and sets off each equation of several lines."""
        body, was_tall = "", False
        lengths = (
            len(item.line) for item in self.items if isinstance(item, Equation) and item.remark
        )
        remark_column = max((length for length in lengths if length <= WIDTH * 3 // 4), default=0)
        for item in self.items:
            text = item.text(remark_column) if isinstance(item, Equation) else item.text()
            is_tall = isinstance(item, Equation) and "\n" in text
            gap = isinstance(item, Sentence) or is_tall or was_tall
            body += "\n" * (1 + (gap and bool(body))) + text
            was_tall = is_tall
        return f"{self.title}\n{'─' * min(len(self.title), WIDTH)}{textwrap.indent(body, '  ')}"

    def latex(self) -> str:
        return "\n".join([rf"\subsection*{{{latex_text(self.title)}}}", *self._latex_blocks()])

    def _latex_blocks(self) -> Iterator[str]:
        for are_equations, items in itertools.groupby(self.items, lambda i: type(i) is Equation):
            lines = [item.latex() for item in items]
            if are_equations:
                yield "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}"
            else:
                yield "\n\n".join(lines)

    def html(self) -> str:
        return f"<h3>{escape(self.title)}</h3>{''.join(item.html() for item in self.items)}"


class Derivation:
    """Prints as Unicode, shows typeset in a notebook, and exports LaTeX.

    >>> derivation = tg.explain(tg.Tensor(3.0, requires_grad=True, name="x") ** 2)
    >>> "L &= {x}^{2} = {3}^{2} = 9" in derivation.latex()
    True
    >>> "Forward" in str(derivation), "Forward" in str(derivation.only("Backward"))
    (True, False)
    """

    def __init__(self, sections: Sequence[Section]) -> None:
        self.sections = sections

    def text(self) -> str:
        """The derivation in Unicode, whatever stdout can print."""
        return "\n\n".join(section.text() for section in self.sections)

    def __repr__(self) -> str:
        text = self.text()
        return text if printable(text) == text else printable(in_ascii(text))

    def only(self, title: str) -> Derivation:
        """The sections whose titles start with `title`, such as "Backward"."""
        chosen = [section for section in self.sections if section.title.startswith(title)]
        if not chosen:
            titles = ", ".join(repr(section.title) for section in self.sections)
            raise ValueError(f"No section's title starts with {title!r}. They are {titles}.")
        return Derivation(chosen)

    def latex(self) -> str:
        """LaTeX for the body of a document. It needs the amsmath package."""
        body = "\n\n".join(section.latex() for section in self.sections)
        return f"\\begingroup\\allowdisplaybreaks\n{body}\n\\endgroup\n"

    def _repr_latex_(self) -> str:
        return self.latex()

    def _repr_html_(self) -> str:
        body = "".join(section.html() for section in self.sections)
        return f'<style>{STYLE}</style><div class="tg-derivation">{body}</div>'
