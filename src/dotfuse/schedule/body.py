"""The part of a kernel's spec that loops and contractions share: a nest with no buffers and few fixed numbers."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dotfuse.ir.sizes import varies
from dotfuse.ir.types import DType
from dotfuse.nests.nest import Nest, Product, Reduce, Store
from dotfuse.nests.terms import Term
from dotfuse.program.parameters import Number, Parameters


class AccessSpec(NamedTuple):
    dtype: DType
    # Its place among the kernel's addresses. A position has none, unless it moves with a chain's block. A chain moves
    # only addresses, so it then has two, and the distance between them is added to it.
    address: int | None
    offset: Number
    strides: tuple[Number, ...]
    written: bool


class Body(NamedTuple):
    sizes: tuple[Number, ...]
    roles: str
    operands: tuple[AccessSpec, ...]
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    reduction: Reduce | Product | None
    prefetches: tuple[int, ...]


def body_of(nest: Nest, parameters: Parameters, lanes: Mapping[int, int], fixed: Collection[int] = ()) -> Body:
    """`lanes` gives, by axis, the largest stride to build in. Along the `fixed` axes, sizes and all strides are."""
    written = {store.access for store in nest.stores}
    operands = []
    addresses = 0
    for number, (buffer, dtype, offset, strides) in enumerate(nest.accesses):
        steps = tuple(
            [
                stride
                if not varies(stride) and (axis in fixed or abs(stride) <= lanes.get(axis, 0))
                else parameters.stride(stride)
                for axis, stride in enumerate(strides)
            ]
        )
        if buffer is None:
            moves = number in nest.moving
            operands.append(AccessSpec(dtype, addresses if moves else None, parameters.stride(offset), steps, False))
            addresses += 2 * moves
        else:
            operands.append(AccessSpec(dtype, addresses, 0, steps, number in written))
            addresses += 1
    sizes = tuple(int(size) if axis in fixed else parameters.free(size) for axis, size in enumerate(nest.sizes))
    return Body(sizes, nest.roles, tuple(operands), nest.terms, nest.stores, nest.reduction, nest.prefetches)


class Kernel(NamedTuple):
    """A nest with all of its choices made."""

    spec: tuple
    parameters: tuple[int, ...]
    tasks: int
    scratch_bytes: int
    summary: str
