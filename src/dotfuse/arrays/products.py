"""Sums of products over labelled dims."""

from collections.abc import Hashable, Mapping

from dotfuse.arrays.shapes import Labels, arranged, broadcast_shapes
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.table import bad_shape
from dotfuse.ir.types import DType

Labelled = tuple[Node, list[Hashable]]


def labelled_dot(lhs: Node, left: Labels, rhs: Node, right: Labels, kept: Labels, dtype: DType) -> Labelled:
    """Sum over the labels that both have, but for those that are `kept`. The dims come in the dot's own order."""
    batch = [label for label in kept if label in left and label in right]
    summed = [label for label in left if label in right and label not in batch]
    pairs = [([*map(left.index, labels)], [*map(right.index, labels)]) for labels in (summed, batch)]
    product = ops.dot(lhs, rhs, contracting=pairs[0], batch=pairs[1], dtype=dtype)
    return product, batch + [label for label in (*left, *right) if label not in batch + summed]


def contract(lhs: Node, left: Labels, rhs: Node, right: Labels, out: Labels, dtype: DType) -> Node:
    return arranged(*labelled_dot(lhs, left, rhs, right, out, dtype), out)


def without_stretched(x: Node, labels: Labels, sizes: Mapping[Hashable, int]) -> Labelled:
    """Drop the dims of size 1 that are broadcast, so that a shared matrix is packed once and not for each batch."""
    kept = [dim for dim, label in enumerate(labels) if x.shape[dim] == sizes.get(label, x.shape[dim])]
    return build.reshape(x, [x.shape[dim] for dim in kept]), [labels[dim] for dim in kept]


def matmul(a: Node, b: Node, dtype: DType) -> Node:
    """As in NumPy: either may be a vector, and batch dims broadcast."""
    if (batch := broadcast_shapes(a.shape[:-2], b.shape[:-2])) is None:
        raise bad_shape(f"cannot multiply {a.type} by {b.type}: batch sizes {a.shape[:-2]} and {b.shape[:-2]} differ")
    sizes: dict[Hashable, int] = dict(enumerate(batch, -len(batch)))
    left = [*range(2 - a.rank, 0), "row", "inner"][-a.rank :]
    right = [*range(2 - b.rank, 0), "inner", "column"][: b.rank]
    out = [label for label in (*sizes, "row", "column") if label in left + right]
    return contract(*without_stretched(a, left, sizes), *without_stretched(b, right, sizes), out, dtype)
