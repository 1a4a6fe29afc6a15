"""Pooling to a given size, whose windows may differ in length and overlap."""

import math
from functools import partial

from dotfuse.arrays.elementwise import minimum, where
from dotfuse.arrays.indexing import take
from dotfuse.arrays.shapes import Ints, along, flat_positions, positions, replaced
from dotfuse.arrays.statistics import total
from dotfuse.frontends.torch.rules.pooling import keep_largest, largest_initials, max_pool_backward
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node


def _bounds(extent: int, count: int) -> tuple[Node, Node]:
    """Where each of `count` windows starts and ends."""
    numbers = positions([count], 0)
    return numbers * extent / count, (numbers * extent + (extent + count - 1)) / count


def _windows(x: Node, dim: int, count: int) -> tuple[Node, Node | None]:
    """`x` with `dim` split into windows and taps, and which taps are real. The others repeat a window's last."""
    extent = x.shape[dim]
    if not count:
        return build.full(0, x.dtype, replaced(x.shape, dim, 0, 1)), None
    if extent % count == 0:
        return build.reshape(x, replaced(x.shape, dim, count, extent // count)), None
    taps = positions([count, (extent + 2 * count - 2) // count], 1)
    starts, ends = (along(bound, taps, 0) for bound in _bounds(extent, count))
    windows = take(x, [dim], dim, minimum(starts + taps, ends - 1))
    return windows, ops.broadcast(starts + taps < ends, shape=windows.shape, dims=[dim, dim + 1])


def _window_sums(x: Node, sizes: Ints) -> Node:
    for dim, count in enumerate(sizes, x.rank - len(sizes)):
        windows, is_real = _windows(x, dim, count)
        x = total(windows if is_real is None else where(is_real, windows, 0), [dim + 1])
    return x


def _shared_out(pooled: Node, extents: Ints) -> Node:
    """Each element over the size of its window."""
    lengths = []
    for dim, extent in enumerate(extents, -len(extents)):
        starts, ends = _bounds(extent, pooled.shape[dim])
        lengths.append(build.reshape(build.cast(ends - starts, pooled.dtype), starts.shape + (1,) * (-dim - 1)))
    return pooled / math.prod(lengths[1:], start=lengths[0])


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def average_pool(context: Context, x: Node, sizes: Ints) -> Node:
    return _shared_out(_window_sums(context.wide(x), sizes), x.shape[-len(sizes) :])


def _average_pool_backward(rank: int, context: Context, grad: Node, x: Node) -> Node:
    """The windows that hold an element are themselves a window of pooling the other way."""
    return _window_sums(_shared_out(context.wide(grad), x.shape[-rank:]), x.shape[-rank:])


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def max_pool(context: Context, x: Node, sizes: Ints) -> list[Node]:
    largest, pairs = x, [x, build.broadcast_to(flat_positions(x.shape[-len(sizes) :]), x.shape)]
    for dim, count in enumerate(sizes, x.rank - len(sizes)):
        largest = build.reduce_with("maximum", _windows(largest, dim, count)[0], [dim + 1])
        windows = [_windows(y, dim, count)[0] for y in pairs]
        reduced = ops.reduce(*windows, *largest_initials(x.dtype), dims=[dim + 1], combiner=keep_largest(x.dtype))
        pairs = ops.results(reduced)
    return [largest, pairs[1]]


for _rank in (2, 3):
    rule(f"_adaptive_avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))
    rule(f"adaptive_max_pool{_rank}d_backward")(partial(max_pool_backward, _rank))
