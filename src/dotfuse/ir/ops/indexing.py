"""Ops whose addresses depend on data."""

from collections.abc import Sequence

from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.ops.movement import Ints
from dotfuse.ir.ops.table import (
    array_type,
    bad_dtype,
    bad_shape,
    check_dims,
    check_same_dtype,
    check_same_shape,
    check_signature,
    listed,
    op,
    scalars,
)
from dotfuse.ir.types import INTEGERS, PRED, S64, ArrayType, Shape


def _check_block(name: str, x: Node, sizes: Ints) -> None:
    if len(sizes) != x.rank or not all(0 <= size <= limit for size, limit in zip(sizes, x.shape, strict=True)):
        raise bad_shape(f"{name}: a block of sizes {list(sizes)} does not fit in {x.type}")


def _check_starts(name: str, x: Node, starts: Sequence[Node]) -> None:
    if len(starts) != x.rank or any(start.rank or start.dtype not in INTEGERS for start in starts):
        raise bad_shape(f"{name} of {x.type} needs an integer scalar for each dim, got {listed(starts)}")


def _check_rising(name: str, dims: Ints, rank: int) -> None:
    check_dims(name, dims, rank)
    if list(dims) != sorted(dims):
        raise bad_shape(f"{name}: the dims {list(dims)} are not in rising order")


def _check_addressing(
    name: str, x: Node, shape: Shape, starts: Sequence[Node], start_dims: Ints, walks: Sequence[int | None]
) -> None:
    if len(starts) != len(start_dims) or any(start.type != (S64, shape) for start in starts):
        raise bad_shape(f"{name} needs {len(start_dims)} starts of {ArrayType(S64, shape)}, got {listed(starts)}")
    if len(walks) != len(shape) or not all(dim is None or 0 <= dim < x.rank for dim in (*start_dims, *walks)):
        raise bad_shape(f"{name}: the dims {list(start_dims)} and {list(walks)} do not address {x.type}")


def _index_batch(
    name: str, x: Node, indices: Node, vector_dim: int, index_map: Ints, batching: tuple[Ints, Ints]
) -> Shape:
    """The shape of `indices` without the dim that holds each index vector."""
    if indices.dtype not in INTEGERS:
        raise bad_dtype(f"{name} needs integer indices, got {indices.type}")
    if not 0 <= vector_dim <= indices.rank or (*indices.shape, 1)[vector_dim] != len(index_map):
        raise bad_shape(f"{name}: dim {vector_dim} of {indices.type} does not hold {len(index_map)} coordinates")
    check_dims(name, (*index_map, *batching[0]), x.rank)
    check_dims(name, (*batching[1], vector_dim), max(indices.rank, vector_dim + 1))
    if [x.shape[dim] for dim in batching[0]] != [indices.shape[dim] for dim in batching[1]]:
        raise bad_shape(f"{name}: the batching dims of {x.type} and {indices.type} differ")
    return indices.shape[:vector_dim] + indices.shape[vector_dim + 1 :]


@op("dynamic-slice")
def dynamic_slice(x: Node, *starts: Node, sizes: Ints) -> Node:
    _check_starts("dynamic-slice", x, starts)
    _check_block("dynamic-slice", x, sizes)
    return Node("dynamic-slice", (x, *starts), [ArrayType(x.dtype, tuple(sizes))], {"sizes": tuple(sizes)})


@op("dynamic-update-slice")
def dynamic_update_slice(x: Node, block: Node, *starts: Node) -> Node:
    _check_starts("dynamic-update-slice", x, starts)
    _check_block("dynamic-update-slice", x, block.shape)
    check_same_dtype("dynamic-update-slice", (x, block))
    return Node("dynamic-update-slice", (x, block, *starts), x.types, {})


@op("gather")
def gather(
    x: Node,
    indices: Node,
    *,
    offset_dims: Ints,
    collapsed_dims: Ints,
    index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints,
    batching: tuple[Ints, Ints] = ((), ()),
) -> Node:
    """`batching` is (dims of x, dims of indices). Starts are clamped so that each slice fits."""
    batch = _index_batch("gather", x, indices, index_vector_dim, index_map, batching)
    _check_block("gather", x, slice_sizes)
    dropped = (*collapsed_dims, *batching[0])
    check_dims("gather", dropped, x.rank)
    _check_rising("gather", offset_dims, len(batch) + len(offset_dims))
    kept = [size for dim, size in enumerate(slice_sizes) if dim not in dropped]
    if len(kept) != len(offset_dims) or any(slice_sizes[dim] > 1 for dim in dropped):
        raise bad_shape(f"gather: slices of sizes {list(slice_sizes)} do not fill dims {list(offset_dims)}")
    offsets, batches = iter(kept), iter(batch)
    shape = [next(offsets if dim in offset_dims else batches) for dim in range(len(batch) + len(kept))]
    attrs = {
        "offset_dims": tuple(offset_dims),
        "collapsed_dims": tuple(collapsed_dims),
        "index_map": tuple(index_map),
        "index_vector_dim": index_vector_dim,
        "slice_sizes": tuple(slice_sizes),
        "batching": tuple(map(tuple, batching)),
    }
    return Node("gather", (x, indices), [array_type(x.dtype, shape)], attrs)


@op("scatter")
def scatter(
    *operands: Node,
    window_dims: Ints,
    inserted_dims: Ints,
    index_map: Ints,
    index_vector_dim: int,
    combiner: Graph,
    batching: tuple[Ints, Ints] = ((), ()),
) -> Node:
    """`operands` are n arrays, the indices, and n updates. A window that does not fit is dropped."""
    count = len(operands) // 2
    if not count or len(operands) % 2 == 0:
        raise bad_shape(f"scatter takes n arrays, indices and n updates, got {listed(operands)}")
    arrays, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    check_same_shape("scatter", arrays)
    check_same_shape("scatter", updates)
    check_signature("scatter", combiner, scalars((*arrays, *updates)), scalars(arrays))
    x, shape = arrays[0], updates[0].shape
    batch = _index_batch("scatter", x, indices, index_vector_dim, index_map, batching)
    dropped = (*inserted_dims, *batching[0])
    check_dims("scatter", dropped, x.rank)
    _check_rising("scatter", window_dims, len(shape))
    room = [size for dim, size in enumerate(x.shape) if dim not in dropped]
    fits = len(room) == len(window_dims) and all(shape[d] <= size for d, size in zip(window_dims, room, strict=True))
    if not fits or batch != tuple(size for dim, size in enumerate(shape) if dim not in window_dims):
        raise bad_shape(f"cannot scatter {updates[0].type} into {x.type} at {indices.type}")
    attrs = {
        "window_dims": tuple(window_dims),
        "inserted_dims": tuple(inserted_dims),
        "index_map": tuple(index_map),
        "index_vector_dim": index_vector_dim,
        "combiner": combiner,
        "batching": tuple(map(tuple, batching)),
    }
    return Node("scatter", operands, [array.type for array in arrays], attrs)


@op("lookup")
def lookup(x: Node, *starts: Node, start_dims: Ints, walks: Sequence[int | None]) -> Node:
    """Not in HLO: what `gather` and `dynamic-slice` become.

    There is at least one start. Each is s64 and has the result's shape. The result at position p is the element of
    `x` whose coordinate along dim d is the sum of `starts[i][p]` where `start_dims[i] == d` and of `p[j]` where
    `walks[j] == d`. Every coordinate must be in range.
    """
    if not starts:
        raise bad_shape("lookup needs at least one start")
    _check_addressing("lookup", x, starts[0].shape, starts, start_dims, walks)
    attrs = {"start_dims": tuple(start_dims), "walks": tuple(walks)}
    return Node("lookup", (x, *starts), [ArrayType(x.dtype, starts[0].shape)], attrs)


@op("update")
def update(
    *operands: Node, count: int, start_dims: Ints, walks: Sequence[int | None], combiner: Graph | None, unique: bool
) -> Node:
    """Not in HLO: what `scatter` and `dynamic-update-slice` become.

    `operands` are `count` arrays, `count` updates, a pred that says which updates apply, and the starts. All but the
    arrays have one shape, and address the arrays as in `lookup`, in range even where they do not apply. With no
    `combiner` an update replaces the element. `unique` promises that no two positions address one element.
    """
    if not 0 < 2 * count < len(operands) or operands[2 * count].dtype != PRED:
        raise bad_shape(f"update takes {count} arrays, as many updates, a pred and starts, got {listed(operands)}")
    arrays, updates = operands[:count], operands[count : 2 * count]
    check_same_shape("update", arrays)
    check_same_shape("update", operands[count:])
    _check_addressing("update", arrays[0], updates[0].shape, operands[2 * count + 1 :], start_dims, walks)
    if combiner:
        check_signature("update", combiner, scalars((*arrays, *updates)), scalars(arrays))
    elif scalars(arrays) != scalars(updates):
        raise bad_dtype(f"cannot replace elements of {listed(arrays)} with {listed(updates)}")
    attrs = {"count": count, "start_dims": tuple(start_dims), "walks": tuple(walks), "combiner": combiner}
    return Node("update", operands, [array.type for array in arrays], attrs | {"unique": unique})
