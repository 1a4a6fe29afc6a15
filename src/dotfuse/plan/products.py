"""Decides how each product runs: on register tiles or as plain loops, which way round, and what is copied first."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dotfuse.ir.layout import Layout, dense_strides
from dotfuse.ir.types import S8, S16, U8, ArrayType, DType
from dotfuse.plan.buffers import Buffer
from dotfuse.plan.cost import ceil_div, op_cost, round_up, terms_cost
from dotfuse.plan.formula import Term
from dotfuse.plan.items import Item, Mirror
from dotfuse.plan.nest import (
    COLUMN,
    FREE,
    ROW,
    SUMMED,
    Access,
    Axis,
    Nest,
    Packing,
    Product,
    Store,
    Tiling,
    outermost_first,
)
from dotfuse.plan.order import UNROLLED_SUM, split_long_sums
from dotfuse.plan.program import KernelInfo, Space
from dotfuse.plan.split import split_sum
from dotfuse.plan.tiles import MANY_ROWS, heights, panel_width, tallest, usual_width
from dotfuse.targets.families import Mac, Target
from dotfuse.targets.host import Machine

# Cycles for one element that is copied along memory, turned in registers, or moved on its own.
COPY, TURN, SINGLE = 0.12, 0.3, 1.5
TILE_OVERHEAD = 1.5  # cycles for each vector of results
LANE_SUM = 12  # cycles to add up the lanes of a vector
MAX_ROW_AXES = 3
LONG_ROW = 4096  # without tiles, a factor with more columns would leave the first-level cache for each row
GATHERED = 16  # a factor whose lanes lie apart is copied if it is read this many times
NARROW = 8  # a product with no more columns than this, and a short sum, is elementwise work
SPLIT_RUN = 2048  # the fewest terms in one part of a long sum
SPLIT_PARTS = 48  # beyond this many, parts grow longer first
SPLIT_RESULTS = 8192  # more results than this keep the threads busy with no split
LONGEST_RUN = 1 << 16  # a sum twice as long is cut, or rounding would swallow its later terms
UNSTORABLE_BYTES = 1 << 34


class _Option(NamedTuple):
    cycles: float
    inputs: tuple[int, int]
    rows: list[int]
    column: int
    tiling: Tiling


def prepare_product(nest: Nest, machine: Machine, specialise: bool) -> Sequence[Item]:
    """The nests that compute a product: copies of operands, the product itself, and the merge of a split sum."""
    assert isinstance(nest.fold, Product)
    free, summed = outermost_first(nest.axes(FREE), nest.output), nest.axes(SUMMED)
    summed = outermost_first(summed, nest.largest(nest.fold.inputs[:1]))
    nest = nest.merged(free + summed)
    assert isinstance(nest.fold, Product)
    lhs, rhs = nest.fold.inputs
    options = [o for inputs in ((lhs, rhs), (rhs, lhs)) if (o := _tiled(nest, inputs, machine, specialise))]
    best = min(options, key=lambda option: option.cycles, default=None)
    symmetric = nest.fold.symmetric and best is not None and _is_square(nest, best)
    nest = replace(nest, fold=nest.fold._replace(symmetric=symmetric))
    assert isinstance(nest.fold, Product)
    if best is None or (not symmetric and _loop_cycles(nest, machine.target) < best.cycles):
        return _as_loops(nest)

    summed = nest.axes(SUMMED)
    batch = [axis for axis in nest.axes(FREE) if axis not in (*best.rows, best.column)]
    roles = {**dict.fromkeys(best.rows, ROW), best.column: COLUMN}
    axes = [nest.axis(a)._replace(role=roles.get(a, nest.roles[a])) for a in (*batch, *best.rows, best.column, *summed)]
    nest = replace(nest.with_axes(axes), fold=nest.fold._replace(inputs=best.inputs), tiling=best.tiling).merged()
    nest = replace(nest, info=replace(nest.info, factors=best.tiling.factor))
    before, nest = _with_plain_rows(nest, machine.target)
    if symmetric:
        return [*before, *_in_short_runs(nest), _mirror(nest)]
    depth, results = nest.extent(SUMMED), nest.extent(FREE + ROW + COLUMN)
    few_results = results <= min(max(SPLIT_RESULTS, depth), 8 * SPLIT_RESULTS)
    if depth >= 2 * SPLIT_RUN and few_results and best.tiling.packing is not Packing.AHEAD:
        parts = min(depth // SPLIT_RUN, max(SPLIT_PARTS, depth // (8 * SPLIT_RUN)), 64 * SPLIT_RESULTS // results)
        return [*before, *_in_parts(nest, max(parts, depth // LONGEST_RUN))]
    return [*before, *_in_short_runs(nest)]


def _in_short_runs(nest: Nest) -> list[Nest]:
    assert nest.fold
    parts, rows = nest.extent(SUMMED) // LONGEST_RUN, nest.leaves(nest.fold.inputs[:1])[0].buffer
    # Parts would take the product out of its chain, without which these rows could not be stored at all.
    needs_chain = rows is not None and rows.space is Space.ARENA and rows.nbytes >= UNSTORABLE_BYTES
    return _in_parts(nest.merged(), parts) if parts > 1 and not needs_chain else [nest]


def _in_parts(nest: Nest, parts: int) -> list[Nest]:
    """Only the outermost summed axis is cut, so a part may still be too long."""
    folds, merge = split_sum(nest, parts)
    return [*(run for fold in folds for run in _in_short_runs(fold)), *split_long_sums(merge)]


def _is_square(nest: Nest, option: _Option) -> bool:
    """Whether each side of a symmetric result is one axis, and its columns lie along memory."""
    left, right = (nest.varies([term]) for term in option.inputs)
    one_each = left - right == set(option.rows) and len(option.rows) == 1 and right - left == {option.column}
    return one_each and nest.output.strides[option.column] == 1


def _mirror(nest: Nest) -> Mirror:
    info = _helper_info(nest, "mirror", "it completes a symmetric product", nest.output)
    square = replace(nest, accesses=(nest.output,), terms=(), stores=(Store(0, 0),), fold=None, tiling=None, info=info)
    return Mirror(square.with_axes([nest.axis(axis)._replace(role=FREE) for axis in nest.axes(FREE + ROW + COLUMN)]))


def _factors(lhs: DType, rhs: DType, total: DType, target: Target) -> tuple[Mac | None, DType, DType]:
    """The instruction, and the types in which the two factors reach it."""
    if mac := target.mac(lhs, rhs, total):
        return mac, lhs, rhs
    if {lhs, rhs} <= {S8, U8, S16} and (mac := target.mac(S16, S16, total)):
        return mac, S16, S16
    return None, total, total


def _loads(nest: Nest, term: int) -> list[Access]:
    return [access for access in nest.leaves([term]) if access.buffer]


def _is_contiguous(nest: Nest, term: int, axis: int) -> bool:
    return all(access.strides[axis] in (0, 1) for access in _loads(nest, term))


def _volume(nest: Nest, term: int) -> int:
    return math.prod(nest.sizes[axis] for axis in nest.varies([term]))


def _is_constant(nest: Nest, term: int) -> bool:
    return all(access.buffer and access.buffer.space is Space.CONSTANT for access in _loads(nest, term))


def is_compressed(nest: Nest, term: int) -> bool:
    """Whether a factor is made from much less memory than it would fill, as quantised weights are."""
    return 1.5 * sum(map(nest.footprint, _loads(nest, term))) < _volume(nest, term) * nest.terms[term].dtype.itemsize


def _rows_are_ready(nest: Nest, term: int, dtype: DType, depth: int, rows: list[int], width: int) -> bool:
    """Whether tiles can read this factor where it is, for a result that is `width` vectors wide."""
    op, found, args, detail = nest.terms[term]
    if op != "load" or args or found != dtype:
        return False
    access = nest.accesses[detail]
    stride = abs(access.strides[-1]) * dtype.itemsize
    if access.strides[-1] == 1 or depth > 1:
        return access.strides[-1] == 1
    # Each step along the sum meets a new line. That is fine while lines are near, or all stay in cache.
    overlaps = nest.footprint(access) < _volume(nest, term) * dtype.itemsize
    lines = nest.sizes[-1] * (16 if stride % 1024 == 0 else 1)
    # Some are missed well before they fill the cache, and a wide result repays a copy sooner.
    return stride <= 256 or overlaps or lines <= (512 if width <= 16 else 128) or not rows


def _tiled(nest: Nest, inputs: tuple[int, int], machine: Machine, specialise: bool) -> _Option | None:
    assert isinstance(nest.fold, Product)
    (lhs, rhs), total, target = inputs, nest.fold.dtype, machine.target
    left, right, free = nest.varies([lhs]), nest.varies([rhs]), nest.axes(FREE)
    columns = [axis for axis in free if axis in right and axis not in left]
    if not columns or SUMMED not in nest.roles:
        return None
    column, rows = columns[-1], [axis for axis in free if axis not in right][-MAX_ROW_AXES:]
    mac, row_type, factor = _factors(nest.terms[lhs].dtype, nest.terms[rhs].dtype, total, target)
    depth, last = mac.depth if mac else 1, len(nest.sizes) - 1
    m, n, k = math.prod(nest.sizes[axis] for axis in rows), nest.sizes[column], nest.extent(SUMMED)
    batch = nest.extent(FREE) // (m * n)
    width = ceil_div(n, target.lanes(total))

    narrow = nest.terms[rhs].dtype if not mac and m < 64 and nest.terms[rhs].dtype.itemsize < total.itemsize else factor
    if _is_constant(nest, rhs) and not is_compressed(nest, rhs) and not nest.fold.symmetric:
        # One width for every number of rows, so that a weight is packed once.
        packing, packed, vectors = Packing.AHEAD, narrow, panel_width(MANY_ROWS, width, target)
        copying = 0.0
    else:
        vectors = panel_width(min(m, MANY_ROWS), width, target) if specialise else min(width, usual_width(target))
        contiguous = _is_contiguous(nest, rhs, column)
        in_place = contiguous and _reads_well_in_place(nest, rhs, m, vectors, depth, machine)
        packing, packed = Packing.NONE if in_place else Packing.IN_TASK, factor
        copying = 0.0 if in_place else COPY if contiguous else TURN if _is_contiguous(nest, rhs, last) else SINGLE
        copying *= batch * k * round_up(n, target.lanes(total)) / math.sqrt(depth)

    steps = k // nest.sizes[last] * ceil_div(nest.sizes[last], depth)
    cycles = batch * (heights(min(m, MANY_ROWS), vectors, width, target)[0] * max(m / MANY_ROWS, 1) * steps + 30)
    cycles += copying + batch * m * (width * TILE_OVERHEAD + 2)
    if not _rows_are_ready(nest, lhs, row_type, depth, rows, width):
        cycles += _volume(nest, lhs) * (COPY if _is_contiguous(nest, lhs, last) else TURN) * 2
    if any(
        a.buffer and a.buffer.space is Space.ARENA and a.buffer.nbytes > machine.caches.l3 // 4
        for a in _loads(nest, rhs)
    ):
        cycles += _volume(nest, rhs) * SINGLE  # as rows, it could come block by block from a chain
    if nest.output.strides[column] != 1:
        cycles += batch * m * n * SINGLE * 2
    return _Option(cycles, inputs, rows, column, Tiling(total, mac, factor, packed, vectors, packing))


def _reads_well_in_place(nest: Nest, rhs: int, rows: int, vectors: int, depth: int, machine: Machine) -> bool:
    """Packing pays when a panel is used often, unless it is as good as packed already."""
    assert isinstance(nest.fold, Product)
    tiles = ceil_div(rows, tallest(vectors, machine.target))
    if tiles == 1:
        return True
    op, dtype, args, detail = nest.terms[rhs]
    if op != "load" or args or dtype != nest.fold.dtype or depth > 1:
        return False
    pitch = abs(nest.accesses[detail].strides[-1]) * dtype.itemsize
    dense = pitch <= 2 * vectors * machine.target.vector_bytes
    return tiles <= 2 or (tiles <= 16 and (dense or pitch * nest.extent(SUMMED) <= machine.caches.l1))


def _loop_cycles(nest: Nest, target: Target) -> float:
    assert isinstance(nest.fold, Product)
    results, k, lanes = nest.extent(FREE), nest.extent(SUMMED), target.lanes(nest.fold.dtype)
    last, inner = len(nest.sizes) - 1, nest.axes(FREE)[-1]
    if k <= UNROLLED_SUM and (nest.sizes[inner] <= NARROW or k == 1 or (k == 2 and nest.sizes[inner] <= LONG_ROW)):
        return 0
    large, small = sorted(nest.fold.inputs, key=lambda term: -_volume(nest, term))
    conversions = sum(nest.terms[term].dtype != nest.fold.dtype for term in nest.fold.inputs)
    vector = 1.2 + 0.6 * conversions + terms_cost(nest, [large]) / 2
    if _is_contiguous(nest, large, last):
        turning = 0 if _is_contiguous(nest, small, last) else _volume(nest, small) * SINGLE
        return results * (k // nest.sizes[last] * ceil_div(nest.sizes[last], lanes) * vector + LANE_SUM) + turning
    if all(_is_contiguous(nest, term, inner) and inner in nest.varies([term]) for term in nest.fold.inputs):
        return results / nest.sizes[inner] * ceil_div(nest.sizes[inner], lanes) * k * vector
    return math.inf


def _as_loops(nest: Nest) -> list[Nest]:
    """A factor that is used many times is computed first, and laid out as the other one is."""
    assert isinstance(nest.fold, Product)
    nest = replace(nest, info=replace(nest.info, factors=nest.fold.dtype))
    before = []
    points, last = math.prod(nest.sizes), len(nest.sizes) - 1
    inner = max(nest.axes(FREE), default=last)
    in_lanes = bool(nest.sizes) and nest.extent(SUMMED) <= UNROLLED_SUM and nest.sizes[inner] > NARROW
    for side in (0, 1):
        assert nest.fold
        term, other = nest.fold.inputs[side], nest.fold.inputs[1 - side]
        volume = _volume(nest, term)
        long_sum = nest.extent(SUMMED) > UNROLLED_SUM and volume <= _volume(nest, other)
        crossed = long_sum and _is_contiguous(nest, other, last) and not _is_contiguous(nest, term, last)
        costly = terms_cost(nest, [term]) > op_cost("add") * 2
        gathered = in_lanes and not _is_contiguous(nest, term, inner) and points >= GATHERED * volume
        if gathered or ((crossed or costly) and points >= 2 * volume):
            copy, nest = _extracted(nest, side, nest.terms[term].dtype, inner if gathered else last)
            before.append(copy)
    return [*before, *split_long_sums(nest)]


def _with_plain_rows(nest: Nest, target: Target) -> tuple[list[Nest], Nest]:
    assert nest.fold and nest.tiling
    lhs, mac = nest.fold.inputs[0], nest.tiling.mac
    dtype = nest.tiling.total if mac is None else mac.rhs if mac.lhs == nest.tiling.factor else mac.lhs
    width = ceil_div(nest.extent(COLUMN), target.lanes(nest.tiling.total))
    if _rows_are_ready(nest, lhs, dtype, nest.tiling.depth, nest.axes(ROW), width):
        return [], nest
    copy, nest = _extracted(nest, 0, dtype, len(nest.sizes) - 1)
    return [copy], nest


def _helper_info(nest: Nest, kind: str, reason: str, written: Access) -> KernelInfo:
    shape = tuple(size for size, stride in zip(nest.sizes, written.strides, strict=True) if stride)
    return KernelInfo(kind, results=(ArrayType(written.dtype, shape),), sources=nest.info.sources[:1], reason=reason)


def _extracted(nest: Nest, side: int, dtype: DType, along: int) -> tuple[Nest, Nest]:
    """A nest that stores one factor as `dtype`, with the axis `along` innermost, and the product that reads it."""
    assert nest.fold
    term = nest.fold.inputs[side]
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
    info = _helper_info(nest, "pack", "a product reads it many times", read)
    copy = replace(copy, fold=None, tiling=None, info=info).storing([(written, value)])
    return copy, _reading(nest, side, read)


def _reading(nest: Nest, side: int, access: Access) -> Nest:
    nest, load = nest.adding(Term("load", access.dtype), access)
    assert nest.fold
    inputs = (load, nest.fold.inputs[1]) if side == 0 else (nest.fold.inputs[0], load)
    return replace(nest, fold=nest.fold._replace(inputs=inputs)).pruned()


def panel_strides(nest: Nest, depth_sizes: list[int], target: Target) -> tuple[int, dict[int, int]]:
    """The elements in one panel, and the strides that reach a panel's first column and a step of the sum.

    A panel holds, for each step, the `depth` neighbouring factors of each of its columns side by side. The innermost
    summed axis is padded with zeros to whole steps.
    """
    assert nest.tiling
    columns = nest.tiling.vectors * target.lanes(nest.tiling.total)
    padded = [*depth_sizes[:-1], round_up(depth_sizes[-1], nest.tiling.depth)]
    strides = {axis: unit * columns for axis, unit in zip(nest.axes(SUMMED), dense_strides(padded), strict=True)}
    return math.prod(padded) * columns, {nest.roles.index(COLUMN): math.prod(padded), **strides}


def packed_ahead(nest: Nest, target: Target) -> tuple[Nest, Nest]:
    """A nest that packs all of the second factor into panels, and the product that reads them."""
    assert nest.fold and nest.tiling
    tiling, term = nest.tiling._replace(packing=Packing.AHEAD), nest.fold.inputs[1]
    panel, strides = panel_strides(nest, [nest.sizes[axis] for axis in nest.axes(SUMMED)], target)
    size = panel * ceil_div(nest.extent(COLUMN), tiling.vectors * target.lanes(tiling.total))
    batch = [axis for axis in nest.axes(FREE) if axis in nest.varies([term])]
    for axis in reversed(batch):
        strides[axis], size = size, size * nest.sizes[axis]
    buffer = Buffer(size * tiling.packed.itemsize)
    panels = Access(buffer, tiling.packed, 0, tuple(strides.get(axis, 0) for axis in range(len(nest.sizes))))
    pack = replace(
        nest, fold=None, tiling=tiling, info=_helper_info(nest, "pack", "many blocks of rows read it", panels)
    )
    pack = pack.storing([(panels, term)]).with_axes([nest.axis(axis) for axis in batch + nest.axes(COLUMN + SUMMED)])
    return pack, replace(_reading(nest, 1, panels), tiling=tiling)
