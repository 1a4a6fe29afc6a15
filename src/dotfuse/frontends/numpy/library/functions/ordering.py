"""Sorting, and what rests on it. NaN sorts last."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dotfuse.arrays.indexing import take
from dotfuse.arrays.ordering import bisect, precedes, sorted_by_first
from dotfuse.arrays.shapes import collapsed
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import holds_unknown
from dotfuse.frontends.numpy.library.forms import axes_of, axis_of, frozen, implements
from dotfuse.frontends.numpy.library.nodes import fail_if, positions, record
from dotfuse.frontends.numpy.library.operands import cast, unknown
from dotfuse.frontends.numpy.library.results import in_memory_order, into
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX, F64, INEXACT, S64, Shape


def _real_keys(key: Any, descending: bool) -> list[Any]:
    """After the other complex numbers come those whose imaginary part is NaN, and then those whose real part is."""
    if key.dtype not in COMPLEX:
        return [key]
    rank = np.isnan(key.real) * 2 + np.isnan(key.imag)
    return [key.imag, key.real, -rank if descending else rank]


@implements(np.lexsort)
def _lexsort(keys: Any, axis: int = -1, descending: bool = False) -> Any:
    keys = list(map(unknown, keys))
    axis, shape = normalize_axis_index(axis, keys[0].ndim), keys[0].shape
    if any(key.shape != shape for key in keys):
        raise blame.shape_error(f"the keys {blame.describe(*keys)} differ in shape")
    order = np.broadcast_to(positions(shape[axis], axis, len(shape)), shape)
    for number, key in enumerate(part for whole in keys for part in _real_keys(whole, descending)):
        arranged = np.take_along_axis(key, order, axis) if number else key
        order = record(sorted_by_first, axis, descending, arranged, order)[1]
    return order


def _check_method(kind: Any, order: Any, *flags: Any) -> None:
    """Every kind of sort is given the stable one."""
    is_known = kind in ("quicksort", "mergesort", "heapsort", "stable") and all(flag is None for flag in flags)
    if order is not None or not (kind is None or is_known):
        raise blame.unsupported("a sort with this kind= or order=")


@implements(np.argsort)
def _argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: Any = None
) -> Any:
    _check_method(kind, order, stable, descending)
    return _lexsort([a.ravel() if axis is None or not a.ndim else a], axis_of(axis, a.ndim or 1), bool(descending))


@implements(np.sort)
def _sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: Any = None
) -> Any:
    _check_method(kind, order, stable, descending)
    x, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    if x.dtype in COMPLEX:
        return in_memory_order(np.take_along_axis(x, _argsort(x, axis, descending=descending), axis), x.order)
    return in_memory_order(record(sorted_by_first, axis, bool(descending), x)[0], x.order)


def _partition(
    sorter: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = np._NoValue, order: Any = None, descending: Any = None
) -> Any:
    """A sorted array is partitioned at every position."""
    is_known = kind is np._NoValue or (kind == "introselect" and descending is None)
    if not is_known or np.ndim(kth) > 1 or not np.size(kth):
        raise blame.unsupported("a partition with this kind= or kth=")
    size = np.size(a, axis)
    if not all(-size <= k < size for k in np.ravel(kth).tolist()):
        raise blame.shape_error(f"kth={kth} is out of range for size {size}")
    return sorter(a, axis, order=order, descending=descending)


implements(np.partition)(partial(_partition, _sort))
implements(np.argpartition)(partial(_partition, _argsort))


def _at(table: Any, index: Any) -> Any:
    return record(take, table, (0,), 0, index)


def _place_among(table: Node, x: Node, side: str) -> Node:
    return bisect(table, x, lambda entry: precedes(entry, x) if side == "left" else ~precedes(x, entry))


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = unknown(a), unknown(v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise blame.argument_error(
            f"searchsorted needs a vector and 'left' or 'right', not {blame.describe(a)} and {side!r}"
        )
    dtype = np.result_type(a.dtype, v.dtype)
    if dtype in COMPLEX or (sorter is not None and (np.shape(sorter) != a.shape or unknown(sorter).dtype != S64)):
        raise blame.unsupported("a search of complex numbers, or with this sorter=")
    return record(_place_among, cast(a if sorter is None else a[sorter], dtype), cast(v, dtype), side)[()]


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = unknown(bins), "left" if right else "right"
    rising = _searchsorted(bins, x, side)
    if not bins.size:
        return rising
    is_rising, is_falling = np.all(bins[:-1] <= bins[1:]), np.all(bins[:-1] >= bins[1:])
    fail_if(~(is_rising | is_falling), blame.ShapeError, "the bins must rise or fall")
    return np.where(is_rising, rising, bins.size - _searchsorted(bins[::-1], x, side))[()]


@implements(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    if kind not in (None, "sort"):
        raise blame.unsupported(f"numpy.isin with kind={kind!r}")
    x, table = unknown(element), unknown(test_elements).ravel()
    if table.size <= 64:
        found = np.any(x[..., None] == table, -1)
    else:
        table = _sort(table)
        found = _at(table, _searchsorted(table, x)) == x
    return (found != bool(invert))[...]


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = unknown(x), unknown(xp), unknown(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise blame.shape_error(f"interp needs two vectors of one length, not {blame.describe(xp, fp)}")
    left, right = (unknown(fp[end] if value is None else value) for value, end in ((left, 0), (right, -1)))
    if xp.size == 1 or left.ndim or right.ndim or any(part.dtype in COMPLEX for part in (x, xp, fp, left, right)):
        raise blame.unsupported("numpy.interp of one point, or of complex numbers")
    x, xp, fp = cast(x, F64), cast(xp, F64), cast(fp, F64)
    fail_if(~np.all(xp[:-1] <= xp[1:]), blame.ShapeError, "the points of interp must rise")
    low = _searchsorted(xp, x, "right") - 1
    x0, x1, y0, y1 = (_at(table, index) for table in (xp, fp) for index in (low, low + 1))
    slope = (y1 - y0) / (x1 - x0)
    # Beside an infinity, the line can be followed from only one of its ends.
    forward, backward = slope * (x - x0) + y0, slope * (x - x1) + y1
    is_level = np.isnan(backward) & (y0 == y1) & (x == x)
    inside = np.where(x == x0, y0, np.where(np.isnan(forward), np.where(is_level, y0, backward), forward))
    return np.where(x < xp[0], left, np.where(x > xp[-1], right, inside))[()]


def _sorted_last(a: Any, axis: Any) -> tuple[Any, Shape]:
    """The reduced axes as one sorted last axis, and the result's shape with `keepdims`."""
    axes = axes_of(frozen(axis), a.ndim)
    if not a.size or a.dtype in COMPLEX:
        raise blame.unsupported(f"a quantile of {blame.describe(a)}")
    x = np.moveaxis(a, axes, range(-len(axes), 0))
    x = x.reshape(*x.shape[: a.ndim - len(axes)], math.prod(a.shape[dim] for dim in axes))
    return _sort(x), collapsed(a.shape, axes)


def _pick(x: Any, index: Any) -> Any:
    """From each sorted row, the element at a position that may differ from row to row."""
    rows = [positions(size, dim, x.ndim - 1) for dim, size in enumerate(x.shape[:-1])]
    return record(take, x, tuple(range(x.ndim)), 0, *rows, index) if holds_unknown([index]) else x[..., index][()]


def _usable(x: Any, skip_nan: bool) -> Any:
    return np.sum(x == x, -1) if skip_nan and x.dtype in INEXACT else x.shape[-1]


def _spoiled(x: Any, found: Any, skip_nan: bool) -> Any:
    return found if skip_nan or x.dtype not in INEXACT else np.where(np.isnan(x[..., -1]), x[..., -1], found)


def _median(
    skip_nan: bool, a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    x, kept = _sorted_last(a, axis)
    count = _usable(x, skip_nan)
    middle = [(count - 1) // 2] if isinstance(count, int) and count % 2 else [(count - 1) // 2, count // 2]
    found = _spoiled(x, np.mean(np.stack([_pick(x, index) for index in middle]), 0), skip_nan)
    return into(out, (found.reshape(kept) if keepdims else found)[()])


_POSITIONS: dict[str, Any] = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if method not in _POSITIONS or holds_unknown([q]):
        raise blame.unsupported(
            f"numpy.{function.__name__} with a traced q, or a method other than {', '.join(_POSITIONS)}"
        )
    dtype = function(np.ones(2, a.dtype), q, method=method).dtype
    skip_nan, whole = function.__name__.startswith("nan"), 100 if "percent" in function.__name__ else 1
    is_exact = method == "linear" and whole == 1 and np.asarray(q).dtype.kind in "biu"  # the least or the greatest
    interpolates = method in ("linear", "midpoint") and not is_exact
    x, kept = _sorted_last(a, axis)
    count, results = _usable(x, skip_nan), []
    for fraction in np.ravel(q).tolist():
        place = _POSITIONS[method]((count - 1) * (fraction / whole))
        below = np.floor(place).astype(S64)
        low = _pick(x, below)
        if interpolates:
            high, weight = _pick(x, np.minimum(below + 1, count - 1)), cast(place - np.floor(place), dtype)
            gap = cast(high - low, dtype)
            low = np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
        results.append(_spoiled(x, cast(low, dtype), skip_nan))
    return into(out, np.stack(results).reshape((*np.shape(q), *(kept if keepdims else x.shape[:-1])))[()])


implements(np.median)(partial(_median, False))
implements(np.nanmedian)(partial(_median, True))
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    implements(_function)(partial(_quantile, _function))
