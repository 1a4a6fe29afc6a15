"""Work that a loop would repeat at every turn is done once, before it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dotfuse.plan.buffers import Buffer, Stored
from dotfuse.plan.items import Control, Item, rewritten
from dotfuse.plan.nest import Nest, Packing
from dotfuse.plan.products import is_compressed, packed_ahead
from dotfuse.targets.families import Target


def with_invariants_hoisted(loop: Control, carries: Sequence[Stored]) -> list[Item]:
    """The passes leave in a loop what is cheaper to compute than to load. Where that is stored after all, it moves."""
    writers = Counter(_writes([loop]))
    changing, outside = set(writers), {array.buffer.owner for array in (*carries, loop.selector)}
    before: list[Item] = []

    def stays(item: Item) -> bool:
        own = isinstance(item, Nest) and not item.fold and all(writers[b] == 1 for b in item.writes)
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


def with_packing_hoisted(items: list[Item], target: Target) -> list[Item]:
    return [
        new for old in items for new in (_hoisted(old, target) if isinstance(old, Control) and old.is_loop else [old])
    ]


def _hoisted(loop: Control, target: Target) -> list[Item]:
    changing = loop.writes
    before: list[Item] = []
    body: list[Item] = []
    for item in loop.parts[1]:
        if isinstance(item, Nest) and item.info.kind == "pack" and changing.isdisjoint(item.reads):
            before.append(item)
            changing -= item.writes
            continue
        if isinstance(item, Nest) and item.fold and item.tiling and item.tiling.packing is not Packing.AHEAD:
            factor = item.fold.inputs[1]
            sources = {access.buffer.owner for access in item.leaves([factor]) if access.buffer}
            if changing.isdisjoint(sources) and not is_compressed(item, factor):
                pack, item = packed_ahead(item, target)
                before.append(pack)
        body.append(item)
    return [*before, replace(loop, parts=[loop.parts[0], body])]
