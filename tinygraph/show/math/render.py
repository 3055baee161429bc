"""The back ends, which spell a formula's tree as Unicode text, as LaTeX or as MathML."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Container, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from tinygraph.show.markup import shortened
from tinygraph.show.math import typeset as t
from tinygraph.show.math.typeset import Binding, Form, Math
from tinygraph.show.numerals import LOWERED, RAISED, subscript, superscript

Opener = Callable[[Math], Sequence[Math]]  # a node's parts, if they are written one after another
_OPEN, _CLOSE = t.sign("("), t.sign(")")
BREAKS = frozenset("+−×·")  # the operators before which a page may wrap a line


def _in_a_row(math: Math) -> Sequence[Math]:
    return math.parts if math.form in (Form.ROW, Form.PRODUCT) else ()


def _flat(math: Math, opened: Opener) -> list[Math]:
    parts = opened(math)
    return [piece for part in parts for piece in _flat(part, opened)] if parts else [math]


def first_operator(math: Math) -> str | None:
    """The operator that a piece of a formula starts with, if it does."""
    while math.parts and math.form in (Form.ROW, Form.IF, Form.UNLESS):
        math = math.parts[0]
    return math.text if math.form is Form.OPERATOR else None


def pieces(math: Math, operators: Container[str], opened: Opener = _in_a_row) -> list[Math]:
    """The formula, cut before each of these operators where a line can break."""
    rows: list[list[Math]] = []
    for part in _flat(math, opened):
        if not rows or first_operator(part) in operators:
            rows.append([])
        rows[-1].append(part)
    return [t.row(*parts) for parts in rows]


def as_text(math: Math) -> str:
    """One line of Unicode."""
    if parts := on_one_line(math):
        return "".join(map(as_text, parts))
    match math.form:
        case Form.OPERATOR:
            return f" {math.text} "
        case Form.FRACTION:  # any other has been written with a slash
            return "½"
        case Form.INDEXED:
            base, *above = map(as_text, math.parts)
            return base + superscript("".join(above)) + subscript(math.text)
        case Form.SIGMA:
            (over,) = math.parts
            return f"Σ_({as_text(over)}) " if " " in over.text else f"Σ_{as_text(over)} "
        case Form.CASES:
            return "{" + "; ".join(" ".join(map(as_text, case.parts)) for case in math.parts) + "}"
    return ", " if math == t.COMMA else math.text


def on_one_line(math: Math) -> Sequence[Math]:
    """The parts of a node in text, which can't put one above another."""
    match math.form:
        case Form.ROW | Form.TALL:
            return math.parts
        case Form.PRODUCT:
            slashed = (Binding.FRACTION, Binding.DERIVATIVE)
            factors = [t.bracketed(x) if x.binding in slashed else x for x in math.parts[::2]]
            spaced = ((_space(a, b), b) for a, b in itertools.pairwise(factors))
            return [factors[0], *itertools.chain(*spaced)]
        case Form.FRACTION if math != t.HALF:
            top, bottom = math.parts
            top = top.within(Binding.ATOM if _ends_in_fraction(top) else Binding.PRODUCT)
            return top, t.sign("/"), bottom.within(Binding.POWER)
        case Form.POWER:
            base, exponent = math.parts
            if small := superscript(as_text(exponent)):
                return base, t.sign(small)
            return base, t.sign("^"), exponent.within(Binding.ATOM)
        case Form.ROOT:
            return t.sign("√"), math.parts[0].within(Binding.ATOM)
        case Form.MATRIX:
            rows = (t.listed(x.parts) if set(x.parts) != {t.DOTS} else t.DOTS for x in math.parts)
            return (t.listed(list(rows)),)
    return ()


def _ends_in_fraction(math: Math) -> bool:
    while math.form is Form.ROW and math.parts:
        math = math.parts[-1]
    return math.form is Form.FRACTION and math != t.HALF


def _space(left: Math, right: Math) -> Math:
    """What goes between two factors: 2x, b(1 − b) and (1 − b)Σ, but η g and 2 ln(x)."""
    before, after = _flat(left, on_one_line)[-1], _flat(right, on_one_line)[0]
    if left == t.HALF or (left.form is Form.NUMERAL and "e" not in left.text):
        is_needed = after.form is Form.NUMERAL or (after.form is Form.NAME and len(after.text) > 1)
    else:
        is_needed = after != _OPEN and not (before == _CLOSE and after.form is Form.SIGMA)
    return t.sign(" " * is_needed)


def width(math: Math) -> int:
    """How many columns the formula takes as text."""
    return len(as_text(math))


def case_lines(cases: Math) -> list[str]:
    """A formula in cases as text, when it has lines to itself."""
    rows = [tuple(map(as_text, case.parts)) for case in cases.parts]
    width, braces = max(len(value) for value, _ in rows), "⎧" + "⎪" * (len(rows) - 2) + "⎩"
    return [f"{brace} {value:{width}}   {when}" for brace, (value, when) in zip(braces, rows)]


def option_text(option: Any) -> str:
    """An index or another option of a call, as it is typed. A tuple is given without brackets."""
    if isinstance(option, tuple):
        return ", ".join(map(option_text, option))
    if isinstance(option, slice):
        ends = (option.start, option.stop) + (option.step,) * (option.step is not None)
        return ":".join("" if n is None else str(n) for n in ends)
    if not isinstance(option, np.ndarray):
        return "…" if option is ... else getattr(option, "__name__", str(option))
    if option.dtype == bool and option.ndim > 1 and option.size > 6:
        return f"{' × '.join(map(str, option.shape))} mask"
    return as_text(t.array(option, lambda entry: t.words(str(entry))))


def settings_text(options: Mapping[str, Any]) -> list[str]:
    """Each option as `key=value`, but for flags that are off."""
    return [
        f"{key}={shortened(value if isinstance(value, tuple) else option_text(value))}"
        for key, value in options.items()
        if value is not None and value is not False
    ]


# For each form with parts: what goes around them, and what goes between them.
_IN_LATEX = {
    Form.ROW: ("%s", " "),
    Form.PRODUCT: ("%s", " "),
    Form.FRACTION: (r"\frac{%s}", "}{"),
    Form.POWER: ("{%s}", "}^{"),
    Form.ROOT: (r"\sqrt{%s}", ""),
    Form.SIGMA: (r"\sum_{%s}", ""),
    Form.CASES: (r"\begin{cases} %s \end{cases}", r" \\ "),
    Form.MATRIX: (r"\begin{bmatrix} %s \end{bmatrix}", r" \\ "),
    Form.CELLS: ("%s", " & "),
}


def as_latex(math: Math) -> str:
    """LaTeX for math mode."""
    form, text, parts = math.form, math.text, [as_latex(part) for part in math.parts]
    match form:
        case Form.TALL:
            return r"\left{} {} \right{}".format(*parts)
        case Form.INDEXED:
            above = "".join(f"^{{{part}}}" for part in parts[1:])
            return parts[0] + above + f"_{{{latex_math(text)}}}" * bool(text)
        case Form.WORDS | Form.NAME if form is Form.WORDS or len(text) != 1:
            return rf"\textrm{{{latex_text(text)}}}"
        case Form.NUMERAL if any(map(str.isalpha, text)):
            return rf"\mathrm{{{latex_math(text).replace('e-', 'e{-}')}}}"
        case Form.SIGN if math in (t.DOTS, t.THIN_SPACE):
            return r"\cdots" if math == t.DOTS else r"\,"
    return _IN_LATEX[form][0] % _IN_LATEX[form][1].join(parts) if parts else latex_math(text)


_IN_MATHML = {
    Form.NAME: "<mi>{text}</mi>",
    Form.NUMERAL: "<mn>{text}</mn>",
    Form.SIGN: '<mo stretchy="false" lspace="0" rspace="0">{text}</mo>',
    Form.OPERATOR: '<mo form="infix">{text}</mo>',
    Form.ROW: "<mrow>{parts}</mrow>",
    Form.PRODUCT: "<mrow>{parts}</mrow>",
    Form.FRACTION: "<mfrac>{parts}</mfrac>",
    Form.POWER: "<msup>{parts}</msup>",
    Form.ROOT: "<msqrt>{parts}</msqrt>",
    Form.SIGMA: '<munder><mo lspace="0.1em" rspace="0.1em">∑</mo>{parts}</munder>',
    Form.CASES: '<mrow><mo>{{</mo><mtable class="cases">{parts}</mtable></mrow>',
    Form.MATRIX: '<mrow><mo>[</mo><mtable class="bmatrix">{parts}</mtable><mo>]</mo></mrow>',
    Form.IF: '<mrow data-if="{text}">{parts}</mrow>',
    Form.UNLESS: '<mrow data-unless="{text}">{parts}</mrow>',
}
_SPECIAL_IN_MATHML = {
    t.name("ŷ"): '<mover accent="true"><mi>y</mi><mo>ˆ</mo></mover>',  # no font has it in italic
    **{t.name(letter): f'<mi mathvariant="normal">{letter}</mi>' for letter in "ΔΘ"},
    **{t.sign(bracket): f'<mo stretchy="false">{bracket}</mo>' for bracket in "()[]"},
    t.COMMA: "<mo>,</mo>",
    t.DOTS: "<mi>⋯</mi>",
    t.THIN_SPACE: '<mspace width="0.12em"></mspace>',
}


def as_mathml(math: Math) -> str:
    """One element of MathML."""
    form, text = math.form, escape(math.text)
    match form:
        case Form.NAME | Form.SIGN if math in _SPECIAL_IN_MATHML:
            return _SPECIAL_IN_MATHML[math]
        case Form.WORDS:
            return "<mtext>" + text.replace(" ", "\N{NO-BREAK SPACE}") + "</mtext>"
        case Form.SLOT:
            role = "operand" if math.binding is Binding.ATOM else "number"
            return f'<mn data-{role}="{text}"></mn>'
        case Form.TALL:
            left, inside, right = math.parts
            return f"<mrow><mo>{left.text}</mo>{as_mathml(inside)}<mo>{right.text}</mo></mrow>"
        case Form.INDEXED:
            base, *above = map(as_mathml, math.parts)
            marks = "".join(f"<mi>{c}</mi>" if c.isalpha() else f"<mn>{c}</mn>" for c in text)
            tag = "msub" if not above else "msubsup" if text else "msup"
            return f"<{tag}>{base}{f'<mrow>{marks}</mrow>' * bool(text)}{''.join(above)}</{tag}>"
        case Form.CELLS:
            return f"<mtr>{''.join(f'<mtd>{as_mathml(cell)}</mtd>' for cell in math.parts)}</mtr>"
    return _IN_MATHML[form].format(text=text, parts=mathml_row(math))


def mathml_row(math: Math) -> str:
    """The elements inside a node. Rows within a row are opened up."""
    parts = _flat(math, _in_a_row) if _in_a_row(math) else math.parts
    return "".join(map(as_mathml, parts))


_COMMANDS = {
    **{"−": "-", "×": r"\times", "·": r"\cdot"},
    **{"⊙": r"\odot", "⊗": r"\otimes", "@": r"\mathbin{@}"},
    **{"≤": r"\le", "≥": r"\ge", "≠": r"\ne", "←": r"\leftarrow", "→": r"\to", "′": "'"},
    **{"∂": r"\partial", "∞": r"\infty", "ŷ": r"\hat{y}", "…": r"\ldots", "✓": r"\surd"},
    **{"<": "<", ">": ">", "|": "|", "\\": r"\backslash", "^": r"\wedge", "~": r"\sim"},
    **{letter: "\\" + letter for letter in "{}"},
    **{low: f"{{}}_{digit}" for digit, low in LOWERED.items() if digit != ","},
    **{high: f"{{}}^{digit}" for digit, high in RAISED.items() if digit.isalnum()},
}
_IN_ASCII = {
    **dict(zip("−─×·′∂⎧⎪⎩", "--**'d{{{")),
    **{"⊙": ".*", "⊗": "(x)", "≤": "<=", "≥": ">=", "≠": "!=", "←": "<-", "→": "->", "…": "..."},
    **{"½": "(1/2)", "∞": "inf", "√": "sqrt", "ŷ": "yhat", "✓": "OK."},
    **{low: digit for digit, low in LOWERED.items()},
    **{high: plain.replace("−", "-") for plain, high in RAISED.items()},
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _spelt = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _IN_ASCII[_letter] = _spelt.lower() if _letter.islower() else _spelt.title()
    _COMMANDS[_letter] = "\\" + _IN_ASCII[_letter]
_IN_ASCII["Σ"] = "Sum"


def in_ascii(text: str) -> str:
    """`text` with our mathematical characters spelt out.

    >>> in_ascii("Δw⁽¹⁾₁₂ = −η x₁¹⁰ √ŷ")
    'Delta w^(1)_12 = -eta x1^10 sqrt yhat'
    """
    high, low = "".join(RAISED.values()), "₀-₉"
    text = re.sub(f"[{high}]+", r"^\g<0>", text)
    text = re.sub(f"(?<=[{high}])(?=[{low}])", "_", text)
    text = re.sub(r"[Δ√](?=\w)", r"\g<0> ", text)
    return text.translate(str.maketrans(_IN_ASCII))


def _escaped(character: str) -> str:
    return "\\" + character if character in "#$%&_" else character


def latex_math(text: str) -> str:
    """`text` for LaTeX's math mode."""
    spelt = (_COMMANDS.get(c) or _escaped(c) for c in text)
    return "".join(s + " " if len(s) > 1 and s[-1].isalpha() else s for s in spelt).strip()


def latex_text(text: str) -> str:
    """`text` for LaTeX's text mode, where none of it can act as a command."""
    return "".join(f"${_COMMANDS[c]}$" if c in _COMMANDS else _escaped(c) for c in text)
