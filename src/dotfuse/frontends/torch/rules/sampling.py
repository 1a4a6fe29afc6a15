"""Reading images between their pixels: antialiased resizing, and sampling on a grid."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import and_

from dotfuse.arrays.elementwise import apply, clip, eq, maximum, minimum, ne, where
from dotfuse.arrays.indexing import put, take
from dotfuse.arrays.shapes import Ints, positions, repeated_over, replaced, stack
from dotfuse.arrays.statistics import total
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.movement import select
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.sizes import differ
from dotfuse.ir.types import FLOATS, S64, DType

_LINEAR, _NEAREST = range(2)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _cubic(x: Node) -> Node:
    """Keys's kernel, with a = -1/2."""
    return where(x < 1, (x * 1.5 - 2.5) * x * x + 1, where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0))


# By their reach, in pixels.
_FILTERS: dict[int, Callable[[Node], Node]] = {1: lambda x: maximum(1 - x, 0), 2: _cubic}


def _filter_taps(
    reach: int, extent: int, size: int, align_corners: bool, scale: float | None, dtype: DType
) -> tuple[Node, Node]:
    """For each of `size` pixels, those that it reads and their weights. A tap that is not used reads `extent`."""
    if align_corners or not scale:
        over, under = (extent, size) if not align_corners else (extent - 1, size - 1) if size > 1 else (0, 1)
        ratio, widest = build.scalar(over, dtype) / under, max(-(-reach * over // under), reach)
    else:
        ratio, widest = build.scalar(1 / scale, dtype), math.ceil(reach * max(1 / scale, 1))
    stretch, steps = maximum(ratio, 1), positions([size, 2 * widest + 1], 1)
    centres = (positions(steps.shape, 0, dtype) + 0.5) * ratio
    starts, ends = (build.cast(centres + stretch * side + 0.5, S64) for side in (-reach, reach))
    places = maximum(starts, 0) + steps
    is_used = places < minimum(ends, extent)
    weights = where(is_used, _FILTERS[reach](abs((build.cast(places, dtype) - centres + 0.5) / stretch)), 0)
    sums = repeated_over(total(weights, [1]), weights, [1])
    return where(is_used, places, extent), where(eq(sums, 0), weights, weights / sums)


def _antialiased(
    reach: int, context: Context, x: Node, sizes: Ints, align_corners: bool, *scales: float | None
) -> Node:
    if x.dtype not in FLOATS:
        raise UnsupportedError("eager resizes integers in fixed point")
    x = context.wide(x)
    for dim, size, scale in itertools.zip_longest((2, 3), sizes, scales):
        if differ(size, x.shape[dim]):
            places, weights = _filter_taps(reach, x.shape[dim], size, align_corners, scale, x.dtype)
            pixels = take(x, [dim], dim, places)
            spread = partial(ops.broadcast, shape=pixels.shape, dims=[dim, dim + 1])
            x = total(where(spread(places < x.shape[dim]), pixels * spread(weights), 0), [dim + 1])
    return x


def _antialiased_backward(
    reach: int, context: Context, grad: Node, sizes: Ints, shape: Ints, align_corners: bool, *scales: float | None
) -> Node:
    grad = context.wide(grad)
    for dim, size, scale in itertools.zip_longest((2, 3), sizes, scales):
        if scale or differ(size, shape[dim]):  # here eager heeds a scale that keeps the size
            places, weights = _filter_taps(reach, shape[dim], size, align_corners, scale, grad.dtype)
            shares = stack([grad], dim + 1) * build.reshape(weights, weights.shape + (1,) * (3 - dim))
            zeros = build.full(0, grad.dtype, replaced(grad.shape, dim, shape[dim]))
            grad = put(zeros, shares, "add", [dim], dim, places)
    return grad


for _name, _reach in (("bilinear", 1), ("bicubic", 2)):
    rule(f"_upsample_{_name}2d_aa.default")(partial(_antialiased, _reach))
    rule(f"_upsample_{_name}2d_aa_backward.default")(partial(_antialiased_backward, _reach))


def _source_place(coordinate: Node, extent: int, padding: int, align_corners: bool) -> tuple[Node, Node]:
    """A coordinate from -1 to 1 as a place among the pixels, and the derivative of that."""
    span = build.scalar(extent - 1 if align_corners else extent, coordinate.dtype)
    margin = 0 if align_corners else 0.5
    place, slope = (coordinate + 1) * (span * 0.5) - margin, span * 0.5
    if padding == _REFLECTION:
        distance = abs(place + margin)
        rest, is_mirrored = distance % span, ne(apply("floor", distance / span) % 2, 0)
        slope = where(is_mirrored ^ (place + margin < 0), -slope, slope)
        place = where(eq(span, 0), 0, where(is_mirrored, span - rest, rest) - margin)
    if padding != _ZEROS:
        slope = where((place <= 0) | (place >= extent - 1), 0, slope)
        place = where(ne(place, place), extent - 1, clip(place, 0, extent - 1))
    return place, slope


class _Grid:
    """The pixels that each point of a grid reads. Arrays have the dims of the points, and then the channels."""

    def __init__(self, context: Context, x: Node, grid: Node, mode: int, padding: int, align_corners: bool) -> None:
        if mode not in (_LINEAR, _NEAREST):
            raise UnsupportedError("it is bicubic")
        self.mode, self.extents, self.dims = mode, x.shape[2:], range(x.rank - 1)
        self.image = self.channels_last(context.wide(x))
        coordinates = [stack([select(context, context.wide(grid), -1, ~dim)], x.rank - 1) for dim in range(x.rank - 2)]
        found = map(partial(_source_place, padding=padding, align_corners=align_corners), coordinates, self.extents)
        self.places, self.slopes = zip(*found, strict=True)

    @staticmethod
    def channels_last(x: Node) -> Node:
        return build.transpose(x, [0, *range(2, x.rank), 1])

    @staticmethod
    def channels_first(x: Node) -> Node:
        return build.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])

    def _neighbours(self, place: Node) -> list[tuple[Node, Node, int]]:
        if self.mode == _NEAREST:
            return [(apply("round-nearest-even", place), build.full_like(place, 1), 0)]
        low = apply("floor", place)
        return [(low, low + 1 - place, -1), (low + 1, place - low, 1)]

    def corners(self) -> Iterator[tuple[list[Node], Node, Sequence[Node], Ints]]:
        """Each one's indices, whether it is in the image, and for each dim its weight and the derivative of that."""
        for corner in itertools.product(*map(self._neighbours, self.places)):
            pixels, weights, signs = zip(*corner, strict=True)
            inside = reduce(and_, [(at >= 0) & (at < size) for at, size in zip(pixels, self.extents, strict=True)])
            points = inside.shape[:-1]
            indices = [build.reshape(where(inside, build.cast(at, S64), -1), points) for at in pixels]
            yield [positions(points, 0), *indices], inside, weights, signs


@rule("grid_sampler_3d")
def grid_sample(context: Context, x: Node, grid: Node, mode: int, padding: int, align_corners: bool) -> Node:
    points = _Grid(context, x, grid, mode, padding, align_corners)
    terms = [
        where(inside, take(points.image, points.dims, 0, *indices) * math.prod(weights[1:], start=weights[0]), 0)
        for indices, inside, weights, _ in points.corners()
    ]
    return points.channels_first(sum(terms[1:], terms[0]))


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def grid_sample_backward(
    context: Context, grad: Node, x: Node, grid: Node, mode: int, padding: int, align_corners: bool, wanted: Ints
) -> list[Node]:
    points = _Grid(context, x, grid, mode, padding, align_corners)
    grad = points.channels_last(context.wide(grad))
    for_image = build.full_like(points.image, 0)
    for_places = [build.full_like(place, 0) for place in points.places]
    for indices, inside, weights, signs in points.corners():
        for_image = put(for_image, math.prod(weights, start=grad), "add", points.dims, 0, *indices)
        if mode == _LINEAR:
            effect = stack([total(take(points.image, points.dims, 0, *indices) * grad, [x.rank - 1])], x.rank - 1)
            for dim, sign in enumerate(signs):
                others = *weights[:dim], *weights[dim + 1 :]
                for_places[dim] += where(inside, math.prod(others, start=effect * sign), 0)
    for_grid = [part * slope for part, slope in zip(for_places, points.slopes, strict=True)]
    return [points.channels_first(for_image), ops.concatenate(*reversed(for_grid), dim=x.rank - 1)]
