"""The schedule of a tiled product's kernel, and the spec that follows from it."""

import math
from enum import Enum
from typing import NamedTuple

from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.sizes import fixed, guessing, per_call, quotient, smallest, typical, value_of, varies
from dotfuse.nests.nest import COLUMN, FREE, ROW, SUMMED, Nest, Packing, Product, Tiling
from dotfuse.program.parameters import Number, Parameters
from dotfuse.schedule.body import Body, Kernel, body_of
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import cycles, epilogue_cost
from dotfuse.schedule.products.factors import is_compressed, panel_strides, sources
from dotfuse.schedule.products.tasks import Work, cache_block, rows_of, rows_share_sets, second_factor, task_shape
from dotfuse.schedule.products.tiles import MANY_ROWS, MAX_ROWS, heights, tallest, usual_heights
from dotfuse.targets.costs import Costs

# Which rows are asked for ahead: those of the next strip of tiles, or, where there is one strip, its own further along.
RowPrefetch = Enum("RowPrefetch", "NONE NEXT_STRIP ALONG")
# And which of the second factor: the one stream that is read in place, or the next block of packed weights.
PanelPrefetch = Enum("PanelPrefetch", "NONE STREAM NEXT_BLOCK")


class Tile(NamedTuple):
    height: int
    short_height: int  # of the tile for the last rows, or 0
    flat_sum: bool  # it runs over all summed axes as one, because only packing tells them apart
    row_prefetch: RowPrefetch
    epilogue_rows: int  # how many its epilogue takes at a time from the cache, or 0 if it runs on the registers


class Blocks(NamedTuple):
    """What one task covers, and what it covers of the outermost summed axis at a time."""

    batch: int
    rows: int
    panels: int
    depth: int


class TileSchedule(NamedTuple):
    tile: Tile
    blocks: Blocks
    transposes: bool  # the second factor is contiguous along the sum, so packing transposes it
    panel_prefetch: PanelPrefetch


class Lookahead(NamedTuple):
    """While a block of packed weights is in use, the next one is asked for, a little at each step. All in bytes."""

    lines: int
    step: Number
    distance: Number
    run: Number  # the tasks of one thread; the last of them asks for the next product's weights instead
    share: Number  # how far apart the threads start in those


class PanelSpec(NamedTuple):
    tiling: Tiling
    has_whole: bool
    edges: tuple[int, ...]  # the vectors that the last panel can have, where it is short of columns
    leftover: int  # factors along the innermost summed axis that do not fill a step
    transposes: bool
    ragged: bool  # whether the last square that is transposed can be short
    streams: bool


class TaskSpec(NamedTuple):
    batch: Number
    rows: Number
    columns: Number
    depth: Number | None  # None for all of it
    panel_strides: tuple[Number, ...]  # of the panels in scratch
    sums_offset: Number  # where in scratch the sums wait between blocks of depth, in bytes


class ContractionSpec(NamedTuple):
    body: Body
    tile: Tile
    panels: PanelSpec
    task: TaskSpec
    lookahead: Lookahead | None


def plan_contraction(nest: Nest, context: ScheduleContext) -> Kernel:
    nest = nest.merged()
    work = cycles(nest, context)
    parameters = Parameters(context.specialise and work < context.costs.core.built_in)
    return _kernel(nest, context.chosen(_schedule(nest, work, context)), parameters, context)


def _heights(nest: Nest, context: ScheduleContext) -> tuple[int, int]:
    assert nest.tiling
    m, vectors, target = nest.extent(ROW), nest.tiling.vectors, context.target
    if not context.specialise:
        return usual_heights(max(typical(m), tallest(vectors, target)) if varies(m) else m, vectors, target)
    # With their stride in the code, all rows share one register, and a few more fit in a tile.
    if nest.roles.count(ROW) == 1 and MAX_ROWS < m <= tallest(vectors, target, 2 * MAX_ROWS):
        return m, 0
    return heights(min(m, MANY_ROWS), vectors, ceil_div(nest.extent(COLUMN), target.lanes(nest.tiling.total)), target)[
        1:
    ]


@guessing
def _schedule(nest: Nest, work: float, context: ScheduleContext) -> TileSchedule:
    tiling = nest.tiling
    assert tiling
    costs, loads, (height, short_height) = context.costs, sources(nest, second_factor(nest)), _heights(nest, context)
    packs, in_place = tiling.packing is Packing.IN_TASK or not nest.reduction, tiling.packing is Packing.NONE
    apart = any(not 0 <= a.strides[nest.roles.index(COLUMN)] <= costs.packing.shuffled for a in loads)
    transposes = packs and apart and all(a.strides[-1] in (0, 1) for a in loads)
    depth, most_panels = cache_block(nest, nest.extent(ROW) <= height, context)
    blocked, far = depth < nest.sizes[nest.roles.index(SUMMED)], sum(map(nest.footprint, loads)) > context.caches.l2
    copying = (
        (costs.packing.transpose if transposes else costs.packing.copy)
        * packs
        * (costs.packing.far_factor if far else 1)
    )
    restart = costs.memory.restart * (far and in_place and blocked)
    is_triangle = isinstance(nest.reduction, Product) and nest.reduction.symmetric
    tiles = height, tiling.columns(context.target), typical(most_panels), tiling.packed.itemsize
    how = Work(*tiles, blocked, is_triangle, bool(nest.reduction), copying, restart)
    batch, rows, panels = per_call(task_shape, (work, *map(nest.extent, FREE + ROW + COLUMN + SUMMED)), how, context)
    blocks = Blocks(batch, rows, panels, depth)

    is_dense = all(0 < access.strides[-1] <= tiling.columns(context.target) for access in loads)
    if in_place and (is_compressed(nest, second_factor(nest), costs) or (far and is_dense)):
        panel_prefetch = PanelPrefetch.STREAM
    else:  # one tile has no arithmetic to hide the wait behind, and the hardware follows its single stream
        panel_prefetch = PanelPrefetch.NEXT_BLOCK if nest.prefetches and blocks.rows > height else PanelPrefetch.NONE
    row_prefetch = _row_prefetch(nest, height, panel_prefetch, context)
    tile = Tile(height, short_height, _is_flat_sum(nest), row_prefetch, _epilogue_rows(nest, costs))
    return TileSchedule(tile, blocks, transposes, panel_prefetch)


def _kernel(nest: Nest, schedule: TileSchedule, parameters: Parameters, context: ScheduleContext) -> Kernel:
    tiling = nest.tiling
    assert tiling
    (tile, blocks, *_), costs, free, summed = schedule, context.costs, parameters.free, nest.axes(SUMMED)
    batch, m, n = (nest.extent(role) for role in (FREE, ROW, COLUMN))
    columns, rows = blocks.panels * tiling.columns(context.target), round_up(blocks.rows, tile.height)
    tasks = ceil_div(batch, blocks.batch) * ceil_div(m, rows) * ceil_div(n, columns)
    depths, blocked = [blocks.depth, *(nest.sizes[axis] for axis in summed[1:])], _is_blocked(nest, blocks)
    panel, strides = panel_strides(nest, depths, context.target)
    block_bytes, is_tall = blocks.panels * panel * tiling.packed.itemsize, tile.height > MAX_ROWS
    sums_offset = round_up(block_bytes, costs.memory.line) if tiling.packing is Packing.IN_TASK else 0

    lookahead = _lookahead(nest, schedule, block_bytes, tasks, parameters, context)
    short_run = (
        len(summed) > 1
        and not varies(nest.sizes[-1])
        and nest.sizes[-1] <= costs.sums.unrolled
        and is_compressed(nest, second_factor(nest), costs)
    )
    built_in = summed[-1:] * short_run + nest.axes(ROW) * is_tall
    body = body_of(nest, parameters, {nest.roles.index(COLUMN): costs.core.near}, built_in)
    task = TaskSpec(
        free(blocks.batch),
        m if is_tall else free(rows),
        free(columns),
        free(blocks.depth) if blocked else None,
        tuple(
            free(strides[a]) if a in strides and a != summed[-1] else strides.get(a, 0) for a in range(len(nest.sizes))
        ),
        free(sums_offset),
    )
    summary = f"panels of {tiling.columns(context.target)} columns"
    if isinstance(nest.reduction, Product):
        summary = f"tiles of {tile.height}x{tiling.columns(context.target)}, panels {tiling.packing.value}"
        summary += f", blocks of {_within(rows, m)}x{_within(columns, n)}x{math.prod(depths)}"
        summary += ", one triangle" * nest.reduction.symmetric
    spec = ContractionSpec(body, tile, _panel_spec(nest, schedule, context), task, lookahead)
    scratch_bytes = sums_offset + rows * columns * tiling.total.itemsize * blocked
    return Kernel(spec, tuple(parameters.values), tasks, scratch_bytes, summary)


def _is_blocked(nest: Nest, blocks: Blocks) -> bool:
    length = nest.sizes[nest.roles.index(SUMMED)]
    return blocks.depth is not length if varies(length) else blocks.depth < length


def _within(block: int, size: int) -> int:
    return min(value_of(block), value_of(size))


def _panel_spec(nest: Nest, schedule: TileSchedule, context: ScheduleContext) -> PanelSpec:
    tiling = nest.tiling
    assert tiling
    lanes, n, columns = context.target.lanes(tiling.total), nest.extent(COLUMN), tiling.columns(context.target)
    edges = [ceil_div(rest, lanes)] * bool(rest) if not varies(rest := n % columns) else range(1, tiling.vectors + 1)
    whole_squares = context.specialise and quotient(nest.sizes[-1], lanes * tiling.depth) is not None
    return PanelSpec(
        tiling,
        varies(n) or n >= columns,
        tuple(edges),
        fixed(nest.sizes[-1] % tiling.depth),
        schedule.transposes,
        schedule.transposes and not whole_squares,
        schedule.panel_prefetch is PanelPrefetch.STREAM,
    )


def _lookahead(
    nest: Nest, schedule: TileSchedule, block_bytes: int, tasks: int, parameters: Parameters, context: ScheduleContext
) -> Lookahead | None:
    if schedule.panel_prefetch is not PanelPrefetch.NEXT_BLOCK:
        return None
    tiling, following = nest.tiling, nest.accesses[nest.prefetches[0]].buffer
    assert tiling and following
    step_bytes = tiling.columns(context.target) * tiling.depth * tiling.packed.itemsize
    step = ceil_div(step_bytes, ceil_div(schedule.blocks.rows, schedule.tile.height))
    threads = smallest([tasks], context.threads)
    run = tasks + 1 if _is_blocked(nest, schedule.blocks) else ceil_div(tasks, threads)
    numbers = map(parameters.free, (step, block_bytes, run, following.nbytes // threads))
    return Lookahead(ceil_div(typical(step), context.costs.memory.line), *numbers)


def _is_flat_sum(nest: Nest) -> bool:
    assert nest.tiling
    if not nest.reduction or nest.tiling.packing is Packing.NONE or quotient(nest.sizes[-1], nest.tiling.depth) is None:
        return False
    rows, summed = rows_of(nest), nest.axes(SUMMED)
    return len(summed) > 1 and all(rows.strides[a - 1] == rows.strides[a] * nest.sizes[a] for a in summed[1:])


def _row_prefetch(nest: Nest, height: int, panels: PanelPrefetch, context: ScheduleContext) -> RowPrefetch:
    assert nest.tiling
    m, costs, l2 = nest.extent(ROW), context.costs, context.caches.l2
    if (
        m == 1
        or not nest.reduction
        or rows_of(nest).strides[-1] != 1
        or (size := nest.footprint(rows_of(nest))) <= l2 // 2
    ):
        return RowPrefetch.NONE
    if m <= height:
        return RowPrefetch.ALONG
    # The step of a small tile has little room for two prefetches, so rows get theirs only from far away.
    is_full = panels is PanelPrefetch.NEXT_BLOCK and height * nest.tiling.vectors < costs.tiles.two_prefetches
    is_useless = (is_full and size <= costs.memory.far_l2s * l2) or rows_share_sets(nest, costs)
    return RowPrefetch.NONE if is_useless else RowPrefetch.NEXT_STRIP


def _epilogue_rows(nest: Nest, costs: Costs) -> int:
    """Each op of a long epilogue waits for the one before it, unless several vectors take turns."""
    assert nest.tiling
    ops, column = epilogue_cost(nest, costs), nest.roles.index(COLUMN)
    accesses = nest.leaves(store.value for store in nest.stores) + [nest.accesses[s.access] for s in nest.stores]
    if ops <= costs.tiles.epilogue_ops and all(access.strides[column] in (0, 1) for access in accesses):
        return 0
    indexed = any(term.op == "load" and term.args for term in nest.terms)
    plain = not indexed and all(store.terms == [store.value] for store in nest.stores)
    waits = costs.core.function <= ops <= costs.tiles.long_epilogue
    return ceil_div(costs.tiles.epilogue_vectors, nest.tiling.vectors) if plain and waits else 1
