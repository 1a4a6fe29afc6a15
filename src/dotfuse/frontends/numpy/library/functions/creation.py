"""Functions that make an array, or convert something into one."""

from functools import partial
from typing import Any

import numpy as np

from dotfuse.arrays.strided import Order
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Traced, traced
from dotfuse.frontends.numpy.library.forms import check_cast, checked_dtype, frozen, implements
from dotfuse.frontends.numpy.library.functions.shapes import is_fortran, real_view
from dotfuse.frontends.numpy.library.nodes import positions
from dotfuse.frontends.numpy.library.operands import cast, lift, node_as
from dotfuse.frontends.numpy.library.results import as_ndarray, fitted
from dotfuse.ir.types import INEXACT

_COPY_MODES = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}  # NumPy's enumeration, which SciPy passes


def _order_for(x: Traced, order: Any, rank: int) -> Order | None:
    if order == "F" or (order == "A" and is_fortran(x)):
        return tuple(reversed(range(rank))) if rank > 1 else None
    return x.order if order in ("K", None) and rank == x.ndim else None


def _has_order(x: Traced, order: Any) -> bool:
    if order in ("K", None):
        return True
    flags = real_view(x).stand_in()[0].flags
    return flags.forc if order == "A" else flags[order]


@implements(np.ndarray.astype)
def astype(
    x: Traced, dtype: Any, order: Any = "K", casting: str = "unsafe", subok: bool = True, copy: Any = True
) -> Any:
    dtype = checked_dtype(dtype)
    if not copy and dtype == x.dtype and _has_order(x, order):
        return x
    check_cast(x.dtype, dtype, casting)
    return traced(node_as(x, dtype), _order_for(x, order, x.ndim), scalar=x.is_scalar)


implements(np.astype)(lambda x, dtype, *, copy=True, device=None: astype(x, dtype, copy=copy))
implements(np.copy)(lambda a, order="K", subok=False: as_ndarray(astype(a, a.dtype, order)))


@implements(np.array, numbers=True)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    is_python = object.__class__ in (int, list, tuple)  # its integers must fit
    source = cast(object, checked_dtype(dtype)) if is_python and dtype is not None else object
    x, copy = as_ndarray(lift(source)), _COPY_MODES.get(getattr(copy, "name", ""), copy)
    found = astype(x, x.dtype if dtype is None else dtype, order, copy=copy)
    if copy is False and found is not object:
        raise blame.argument_error("an array cannot be made of this without a copy")
    return found.reshape((1,) * (ndmin - x.ndim) + x.shape) if ndmin > x.ndim else found


@implements(np.asarray, np.asanyarray, numbers=True)
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None, like: Any = None
) -> Any:
    return _array(a, dtype, copy=copy, order=order)


implements(np.ascontiguousarray)(lambda a, dtype=None, *, like=None: _array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None, *, like=None: _array(a, dtype, copy=None, order="F", ndmin=1))


def _shape_of(shape: Any) -> tuple[int, ...]:
    sizes = tuple(int(size.__index__()) for size in (frozen(shape) if np.ndim(shape) else [shape]))
    if any(size < 0 for size in sizes):
        raise blame.shape_error(f"the shape {sizes} has a negative size")
    return sizes


@implements(np.full_like, numbers=True)
def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    x = lift(a)
    dtype, shape = x.dtype if dtype is None else checked_dtype(dtype), x.shape if shape is None else _shape_of(shape)
    return traced(fitted(fill_value, dtype, shape), _order_for(x, order, len(shape)), scalar=False)


def _filled_like(value: int, a: Any, *arguments: Any, **options: Any) -> Any:
    return _full_like(a, value, *arguments, **options)


implements(np.zeros_like, np.empty_like)(partial(_filled_like, 0))
implements(np.ones_like)(partial(_filled_like, 1))


@implements(np.full, numbers=True)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
) -> Any:
    if order not in ("C", "F"):
        raise blame.unsupported(f"numpy.full with order={order!r}")
    return _full_like(lift(fill_value), fill_value, dtype, order, shape=shape)


@implements(np.linspace)
def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    if num < 2:
        raise blame.unsupported("numpy.linspace of fewer than two points")
    common = np.result_type(start, stop, 1.0)
    start, stop = cast(start, common), cast(stop, common)
    step = (stop - start) / (num - bool(endpoint))
    counts = positions(num, 0, step.ndim + 1)
    found = cast(counts, common) * step + start
    found = np.moveaxis(np.where(counts == num - 1, stop, found) if endpoint else found, 0, axis)
    if dtype is not None:
        found = (found if np.dtype(dtype) in INEXACT else np.floor(found)).astype(dtype)
    return (found, step) if retstep else found
