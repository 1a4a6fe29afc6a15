"""How a chain's shared axes are cut into blocks, and whether that pays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.sizes import per_call, typical, varies
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.nest import ROW, Access, Nest
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import task_count
from dotfuse.schedule.products.tiles import tallest

Place = tuple[int, int]  # an index within an axis: the axis, and its steps for each of the index's


class SharedAxis(NamedTuple):
    """An index that all members of a chain share, with its place in each."""

    size: int
    places: tuple[Place, ...]

    def split(self, inner: int) -> list["SharedAxis"]:
        outer = SharedAxis(self.size // inner, tuple((axis, step * inner) for axis, step in self.places))
        return [outer, SharedAxis(inner, self.places)]


class Grid(NamedTuple):
    dims: Sequence[SharedAxis]  # those that are cut
    block: int  # along the last of them
    balance: float  # the share of the threads' time that is used
    working_set: float  # the bytes that one block passes between members
    panels: float  # the bytes of second factors that one block reads
    thin: bool  # whether a product gets too few rows a block to repay panels from beyond the cache

    @property
    def counts(self) -> list[int]:
        return [*(dim.size for dim in self.dims[:-1]), ceil_div(self.dims[-1].size, self.block)]

    @property
    def blocks(self) -> int:
        return math.prod(self.counts)


def byte_stride(access: Access, place: Place) -> int:
    return access.strides[place[0]] * place[1] * access.dtype.itemsize


def choose_grid(members: Sequence[Nest], dims: Sequence[SharedAxis], work: float, context: ScheduleContext) -> Grid:
    shared, costs, caches = _shared_bytes(members), context.costs.chains, context.caches
    threads = min(task_count(work, context), context.threads)
    room = int(caches.l2 * costs.l2_share if any(nest.tiling for nest in members) else caches.l1 * costs.l1_share)
    tiles = costs.tiles[_panel_bytes(members, dims, 1) > _panel_room(context)]
    count, block, made = 1, dims[0].size, 1
    for number, dim in enumerate(dims):
        limits, sizes = (*_block_limits(members, dim, tiles, context), room), (dim.size, made, shared, work)
        if varies(*sizes):
            # Any size may be small in some call, so the cut goes as deep as each block still has enough to do.
            if number and (work < costs.least_block * made or dim.size < limits[1]):
                break
            count, (block,) = number + 1, per_call(_block, sizes, limits, context)
        else:
            (best,) = _block(sizes, limits, context)
            if best == dim.size and _parts(sizes, limits, context) == 1:
                break
            count, block = number + 1, best
            if block > 1:
                break
        made *= dim.size
    dims = dims[:count]
    share = block / math.prod(dim.size for dim in dims)
    blocks = math.prod(dim.size for dim in dims[:-1]) * ceil_div(dims[-1].size, block)
    time = min(ceil_div(blocks, threads) * share, 1 / threads + share * (1 - 1 / threads))
    thin = block < _block_limits(members, dims[-1], costs.tiles[0], context)[1]
    if costs.slack * block < _block_limits(members, dims[-1], 0, context)[1] and block < dims[-1].size:
        time = math.inf  # runs this short would waste lanes and cache lines
    return Grid(dims, block, 1 / (time * threads), shared * share, _panel_bytes(members, dims, block), thin)


def _parts(sizes: tuple[Any, ...], limits: tuple[int, int, int], context: ScheduleContext) -> int:
    (size, made, shared, work), (_, least, room) = sizes, limits
    threads = min(tasks := task_count(work, context), context.threads)
    parts = min(ceil_div(max(ceil_div(shared, room), tasks), made), max(size // least, 1))
    is_plenty = made * parts >= context.costs.threads.tasks_each * threads
    return parts if is_plenty else round_up(parts, threads // math.gcd(made, threads))


def _block(sizes: tuple[Any, ...], limits: tuple[int, int, int], context: ScheduleContext) -> tuple[int]:
    """From a dim's size, the blocks that outer dims make, the shared bytes and the cycles."""
    (size, made, _, work), granule, parts = sizes, limits[0], _parts(sizes, limits, context)
    block = ceil_div(size, parts)
    is_plenty = made * parts >= context.costs.threads.tasks_each * min(task_count(work, context), context.threads)
    is_rounded = block >= context.costs.chains.slack * granule or (is_plenty and block > 1)
    return (min(round_up(block, granule), size) if is_rounded else block,)


def pays(grid: Grid, before: Grid | None, context: ScheduleContext) -> bool:
    """Whether a chain should take the member that changes its grid from `before` to `grid`."""
    costs = context.costs.chains
    if grid.balance < min(costs.balance, before.balance if before else 1):
        return False
    if before and grid.working_set > max(context.caches.l2 // 2, costs.growth * before.working_set):
        return False
    if grid.panels <= max(_panel_room(context), before.panels if before else 0):
        return True
    # Panels from the shared cache still beat intermediates that would go out to memory.
    return not grid.thin and grid.working_set * grid.blocks > max(
        context.caches.l3 // 2, costs.panel_ratio * grid.panels
    )


def _panel_room(context: ScheduleContext) -> int:
    return int(context.caches.l2 * context.costs.chains.panel_l2_share)


def _shared_bytes(members: Sequence[Nest]) -> int:
    """The size of all that more than one member touches."""
    seen: dict[Buffer, Nest] = {}
    shared: dict[Buffer, int] = {}
    for nest in members:
        for access in nest.accesses:
            if access.buffer and seen.setdefault(access.buffer.owner, nest) is not nest:
                shared[access.buffer.owner] = nest.footprint(access)
    return sum(shared.values())


def _panel_bytes(members: Sequence[Nest], dims: Sequence[SharedAxis], block: int) -> float:
    total = 0.0
    for number, nest in enumerate(members):
        for access in nest.leaves(nest.reduction.inputs[1:]) if nest.tiling and nest.reduction else ():
            cut = [dim for dim in dims if byte_stride(access, dim.places[number])]
            total += nest.footprint(access) / math.prod(dim.size / (block if dim is dims[-1] else 1) for dim in cut)
    return total


def _block_limits(members: Sequence[Nest], dim: SharedAxis, tiles: int, context: ScheduleContext) -> tuple[int, int]:
    """What a block of this dim should be a multiple of, and its least size."""
    granule, least, costs = 1, 1, context.costs.chains
    for nest, (axis, step) in zip(members, dim.places, strict=True):
        if nest.tiling and nest.roles[axis] == ROW:
            height = tallest(nest.tiling.vectors, context.target)
            rows = typical(step * math.prod(nest.sizes[inner] for inner in nest.axes(ROW) if inner > axis))
            granule, least = max(granule, height // math.gcd(height, rows)), max(least, ceil_div(tiles * height, rows))
        elif not nest.tiling:
            # The member's largest stride tells how much memory one step of the dim covers.
            run = max(typical(abs(access.strides[axis]) * step) for access in nest.accesses)
            inner = math.prod(nest.sizes[axis + 1 :]) * step
            if min(run, inner) < costs.short_step:
                granule = max(granule, costs.granules[run <= 1])
                least = max(least, costs.run // min(max(run, 1), costs.short_step))
    return granule, least
