"""Sums, moments and norms over some dims, which the results do not keep."""

import math

from dotfuse.arrays.elementwise import apply, ne, sqrt
from dotfuse.arrays.shapes import Ints, repeated_over
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX


def count(x: Node, dims: Ints) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def total(x: Node, dims: Ints) -> Node:
    return build.reduce_with("add", x, dims)


def running(name: str, x: Node, dim: int) -> Node:
    """The cumulative form of one of `build.MONOIDS`."""
    return build.reduce_window_with(name, x, build.running_window(x, dim)) if x.rank and x.size else x


def mean(x: Node, dims: Ints) -> Node:
    return total(x, dims) / count(x, dims)


def squared_magnitude(x: Node) -> Node:
    return apply("real", x) ** 2 + apply("imag", x) ** 2 if x.dtype in COMPLEX else x**2


def moments(x: Node, dims: Ints, correction: float = 0) -> tuple[Node, Node, Node]:
    """The mean, each element's distance from it, and the variance. Two passes keep a large mean from cancelling."""
    average = mean(x, dims)
    centred = x - repeated_over(average, x, dims)
    return average, centred, total(squared_magnitude(centred), dims) / max(count(x, dims) - correction, 0)


def norm(order: float, x: Node, dims: Ints) -> Node:
    if order == 2:
        return sqrt(total(squared_magnitude(x), dims))
    sizes = abs(x)
    if order == 0:
        return total(build.cast(ne(sizes, 0), sizes.dtype), dims)
    if math.isinf(order):
        return build.reduce_with("maximum" if order > 0 else "minimum", sizes, dims)
    return total(sizes**order, dims) ** (1 / order)
