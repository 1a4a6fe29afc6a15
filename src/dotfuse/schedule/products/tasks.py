"""How a tiled product is cut into blocks that stay in cache, and into tasks."""

from typing import NamedTuple

from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.nests.nest import COLUMN, ROW, SUMMED, Access, Nest, Packing
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import task_count
from dotfuse.targets.costs import Costs


class Work(NamedTuple):
    """All that decides a product's tasks, apart from its sizes."""

    height: int
    columns: int
    most_panels: int
    packed_bytes: int  # of an element
    is_blocked: bool  # along the sum
    is_triangle: bool
    multiplies: bool  # or else it only packs
    copying: float  # cycles for each element of a panel
    restart: float  # and at the start of each run of the second factor


def rows_of(nest: Nest) -> Access:
    assert nest.reduction
    (rows,) = nest.leaves(nest.reduction.inputs[:1])
    return rows


def second_factor(nest: Nest) -> int:
    return nest.reduction.inputs[1] if nest.reduction else nest.stores[0].value


def rows_share_sets(nest: Nest, costs: Costs) -> bool:
    """Whether a tile's rows fall in the same few sets of the first-level cache, where prefetches would evict them."""
    rows = rows_of(nest)
    return rows.strides[nest.axes(ROW)[-1]] * rows.dtype.itemsize % (costs.memory.cache_way // 2) == 0


def cache_block(nest: Nest, one_tile: bool, context: ScheduleContext) -> tuple[int, int]:
    """How much of the outermost summed axis, and how many panels, fill about half of the second-level cache."""
    assert nest.tiling
    blocks, memory, columns = context.costs.blocks, context.costs.memory, nest.tiling.columns(context.target)
    outer = nest.sizes[nest.axes(SUMMED)[0]]
    inner, room = nest.extent(SUMMED) // outer, int(context.caches.l2 * blocks.l2_share)
    slice_bytes = inner * columns * nest.tiling.packed.itemsize
    if nest.reduction and nest.tiling.packing is Packing.NONE:
        source = nest.largest([second_factor(nest)])
        is_scattered = abs(source.strides[-1]) * source.dtype.itemsize > context.costs.packing.far_stride
        ways = sorted((context.caches.l1 // memory.cache_way, *memory.streams))[1]
        if is_scattered and nest.footprint(source) > room and inner == 1 and outer > ways * nest.tiling.depth:
            # Long runs of a few rows suit the prefetchers, where a whole panel would touch a page for each row.
            return ways * nest.tiling.depth, max(blocks.longest_stream // columns, 1)
    fewest = 1 if one_tile else min(_fewest_panels(nest, context), ceil_div(nest.extent(COLUMN), columns))
    fits = fewest * outer * slice_bytes <= room
    if fits or not nest.reduction or (one_tile and nest.tiling.packing is not Packing.IN_TASK):
        return outer, max(int(room * blocks.whole_sum_share) // (outer * slice_bytes), fewest)
    parts = ceil_div(max(fewest, 2) * outer * slice_bytes, room)
    if nest.prefetches and nest.extent(ROW) < blocks.prefetched_rows:
        room //= 2  # the next block must fit too, and lies right after this one only within a panel
    depth = min(round_up(ceil_div(outer, parts), 1 if inner > 1 else blocks.depth_granule), outer)
    return depth, max(room // (depth * slice_bytes), fewest)


def _fewest_panels(nest: Nest, context: ScheduleContext) -> int:
    """A block needs this many, even if the sum must be cut for them to fit."""
    assert nest.tiling
    costs, source = context.costs, nest.largest([second_factor(nest)])
    if not nest.reduction:
        return 1
    if nest.footprint(rows_of(nest)) > context.caches.l3 and rows_share_sets(nest, costs):
        return ceil_div(costs.blocks.far_row_uses, nest.tiling.vectors)
    copies_runs = nest.tiling.packing is Packing.IN_TASK and source.strides[nest.roles.index(COLUMN)] == 1
    is_far = nest.footprint(source) > costs.memory.far_l2s * context.caches.l2
    if copies_runs and is_far and nest.extent(ROW) < costs.packing.run_rows:
        return ceil_div(costs.packing.run, nest.tiling.columns(context.target) * source.dtype.itemsize)
    return 1


def task_shape(sizes: tuple[int, ...], work: Work, context: ScheduleContext) -> tuple[int, int, int]:
    """The batch entries, rows and panels of one task, from the cycles and the extents of the product."""
    (cycles, batch, m, n, k), blocks, sharing = sizes, context.costs.blocks, context.costs.threads
    height, columns, most_panels, size = work.height, work.columns, work.most_panels, work.packed_bytes
    all_panels, tiles, wanted = ceil_div(n, columns), ceil_div(m, height), task_count(cycles, context)
    threads, fewest_columns = min(wanted, context.threads), ceil_div(all_panels, most_panels)
    fewest_rows = ceil_div(m * min(most_panels, all_panels) * columns, blocks.waiting_sums) if work.is_blocked else 1
    if work.is_triangle:
        fewest_columns = max(fewest_columns, min(all_panels, 2 * wanted // batch))
    if fewest_columns * fewest_rows == 1 and (batch >= sharing.many_each * wanted or batch % wanted == 0):
        return ceil_div(batch, wanted), tiles * height, all_panels

    options = []
    for column_cuts in {min(max(fewest_columns, cuts), all_panels) for cuts in _cuts(fewest_columns, threads, wanted)}:
        panels = ceil_div(all_panels, column_cuts)
        for row_cuts in {min(cuts, tiles) for cuts in _cuts(fewest_rows, threads, wanted)} if work.multiplies else [1]:
            rows = ceil_div(tiles, row_cuts) * height
            down, across = ceil_div(m, rows), ceil_div(all_panels, panels)
            count = batch * down * across
            # Each task reads its rows and its panels once, and writes short runs if it is narrow.
            reading_rows = across * m * (k * size / blocks.row_bytes_per_cycle + blocks.short_write)
            moving = down * k * n * (work.copying + size / blocks.panel_bytes_per_cycle) + reading_rows
            total = cycles + batch * (moving + down * across * k * work.restart) + count * sharing.task
            largest = total / batch * min(rows / m, 1) * min(panels * columns / n, 1)
            time = min(ceil_div(count, threads) * largest, (total + largest * (threads - 1)) / threads)
            options.append((time + sharing.slow_core * largest * (threads > 1), rows, panels))
    return 1, *min(options)[1:]


def _cuts(fewest: int, threads: int, wanted: int) -> list[int]:
    counts = [1 << bit for bit in range(1, wanted.bit_length())]
    return [max(cuts, fewest) for count in (fewest, *counts) for cuts in (count, round_up(count, threads))]
