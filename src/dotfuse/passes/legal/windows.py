"""Pooling and its gradient, as reductions over a view whose windows may overlap."""

from collections.abc import Sequence

from dotfuse.arrays.elementwise import apply, eq, where
from dotfuse.arrays.shapes import along, positions
from dotfuse.errors import UnsupportedError
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Layout, dense_strides
from dotfuse.ir.ops import WindowDim
from dotfuse.ir.ops.reductions import window_counts
from dotfuse.ir.types import S32, S64, Shape
from dotfuse.passes.patterns import uniform_value
from dotfuse.passes.rewrite import Replacement, Rules, inline

RULES = Rules()

POINT = WindowDim(1)
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def padded(x: Node, fill: Node, window: Sequence[WindowDim], *, always: bool = False) -> Node:
    """A pad is stored row-major, so `always` fixes the layout that a window will read."""
    padding = [(dim.low, dim.high, dim.base_dilation - 1) for dim in window]
    return ops.pad(x, fill, padding=padding) if always or any(map(any, padding)) else x


def window_axes(x: Node, window: Sequence[WindowDim]) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """For each dim of padded `x`, the (size, stride) from window to window, and from tap to tap."""
    steps = dense_strides(x.shape)
    counts = window_counts(x.shape, [dim._replace(low=0, high=0, base_dilation=1) for dim in window])
    places = [(count, step * dim.stride) for count, step, dim in zip(counts, steps, window, strict=True)]
    return places, [(dim.size, step * dim.window_dilation) for step, dim in zip(steps, window, strict=True)]


def view(x: Node, axes: Sequence[tuple[int, int]]) -> Node:
    return ops.window(x, layout=Layout(tuple(size for size, _ in axes), tuple(stride for _, stride in axes)))


def _windows(x: Node, window: Sequence[WindowDim]) -> Node:
    """A dim for each dim of padded `x`, then one for the taps along each dim that has several."""
    places, taps = window_axes(x, window)
    return view(x, places + [tap for tap in taps if tap[0] > 1])


@RULES.on("reduce-window")
def cumulative_as_scan(node: Node) -> Replacement:
    window, combiner = node.attrs["window"], node.attrs["combiner"]
    spanned = [dim for dim, each in enumerate(window) if each != POINT]
    if len(spanned) != 1:
        return None
    dim, size = spanned[0], window[spanned[0]].size
    if size < node.shape[dim] or window[dim] not in (WindowDim(size, low=size - 1), WindowDim(size, high=size - 1)):
        return None
    # Padding repeats the initial value, which a scan takes once.
    name, initial = build.monoid_of(combiner), uniform_value(node.operands[-1])
    if name in ("add", "multiply", "xor") and initial is not None and initial != build.identity(name, node.dtype):
        return None
    return ops.results(ops.scan(*node.operands, dim=dim, reverse=window[dim].high > 0, combiner=combiner))


@RULES.on("reduce-window")
def reduce_over_windows(node: Node) -> Replacement:
    count, window = len(node.types), node.attrs["window"]
    arrays, initials = node.operands[:count], node.operands[count:]
    # With channels innermost, the taps of neighbouring results fill whole vectors.
    turned = node.rank == 4 and window[:2] == (POINT, POINT) and window[3] != POINT and node.shape[1] > 1
    if turned:
        arrays = tuple(build.transpose(array, _CHANNELS_LAST) for array in arrays)
        window = [window[dim] for dim in _CHANNELS_LAST]
    views = [_windows(padded(x, fill, window, always=turned), window) for x, fill in zip(arrays, initials, strict=True)]
    reduced = ops.reduce(*views, *initials, dims=range(node.rank, views[0].rank), combiner=node.attrs["combiner"])
    return [build.transpose(result, _CHANNELS_FIRST) if turned else result for result in ops.results(reduced)]


@RULES.on("select-and-scatter")
def scatter_to_chosen_taps(node: Node) -> Replacement:
    x, source, initial = node.operands
    window, combiner = node.attrs["window"], node.attrs["combiner"]
    if any(dim.base_dilation > 1 for dim in window):
        raise UnsupportedError("select-and-scatter cannot dilate its operand", node.source)
    chosen = _chosen_taps(x, window, node.attrs["selector"])
    name = build.monoid_of(combiner)
    if name and all(dim.size <= dim.stride and dim.window_dilation == 1 for dim in window):
        values = apply(name, initial, source)
        return _placed_by_select(values, initial, chosen, window, x.shape)
    steps = dense_strides(x.shape)
    weights = {dim: window[dim].stride * step for dim, step in enumerate(steps)}
    corner = _weighted_iotas(chosen, weights) - sum(dim.low * step for dim, step in zip(window, steps, strict=True))
    applies = chosen >= 0
    position = build.cast(where(applies, corner + chosen, 0), S64)
    operands = build.broadcast_to(initial, [x.size]), source, applies, position
    flat = ops.update(*operands, count=1, start_dims=[0], walks=[None] * x.rank, combiner=combiner, unique=False)
    return build.reshape(flat, x.shape)


def _weighted_iotas(like: Node, weights: dict[int, int]) -> Node:
    """The sum of each dim's coordinate times its weight."""
    total = build.full_like(like, 0)
    for dim, weight in weights.items():
        total += along(positions([like.shape[dim]], 0, like.dtype), like, dim) * weight
    return total


def _chosen_taps(x: Node, window: Sequence[WindowDim], selector: Graph) -> Node:
    """How far each window's chosen element lies from the window's corner in row-major `x`, or -1 if it has none."""
    unused = build.scalar(0, x.dtype)
    values = _windows(padded(x, unused, window), window)
    steps = dense_strides(x.shape)
    reach = sum(
        step * (size + abs(dim.low) + abs(dim.high) + dim.stride)
        for step, size, dim in zip(steps, x.shape, window, strict=True)
    )
    zeros = build.full(0, S32 if reach < 2**31 else S64, values.shape)
    tap_dims = dict(zip((d for d in range(x.rank) if window[d].size > 1), range(x.rank, values.rank), strict=True))
    offsets = _weighted_iotas(zeros, {tap: steps[d] * window[d].window_dilation for d, tap in tap_dims.items()})
    for d, dim in enumerate(window):
        if dim.low or dim.high:
            weights = {d: dim.stride} | ({tap_dims[d]: dim.window_dilation} if d in tap_dims else {})
            place = _weighted_iotas(zeros, weights) - dim.low
            offsets = where((place >= 0) & (place < x.shape[d]), offsets, -1)

    def choose(held: Node, held_tap: Node, new: Node, new_tap: Node) -> list[Node]:
        keep = (new_tap < 0) | ((held_tap >= 0) & inline(selector, [held, new])[0])
        return [where(keep, held, new), where(keep, held_tap, new_tap)]

    combiner = build.scalar_graph([x.dtype, zeros.dtype] * 2, choose, "choose")
    operands = values, offsets, unused, build.scalar(-1, zeros.dtype)
    return ops.results(ops.reduce(*operands, dims=list(tap_dims.values()), combiner=combiner, ordered=True))[1]


def _placed_by_select(values: Node, fill: Node, chosen: Node, window: Sequence[WindowDim], shape: Shape) -> Node:
    """Windows that do not overlap tile the result, so each element only asks whether it was chosen."""
    tiles = [size for count, dim in zip(values.shape, window, strict=True) for size in (count, dim.stride)]
    values, chosen = (ops.broadcast(x, shape=tiles, dims=range(0, len(tiles), 2)) for x in (values, chosen))
    offsets = _weighted_iotas(chosen, {2 * dim + 1: step for dim, step in enumerate(dense_strides(shape))})
    placed = where(eq(offsets, chosen), values, fill)
    tiled = build.reshape(placed, [count * stride for count, stride in zip(tiles[::2], tiles[1::2], strict=True)])
    margins = [
        WindowDim(1, low=-dim.low, high=size + dim.low - covered)
        for dim, size, covered in zip(window, shape, tiled.shape, strict=True)
    ]
    return padded(tiled, fill, margins)
