"""How a tiled product is cut into blocks that stay in cache, and into tasks."""

from typing import NamedTuple

from dotfuse.plan.cost import ceil_div, round_up, task_count
from dotfuse.plan.nest import COLUMN, FREE, ROW, SUMMED, Access, Nest, Packing, Product
from dotfuse.plan.tiles import MANY_ROWS
from dotfuse.targets.host import Machine

FAR_ROW_USES = 12  # vectors of columns in a block, to repay waiting for rows from main memory
PACKED_RUN = 512  # bytes to copy from each row of a far operand, so that the hardware fetches ahead
LONGEST_STREAM = 16384  # columns of a large operand that one task reads in place
SLOW_CORE = 0.08  # the share of a task that others may wait for at the end
TASK_CYCLES = 150
RESTART = 100  # cycles before the hardware fetches ahead along a new row
CACHE_WAY = 4096  # addresses this many bytes apart fall in one set of the first-level cache


class Costs(NamedTuple):
    """In cycles."""

    work: float  # in all
    copying: float  # of each element of a panel
    restart: float  # at the start of each run of the second factor


def rows_of(nest: Nest) -> Access:
    assert nest.fold
    (rows,) = nest.leaves(nest.fold.inputs[:1])
    return rows


def rows_share_sets(nest: Nest) -> bool:
    """Whether a tile's rows crowd the same few sets of the first-level cache, where prefetches would evict them."""
    rows = rows_of(nest)
    return rows.strides[nest.axes(ROW)[-1]] * rows.dtype.itemsize % (CACHE_WAY // 2) == 0


def cache_block(nest: Nest, factor: int, panel_columns: int, one_tile: bool, machine: Machine) -> tuple[int, int]:
    """How much of the outermost summed axis, and how many panels, fill about half of the second-level cache."""
    assert nest.tiling
    outer = nest.sizes[nest.axes(SUMMED)[0]]
    inner = nest.extent(SUMMED) // outer
    room = machine.caches.l2 * 9 // 16
    slice_bytes = inner * panel_columns * nest.tiling.packed.itemsize
    granule = 1 if inner > 1 else 64
    if nest.fold and nest.tiling.packing is Packing.NONE:
        source = nest.largest([factor])
        scattered = abs(source.strides[-1]) * source.dtype.itemsize > 1024 and nest.footprint(source) > room
        streams = min(max(machine.caches.l1 // CACHE_WAY, 4), 16) * nest.tiling.depth  # one for each way of a set
        if scattered and inner == 1 and outer > streams:
            # Long runs of a few rows suit the prefetchers, where a whole panel would touch a page for each row.
            return streams, max(LONGEST_STREAM // panel_columns, 1)
    all_panels = ceil_div(nest.extent(COLUMN), panel_columns)
    fewest = 1 if one_tile else min(_fewest_panels(nest, factor, panel_columns, machine), all_panels)
    fits = fewest * outer * slice_bytes <= room
    if fits or not nest.fold or (one_tile and nest.tiling.packing is not Packing.IN_TASK):
        return outer, max(room * 2 // 3 // (outer * slice_bytes), fewest)
    parts = ceil_div(max(fewest, 2) * outer * slice_bytes, room)
    if nest.prefetches and nest.extent(ROW) < MANY_ROWS // 4:
        room //= 2  # the next block must fit too, and lies right after this one only within a panel
    depth = min(round_up(ceil_div(outer, parts), granule), outer)
    return depth, max(room // (depth * slice_bytes), fewest)


def _fewest_panels(nest: Nest, factor: int, panel_columns: int, machine: Machine) -> int:
    """A block needs this many, even if the sum must be cut for them to fit."""
    assert nest.tiling
    if not nest.fold:
        return 1
    if nest.footprint(rows_of(nest)) > machine.caches.l3 and rows_share_sets(nest):
        return ceil_div(FAR_ROW_USES, nest.tiling.vectors)
    source = nest.largest([factor])
    copies_runs = nest.tiling.packing is Packing.IN_TASK and source.strides[nest.roles.index(COLUMN)] == 1
    if copies_runs and nest.extent(ROW) < MANY_ROWS // 2 and nest.footprint(source) > 4 * machine.caches.l2:
        return ceil_div(PACKED_RUN, panel_columns * source.dtype.itemsize)
    return 1


def task_shape(
    nest: Nest,
    costs: Costs,
    height: int,
    panel_columns: int,
    most_panels: int,
    blocked: bool,
    machine: Machine,
) -> tuple[int, int, int]:
    """The batch entries, rows and panels of one task."""
    assert nest.tiling
    batch, m, n, k = (nest.extent(role) for role in (FREE, ROW, COLUMN, SUMMED))
    all_panels, tiles = ceil_div(n, panel_columns), ceil_div(m, height)
    work, copying, restart = costs
    wanted = task_count(work, machine.threads)
    threads = min(wanted, machine.threads)
    fewest_columns = ceil_div(all_panels, most_panels)
    # Sums that wait between blocks of depth take scratch for each row.
    fewest_rows = ceil_div(m * min(most_panels, all_panels) * panel_columns, 1 << 19) if blocked else 1
    if isinstance(nest.fold, Product) and nest.fold.symmetric:
        fewest_columns = max(fewest_columns, min(all_panels, 2 * wanted // batch))
    if fewest_columns * fewest_rows == 1 and (wanted == 1 or batch >= 4 * wanted or batch % wanted == 0):
        return ceil_div(batch, wanted), tiles * height, all_panels

    size = nest.tiling.packed.itemsize
    options = []
    for column_cuts in {min(max(fewest_columns, cuts), all_panels) for cuts in _cuts(fewest_columns, threads, wanted)}:
        panels = ceil_div(all_panels, column_cuts)
        for row_cuts in {min(cuts, tiles) for cuts in _cuts(fewest_rows, threads, wanted)} if nest.fold else [1]:
            rows = ceil_div(tiles, row_cuts) * height
            down, across = ceil_div(m, rows), ceil_div(all_panels, panels)
            count = batch * down * across
            # Each task reads its rows and its panels once, and writes short runs if it is narrow.
            moving = down * k * n * (copying + size / 32) + across * m * (k * size / 64 + 8)
            moving += down * across * k * restart
            total = work + batch * moving + count * TASK_CYCLES
            largest = total / batch * min(rows / m, 1) * min(panels * panel_columns / n, 1)
            time = min(ceil_div(count, threads) * largest, (total + largest * (threads - 1)) / threads)
            options.append((time + SLOW_CORE * largest * (threads > 1), rows, panels))
    return 1, *min(options)[1:]


def _cuts(fewest: int, threads: int, wanted: int) -> list[int]:
    cuts = [fewest, round_up(fewest, threads)]
    count = 2
    while count <= wanted:
        cuts += [max(count, fewest), max(round_up(count, threads), fewest)]
        count *= 2
    return cuts
