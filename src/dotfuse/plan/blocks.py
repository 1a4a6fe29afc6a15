"""One block of a chain: its nests, and the memory that is private to it."""

from collections.abc import Sequence
from dataclasses import replace

from dotfuse.plan.buffers import Buffer
from dotfuse.plan.cost import ceil_div
from dotfuse.plan.grids import Grid, Place
from dotfuse.plan.nest import Access, Axis, Nest
from dotfuse.plan.program import Space


def one_block(nest: Nest, places: Sequence[Place], grid: Grid) -> Nest:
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


def shrunk(nests: Sequence[Nest], private: set[Buffer], sizes: tuple[int, ...]) -> list[Nest]:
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
