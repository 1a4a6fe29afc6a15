"""Functions that give views, and those that only describe an array."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dotfuse.frontends.numpy import blame, views
from dotfuse.frontends.numpy.array import Traced, traced
from dotfuse.frontends.numpy.library.forms import checked_dtype, frozen, implements
from dotfuse.frontends.numpy.library.nodes import record
from dotfuse.frontends.numpy.library.operands import common_shape, lift
from dotfuse.frontends.numpy.library.results import as_ndarray
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.frontends.numpy.trace import emit
from dotfuse.frontends.numpy.views import View
from dotfuse.ir import build


def _views_after(function: Callable[..., Any], view: View, arguments: tuple[Any, ...], options: Any) -> Any:
    array, memory = view.stand_in()
    found = function(array, *arguments, **dict(options))
    if found is array:
        return "itself"
    if isinstance(found, np.ndarray):
        return View.of(found, memory)
    return type(found)(View.of(part, memory) for part in found)


def viewed(function: Callable[..., Any], x: Any, /, *arguments: Any, **options: Any) -> Any:
    """Trace a function that gives a view of its first argument, or a list of views."""
    x = as_ndarray(lift(x))
    found = emit(_views_after, function, x.layout, frozen(arguments), frozen(list(options.items())))
    if found == "itself":
        return x
    return x.through(found) if type(found) is View else type(found)(map(x.through, found))


def _view_function(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    if not arguments:  # the array came by keyword
        arguments = (options.pop(next(name for name, value in options.items() if type(value) is Traced)),)
    found = viewed(function, *arguments, **options)
    if function is np.flip and not found.shape:
        return found[()]
    return _like(arguments[0], found) if function in _KEEP_SCALARS and not found.shape else found


_function: Any
_KEEP_SCALARS = (np.transpose, np.squeeze, np.moveaxis)
for _function in (
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.linalg.matrix_transpose),
    *(np.squeeze, np.expand_dims, np.flip, np.flipud, np.fliplr, np.rot90, np.diagonal, np.linalg.diagonal),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.broadcast_to, sliding_window_view),
):
    implements(_function)(partial(_view_function, _function))


def _at_least(function: Callable[..., Any], *arrays: Any) -> Any:
    found = tuple(viewed(function, x) for x in arrays)
    return found[0] if len(found) == 1 else found


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function)(partial(_at_least, _function))
if hasattr(np, "unstack"):
    implements(np.unstack)(lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*arrays: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = tuple(as_ndarray(lift(x)) for x in arrays)
    shape = common_shape(*arrays)
    layouts = [viewed(np.broadcast_to, x, shape).layout._replace(writeable=x.layout.writeable) for x in arrays]
    return tuple(x if x.shape == shape else x.through(layout) for x, layout in zip(arrays, layouts, strict=True))


def _like(x: Traced, result: Any) -> Traced:
    return traced(result.node) if x.is_scalar else result


@implements(np.real)
def _real(val: Traced) -> Traced:
    return _like(val, viewed(np.real, val)) if val.dtype.kind == "c" else val


@implements(np.imag)
def _imag(val: Traced) -> Any:
    return _like(val, viewed(np.imag, val) if val.dtype.kind == "c" else np.zeros_like(val))


@implements(np.ndarray.view)
def _view(x: Traced, dtype: Any = None) -> Traced:
    dtype = x.dtype if dtype is None or dtype is np.ndarray else checked_dtype(dtype)
    if not x.is_scalar and dtype.itemsize != x.dtype.itemsize:
        real_view(x).stand_in()[0].view(dtype)  # NumPy asks that the last axis have no gaps
    return _like(x, viewed(np.ndarray.view, x, dtype))


def real_view(x: Traced) -> View:
    """The strides that `x` would have without jit. They differ from its layout's for an argument with gaps."""
    array, order = x.storage.array, x.storage.order
    if not x.storage.borrowed or array.flags.c_contiguous or not x.size:
        return x.layout
    view = views.real_layout(x.layout, array.transpose(order) if order else array)
    return view._replace(offset=sum((1 - n) * s for n, s in zip(view.shape, view.strides, strict=True) if s < 0))


def is_fortran(x: Traced) -> bool:
    return x.order is not None and real_view(x).stand_in()[0].flags.fnc


def _full_shape(x: Traced, shape: Any) -> tuple[int, ...]:
    shape = frozen(shape)
    sizes = tuple(map(operator.index, shape if type(shape) is tuple else (shape,)))
    given = math.prod(size for size in sizes if size >= 0)
    missing = sum(size < 0 for size in sizes)
    if (given != x.size) if not missing else (missing > 1 or not given or x.size % given):
        raise blame.shape_error(f"cannot reshape {blame.describe(x)} to {sizes}")
    return tuple(x.size // given if size < 0 else size for size in sizes) if missing else sizes


@implements(np.reshape)
def _reshape(a: Traced, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None) -> Any:
    shape = _full_shape(a, newshape if shape is None else shape)
    if order == "F" or (order == "A" and is_fortran(a)):
        return np.transpose(_reshape(np.transpose(a), shape[::-1], copy=copy))  # type: ignore[arg-type]
    if order not in ("C", "A", None):
        raise blame.argument_error(f"{order!r} is not an order for reshape")
    if not a.is_scalar and not copy:
        layout = a.layout
        strides = emit(views.reshaped_strides, a.shape, layout.strides, shape)
        if strides is not None and (
            (real := real_view(a)) == layout or views.reshaped_strides(a.shape, real.strides, shape)
        ):
            return a.through(layout._replace(shape=shape, strides=strides))
        if copy is False:
            raise blame.shape_error(f"cannot reshape {blame.describe(a)} to {shape} without a copy")
    return _like(a, as_ndarray(record(build.reshape, a, shape)))


@implements(np.ravel)
def _ravel(a: Any, order: Any = "C") -> Any:
    if order == "K":
        a = a.transpose(a.order) if a.order else a
    elif order == "F" or (order == "A" and is_fortran(a)):
        a = a.T
    is_dense = views.reshaped_strides(a.shape, real_view(a).strides, (a.size,)) == (a.itemsize,)
    return _reshape(a, -1, copy=None if is_dense or a.size == 1 else True)


def _stand_in(x: Any) -> Any:
    if type(x) is Number:
        return x.__class__(1)
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if type(x) is Traced else x


def _describe(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return function(*map(_stand_in, arguments), **{name: _stand_in(x) for name, x in options.items()})


for _function in (np.shape, np.ndim, np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj):
    implements(_function, numbers=True)(partial(_describe, _function))
for _function in (np.size, np.tril_indices_from, np.triu_indices_from, np.diag_indices_from):
    implements(_function)(partial(_describe, _function))
