"""Reductions and running totals."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dotfuse.arrays import strided
from dotfuse.arrays.elementwise import working_type
from dotfuse.arrays.ordering import position_of
from dotfuse.arrays.shapes import collapsed
from dotfuse.arrays.statistics import squared_magnitude
from dotfuse.errors import ShapeError
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Traced, traced
from dotfuse.frontends.numpy.library.forms import axes_of, axis_of, implements
from dotfuse.frontends.numpy.library.nodes import fail_if, pointwise, record
from dotfuse.frontends.numpy.library.operands import cast, common_shape, lift, mask_of, result_dtype, unknown
from dotfuse.frontends.numpy.library.results import in_memory_order, into
from dotfuse.frontends.numpy.trace import emit
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX, F64, INEXACT, PRED, S64, DType, real_part

MONOIDS = {name: name for name in ("add", "multiply", "maximum", "minimum")} | {
    f"{family}_{name}": name for family in ("logical", "bitwise") for name in ("and", "or", "xor")
}
_REORDERABLE = {*MONOIDS, "fmax", "fmin", "logaddexp", "logaddexp2", "hypot", "gcd"}
MAX_UNROLLED = 1024
_UNSET: Any = np._NoValue


def _reduce(monoid: str, x: Node, axes: tuple[int, ...], keepdims: bool, dtype: DType) -> Node:
    """Narrow floats are summed in f32, where NumPy's own bf16 sum would stall at 256."""
    x = build.cast(x, working_type(x.dtype)) if monoid in ("add", "multiply") else x
    total = build.cast(build.reduce_with(monoid, x, axes), dtype)
    return build.reshape(total, collapsed(x.shape, axes)) if keepdims else total


def _kept_order(x: Traced, axes: tuple[int, ...], shape: tuple[int, ...]) -> strided.Order | None:
    if x.order is None or len(shape) < 2:
        return None
    strides = [stride for dim, stride in enumerate(x.layout.strides) if dim not in axes or len(shape) == x.ndim]
    return strided.memory_order(shape, strides)


def reduced(function: Callable[..., Node], setting: Any, x: Traced, axes: tuple[int, ...], keepdims: bool) -> Any:
    """Record `function(setting, x, axes)`, which reduces over `axes`."""
    node = emit(function, setting, x.node, axes)
    node = emit(build.reshape, node, collapsed(x.shape, axes)) if keepdims else node
    return traced(node, _kept_order(x, axes, node.shape))


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return () if not rank and axis in (0, -1) else axes_of(axis, rank)


def _mask(where: Any, x: Any) -> Any:
    mask = mask_of(where)
    if common_shape(mask, x) != x.shape:
        raise blame.shape_error(f"where= must be a mask for {blame.describe(x)}, not {blame.describe(mask)}")
    return mask


def _steps(ufunc: np.ufunc, rows: Any) -> list[Any]:
    """Running results of a ufunc that cannot be reordered."""
    if len(rows) > MAX_UNROLLED:
        raise blame.unsupported(f"reducing more than {MAX_UNROLLED} elements with {ufunc.__name__}")
    found = list(rows[:1])
    for row in rows[1:]:
        found.append(ufunc(found[-1], row))
    return found


def _reduce_otherwise(ufunc: np.ufunc, x: Any, axes: tuple[int, ...]) -> Any:
    """With `keepdims`, for the ufuncs that HLO cannot reduce with directly."""
    name = ufunc.__name__
    if name in ("fmax", "fmin") and x.dtype not in COMPLEX:
        plain = np.maximum if name == "fmax" else np.minimum
        if x.dtype not in INEXACT:
            return plain.reduce(x, axes, keepdims=True)
        found = plain.reduce(np.where(x != x, build.identity(plain.__name__, x.dtype)[()], x), axes, keepdims=True)
        return np.where(np.all(x != x, axes, keepdims=True), np.nan, found)
    if name == "logaddexp":
        peak = np.max(x, axes, keepdims=True, initial=-np.inf)
        peak = np.where(np.isfinite(peak), peak, 0)
        return np.log(np.sum(np.exp(x - peak), axes, keepdims=True)) + peak
    if ufunc.identity is not None:  # NumPy starts from it, which makes `hypot` and `gcd` of one element positive
        x = ufunc(x, cast(ufunc.identity, x.dtype))
    for axis in axes:
        x = np.expand_dims(_steps(ufunc, np.moveaxis(x, axis, 0))[-1], axis)
    return x


@implements("reduce")
def reduce(
    ufunc: np.ufunc,
    x: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = _UNSET,
    where: Any = True,
) -> Any:
    x, name = lift(x), ufunc.__name__
    out = out[0] if type(out) is tuple else out
    axes, keepdims = _axes(axis, x.ndim), keepdims is not _UNSET and bool(keepdims)
    if dtype is None and out is not None and name in ("add", "multiply"):
        dtype = np.result_type(x.dtype, out.dtype)
    dtype = result_dtype(ufunc.reduce, x.dtype, dtype=dtype)
    needs_order = len(axes) > 1 and name not in _REORDERABLE
    if initial is None or (x.is_scalar and out is not None) or np.ndim(initial) or needs_order:
        raise blame.unsupported(f"this form of {name}.reduce")
    has_initial = initial is not _UNSET
    if ufunc.identity is None and not has_initial and (where is not True or any(not x.shape[dim] for dim in axes)):
        what = "a masked" if where is not True else "an empty"
        raise blame.shape_error(f"{name} has no value for {what} axis of {blame.describe(x)}", "Give it initial=.")
    values = cast(x, dtype)
    if name in MONOIDS and not (dtype in COMPLEX and ufunc.identity is None):
        if where is not True:
            values = np.where(_mask(where, x), values, build.identity(MONOIDS[name], dtype)[()])
        node = emit(_reduce, MONOIDS[name], values.node, axes, keepdims, dtype)
    elif (where is not True or has_initial) and name not in ("fmax", "fmin", "logaddexp"):
        raise blame.unsupported(f"{name}.reduce with where= or initial=")
    else:
        if where is not True:
            neutral = initial if ufunc.identity is None else ufunc.identity
            values = np.where(_mask(where, x), values, cast(neutral, dtype))
        kept = cast(_reduce_otherwise(ufunc, values, axes), dtype)
        node = (kept if keepdims else np.squeeze(kept, axes)).node
    result = traced(node, _kept_order(x, axes, node.shape))
    return into(out, ufunc(cast(initial, dtype), result) if has_initial else result)


def _scan(monoid: str, x: Node, axis: int) -> Node:
    if not x.size:
        return x
    values = build.cast(x, working_type(x.dtype))
    start = ops.constant(value=build.identity(monoid, values.dtype))
    combiner = build.combiner(monoid, values.dtype)
    return build.cast(ops.scan(values, start, dim=axis, reverse=False, combiner=combiner, ordered=True), x.dtype)


@implements("accumulate")
def accumulate(ufunc: np.ufunc, x: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    x = lift(x)
    x = cast(x, result_dtype(ufunc.accumulate, x.dtype, dtype=dtype))
    axis, out = normalize_axis_index(axis, x.ndim), out[0] if type(out) is tuple else out
    if ufunc.__name__ in MONOIDS and not (x.dtype in COMPLEX and ufunc.identity is None):
        return into(out, in_memory_order(record(_scan, MONOIDS[ufunc.__name__], x, axis), x.order))
    return into(out, in_memory_order(np.stack(_steps(ufunc, np.moveaxis(x, axis, 0)), axis), x.order))


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, *more: Any, **options: Any) -> Any:
    return reduce(ufunc, a, axis, *more, **options)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, *more: Any, **options: Any) -> Any:
    return reduce(ufunc, a, axis, PRED if ufunc.__name__.startswith("logical") else None, out, *more, **options)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    x = a.ravel() if axis is None or not a.ndim else a
    return accumulate(ufunc, x, axis_of(axis, x.ndim), dtype, out)


def _cumulative(ufunc: np.ufunc, x: Any, *, include_initial: bool = False, out: Any = None, **options: Any) -> Any:
    if x.ndim > 1 and options.get("axis") is None:
        raise blame.argument_error(f"a running total of {blame.describe(x)} needs an axis")
    found = _running(ufunc, x, **options)
    if include_initial:
        axis = axis_of(options.get("axis"), found.ndim)
        found = np.pad(found, [(int(dim == axis), 0) for dim in range(found.ndim)], constant_values=ufunc.identity)
    return into(out, found)


def _without_nan(function: Callable[..., Any], fill: int, a: Any, *more: Any, **options: Any) -> Any:
    return function(np.where(a != a, fill, a) if a.dtype in INEXACT else a, *more, **options)


def _count(x: Any, axes: tuple[int, ...], keepdims: Any, where: Any) -> Any:
    if where is True:
        return math.prod(x.shape[dim] for dim in axes)
    return np.sum(np.broadcast_to(_mask(where, x), x.shape), axes, keepdims=keepdims)


def _divided(total: Any, count: Any, dtype: DType) -> Any:
    count = cast(count, real_part(total.dtype)) if type(count) is Traced else count
    return cast(total / count, dtype)


def _inexact_dtype(function: Callable[..., Any], a: Any, dtype: Any) -> DType:
    if dtype is not None and (np.dtype(dtype) not in INEXACT or (np.dtype(dtype) in COMPLEX) != (a.dtype in COMPLEX)):
        raise blame.unsupported(f"averaging {blame.describe(a)} as {np.dtype(dtype)}")
    return result_dtype(function, a.dtype, dtype=dtype)


@implements(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    a = unknown(a)
    axes, dtype = axes_of(axis, a.ndim), _inexact_dtype(np.mean, a, dtype)
    total = reduce(np.add, a, axes, working_type(dtype), keepdims=keepdims, where=where)
    return into(out, _divided(total, _count(a, axes, keepdims, where), dtype))


def _spread(
    root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = _UNSET,
    undefined: Any = 0,
) -> Any:
    """The variance or its root. `undefined` is what a count of no degrees of freedom becomes."""
    a = unknown(a)
    axes, result = axes_of(axis, a.ndim), _inexact_dtype(np.var, a, dtype)
    x = cast(a, np.result_type(working_type(a.dtype), working_type(result)))
    if mean is not None and a.dtype not in INEXACT:
        raise blame.unsupported(f"a variance of {blame.describe(a)} with mean=")
    centred = x - (_mean(x, axes, keepdims=True, where=where) if mean is None else mean)
    if (centred.dtype, centred.shape) != (x.dtype, x.shape) or (correction is not _UNSET and ddof != 0):
        raise blame.unsupported("a variance with this mean= or correction=")
    total = reduce(np.add, pointwise(squared_magnitude, (), [centred], [x.dtype]), axes, keepdims=keepdims, where=where)
    freedom: Any = _count(x, axes, keepdims, where) - (ddof if correction is _UNSET else correction)
    freedom = max(freedom, 0) if where is True else np.where(freedom > 0, freedom, undefined)
    variance = _divided(total, freedom, working_type(result))
    return into(out, cast(np.sqrt(variance) if root else variance, result))


def _skipping_nan(function: Callable[..., Any], a: Any, *more: Any, where: Any = True, **options: Any) -> Any:
    if a.dtype in INEXACT:
        where = (a == a) if where is True else (a == a) & _mask(where, a)
    return function(a, *more, where=where, **options)


def _position(ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    if a.is_scalar and out is not None:
        raise blame.unsupported("reducing a scalar with out=")
    x, dim = (a.ravel(), axis_of(axis, 1)) if axis is None or not a.ndim else (a, axis_of(axis, a.ndim))
    found = reduced(position_of, reduce(ufunc, x, dim).node, x, (dim,), keepdims is not _UNSET and keepdims)
    return into(out, found.reshape((1,) * a.ndim)[()] if keepdims and x is not a else found)


def _position_past_nan(ufunc: np.ufunc, a: Any, axis: Any = None, *more: Any, **options: Any) -> Any:
    if a.dtype in INEXACT:
        nothing = np.any(np.all(a != a, axis))
        fail_if(nothing, ShapeError, "a slice holds nothing but NaN")
        a = np.where(a != a, -np.inf if ufunc is np.maximum else np.inf, a)
    return _position(ufunc, a, axis, *more, **options)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(np.add, cast(a, PRED), axis, S64, keepdims=keepdims)


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return into(out, reduce(np.maximum, a, axis, keepdims=keepdims) - reduce(np.minimum, a, axis, keepdims=keepdims))


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False) -> Any:
    a = unknown(a)
    axes = axes_of(axis, a.ndim)
    if weights is None:
        mean = _mean(a, axes, keepdims=keepdims)
        scale = cast(_count(a, axes, keepdims, True), mean.dtype)
    else:
        weights = unknown(weights)
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple(a.shape[dim] for dim in axes):
                raise blame.shape_error(f"{blame.describe(weights)} cannot weigh {blame.describe(a)} along {axis}")
            shape = [size if dim in axes else 1 for dim, size in enumerate(a.shape)]
            weights = weights.transpose(np.argsort(axes)).reshape(shape)
        dtype = np.result_type(a.dtype, weights.dtype, *([] if a.dtype in INEXACT else [F64]))
        scale = reduce(np.add, weights, axes, dtype, keepdims=keepdims)
        fail_if(np.any(scale == 0), blame.DivisionError, "the weights sum to zero")
        mean = reduce(np.add, np.multiply(a, weights, dtype=dtype), axes, keepdims=keepdims) / scale
    return (mean, np.full_like(mean, scale)[()]) if returned else mean


_BY_NAME: dict[str, Callable[..., Any]] = {
    "sum": partial(_total, np.add),
    "prod": partial(_total, np.multiply),
    "max amax": partial(_extreme, np.maximum),
    "min amin": partial(_extreme, np.minimum),
    "any": partial(_extreme, np.logical_or),
    "all": partial(_extreme, np.logical_and),
    "nanmax": partial(_extreme, np.fmax),
    "nanmin": partial(_extreme, np.fmin),
    "cumsum": partial(_running, np.add),
    "cumprod": partial(_running, np.multiply),
    "cumulative_sum": partial(_cumulative, np.add),
    "cumulative_prod": partial(_cumulative, np.multiply),
    "var": partial(_spread, False),
    "std": partial(_spread, True),
    "argmax": partial(_position, np.maximum),
    "argmin": partial(_position, np.minimum),
    "nanargmax": partial(_position_past_nan, np.maximum),
    "nanargmin": partial(_position_past_nan, np.minimum),
    "nansum": partial(_without_nan, np.sum, 0),
    "nanprod": partial(_without_nan, np.prod, 1),
    "nancumsum": partial(_without_nan, np.cumsum, 0),
    "nancumprod": partial(_without_nan, np.cumprod, 1),
    "nanmean": partial(_skipping_nan, _mean),
    "nanvar": partial(_skipping_nan, partial(_spread, False, undefined=np.nan)),
    "nanstd": partial(_skipping_nan, partial(_spread, True, undefined=np.nan)),
}
for _names, _implementation in _BY_NAME.items():
    implements(*(getattr(np, name) for name in _names.split() if hasattr(np, name)))(_implementation)
