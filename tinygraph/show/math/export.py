"""An elementwise formula in SymPy's own functions, for the user to work on."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import sympy
from sympy.utilities.lambdify import implemented_function

from tinygraph.show.math.expressions import Call, Expr, Head, name_of, size
from tinygraph.show.math.printer import CONNECTIVES, NEGATIONS, RELATIONS, is_condition
from tinygraph.show.math.products import split, turned
from tinygraph.show.math.simplify import rewritten
from tinygraph.show.math.value import Symbolic

_LONGEST_TO_TIDY = 80  # in symbols: SymPy can take seconds over the functions in a longer formula
_RELATIONS = {
    "<": sympy.Lt,
    "≤": sympy.Le,
    "=": sympy.Eq,
    ">": sympy.Gt,
    "≥": sympy.Ge,
    "≠": sympy.Ne,
}
_FUNCTIONS: dict[Any, Any] = {
    **{"absolute": sympy.Abs, "maximum": sympy.Max, "minimum": sympy.Min, "ceil": sympy.ceiling},
    "hypot": lambda a, b: sympy.sqrt(a**2 + b**2),
    **{
        name: getattr(sympy, name)
        for name in ("exp", "sqrt", "log", "sign", "floor", "erf", "erfc")
    },
    **{name: getattr(sympy, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "tanh")},
}


def to_sympy(expr: Expr) -> Expr:
    """A function that SymPy lacks is written out by its rule, or else named. Both lambdify."""
    expr = rewritten(rewritten(expr, _written_out), _arranged)
    with sympy.evaluate(size(expr) <= _LONGEST_TO_TIDY):
        return _converted(expr)


def _written_out(expr: Expr) -> Expr:
    """A primitive such as sigmoid, in terms of NumPy's own functions."""
    op = getattr(expr.head.compute, "func", None) if isinstance(expr, Call) else None
    if op is None or hasattr(op, "ufunc") or name_of(expr) == "where":
        return expr
    arguments = [Symbolic(argument, 0.5) for argument in expr.args]
    try:
        with np.errstate(all="ignore"):
            inside = op.rule(*arguments, **expr.head.options)[0].expr
    except Exception:  # there is no rule, or it runs on numbers alone
        return expr
    return expr if inside.has(expr) else rewritten(inside, _written_out)


def _arranged(expr: Expr) -> Expr:
    if not expr.is_Mul:
        return expr
    coefficient, factors = turned(*split(expr))
    return sympy.Mul(coefficient, *factors)


def _converted(expr: Expr) -> Expr:
    if not isinstance(expr, Call):
        return expr.func(*map(_converted, expr.args)) if expr.args else expr
    name = name_of(expr)
    if name == "where":
        condition, then, otherwise = expr.args
        rest = _converted(otherwise)
        later = rest.args if isinstance(rest, sympy.Piecewise) else [(rest, True)]
        return sympy.Piecewise((_converted(then), _condition(condition)), *later, evaluate=False)
    if is_condition(expr):
        return sympy.Piecewise((1, _condition(expr)), (0, True), evaluate=False)
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*map(_converted, expr.args))
    if not expr.args:  # a constant
        letter = expr.head.options.get("letter", "").replace("′", "_prime")
        return sympy.Symbol(letter) if letter else _in_full(expr.head.compute().item())
    return _named(expr.head)(*map(_converted, expr.args))


def _in_full(number: float) -> Expr:
    """A number with enough digits that adding it to 1 loses none of them."""
    if not math.isfinite(number):
        return sympy.sympify(number)
    return sympy.Float(repr(number), 17 + abs(round(math.log10(number))))


@functools.lru_cache(maxsize=256)
def _named(head: Head) -> Any:
    identifier = head.name.replace("′", "_prime")
    if head.is_users and (hasattr(sympy, identifier) or hasattr(np, identifier)):
        identifier = f"my_{identifier}"  # lambdify goes by names, and would mix the two up
    return implemented_function(identifier, lambda *values: head.compute(*values))


def _compared(side: Expr) -> Expr:
    """One side of a comparison. SymPy would multiply out any cases in it, so they stay named."""

    def sealed(part: Expr) -> Expr:
        has_cases = name_of(part) == "where" or is_condition(part)
        return _named(part.head)(*part.args) if has_cases else part

    return _converted(rewritten(side, sealed))


def _condition(expr: Expr) -> Any:
    name = name_of(expr)
    if name in RELATIONS:
        return _RELATIONS[RELATIONS[name]](*map(_compared, expr.args), evaluate=False)
    if name in CONNECTIVES:
        return (sympy.And if CONNECTIVES[name] == "and" else sympy.Or)(*map(_condition, expr.args))
    if name in NEGATIONS:
        return sympy.Not(_condition(expr.args[0]))
    return sympy.Ne(_compared(expr), 0, evaluate=False)
