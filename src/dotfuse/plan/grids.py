"""How a chain's shared axes are cut into blocks, and whether that pays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dotfuse.plan.buffers import Buffer
from dotfuse.plan.cost import ceil_div, round_up, task_count
from dotfuse.plan.nest import ROW, Access, Nest
from dotfuse.plan.tiles import tallest
from dotfuse.targets.host import Machine

MIN_RUN = 1024  # elements along memory in a block of a loop's innermost axis
MIN_TILES = 4  # of rows in a block, to repay reading the panels
MANY_TILES = 8  # likewise, where the panels do not fit in the second-level cache
BALANCE = 0.85

Place = tuple[int, int]  # one digit of an axis: the axis, and its steps for each of the digit's


class Dim(NamedTuple):
    """An index that all members of a chain share, with its place in each."""

    size: int
    places: tuple[Place, ...]

    def split(self, inner: int) -> list["Dim"]:
        outer = Dim(self.size // inner, tuple((axis, step * inner) for axis, step in self.places))
        return [outer, Dim(inner, self.places)]


class Grid(NamedTuple):
    dims: Sequence[Dim]  # those that are cut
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


def choose_grid(members: Sequence[Nest], dims: Sequence[Dim], work: float, machine: Machine) -> Grid:
    shared, tasks = _shared_bytes(members), task_count(work, machine.threads)
    threads = min(tasks, machine.threads)
    has_products = any(nest.tiling for nest in members)
    wanted = max(ceil_div(shared, machine.caches.l2 // 4 if has_products else machine.caches.l1 * 2 // 3), tasks)
    tiles = MANY_TILES if _panel_bytes(members, dims, 1) > _panel_room(machine) else MIN_TILES
    count, block, made = 1, dims[0].size, 1
    for number, dim in enumerate(dims):
        granule, least = _block_limits(members, dim, tiles, machine)
        parts = min(ceil_div(wanted, made), max(dim.size // least, 1))
        if made * parts < 8 * threads:
            parts = round_up(parts, threads // math.gcd(made, threads))
        if parts == 1:
            break
        count, block = number + 1, ceil_div(dim.size, parts)
        if block >= 4 * granule or (parts * made >= 8 * threads and block > 1):
            block = min(round_up(block, granule), dim.size)
        if block > 1:
            break
        made *= dim.size
    dims = dims[:count]
    share = block / math.prod(dim.size for dim in dims)
    blocks = math.prod(dim.size for dim in dims[:-1]) * ceil_div(dims[-1].size, block)
    time = min(ceil_div(blocks, threads) * share, 1 / threads + share * (1 - 1 / threads))
    thin = block < _block_limits(members, dims[-1], MIN_TILES, machine)[1]
    if 4 * block < _block_limits(members, dims[-1], 0, machine)[1] and block < dims[-1].size:
        time = math.inf  # runs this short would waste lanes and cache lines
    return Grid(dims, block, 1 / (time * threads), shared * share, _panel_bytes(members, dims, block), thin)


def pays(grid: Grid, before: Grid | None, machine: Machine) -> bool:
    """Whether a chain should take the member that changes its grid from `before` to `grid`."""
    if grid.balance < min(BALANCE, before.balance if before else 1):
        return False
    if before and grid.working_set > max(machine.caches.l2 // 2, 4 * before.working_set):
        return False
    if grid.panels <= max(_panel_room(machine), before.panels if before else 0):
        return True
    # Panels from the shared cache still beat intermediates that would go out to memory.
    return not grid.thin and grid.working_set * grid.blocks > max(machine.caches.l3 // 2, 4 * grid.panels)


def _panel_room(machine: Machine) -> int:
    return machine.caches.l2 * 5 // 8


def _shared_bytes(members: Sequence[Nest]) -> int:
    """The size of all that more than one member touches."""
    seen: dict[Buffer, Nest] = {}
    shared: dict[Buffer, int] = {}
    for nest in members:
        for access in nest.accesses:
            if access.buffer and seen.setdefault(access.buffer.owner, nest) is not nest:
                shared[access.buffer.owner] = nest.footprint(access)
    return sum(shared.values())


def _panel_bytes(members: Sequence[Nest], dims: Sequence[Dim], block: int) -> float:
    total = 0.0
    for number, nest in enumerate(members):
        for access in nest.leaves(nest.fold.inputs[1:]) if nest.tiling and nest.fold else ():
            cut = [dim for dim in dims if byte_stride(access, dim.places[number])]
            total += nest.footprint(access) / math.prod(dim.size / (block if dim is dims[-1] else 1) for dim in cut)
    return total


def _block_limits(members: Sequence[Nest], dim: Dim, tiles: int, machine: Machine) -> tuple[int, int]:
    """What a block of this dim should be a multiple of, and its least size."""
    granule = least = 1
    for nest, (axis, step) in zip(members, dim.places, strict=True):
        if nest.tiling and nest.roles[axis] == ROW:
            height = tallest(nest.tiling.vectors, machine.target)
            rows = step * math.prod(nest.sizes[inner] for inner in nest.axes(ROW) if inner > axis)
            granule, least = max(granule, height // math.gcd(height, rows)), max(least, ceil_div(tiles * height, rows))
        elif not nest.tiling:
            # The member's largest stride tells how much memory one step of the dim covers.
            run = max(abs(access.strides[axis]) * step for access in nest.accesses)
            inner = math.prod(nest.sizes[axis + 1 :]) * step
            if min(run, inner) < 16:
                granule, least = max(granule, 16 if run > 1 else 64), max(least, MIN_RUN // min(max(run, 1), 16))
    return granule, least
