"""A formula as a tree, with the brackets that it needs. `render.py` spells the tree out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from tinygraph.core.operand import Shape, Value
from tinygraph.show.elision import Shown, shown_indices, tally, telling
from tinygraph.show.numerals import exact, rounded

_MOST_ALONG_AN_AXIS = 4  # entries of an array that are written out


class Form(IntEnum):
    """What a node is. Those down to SLOT are leaves, and have only their text."""

    NAME = auto()
    WORDS = auto()
    NUMERAL = auto()
    SIGN = auto()  # a mark that sits close to its operand
    OPERATOR = auto()  # a mark that stands between two
    SLOT = auto()  # a gap for a page to fill with the number that the text names
    ROW = auto()
    PRODUCT = auto()  # factors side by side, with a THIN_SPACE between each two
    TALL = auto()  # a bracket, what it must grow to hold, and the other bracket
    FRACTION = auto()
    POWER = auto()
    ROOT = auto()
    INDEXED = auto()  # a base and perhaps a superscript; the text is the subscript
    SIGMA = auto()  # the sign, with what it runs over
    CASES = auto()  # for each case, CELLS with its value and its condition
    MATRIX = auto()  # CELLS for each row
    CELLS = auto()
    IF = auto()  # a row that a page shows only if the number that the text names is not 0,
    UNLESS = auto()  # or only if it is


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


class Math(NamedTuple):
    form: Form
    parts: tuple[Math, ...] = ()
    text: str = ""
    binding: Binding = Binding.ATOM
    meaning: str = ""  # for a legend, if a reader may not know this mark

    def within(self, binding: Binding) -> Math:
        """This formula, in brackets if it would come apart beside an operator of `binding`."""
        if self.binding >= binding:
            return self
        # A page brackets an operand's slot itself, if the number turns out to be negative.
        return self._replace(binding=Binding.ATOM) if self.form is Form.SLOT else bracketed(self)

    def walk(self) -> Iterator[Math]:
        yield self
        for part in self.parts:
            yield from part.walk()


def row(*parts: Math, binding: Binding = Binding.ATOM) -> Math:
    return Math(Form.ROW, parts, binding=binding)


def name(text: str, meaning: str = "") -> Math:
    """A variable or a function. Whatever characters it has, they stay text."""
    if len(text) > 1 and set(text[1:]) == {"′"}:
        return row(name(text[0]), *map(sign, text[1:]))
    return Math(Form.NAME, (), _printable(text), meaning=meaning)


def words(text: str, meaning: str = "") -> Math:
    return Math(Form.WORDS, (), _printable(text), meaning=meaning)


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def sign(text: str) -> Math:
    return Math(Form.SIGN, (), text)


def operator(text: str, meaning: str = "") -> Math:
    return Math(Form.OPERATOR, (), text, meaning=meaning)


COMMA, DOTS, THIN_SPACE = sign(","), sign("…"), sign(" ")


def number(value: float) -> Math:
    """A value, rounded."""
    return _numeral(rounded(value))


def constant(value: float) -> Math:
    """A number that is part of a formula. Rounding it would make that another formula."""
    return _numeral(exact(value))


def _numeral(digits: str) -> Math:
    return Math(Form.NUMERAL, (), digits, Binding.NEGATED if "−" in digits else Binding.ATOM)


def joined(parts: Sequence[Math], between: Math, binding: Binding = Binding.RELATION) -> Math:
    if len(parts) == 1:
        return parts[0]
    return row(*[piece for part in parts for piece in (between, part)][1:], binding=binding)


def related(left: Math, relation: str, right: Math) -> Math:
    return row(left, operator(relation), right, binding=Binding.RELATION)


def bracketed(inside: Math, brackets: str = "()") -> Math:
    is_tall = any(part.form in (Form.FRACTION, Form.CASES, Form.MATRIX) for part in inside.walk())
    return Math(Form.TALL if is_tall else Form.ROW, (sign(brackets[0]), inside, sign(brackets[1])))


def listed(parts: Sequence[Math]) -> Math:
    return bracketed(joined(parts, COMMA), "[]")


def applied(function: Math, *arguments: Math) -> Math:
    return row(function, bracketed(joined(arguments, COMMA)))


def negated(term: Math) -> Math:
    return row(sign("−"), term.within(Binding.SIGMA), binding=Binding.NEGATED)


def added(terms: Sequence[Math], minus: Sequence[bool] = ()) -> Math:
    """A sum, in which the terms marked in `minus` are subtracted."""
    first, *others = terms
    minus = minus or [False] * len(terms)
    parts = [negated(first) if minus[0] else first]
    for term, is_minus in zip(others, minus[1:]):
        parts += [operator("−" if is_minus else "+"), term.within(Binding.SIGMA)]
    return row(*parts, binding=Binding.SUM) if others else parts[0]


def subtracted(left: Math, right: Math) -> Math:
    return added([left, right], [False, True])


def multiplied(factors: Sequence[Math], mark: Math = THIN_SPACE) -> Math:
    """A product, with `mark` between its factors."""
    if len(factors) == 1:
        return factors[0]
    *first, last = factors
    factors = [*(factor.within(Binding.PRODUCT) for factor in first), last.within(Binding.SIGMA)]
    product = joined(factors, mark, min(Binding.PRODUCT, factors[-1].binding))
    return product._replace(form=Form.PRODUCT) if mark is THIN_SPACE else product


DOT, CROSS = operator("·"), operator("×")
HALF = Math(Form.FRACTION, (constant(1), constant(2)), binding=Binding.POWER)


def fraction(top: Math, bottom: Math) -> Math:
    is_half = (top, bottom) == HALF.parts
    return HALF if is_half else Math(Form.FRACTION, (top, bottom), binding=Binding.FRACTION)


def derivative(of: Math, by: Math) -> Math:
    return Math(Form.FRACTION, (row(sign("∂"), of), row(sign("∂"), by)), binding=Binding.DERIVATIVE)


def power(base: Math, exponent: Math) -> Math:
    return Math(Form.POWER, (base.within(Binding.ATOM), exponent), binding=Binding.POWER)


def root(inside: Math) -> Math:
    return Math(Form.ROOT, (inside,), binding=Binding.POWER)


def indexed(base: Math, *indices: str | int, layer: int | None = None) -> Math:
    """`base` with subscripts, which are letters or numbers, and perhaps its layer above them."""
    has_long_index = any(isinstance(index, int) and index > 9 for index in indices)
    below = ("," * has_long_index).join(map(str, indices))
    if layer is not None:
        return Math(Form.INDEXED, (base, _numeral(f"({layer})")), below, Binding.POWER)
    return Math(Form.INDEXED, (base,), below) if indices else base


def sigma(over: Math, term: Math) -> Math:
    """Σ over an index, or over whatever `over` says."""
    return row(Math(Form.SIGMA, (over,)), term.within(Binding.SIGMA), binding=Binding.SIGMA)


def matrix(rows: Sequence[Sequence[Math]]) -> Math:
    return Math(Form.MATRIX, tuple(Math(Form.CELLS, tuple(entries)) for entries in rows))


def cases(branches: Sequence[tuple[Math, Math]], otherwise: Math) -> Math:
    """The value beside the first condition that holds."""
    rows = [(value, row(words("if "), condition)) for condition, value in branches]
    table = matrix([*rows, (otherwise, words("otherwise"))])
    return table._replace(form=Form.CASES, binding=Binding.SIGMA)


def _is_shown_whole(value: Value) -> bool:
    return np.ndim(value) <= 2 and max(np.shape(value), default=0) <= _MOST_ALONG_AN_AXIS


def array(value: Value, write: Callable[[float], Math] | None = None) -> Math:
    """An array's numbers, or the first and last few of them and any that those would hide."""
    value = np.asarray(value)
    kept = [] if _is_shown_whole(value) else telling(value, _shown(value))
    return _entries(value, kept, write or (constant if value.dtype.kind in "iu" else number))


def remark(value: Value) -> Math | None:
    """The shape, unless it is plain to see, and what `array` hides, such as "3 not 0"."""
    if _is_shown_whole(value):
        return words(f"shape {value.shape}") if np.ndim(value) > 1 else None
    return words("; ".join([f"shape {value.shape}", *tally(value, _shown(value))]))


def _shown(value: Value, kept: Sequence[Shape] = ()) -> Shown:
    """More than a matrix would fill the page, so of a stack of them only the first is given."""
    return [
        shown_indices(
            count,
            _MOST_ALONG_AN_AXIS if axis >= value.ndim - 2 else 1,
            [0, *(place[axis] for place in kept)],
        )
        for axis, count in enumerate(value.shape)
    ]


def _entries(value: Value, kept: Sequence[Shape], write: Callable[[float], Math]) -> Math:
    if value.ndim == 0:
        return write(value)

    def part(i: int) -> Math:
        return _entries(value[i], [place[1:] for place in kept if place[0] == i], write)

    shown = _shown(value, kept)
    if value.ndim != 2 or not value.size:
        return listed([DOTS if i is None else part(i) for i in shown[0]])
    rows, columns = shown
    return matrix([[DOTS if None in (i, j) else write(value[i, j]) for j in columns] for i in rows])
