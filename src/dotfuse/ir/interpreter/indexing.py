"""Ops whose addresses depend on data."""

from collections.abc import Sequence

import numpy as np

from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.interpreter.combining import Combining
from dotfuse.ir.interpreter.evaluation import Arrays, rule
from dotfuse.ir.interpreter.movement import counting
from dotfuse.ir.layout import dense_strides
from dotfuse.ir.types import S64, U64, Shape

Array = np.ndarray


def _as_s64(indices: Array) -> Array:
    return np.asarray(np.minimum(indices, 2**62) if indices.dtype == U64 else indices, S64)


def _block(x: Array, starts: Arrays, sizes: Shape) -> tuple[slice, ...]:
    firsts = [min(max(int(start), 0), room - size) for start, room, size in zip(starts, x.shape, sizes, strict=True)]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


@rule("dynamic-slice")
def _dynamic_slice(node: Node, x: Array, *starts: Array) -> Array:
    return x[_block(x, starts, node.shape)]


@rule("dynamic-update-slice")
def _dynamic_update_slice(node: Node, x: Array, block: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_block(x, starts, block.shape)] = block
    return result


def _starts(node: Node, indices: Array, window_dims: Sequence[int]) -> dict[int, Array]:
    """Where each window starts along the indexed dims of a gather or a scatter."""
    vector_dim = node.attrs["index_vector_dim"]
    indices = _as_s64(indices[..., None] if vector_dim == indices.ndim else indices)
    starts = {dim: np.take(indices, i, vector_dim) for i, dim in enumerate(node.attrs["index_map"])}
    for dim, index_dim in zip(*node.attrs["batching"], strict=True):
        starts[dim] = counting(indices.shape, index_dim).squeeze(vector_dim)
    return {dim: np.expand_dims(start, tuple(window_dims)) for dim, start in starts.items()}


def _positions(
    x: Array, shape: Shape, starts: Sequence[tuple[int, Array]], walks: Sequence[tuple[int, int | None]]
) -> Array:
    """Row-major positions in `x`. `walks` pairs a dim of `shape` with the dim of `x` that it steps along."""
    strides = dense_strides(x.shape)
    steps = [*starts, *((dim, counting(shape, walked)) for walked, dim in walks if dim is not None)]
    return np.broadcast_to(sum((step * strides[dim] for dim, step in steps), np.zeros((), S64)), shape)


def _window_walks(node: Node, window_dims: Sequence[int], dropped: Sequence[int]) -> list[tuple[int, int]]:
    kept = [dim for dim in range(node.operands[0].rank) if dim not in (*dropped, *node.attrs["batching"][0])]
    return list(zip(window_dims, kept, strict=True))


def _taken(x: Array, positions: Array) -> Array:
    return x.reshape(-1)[positions] if x.size else np.zeros(positions.shape, x.dtype)


@rule("gather")
def _gather(node: Node, x: Array, indices: Array) -> Array:
    offset_dims, sizes = node.attrs["offset_dims"], node.attrs["slice_sizes"]
    starts = _starts(node, indices, offset_dims)
    clamped = [(dim, np.clip(start, 0, x.shape[dim] - max(sizes[dim], 1))) for dim, start in starts.items()]
    return _taken(x, _positions(x, node.shape, clamped, _window_walks(node, offset_dims, node.attrs["collapsed_dims"])))


def _looked_up(node: Node, x: Array, shape: Shape, starts: Arrays) -> Array:
    pairs = list(zip(node.attrs["start_dims"], starts, strict=True))
    return _positions(x, shape, pairs, list(enumerate(node.attrs["walks"])))


@rule("lookup")
def _lookup(node: Node, x: Array, *starts: Array) -> Array:
    return _taken(x, _looked_up(node, x, node.shape, starts))


def updated(arrays: Arrays, updates: Arrays, positions: Array, applies: Array, combiner: Graph | None) -> list[Array]:
    """Apply updates at row-major positions, in order."""
    positions, updates = positions[applies], [update[applies] for update in updates]
    combining = Combining(combiner)
    results = [array.flatten() for array in combining.enter(arrays)]
    updates = combining.enter(updates)
    if combining.ufunc:
        combining.ufunc.at(results[0], positions, updates[0])
    else:
        for turn in _turns(positions):
            where = positions[turn]
            new = combining([result[where] for result in results], [update[turn] for update in updates])
            for result, values in zip(results, new, strict=True):
                result[where] = values
    return [result.reshape(arrays[0].shape) for result in combining.leave(results)]


def _turns(positions: Array) -> list[Array]:
    """Indices of the first updates to their positions, then of the second ones, and so on."""
    order = np.argsort(positions, kind="stable")
    repeats = np.arange(len(order)) - np.searchsorted(positions[order], positions[order])
    return np.split(order[np.argsort(repeats, kind="stable")], np.cumsum(np.bincount(repeats))[:-1])


@rule("scatter")
def _scatter(node: Node, *operands: Array) -> list[Array]:
    count = len(node.types)
    arrays, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    x, shape, window_dims = arrays[0], updates[0].shape, node.attrs["window_dims"]
    walks = _window_walks(node, window_dims, node.attrs["inserted_dims"])
    extents = {dim: shape[walked] for walked, dim in walks}
    starts = _starts(node, indices, window_dims)
    fits = np.full(shape, x.size > 0)
    for dim, start in starts.items():
        fits &= (start >= 0) & (start <= x.shape[dim] - extents.get(dim, 1))
    return updated(arrays, updates, _positions(x, shape, list(starts.items()), walks), fits, node.attrs["combiner"])


@rule("update")
def _update(node: Node, *operands: Array) -> list[Array]:
    count = node.attrs["count"]
    arrays, updates, (applies, *starts) = operands[:count], operands[count : 2 * count], operands[2 * count :]
    return updated(arrays, updates, _looked_up(node, arrays[0], applies.shape, starts), applies, node.attrs["combiner"])
