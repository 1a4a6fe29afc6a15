"""Plans for tiled products: tile heights, packing, prefetches and the epilogue."""

import math
from collections.abc import Callable
from typing import NamedTuple

from dotfuse.plan.body import Body, Kernel, body_of
from dotfuse.plan.cost import LINE, ceil_div, cycles, epilogue_cost, op_cost, round_up
from dotfuse.plan.loops import SMALL_CYCLES
from dotfuse.plan.nest import COLUMN, FREE, ROW, SUMMED, Nest, Packing, Product, Tiling
from dotfuse.plan.order import UNROLLED_SUM
from dotfuse.plan.parameters import Number, Parameters
from dotfuse.plan.products import COPY, TURN, is_compressed, panel_strides
from dotfuse.plan.tasks import RESTART, Costs, cache_block, rows_of, rows_share_sets, task_shape
from dotfuse.plan.tiles import MANY_ROWS, MAX_ROWS, heights, tallest, usual_heights
from dotfuse.targets.host import Machine

SHUFFLED = 3  # columns no further apart are packed by shuffling, not by transposing mostly empty squares
IN_REGISTERS = 4  # an epilogue of no more ops is written out for each row of a tile
INTERLEAVED = 4  # vectors at a time in a longer one
LONG_EPILOGUE = 100  # ops, past which more vectors would only spill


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
    depth_sizes[0], most_panels = cache_block(nest, factor, panel_columns, m <= height, machine)
    blocked = depth_sizes[0] < nest.sizes[summed[0]]
    far = sum(map(nest.footprint, loads)) > machine.caches.l2
    copying = (TURN if turns else COPY) * packs * (3 if far else 1)
    costs = Costs(work, copying, restart=RESTART * (far and tiling.packing is Packing.NONE and blocked))
    batches, rows, panels = task_shape(nest, costs, height, panel_columns, most_panels, blocked, machine)
    tasks = ceil_div(batch, batches) * ceil_div(m, rows) * ceil_div(n, panels * panel_columns)

    panel, strides = panel_strides(nest, depth_sizes, target)
    panel_bytes = panel * tiling.packed.itemsize
    sums_offset = round_up(panels * panel_bytes, LINE) if tiling.packing is Packing.IN_TASK else 0
    sums_bytes = round_up(rows, height) * panels * panel_columns * tiling.total.itemsize * blocked

    dense = all(0 < access.strides[-1] <= panel_columns for access in loads)
    parameters = Parameters(specialise and work < SMALL_CYCLES)
    free = parameters.free
    short_run = len(summed) > 1 and nest.sizes[-1] <= UNROLLED_SUM and is_compressed(nest, factor)
    lookahead = _lookahead(nest, free, ceil_div(rows, height), panels * panel_bytes, blocked, tasks, machine)
    # The step of a small tile has little room for two prefetches, so rows get theirs only from far away.
    crowded = lookahead and height * tiling.vectors < 16 and nest.footprint(rows_of(nest)) <= 4 * machine.caches.l2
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
        lookahead=lookahead,
        prefetches_rows=m > height and _rows_come_from_afar(nest, machine) and not (crowded or rows_share_sets(nest)),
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


def _is_flat_sum(nest: Nest) -> bool:
    assert nest.tiling
    if not nest.fold or nest.tiling.packing is Packing.NONE or nest.sizes[-1] % nest.tiling.depth:
        return False
    rows, summed = rows_of(nest), nest.axes(SUMMED)
    return len(summed) > 1 and all(rows.strides[a - 1] == rows.strides[a] * nest.sizes[a] for a in summed[1:])


def _rows_come_from_afar(nest: Nest, machine: Machine) -> bool:
    return bool(nest.fold) and rows_of(nest).strides[-1] == 1 and nest.footprint(rows_of(nest)) > machine.caches.l2 // 2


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
