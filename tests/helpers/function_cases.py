"""At least one call of every function in the registry. Each `V` stands for a variable."""

from dataclasses import dataclass

import numpy as np
from numpy import linalg as la
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import tinygraph as tg


class V:
    """A random array with elements between `low` and `high`, then passed through `then`."""

    def __init__(self, *shape, low=-2.0, high=2.0, then=lambda x: x):
        self.shape, self.low, self.high, self.then = shape, low, high, then

    def draw(self, rng):
        return np.asarray(self.then(rng.uniform(self.low, self.high, self.shape)))


def positive(*shape):
    return V(*shape, low=0.3)


def fraction(*shape):
    return V(*shape, low=0.1, high=0.9)


def regular(*shape):
    """Well conditioned, with distinct eigenvalues, and positive definite in either triangle."""
    diagonal = np.eye(*shape[-2:]) * (2 + np.arange(shape[-1]))
    return V(*shape, low=-0.5, high=0.5, then=lambda x: x + diagonal)


def gappy(*shape):
    """With NaN in two places."""
    gaps = np.isin(np.arange(np.prod(shape)), [1, 6]).reshape(shape)
    return V(*shape, then=lambda x: np.where(gaps, np.nan, x))


@dataclass
class Case:
    function: object
    args: tuple
    kwargs: dict
    differentiable: bool


CASES = []


def case(functions, *args, differentiable=True, **kwargs):
    for function in functions if isinstance(functions, list) else [functions]:
        CASES.append(Case(function, args, kwargs, differentiable))


def query(functions, *args, **kwargs):
    case(functions, *args, differentiable=False, **kwargs)


def named(module, names):
    return [getattr(module, name) for name in names.split() if hasattr(module, name)]


def binary(functions, kind=V, differentiable=True):
    """Under broadcasting, with a Python number on either side, and as `.outer`."""
    for args in [(kind(2, 1), kind(3)), (kind(), kind(2)), (kind(2), 0.7), (0.7, kind(2))]:
        case(functions, *args, differentiable=differentiable)
    outers = [f.outer for f in functions if getattr(np, f.__name__, None) is f]
    case(outers, kind(2), kind(1, 2), differentiable=differentiable)


MASK = np.array([[True, False, True], [True, True, False]])

# Elementwise
case(named(np, "negative positive conjugate real copy absolute fabs square reciprocal"), V(2, 2))
case(named(np, "exp exp2 expm1 cbrt sin cos tan arctan sinh cosh tanh arcsinh"), V(2, 2))
case(named(np, "deg2rad radians rad2deg degrees sinc modf nan_to_num"), V(2, 2))
case(named(np, "sign floor ceil rint trunc fix round around"), V(2, 2))
case(named(np, "sqrt log log2 log10 log1p"), positive(2, 2))
case(named(np, "arcsin arccos arctanh"), V(3, low=-0.9, high=0.9))
case(np.arccosh, V(3, low=1.1))
case(np.sinc, V(4, low=-0.2, high=0.2))
case(np.round, V(3), 1)
case(np.round, V(3, low=-40, high=40), -1)
case(np.nan_to_num, gappy(3), nan=2.0)
case(np.astype, V(3), np.float64)
binary(named(np, "add subtract multiply divide maximum minimum fmax fmin hypot arctan2"))
binary(named(np, "logaddexp logaddexp2 copysign heaviside fmod remainder floor_divide"))
binary([np.power, np.float_power], positive)
case(np.power, V(3), np.array([0, 2, -3]))
case(np.divmod, V(2, 1), V(3))
case([np.fmax, np.fmin], gappy(3), V(2, 1))
case(np.where, MASK, V(3), V(2, 1))
case(np.clip, V(2, 3), V(3, high=0), positive(2, 1))
case(np.clip, V(5), None, 0.5)
case(np.clip, V(5), min=-0.5)
case(np.select, [MASK, ~MASK[::-1]], [V(3), V(2, 1)], V())
case(np.choose, [[0, 1, 2], [2, 2, 0]], [V(3), V(2, 1), V()])
case(np.piecewise, V(2, 3), [MASK], [np.sin, lambda x: x**3])
case(np.piecewise, V(3), MASK[0], [2.0])
KNOTS = V(4, low=0, high=0.3, then=lambda x: x + np.arange(4) - 1.5)
case(np.interp, V(2, 3, low=-3, high=3), KNOTS, V(4))
case(np.interp, V(5, low=-4, high=4), KNOTS, V(4), V(), 7.0)
case(np.interp, V(5, low=-4, high=4), KNOTS, V(4), period=2.5)
case(np.interp, V(), [0.0], V(1))
query(np.interp, [-1.0, 0.0, 0.5, 1.0, 2.0], [0.0, 0.0, 1.0, 1.0], V(4), 5.0, 7.0)

case(named(special, "expit log_expit expm1 erf erfc erfcx ndtr log_ndtr"), V(3))
case([special.erfcx], V(3, low=9, high=40))
case([special.log_ndtr], V(3, low=-40, high=-9))
case(named(special, "logit erfinv erfcinv ndtri entr log1p"), fraction(5))
case(named(special, "gamma gammaln digamma"), positive(3))
case(named(special, "gamma gammaln digamma"), V(2, low=-0.8, high=-0.2))
binary(named(special, "xlogy xlog1py rel_entr kl_div betaln huber pseudo_huber"), positive)

case([tg.sigmoid, tg.relu, tg.softplus, tg.softmax, tg.log_softmax, tg.logsumexp], V(2, 3))
case([tg.softmax, tg.log_softmax, tg.logsumexp], V(2, 2, 2), axis=(0, -1))

# Reductions
REDUCTIONS = named(np, "sum mean prod max min amax amin ptp var std median average")
SKIPPING = named(np, "nansum nanmean nanprod nanmax nanmin nanvar nanstd nanmedian")
for functions, kind in [(REDUCTIONS, V), (SKIPPING, gappy)]:
    case(functions, kind(2, 3))
    case(functions, kind(3, 3), -2)
    case(functions, kind(2, 2, 2), axis=(-1, 0), keepdims=True)
case(REDUCTIONS, V())
case(named(np, "sum mean prod var std"), V(2, 3), axis=1, where=MASK, out=None)
case(named(np, "sum prod max min"), V(2, 3), axis=0, initial=0.5, where=MASK[0])
case(named(np, "sum mean prod var std cumsum"), V(3), dtype=np.float64)
case([np.var, np.std], V(2, 3), axis=1, ddof=1)
case([np.var, np.std], V(2, 3), axis=1, correction=1, mean=V(2, 1))
case([np.nanvar, np.nanstd], gappy(2, 4), axis=1, ddof=1)
case(np.average, V(2, 3), 1, positive(3), True)
case(np.average, V(2, 3), weights=positive(2, 3), keepdims=True)
case(np.average, V(2, 1, 3), axis=(2, 0), weights=positive(3, 2))
case([np.cov, np.corrcoef], V(2, 4))
case([np.cov, np.corrcoef], V(4), V(4))
case([np.cov, np.corrcoef], V(4, 2), rowvar=False)
case(np.cov, V(4), bias=True)
case(np.cov, V(2, 3), fweights=[1, 2, 3], aweights=positive(3), ddof=2)
case(np.bincount, [0, 3, 0], V(3), minlength=5)
case([f.reduce for f in named(np, "add multiply maximum minimum logaddexp hypot")], V(3, 2))
case([np.add.reduce, np.logaddexp.reduce], V(2, 3), axis=None, keepdims=True)
case([np.fmax.reduce, np.fmin.reduce], gappy(2, 3), 1)

# Running results and order
case([np.cumsum, np.cumprod], V(2, 3))
case([np.cumsum, np.cumprod, np.sort], V(3, 1, 2), axis=-3)
case([np.cumsum, np.cumprod, np.prod], V(2, 1), axis=1)
case([np.nancumsum, np.nancumprod], gappy(2, 3), 1)
case([np.cumulative_sum, np.cumulative_prod], V(3))
case([np.cumulative_sum, np.cumulative_prod], V(2, 3), axis=1, include_initial=True)
case([f.accumulate for f in named(np, "add multiply maximum minimum logaddexp")], V(5, 2))
case(np.sort, V(2, 3))
case(np.sort, V(2, 3), None, kind="stable")
case(np.partition, V(2, 4), 1)
case(np.partition, V(2, 3), [1, 4], None)
for method in ["linear", "lower", "nearest", "midpoint", "hazen", "inverted_cdf"]:
    case(np.quantile, V(5), [0, 0.3, 0.5, 1], method=method)
case([np.quantile, np.percentile], V(3, 2), [[0.2], [0.9]], axis=0, keepdims=True)
case([np.nanquantile, np.nanpercentile], gappy(3, 3), [0.2, 0.9], 1)

# Sequences
case([np.diff, np.ediff1d, np.trapezoid, np.gradient], V(2, 3))
case(np.diff, V(3, 2), 2, 0, V(), V(1, 2))
case(np.ediff1d, V(3), V(2), 1.0)
case(np.trapezoid, V(3, 2), V(3), axis=0)
case(np.trapezoid, V(3, 2), V(3, 2), axis=0)
case(np.trapezoid, V(3), dx=V())
case(np.gradient, V(4, 2), KNOTS, axis=0, edge_order=2)
case(np.gradient, V(3, 2), positive(), 2.0)
for mode in ["full", "same", "valid"]:
    for lengths in [(5, 2), (2, 5), (4, 4), (3, 4), (4, 1)]:
        case([np.convolve, np.correlate], *map(V, lengths), mode)
case(np.polyval, V(3), V(2, 2))
case(np.vander, V(3))
case(np.vander, V(2), 4, increasing=True)
case([np.linspace, np.logspace], V(), V(2), 3)
case(np.linspace, 0, V(2), 3, False, True, axis=-1)
case(np.logspace, V(2), 1, 3, base=positive(), axis=1)

# Shapes, indices and joins
case(named(np, "ravel squeeze transpose matrix_transpose flip fliplr flipud rot90"), V(2, 1, 3))
case(named(np, "atleast_1d atleast_2d atleast_3d"), V(), V(2), V(2, 1))
case(np.atleast_2d, V(2))
case([np.reshape, np.resize], V(2, 3), (3, 2))
case(np.reshape, V(2, 3), (-1, 2), order="F")
case(np.resize, V(3), (2, 4))
case(np.transpose, V(2, 1, 3), (-1, 0, 1))
case([np.swapaxes, np.moveaxis, np.rollaxis], V(2, 1, 3), -1, 0)
case(np.moveaxis, V(2, 1, 3), (0, 1), (-1, 0))
case([np.expand_dims, np.flip], V(2, 3), (0, -1))
case(np.broadcast_to, V(2, 1), (2, 2, 3))
case([np.broadcast_arrays, np.full_like], V(2, 3), V(3))
query(np.full_like, V(2), 2.5)
case(np.meshgrid, V(2), V(3))
case(np.meshgrid, V(2), V(3), V(1), indexing="ij", sparse=True)
case([np.roll, np.tile, np.repeat, np.delete, np.take], V(2, 3), 2)
case([np.roll, np.repeat, np.delete, np.take], V(3, 2), [1, 0], axis=-1)
case(np.tile, V(2), (2, 1, 2))
case(np.take, V(3, 2), [[4, -1], [0, 1]], 0, mode="wrap")
case(np.take_along_axis, V(2, 3), np.array([[2, 2], [0, 1]]), 1)
case(np.compress, [True, False, True], V(2, 3), 1)
case(np.extract, MASK, V(2, 3))
case(sliding_window_view, V(3, 3), (2, 2))
case(sliding_window_view, V(2, 4), 3, axis=-1)
case(named(np, "diag diagflat diagonal tril triu trace"), V(2, 3), 1)
case(named(np, "diag diagflat tril triu"), V(3), k=-1)
case([np.diagonal, np.trace], V(2, 2, 3), -1, 2, 0)
case([la.diagonal, la.trace], V(2, 2, 2), offset=1)
case(la.matrix_transpose, V(1, 2, 3))
JOINS = named(np, "concatenate stack hstack vstack dstack column_stack")
case(JOINS, [V(2), V(2)])
case(JOINS, (V(2, 2), V(2, 2)))
case([np.concatenate, np.stack], [V(2, 2), V(2, 2)], axis=-1)
case(np.concatenate, [V(2, 2), V(1)], None)
case([np.stack, np.hstack], [V(), V()])
case(np.block, [[V(2, 2), V(2, 1)], [V(1, 2), V()]])
case(np.append, V(2, 2), V())
case(np.append, V(2, 2), V(1, 2), 0)
case(np.insert, V(2, 2), 1, V(2), 1)
case(np.insert, V(3), [0, 2, 2], V())
case(named(np, "split array_split hsplit vsplit dsplit"), V(2, 2, 2), 2)
case([np.split, np.array_split], V(2, 4), [1, -1, 9], axis=-1)
case(np.array_split, V(5), 3)
case(np.hsplit, V(4), [1])
case(np.unstack, V(2, 3), axis=1)
case(np.apply_along_axis, lambda v: np.outer(v, v[:1]), -2, V(2, 2, 2))
case(np.apply_along_axis, np.prod, 1, V(2, 3))
for mode in "constant edge reflect symmetric wrap maximum minimum mean median".split():  # noqa: SIM905
    case(np.pad, V(2, 3), ((1, 0), (1, 4)), mode)
case(np.pad, V(2, 2), 1, constant_values=V(2, 2))
case(np.pad, V(2), 1, constant_values=2.5)

# Products
for shapes in [([3], [3]), ([2, 3], [3]), ([3], [3, 2]), ([2, 1, 2], [2, 2]), ([2], [2, 2, 1])]:
    case([np.matmul, la.matmul, np.dot, np.kron], *(V(*shape) for shape in shapes))
case([np.matmul, np.dot], V(2, 1, 1, 2), V(2, 2, 2))
case([np.dot, np.inner, np.outer, np.kron], V(), V(2, 2))
case([np.inner, np.vecdot, la.vecdot, np.cross, la.cross], V(2, 1, 3), V(2, 3))
case([np.vecdot, la.vecdot, np.cross], V(3, 2), V(3, 1), axis=0)
case([np.vdot, np.tensordot, la.tensordot], V(2, 2), V(2, 2))
case([np.inner, la.outer], V(3), V(3))
case(named(np, "matvec"), V(2, 1, 3), V(2, 3))
case(named(np, "vecmat"), V(2, 3), V(3, 2))
for axes in [0, 1, ([0, -1], [1, 0])]:
    case(np.tensordot, V(2, 1, 3), V(3, 2), axes)
case(la.multi_dot, [V(2), V(2, 3), V(3, 2)])
for n in [-2, 0, 1, 5]:
    case(la.matrix_power, regular(2, 2, 2), n)
for subscripts, *shapes in [
    ("ij,jk", [2, 3], [3, 2]),
    ("ba", [2, 3]),
    ("aB", [2, 3]),
    ("ii", [3, 3]),
    ("iji->ji", [2, 3, 2]),
    ("ij,ij->i", [2, 3], [2, 3]),
    ("ij,ij->", [2, 3], [1, 3]),
    ("i,j->ji", [2], [3]),
    (",i->i", [], [3]),
    ("ij,k->i", [2, 2], [3]),
    ("...ij, ...j -> ...i", [2, 1, 2, 2], [2, 2]),
    ("i...,i...", [2, 3], [2]),
    ("bij,bjk->bki", [2, 1, 2], [2, 2, 2]),
    ("i,j,ij,i->j", [2], [3], [2, 3], [2]),
]:
    case(np.einsum, subscripts, *(V(*shape) for shape in shapes))
case(np.einsum, V(2, 3), [0, 1], V(3), [1], [0], optimize=True)
case(np.einsum, V(2, 3), [..., 30], V(3), [30])

# Linear algebra
for order in [None, 0, 1, 2, 3, 0.5, -1, -2.5, np.inf, -np.inf]:
    case(la.norm, V(2, 3), order, 1)
for order in [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]:
    case(la.norm, V(2, 2, 3), order, (2, 0), True)
case([la.norm, la.vector_norm, la.matrix_norm], V(2, 2, 2))
case(la.vector_norm, V(2, 2, 2), axis=(0, 2), keepdims=True, ord=3)
case(la.matrix_norm, V(2, 3), keepdims=True, ord=1)
SQUARE = named(la, "inv pinv det slogdet cholesky eigh eigvalsh svd svdvals qr")
case(SQUARE, regular(3, 3))
case(SQUARE, regular(2, 2, 2))
case([la.det, la.slogdet], V(3, 3))
case(la.det, V(3, 3, then=lambda x: x[[0, 1, 0]]))
case(la.cholesky, regular(3, 3), upper=True)
case([la.eigh, la.eigvalsh], regular(3, 3), "U")
case(la.pinv, regular(3, 3), hermitian=True)
case(la.qr, regular(3, 2), "r")
for shape in [(3, 2), (2, 3)]:
    case([la.pinv, la.qr, la.svdvals], regular(*shape))
    case(la.svd, regular(*shape), full_matrices=False)
    case(la.lstsq, regular(*shape), V(shape[0]))
case(la.lstsq, regular(3, 2), V(3, 2))
case(la.solve, regular(2, 2, 2), V(2))
case(la.solve, regular(2, 2), V(2, 2, 1))

# Predicates and queries
binary(named(np, "less less_equal greater greater_equal equal not_equal"), differentiable=False)
binary(named(np, "logical_and logical_or logical_xor"), differentiable=False)
BITS = V(3, then=lambda x: x > 0)
BITWISE = named(np, "bitwise_and bitwise_or bitwise_xor")
query(BITWISE + [f.outer for f in BITWISE], BITS, BITS)
query([np.invert, np.logical_not, np.diff, np.copy, np.cumsum, np.prod, np.mean, np.std], BITS)
query(named(np, "isnan isinf isfinite isposinf isneginf signbit nanargmax nanargmin"), gappy(3))
query(named(np, "argmax argmin argsort lexsort nonzero flatnonzero argwhere where"), V(2, 3))
query(named(np, "count_nonzero any all isreal iscomplex isrealobj iscomplexobj imag"), V(2, 3))
query(named(np, "shape ndim size zeros_like ones_like result_type"), V(2, 3))
query(named(np, "diag_indices_from tril_indices_from triu_indices_from"), V(2, 2))
query(named(np, "allclose isclose array_equal array_equiv isin"), V(3), V(3))
query([np.argpartition, np.argmax, np.size], V(2, 3), 1)
query([np.searchsorted], KNOTS, V(3))
query([np.digitize], V(3), KNOTS)
query([np.empty_like], V(0, 2))
query([la.matrix_rank], V(2, 3))
case(np.ndarray.__getitem__, V(3, 3), ([0, 0, 2], slice(1, None)))
case(np.ndarray.__getitem__, V(2, 3), MASK)
case(np.ndarray.__getitem__, V(2, 3), (None, ..., -1))
case(np.ndarray.__setitem__, V(2, 3), MASK, V(4))
case(np.ndarray.__setitem__, V(2, 3), (slice(None), [0, 0]), V(2))
