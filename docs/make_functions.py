"""Write functions.md from the engine's registry: `python docs/make_functions.py`."""

import textwrap
from pathlib import Path

import numpy as np

import tinygraph.ops.special  # noqa: F401
from tinygraph.core.operand import REGISTRY

FAMILIES = {
    "Arithmetic and smooth functions": ["arithmetic", "casting", "elementary"],
    "Kinks and jumps": ["piecewise"],
    "Reductions, sorting and statistics": ["reductions", "statistics"],
    "Products and running results": ["scans"],
    "Differences, convolutions and polynomials": ["sequences"],
    "Reshaping, rearranging, joining and padding": ["shapes", "rearranging"],
    "Matrix products": ["matmul", "products"],
    "Linear algebra": ["linalg", "factorizations"],
    "Methods of ufuncs": ["rest_of_numpy"],
    "SciPy's special functions": ["special"],
}

PAGE = """\
# Functions

<!-- Written by make_functions.py. -->

These calls work on Tensors as they do on arrays. {count} distinct NumPy functions are
differentiable, to any order, not counting aliases, ufunc methods, steps or SciPy. Any other call
on a tracked Tensor raises a `TypeError`, and so does a keyword that is not supported, such as
`out=`. [Tensors and gradients](tensors.md) gives the conventions at kinks and singular points, and
shows how to add a function.

Indexing of every kind, `t.at[i].set(v)`, `t.at[i].add(v)`, the operators and the usual array
methods work too, as do `tg.sigmoid`, `tg.relu`, `tg.softplus`, `tg.softmax`, `tg.log_softmax` and
`tg.logsumexp`.

{families}

Every two-argument NumPy ufunc on this page also has `.outer`, as in `np.subtract.outer(a, b)`.

## Steps, predicates and queries

A step such as `np.floor` has gradient 0. A comparison or elementwise test such as `np.isnan` gives
an untracked Tensor. A query such as `np.argmax` gives what NumPy gives.

{flat}

## Booleans, integers and `dtype=`

A comparison gives a Tensor of booleans, and a count such as `np.sum(t > 0)` or `(t > 0) * 1` gives
one of integers. Every function here takes both, and gives NumPy's values and kind of result, in
both engines. Neither kind has a gradient.

| Call | Gives |
|---|---|
| `np.sum(t, dtype=int)`, and the like | NumPy's integers or booleans, as an untracked Tensor |
| `t.astype(int)` | a plain array, to index with |
| `np.var` or `np.std` with an integer `dtype` | a `TypeError` |
| a `dtype` of float16, `longdouble` or complex | a `TypeError` |
| a tracked Tensor stored among integers or booleans, as by `counts.at[0].set(t)` | a `TypeError` |

The types differ from NumPy's in these cases:

- A plain array or list of integers becomes float64 when it meets a Tensor. So
  `np.arange(3) // counts` is a float division, in which a count of 0 gives ∞ or NaN.
- A float result has the precision of its inputs. `np.cov` of float32 is float32, where NumPy's is
  float64, and `np.logaddexp` of booleans is float64, where NumPy's is float16.
- The square of booleans is int64, where NumPy's is int8.

Native code holds integers as doubles, so the compiler works out the range of each one from the
shapes and constants. `fit` runs eagerly, and says why, if a step has any of these:

| In the step | Write |
|---|---|
| integers that could reach 2⁵³, or overflow their dtype | `counts.astype(float)` first |
| `t.astype(int)`, or an integer `dtype=` on floats | `np.trunc(t)`, or `(t > 0) * 1` |
| a result that NumPy computes in float16, such as `np.exp(t > 0)` | `(t > 0).astype(float)` first |
| `&`, `^`, `~` or `np.reciprocal` on integers | the same on booleans or floats |

## Options that are left out

| Function | Not supported |
|---|---|
| `np.pad` | modes `linear_ramp`, `empty` or a function; `reflect_type`, `stat_length` |
| `np.quantile` and its kin | `weights`; a gradient for `q` |
| `np.cross` | vectors of length 2 |
| `np.linalg.svd`, `np.linalg.qr` | extra vectors (`full_matrices=True`, `mode="complete"`) |
| `np.linalg.svd` | `hermitian` |
| ufuncs | `out`, `where`, `dtype` |

NumPy looks for Tensors only among a function's main arguments. A tracked Tensor given as the fill
of `np.pad` or `np.full_like`, the `default` of `np.select` or the ends of `np.interp` needs a main
argument to be a Tensor as well, and raises if none is.
"""


def name_of(function):
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if isinstance(function, np.ufunc):
        is_numpy = getattr(np, function.__name__, None) is function
        name = {"psi": "digamma"}.get(function.__name__, function.__name__)
        return f"{'np' if is_numpy else 'scipy.special'}.{name}"
    module = getattr(function, "__module__", "numpy.ndarray")
    return f"{module.replace('numpy', 'np')}.{function.__name__}"


def in_modules(modules):
    """The functions that these files of ops/ implement, but for the ufuncs' many `.outer`."""
    found = [f for f, ours in REGISTRY.items() if ours.__module__.rpartition(".")[2] in modules]
    return [f for f in found if not (f.__name__ == "outer" and hasattr(f, "__self__"))]


def differentiable():
    return [function for modules in FAMILIES.values() for function in in_modules(modules)]


def distinct_numpy_functions():
    plain = set(differentiable()) - set(in_modules(["rest_of_numpy", "special"]))
    return len({REGISTRY[function] for function in plain})


def listed(functions):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(map(name_of, functions))), 100)


def page():
    sections = [f"## {title}\n\n{listed(in_modules(files))}" for title, files in FAMILIES.items()]
    return PAGE.format(
        count=distinct_numpy_functions(),
        families="\n\n".join(sections),
        flat=listed(in_modules(["logic"])),
    )


if __name__ == "__main__":
    Path(__file__).with_name("functions.md").write_text(page(), "utf-8")
