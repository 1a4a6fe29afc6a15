"""Reading and writing a node through strides, as if it lay row-major in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dotfuse.arrays.elementwise import parts_of
from dotfuse.arrays.indexing import put
from dotfuse.arrays.shapes import stack
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Layout, dense_strides
from dotfuse.ir.types import COMPLEX, PRED, S64, U8, DType, Shape, real_part

Order = tuple[int, ...]


def memory_order(shape: Shape, strides: Sequence[int]) -> Order | None:
    """The dims from outermost to innermost, or None for row-major. A dim that does not move keeps its place."""
    moving = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
    ranked = sorted(moving, key=lambda dim: -abs(strides[dim]))
    if ranked == moving:
        return None
    places = dict(zip(moving, ranked, strict=True))
    return tuple(places.get(dim, dim) for dim in range(len(shape)))


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def reinterpret(x: Node, dtype: DType) -> Node:
    """The bytes of `x` as a flat array of `dtype`. Bytes that do not fill an element are dropped."""
    if x.dtype != dtype:
        if x.dtype in COMPLEX:
            return reinterpret(stack(parts_of(build.reshape(x, (x.size,))), 1), dtype)
        if x.dtype == PRED or dtype == PRED:
            return build.cast(
                reinterpret(build.cast(x, U8) if x.dtype == PRED else x, U8 if dtype == PRED else dtype), dtype
            )
        if dtype in COMPLEX:
            x = reinterpret(x, real_part(dtype))
            return ops.elementwise("complex", *(build.slice_dim(x, 0, start, x.size // 2 * 2, 2) for start in (0, 1)))
        if (ratio := dtype.itemsize // x.dtype.itemsize) > 1:
            whole = build.slice_dim(build.reshape(x, (x.size,)), 0, 0, x.size // ratio * ratio)
            x = build.reshape(whole, (x.size // ratio, ratio))
        x = ops.bitcast_convert(x, dtype=dtype)
    return build.reshape(x, (x.size,))


class _Block(NamedTuple):
    """A layout as a slice of the storage, once that is reshaped to `base`."""

    base: Shape
    starts: list[int]
    sizes: list[int]
    steps: list[int]
    moving: list[int]  # the view's dims that are longer than 1 and not broadcast, outermost first
    reversed_dims: list[int]


def _block_of(layout: Layout, shape: Shape) -> _Block | None:
    moving = sorted((dim for dim, stride in enumerate(layout.strides) if stride), key=lambda d: -abs(layout.strides[d]))
    runs = Layout(tuple(layout.shape[d] for d in moving), tuple(abs(layout.strides[d]) for d in moving))
    pitches = (math.prod(shape), *runs.strides, 1)
    nested = tuple(pitches[i] // pitches[i + 1] for i in range(len(pitches) - 1))
    for base, walked in ((shape, runs), (shape, runs.merged()), (nested, runs), ((pitches[0],), runs.merged())):
        if math.prod(base) != pitches[0]:
            continue
        units = dense_strides(base)
        starts = [layout.span()[0] // unit % size for unit, size in zip(units, base, strict=True)]
        sizes, steps = [1] * len(base), [1] * len(base)
        for size, stride in zip(walked.shape, walked.strides, strict=True):
            dim = next(dim for dim, unit in enumerate(units) if unit <= stride)
            step, rest = divmod(stride, units[dim])
            if rest or sizes[dim] > 1 or starts[dim] + (size - 1) * step >= base[dim]:
                break
            sizes[dim], steps[dim] = size, step
        else:
            return _Block(base, starts, sizes, steps, moving, [dim for dim in moving if layout.strides[dim] < 0])
    return None


def _flipped(x: Node, dims: Sequence[int]) -> Node:
    return ops.reverse(x, dims=sorted(dims)) if dims else x


def read_layout(x: Node, layout: Layout) -> Node:
    block = _block_of(layout, x.shape)
    if block is None:
        return ops.window(x, layout=layout)
    if tuple(block.sizes) != block.base:
        limits = [a + (n - 1) * step + 1 for a, n, step in zip(block.starts, block.sizes, block.steps, strict=True)]
        x = ops.slice_(build.reshape(x, block.base), starts=block.starts, limits=limits, strides=block.steps)
    kept = [size if stride else 1 for size, stride in zip(layout.shape, layout.strides, strict=True)]
    order = memory_order(layout.shape, layout.strides) or range(len(kept))
    x = build.transpose(build.reshape(x, [kept[dim] for dim in order]), inverse(order))
    return build.broadcast_to(_flipped(x, block.reversed_dims), layout.shape)


def write_layout(x: Node, layout: Layout, value: Node) -> Node:
    block = _block_of(layout, x.shape)
    if block is None or max(block.steps, default=1) > 1 or math.prod(block.sizes) != value.size:
        places = read_layout(ops.iota(dtype=S64, shape=(x.size,), dim=0), layout)
        return put(build.reshape(x, (x.size,)), value, None, [0], 0, places)
    order = memory_order(layout.shape, layout.strides) or range(value.rank)
    value = build.transpose(_flipped(value, block.reversed_dims), order)
    if value.size == x.size:
        return value
    starts = [build.scalar(start, S64) for start in block.starts]
    return ops.dynamic_update_slice(build.reshape(x, block.base), build.reshape(value, block.sizes), *starts)
