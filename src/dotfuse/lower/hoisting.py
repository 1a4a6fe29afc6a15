"""Work that a loop would repeat at every turn is done once, before it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dotfuse.nests.buffers import Buffer, Stored
from dotfuse.nests.items import Control, Item, rewritten
from dotfuse.nests.nest import Nest


def with_invariants_hoisted(loop: Control, carries: Sequence[Stored]) -> list[Item]:
    """The passes leave in a loop what is cheaper to compute than to load. Where that is stored after all, it moves."""
    writers = Counter(_writes([loop]))
    changing, outside = set(writers), {array.buffer.owner for array in (*carries, loop.selector)}
    before: list[Item] = []

    def stays(item: Item) -> bool:
        own = isinstance(item, Nest) and not item.reduction and all(writers[b] == 1 for b in item.writes)
        if not (own and outside.isdisjoint(item.writes) and changing.isdisjoint(item.reads)):
            return True
        before.append(item)
        changing.difference_update(item.writes)
        return False

    parts = [rewritten(part, lambda run: list(filter(stays, run))) for part in loop.parts]
    return [*before, replace(loop, parts=parts)]


def _writes(items: Sequence[Item]) -> Iterator[Buffer]:
    for item in items:
        if isinstance(item, Control):
            for part in item.parts:
                yield from _writes(part)
        else:
            yield from item.writes
