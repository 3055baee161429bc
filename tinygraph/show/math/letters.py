"""Single characters: raised and lowered in Unicode, and spelt for LaTeX or in ASCII."""

from __future__ import annotations

import re
import unicodedata

_RAISED = dict(zip("0123456789−()T", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁽⁾ᵀ"))
_LOWERED = dict(zip("0123456789,", "₀₁₂₃₄₅₆₇₈₉,"))

_COMMANDS = {
    **{
        "−": "-",
        "×": r"\times",
        "·": r"\cdot",
        "⊙": r"\odot",
        "⊗": r"\otimes",
        "@": r"\mathbin{@}",
    },
    **{"≤": r"\le", "≥": r"\ge", "≠": r"\ne", "←": r"\leftarrow", "→": r"\to", "′": "'"},
    **{"∂": r"\partial", "∞": r"\infty", "ŷ": r"\hat{y}", "…": r"\ldots", "✓": r"\surd"},
    **{"<": "<", ">": ">", "|": "|", "\\": r"\backslash", "^": r"\wedge", "~": r"\sim"},
    **{letter: "\\" + letter for letter in "{}"},
    **{low: f"{{}}_{digit}" for digit, low in _LOWERED.items() if digit != ","},
    **{high: f"{{}}^{digit}" for digit, high in _RAISED.items() if digit.isalnum()},
}
_IN_ASCII = {
    **dict(zip("−─×·′∂⎧⎪⎩", "--**'d{{{")),
    **{"⊙": ".*", "⊗": "(x)", "≤": "<=", "≥": ">=", "≠": "!=", "←": "<-", "→": "->", "…": "..."},
    **{"½": "(1/2)", "∞": "inf", "√": "sqrt", "ŷ": "yhat", "✓": "OK."},
    **{low: digit for digit, low in _LOWERED.items()},
    **{high: plain.replace("−", "-") for plain, high in _RAISED.items()},
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _spelt = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _IN_ASCII[_letter] = _spelt.lower() if _letter.islower() else _spelt.title()
    _COMMANDS[_letter] = "\\" + _IN_ASCII[_letter]
_IN_ASCII["Σ"] = "Sum"


def raised(text: str) -> str | None:
    """`text` in superscript characters, if Unicode has them all."""
    return "".join(map(_RAISED.__getitem__, text)) if set(text) <= set(_RAISED) else None


def lowered(text: str) -> str | None:
    """`text` in subscript digits, if it is made of digits."""
    return "".join(map(_LOWERED.__getitem__, text)) if set(text) <= set(_LOWERED) else None


def in_ascii(text: str) -> str:
    """`text` with our mathematical characters spelt out.

    >>> in_ascii("Δw⁽¹⁾₁₂ = −η x₁¹⁰ √ŷ")
    'Delta w^(1)_12 = -eta x1^10 sqrt yhat'
    """
    high, low = "".join(_RAISED.values()), "₀-₉"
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
