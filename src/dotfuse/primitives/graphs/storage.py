"""Graphs between stored elements and the logical array: blocks, padding and 4-bit packing are all views and bit ops."""

import math

from dotfuse.ir import ops
from dotfuse.ir.build import broadcast_to, cast, full, reshape, scalar, slice_dim, transpose
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Layout
from dotfuse.ir.types import PRED, S8, U8, DType
from dotfuse.primitives.formats.descriptor import MemoryDesc, order_by_stride
from dotfuse.primitives.formats.dtypes import NIBBLES, S4
from dotfuse.primitives.graphs.arithmetic import apply


def load(stored: Node, desc: MemoryDesc) -> Node:
    """The logical array, from a node that stands for `Memory.stored`."""
    if desc.dtype in NIBBLES:
        stored = _viewed(_unpacked(stored, NIBBLES[desc.dtype]), desc.layout)
    padded = reshape(stored, desc.padded_dims)
    if desc.padded_dims == desc.dims:
        return padded
    return ops.slice_(padded, starts=[0] * desc.ndim, limits=desc.dims, strides=[1] * desc.ndim)


def store(value: Node, desc: MemoryDesc, old: Node) -> Node:
    """What `Memory.stored` becomes, from `old`, when it holds `value`. Padding is zero, and gaps are kept."""
    if desc.dtype in NIBBLES:
        low, high = (-8, 7) if desc.dtype == S4 else (0, 15)
        value = apply("maximum", apply("minimum", value, high), low)
    split = reshape(_padded_to(value, desc.padded_dims), desc.layout.shape)
    if desc.dtype not in NIBBLES:
        return split
    if not old.size:
        return old
    nibbles = _spread(apply("and", cast(split, U8), 15), desc.layout, 2 * old.size)
    if split.size < desc.layout.span()[1]:
        written = _spread(full(True, PRED, split.shape), desc.layout, 2 * old.size)
        nibbles = ops.select(written, nibbles, _unpacked(old, U8))
    even, odd = (slice_dim(nibbles, 0, start, nibbles.size, 2) for start in (0, 1))
    return apply("or", even, apply("shift-left", odd, 4))


def _padded_to(x: Node, shape: tuple[int, ...]) -> Node:
    if x.shape == shape:
        return x
    padding = [(0, wanted - size, 0) for size, wanted in zip(x.shape, shape, strict=True)]
    return ops.pad(x, scalar(0, x.dtype), padding=padding)


def _unpacked(packed: Node, dtype: DType) -> Node:
    """Two elements from each byte, the low nibble first."""
    shape = (packed.size, 2)
    pairs = broadcast_to(reshape(cast(packed, dtype), (packed.size, 1)), shape)
    up = apply("subtract", 4, apply("multiply", ops.iota(dtype=dtype, shape=shape, dim=1), 4))
    down = "shift-right-arithmetic" if dtype == S8 else "shift-right-logical"
    return reshape(apply(down, apply("shift-left", pairs, up), 4), (2 * packed.size,))


def _in_storage_order(layout: Layout) -> tuple[tuple[int, ...], Layout]:
    order = order_by_stride(layout.shape, layout.strides)
    return order, Layout(tuple(layout.shape[dim] for dim in order), tuple(layout.strides[dim] for dim in order))


def _viewed(flat: Node, layout: Layout) -> Node:
    order, ordered = _in_storage_order(layout)
    if not ordered.is_row_major:
        return ops.window(flat, layout=layout)
    dense = reshape(slice_dim(flat, 0, 0, math.prod(layout.shape)), ordered.shape)
    return transpose(dense, [order.index(dim) for dim in range(len(order))])


def _spread(x: Node, layout: Layout, length: int) -> Node:
    """A flat array with each element of `x` where `layout` puts it, and zeros between."""
    order, ordered = _in_storage_order(layout)
    sizes, strides, _ = ordered.merged()
    x = reshape(transpose(x, order), (*sizes, 1))
    for dim in reversed(range(len(sizes))):
        x = reshape(_padded_to(x, (*x.shape[:-1], strides[dim])), (*sizes[:dim], sizes[dim] * strides[dim]))
    return _padded_to(x, (length,))
