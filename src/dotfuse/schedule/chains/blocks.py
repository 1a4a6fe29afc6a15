"""One block of a chain: its nests, and the memory that is private to it."""

from collections.abc import Sequence
from dataclasses import replace

from dotfuse.ir.layout import ceil_div
from dotfuse.ir.sizes import guessing, quotient, typical
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.nest import Access, Axis, Nest
from dotfuse.program.steps import Space
from dotfuse.schedule.chains.grids import Grid, Place
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import cycles


def one_block(nest: Nest, places: Sequence[Place], grid: Grid) -> Nest:
    """The nest for the first block, with an axis in front for each dim of the grid."""
    rest = []
    for axis, (size, role) in enumerate(zip(nest.sizes, nest.roles, strict=True)):
        indices = sorted(
            ((p[1], dim.size) for p, dim in zip(places, grid.dims, strict=True) if p[0] == axis), reverse=True
        )
        for step, count in indices:
            rest.append(Axis(size // (step * count), role, axis, step * count))
            size = step
        rest.append(Axis(size, role, axis))
    front = [Axis(1, nest.roles[axis], axis, step) for axis, step in places]
    return nest.with_axes([*front[:-1], front[-1]._replace(size=grid.block), *rest])


def shrunk(nests: Sequence[Nest], private: set[Buffer], sizes: tuple[int, ...]) -> list[Nest]:
    """Give each buffer that never leaves the chain the size of one block."""
    small: dict[Buffer, Buffer] = {}

    def shrink(nest: Nest, access: Access) -> Access:
        if access.buffer is None or (owner := access.buffer.owner) not in private:
            return access
        offset, strides, nbytes = access.offset, access.strides, owner.nbytes
        for axis in sorted(range(len(sizes)), key=lambda axis: -typical(access.strides[axis])):
            old, new = access.strides[axis] * sizes[axis], access.strides[axis] * nest.sizes[axis]
            outer, inner = divmod(offset, old)
            offset = outer * new + inner
            strides = tuple(stride if (steps := quotient(stride, old)) is None else steps * new for stride in strides)
            nbytes = ceil_div(nbytes, old * access.dtype.itemsize) * new * access.dtype.itemsize
        return Access(small.setdefault(owner, Buffer(nbytes, Space.BLOCK)), access.dtype, offset, strides)

    if not all(buffer.lead == 0 for buffer in private):
        return list(nests)
    return [replace(nest, accesses=tuple(shrink(nest, access) for access in nest.accesses)) for nest in nests]


@guessing
def with_prefetches(nests: Sequence[Nest], rank: int, context: ScheduleContext) -> list[Nest]:
    """Members take turns to wait for memory and to compute. So one that computes asks for what the others will need.

    That is the next block of what the first member reads, and this block of what the last one writes.
    """
    first, last = nests[0], nests[-1]
    hosts = [nest for nest in nests[1:-1] if not nest.tiling]
    if not hosts:
        return list(nests)
    host = new = max(hosts, key=lambda nest: cycles(nest, context))
    loads = [first.accesses[term.detail] for term in first.terms if term.op == "load" and not term.args]
    for nest, access, blocks_ahead in [*((first, load, 1) for load in loads), (last, last.output, 0)]:
        theirs, ours = ([axis for axis, size in enumerate(n.sizes) if size > 1 or axis < rank] for n in (nest, host))
        alike = [nest.sizes[axis] for axis in theirs] == [host.sizes[axis] for axis in ours]
        far = access.buffer and access.buffer.owner.nbytes > context.caches.l3 // 2 and access.strides[rank - 1]
        if alike and far and access.strides[theirs[-1]] == 1 and not nest.tiling:
            strides = {mine: access.strides[axis] for mine, axis in zip(ours, theirs, strict=True)}
            wanted = access._replace(
                offset=access.offset + blocks_ahead * access.strides[rank - 1] * nest.sizes[rank - 1],
                strides=tuple(strides.get(axis, 0) for axis in range(len(host.sizes))),
            )
            new = replace(new, accesses=(*new.accesses, wanted), prefetches=(*new.prefetches, len(new.accesses)))
    return [new if nest is host else nest for nest in nests]
