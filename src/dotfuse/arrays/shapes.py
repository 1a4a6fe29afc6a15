"""Broadcasting, and other ways to arrange elements."""

import math
from collections.abc import Hashable, Sequence

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.table import bad_shape, listed
from dotfuse.ir.types import S64, DType, Shape

Ints = Sequence[int]
Labels = Sequence[Hashable]  # one for each dim, as in einsum


def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """NumPy's rule, for shapes of any size. None if they do not fit."""
    common = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(common) - len(shape)):
            if common[dim] == 1:
                common[dim] = size
            elif size not in (1, common[dim]):
                return None
    return tuple(common)


def broadcast_together(*nodes: Node) -> list[Node]:
    shapes = {x.shape for x in nodes if x.shape}
    if (shape := shapes.pop() if len(shapes) == 1 else broadcast_shapes(*shapes)) is None:
        raise bad_shape(f"cannot broadcast {listed(nodes)} together")
    return [build.broadcast_to(x, shape) for x in nodes]


def replaced(shape: Ints, dim: int, *sizes: int) -> Shape:
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def collapsed(shape: Ints, dims: Ints) -> Shape:
    """The shape of a reduction that keeps its dims."""
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape))


def repeated_over(reduced: Node, x: Node, dims: Ints) -> Node:
    """Broadcast a reduction of `x` over `dims` back to the shape of `x`."""
    return ops.broadcast(reduced, shape=x.shape, dims=[dim for dim in range(x.rank) if dim not in dims])


def along(vector: Node, x: Node, dim: int) -> Node:
    return ops.broadcast(vector, shape=x.shape, dims=[dim])


def corner(x: Node, shape: Ints) -> Node:
    return x if x.shape == tuple(shape) else ops.slice_(x, starts=[0] * x.rank, limits=shape, strides=[1] * x.rank)


def arranged(x: Node, labels: Labels, wanted: Labels) -> Node:
    """Transpose `x`, whose dims have `labels`, to the `wanted` order."""
    return build.transpose(x, [labels.index(label) for label in wanted])


def stack(parts: Sequence[Node], dim: int) -> Node:
    parts = [build.reshape(part, (*part.shape[:dim], 1, *part.shape[dim:])) for part in parts]
    return ops.concatenate(*parts, dim=dim) if len(parts) > 1 else parts[0]


def positions(shape: Ints, dim: int, dtype: DType = S64) -> Node:
    return ops.iota(dtype=dtype, shape=shape, dim=dim)


def flat_positions(shape: Ints, dtype: DType = S64) -> Node:
    return build.reshape(positions([math.prod(shape)], 0, dtype), shape)


def tiled(x: Node, counts: Ints) -> Node:
    """`x` laid end to end so many times along each of the last dims."""
    x = build.reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    pairs = list(zip((1,) * (x.rank - len(counts)) + tuple(counts), x.shape, strict=True))
    copies = ops.broadcast(x, shape=sum(pairs, ()), dims=range(1, 2 * x.rank, 2))
    return build.reshape(copies, [count * size for count, size in pairs])


def repeated(x: Node, shape: Ints) -> Node:
    """Each element of `x` repeated in place, to fill `shape`."""
    split: list[int] = []
    dims = []
    for groups, size in zip(x.shape, shape, strict=True):
        dims.append(len(split))
        split += [size] if groups in (1, size) else [groups, size // groups]
    return build.reshape(ops.broadcast(x, shape=split, dims=dims), shape)
