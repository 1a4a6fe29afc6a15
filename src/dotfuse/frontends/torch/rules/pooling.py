"""Pooling over the last two or three dims, and its gradients."""

import math
from functools import cache, partial
from typing import Any

from dotfuse.arrays.elementwise import maximum, minimum, ne, where
from dotfuse.arrays.ordering import precedes
from dotfuse.arrays.shapes import Ints, flat_positions, positions, stack
from dotfuse.frontends.torch.rules.arguments import as_node, per_dim
from dotfuse.frontends.torch.rules.convolution import Spacing, spacings
from dotfuse.frontends.torch.rules.indexing import scatter_along
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.types import S64, DType


def _places(dim: Spacing, size: int, ceil_mode: bool) -> int:
    room = size + 2 * dim.padding - dim.reach - 1
    if not ceil_mode:
        return room // dim.stride + 1
    # The last window may hang over the edge, but must start inside the image.
    return min(-(-room // dim.stride), (size + dim.padding - 1) // dim.stride) + 1


def _whole_window(x: Node, window: list[ops.WindowDim]) -> list[ops.WindowDim]:
    return [ops.WindowDim(1)] * (x.rank - len(window)) + window


def _window(x: Node, spacing: list[Spacing], ceil_mode: bool) -> list[ops.WindowDim]:
    window = [
        dim.forwards()._replace(high=dim.padding + max(dim.covered(_places(dim, size, ceil_mode)) - size, 0))
        if ceil_mode
        else dim.forwards()
        for dim, size in zip(spacing, x.shape[-len(spacing) :], strict=True)
    ]
    return _whole_window(x, window)


@cache
def keep_largest(dtype: DType) -> Graph:
    """Eager picks the first of equal numbers, and the last of several NaNs."""

    def combine(a: Node, at_a: Node, b: Node, at_b: Node) -> list[Node]:
        wins = precedes(b, a) | (~precedes(a, b) & ((at_a < at_b) ^ ne(a, a)))
        return [where(wins, a, b), where(wins, at_a, at_b)]

    with located(None):
        return build.scalar_graph([dtype, S64, dtype, S64], combine, "argmaximum")


def largest_initials(dtype: DType) -> list[Node]:
    return [ops.constant(value=build.identity(*start)) for start in (("maximum", dtype), ("minimum", S64))]


def _max_pool(
    rank: int,
    context: Context,
    x: Node,
    taps: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> list[Node]:
    window = _window(x, spacings(per_dim(taps, rank), stride or taps, padding, dilation), ceil_mode)
    places = build.broadcast_to(flat_positions(x.shape[-rank:]), x.shape)
    pairs = ops.reduce_window(x, places, *largest_initials(x.dtype), window=window, combiner=keep_largest(x.dtype))
    return [build.reduce_window_with("maximum", x, window), ops.results(pairs)[1]]


def max_pool_backward(rank: int, context: Context, grad: Node, x: Node, *rest: Any) -> Node:
    def flat(y: Node) -> Node:
        return build.reshape(y, (*y.shape[:-rank], math.prod(y.shape[-rank:])))

    grad = flat(context.wide(grad))
    zeros = build.full(0, grad.dtype, flat(x).shape)
    return build.reshape(scatter_along(zeros, grad.rank - 1, flat(rest[-1]), grad, "add"), x.shape)


def _divisor(x: Node, spacing: list[Spacing], ceil_mode: bool, count_padding: bool, override: int | None) -> Node:
    """How many elements each window averages."""
    if override:
        return as_node(override, x.dtype)
    counts = as_node(1, S64)
    for dim, size in zip(spacing, x.shape[-len(spacing) :], strict=True):
        if not ceil_mode and (count_padding or not dim.padding):
            lengths = as_node(dim.taps, S64)
        else:
            starts = positions([_places(dim, size, ceil_mode)], 0) * dim.stride - dim.padding
            margin = dim.padding if count_padding else 0
            lengths = minimum(starts + dim.taps, size + margin) - maximum(starts, -margin)
        counts = (stack([counts], counts.rank) if counts.rank else counts) * lengths
    return build.cast(counts, x.dtype)


def _average_pool(
    rank: int,
    context: Context,
    x: Node,
    taps: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    override: int | None = None,
) -> Node:
    x, spacing = context.wide(x), spacings(per_dim(taps, rank), stride or taps, padding, 1)
    sums = build.reduce_window_with("add", x, _window(x, spacing, ceil_mode))
    return sums / _divisor(x, spacing, ceil_mode, count_padding, override)


def _average_pool_backward(
    rank: int, context: Context, grad: Node, x: Node, taps: Ints, stride: Ints, padding: Ints, *averaging: Any
) -> Node:
    spacing = spacings(per_dim(taps, rank), stride or taps, padding, 1)
    shares = context.wide(grad) / _divisor(context.wide(x), spacing, *averaging)
    window = list(map(Spacing.backwards, spacing, grad.shape[-rank:], x.shape[-rank:]))
    return build.reduce_window_with("add", shares, _whole_window(x, window))


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices_backward")(partial(max_pool_backward, _rank))
    rule(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))
