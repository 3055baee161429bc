"""A derivation as a document: sections of sentences and equations."""

from __future__ import annotations

import functools
import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files

from tinygraph.core.values import printable
from tinygraph.show.math import render, typeset as t
from tinygraph.show.math.render import as_latex, as_mathml, as_text, latex_text, width
from tinygraph.show.math.typeset import Form, Math

WIDTH = 96  # of the text, in characters
_LATEX_WIDTH = 64  # the longest equation, as text, that is left on one line of a page
STYLE = files(__package__).joinpath("document.css").read_text("utf-8")


@functools.lru_cache(maxsize=1024)  # a lesson repeats most of its formulas on many cards
def _math_html(formula: Math) -> str:
    """The formula in pieces, since browsers don't wrap MathML. Terms part before factors do."""
    terms: list[list[str]] = []
    for piece in render.pieces(formula, render.BREAKS):
        if not terms or render.first_operator(piece) in ("+", "−"):
            terms.append([])
        terms[-1].append(f'<math displaystyle="true">{render.mathml_row(piece)}</math>')
    return "".join(
        f'<span class="term">{"".join(term)}</span>' if len(term) > 1 else term[0] for term in terms
    )


def _wrapped(terms: Sequence[Math], most: int) -> list[Math]:
    """The terms of a sum in lines that are at most so wide, or else have one term."""
    lines: list[list[Math]] = []
    used = 0
    for term, needed in zip(terms, map(width, terms)):
        if not lines or used + needed > most:
            used = -bool(lines)  # a line that starts with a plus has no space before it
            lines.append([])
        lines[-1].append(term)
        used += needed
    return [t.row(*line) for line in lines]


class Sentence:
    """Prose, with formulas in it."""

    def __init__(self, *parts: str | Math) -> None:
        self.parts = parts

    def text(self) -> str:
        # A formula is not split across lines.
        glued = (p if isinstance(p, str) else as_text(p).replace(" ", "\0") for p in self.parts)
        return textwrap.fill("".join(glued), WIDTH, break_on_hyphens=False).replace("\0", " ")

    def latex(self) -> str:
        parts = (latex_text(p) if isinstance(p, str) else f"${as_latex(p)}$" for p in self.parts)
        return "".join(parts)

    def html(self) -> str:
        parts = (
            escape(p) if isinstance(p, str) else f"<math>{as_mathml(p)}</math>" for p in self.parts
        )
        return f"<p>{''.join(parts)}</p>"


class Equation:
    """Formulas that are all equal, from the name on the left to the value on the right."""

    def __init__(self, *sides: Math, remark: Math | None = None, kind: str = "") -> None:
        """A side that only repeats the one before it is dropped. `kind` is a CSS class."""
        self.left, *self.right = (side for side, _ in itertools.groupby(sides))
        self.remark, self.kind = remark, kind

    @functools.cached_property
    def line(self) -> str:
        return " = ".join(map(as_text, (self.left, *self.right)))

    def text(self, remark_column: int = 0) -> str:
        remark = f"    {as_text(self.remark)}" if self.remark else ""
        if len(self.line) <= WIDTH and not any(side.form is Form.CASES for side in self.right):
            return self.line.ljust(remark_column if remark else 0) + remark
        indent = " " * width(self.left)

        def lines(side: Math) -> list[str]:
            if side.form is Form.CASES:
                return render.case_lines(side)
            wrapped = _wrapped(render.pieces(side, {"+"}, render.on_one_line), WIDTH - len(indent))
            return [as_text(line).lstrip() for line in wrapped]

        sides = (f"\n{indent}   ".join(lines(side)) for side in self.right)
        return f"{as_text(self.left)} = " + f"\n{indent} = ".join(sides) + remark

    def latex(self) -> str:
        between = " = " if len(self.line) <= _LATEX_WIDTH else " \\\\\n  &= "
        remark = rf" \qquad {as_latex(self.remark)}" if self.remark else ""
        lines = (_wrapped(render.pieces(side, {"+"}), _LATEX_WIDTH) for side in self.right)
        sides = (" \\\\\n  &\\quad ".join(map(as_latex, own)) for own in lines)
        return f"{as_latex(self.left)} &= {between.join(sides)}{remark}"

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
        blocks = [rf"\subsection*{{{latex_text(self.title)}}}"]
        for kind, items in itertools.groupby(self.items, type):
            lines = [item.latex() for item in items]
            if kind is Equation:
                blocks += [r"\begin{align*}", " \\\\\n".join(lines), r"\end{align*}"]
            else:
                blocks.append("\n\n".join(lines))
        return "\n".join(blocks)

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
        return text if printable(text) == text else printable(render.in_ascii(text))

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
