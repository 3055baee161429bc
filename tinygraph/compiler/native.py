"""What is known of the functions and types that are written in C, whose work can't be watched."""

from __future__ import annotations

import datetime
import decimal
import functools
import operator
import re
import threading
import types
from collections import namedtuple
from typing import Any

import numpy as np

SCALARS = {bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType}
# These hold nothing that changes ...
CONSTANTS = (
    *SCALARS,
    *(np.generic, np.dtype, np.ufunc, decimal.Decimal, datetime.date, datetime.timedelta),
    *(re.Pattern, types.CodeType, types.GenericAlias, types.UnionType, types.NotImplementedType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(type(threading.Lock()), type(threading.RLock())),  # free again whenever a step ends
    type(namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
# ... and these only refer to other objects.
HOLDERS: tuple[type, ...] = (
    *(tuple, frozenset, slice, property, staticmethod, classmethod, functools.partial),
    *(types.MethodType, types.MethodWrapperType, types.MappingProxyType, operator.itemgetter),
    *(type({}.keys()), type({}.values()), type({}.items())),
)

# The functions and methods of these packages work on their arguments alone ...
_PURE_PACKAGES = {
    *("builtins", "math", "cmath", "numpy", "scipy", "itertools", "collections", "array", "re"),
    *("decimal", "types", "functools", "_functools", "_operator", "_bisect", "_heapq", "_struct"),
    *("_abc", "_weakref", "_contextvars", "_random", "_statistics", "_collections", "_sre"),
}
# ... except for these.
_IMPURE = {"print", "input", "breakpoint", "eval", "exec", "globals", "tofile", "fromfile", "dump"}

_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement sets


def is_native(cls: type) -> bool:
    """Whether a class is written in C."""
    allocates = isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    return allocates or bool(cls.__flags__ & _IMMUTABLE_TYPE)


def effect_of(function: Any) -> str | None:
    """Why a call of this C function or method can't be compiled away, unless it is known to be."""
    owner, name = function.__self__, function.__name__
    if owner is None or isinstance(owner, types.ModuleType):
        module = function.__module__ or "builtins"
    else:
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        module = next(filter(is_native, classes)).__module__
    if module.split(".")[0] in _PURE_PACKAGES and name not in _IMPURE:
        return None
    return "it draws random numbers from the system" if name == "urandom" else f"it calls `{name}`"
