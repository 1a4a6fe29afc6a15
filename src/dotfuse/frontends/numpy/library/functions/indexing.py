"""Subscripts, item assignment, and the functions that pick elements by position."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dotfuse.arrays.indexing import put, take
from dotfuse.errors import OutOfRangeError, ShapeError
from dotfuse.frontends.constant import Constant
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Proxy, Traced, holds_unknown, replace_proxies, traced
from dotfuse.frontends.numpy.library.forms import axis_of, check_cast, implements
from dotfuse.frontends.numpy.library.functions.shapes import viewed
from dotfuse.frontends.numpy.library.masks import Nonzero, Selection
from dotfuse.frontends.numpy.library.nodes import fail_if, positions, record
from dotfuse.frontends.numpy.library.operands import cast, common_shape, destined, lift, operand, unknown
from dotfuse.frontends.numpy.library.results import as_ndarray, assign, fitted, in_memory_order, into, writable
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.frontends.numpy.trace import Storage, Trace, current, emit
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import INEXACT, INTEGERS, PRED, S64

_WHOLE = (None, None, None)
_COMBINERS = {"subtract": "add", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}


def _subscript(array: np.ndarray, key: tuple[Any, ...]) -> np.ndarray:
    parts = tuple(slice(*part) if type(part) is tuple else part for part in key)
    return array[parts if ... in parts else (*parts, ...)]


def _normal(part: Any) -> Any:
    """One part of a key: None, Ellipsis, an int, a slice as a tuple, or a plain or traced array."""
    if part is None or part is ... or type(part) is int:
        return part
    if type(part) is Nonzero:
        return part.mask
    if type(part) is slice:
        return tuple(
            [bound if bound is None else operator.index(bound) for bound in (part.start, part.stop, part.step)]
        )
    if type(part) is Number or (type(part) is not Traced and isinstance(part, np.integer)):
        return operator.index(part)
    if holds_unknown([part]):
        array = lift(part)
    else:
        array = np.asarray(replace_proxies(part, lambda x: x.plain() if isinstance(x, Proxy) else x))
        array = array.astype(S64) if isinstance(part, list | tuple | range) and not array.size else array
    if array.dtype.kind not in "biu":
        raise blame.index_error(f"an index must be of integers or booleans, not {blame.describe(array)}")
    return array


def _is_array(part: Any) -> bool:
    return type(part) is Traced or type(part) is np.ndarray


def _is_mask(part: Any) -> bool:
    return _is_array(part) and part.dtype == PRED


class _Key(NamedTuple):
    """A key with arrays in it, once the rest of it has been applied."""

    view: Any
    arrays: list[Any]
    dims: list[int]  # the dim of `view` where each array starts
    place: int  # where the arrays' common shape goes in the result


def _split(x: Traced, parts: list[Any]) -> _Key:
    widths = [0 if part is None or part is ... else part.ndim if _is_mask(part) else 1 for part in parts]
    basic: list[Any] = []
    arrays, dims, advanced, dim, first = [], [], [], 0, None
    for position, (part, width) in enumerate(zip(parts, widths, strict=True)):
        if _is_array(part) or type(part) is int:
            advanced.append(position)
            first = dim if first is None else first
        if _is_array(part):
            arrays.append(part if width else part.reshape(1))
            dims.append(dim)
            basic += [_WHOLE] * width or [None]
            dim += width or 1
        else:
            basic.append(part)
            dim += x.ndim - sum(widths) if part is ... else type(part) is not int
    view = viewed(_subscript, x, tuple(basic))
    for array, dim in zip(arrays, dims, strict=True):
        if _is_mask(array) and array.shape != view.shape[dim : dim + array.ndim]:
            raise blame.index_error(f"the mask {blame.describe(array)} does not match {blame.describe(x)}")
    together = advanced[-1] - advanced[0] < len(advanced)
    return _Key(view, arrays, dims, (first or 0) if together else 0)


def _selection(key: _Key) -> Selection:
    (mask,), (dim,) = key.arrays, key.dims
    view = key.view if key.place == dim else np.moveaxis(key.view, range(dim, dim + mask.ndim), range(mask.ndim))
    dims = range(key.place, key.place + mask.ndim)
    return Selection(view, unknown(mask).reshape((1,) * dims.start + mask.shape + (1,) * (view.ndim - dims.stop)), dims)


def in_range(index: Any, size: int, axis: int) -> Any:
    """Positions from 0. A negative index counts from the end, and one that is out of range is an error."""
    cause = f"an index is out of range for axis {axis}, whose size is {size}"
    index = index.astype(S64, copy=False)
    outside = np.any((index < -size) | (index >= size))
    if type(outside) is Traced and (size or not index.size):
        fail_if(outside, OutOfRangeError, cause)
    elif type(outside) is Traced or outside:
        raise blame.index_error(cause)
    return unknown(np.where(index < 0, index + size, index))


def _coordinates(key: _Key) -> tuple[tuple[int, ...], list[Any]]:
    found: dict[int, Any] = {}
    for array, dim in zip(key.arrays, key.dims, strict=True):
        if _is_mask(array) and type(array) is Traced:
            raise blame.unsupported("a traced mask beside other index arrays", "Combine them into one mask.")
        found.update(enumerate(np.nonzero(array) if _is_mask(array) else [array], dim))
    try:
        empty = 0 in common_shape(*found.values())
    except ShapeError as error:
        raise blame.index_error(f"the index arrays do not fit: {error.cause}") from None
    return tuple(found), [unknown(i) if empty else in_range(i, key.view.shape[d], d) for d, i in found.items()]


def _put(key: _Key, value: Any, how: str | None = None) -> None:
    dims, indices = _coordinates(key)
    rest = tuple(size for dim, size in enumerate(key.view.shape) if dim not in dims)
    shape = rest[: key.place] + common_shape(*indices) + rest[key.place :]
    if getattr(value, "ndim", 0) > len(shape):
        raise blame.unsupported(f"assigning {blame.describe(value)} to elements of shape {shape}")
    updates = fitted(value, key.view.dtype, shape)
    key.view.store(emit(put, key.view.node, updates, how, dims, key.place, *(i.node for i in indices)))


class Picked(Storage):
    """`x[i]` for a traced scalar `i`. In NumPy that is a view, so it reads and writes `x`."""

    __slots__ = ("dims", "indices", "parent")

    def __init__(self, parent: Traced, dims: tuple[int, ...], indices: list[Traced]) -> None:
        self.parent, self.dims, self.indices = parent, dims, indices
        self.trace, self.order, self.borrowed, self.fill, self.dirty = current(), None, False, None, True
        self.writeable = parent.layout.writeable

    @property
    def known(self) -> bool:  # type: ignore[override]
        return not holds_unknown([self.parent, *self.indices])

    @property
    def node(self) -> Node:  # type: ignore[override]
        return emit(take, self.parent.node, self.dims, 0, *(index.node for index in self.indices))

    @property
    def array(self) -> np.ndarray:
        fixed = dict(zip(self.dims, (int(index.plain()) for index in self.indices), strict=True))
        return self.parent.plain()[*(fixed.get(dim, slice(None)) for dim in range(self.parent.ndim)), ...]

    def write(self, trace: Trace, node: Node) -> None:
        self.parent.store(emit(put, self.parent.node, node, None, self.dims, 0, *(i.node for i in self.indices)))


def _parts(key: Any) -> list[Any]:
    return list(map(_normal, key)) if isinstance(key, tuple) else [_normal(key)]


@implements(operator.getitem, numbers=True)
def getitem(x: Any, key: Any) -> Any:
    x, parts = lift(x), _parts(key)
    if not any(map(_is_array, parts)):
        view = viewed(_subscript, x, tuple(parts))
        return view if view.shape or ... in parts else traced(view.node)
    split = _split(x, parts)
    if len(split.arrays) == 1 and type(split.arrays[0]) is Traced and _is_mask(split.arrays[0]):
        found = _selection(split)
        return Selection(traced(found.values.node, found.values.order), traced(found.mask.node), found.dims)
    dims, indices = _coordinates(split)
    result = record(take, split.view, dims, split.place, *indices)
    if result.shape and all(type(array) is Traced and array.is_scalar for array in split.arrays):
        return Traced(Picked(split.view, dims, indices), result.dtype, result.shape)
    # NumPy puts the indices' dims outermost in memory, and then the others in the order that they had.
    picked = range(split.place, split.place + result.ndim - split.view.ndim + len(dims))
    kept = [dim for dim in range(split.view.ndim) if dim not in dims]
    places = dict(zip(kept, (dim for dim in range(result.ndim) if dim not in picked), strict=True))
    return in_memory_order(result, [*picked, *(places[dim] for dim in split.view.order or kept if dim in places)])


def _assign_masked(target: Selection, value: Any) -> None:
    values, mask, dims = target.values, target.mask, target.dims
    trailing = values.ndim - dims.stop
    if type(value) is Selection or np.ndim(value) <= trailing:
        return assign(values, target.spread(value), mask)
    # One value for each element that the mask picks: number those elements, and fetch by number.
    value = cast(value, values.dtype)
    axis = value.ndim - trailing - 1
    if axis > dims.start:
        raise blame.unsupported(f"assigning {blame.describe(value)} through this mask")
    count = value.shape[axis]
    if count != 1:
        cause = f"cannot assign {count} values through a mask that picks another number of elements"
        fail_if(np.count_nonzero(mask) != count, ShapeError, cause)
    if count:
        numbers = (np.cumsum(mask) - 1).reshape(mask.shape[dims.start : dims.stop])
        assign(values, record(take, value, (axis,), axis, numbers), mask)
    return None


@implements(operator.setitem, numbers=True)
def setitem(x: Any, key: Any, value: Any) -> None:
    x, parts = writable(x.array if isinstance(x, Constant) else x), _parts(key)
    is_list = type(value) in (list, tuple)
    value = value if type(value) is Selection else destined(value, x.dtype)
    if not any(map(_is_array, parts)):
        target = viewed(_subscript, x, tuple(parts))
        if (is_list or not target.ndim) and getattr(value, "ndim", 0) > target.ndim:
            raise blame.unsupported(f"assigning {blame.describe(value)} to {blame.describe(target)}")
        if type(value) is Traced and value.is_scalar and value.dtype in INEXACT and x.dtype.kind == "i":
            fail_if(~np.isfinite(value), ShapeError, "an integer cannot be NaN or infinite")
        if not (type(value) is Traced and value.storage is target.storage and value.window == target.window):
            assign(target, value)  # otherwise it is the second half of `x[i] += y`
        return
    split = _split(x, parts)
    if len(split.arrays) == 1 and _is_mask(mask := split.arrays[0]) and (type(mask) is Traced or not np.ndim(value)):
        _assign_masked(_selection(split), value)
    else:
        _put(split, value)


@implements("at", numbers=True)
def _at(ufunc: np.ufunc, x: Any, key: Any, value: Any = None) -> None:
    x, parts, name = writable(x), _parts(key), ufunc.__name__
    if ufunc.signature or ufunc.nout > 1:
        raise blame.unsupported(f"{name}.at")
    if value.__class__ is int and x.dtype in INTEGERS:  # versions of NumPy differ over one that does not fit
        value = cast(value, x.dtype)
    values = [] if value is None else [unknown(value)]
    if not any(_is_array(part) and not _is_mask(part) for part in parts):  # no element comes twice
        return setitem(x, key, ufunc(getitem(x, key), *values).astype(x.dtype))
    how, dtype = _COMBINERS.get(name, name), ufunc.resolve_dtypes((x.dtype, *(v.dtype for v in values), None))[-1]
    # NumPy works in the common type, and converts each result. These cases come to the same if it is done first.
    only_wraps = dtype in INTEGERS and x.dtype in INTEGERS and how not in ("maximum", "minimum")
    only_rounds = x.dtype in INEXACT and (dtype.kind == "c") == (x.dtype.kind == "c")
    if how not in build.MONOIDS or not (dtype == x.dtype or only_wraps or only_rounds):
        raise blame.unsupported(f"{name}.at of {blame.describe(x, *values)}")
    value = cast(values[0], x.dtype)
    return _put(_split(x, parts), -value if name == "subtract" else value, how)


def _cycled(values: Any, dtype: Any, shape: Any) -> Any:
    if not np.size(values):
        raise blame.unsupported("an assignment of no values")
    return np.resize(cast(values, dtype), shape)


def _by_mode(indices: Any, size: int, mode: str) -> Any:
    indices = unknown(indices) if holds_unknown([indices]) else np.asarray(indices, None if np.size(indices) else S64)
    check_cast(indices.dtype, S64, "same_kind")
    if mode not in ("raise", "wrap", "clip"):
        raise blame.argument_error(f"{mode!r} is not one of 'raise', 'wrap' and 'clip'")
    indices = indices.astype(S64)
    if mode != "raise" and size:
        indices = indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)
    return as_ndarray(indices) if type(indices) is Traced else np.asarray(indices)


@implements(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a = np.atleast_1d(unknown(a).ravel() if axis is None else unknown(a))
    axis = axis_of(axis, a.ndim)
    return into(out, in_memory_order(a[(slice(None),) * axis + (_by_mode(indices, a.shape[axis], mode),)], None))


def _along(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    if indices.ndim != x.ndim or indices.dtype.kind not in "iu":
        raise blame.shape_error(f"{blame.describe(indices)} is not an array of positions in {blame.describe(x)}")
    return tuple(indices if dim == axis else positions(size, dim, x.ndim) for dim, size in enumerate(x.shape))


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x = unknown(arr).ravel() if axis is None else lift(arr)
    key = _along(x, indices, axis_of(axis, x.ndim))
    dims = tuple(range(x.ndim))
    return record(take, x, dims, 0, *(in_range(i, x.shape[d], d) if i is indices else i for d, i in enumerate(key)))


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise blame.unsupported("numpy.put_along_axis with axis=None")
    return setitem(arr, _along(arr, indices, axis), values)


@implements(np.put)
def _put_flat(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    flat, indices = unknown(a).flatten(), _by_mode(ind, a.size, mode).ravel()
    flat[indices] = _cycled(v, a.dtype, indices.shape)
    assign(a, flat.reshape(a.shape))


@implements(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    if values.__class__ is np.ndarray:
        check_cast(values.dtype, a.dtype, "safe")
    assign(a, _cycled(values, a.dtype, a.shape), cast(mask, PRED).reshape(a.shape))


@implements(np.fill_diagonal, numbers=True)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise blame.shape_error(f"{blame.describe(a)} has no main diagonal")
    size = min(a.shape)
    steps = [positions(length, dim, a.ndim) for dim, length in enumerate(a.shape)]
    if np.ndim(val):
        val = record(take, _cycled(val, a.dtype, size), (0,), 0, steps[0])
    assign(a, val, math.prod((step == steps[0] for step in steps[2:]), start=steps[0] == steps[1]))


@implements(np.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    check_cast(lift(a).dtype, S64, "safe")
    options = [operand(choice) for choice in choices]
    a = unknown(_by_mode(a, len(options), mode))
    if mode == "raise":
        fail_if(np.any((a < 0) | (a >= len(options))), ShapeError, "choose: an entry names no choice")
    return into(out, np.select([a == number for number in range(len(options))], options, options[0])[()])


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    if order not in ("C", "F") or lift(indices).dtype not in INTEGERS or np.min(shape) < 1:
        raise blame.unsupported("this form of numpy.unravel_index")
    sizes, rest, found = list(np.atleast_1d(shape).tolist()), cast(indices, S64), []
    outside = np.any((rest < 0) | (rest >= math.prod(sizes)))
    fail_if(outside, ShapeError, f"an index is out of range for shape {tuple(sizes)}")
    for size in sizes if order == "F" else reversed(sizes):
        rest, coordinate = divmod(rest, size)
        found.append(coordinate)
    return tuple(found if order == "F" else reversed(found))


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if not minlength:
        raise blame.unsupported("numpy.bincount without minlength", "Give minlength=, the length of the result.")
    x = unknown(x)
    if x.ndim != 1 or (weights is not None and np.shape(weights) != x.shape):
        raise blame.shape_error(f"bincount needs a vector and one weight for each element, not {blame.describe(x)}")
    check_cast(x.dtype, S64, "safe")
    if weights is not None:
        check_cast(lift(weights).dtype, np.dtype(float), "safe")
    x = cast(x, S64)
    fail_if(np.any((x < 0) | (x >= minlength)), ShapeError, "bincount: a value is outside range(minlength)")
    counts = np.zeros_like(x, S64 if weights is None else float, shape=minlength)
    _at(np.add, counts, x, 1 if weights is None else weights)
    return counts
