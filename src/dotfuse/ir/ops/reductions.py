"""Ops that combine or order elements. A `combiner` maps n running values and n new ones to n values."""

from collections.abc import Sequence
from typing import NamedTuple

from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.ops.movement import Ints
from dotfuse.ir.ops.table import (
    array_type,
    bad_shape,
    check_dims,
    check_reach,
    check_same_shape,
    check_signature,
    listed,
    op,
    scalars,
)
from dotfuse.ir.types import PRED, S32, ArrayType

_FLAG = [ArrayType(PRED, ())]


class WindowDim(NamedTuple):
    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1


def window_counts(shape: Ints, window: Sequence[WindowDim]) -> list[int]:
    """How many places the window takes along each dim."""
    if len(window) != len(shape) or any(min(w.size, w.stride, w.base_dilation, w.window_dilation) < 1 for w in window):
        raise bad_shape(f"the window {[tuple(w) for w in window]} does not fit sizes {list(shape)}")
    counts = []
    for size, w in zip(shape, window, strict=True):
        padded = w.low + w.high + max((size - 1) * w.base_dilation + 1, 0)
        check_reach("the window", (*w, padded, w.size * w.window_dilation))
        counts.append(max((padded - (w.size - 1) * w.window_dilation - 1) // w.stride + 1, 0))
    return counts


def _arrays_of(name: str, operands: Sequence[Node], combiner: Graph) -> Sequence[Node]:
    arrays, initials = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    if not arrays or [initial.type for initial in initials] != scalars(arrays):
        raise bad_shape(f"{name} takes arrays and then a scalar initial value for each, got {listed(operands)}")
    check_same_shape(name, arrays)
    check_signature(name, combiner, scalars(operands), scalars(arrays))
    return arrays


@op("reduce")
def reduce(*operands: Node, dims: Ints, combiner: Graph, ordered: bool = False) -> Node:
    """`operands` are n arrays and n initial values. `ordered` (not in HLO) combines in row-major order."""
    arrays = _arrays_of("reduce", operands, combiner)
    check_dims("reduce", dims, arrays[0].rank)
    shape = tuple(size for dim, size in enumerate(arrays[0].shape) if dim not in dims)
    attrs = {"dims": tuple(sorted(dims)), "combiner": combiner, "ordered": ordered}
    return Node("reduce", operands, [ArrayType(array.dtype, shape) for array in arrays], attrs)


@op("reduce-window")
def reduce_window(*operands: Node, window: Sequence[WindowDim], combiner: Graph) -> Node:
    arrays = _arrays_of("reduce-window", operands, combiner)
    types = [array_type(array.dtype, window_counts(array.shape, window)) for array in arrays]
    return Node("reduce-window", operands, types, {"window": tuple(window), "combiner": combiner})


@op("scan")
def scan(*operands: Node, dim: int, reverse: bool, combiner: Graph, ordered: bool = False) -> Node:
    """Not in HLO: the inclusive running `reduce` along `dim`, which a cumulative `reduce-window` becomes.

    An `ordered` one rounds after each element, as a plain loop does.
    """
    arrays = _arrays_of("scan", operands, combiner)
    check_dims("scan", [dim], arrays[0].rank)
    attrs = {"dim": dim, "reverse": reverse, "combiner": combiner, "ordered": ordered}
    return Node("scan", operands, [array.type for array in arrays], attrs)


@op("select-and-scatter")
def select_and_scatter(
    x: Node, source: Node, initial: Node, *, window: Sequence[WindowDim], selector: Graph, combiner: Graph
) -> Node:
    _arrays_of("select-and-scatter", (source, initial), combiner)
    check_signature("select-and-scatter", selector, scalars((x, x)), _FLAG)
    if list(source.shape) != window_counts(x.shape, window):
        raise bad_shape(f"select-and-scatter: {source.type} is not one value for each window of {x.type}")
    attrs = {"window": tuple(window), "selector": selector, "combiner": combiner}
    return Node("select-and-scatter", (x, source, initial), [ArrayType(source.dtype, x.shape)], attrs)


@op("sort")
def sort(*arrays: Node, dim: int, comparator: Graph) -> Node:
    """A stable sort. `comparator` takes two elements of the first array, then two of the second, and so on."""
    if not arrays:
        raise bad_shape("sort needs at least one array")
    check_same_shape("sort", arrays)
    check_dims("sort", [dim], arrays[0].rank)
    check_signature("sort", comparator, scalars([array for array in arrays for _ in range(2)]), _FLAG)
    return Node("sort", arrays, [array.type for array in arrays], {"dim": dim, "comparator": comparator})


@op("topk")
def topk(x: Node, *, k: int, largest: bool = True) -> Node:
    """Values and s32 positions along the last dim, in total order. Ties go to the lower position."""
    if not x.rank or not 0 <= k <= x.shape[-1]:
        raise bad_shape(f"cannot take the top {k} along the last dim of {x.type}")
    shape = (*x.shape[:-1], k)
    return Node("topk", [x], [ArrayType(x.dtype, shape), ArrayType(S32, shape)], {"k": k, "largest": largest})
