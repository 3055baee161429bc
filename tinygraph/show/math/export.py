"""An elementwise formula in SymPy's own functions, for the user to work on."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy.utilities.lambdify import implemented_function

from tinygraph.core.operand import REGISTRY
from tinygraph.core.primitive import Primitive
from tinygraph.show.math.expressions import (
    RELATIONS,
    Applied,
    Expr,
    Head,
    function_of,
    is_condition,
    literal,
    rewritten,
    size,
)
from tinygraph.show.math.simplify import has_cases, split, turned
from tinygraph.show.math.value import Symbolic

_LONGEST_TO_TIDY = 80  # in symbols: SymPy can take seconds over the functions in a longer formula
_IN_SYMPY: dict[Any, Any] = {
    **{np.less: sympy.Lt, np.less_equal: sympy.Le, np.equal: sympy.Eq, np.not_equal: sympy.Ne},
    **{np.greater: sympy.Gt, np.greater_equal: sympy.Ge, np.logical_not: sympy.Not},
    **{np.logical_and: sympy.And, np.logical_or: sympy.Or, np.ceil: sympy.ceiling},
    **{np.absolute: sympy.Abs, np.maximum: sympy.Max, np.minimum: sympy.Min},
    **{np.exp: sympy.exp, np.log: sympy.log, np.sqrt: sympy.sqrt, np.floor: sympy.floor},
    **{np.sin: sympy.sin, np.cos: sympy.cos, np.tan: sympy.tan, np.sign: sympy.sign},
    **{np.sinh: sympy.sinh, np.cosh: sympy.cosh, np.tanh: sympy.tanh},
    **{np.arcsin: sympy.asin, np.arccos: sympy.acos, np.arctan: sympy.atan},
    **{np.arcsinh: sympy.asinh, np.arctanh: sympy.atanh},
    **{special.erf: sympy.erf, special.erfc: sympy.erfc},
    np.hypot: lambda a, b: sympy.sqrt(a**2 + b**2),
}


def to_sympy(expr: Expr) -> Expr:
    """A function that SymPy lacks is written out by its rule, or else named. Both lambdify."""
    expr = rewritten(rewritten(expr, _written_out), _arranged)
    with sympy.evaluate(size(expr) <= _LONGEST_TO_TIDY):
        return _converted(expr)


def _written_out(expr: Expr) -> Expr:
    """A primitive such as sigmoid, in terms of NumPy's own functions."""
    op = function_of(expr)
    if not isinstance(op, Primitive) or has_cases(expr):
        return expr
    arguments = [Symbolic(argument, 0.5, indices=()) for argument in expr.args]
    try:
        with np.errstate(all="ignore"):
            inside = op.rule(*arguments, **expr.head.options)[0].expr
    except Exception:  # a rule that runs on numbers alone may fail on symbols in any way
        return expr
    return expr if inside.has(expr) else rewritten(inside, _written_out)


def _arranged(expr: Expr) -> Expr:
    if not expr.is_Mul:
        return expr
    coefficient, factors = turned(*split(expr))
    return sympy.Mul(coefficient, *factors)


def _converted(expr: Expr) -> Expr:
    if not isinstance(expr, Applied):
        return expr.func(*map(_converted, expr.args)) if expr.args else expr
    if has_cases(expr):
        condition, then, otherwise = expr.args
        rest = _converted(otherwise)
        later = rest.args if isinstance(rest, sympy.Piecewise) else [(rest, True)]
        return sympy.Piecewise((_converted(then), _condition(condition)), *later, evaluate=False)
    if is_condition(expr):
        return sympy.Piecewise((1, _condition(expr)), (0, True), evaluate=False)
    if function_of(expr) is literal:
        letter = expr.head.options.get("letter", "").replace("′", "_prime")
        return sympy.Symbol(letter) if letter else _in_full(expr.head.compute().item())
    return (_IN_SYMPY.get(function_of(expr)) or _named(expr.head))(*map(_converted, expr.args))


def _in_full(number: float) -> Expr:
    """A number with enough digits that adding it to 1 loses none of them."""
    if not math.isfinite(number):
        return sympy.sympify(number)
    return sympy.Float(repr(number), 17 + abs(round(math.log10(number))))


@functools.lru_cache(maxsize=256)
def _named(head: Head) -> Any:
    identifier = head.name.replace("′", "_prime")
    is_ours = getattr(REGISTRY.get(head.function, head.function), "is_built_in", False)
    if not is_ours and (hasattr(sympy, identifier) or hasattr(np, identifier)):
        identifier = f"my_{identifier}"  # lambdify goes by names, and would mix the two up
    return implemented_function(identifier, lambda *values: head.compute(*values))


def _compared(side: Expr) -> Expr:
    """One side of a comparison. SymPy would multiply out any cases in it, so they stay named."""

    def sealed(part: Expr) -> Expr:
        return _named(part.head)(*part.args) if has_cases(part) or is_condition(part) else part

    return _converted(rewritten(side, sealed))


def _condition(expr: Expr) -> Any:
    if function_of(expr) in RELATIONS:
        return _IN_SYMPY[function_of(expr)](*map(_compared, expr.args), evaluate=False)
    if is_condition(expr):
        return _IN_SYMPY[function_of(expr)](*map(_condition, expr.args))
    return sympy.Ne(_compared(expr), 0, evaluate=False)
