"""Completes a symmetric product, which filled in only the triangle on and below the diagonal."""

from dotfuse.codegen.entry import Entry
from dotfuse.codegen.lanes import transposed
from dotfuse.codegen.llvm.builder import Module
from dotfuse.codegen.points import Evaluator, coordinates
from dotfuse.schedule.products.mirror import MIRROR_BAND, MirrorSpec


def emit_mirror(module: Module, spec: MirrorSpec) -> None:
    entry = Entry(module)
    b, nest = entry.b, Evaluator(entry, spec.body)
    *batch_axes, down, along = range(len(nest.sizes))
    size, band, view = nest.sizes[along], entry.number(spec.band), nest.views[0]
    *indices, number = coordinates(entry.task, [*nest.sizes[:down], (size + band - 1) // band])
    batch = dict(zip(batch_axes, indices, strict=True))
    side = min(b.target.lanes(view.base.dtype), b.target.costs.core.widest_shuffle)
    stop = b.smaller(number * band + band, size)
    with (
        b.loop(number * band, stop, MIRROR_BAND) as top,
        b.loop(top, size, side) as column,
        b.loop(top, b.smaller(b.smaller(top + MIRROR_BAND, stop), column + 1), side) as row,
    ):
        for whole in b.cases(b.index(size - column >= side) & (b.index(row) < column)):
            reads = None if whole else b.first_lanes(size - row, side)
            starts = [{**batch, down: b.smaller(column + i, size - 1), along: row} for i in range(side)]
            for i, line in enumerate(transposed(b, [b.load(view.at(start), side, reads) for start in starts])):
                above = b.first_lanes(size - column, side) & ~b.first_lanes(row + i + 1 - column, side)
                b.store(view.at({**batch, down: row + i, along: column}), line, None if whole else above)
