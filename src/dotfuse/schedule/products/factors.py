"""What a product's factors are like, and the nests that copy or pack them."""

import math
from dataclasses import replace

import numpy as np

from dotfuse.ir.layout import Layout, ceil_div, dense_strides, round_up
from dotfuse.ir.sizes import guessing
from dotfuse.ir.types import F32, U32, ArrayType, DType
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.nest import COLUMN, FREE, SUMMED, Access, Axis, Nest, Packing
from dotfuse.nests.terms import Term
from dotfuse.program.steps import KernelInfo
from dotfuse.targets.costs import Costs
from dotfuse.targets.families import Target


def sources(nest: Nest, term: int) -> list[Access]:
    return [access for access in nest.leaves([term]) if access.buffer]


def is_contiguous(nest: Nest, term: int, axis: int) -> bool:
    return all(access.strides[axis] in (0, 1) for access in sources(nest, term))


def volume(nest: Nest, term: int) -> int:
    return math.prod(nest.sizes[axis] for axis in nest.varies([term]))


@guessing
def is_compressed(nest: Nest, term: int, costs: Costs) -> bool:
    """Whether a factor is made from much less memory than it would fill, as quantised weights are."""
    read = sum(map(nest.footprint, sources(nest, term)))
    return costs.packing.compression * read < volume(nest, term) * nest.terms[term].dtype.itemsize


def holds_only_bf16(nest: Nest, term: int) -> bool:
    """Whether it is a constant in f32 whose low halves are all zero, as are weights that were trained in bf16."""
    op, _, args, access = nest.terms[term]
    buffer = nest.accesses[access].buffer if op == "load" and not args else None
    if buffer is None or buffer.array is None or buffer.array.dtype != F32:
        return False
    words = buffer.array.view(U32)
    # NaN may lose its payload when it is narrowed, as it may in any arithmetic.
    return not any(np.bitwise_or.reduce(part, axis=None) & 0xFFFF for part in (words.flat[:64], words))


def helper_info(nest: Nest, kind: str, reason: str, written: Access) -> KernelInfo:
    shape = tuple(size for size, stride in zip(nest.sizes, written.strides, strict=True) if stride)
    return KernelInfo(kind, results=(ArrayType(written.dtype, shape),), sources=nest.info.sources[:1], reason=reason)


@guessing
def extracted(nest: Nest, side: int, dtype: DType, along: int) -> tuple[Nest, Nest]:
    """A nest that stores one factor as `dtype`, with the axis `along` innermost, and the product that reads it."""
    assert nest.reduction
    term = nest.reduction.inputs[side]
    # An instruction that takes several factors at once needs them side by side, even where they are all equal.
    side_by_side = {len(nest.sizes) - 1} if nest.tiling and nest.tiling.depth > 1 else set()
    axes, leaves = sorted(nest.varies([term]) | side_by_side, key=lambda a: (a == along, a)), nest.leaves([term])
    sizes = [nest.sizes[axis] for axis in axes]
    low, high = Layout(nest.sizes, leaves[0].strides).span() if leaves else (0, 1)
    if len(leaves) == 1 and leaves[0].buffer and leaves[0].strides[along] == 1 and high - low < math.prod(sizes):
        # Windows overlap, so convert the memory under them and keep their strides.
        buffer = Buffer((high - low) * dtype.itemsize)
        read = Access(buffer, dtype, -low, leaves[0].strides)
        copy = nest.with_axes([Axis(high - low, FREE, along)], [(along, low)])
        written = Access(buffer, dtype, 0, (1,))
    else:
        buffer, units = Buffer(math.prod(sizes) * dtype.itemsize), dense_strides(sizes)
        strides = dict(zip(axes, units, strict=True))
        read = Access(buffer, dtype, 0, tuple(strides.get(axis, 0) for axis in range(len(nest.sizes))))
        copy = nest.with_axes([Axis(nest.sizes[axis], FREE, axis) for axis in axes])
        written = Access(buffer, dtype, 0, units)
    value = term
    if nest.terms[term].dtype != dtype:
        copy, value = copy.adding(Term("convert", dtype, (term,)))
    info = helper_info(nest, "pack", "a product reads it many times", read)
    copy = replace(copy, reduction=None, tiling=None, info=info).storing([(written, value)])
    return copy, _reading(nest, side, read)


def _reading(nest: Nest, side: int, access: Access) -> Nest:
    nest, load = nest.adding(Term("load", access.dtype), access)
    assert nest.reduction
    inputs = (load, nest.reduction.inputs[1]) if side == 0 else (nest.reduction.inputs[0], load)
    return replace(nest, reduction=nest.reduction._replace(inputs=inputs)).pruned()


def panel_strides(nest: Nest, depth_sizes: list[int], target: Target) -> tuple[int, dict[int, int]]:
    """The elements in one panel, and the strides that reach a panel's first column and a step of the sum.

    A panel holds, for each step, the `depth` neighbouring factors of each of its columns side by side. The innermost
    summed axis is padded with zeros to whole steps.
    """
    assert nest.tiling
    columns = nest.tiling.columns(target)
    padded = [*depth_sizes[:-1], round_up(depth_sizes[-1], nest.tiling.depth)]
    strides = {axis: unit * columns for axis, unit in zip(nest.axes(SUMMED), dense_strides(padded), strict=True)}
    return math.prod(padded) * columns, {nest.roles.index(COLUMN): math.prod(padded), **strides}


def packed_ahead(nest: Nest, target: Target) -> tuple[Nest, Nest]:
    """A nest that packs all of the second factor into panels, and the product that reads them."""
    assert nest.reduction and nest.tiling
    tiling, term = nest.tiling._replace(packing=Packing.AHEAD), nest.reduction.inputs[1]
    panel, strides = panel_strides(nest, [nest.sizes[axis] for axis in nest.axes(SUMMED)], target)
    size = panel * ceil_div(nest.extent(COLUMN), tiling.columns(target))
    batch = [axis for axis in nest.axes(FREE) if axis in nest.varies([term])]
    for axis in reversed(batch):
        strides[axis], size = size, size * nest.sizes[axis]
    buffer = Buffer(size * tiling.packed.itemsize)
    panels = Access(buffer, tiling.packed, 0, tuple(strides.get(axis, 0) for axis in range(len(nest.sizes))))
    pack = replace(
        nest, reduction=None, tiling=tiling, info=helper_info(nest, "pack", "many blocks of rows read it", panels)
    )
    pack = pack.storing([(panels, term)]).with_axes([nest.axis(axis) for axis in batch + nest.axes(COLUMN + SUMMED)])
    return pack, replace(_reading(nest, 1, panels), tiling=tiling)
