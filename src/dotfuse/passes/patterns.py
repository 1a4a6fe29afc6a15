"""What several rules need to recognise or to build."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.types import BF16, F8E4M3FN, F8E5M2, F16, F32, F64, INTEGERS, PRED, DType, Shape

VIEWS = frozenset({"broadcast", "reshape", "transpose", "slice", "reverse", "window"})
PRODUCTS = ("dot", "convolution")

_WIDER_FLOATS = {
    F8E4M3FN: {F16, BF16, F32, F64},
    F8E5M2: {F16, BF16, F32, F64},
    F16: {F32, F64},
    BF16: {F32, F64},
    F32: {F64},
}


def widens(narrow: DType, wide: DType) -> bool:
    """Whether `wide` is of the same kind as `narrow` and holds all of its values."""
    if wide in INTEGERS:
        return (narrow in INTEGERS or narrow == PRED) and bool(np.can_cast(narrow, wide))
    return wide in _WIDER_FLOATS.get(narrow, ())


def uniform_value(node: Node) -> Any:
    """The NumPy scalar that fills `node`, if it is a broadcast constant, or else None."""
    if node.op == "broadcast":
        node = node.operands[0]
    if node.op == "constant" and node.attrs["value"].size == 1:
        return node.attrs["value"].flat[0]
    return None


def is_small_part(count: int, array: Node) -> bool:
    """Whether handling so many elements apart, in a pass or two of their own, beats one pass over `array`."""
    return 4 * count <= array.size


def long_dims(shape: Shape) -> list[int]:
    return [dim for dim, size in enumerate(shape) if size != 1]


def squeezed(x: Node) -> Node:
    return build.reshape(x, [size for size in x.shape if size != 1])


class Repetition(NamedTuple):
    """A value that varies only along `dims`, which are where the dims of `source` longer than 1 go."""

    source: Node
    dims: Sequence[int]

    def over(self, kept: Sequence[int], shape: Shape) -> Node:
        """The value with only the `kept` dims of its `shape`."""
        return spread(squeezed(self.source), [shape[dim] for dim in kept], [kept.index(dim) for dim in self.dims])


def as_repetition(node: Node) -> Repetition | None:
    """See a broadcast, or a reshape that only adds dims of size 1, as what it repeats."""
    if node.op == "broadcast":
        x = node.operands[0]
        return Repetition(x, [node.attrs["dims"][dim] for dim in long_dims(x.shape)])
    if node.op == "reshape" and node.operands[0].rank < node.rank and only_moves_unit_dims(node):
        return Repetition(node.operands[0], long_dims(node.shape))
    if node.op == "constant" and node.rank and node.size == 1:
        return Repetition(node, ())
    return None


def only_moves_unit_dims(reshape: Node) -> bool:
    return [size for size in reshape.shape if size != 1] == [size for size in reshape.operands[0].shape if size != 1]


def spread(x: Node, shape: Sequence[int], dims: Sequence[int]) -> Node:
    if x.shape == tuple(shape) and list(dims) == list(range(x.rank)):
        return x
    return ops.broadcast(x, shape=shape, dims=dims)


def rebuilt(node: Node, operands: Sequence[Node], **attrs: Any) -> Node:
    """The same op on operands of any types."""
    return ops.OPS[node.op](*operands, **node.attrs | attrs)


def replaces(combiner: Graph) -> bool:
    """Whether a combiner just gives its new values."""
    return combiner.outputs == combiner.parameters[len(combiner.outputs) :]


def dot_labels(dot: Node) -> list[list[int]]:
    """Labels for the dims of each operand: the dim of the result, or a negative number where it is summed."""
    batch, contracting = dot.attrs["batch"], dot.attrs["contracting"]
    free = iter(range(len(batch[0]), dot.rank))
    labels = []
    for side, operand in enumerate(dot.operands):
        known = {dim: i for i, dim in enumerate(batch[side])} | {dim: ~i for i, dim in enumerate(contracting[side])}
        labels.append([known[dim] if dim in known else next(free) for dim in range(operand.rank)])
    return labels
