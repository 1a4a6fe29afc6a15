"""What every nest must satisfy. The tests check it after each stage of planning."""

from collections.abc import Iterator, Sequence

from dotfuse.ir.layout import Layout
from dotfuse.nests.items import Blocked, Control, Item
from dotfuse.nests.nest import COLUMN, FREE, ROW, SUMMED, Nest, Packing
from dotfuse.nests.printer import to_text
from dotfuse.program.steps import Space


def verify(items: Sequence[Item]) -> None:
    for item in items:
        if isinstance(item, Control | Blocked):
            verify(item.nests if isinstance(item, Blocked) else [inner for part in item.parts for inner in part])
        elif isinstance(item, Nest) and (fault := next(_faults(item), None)):
            raise AssertionError(f"{fault}:\n{to_text([item])}")


def _faults(nest: Nest) -> Iterator[str]:
    if not nest.stores or 0 in nest.sizes:
        yield "it does nothing"
    if nest.roles.count(COLUMN) != bool(nest.tiling) or (ROW in nest.roles and not nest.tiling):
        yield "a nest has rows and one column only if it is tiled"
    if SUMMED in nest.roles and not (nest.reduction or nest.tiling):
        yield "nothing reduces its summed axes"
    for number, term in enumerate(nest.terms):
        if any(arg >= number for arg in term.args) or (term.op == "total" and not nest.reduction):
            yield f"term {number} uses a value that does not exist yet"
    for store in nest.stores:
        strides = nest.accesses[store.access].strides
        if nest.reduction and any(strides[axis] for axis in nest.axes(SUMMED) if nest.sizes[axis] > 1):
            yield "a store moves along a summed axis"
        if not nest.serial and store.shift is None and store.mask is None:
            yield from (
                f"the points of axis {a} write one element"
                for a in nest.axes(FREE)
                if nest.sizes[a] > 1 and not strides[a]
            )
    if nest.tiling and nest.tiling.packing is Packing.AHEAD:  # the strides of panels are not those of single columns
        return
    unchecked = {*nest.prefetches, *(term.detail for term in nest.terms if term.op == "load" and term.args)}
    unchecked |= {store.access for store in nest.stores if store.shift is not None}
    for number, (buffer, dtype, offset, strides) in enumerate(nest.accesses):
        if buffer and number not in unchecked and (owner := buffer.owner).space in (Space.ARENA, Space.BLOCK):
            low, high = (end * dtype.itemsize + owner.lead for end in Layout(nest.sizes, strides, offset).span())
            if low < 0 or high > owner.nbytes:
                yield f"access {number} reaches bytes {low} to {high} of {owner.nbytes}"
