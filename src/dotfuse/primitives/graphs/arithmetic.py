"""The pieces of graph that every primitive shares: broadcasting, scales and conversion of the result."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from dotfuse.arrays.elementwise import apply, maximum, minimum, working_type
from dotfuse.arrays.shapes import broadcast_shapes, repeated
from dotfuse.errors import DTypeError, ShapeError
from dotfuse.ir.build import broadcast_to, cast, reshape
from dotfuse.ir.graph import Node
from dotfuse.ir.types import ALL, COMPLEX, F32, FLOATS, INTEGERS, PRED, DType, Shape

_KIND_RANKS = {dtype: rank for rank, kind in enumerate([{PRED}, INTEGERS, FLOATS, COMPLEX]) for dtype in kind}


def working_dtype(dtypes: Iterable[DType]) -> DType:
    """The type in which scales and post-ops are computed: f32, unless one of `dtypes` needs more."""
    return reduce(np.promote_types, map(working_type, ALL.intersection(dtypes)), F32)


def widened(x: Node, dtype: DType, role: str) -> Node:
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        raise DTypeError(f"{role} is {x.dtype}, but the values that it applies to are {dtype}")
    return cast(x, dtype)


def fitted(x: Node, like: Node, role: str) -> Node:
    """`x` in the type and shape of `like`, which it may not enlarge."""
    if broadcast_shapes(x.shape, like.shape) != like.shape:
        raise ShapeError(f"{role} has shape {x.shape}, which does not broadcast to the result's shape {like.shape}")
    return broadcast_to(widened(x, like.dtype, role), like.shape)


def aligned_groups(x: Node, shape: Shape, role: str) -> Node:
    """A scale or a zero point for an array of `shape`, in that rank. Each of its sizes divides the array's."""
    sizes = (1,) * (len(shape) - x.rank) + x.shape
    if x.rank > len(shape) or any(n != size and (not n or size % n) for n, size in zip(sizes, shape, strict=True)):
        hint = "Dims match from the right. Each size must be 1, the array's size, or a number of equal groups."
        raise ShapeError(f"{role} has shape {x.shape}, which does not fit the shape {shape}", hint=hint)
    return reshape(x, sizes)


def combined(name: str, x: Node, groups: Node | None, role: str) -> Node:
    """`x` combined with a scale or a zero point, if there is one."""
    if groups is None:
        return x
    return apply(name, x, repeated(aligned_groups(widened(groups, x.dtype, role), x.shape, role), x.shape))


def quantised(x: Node, scale: Node | None, zero_point: Node | None) -> Node:
    return combined("add", combined("divide", x, scale, "out_scale"), zero_point, "out_zero_point")


def converted(x: Node, dtype: DType) -> Node:
    """Convert as oneDNN does: to an integer, floats round to even and all values saturate."""
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        raise DTypeError(f"cannot convert {x.dtype} to {dtype}, which would drop the imaginary part")
    if dtype in INTEGERS and x.dtype in FLOATS:
        x = apply("round-nearest-even", cast(x, working_type(x.dtype)))
    elif dtype in INTEGERS and x.dtype in INTEGERS:
        source, target = np.iinfo(x.dtype), np.iinfo(dtype)
        if source.min < target.min:
            x = maximum(x, target.min)
        if source.max > target.max:
            x = minimum(x, target.max)
    return cast(x, dtype)


def check_same_kind(result: DType, out: DType) -> None:
    """NumPy's rule for `out`: it may be narrower than the result, but not of a lesser kind."""
    if _KIND_RANKS[out] < _KIND_RANKS[result]:
        raise DTypeError(f"cannot write a result of {result} to an out of {out}")
