"""Elementwise functions that are not ufuncs, norms and statistics."""

import operator
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from dotfuse.arrays.elementwise import working_type
from dotfuse.arrays.statistics import norm
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Traced
from dotfuse.frontends.numpy.library.forms import axes_of, check_cast, implements
from dotfuse.frontends.numpy.library.functions.reductions import reduced
from dotfuse.frontends.numpy.library.nodes import fail_if, hlo, pointwise
from dotfuse.frontends.numpy.library.operands import cast, kind_of, mask_of, operand, result_dtype, unknown
from dotfuse.frontends.numpy.library.results import as_ndarray, assign, into, writable
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.ir import ops
from dotfuse.ir.types import COMPLEX, F32, F64, INEXACT, INTEGERS, PRED, S64, real_part

_UNSET: Any = object()


@implements(np.where, numbers=True)
def _where(condition: Any, x: Any = _UNSET, y: Any = _UNSET) -> Any:
    if x is _UNSET:
        return np.nonzero(condition)
    if y is _UNSET:
        raise blame.argument_error("where needs both choices, or neither")
    operands = [operand(condition), operand(x), operand(y)]
    dtype = result_dtype(np.where, PRED, kind_of(operands[1]), kind_of(operands[2]))
    if dtype in INTEGERS:  # unlike a ufunc, `where` lets a Python integer wrap
        operands[1:] = [
            unknown(v) if type(v) is Number else np.array(v).astype(dtype).item() if type(v) is int else v
            for v in operands[1:]
        ]
    return as_ndarray(pointwise(ops.select, (), operands, (PRED, dtype, dtype)))


@implements(np.select, numbers=True)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if not len(condlist):
        raise blame.argument_error("select needs a condition")
    choices = [operand(choice) for choice in (*choicelist, default)]
    dtype = result_dtype(np.result_type, *map(kind_of, choices))
    found = cast(choices.pop(), dtype)
    for condition, choice in zip(reversed(list(condlist)), reversed(choices), strict=True):
        found = _where(mask_of(condition), cast(choice, dtype), found)
    return found


@implements(np.clip, numbers=True)
def _clip(a: Any, a_min: Any = _UNSET, a_max: Any = _UNSET, out: Any = None, **options: Any) -> Any:
    if a_min is _UNSET and a_max is _UNSET:
        a_min, a_max = options.pop("min", None), options.pop("max", None)
    if options or a_min is _UNSET or a_max is _UNSET:
        raise blame.unsupported("numpy.clip with these options")
    x = unknown(a)
    bounds: dict[Any, Any] = {np.maximum: a_min, np.minimum: a_max}
    if x.dtype in INTEGERS and x.dtype != S64:  # a Python integer beyond the type's range is no bound at all
        limits = np.iinfo(x.dtype)
        for ufunc, is_beyond, limit in ((np.maximum, operator.lt, limits.min), (np.minimum, operator.gt, limits.max)):
            if bounds[ufunc].__class__ is int and is_beyond(bounds[ufunc], limit):
                bounds[ufunc] = None
    steps = {ufunc: operand(bound) for ufunc, bound in bounds.items() if bound is not None}
    if len(steps) == 2:
        x = cast(x, result_dtype(np.clip, x.dtype, *map(kind_of, steps.values())))
    for ufunc, bound in steps.items():
        x = ufunc(x, bound)
    return np.positive(x, out=out) if x.dtype != PRED or not steps else into(out, x.copy())


@implements(np.copyto, numbers=True)
def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    src, dst = operand(src), writable(dst)
    if type(src) is not Traced and casting in ("no", "equiv"):
        raise blame.unsupported(f"copying a Python number with casting={casting!r}")
    check_cast(
        src.dtype if type(src) is Traced else result_dtype(np.result_type, dst.dtype, kind_of(src)), dst.dtype, casting
    )
    assign(dst, src, where)


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    if out is not None and not a.ndim:
        raise blame.unsupported("rounding a scalar with out=")
    if a.dtype in COMPLEX:
        return into(out, hlo("complex", _round(a.real, decimals), _round(a.imag, decimals)))
    if decimals >= 0 and a.dtype in INTEGERS:
        return into(out, a.copy()[()])
    scale = 10.0 ** abs(decimals)
    found = np.rint(a) if not decimals else np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return into(out, cast(found, result_dtype(np.round, a.dtype, decimals=decimals)))


@implements(np.nan_to_num, numbers=True)
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if any(map(np.ndim, (nan, posinf, neginf))) or nan is None or (not copy and not x.ndim):
        raise blame.unsupported("this form of numpy.nan_to_num")

    def finite(part: Any) -> Any:
        if part.dtype in COMPLEX:
            return hlo("complex", finite(part.real), finite(part.imag))
        largest = ml_dtypes.finfo(part.dtype).max
        fills = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
        part_nan, high, low = (cast(fill, part.dtype) for fill in fills)
        return np.where(part != part, part_nan, np.where(part == np.inf, high, np.where(part == -np.inf, low, part)))

    found = finite(x) if x.dtype in INEXACT else x.copy()
    return found[()] if copy else into(x, found)


@implements(np.isclose, numbers=True)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b, rtol, atol = map(operand, (a, b, rtol, atol))
    if type(b) is Traced:
        b = cast(b, result_dtype(np.result_type, b.dtype, float))
    elif b.__class__ is int:  # a difference of integers may wrap
        b = b * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    y = np.pi * x
    return np.where(y == 0, 1, np.sin(y) / y)[()]


@implements(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag if z.dtype in COMPLEX else 0, z.real)
    return angle * (180 / np.pi) if deg else angle


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = unknown(x)
    total = np.zeros_like(x)
    for coefficient in unknown(p):
        total = total * x + coefficient
    return total


implements(np.isposinf)(lambda x: np.isinf(x) & ~np.signbit(x))
implements(np.isneginf)(lambda x: np.isinf(x) & np.signbit(x))
implements(np.iscomplex)(lambda x: x.imag != 0)
implements(np.isreal)(lambda x: x.imag == 0)
implements(np.fix)(np.trunc)


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(order, str):
        raise blame.argument_error(f"{order!r} is not an order for the norm of a vector")
    if not x.size and order in (np.inf, -np.inf):
        return np.max(abs(x), axes, keepdims=True, initial=0) if order > 0 else np.min(abs(x), axes, keepdims=True)
    return reduced(norm, 2 if order is None else float(order), x, axes, keepdims=True)


def _matrix_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, axes)
    if order not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise blame.argument_error(f"{order!r} is not an order for the norm of a matrix")
    extreme: Any = np.sum if order == "nuc" else np.max if order > 0 else np.min
    if order in ("nuc", 2, -2):
        return np.expand_dims(extreme(np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1))), -1), axes)
    summed, other = axes if abs(order) == 1 else axes[::-1]
    return extreme(np.sum(abs(x), summed, keepdims=True), other, keepdims=True)


def _any_norm(function: Any, x: Any, order: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    dtype = x.dtype if np.issubdtype(x.dtype, np.inexact) else F64
    found = cast(function(cast(x, working_type(dtype)), order, axes), real_part(dtype))
    return (found if keepdims else found.squeeze(axes))[()]


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise blame.shape_error(f"a norm is over one axis or two, not {len(axes)} of {blame.describe(x)}")
    return _any_norm(_matrix_norm if len(axes) == 2 else _vector_norm, x, ord, axes, keepdims)


@implements(np.linalg.vector_norm)
def _norm_of_vectors(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _any_norm(_vector_norm, x, ord, axes_of(axis, x.ndim), keepdims)


implements(np.linalg.matrix_norm)(lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims))


@implements(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, *, dtype: Any = None) -> Any:
    parts = [unknown(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise blame.shape_error(f"cov needs vectors or matrices, not {blame.describe(*parts)}")
    if not all(part.size for part in parts) or not (ddof is None or type(ddof) is int):
        raise blame.unsupported("numpy.cov of nothing, or with this ddof=")
    dtype = np.result_type(*parts, F64) if dtype is None else dtype
    x = np.concatenate([np.atleast_2d(part if rowvar else part.T) for part in parts], dtype=dtype)
    x = x - x.mean(1, keepdims=True)
    return np.squeeze(x @ x.T.conj() / max(x.shape[1] - (int(not bias) if ddof is None else ddof), 0))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviation = np.sqrt(np.diag(c).real)
    c = c / deviation[:, None] / deviation
    return c if c.dtype in COMPLEX else np.clip(c, -1, 1)


def _shifted(x: Any, axis: Any, guarded: bool) -> tuple[Any, Any]:
    x = unknown(x)
    if x.dtype not in (F32, F64) or not x.size or not x.ndim:
        raise blame.unsupported(f"a softmax of {blame.describe(x)}")
    largest = np.max(x, axis, keepdims=True)
    largest = np.where(np.isfinite(largest), largest, 0) if guarded else largest
    return x - largest, largest


@implements("softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(_shifted(x, axis, guarded=False)[0])
    return powers / np.sum(powers, axis, keepdims=True)


@implements("log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = _shifted(x, axis, guarded=True)[0]
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@implements("logsumexp")
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """The largest terms are counted apart, so that small ones beside them are not lost."""
    weights = 1 if b is None else operand(b)
    shifted, largest = _shifted(
        a if b is None else np.where(weights == 0, -np.inf, a + weights * 0), axis, guarded=True
    )
    count = np.sum(np.where(shifted == 0, weights, np.zeros_like(shifted)), axis, keepdims=True)
    rest = np.sum(np.where(shifted == 0, 0, weights * np.exp(shifted)), axis, keepdims=True)
    total = largest + np.where(count > 0, np.log(count) + np.log1p(rest / count), np.log(count + rest))
    if b is not None:  # SciPy then tries another way
        fail_if(~np.all(np.isfinite(total)), blame.ArgumentError, "a weighted logsumexp is not finite")
    return (total if keepdims else np.squeeze(total, axis))[()]
