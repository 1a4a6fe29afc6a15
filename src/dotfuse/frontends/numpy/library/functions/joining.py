"""Functions that build an array out of pieces of others."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dotfuse.arrays.shapes import repeated, replaced, stack, tiled
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import holds_unknown, traced
from dotfuse.frontends.numpy.library.forms import axes_of, axis_of, check_cast, checked_dtype, frozen, implements
from dotfuse.frontends.numpy.library.nodes import positions, record
from dotfuse.frontends.numpy.library.operands import WEAK, cast, lift, node_as, unknown
from dotfuse.frontends.numpy.library.results import as_ndarray, fortran_if, in_memory_order, into
from dotfuse.frontends.numpy.trace import emit
from dotfuse.ir import ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import INEXACT, PRED


def _joined(axis: int, new_axis: bool, *parts: Node) -> Node:
    if new_axis:
        if other := next((part for part in parts if part.shape != parts[0].shape), None):
            raise blame.shape_error(f"cannot stack {blame.describe(parts[0], other)}: their shapes differ")
        return stack(parts, axis)
    return ops.concatenate(*parts, dim=axis) if len(parts) > 1 else parts[0]


def _join(
    new_axis: bool, arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if (out is not None and dtype is not None) or (new_axis and axis is None):
        raise blame.unsupported("joining arrays with these options")
    if axis is None and any(x.__class__ in WEAK for x in arrays):
        raise blame.unsupported("joining Python numbers")
    dtype = dtype if out is None else out.dtype
    parts = [lift(x) if axis is not None else unknown(x).ravel() for x in arrays]
    dtypes = {x.dtype for x in parts}
    dtype = np.result_type(*dtypes) if dtype is None else checked_dtype(dtype)
    for source in dtypes:
        check_cast(source, dtype, casting)
    axis = axis_of(axis, parts[0].ndim + new_axis)
    node = emit(_joined, axis, new_axis, *(node_as(x, dtype) for x in parts))
    orders = {x.order for x in parts}
    order = orders.pop() if len(orders) == 1 else None
    if order and new_axis:
        order = (*(dim + (dim >= axis) for dim in order[:axis]), axis, *(dim + (dim >= axis) for dim in order[axis:]))
    return into(out, traced(node, order))


implements(np.concatenate)(partial(_join, False))
implements(np.stack)(partial(_join, True))


@implements(np.hstack)
def _hstack(tup: Sequence[Any], **options: Any) -> Any:
    parts = [np.atleast_1d(unknown(x)) for x in tup]
    return _join(False, parts, int(parts[0].ndim > 1), **options)


@implements(np.vstack)
def _vstack(tup: Sequence[Any], **options: Any) -> Any:
    return _join(False, [np.atleast_2d(unknown(x)) for x in tup], 0, **options)


@implements(np.dstack)
def _dstack(tup: Sequence[Any]) -> Any:
    return _join(False, [np.atleast_3d(unknown(x)) for x in tup], 2)


@implements(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Any:
    return _join(False, [x.reshape(-1, 1) if x.ndim < 2 else x for x in map(unknown, tup)], 1)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _join(False, [lift(arr), lift(values)], axis)


@implements(np.block)
def _block(arrays: Any) -> Any:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if type(part) is list else 0

    def rank(part: Any) -> int:
        return max(map(rank, part)) if type(part) is list else np.ndim(part)

    def assemble(part: Any, level: int, ndim: int) -> Any:
        if (type(part) is list) != (level > 0) or type(part) is tuple:
            raise blame.shape_error("the lists given to block are not all of one depth")
        if level:
            return _join(False, [assemble(piece, level - 1, ndim) for piece in part], -level)
        return unknown(part).reshape((1,) * (ndim - np.ndim(part)) + np.shape(part))

    return assemble(arrays, depth(arrays), max(depth(arrays), rank(arrays))).copy()


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    kept = np.delete(np.arange(np.size(arr, axis)), obj)
    if axis is None:
        return np.take(arr, kept)
    if isinstance(obj, slice) or np.size(obj) == 1:
        return fortran_if(np.take(arr, kept, axis), unknown(arr))
    return _along(unknown(arr), normalize_axis_index(axis, np.ndim(arr)), kept)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise blame.shape_error("the condition of compress must be a vector")
    return np.take(a, np.flatnonzero(condition), axis, out)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr = unknown(arr).ravel() if axis is None else unknown(arr)
    axis = axis_of(axis, arr.ndim)
    values = cast(values, arr.dtype)
    values = values.reshape((1,) * (arr.ndim - values.ndim) + values.shape)
    values = np.moveaxis(values, 0, axis) if isinstance(obj, int | np.integer) else values
    size = arr.shape[axis]
    count = np.size(obj) if np.size(obj) != 1 else values.shape[axis]
    values = np.broadcast_to(values, replaced(arr.shape, axis, count))
    sources = np.insert(np.arange(size), obj, size + np.arange(count))
    return fortran_if(np.take(_join(False, [arr, values], axis), sources, axis), arr)


def _along(x: Any, axis: int, part: Any) -> Any:
    return x[(slice(None),) * axis + (part,)]


def _pad_constant(x: Node, fill: Node, axis: int, low: int, high: int) -> Node:
    return ops.pad(x, fill, padding=[(low, high, 0) if dim == axis else (0, 0, 0) for dim in range(x.rank)])


_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _pad_axis(x: Any, axis: int, low: int, high: int, mode: str, fills: Any) -> Any:
    size = x.shape[axis]
    if mode in ("constant", "empty"):
        before, after = (cast(fill, x.dtype) for fill in fills)
        if before.node is after.node:
            return record(_pad_constant, x, before, axis, low, high)
        return record(_pad_constant, record(_pad_constant, x, before, axis, low, 0), after, axis, 0, high)
    if not size:
        raise blame.shape_error(f"the empty axis {axis} can be padded only with a constant")
    if mode in _STATISTICS:
        edge = _STATISTICS[mode](x, axis, keepdims=True)
        edge = cast(edge if x.dtype in INEXACT or edge.dtype == x.dtype else np.rint(edge), x.dtype)
        return _join(False, [np.repeat(edge, low, axis), x, np.repeat(edge, high, axis)], axis)
    sources = np.pad(np.arange(size), (low, high), mode)  # type: ignore[call-overload]
    return _join(False, [np.take(x, sources[:low], axis), x, np.take(x, sources[low + size :], axis)], axis)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    constant_values = options.pop("constant_values", 0) if mode == "constant" else 0
    if options or mode not in ("constant", "empty", "edge", "wrap", "reflect", "symmetric", *_STATISTICS):
        raise blame.unsupported(f"numpy.pad with {' and '.join(options) or mode}")
    x = as_ndarray(unknown(array).copy())
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = np.broadcast_to(np.asarray(pad_width), (x.ndim, 2))
    if widths.dtype.kind != "i" or (widths < 0).any():
        raise blame.argument_error(f"pad widths must be integers that are not negative, not {pad_width}")
    fills = np.broadcast_to(lift(constant_values) if holds_unknown([constant_values]) else constant_values, (x.ndim, 2))
    for axis, (low, high) in enumerate(widths.tolist()):
        if low or high:
            x = _pad_axis(x, axis, low, high, mode, fills[axis])
    return fortran_if(x, unknown(array))


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(unknown(a).ravel(), shift, 0).reshape(np.shape(a))
    x = unknown(a).copy("K")
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    shifts = list(shift) if np.ndim(shift) else [shift]
    for dim, amount in zip(
        axes * (len(shifts) if len(axes) == 1 else 1), shifts * (len(axes) if len(shifts) == 1 else 1), strict=True
    ):
        size = x.shape[dim]
        if holds_unknown([amount]):
            x = np.take(x, positions(size) - amount, dim, mode="wrap")
        elif size and (cut := -operator.index(amount) % size):
            x = _join(False, [_along(x, dim, slice(cut, None)), _along(x, dim, slice(cut))], dim)
    return in_memory_order(x, unknown(a).order)


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    return record(tiled, lift(A), tuple(np.atleast_1d(reps).tolist()))


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x = a.ravel() if axis is None or not a.ndim else a
    axis = axis_of(axis, x.ndim)
    if np.ndim(repeats):
        return np.take(x, np.repeat(np.arange(x.shape[axis]), repeats), axis)
    if operator.index(repeats) < 0:
        raise blame.shape_error(f"cannot repeat an element {repeats} times")
    return record(repeated, x, replaced(x.shape, axis, x.shape[axis] * operator.index(repeats)))


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    size = math.prod(np.atleast_1d(new_shape).tolist())
    if not a.size or np.min(new_shape, initial=0) < 0:
        return np.zeros_like(a, shape=new_shape)
    return _tile(a.ravel(), -(-size // a.size))[:size].reshape(new_shape)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    if not copy:
        raise blame.unsupported("numpy.meshgrid with copy=False")
    dims = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [
        unknown(x).reshape([-1 if d == dim else 1 for d in range(len(xi))]) for x, dim in zip(xi, dims, strict=True)
    ]
    return tuple(grid.copy() for grid in (grids if sparse else np.broadcast_arrays(*grids)))


def _triangle(keeps: np.ufunc, m: Any, k: int = 0) -> Any:
    rows, columns = m.shape[-2:] if m.ndim > 1 else m.shape * 2
    return np.where(keeps(positions(columns, 1, 2) - positions(rows, 0, 2), k), m, cast(0, m.dtype))


implements(np.tril)(partial(_triangle, np.less_equal))
implements(np.triu)(partial(_triangle, np.greater_equal))


@implements(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise blame.shape_error(f"diag needs a vector or a matrix, not {blame.describe(v)}")
    size = v.size + abs(k)
    columns = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(positions(size, 1, 2) - positions(size, 0, 2) == k, columns, cast(0, v.dtype))


implements(np.diagflat)(lambda v, k=0: _diag(v.ravel(), k))


@implements(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype, out)


implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = np._NoValue, append: Any = np._NoValue) -> Any:
    if n < 0:
        raise blame.argument_error(f"the order of diff cannot be {n}")
    x = unknown(a)
    axis = normalize_axis_index(axis, x.ndim)
    edge = replaced(x.shape, axis, 1)
    parts = [unknown(part) for part in (prepend, x, append) if part is not np._NoValue]
    if n and len(parts) > 1:
        x = _join(False, [part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = _along(x, axis, slice(1, None)), _along(x, axis, slice(-1))
        x = later != earlier if x.dtype == PRED else later - earlier
    return x


@implements(np.gradient)
def _gradient(f: Any, *spacing: Any, axis: Any = None, edge_order: int = 1) -> Any:
    if edge_order != 1 or any(map(np.ndim, spacing)) or f.dtype == PRED:
        raise blame.unsupported("numpy.gradient of booleans, or with coordinates or edge_order=2")
    dtype = f.dtype if np.issubdtype(f.dtype, np.inexact) else np.dtype(float)
    x = f if f.dtype in INEXACT else cast(f, dtype)
    axes, found = axes_of(frozen(axis), x.ndim), []
    for dim, step in zip(axes, spacing if len(spacing) > 1 else (spacing or (1.0,)) * len(axes), strict=True):
        rows = np.moveaxis(x, dim, 0)
        if len(rows) < 2:
            raise blame.shape_error(f"{blame.describe(f)} is too short along axis {dim} for a gradient")
        parts = [(rows[1:2] - rows[:1]) / step, (rows[2:] - rows[:-2]) / (2.0 * step), (rows[-1:] - rows[-2:-1]) / step]
        joined = _join(False, [np.moveaxis(part, 0, dim) for part in parts], dim, dtype=dtype)
        found.append(in_memory_order(joined, x.order))
    return found[0] if len(found) == 1 else tuple(found)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    if np.ndim(dx) or (x is not None and np.ndim(x) not in (1, np.ndim(y))):
        raise blame.unsupported("numpy.trapezoid with spacings of this shape")
    y = np.moveaxis(unknown(y), operator.index(axis), -1)
    if x is not None:
        dx = np.diff(unknown(x) if np.ndim(x) == 1 else np.moveaxis(unknown(x), axis, -1))
    return np.sum(dx * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
