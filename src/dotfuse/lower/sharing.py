"""Lets a new value take the memory of the one that it replaces."""

from collections import defaultdict
from collections.abc import Sequence

from dotfuse.ir.once import made_once
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.items import Item
from dotfuse.nests.nest import Nest, needed
from dotfuse.program.steps import Space


class Sharing:
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.dropped: set[int] = set()

    @made_once
    def _times(self) -> tuple[dict[Buffer, int], dict[Buffer, list[int]]]:
        """For each buffer: when it is last touched, and the first two times that it is written."""
        last: dict[Buffer, int] = defaultdict(lambda: -1)
        written: dict[Buffer, list[int]] = defaultdict(list)
        for time, item in enumerate(self.items):
            writes = item.writes
            last.update(dict.fromkeys(item.reads | writes, time))
            for buffer in writes:
                written[buffer] = [*written[buffer], time][:2]
        return last, written

    def try_to_share(self, old: Buffer, new: Buffer, keep: Buffer) -> bool:
        """Put both in the memory of `keep`, which is one of them, unless a write to `new` could spoil `old`."""
        last, written = self._times
        old, new, keep = old.owner, new.owner, keep.owner
        gone = new if keep is old else old
        if old is new or gone.space is not Space.ARENA or (gone is old and old.nbytes > new.nbytes):
            return False
        writes = written[new]
        copies = bool(writes) and _is_copy(self.items[writes[0]], old, new)
        changes = writes[copies:]
        overlap = last[old] - changes[0] if changes else -1
        if overlap > 0 or (overlap == 0 and not _reads_in_step(self.items[changes[0]], old, new)):
            return False
        if copies:
            self.dropped.add(writes[0])
        last[keep] = max(last[old], last[new])
        written[keep] = sorted(written[old] + changes)[:2]
        gone.home = keep
        return True

    def remaining(self) -> list[Item]:
        return [item for time, item in enumerate(self.items) if time not in self.dropped]


def _is_copy(item: Item, old: Buffer, new: Buffer) -> bool:
    plain = isinstance(item, Nest) and [term.op for term in item.terms] == ["load"] and len(item.stores) == 1
    return plain and item.reads == {old} and _reads_in_step(item, old, new)


def _reads_in_step(item: Item, old: Buffer, new: Buffer) -> bool:
    """Whether each element of `old` is read only where, and just before, the same element of `new` is written."""
    if not isinstance(item, Nest) or item.serial or any(store.shift is not None for store in item.stores):
        return False
    places = {
        (access.dtype.itemsize, access.offset, access.strides)
        for access in item.accesses
        if access.buffer and access.buffer.owner in (old, new)
    }
    reduced = set(needed(item.terms, item.reduction.inputs)) if item.reduction else set()
    for number, term in enumerate(item.terms):
        buffer = item.accesses[term.detail].buffer if term.op == "load" else None
        if buffer and buffer.owner is old and (term.args or number in reduced):
            return False
    return len(places) == 1
