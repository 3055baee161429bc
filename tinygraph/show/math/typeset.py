"""Formulas that are built once and read three ways: as Unicode, LaTeX and MathML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from html import escape

from tinygraph.show.math.letters import latex_math, latex_text, lowered, raised
from tinygraph.show.numerals import exact, rounded

BREAK = "<wbr>"  # where a page may wrap a line of MathML, which browsers won't do themselves


class Binding(IntEnum):
    """How tightly a formula holds together, loosest first."""

    RELATION = 0
    SUM = 1
    NEGATED = 2
    SIGMA = 3
    PRODUCT = 4
    FRACTION = 5
    DERIVATIVE = 6
    POWER = 7
    ATOM = 8


@dataclass(frozen=True)
class Math:
    text: str
    latex: str
    mathml: str
    binding: Binding = Binding.ATOM
    as_operand: Math | None = None  # what to write in place of this one in brackets
    rows: tuple[str, ...] = ()  # the text of a formula in cases, when it has lines to itself

    @property
    def element(self) -> str:
        """The MathML as a single element."""
        is_token = re.fullmatch("<[^>]*>[^<]*</[^>]*>", self.mathml)
        return self.mathml if is_token else f"<mrow>{self.mathml.replace(BREAK, '')}</mrow>"

    def within(self, binding: Binding) -> Math:
        """This formula, in brackets if it would come apart beside an operator of `binding`."""
        return self if self.binding >= binding else self.as_operand or bracketed(self)


def row(*parts: Math, binding: Binding = Binding.ATOM) -> Math:
    return Math(
        "".join(part.text for part in parts),
        " ".join(part.latex for part in parts),
        "".join(part.mathml for part in parts),
        binding,
    )


def name(text: str) -> Math:
    """A variable or a function. Whatever characters it has, they stay text."""
    if text == "ŷ":  # math fonts have no italic ŷ, so it is built from its parts
        return Math(text, r"\hat{y}", '<mover accent="true"><mi>y</mi><mo>ˆ</mo></mover>')
    if len(text) > 1 and set(text[1:]) == {"′"}:
        return row(name(text[0]), *map(sign, text[1:]))
    text = _printable(text)
    upright = ' mathvariant="normal"' if text in ("Δ", "Θ") else ""
    latex = latex_math(text) if len(text) == 1 else rf"\textrm{{{latex_text(text)}}}"
    return Math(text, latex, f"<mi{upright}>{escape(text)}</mi>")


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def words(text: str) -> Math:
    text = _printable(text)
    spaced = escape(text).replace(" ", "\N{NO-BREAK SPACE}")
    return Math(text, rf"\textrm{{{latex_text(text)}}}", f"<mtext>{spaced}</mtext>")


def sign(text: str) -> Math:
    """A mark that sits close to its operand."""
    style = 'stretchy="false"' + ' lspace="0" rspace="0"' * (text not in "()[]")
    return Math(text, latex_math(text), f"<mo {style}>{text}</mo>")


def operator(text: str) -> Math:
    """A mark that stands between two operands."""
    mark = f'<mo form="infix">{escape(text)}</mo>'
    return Math(f" {text} ", latex_math(text), BREAK * (text in "+−×·") + mark)


COMMA = Math(", ", ",", "<mo>,</mo>")
DOTS = Math("…", r"\cdots", "<mi>⋯</mi>")
THIN_SPACE = Math(" ", r"\,", '<mspace width="0.12em"></mspace>')


def digits(value: float) -> str:
    """Four significant digits, with a true minus sign."""
    is_whole = float(value).is_integer() and abs(value) < 1e6
    return rounded(float(value), 6 if is_whole else 4)


def number(value: float) -> Math:
    """A value, rounded."""
    return _numeral(digits(value))


def constant(value: float) -> Math:
    """A number that is part of a formula. Rounding it would make that another formula."""
    return _numeral(exact(value))


def _numeral(text: str) -> Math:
    latex = rf"\mathrm{{{latex_math(text)}}}" if re.search("[eN]", text) else latex_math(text)
    latex = latex.replace("e-", "e{-}")
    return Math(text, latex, f"<mn>{text}</mn>", Binding.NEGATED if "−" in text else Binding.ATOM)


def joined(parts: Sequence[Math], between: Math, binding: Binding = Binding.RELATION) -> Math:
    if len(parts) == 1:
        return parts[0]
    return row(*[piece for part in parts for piece in (between, part)][1:], binding=binding)


def bracketed(inside: Math, brackets: str = "()") -> Math:
    left, right = brackets[0], brackets[1]
    if "<mfrac" in inside.mathml or "<mtable" in inside.mathml:  # tall: the brackets must grow
        latex = rf"\left{left} {inside.latex} \right{right}"
        mathml = f"<mrow><mo>{left}</mo>{inside.element}<mo>{right}</mo></mrow>"
        return Math(left + inside.text + right, latex, mathml)
    return row(sign(left), inside, sign(right))


def applied(function: Math, *arguments: Math) -> Math:
    return row(function, bracketed(joined(arguments, COMMA)))


def negated(term: Math) -> Math:
    return row(sign("−"), term.within(Binding.SIGMA), binding=Binding.NEGATED)


def added(terms: Sequence[Math], minus: Sequence[bool] = ()) -> Math:
    """A sum, in which the terms marked in `minus` are subtracted."""
    first, *others = terms
    minus = minus or [False] * len(terms)
    parts = [negated(first) if minus[0] else first]
    for term, subtracted in zip(others, minus[1:]):
        parts += [operator("−" if subtracted else "+"), term.within(Binding.SIGMA)]
    return row(*parts, binding=Binding.SUM) if others else parts[0]


def multiplied(factors: Sequence[Math], mark: str | None = None) -> Math:
    """A product, with `mark` between its factors or else with them side by side."""
    if len(factors) == 1:
        return factors[0]
    *first, last = factors
    factors = [*(factor.within(Binding.PRODUCT) for factor in first), last.within(Binding.SIGMA)]
    binding = min(Binding.PRODUCT, factors[-1].binding)
    if mark:
        return joined(factors, operator(mark), binding)
    parts: list[Math] = []
    for factor in factors:
        if factor.binding in (Binding.FRACTION, Binding.DERIVATIVE):
            factor = replace(factor, text=f"({factor.text})")
        if parts:
            parts.append(replace(THIN_SPACE, text=" " * _needs_space(parts[-1].text, factor.text)))
        parts.append(factor)
    return row(*parts, binding=binding)


def _needs_space(left: str, right: str) -> bool:
    is_coefficient = re.fullmatch(r"[\d.½]+", left) and not re.match("[a-z]{2}", right)
    return not (right[0] == "(" or is_coefficient or (left[-1] == ")" and right[0] == "Σ"))


def fraction(top: Math, bottom: Math) -> Math:
    ends_in_slash = re.search(r"/[^\s()]*$", top.text)
    above = top.within(Binding.ATOM if ends_in_slash else Binding.PRODUCT)
    text = f"{above.text}/{bottom.within(Binding.POWER).text}"
    latex = rf"\frac{{{top.latex}}}{{{bottom.latex}}}"
    mathml = f"<mfrac>{top.element}{bottom.element}</mfrac>"
    if text == "1/2":
        return Math("½", latex, mathml, Binding.POWER)
    return Math(text, latex, mathml, Binding.FRACTION)


def derivative(of: Math, by: Math) -> Math:
    ratio = fraction(row(sign("∂"), of), row(sign("∂"), by))
    return replace(ratio, binding=Binding.DERIVATIVE)


def power(base: Math, exponent: Math) -> Math:
    base = base.within(Binding.ATOM)
    text = raised(exponent.text) or "^" + exponent.within(Binding.ATOM).text
    return Math(
        base.text + text,
        f"{{{base.latex}}}^{{{exponent.latex}}}",
        f"<msup>{base.element}{exponent.element}</msup>",
        Binding.POWER,
    )


def root(inside: Math) -> Math:
    text, latex = "√" + inside.within(Binding.ATOM).text, rf"\sqrt{{{inside.latex}}}"
    return Math(text, latex, f"<msqrt>{inside.element}</msqrt>", Binding.POWER)


def indexed(base: Math, *indices: str | int, layer: int | None = None) -> Math:
    """`base` with subscripts, which are letters or numbers, and perhaps its layer above them."""
    has_long_index = any(isinstance(index, int) and index > 9 for index in indices)
    below = ("," * has_long_index).join(map(str, indices))
    text, latex, scripts = base.text, base.latex, ""
    if layer is not None:
        text, latex = text + str(raised(f"({layer})")), f"{latex}^{{({layer})}}"
    if indices:
        text += lowered(below) or "_" + below
        latex += f"_{{{latex_math(below)}}}"
        marks = (f"<mi>{c}</mi>" if c.isalpha() else f"<mn>{c}</mn>" for c in below)
        scripts = f"<mrow>{''.join(marks)}</mrow>"
    if layer is None:
        mathml = f"<msub>{base.element}{scripts}</msub>" if indices else base.mathml
        return Math(text, latex, mathml)
    tag = "msubsup" if indices else "msup"
    mathml = f"<{tag}>{base.element}{scripts}<mn>({layer})</mn></{tag}>"
    return Math(text, latex, mathml, Binding.POWER)


def sigma(over: Math, term: Math) -> Math:
    """Σ over an index, or over whatever `over` says."""
    term = term.within(Binding.SIGMA)
    label = f"({over.text})" if " " in over.text else over.text
    return Math(
        f"Σ_{label} {term.text}",
        rf"\sum_{{{over.latex}}} {term.latex}",
        f'<munder><mo lspace="0.1em" rspace="0.1em">∑</mo>{over.element}</munder>{term.mathml}',
        Binding.SIGMA,
    )


def table(cells: Sequence[Sequence[Math]], kind: str) -> tuple[str, str]:
    """The LaTeX and MathML of a grid. `kind` is the LaTeX environment, and the CSS class."""
    latex = r" \\ ".join(" & ".join(cell.latex for cell in line) for line in cells)
    lines = ("".join(f"<mtd>{cell.element}</mtd>" for cell in line) for line in cells)
    mathml = "".join(f"<mtr>{line}</mtr>" for line in lines)
    return rf"\begin{{{kind}}} {latex} \end{{{kind}}}", f'<mtable class="{kind}">{mathml}</mtable>'


def cases(branches: Sequence[tuple[Math, Math]], otherwise: Math) -> Math:
    """The value beside the first condition that holds."""
    cells = [(value, row(words("if "), condition)) for condition, value in branches]
    cells.append((otherwise, words("otherwise")))
    latex, mathml = table(cells, "cases")
    width = max(len(value.text) for value, _ in cells)
    braces = "⎧" + "⎪" * (len(cells) - 2) + "⎩"
    return Math(
        "{" + "; ".join(f"{value.text} {when.text}" for value, when in cells) + "}",
        latex,
        f"<mrow><mo>{{</mo>{mathml}</mrow>",
        Binding.SIGMA,
        rows=tuple(f"{b} {v.text:{width}}   {when.text}" for b, (v, when) in zip(braces, cells)),
    )
