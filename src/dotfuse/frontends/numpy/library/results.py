"""Where a result goes: a new array in the memory order that NumPy would give it, or one that is written to."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotfuse.arrays import shapes, strided
from dotfuse.arrays.strided import Order
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Traced, dispatch, traced
from dotfuse.frontends.numpy.library.forms import check_cast
from dotfuse.frontends.numpy.library.operands import cast, destined, mask_of, node_as
from dotfuse.frontends.numpy.trace import emit
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import dense_strides
from dotfuse.ir.types import DType, Shape


def as_ndarray(x: Traced) -> Traced:
    """A scalar as an array of rank 0. Any other array is itself."""
    return traced(x.node, scalar=False) if x.is_scalar else x


def common_order(operands: Sequence[Any], shape: Shape) -> Order | None:
    """The memory order that the full-sized operands agree on, which NumPy gives to the result."""
    found = None
    for x in operands:
        if type(x) is Traced and x.shape == shape:
            order = x.order
            if order is None or found not in (None, order):
                return None
            found = order
    return found


def in_memory_order(x: Any, order: Sequence[int] | None) -> Any:
    """A new array, laid out as NumPy's would be. That decides whether reshaping it gives a view."""
    if type(x) is not Traced or x.ndim < 2:
        return x
    return traced(x.node, strided.memory_order(x.shape, dense_strides(x.shape, order)))


def fortran_if(x: Any, like: Any) -> Any:
    """Some functions give column-major results for column-major operands, and row-major ones for all others."""
    return in_memory_order(x, like.order if like.order == tuple(reversed(range(like.ndim))) else None)


def writable(target: Any) -> Traced:
    """The array that an operation writes to."""
    if type(target) is Traced and not target.is_scalar:
        return target
    if type(target) is np.ndarray and target.flags.writeable:
        raise blame.unsupported("a write of traced values to this array")
    raise blame.dtype_error(f"cannot write to {blame.describe(target)}, which is not an array that can change")


def _fit(value: Node, shape: Shape) -> Node:
    extra = max(value.rank - len(shape), 0)
    if shapes.broadcast_shapes(value.shape, shape) != (1,) * extra + shape:
        raise blame.shape_error(f"cannot broadcast {value.type} into an array of shape {shape}")
    return build.broadcast_to(build.reshape(value, value.shape[extra:]), shape)


def fitted(value: Any, dtype: DType, shape: Shape) -> Node:
    """A value as it is assigned to an array of this type and shape."""
    return emit(_fit, node_as(destined(value, dtype), dtype), shape)


def assign(target: Any, value: Any, where: Any = True) -> None:
    x = writable(target)
    if where is not True:
        value = dispatch(np.where, (mask_of(where), cast(value, x.dtype), x), {})
    x.store(fitted(value, x.dtype, x.shape))


def into(out: Any, result: Any, casting: str | None = None) -> Any:
    """The result of a function that takes `out=`. With no `casting`, the type of `out` would change NumPy's method."""
    if out is None:
        return result
    if writable(out).shape != result.shape:
        raise blame.shape_error(f"the result is {blame.describe(result)}, but out is {blame.describe(out)}")
    if casting is None and result.dtype != out.dtype:
        raise blame.unsupported(f"an out= of {out.dtype} for a result of {result.dtype}")
    check_cast(result.dtype, out.dtype, casting)
    assign(out, result)
    return out
