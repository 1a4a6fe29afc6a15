"""Reading and writing at the positions that arrays hold, as NumPy's advanced indexing does.

There is an index for each of `dims`. They broadcast together, and their dims go at `place` among those not indexed.
"""

from collections.abc import Sequence
from typing import Any

from dotfuse.arrays.shapes import Ints, broadcast_together, collapsed, stack
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import S64, Shape


def _addressing(x: Node, dims: Ints, place: int, indices: Sequence[Node]) -> tuple[Node, int, list[int], Shape]:
    """The index vectors, the dim that holds each, and the dims that walk `x` in the picked elements' shape."""
    columns = broadcast_together(*(build.cast(index, S64) for index in indices))
    batch, rest = columns[0].shape, tuple(size for dim, size in enumerate(x.shape) if dim not in dims)
    walking = [dim if dim < place else dim + len(batch) for dim in range(len(rest))]
    return stack(columns, len(batch)), len(batch), walking, rest[:place] + batch + rest[place:]


def take(x: Node, dims: Ints, place: int, *indices: Node) -> Node:
    """Indices that are out of range are clamped."""
    vectors, last, walking, shape = _addressing(x, dims, place, indices)
    if 0 in shape or not x.size:
        return build.full(0, x.dtype, shape)
    sizes = collapsed(x.shape, dims)
    return ops.gather(
        x, vectors, offset_dims=walking, collapsed_dims=dims, index_map=dims, index_vector_dim=last, slice_sizes=sizes
    )


def take_along(x: Node, dim: int, places: Node) -> Node:
    """`places` has the sizes of `x` in every other dim."""
    if not (places.size and x.size):
        return build.full(0, x.dtype, places.shape)
    others = [other for other in range(x.rank) if other != dim]
    addressing: Any = {"index_map": [dim], "index_vector_dim": x.rank, "batching": (others, others)}
    return ops.gather(x, places, offset_dims=(), collapsed_dims=[dim], slice_sizes=[1] * x.rank, **addressing)


def put(x: Node, updates: Node, monoid: str | None, dims: Ints, place: int, *indices: Node) -> Node:
    """`updates` broadcast, and with no `monoid` they replace. Those that are out of range are dropped."""
    vectors, last, walking, shape = _addressing(x, dims, place, indices)
    if 0 in shape:
        return x
    updates = build.broadcast_to(build.reshape(updates, updates.shape[max(updates.rank - len(shape), 0) :]), shape)
    operands, combiner = (x, vectors, updates), build.combiner(monoid, x.dtype)
    return ops.scatter(
        *operands, window_dims=walking, inserted_dims=dims, index_map=dims, index_vector_dim=last, combiner=combiner
    )
