"""Runs nests that share their outer axes block by block, so that what passes between them stays in cache."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dotfuse.plan.buffers import Buffer
from dotfuse.plan.cost import PARALLEL_CYCLES, ceil_div, cut, cycles, task_count
from dotfuse.plan.items import Blocked, Item
from dotfuse.plan.nest import FREE, ROW, Access, Axis, Nest, Packing, Product
from dotfuse.plan.products import packed_ahead
from dotfuse.plan.program import Space
from dotfuse.plan.tiles import tallest
from dotfuse.targets.host import Machine

MAX_NESTS = 32
MIN_RUN = 1024  # elements along memory in a block of a loop's innermost axis
MIN_TILES = 4  # of rows in a block, to repay reading the panels
MANY_TILES = 8  # likewise, where the panels do not fit in the second-level cache


class Dim(NamedTuple):
    """An index that all members share. In each it is a digit of one axis: (the axis, its steps for each of ours)."""

    size: int
    places: tuple[tuple[int, int], ...]

    def split(self, inner: int) -> list["Dim"]:
        outer = Dim(self.size // inner, tuple((axis, step * inner) for axis, step in self.places))
        return [outer, Dim(inner, self.places)]


class Grid(NamedTuple):
    dims: list[Dim]  # those that are cut
    block: int  # along the last of them
    balance: float  # the share of the threads' time that is used
    working_set: float  # the bytes that one block writes
    panels: float  # the bytes of second factors that one block reads
    thin: bool  # whether a product gets too few rows a block to repay panels from beyond the cache

    @property
    def blocks(self) -> int:
        return math.prod(dim.size for dim in self.dims[:-1]) * ceil_div(self.dims[-1].size, self.block)


class _Chain:
    """Its members are listed from the last to run to the first."""

    def __init__(self, last: Item) -> None:
        self.last = last
        self.members: list[Nest] = [last] if isinstance(last, Nest) and _may_be_chained(last) else []
        self.dims = [Dim(nest.sizes[a], ((a, 1),)) for nest in self.members for a in nest.axes(FREE + ROW)]
        self.grid: Grid | None = None
        self.works: list[float] = []

    def try_to_prepend(self, nest: Nest, machine: Machine) -> bool:
        if not self.dims or len(self.members) >= MAX_NESTS:
            return False
        dims = _shared_dims(self.members, self.dims, nest)
        if not dims:
            return False
        members = [*self.members, nest]
        works = [*(self.works or [cycles(self.members[0], machine)]), cycles(nest, machine)]
        grid = _grid(members, dims, sum(works), machine)
        if not _pays(grid, self.grid, machine):
            return False
        self.members, self.dims, self.grid, self.works = members, dims, grid, works
        return True


def chained(items: list[Item], machine: Machine, uses: Counter[Buffer]) -> list[Item]:
    """Working backwards, each nest tries to join the first chain that must follow it. `uses` counts items by buffer."""
    chains: list[_Chain] = []
    read_by: dict[Buffer, int] = {}
    written_by: dict[Buffer, int] = {}
    for item in reversed(items):
        reads, writes = item.reads, item.writes
        waiting = [read_by.get(buffer, -1) for buffer in writes] + [written_by.get(b, -1) for b in reads | writes]
        number = max(waiting, default=-1)
        eligible = number >= 0 and isinstance(item, Nest) and _may_be_chained(item)
        if not (eligible and isinstance(item, Nest) and chains[number].try_to_prepend(item, machine)):
            number = len(chains)
            chains.append(_Chain(item))
        for buffers, table in ((reads, read_by), (writes, written_by)):
            table.update({buffer: max(number, table.get(buffer, -1)) for buffer in buffers})
    return [item for chain in reversed(chains) for item in _finished(chain, machine, uses)]


def _may_be_chained(nest: Nest) -> bool:
    scatters = nest.serial or any(store.shift is not None for store in nest.stores)
    return not scatters and not (isinstance(nest.fold, Product) and nest.fold.symmetric)


def _bytes(access: Access, place: tuple[int, int]) -> int:
    return access.strides[place[0]] * place[1] * access.dtype.itemsize


def _shared_dims(members: Sequence[Nest], dims: Sequence[Dim], nest: Nest) -> list[Dim]:
    """The dims along which a block of `nest` meets only the same block of each member, with their place in it."""
    mine, my_writes = [a for a in nest.accesses if a.buffer], nest.writes
    pairs = []
    for number, member in enumerate(members):
        conflicts = my_writes | member.writes
        for theirs in member.accesses:
            if theirs.buffer and (owner := theirs.buffer.owner) in conflicts:
                found = [(number, theirs, ours) for ours in mine if ours.buffer and ours.buffer.owner is owner]
                if found and (_is_indexed(member, owner) or _is_indexed(nest, owner)):
                    return []
                pairs += found
    shared, pending = [], list(dims)[::-1]
    while pending:
        dim = pending.pop()
        number, theirs, ours = pairs[0]
        place = _place_with_stride(nest, ours, _bytes(theirs, dim.places[number]))
        if place is None:
            continue
        room = nest.sizes[place[0]] // place[1]
        if room % dim.size:
            if (common := math.gcd(room, dim.size)) > 1:
                pending += dim.split(common)[::-1]
        elif all(
            _bytes(theirs, dim.places[number]) == _bytes(ours, place)
            and _is_a_digit(members[number], theirs, dim.places[number], dim.size)
            and _is_a_digit(nest, ours, place, dim.size)
            for number, theirs, ours in pairs
        ):
            shared.append(Dim(dim.size, (*dim.places, place)))
    return shared


def _is_indexed(nest: Nest, buffer: Buffer) -> bool:
    loads = (nest.accesses[term.detail].buffer for term in nest.terms if term.op == "load" and term.args)
    return any(found and found.owner is buffer for found in loads)


def _place_with_stride(nest: Nest, access: Access, stride: int) -> tuple[int, int] | None:
    for axis in nest.axes(FREE + ROW):
        unit = access.strides[axis] * access.dtype.itemsize
        if 0 < unit <= stride < unit * nest.sizes[axis] and stride % unit == 0:
            return (axis, stride // unit) if nest.sizes[axis] % (stride // unit) == 0 else None
    return None


def _is_a_digit(nest: Nest, access: Access, place: tuple[int, int], size: int) -> bool:
    """Whether this index is one digit of the address, which no other index reaches or carries into."""
    stride, width = _bytes(access, place), access.dtype.itemsize
    if stride <= 0:
        return False
    low = access.offset * width % (stride * size)
    high = low + width
    for axis, count in enumerate(nest.sizes):
        step = access.strides[axis] * width
        if axis == place[0]:
            count = place[1]
        if step % (stride * size):
            low, high = low + min(step, 0) * (count - 1), high + max(step, 0) * (count - 1)
    return low >= 0 and high <= stride


def _grid(members: Sequence[Nest], dims: list[Dim], work: float, machine: Machine) -> Grid:
    products = [(i, nest) for i, nest in enumerate(members) if nest.tiling and nest.fold]
    written = sum(nest.footprint(nest.accesses[store.access]) for nest in members for store in nest.stores)
    threads = min(task_count(work, machine.threads), machine.threads)
    room = machine.caches.l2 // 4 if products else machine.caches.l1
    sizes = [dim.size for dim in dims]
    granules = [_granule(members, dim, machine) for dim in dims]
    wanted = max(ceil_div(written, room), task_count(work, machine.threads))

    def panel_bytes(count: int, block: int) -> float:
        total = 0.0
        for i, nest in products:
            assert nest.fold
            for access in nest.leaves(nest.fold.inputs[1:]):
                cuts = (
                    d.size / (block if n == count - 1 else 1)
                    for n, d in enumerate(dims[:count])
                    if _bytes(access, d.places[i])
                )
                total += nest.footprint(access) / math.prod(cuts)
        return total

    # Rows of a product are not cut finer than repays its panels, unless threads would be idle.
    most, tiles = 1.0, MANY_TILES if panel_bytes(len(dims), 1) > _panel_room(machine) else MIN_TILES
    for dim, granule in zip(dims, granules, strict=True):
        most *= dim.size
        if heights := [
            _rows_for_each(nest, dim.places[i]) / _height(nest, machine)
            for i, nest in products
            if nest.roles[dim.places[i][0]] == ROW
        ]:
            most = most * min(min(heights) / tiles, 1)
            if min(heights) < tiles:
                break
    wanted = min(wanted, max(int(most) // threads, 1) * threads)
    blocks = cut(sizes, granules, wanted, threads)
    count = max((n + 1 for n, block in enumerate(blocks) if block < sizes[n]), default=1)
    count = next((n + 1 for n, block in enumerate(blocks[:count]) if block > 1), count)
    block = blocks[count - 1]
    share = block / math.prod(sizes[:count])
    waves = ceil_div(math.prod(sizes[: count - 1]) * ceil_div(sizes[count - 1], block), threads)
    last = dims[count - 1]
    thin = any(
        nest.roles[last.places[i][0]] == ROW
        and block * _rows_for_each(nest, last.places[i]) < MIN_TILES * _height(nest, machine)
        for i, nest in products
    )
    return Grid(dims[:count], block, 1 / (waves * share * threads), written * share, panel_bytes(count, block), thin)


def _panel_room(machine: Machine) -> int:
    return machine.caches.l2 * 5 // 8


def _height(nest: Nest, machine: Machine) -> int:
    assert nest.tiling
    return tallest(nest.tiling.vectors, machine.target)


def _rows_for_each(nest: Nest, place: tuple[int, int]) -> int:
    """The rows of a product in one step of a dim."""
    return place[1] * math.prod(nest.sizes[axis] for axis in nest.axes(ROW) if axis > place[0])


def _granule(members: Sequence[Nest], dim: Dim, machine: Machine) -> int:
    granule = 1
    for nest, place in zip(members, dim.places, strict=True):
        if nest.roles[place[0]] == ROW:
            height = _height(nest, machine)
            granule = max(granule, height // math.gcd(height, _rows_for_each(nest, place)))
        elif not nest.tiling:
            strides = [abs(a.strides[place[0]]) * place[1] for a in nest.accesses if a.buffer and a.strides[place[0]]]
            if min(strides) < 16 and nest.fold is None or max(strides) < 16:
                granule = max(granule, MIN_RUN // 16 if max(strides) >= 16 else MIN_RUN // max(strides) // 16 * 16)
    return granule


def _pays(grid: Grid, before: Grid | None, machine: Machine) -> bool:
    if grid.balance < min(0.85, before.balance if before else 1):
        return False
    if before and grid.working_set > max(machine.caches.l2 // 2, 4 * before.working_set):
        return False
    if grid.panels <= max(_panel_room(machine), before.panels if before else 0):
        return True
    # Panels from the shared cache still beat intermediates that would go out to memory.
    return not grid.thin and grid.working_set * grid.blocks > max(machine.caches.l3 // 2, 4 * grid.panels)


def _finished(chain: _Chain, machine: Machine, uses: Counter[Buffer]) -> list[Item]:
    grid, nests = chain.grid, chain.members[::-1]
    if grid is None:
        return [chain.last]
    if grid.blocks == 1 or (sum(chain.works) < PARALLEL_CYCLES and grid.working_set * grid.blocks < machine.caches.l2):
        return list(nests)
    written = set().union(*(nest.writes for nest in nests))
    touches = Counter(buffer for nest in nests for buffer in nest.reads | nest.writes)
    private = {buffer for buffer in written if buffer.space is Space.ARENA and touches[buffer] == uses[buffer]}
    ahead: list[Item] = []
    blocks = []
    for number, nest in enumerate(nests):
        places = [dim.places[len(nests) - 1 - number] for dim in grid.dims]
        if _repacks(nest, places, written, grid):
            pack, nest = packed_ahead(nest, machine.target)
            ahead.append(pack)
        blocks.append(_one_block(nest, places, grid))
    sizes = tuple(dim.size for dim in grid.dims)
    return [*ahead, Blocked(sizes, grid.block, _shrunk(blocks, private, sizes))]


def _repacks(nest: Nest, places: Sequence[tuple[int, int]], written: set[Buffer], grid: Grid) -> bool:
    """Whether many blocks would each pack the same panels, from memory that is ready before the chain starts."""
    if not (nest.tiling and nest.fold and nest.tiling.packing is Packing.IN_TASK):
        return False
    counts = [*(dim.size for dim in grid.dims[:-1]), ceil_div(grid.dims[-1].size, grid.block)]
    repeats = math.prod(count for count, place in zip(counts, places, strict=True) if nest.roles[place[0]] == ROW)
    return repeats > 2 and not any(a.buffer and a.buffer.owner in written for a in nest.leaves(nest.fold.inputs[1:]))


def _one_block(nest: Nest, places: Sequence[tuple[int, int]], grid: Grid) -> Nest:
    """The nest for the first block, with an axis in front for each dim of the grid."""
    rest = []
    for axis, (size, role) in enumerate(zip(nest.sizes, nest.roles, strict=True)):
        digits = sorted(
            ((p[1], dim.size) for p, dim in zip(places, grid.dims, strict=True) if p[0] == axis), reverse=True
        )
        for step, count in digits:
            rest.append(Axis(size // (step * count), role, axis, step * count))
            size = step
        rest.append(Axis(size, role, axis))
    front = [Axis(1, nest.roles[axis], axis, step) for axis, step in places]
    return nest.with_axes([*front[:-1], front[-1]._replace(size=grid.block), *rest])


def _shrunk(nests: Sequence[Nest], private: set[Buffer], sizes: tuple[int, ...]) -> list[Nest]:
    """Give each buffer that never leaves the chain the size of one block."""
    small: dict[Buffer, Buffer] = {}

    def shrink(nest: Nest, access: Access) -> Access:
        if access.buffer is None or (owner := access.buffer.owner) not in private:
            return access
        offset, strides, nbytes = access.offset, access.strides, owner.nbytes
        for axis in sorted(range(len(sizes)), key=lambda axis: -access.strides[axis]):
            old, new = access.strides[axis] * sizes[axis], access.strides[axis] * nest.sizes[axis]
            offset = offset // old * new + offset % old
            strides = tuple(stride // old * new if stride % old == 0 else stride for stride in strides)
            nbytes = ceil_div(nbytes, old * access.dtype.itemsize) * new * access.dtype.itemsize
        return Access(small.setdefault(owner, Buffer(nbytes, Space.BLOCK)), access.dtype, offset, strides)

    if not all(buffer.lead == 0 for buffer in private):
        return list(nests)
    return [replace(nest, accesses=tuple(shrink(nest, access) for access in nest.accesses)) for nest in nests]
