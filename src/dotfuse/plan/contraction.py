"""Plans for tiled products: tile heights, cache blocks and tasks."""

import math
from collections.abc import Callable
from typing import NamedTuple

from dotfuse.plan.body import Body, Kernel, body_of
from dotfuse.plan.cost import LINE, ceil_div, cycles, epilogue_cost, op_cost, round_up, task_count
from dotfuse.plan.loops import SMALL_CYCLES, UNROLLED_SUM
from dotfuse.plan.nest import COLUMN, FREE, ROW, SUMMED, Access, Nest, Packing, Product, Tiling
from dotfuse.plan.parameters import Number, Parameters
from dotfuse.plan.products import COPY, TURN, is_compressed, panel_strides
from dotfuse.plan.tiles import MANY_ROWS, MAX_ROWS, heights, tallest, usual_heights
from dotfuse.targets.host import Machine

SHUFFLED = 3  # columns no further apart are packed by shuffling, not by transposing mostly empty squares
FAR_ROW_USES = 12  # vectors of columns in a block, to repay waiting for rows from main memory
STREAMS = 16  # rows of a large operand that are read in place side by side
IN_REGISTERS = 4  # an epilogue of no more ops is written out for each row of a tile
INTERLEAVED = 4  # vectors at a time in a longer one
LONG_EPILOGUE = 100  # ops, past which more vectors would only spill
SLOW_CORE = 0.08  # the share of a task that others may wait for at the end
TASK_CYCLES = 150
CACHE_WAY = 4096  # addresses this many bytes apart fall in one set of the first-level cache


class Blocks(NamedTuple):
    """What one task covers, and what it covers of the outermost summed axis at a time."""

    batch: Number
    rows: Number
    columns: Number
    depth: Number | None  # None for all of it


class Lookahead(NamedTuple):
    """While a block of packed weights is in use, the next one is asked for, a little at each step. All in bytes."""

    lines: int
    step: Number
    distance: Number
    run: Number  # the tasks of one thread; the last of them asks for the next product's weights instead
    share: Number  # how far apart the threads start in those


class ContractionSpec(NamedTuple):
    body: Body
    tiling: Tiling
    height: int
    short_height: int  # of the tile for the last rows, or 0
    has_whole_panels: bool
    edge_vectors: int  # in the last panel if it is short of columns, else 0
    leftover: int  # factors along the innermost summed axis that do not fill a step
    blocks: Blocks
    panel_strides: tuple[Number, ...]  # of the panels in scratch
    sums_offset: Number  # where in scratch the sums wait between blocks of depth, in bytes
    flat_sum: bool  # tiles run over all summed axes as one, because only packing tells them apart
    streams_source: bool  # the second factor is read in place from one long stream
    ragged_turns: bool  # whether the last square of a transposing pack can be short
    turns: bool  # the second factor is contiguous along the sum, so packing transposes it
    epilogue_in_registers: bool
    epilogue_rows: int  # otherwise, how many it takes at a time
    lookahead: Lookahead | None
    prefetches_rows: bool  # those of the next strip of tiles
    streams_rows: bool  # there is one strip, whose long rows are asked for further along


def plan_contraction(nest: Nest, machine: Machine, specialise: bool) -> Kernel:
    nest = nest.merged()
    tiling, target = nest.tiling, machine.target
    assert tiling
    column, summed = nest.roles.index(COLUMN), nest.axes(SUMMED)
    batch, m, n = (nest.extent(role) for role in (FREE, ROW, COLUMN))
    lanes = target.lanes(tiling.total)
    panel_columns = tiling.vectors * lanes
    _, height, short_height = heights(m if m < MANY_ROWS else MANY_ROWS, tiling.vectors, ceil_div(n, lanes), target)
    # With their stride in the code, all rows share one register, and a few more fit in a tile.
    one_tall_tile = specialise and nest.roles.count(ROW) == 1 and MAX_ROWS < m <= tallest(tiling.vectors, target, 16)
    if one_tall_tile:
        height, short_height = m, 0
    elif not specialise:
        height, short_height = usual_heights(m, tiling.vectors, target)
    factor = nest.fold.inputs[1] if nest.fold else nest.stores[0].value
    loads = [access for access in nest.leaves([factor]) if access.buffer]
    packs = tiling.packing is Packing.IN_TASK or not nest.fold
    apart = any(not 0 <= a.strides[column] <= SHUFFLED for a in loads)
    turns = packs and apart and all(a.strides[-1] in (0, 1) for a in loads)

    work = cycles(nest, machine)
    depth_sizes = [nest.sizes[axis] for axis in summed]
    depth_sizes[0], most_panels = _cache_block(nest, factor, panel_columns, m <= height, machine)
    blocked = depth_sizes[0] < nest.sizes[summed[0]]
    far = sum(map(nest.footprint, loads)) > machine.caches.l2
    copying = (TURN if turns else COPY) * packs * (3 if far else 1)
    batches, rows, panels = _task_shape(nest, work, height, panel_columns, most_panels, copying, blocked, machine)
    tasks = ceil_div(batch, batches) * ceil_div(m, rows) * ceil_div(n, panels * panel_columns)

    panel, strides = panel_strides(nest, depth_sizes, target)
    panel_bytes = panel * tiling.packed.itemsize
    sums_offset = round_up(panels * panel_bytes, LINE) if tiling.packing is Packing.IN_TASK else 0
    sums_bytes = round_up(rows, height) * panels * panel_columns * tiling.total.itemsize * blocked

    dense = all(0 < access.strides[-1] <= panel_columns for access in loads)
    parameters = Parameters(specialise and work < SMALL_CYCLES)
    free = parameters.free
    short_run = len(summed) > 1 and nest.sizes[-1] <= UNROLLED_SUM and is_compressed(nest, factor)
    spec = ContractionSpec(
        body=body_of(nest, parameters, [column], summed[-1:] * short_run + nest.axes(ROW) * one_tall_tile),
        tiling=tiling,
        height=height,
        short_height=short_height,
        has_whole_panels=n >= panel_columns,
        edge_vectors=ceil_div(n % panel_columns, lanes),
        leftover=nest.sizes[-1] % tiling.depth,
        blocks=Blocks(
            free(batches),
            m if one_tall_tile else free(rows),
            free(panels * panel_columns),
            free(depth_sizes[0]) if blocked else None,
        ),
        panel_strides=tuple(
            free(strides[axis]) if axis in strides and axis != summed[-1] else strides.get(axis, 0)
            for axis in range(len(nest.sizes))
        ),
        sums_offset=free(sums_offset),
        flat_sum=_is_flat_sum(nest),
        streams_source=tiling.packing is Packing.NONE and (is_compressed(nest, factor) or (far and dense)),
        ragged_turns=turns and (not specialise or nest.sizes[-1] % (lanes * tiling.depth) > 0),
        turns=turns,
        epilogue_in_registers=epilogue_cost(nest) <= IN_REGISTERS and _is_contiguous_epilogue(nest, column),
        epilogue_rows=_epilogue_rows(nest),
        lookahead=_lookahead(nest, free, ceil_div(rows, height), panels * panel_bytes, blocked, tasks, machine),
        prefetches_rows=m > height and _rows_come_from_afar(nest, machine) and not _rows_share_sets(nest),
        streams_rows=1 < m <= height and _rows_come_from_afar(nest, machine),
    )
    summary = f"panels of {panel_columns} columns"
    if nest.fold:
        summary = f"tiles of {height}x{panel_columns}, panels {tiling.packing.value}"
        summary += f", blocks of {min(rows, m)}x{min(panels * panel_columns, n)}x{math.prod(depth_sizes)}"
        summary += ", one triangle" * (isinstance(nest.fold, Product) and nest.fold.symmetric)
    return Kernel(spec, tuple(parameters.values), tasks, sums_offset + sums_bytes, summary)


def _lookahead(
    nest: Nest, free: Callable[[int], Number], tiles: int, block_bytes: int, blocked: bool, tasks: int, machine: Machine
) -> Lookahead | None:
    # One tile has no arithmetic to hide the wait behind, and the hardware follows its single stream.
    if not (nest.prefetches and nest.tiling) or tiles == 1:
        return None
    following = nest.accesses[nest.prefetches[0]].buffer
    assert following
    step = ceil_div(
        nest.tiling.vectors * machine.target.lanes(nest.tiling.total) * nest.tiling.depth * nest.tiling.packed.itemsize,
        tiles,
    )
    threads = min(machine.threads, tasks)
    run = tasks + 1 if blocked else ceil_div(tasks, threads)
    return Lookahead(ceil_div(step, LINE), free(step), free(block_bytes), free(run), free(following.nbytes // threads))


def _rows(nest: Nest) -> Access:
    assert nest.fold
    (rows,) = nest.leaves(nest.fold.inputs[:1])
    return rows


def _is_flat_sum(nest: Nest) -> bool:
    assert nest.tiling
    if not nest.fold or nest.tiling.packing is Packing.NONE or nest.sizes[-1] % nest.tiling.depth:
        return False
    rows, summed = _rows(nest), nest.axes(SUMMED)
    return len(summed) > 1 and all(rows.strides[a - 1] == rows.strides[a] * nest.sizes[a] for a in summed[1:])


def _rows_come_from_afar(nest: Nest, machine: Machine) -> bool:
    return bool(nest.fold) and _rows(nest).strides[-1] == 1 and nest.footprint(_rows(nest)) > machine.caches.l2 // 2


def _rows_share_sets(nest: Nest) -> bool:
    """Whether a tile's rows crowd the same few sets of the first-level cache, where prefetches would evict them."""
    rows = _rows(nest)
    return rows.strides[nest.axes(ROW)[-1]] * rows.dtype.itemsize % (CACHE_WAY // 2) == 0


def _epilogue_rows(nest: Nest) -> int:
    """Each op of a long epilogue waits for the one before it, unless several vectors take turns."""
    assert nest.tiling
    indexed = any(term.op == "load" and term.args for term in nest.terms)
    plain = not indexed and all(store.terms == [store.value] for store in nest.stores)
    waits = op_cost("exponential") <= epilogue_cost(nest) <= LONG_EPILOGUE
    return ceil_div(INTERLEAVED, nest.tiling.vectors) if plain and waits else 1


def _is_contiguous_epilogue(nest: Nest, column: int) -> bool:
    accesses = nest.leaves(store.value for store in nest.stores) + [nest.accesses[s.access] for s in nest.stores]
    return all(access.strides[column] in (0, 1) for access in accesses)


def _cache_block(nest: Nest, factor: int, panel_columns: int, one_tile: bool, machine: Machine) -> tuple[int, int]:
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
        if scattered and inner == 1 and outer > STREAMS * nest.tiling.depth:
            # Long runs of a few rows suit the prefetchers, where a whole panel would touch a page for each row.
            return STREAMS * nest.tiling.depth, max(4096 // panel_columns, 1)
    fewest = 1  # panels
    if nest.fold and not one_tile and nest.footprint(_rows(nest)) > machine.caches.l3 and _rows_share_sets(nest):
        fewest = min(ceil_div(FAR_ROW_USES, nest.tiling.vectors), ceil_div(nest.extent(COLUMN), panel_columns))
    fits = fewest * outer * slice_bytes <= room
    if fits or not nest.fold or (one_tile and nest.tiling.packing is not Packing.IN_TASK):
        return outer, max(room * 2 // 3 // (outer * slice_bytes), fewest)
    parts = ceil_div(max(fewest, 2) * outer * slice_bytes, room)
    if nest.prefetches and nest.extent(ROW) < MANY_ROWS // 4:
        room //= 2  # the next block must fit too, and lies right after this one only within a panel
    depth = min(round_up(ceil_div(outer, parts), granule), outer)
    return depth, max(room // (depth * slice_bytes), fewest)


def _task_shape(
    nest: Nest,
    work: float,
    height: int,
    panel_columns: int,
    most_panels: int,
    copying: float,
    blocked: bool,
    machine: Machine,
) -> tuple[int, int, int]:
    """The batch entries, rows and panels of one task."""
    assert nest.tiling
    batch, m, n, k = (nest.extent(role) for role in (FREE, ROW, COLUMN, SUMMED))
    all_panels, tiles = ceil_div(n, panel_columns), ceil_div(m, height)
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
