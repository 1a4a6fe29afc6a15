"""The part of a kernel's spec that loops and contractions share: a nest with no buffers and few fixed numbers."""

from collections.abc import Collection
from typing import NamedTuple

from dotfuse.ir.types import DType
from dotfuse.plan.formula import Term
from dotfuse.plan.nest import Nest, Product, Reduction, Store
from dotfuse.plan.parameters import Number, Parameters

# Elements this near each other are loaded as vectors and shuffled, which needs their stride in the code.
NEAR = 8


class Operand(NamedTuple):
    dtype: DType
    # Its place among the kernel's addresses. A position has none, unless it drifts: a chain moves only addresses,
    # so it then has two, and the distance between them is added to it.
    address: int | None
    offset: Number
    strides: tuple[Number, ...]
    written: bool


class Body(NamedTuple):
    sizes: tuple[Number, ...]
    roles: str
    operands: tuple[Operand, ...]
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    fold: Reduction | Product | None
    prefetches: tuple[int, ...]


def body_of(nest: Nest, parameters: Parameters, lanes: Collection[int], fixed: Collection[int] = ()) -> Body:
    """Small strides are built in along the axes in `lanes`, and sizes and all strides along those in `fixed`."""
    written = {store.access for store in nest.stores}
    operands = []
    addresses = 0
    for number, (buffer, dtype, offset, strides) in enumerate(nest.accesses):
        steps = tuple(
            [
                stride if axis in fixed or (axis in lanes and abs(stride) <= NEAR) else parameters.stride(stride)
                for axis, stride in enumerate(strides)
            ]
        )
        if buffer is None:
            drifts = number in nest.drifting
            operands.append(Operand(dtype, addresses if drifts else None, parameters.stride(offset), steps, False))
            addresses += 2 * drifts
        else:
            operands.append(Operand(dtype, addresses, 0, steps, number in written))
            addresses += 1
    sizes = tuple(size if axis in fixed else parameters.free(size) for axis, size in enumerate(nest.sizes))
    return Body(sizes, nest.roles, tuple(operands), nest.terms, nest.stores, nest.fold, nest.prefetches)


class Kernel(NamedTuple):
    """A nest with all of its choices made."""

    spec: tuple
    parameters: tuple[int, ...]
    tasks: int
    scratch_bytes: int
    summary: str
