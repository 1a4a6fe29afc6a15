"""Graphs between stored elements and the logical array: blocks, padding and 4-bit packing are all views and bit ops."""

import math

from dotfuse.arrays.elementwise import clip, where
from dotfuse.arrays.shapes import arranged, corner
from dotfuse.ir import ops
from dotfuse.ir.build import cast, full, reshape, scalar, slice_dim, transpose
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Layout
from dotfuse.ir.types import PRED, U8, DType
from dotfuse.primitives.formats.descriptor import MemoryDesc, order_by_stride
from dotfuse.primitives.formats.dtypes import NIBBLES, S4


def load(stored: Node, desc: MemoryDesc) -> Node:
    """The logical array, from a node that stands for `Memory.stored`."""
    if desc.dtype in NIBBLES:
        stored = _viewed(_unpacked(stored, NIBBLES[desc.dtype]), desc.layout)
    return corner(reshape(stored, desc.padded_dims), desc.dims)


def store(value: Node, desc: MemoryDesc, old: Node) -> Node:
    """What `Memory.stored` becomes, from `old`, when it holds `value`. Padding is zero, and gaps are kept."""
    if desc.dtype in NIBBLES:
        low, high = (-8, 7) if desc.dtype == S4 else (0, 15)
        value = clip(value, low, high)
    split = reshape(_padded_to(value, desc.padded_dims), desc.layout.shape)
    if desc.dtype not in NIBBLES:
        return split
    if not old.size:
        return old
    nibbles = _spread(cast(split, U8) & 15, desc.layout, 2 * old.size)
    if split.size < desc.layout.span()[1]:
        written = _spread(full(True, PRED, split.shape), desc.layout, 2 * old.size)
        nibbles = where(written, nibbles, _unpacked(old, U8))
    even, odd = (slice_dim(nibbles, 0, start, nibbles.size, 2) for start in (0, 1))
    return even | (odd << 4)


def _padded_to(x: Node, shape: tuple[int, ...]) -> Node:
    if x.shape == shape:
        return x
    padding = [(0, wanted - size, 0) for size, wanted in zip(x.shape, shape, strict=True)]
    return ops.pad(x, scalar(0, x.dtype), padding=padding)


def _unpacked(packed: Node, dtype: DType) -> Node:
    """Two elements from each byte, the low nibble first."""
    pairs = reshape(cast(packed, dtype), (packed.size, 1))
    up = 4 - ops.iota(dtype=dtype, shape=(packed.size, 2), dim=1) * 4
    return reshape((pairs << up) >> 4, (2 * packed.size,))


def _in_storage_order(layout: Layout) -> tuple[tuple[int, ...], Layout]:
    order = order_by_stride(layout.shape, layout.strides)
    return order, Layout(tuple(layout.shape[dim] for dim in order), tuple(layout.strides[dim] for dim in order))


def _viewed(flat: Node, layout: Layout) -> Node:
    order, ordered = _in_storage_order(layout)
    if not ordered.is_row_major:
        return ops.window(flat, layout=layout)
    dense = reshape(slice_dim(flat, 0, 0, math.prod(layout.shape)), ordered.shape)
    return arranged(dense, order, range(len(order)))


def _spread(x: Node, layout: Layout, length: int) -> Node:
    """A flat array with each element of `x` where `layout` puts it, and zeros between."""
    order, ordered = _in_storage_order(layout)
    sizes, strides, _ = ordered.merged()
    x = reshape(transpose(x, order), (*sizes, 1))
    for dim in reversed(range(len(sizes))):
        x = reshape(_padded_to(x, (*x.shape[:-1], strides[dim])), (*sizes[:dim], sizes[dim] * strides[dim]))
    return _padded_to(x, (length,))
