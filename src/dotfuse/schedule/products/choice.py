"""Decides how each product runs: on register tiles or as plain loops, which way round, and what is copied first."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.sizes import fixed, guessing, typical, varies
from dotfuse.ir.types import BF16, F16, F32, S8, S16, U8, DType
from dotfuse.nests.items import Item, Mirror
from dotfuse.nests.nest import COLUMN, FREE, ROW, SUMMED, Nest, Packing, Product, Store, Tiling, outermost_first
from dotfuse.program.steps import Space
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.loops.order import split_long_sums
from dotfuse.schedule.products.factors import (
    extracted,
    helper_info,
    holds_only_bf16,
    is_compressed,
    is_contiguous,
    sources,
    volume,
)
from dotfuse.schedule.products.tiles import MANY_ROWS, heights, panel_width, tallest, usual_width
from dotfuse.schedule.products.untiled import as_loops, loop_cycles
from dotfuse.schedule.split import can_split, split_sum
from dotfuse.targets.costs import Costs, SumCosts
from dotfuse.targets.families import Ability, Mac, Target

MAX_ROW_AXES = 3  # each costs a tile a division
UNSTORABLE_BYTES = 1 << 34


class ProductSchedule(NamedTuple):
    tiled: bool
    swapped: bool = False  # whether the second factor gives the rows
    vectors: int = 1  # a panel's width
    packing: Packing = Packing.IN_TASK
    copies_rows: bool = False  # first, into the order and the type that tiles read
    parts: int = 1  # of the sum


class _Sides(NamedTuple):
    """A product seen one way round."""

    inputs: tuple[int, int]
    rows: list[int]
    column: int
    mac: Mac | None
    row_type: DType  # as each factor reaches the multiplication
    column_type: DType


def prepare_product(nest: Nest, context: ScheduleContext) -> Sequence[Item]:
    """The nests that compute a product: copies of operands, the product itself, and the merge of a split sum."""
    assert nest.reduction
    summed = outermost_first(nest.axes(SUMMED), nest.largest(nest.reduction.inputs[:1]))
    nest = nest.merged(outermost_first(nest.axes(FREE), nest.output) + summed)
    ways = {swapped: found for swapped in (False, True) if (found := _sides(nest, swapped, context.target))}
    schedule = context.chosen(_schedule(nest, ways, context))
    product = nest.reduction
    assert isinstance(product, Product)
    if not schedule.tiled:
        return as_loops(replace(nest, reduction=product._replace(symmetric=False)), context)

    sides = ways[schedule.swapped]
    symmetric = _is_triangle(nest, sides)
    nest = replace(
        _with_tiles(nest, sides, schedule, context),
        reduction=product._replace(inputs=sides.inputs, symmetric=symmetric),
    )
    before = []
    if schedule.copies_rows:
        copy, nest = extracted(nest, 0, sides.row_type, len(nest.sizes) - 1)
        before.append(copy)
    if symmetric:
        return [*before, *_in_short_runs(nest, context), _mirror(nest)]
    return [
        *before,
        *(_in_parts(nest, schedule.parts, context) if schedule.parts > 1 else _in_short_runs(nest, context)),
    ]


@guessing
def _schedule(nest: Nest, ways: dict[bool, _Sides], context: ScheduleContext) -> ProductSchedule:
    options = [_tiled(nest, sides, swapped, context) for swapped, sides in ways.items()]
    cycles, best = min(options, key=lambda option: option[0], default=(0, ProductSchedule(False)))
    if not best.tiled or _is_triangle(nest, ways[best.swapped]):
        return best
    parts = 1 if best.packing is Packing.AHEAD else _parts(nest.extent(SUMMED), nest.extent(FREE), context.costs.sums)
    return best._replace(tiled=cycles <= loop_cycles(nest, context.target), parts=parts)


def _parts(depth: int, results: int, sums: SumCosts) -> int:
    """A product with few results has its sum cut, to give the threads work."""
    most_results = sums.product_growth * sums.product_results
    if depth < 2 * sums.product_run or results > min(max(sums.product_results, depth), most_results):
        return 1
    parts = min(depth // sums.product_run, max(sums.product_parts, depth // (sums.product_growth * sums.product_run)))
    return max(min(parts, sums.product_growth * most_results // results), depth // sums.longest_run)


def _sides(nest: Nest, swapped: bool, target: Target) -> _Sides | None:
    assert isinstance(nest.reduction, Product)
    (lhs, rhs), total = nest.reduction.inputs[:: -1 if swapped else 1], nest.reduction.dtype
    left, right, free = nest.varies([lhs]), nest.varies([rhs]), nest.axes(FREE)
    columns = [axis for axis in free if axis in right and axis not in left]
    if not columns or SUMMED not in nest.roles:
        return None
    types = nest.terms[lhs].dtype, nest.terms[rhs].dtype
    if not (mac := target.mac(*types, total)):
        mac = target.mac(S16, S16, total) if {*types} <= {S8, U8, S16} else None
        types = (S16, S16) if mac else (total, total)
    return _Sides((lhs, rhs), [axis for axis in free if axis not in right][-MAX_ROW_AXES:], columns[-1], mac, *types)


@guessing
def _with_tiles(nest: Nest, sides: _Sides, schedule: ProductSchedule, context: ScheduleContext) -> Nest:
    assert isinstance(nest.reduction, Product)
    total, is_ahead = nest.reduction.dtype, schedule.packing is Packing.AHEAD
    packed = _panel_type(nest, sides, context) if is_ahead and not sides.mac else sides.column_type
    tiling = Tiling(total, sides.mac, sides.column_type, packed, schedule.vectors, schedule.packing)
    roles = {**dict.fromkeys(sides.rows, ROW), sides.column: COLUMN}
    order = [*(axis for axis in nest.axes(FREE) if axis not in roles), *roles, *nest.axes(SUMMED)]
    nest = nest.with_axes([nest.axis(axis)._replace(role=roles.get(axis, nest.roles[axis])) for axis in order])
    return replace(nest, tiling=tiling, info=replace(nest.info, factors=tiling.factor)).merged()


def _panel_type(nest: Nest, sides: _Sides, context: ScheduleContext) -> DType:
    """A weight may stay narrow in its panels, and be widened as it is read. No value changes."""
    weight, packing = sides.inputs[1], context.costs.packing
    stored = nest.terms[weight].dtype
    if stored == F32 and volume(nest, weight) > packing.narrowed_elements and holds_only_bf16(nest, weight):
        stored = BF16
    is_cheap = sides.column_type == F32 and (
        stored == BF16 or (stored == F16 and Ability.F16_CONVERSION in context.target.abilities)
    )
    few_rows = math.prod(nest.sizes[axis] for axis in sides.rows) < packing.narrow_rows
    return stored if stored.itemsize < sides.column_type.itemsize and (is_cheap or few_rows) else sides.column_type


def _in_short_runs(nest: Nest, context: ScheduleContext) -> list[Nest]:
    assert nest.reduction
    parts, rows = (
        nest.extent(SUMMED) // context.costs.sums.longest_run,
        nest.leaves(nest.reduction.inputs[:1])[0].buffer,
    )
    # Parts would take the product out of its chain, without which these rows could not be stored at all.
    needs_chain = rows is not None and rows.space is Space.ARENA and rows.nbytes >= UNSTORABLE_BYTES
    return _in_parts(nest.merged(), fixed(parts), context) if parts > 1 and not needs_chain else [nest]


def _in_parts(nest: Nest, count: int, context: ScheduleContext) -> list[Nest]:
    """Only the outermost summed axis is cut, so a part may still be too long."""
    if not can_split(nest, count):
        return [nest]
    parts, merge = split_sum(nest, count)
    return [*(run for part in parts for run in _in_short_runs(part, context)), *split_long_sums(merge, context)]


def _is_triangle(nest: Nest, sides: _Sides) -> bool:
    """Whether the result is symmetric, each of its sides is one axis, and its columns lie along memory."""
    if not (isinstance(nest.reduction, Product) and nest.reduction.symmetric):
        return False
    left, right = (nest.varies([term]) for term in sides.inputs)
    one_each = left - right == set(sides.rows) and len(sides.rows) == 1 and right - left == {sides.column}
    return one_each and nest.output.strides[sides.column] == 1


def _mirror(nest: Nest) -> Mirror:
    info = helper_info(nest, "mirror", "it completes a symmetric product", nest.output)
    square = Nest(nest.sizes, nest.roles, (nest.output,), (), (Store(0, 0),), info)
    return Mirror(square.with_axes([nest.axis(axis)._replace(role=FREE) for axis in nest.axes(FREE + ROW + COLUMN)]))


def _rows_are_ready(nest: Nest, sides: _Sides, width: int, costs: Costs) -> bool:
    """Whether tiles can read the first factor where it is, for a result that is `width` vectors wide."""
    (op, dtype, args, detail), packing = nest.terms[sides.inputs[0]], costs.packing
    if op != "load" or args or dtype != sides.row_type:
        return False
    access = nest.accesses[detail]
    stride = abs(access.strides[-1]) * dtype.itemsize
    if access.strides[-1] == 1 or sides.mac:
        return access.strides[-1] == 1
    # Each step along the sum meets a new line. That is fine while lines are near, or all stay in cache.
    overlaps = nest.footprint(access) < volume(nest, sides.inputs[0]) * dtype.itemsize
    lines = nest.sizes[-1] * (1 if stride % packing.far_stride else packing.crowding)
    stay_cached = lines <= packing.cached_lines[width > packing.narrow_result]
    return stride <= packing.near_stride or overlaps or stay_cached or not sides.rows


def _tiled(nest: Nest, sides: _Sides, swapped: bool, context: ScheduleContext) -> tuple[float, ProductSchedule]:
    """The best tiles this way round, and their cycles."""
    assert isinstance(nest.reduction, Product)
    (lhs, rhs), target, costs, moves = sides.inputs, context.target, context.costs, context.costs.packing
    depth, last, lanes = sides.mac.depth if sides.mac else 1, len(nest.sizes) - 1, target.lanes(nest.reduction.dtype)
    m, n, k = math.prod(nest.sizes[axis] for axis in sides.rows), nest.sizes[sides.column], nest.extent(SUMMED)
    batch, width, buffers = (
        nest.extent(FREE) // (m * n),
        ceil_div(typical(n), lanes),
        [a.buffer for a in sources(nest, rhs) if a.buffer],
    )

    places = (number for access in sources(nest, rhs) for number in (access.offset, *access.strides))
    is_constant = all(b.space is Space.CONSTANT for b in buffers) and not varies(k, volume(nest, rhs), *places)
    if is_constant and not is_compressed(nest, rhs, costs) and not nest.reduction.symmetric:
        # One width for every number of rows, so that a weight is packed once.
        packing, vectors, copying = Packing.AHEAD, panel_width(MANY_ROWS, width, target), 0.0
    else:
        vectors = (
            panel_width(min(m, MANY_ROWS), width, target) if context.specialise else min(width, usual_width(target))
        )
        if not is_contiguous(nest, rhs, sides.column):
            packing, copying = Packing.IN_TASK, moves.transpose if is_contiguous(nest, rhs, last) else moves.single
        else:
            in_place = _reads_well_in_place(nest, sides, ceil_div(m, tallest(vectors, target)), vectors, context)
            packing, copying = (Packing.NONE, 0.0) if in_place else (Packing.IN_TASK, moves.copy)
        copying *= batch * k * round_up(n, lanes) / math.sqrt(depth)

    steps = k // nest.sizes[last] * ceil_div(nest.sizes[last], depth)
    each_step = heights(min(m, MANY_ROWS), vectors, width, target)[0] * max(m / MANY_ROWS, 1)
    cycles = batch * (each_step * steps + costs.tiles.start)
    cycles += copying + batch * m * (width * costs.tiles.result_vector + costs.tiles.row_start)
    if copies_rows := not _rows_are_ready(nest, sides, width, costs):  # they are written, and then read
        cycles += volume(nest, lhs) * (moves.copy if is_contiguous(nest, lhs, last) else moves.transpose) * 2
    if any(b.space is Space.ARENA and b.nbytes > context.caches.l3 * costs.memory.l3_share for b in buffers):
        cycles += volume(nest, rhs) * moves.single  # as rows, it could come block by block from a chain
    if nest.output.strides[sides.column] != 1:
        cycles += batch * m * n * moves.single * 2
    return cycles, ProductSchedule(True, swapped, vectors, packing, copies_rows)


def _reads_well_in_place(nest: Nest, sides: _Sides, tiles: int, vectors: int, context: ScheduleContext) -> bool:
    """Packing pays when a panel is used often, unless it is as good as packed already."""
    op, dtype, args, detail = nest.terms[sides.inputs[1]]
    if op != "load" or args or dtype != sides.column_type or sides.mac:
        return tiles == 1
    pitch = abs(nest.accesses[detail].strides[-1]) * dtype.itemsize
    is_near = pitch <= 2 * vectors * context.target.vector_bytes or pitch * nest.extent(SUMMED) <= context.caches.l1
    return tiles <= 2 or (tiles <= context.costs.packing.in_place_tiles and is_near)
