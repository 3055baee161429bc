"""Calling the cases of function_cases.py on values of a test's own."""

import importlib
import runpy

import numpy as np
import pytest
from function_cases import V
from support import ROOT

import tinygraph as tg
from tinygraph.core.values import map_nested

importlib.import_module("tinygraph.ops.special")
MANUAL = runpy.run_path(str(ROOT / "docs" / "make_functions.py"))


def name(case):
    return MANUAL["name_of"](case.function)


def each(cases):
    return pytest.mark.parametrize("case", list(cases), ids=name)


def variables(case, dtype=np.float64):
    rng, found = np.random.default_rng(0), []
    map_nested(lambda x: isinstance(x, V) and found.append(x.draw(rng)), (case.args, case.kwargs))
    return [x if x.dtype == bool else x.astype(dtype) for x in found]


def results(case, *arrays):
    """The case's results as a list, with `arrays` in the place of its variables."""
    remaining = iter(arrays)
    args, kwargs = map_nested(
        lambda x: next(remaining) if isinstance(x, V) else x, (case.args, case.kwargs)
    )
    if case.function is np.ndarray.__getitem__:
        return [args[0][args[1]]]
    if case.function is np.ndarray.__setitem__:
        return [assigned(*args)]
    result = case.function(*args, **kwargs)
    return list(result) if isinstance(result, (tuple, list)) else [result]


def assigned(array, index, values):
    if isinstance(array, tg.Tensor) or isinstance(values, tg.Tensor):
        return (array if isinstance(array, tg.Tensor) else tg.Tensor(array)).at[index].set(values)
    array = array.copy()
    array[index] = values
    return array


def tracked(x):
    return tg.Tensor(x, requires_grad=x.dtype != bool)
