"""Packing that a loop would repeat at every turn is done once, before it."""

from dataclasses import replace

from dotfuse.nests.items import Control, Item
from dotfuse.nests.nest import Nest, Packing
from dotfuse.schedule.products.factors import is_compressed, packed_ahead
from dotfuse.targets.families import Target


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
        if isinstance(item, Nest) and item.reduction and item.tiling and item.tiling.packing is not Packing.AHEAD:
            factor = item.reduction.inputs[1]
            sources = {access.buffer.owner for access in item.leaves([factor]) if access.buffer}
            if changing.isdisjoint(sources) and not is_compressed(item, factor, target.costs):
                pack, item = packed_ahead(item, target)
                before.append(pack)
        body.append(item)
    return [*before, replace(loop, parts=[loop.parts[0], body])]
