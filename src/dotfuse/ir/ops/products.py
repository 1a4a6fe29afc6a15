"""Sums of products. Operands may differ in element type from each other and from the result."""

from collections.abc import Sequence
from typing import NamedTuple

from dotfuse.ir.graph import Node
from dotfuse.ir.ops.movement import Ints
from dotfuse.ir.ops.reductions import WindowDim, window_counts
from dotfuse.ir.ops.table import array_type, bad_shape, check_dims, op
from dotfuse.ir.types import DType


@op("dot")
def dot(
    lhs: Node, rhs: Node, *, contracting: tuple[Ints, Ints], batch: tuple[Ints, Ints] = ((), ()), dtype: DType
) -> Node:
    """Each pair is (dims of lhs, dims of rhs). The result has the batch dims, then the rest of lhs, then of rhs."""
    free: list[int] = []
    for side, operand in enumerate((lhs, rhs)):
        used = (*batch[side], *contracting[side])
        check_dims("dot", used, operand.rank)
        free += [size for dim, size in enumerate(operand.shape) if dim not in used]
    for role, (left, right) in (("inner", contracting), ("batch", batch)):
        sizes = [lhs.shape[dim] for dim in left], [rhs.shape[dim] for dim in right]
        if sizes[0] != sizes[1]:
            raise bad_shape(f"cannot multiply {lhs.type} by {rhs.type}: {role} sizes {sizes[0]} and {sizes[1]} differ")
    attrs = {"contracting": tuple(map(tuple, contracting)), "batch": tuple(map(tuple, batch)), "dtype": dtype}
    return Node("dot", (lhs, rhs), [array_type(dtype, [lhs.shape[dim] for dim in batch[0]] + free)], attrs)


class ConvDims(NamedTuple):
    """Where each role sits: (batch, feature, *spatial) for lhs and out, (output, input, *spatial) for rhs."""

    lhs: tuple[int, ...]
    rhs: tuple[int, ...]
    out: tuple[int, ...]


@op("convolution")
def convolution(
    lhs: Node,
    rhs: Node,
    *,
    dims: ConvDims,
    window: Sequence[WindowDim],
    feature_groups: int = 1,
    batch_groups: int = 1,
    dtype: DType,
) -> Node:
    """`window` has an entry for each spatial dim. To reverse the window, reverse `rhs`."""
    problem = f"cannot convolve {lhs.type} with {rhs.type}"
    if {lhs.rank, rhs.rank, *map(len, dims)} != {len(window) + 2}:
        raise bad_shape(f"{problem} over {len(window)} spatial dims")
    for order in dims:
        check_dims("convolution", order, lhs.rank)
    batch, features, *spatial = (lhs.shape[dim] for dim in dims.lhs)
    outputs, inputs, *taps = (rhs.shape[dim] for dim in dims.rhs)
    if min(feature_groups, batch_groups) != 1 or batch % batch_groups or outputs % (feature_groups * batch_groups):
        raise bad_shape(f"{problem} in {feature_groups} feature groups and {batch_groups} batch groups")
    if features != inputs * feature_groups:
        raise bad_shape(f"{problem}: {features} features are not {feature_groups} groups of {inputs}")
    if taps != [dim.size for dim in window]:
        raise bad_shape(f"{problem}: the window's sizes are not {taps}")
    sizes = (batch // batch_groups, outputs, *window_counts(spatial, window))
    shape = [sizes[dims.out.index(dim)] for dim in range(lhs.rank)]
    groups = {"feature_groups": feature_groups, "batch_groups": batch_groups}
    attrs = {"dims": dims, "window": tuple(window), **groups, "dtype": dtype}
    return Node("convolution", (lhs, rhs), [array_type(dtype, shape)], attrs)
