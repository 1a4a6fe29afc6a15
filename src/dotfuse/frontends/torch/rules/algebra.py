"""Arithmetic on nodes and plain numbers, which broadcasts as PyTorch does."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from dotfuse.errors import UnsupportedError
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F8E4M3FN, F32, F64, FLOATS, INTEGERS, NARROW_FLOATS, S32, S64, U8, U32, U64, DType

Ints = Sequence[int]


def _wrapped(x: Node, dtype: DType) -> Node:
    """A float as an integer. Eager goes through a signed type of 32 or 64 bits, so what does not fit wraps."""
    if dtype == U64:
        return where(lt(x, 0), build.cast(build.cast(x, S64), U64), build.cast(x, U64))
    through = S64 if dtype in (S64, U32) or (x.dtype, dtype) == (F64, U8) else S32
    return build.cast(build.cast(x, through), dtype)


def converted(x: Node, dtype: DType) -> Node:
    """A conversion by eager's rules, which differ from HLO's."""
    if x.dtype == dtype:
        return x
    if x.dtype in FLOATS and dtype in INTEGERS:
        return _wrapped(x, dtype)
    if dtype in NARROW_FLOATS:
        x = build.cast(x, F32)
    if dtype == F8E4M3FN:  # it has no infinity, and saturates
        largest = float(ml_dtypes.finfo(dtype).max)
        x = minimum(maximum(x, -largest), largest)
    return build.cast(x, dtype)


def as_node(x: Any, dtype: DType) -> Node:
    if isinstance(x, Node):
        return converted(x, dtype)
    if dtype in INTEGERS:  # a number that does not fit wraps
        if not math.isfinite(x):
            raise UnsupportedError(f"{x} is not an integer")
        return ops.constant(value=np.array(int(x) % 2**64, np.uint64).astype(dtype))
    return build.scalar(x, dtype)


def common_shape(nodes: Sequence[Node]) -> tuple[int, ...]:
    shapes = {node.shape for node in nodes if node.shape}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def aligned(*operands: Any) -> list[Node]:
    """Operands of one shape, with the type of the first one that is a node."""
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    nodes = [as_node(x, dtype) for x in operands]
    shape = common_shape(nodes)
    return [build.broadcast_to(node, shape) for node in nodes]


def apply(name: str, *operands: Any) -> Node:
    return ops.elementwise(name, *aligned(*operands))


def compare(direction: str, a: Any, b: Any) -> Node:
    return ops.compare(*aligned(a, b), direction=direction)


add, sub, mul, div = (partial(apply, name) for name in ("add", "subtract", "multiply", "divide"))
maximum, minimum, both, either = (partial(apply, name) for name in ("maximum", "minimum", "and", "or"))
exp, log, rsqrt = (partial(apply, name) for name in ("exponential", "log", "rsqrt"))
eq, ne, lt, le, gt, ge = (partial(compare, direction) for direction in ("EQ", "NE", "LT", "LE", "GT", "GE"))


def where(condition: Node, a: Any, b: Any) -> Node:
    operands = condition, *aligned(a, b)
    shape = common_shape(operands)
    return ops.select(*(build.broadcast_to(x, shape) for x in operands))


def scaled(x: Node, factor: Any) -> Node:
    return x if factor == 1 else mul(x, factor)


def axis(x: Node, dim: int) -> int:
    """A dim counted from the front. A scalar has the dims 0 and -1."""
    return dim % max(x.rank, 1)


def axes(x: Node, dims: Ints | int | None) -> list[int]:
    """The dims that a reduction names, where naming none means all."""
    if isinstance(dims, int):
        dims = [dims]
    return sorted(dim % x.rank for dim in dims) if dims and x.rank else list(range(x.rank))


def replaced(shape: Ints, dim: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def corner(x: Node, shape: Ints) -> Node:
    return x if x.shape == shape else ops.slice_(x, starts=[0] * x.rank, limits=shape, strides=[1] * x.rank)


def with_dims_kept(reduced: Node, x: Node, dims: Ints) -> Node:
    return build.reshape(reduced, [1 if dim in dims else size for dim, size in enumerate(x.shape)])


def spread(reduced: Node, x: Node, dims: Ints) -> Node:
    """Broadcast a reduction of `x` over `dims` back to the shape of `x`."""
    return ops.broadcast(reduced, shape=x.shape, dims=[dim for dim in range(x.rank) if dim not in dims])


def along(vector: Node, x: Node, dim: int) -> Node:
    return ops.broadcast(vector, shape=x.shape, dims=[dim])


def count(x: Node, dims: Ints) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def total(x: Node, dims: Ints) -> Node:
    return build.reduce_with("add", x, dims)


def mean(x: Node, dims: Ints) -> Node:
    return div(total(x, dims), count(x, dims))


def positions(shape: Ints, dim: int) -> Node:
    return ops.iota(dtype=S64, shape=shape, dim=dim)


def flat_positions(shape: Ints, dtype: DType = S64) -> Node:
    return build.reshape(ops.iota(dtype=dtype, shape=[math.prod(shape)], dim=0), shape)


def moved(x: Node, source: int, target: int) -> Node:
    order = [dim for dim in range(x.rank) if dim != source]
    order.insert(target, source)
    return build.transpose(x, order)


def per_dim(values: Ints | int, rank: int) -> list[int]:
    """ATen lets one number stand for every spatial dim."""
    values = [values] if isinstance(values, int) else list(values)
    return values * rank if len(values) == 1 else values
