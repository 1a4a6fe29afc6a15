"""Slicing at run time, gather and scatter become `lookup` and `update`, with their bounds checks spelled out."""

from collections.abc import Sequence
from functools import reduce

from dotfuse.arrays.elementwise import eq, minimum
from dotfuse.arrays.shapes import corner, replaced
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import MAX_ELEMENTS, PRED, S64, U64, Shape
from dotfuse.passes.patterns import replaces, spread
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()


@RULES.on("dynamic-slice")
def dynamic_slice_as_lookup(node: Node) -> Replacement:
    x, *starts = node.operands
    return _lookup(x, _block_starts(x, starts, node.shape), range(x.rank), node.shape)


@RULES.on("dynamic-update-slice")
def dynamic_update_slice_as_update(node: Node) -> Replacement:
    x, block, *starts = node.operands
    placed = _block_starts(x, starts, block.shape)
    operands = x, block, build.full(True, PRED, block.shape), *placed.values()
    return ops.update(*operands, count=1, start_dims=list(placed), walks=range(x.rank), combiner=None, unique=True)


@RULES.on("gather")
def gather_as_lookup(node: Node) -> Replacement:
    (x, indices), attrs = node.operands, node.attrs
    batch_dims, walks = _walks(node, node.rank, attrs["offset_dims"], attrs["collapsed_dims"])
    starts = {
        dim: spread(_clamped(start, room), node.shape, batch_dims)
        for dim, start in _coordinates(node, indices).items()
        if (room := x.shape[dim] - max(attrs["slice_sizes"][dim], 1))
    }
    return _lookup(x, starts, walks, node.shape)


@RULES.on("scatter")
def scatter_as_update(node: Node) -> Replacement:
    count, attrs = len(node.types), node.attrs
    arrays, indices, updates = node.operands[:count], node.operands[count], node.operands[count + 1 :]
    shape = updates[0].shape
    batch_dims, walks = _walks(node, len(shape), attrs["window_dims"], attrs["inserted_dims"])
    extents = dict(zip(walks, shape, strict=True))
    starts, fits = {}, [build.full(True, PRED, [shape[dim] for dim in batch_dims])]
    for dim, start in _coordinates(node, indices).items():
        clamped = _clamped(start, node.shape[dim] - extents.get(dim, 1))
        starts[dim] = spread(clamped, shape, batch_dims)
        fits.append(eq(start, clamped))
    starts = starts or {0: build.full(0, S64, shape)}
    updated = ops.update(
        *(build.reshape(array, node.shape or (1,)) for array in arrays),
        *updates,
        spread(reduce(ops.OPS["and"], fits), shape, batch_dims),
        *starts.values(),
        count=count,
        start_dims=list(starts),
        walks=walks,
        combiner=None if replaces(attrs["combiner"]) else attrs["combiner"],
        unique=all(walk is not None or size == 1 for walk, size in zip(walks, shape, strict=True)),
    )
    return [build.reshape(result, node.shape) for result in ops.results(updated)]


def _lookup(x: Node, starts: dict[int, Node], walks: Sequence[int | None], shape: Shape) -> Node:
    if starts:
        return ops.lookup(x, *starts.values(), start_dims=list(starts), walks=walks)
    # Nothing depends on the indices, so this is a view.
    sizes = [shape[walks.index(dim)] if dim in walks else 1 for dim in range(x.rank)]
    walked = [dim for dim in range(x.rank) if dim in walks]
    block = corner(x, sizes)
    return spread(build.reshape(block, [sizes[dim] for dim in walked]), shape, [walks.index(dim) for dim in walked])


def _block_starts(x: Node, starts: Sequence[Node], shape: Shape) -> dict[int, Node]:
    return {
        dim: build.broadcast_to(_clamped(_as_s64(start), x.shape[dim] - shape[dim]), shape)
        for dim, start in enumerate(starts)
        if shape[dim] < x.shape[dim]
    }


def _walks(
    node: Node, rank: int, window_dims: Sequence[int], dropped: Sequence[int]
) -> tuple[list[int], list[int | None]]:
    """The dims that the indices vary along, and for every dim the dim of the array that it steps along, if any."""
    array_batching, index_batching = node.attrs["batching"]
    batch_dims = [dim for dim in range(rank) if dim not in window_dims]
    kept = [dim for dim in range(node.operands[0].rank) if dim not in (*dropped, *array_batching)]
    walks = dict(zip(sorted(window_dims), kept, strict=True))
    for array_dim, index_dim in zip(array_batching, index_batching, strict=True):
        walks[batch_dims[index_dim - (index_dim > node.attrs["index_vector_dim"])]] = array_dim
    return batch_dims, [walks.get(dim) for dim in range(rank)]


def _coordinates(node: Node, indices: Node) -> dict[int, Node]:
    """For each indexed dim of the array, its component of the index vectors."""
    dim = node.attrs["index_vector_dim"]
    batch = replaced(indices.shape, dim)
    return {
        target: _as_s64(
            build.reshape(build.slice_dim(indices, dim, i, i + 1) if dim < indices.rank else indices, batch)
        )
        for i, target in enumerate(node.attrs["index_map"])
    }


def _as_s64(index: Node) -> Node:
    return build.cast(minimum(index, MAX_ELEMENTS) if index.dtype == U64 else index, S64)


def _clamped(start: Node, highest: int) -> Node:
    return ops.clamp(build.full_like(start, 0), start, build.full_like(start, highest))
