"""Runs nests that share their outer axes block by block, so that what passes between them stays in cache."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dotfuse.ir.sizes import common_factor, guessing, never_exceeds, quotient
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.items import Blocked, Item
from dotfuse.nests.nest import FREE, ROW, Access, Nest, Packing, Product
from dotfuse.program.steps import Space
from dotfuse.schedule.chains.blocks import one_block, shrunk, with_prefetches
from dotfuse.schedule.chains.grids import Grid, Place, SharedAxis, byte_stride, choose_grid, pays
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import cycles
from dotfuse.schedule.products.factors import packed_ahead

MAX_NESTS = 32  # it bounds the time to plan a chain


class ChainSchedule(NamedTuple):
    blocked: bool  # if not, its members run whole, one after another
    block: int  # along the last axis that is cut
    packs_ahead: bool  # the panels that many blocks would each pack
    prefetches: bool


class _Joined(NamedTuple):
    dims: list[SharedAxis]
    grid: Grid | None
    works: list[float]  # of each member


class _Chain:
    """Its members are listed from the last to run to the first."""

    def __init__(self, last: Item) -> None:
        self.last = last
        self.members: list[Nest] = [last] if isinstance(last, Nest) and _may_be_chained(last) else []
        dims = [SharedAxis(nest.sizes[a], ((a, 1),)) for nest in self.members for a in nest.axes(FREE + ROW)]
        self.joined = _Joined(dims, None, [])
        self.numbers: dict[Buffer, int] = {}
        self.structure: Hashable = None

    def try_to_prepend(self, nest: Nest, context: ScheduleContext, tried: dict[Hashable, _Joined | None]) -> bool:
        """`tried` has the outcome for each chain and nest, so that equal layers are joined once."""
        if not self.joined.dims or not _may_be_chained(nest) or len(self.members) >= MAX_NESTS:
            return False
        self.structure = self.structure or self.members[0].structure(self.numbers)
        key = self.structure, nest.structure(numbers := self.numbers.copy())
        if key not in tried:
            dims = _shared_dims(self.members, self.joined.dims, nest)
            tried[key] = self._with(nest, dims, context) if dims else None
        if joined := tried[key]:
            self.members, self.joined, self.numbers, self.structure = [*self.members, nest], joined, numbers, id(joined)
        return joined is not None

    @guessing
    def _with(self, nest: Nest, dims: list[SharedAxis], context: ScheduleContext) -> _Joined | None:
        works = [*(self.joined.works or [cycles(self.members[0], context)]), cycles(nest, context)]
        # A small result stays in cache anyway, and is no reason to cut much more work along an inner axis.
        moves_the_cut = dims[0].places[0][0] != self.joined.dims[0].places[0][0]
        much_work = context.costs.chains.hand_overs * context.costs.threads.hand_over
        if moves_the_cut and sum(works) > much_work and nest.footprint(nest.output) < context.caches.l1:
            return None
        grid = choose_grid([*self.members, nest], dims, sum(works), context)
        return _Joined(dims, grid, works) if pays(grid, self.joined.grid, context) else None


def chained(items: list[Item], context: ScheduleContext, uses: Counter[Buffer]) -> list[Item]:
    """Working backwards, each nest tries to join the first chain that must follow it. `uses` counts items by buffer."""
    chains: list[_Chain] = []
    tried: dict[Hashable, _Joined | None] = {}
    read_by: dict[Buffer, int] = {}
    written_by: dict[Buffer, int] = {}
    for item in reversed(items):
        reads, writes = item.reads, item.writes
        waiting = [read_by.get(buffer, -1) for buffer in writes] + [written_by.get(b, -1) for b in reads | writes]
        number = max(waiting, default=-1)
        if not (number >= 0 and isinstance(item, Nest) and chains[number].try_to_prepend(item, context, tried)):
            number = len(chains)
            chains.append(_Chain(item))
        for buffers, table in ((reads, read_by), (writes, written_by)):
            table.update({buffer: max(number, table.get(buffer, -1)) for buffer in buffers})
    return [item for chain in reversed(chains) for item in _finished(chain, context, uses)]


def _may_be_chained(nest: Nest) -> bool:
    scatters = nest.serial or any(store.shift is not None for store in nest.stores)
    return not scatters and not (isinstance(nest.reduction, Product) and nest.reduction.symmetric)


def _shared_dims(members: Sequence[Nest], dims: Sequence[SharedAxis], nest: Nest) -> list[SharedAxis]:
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
        place = _place_with_stride(nest, ours, byte_stride(theirs, dim.places[number]))
        if place is None:
            continue
        room = nest.sizes[place[0]] // place[1]
        if quotient(room, dim.size) is None:
            if (common := common_factor(room, dim.size)) != 1:
                pending += dim.split(common)[::-1]
        elif all(
            byte_stride(theirs, dim.places[number]) == byte_stride(ours, place)
            and _is_separable(members[number], theirs, dim.places[number], dim.size)
            and _is_separable(nest, ours, place, dim.size)
            for number, theirs, ours in pairs
        ):
            shared.append(SharedAxis(dim.size, (*dim.places, place)))
    return shared


def _is_indexed(nest: Nest, buffer: Buffer) -> bool:
    loads = (nest.accesses[term.detail].buffer for term in nest.terms if term.op == "load" and term.args)
    return any(found and found.owner is buffer for found in loads)


def _place_with_stride(nest: Nest, access: Access, stride: int) -> Place | None:
    for axis in nest.axes(FREE + ROW):
        unit = access.strides[axis] * access.dtype.itemsize
        if unit > 0 and (step := quotient(stride, unit)) and step > 0 and never_exceeds(step + 1, nest.sizes[axis]):
            return None if quotient(nest.sizes[axis], step) is None else (axis, step)
    return None


def _is_separable(nest: Nest, access: Access, place: Place, size: int) -> bool:
    """Whether this index can be read off an address: no other index reaches or carries into its multiples."""
    stride, width = byte_stride(access, place), access.dtype.itemsize
    if stride <= 0:
        return False
    low = divmod(access.offset * width, stride * size)[1]
    high = low + width
    for axis, count in enumerate(nest.sizes):
        step = access.strides[axis] * width
        if axis == place[0]:
            count = place[1]
        if quotient(step, stride * size) is None:
            low, high = low + min(step, 0) * (count - 1), high + max(step, 0) * (count - 1)
    return never_exceeds(0, low) and never_exceeds(high, stride)


@guessing
def _schedule(grid: Grid, works: Sequence[float], context: ScheduleContext) -> ChainSchedule:
    is_small = sum(works) < context.costs.threads.hand_over and grid.working_set * grid.blocks < context.caches.l2
    return ChainSchedule(grid.blocks > 1 and not is_small, grid.block, True, True)


def _finished(chain: _Chain, context: ScheduleContext, uses: Counter[Buffer]) -> list[Item]:
    grid, nests = chain.joined.grid, chain.members[::-1]
    if grid is None:
        return [chain.last]
    schedule = context.chosen(_schedule(grid, chain.joined.works, context))
    if not schedule.blocked:
        return list(nests)
    grid = grid._replace(block=schedule.block)
    written = set().union(*(nest.writes for nest in nests))
    touches = Counter(buffer for nest in nests for buffer in nest.reads | nest.writes)
    private = {buffer for buffer in written if buffer.space is Space.ARENA and touches[buffer] == uses[buffer]}
    ahead: list[Item] = []
    blocks = []
    for number, nest in enumerate(nests):
        places = [dim.places[len(nests) - 1 - number] for dim in grid.dims]
        if schedule.packs_ahead and _repacks(nest, places, written, grid):
            pack, nest = packed_ahead(nest, context.target)
            ahead.append(pack)
        blocks.append(one_block(nest, places, grid))
    sizes = tuple(dim.size for dim in grid.dims)
    blocks = shrunk(blocks, private, sizes)
    return [
        *ahead,
        Blocked(sizes, grid.block, with_prefetches(blocks, len(sizes), context) if schedule.prefetches else blocks),
    ]


@guessing
def _repacks(nest: Nest, places: Sequence[Place], written: set[Buffer], grid: Grid) -> bool:
    """Whether many blocks would each pack the same panels, from memory that is ready before the chain starts."""
    if not (nest.tiling and nest.reduction and nest.tiling.packing is Packing.IN_TASK):
        return False
    repeats = math.prod(count for count, place in zip(grid.counts, places, strict=True) if nest.roles[place[0]] == ROW)
    panels = nest.leaves(nest.reduction.inputs[1:])
    return repeats > 2 and not any(access.buffer and access.buffer.owner in written for access in panels)
