"""Ops that make arrays, or move elements without reading their values."""

from collections.abc import Sequence

import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Layout, ceil_div
from dotfuse.ir.ops.table import array_type, bad_shape, check_dims, check_reach, check_same_dtype, listed, op
from dotfuse.ir.types import S64, ArrayType, DType

Ints = Sequence[int]


@op("parameter")
def parameter(*, dtype: DType, shape: Ints) -> Node:
    """An input. Its number is its place in `Graph.parameters`."""
    found = array_type(dtype, shape)
    return Node("parameter", (), [found], {"dtype": dtype, "shape": found.shape})


@op("constant")
def constant(*, value: np.ndarray) -> Node:
    """`value` is aligned, has any strides, and is not copied: nothing may change it afterwards."""
    return Node("constant", (), [array_type(value.dtype, value.shape)], {"value": value})


@op("iota")
def iota(*, dtype: DType, shape: Ints, dim: int) -> Node:
    found = array_type(dtype, shape)
    check_dims("iota", [dim], len(shape))
    return Node("iota", (), [found], {"dtype": dtype, "shape": found.shape, "dim": dim})


@op("size")
def size(*, value: int) -> Node:
    """Not in HLO: a size that is known only at a call, as a scalar."""
    return Node("size", (), [ArrayType(S64, ())], {"value": value})


@op("broadcast")
def broadcast(x: Node, *, shape: Ints, dims: Ints) -> Node:
    """Dim i of `x` becomes dim `dims[i]` of the result. It has that dim's size, or size 1."""
    found = array_type(x.dtype, shape)
    check_dims("broadcast", dims, len(shape))
    if len(dims) != x.rank or any(size not in (1, shape[dim]) for size, dim in zip(x.shape, dims, strict=True)):
        raise bad_shape(f"cannot broadcast {x.type} to {found} along dims {list(dims)}")
    return Node("broadcast", [x], [found], {"shape": found.shape, "dims": tuple(dims)})


@op("reshape")
def reshape(x: Node, *, shape: Ints) -> Node:
    found = array_type(x.dtype, shape)
    if found.size != x.size:
        raise bad_shape(f"cannot reshape {x.type} to {found}")
    return Node("reshape", [x], [found], {"shape": found.shape})


@op("transpose")
def transpose(x: Node, *, permutation: Ints) -> Node:
    if sorted(permutation) != list(range(x.rank)):
        raise bad_shape(f"{list(permutation)} is not an order of the dims of {x.type}")
    shape = tuple(x.shape[dim] for dim in permutation)
    return Node("transpose", [x], [ArrayType(x.dtype, shape)], {"permutation": tuple(permutation)})


@op("slice")
def slice_(x: Node, *, starts: Ints, limits: Ints, strides: Ints) -> Node:
    ranges = list(zip(starts, limits, strides, x.shape, strict=False))
    fits = all(0 <= start <= limit <= size and stride > 0 for start, limit, stride, size in ranges)
    if not fits or not len(starts) == len(limits) == len(strides) == x.rank:
        raise bad_shape(f"cannot slice {x.type} from {list(starts)} to {list(limits)} by {list(strides)}")
    check_reach("slice", strides)
    shape = [ceil_div(limit - start, stride) for start, limit, stride, _ in ranges]
    attrs = {"starts": tuple(starts), "limits": tuple(limits), "strides": tuple(strides)}
    return Node("slice", [x], [array_type(x.dtype, shape)], attrs)


@op("reverse")
def reverse(x: Node, *, dims: Ints) -> Node:
    check_dims("reverse", dims, x.rank)
    return Node("reverse", [x], x.types, {"dims": tuple(dims)})


@op("window")
def window(x: Node, *, layout: Layout) -> Node:
    """Not in HLO: a strided view of `x` flattened in row-major order. Its elements may overlap."""
    if len(layout.shape) != len(layout.strides):
        raise bad_shape(f"{layout} needs a stride for each size")
    low, high = layout.span()
    if low < high and (low < 0 or high > x.size):
        raise bad_shape(f"{layout} reaches outside {x.type}")
    return Node("window", [x], [array_type(x.dtype, layout.shape)], {"layout": layout})


@op("concatenate")
def concatenate(*parts: Node, dim: int) -> Node:
    if not parts:
        raise bad_shape("concatenate needs at least one array")
    check_same_dtype("concatenate", parts)
    check_dims("concatenate", [dim], parts[0].rank)
    if len({(part.rank, part.shape[:dim], part.shape[dim + 1 :]) for part in parts}) > 1:
        raise bad_shape(f"cannot concatenate {listed(parts)} along dim {dim}")
    shape = list(parts[0].shape)
    shape[dim] = sum(part.shape[dim] for part in parts)
    return Node("concatenate", parts, [array_type(parts[0].dtype, shape)], {"dim": dim})


@op("pad")
def pad(x: Node, fill: Node, *, padding: Sequence[tuple[int, int, int]]) -> Node:
    """`padding` is (low, high, interior) for each dim. A negative low or high crops."""
    check_same_dtype("pad", (x, fill))
    if fill.rank or len(padding) != x.rank or any(interior < 0 for _, _, interior in padding):
        raise bad_shape(f"cannot pad {x.type} with {fill.type} by {list(padding)}")
    check_reach("pad", [amount for amounts in padding for amount in amounts])
    shape = [
        low + high + size + max(size - 1, 0) * interior
        for size, (low, high, interior) in zip(x.shape, padding, strict=True)
    ]
    return Node("pad", (x, fill), [array_type(x.dtype, shape)], {"padding": tuple(map(tuple, padding))})
