"""Constant weights are packed once, and the panels are shared by every program that uses them."""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from dotfuse.ir.constants import made, name_of
from dotfuse.ir.types import U8, ArrayType
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.items import Blocked, Item
from dotfuse.nests.nest import Access, Nest, Packing
from dotfuse.plan.stepper import Stepper
from dotfuse.program.steps import Program, ProgramArray, Space
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.products.factors import packed_ahead

# It runs a program that packs a constant. The flag says that nothing else will read that program's own constants.
Runner = Callable[[Program, bool], np.ndarray]

# Panels live as long as a program holds them.
_panels: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


def with_packed_weights(nest: Nest, context: ScheduleContext, run: Runner, uses: Counter[Buffer]) -> Nest:
    """`uses` counts the items that touch each buffer."""
    if not (nest.tiling and nest.tiling.packing is Packing.AHEAD):
        return nest
    pack, nest = packed_ahead(nest, context.target)
    buffer = pack.output.buffer
    assert buffer
    result = pack.output._replace(buffer=Buffer(buffer.nbytes, Space.RESULT))
    accesses = tuple(result if access is pack.output else access for access in pack.accesses)
    setup = ScheduleContext(context.target, context.caches, context.threads, specialise=False)
    is_last_use = all(uses[source] == 1 and source not in nest.reads for source in pack.reads)
    buffer.space = Space.CONSTANT
    buffer.array = made(_packed, replace(pack, accesses=accesses), setup, run, is_last_use)
    return nest


def _packed(pack: Nest, context: ScheduleContext, run: Runner, is_last_use: bool) -> np.ndarray:
    sources = [access.buffer.array for access in pack.accesses if access.buffer and access.buffer.array is not None]
    views = tuple(access[1:] for access in pack.accesses)
    key = (tuple(map(name_of, sources)), views, pack.sizes, pack.terms, pack.tiling, context.target)
    if (panels := _panels.get(key)) is None:
        assert pack.output.buffer
        stepper, result = Stepper([pack], context), ProgramArray(ArrayType(U8, (pack.output.buffer.nbytes,)), (1,))
        program = Program((), frozenset(), (result,), tuple(stepper.constants), 0, stepper.steps)
        panels = _panels[key] = run(program, is_last_use)
    return panels


def with_next_weights(items: list[Item], context: ScheduleContext) -> list[Item]:
    """Where weights cannot all stay in cache, tell each product whose weights come next."""
    nests = [nest for item in items for nest in (item.nests if isinstance(item, Blocked) else [item])]
    weights = {nest: panels for nest in nests if isinstance(nest, Nest) and (panels := _packed_weight(nest))}
    if sum({id(panels.array): panels.nbytes for panels in weights.values()}.values()) <= context.caches.l2:
        return items
    order = list(weights.values())
    told: dict[Item, Nest] = {}
    for nest, following in zip(weights, order[1:] + order[:1], strict=True):
        access = Access(following, U8, 0, (0,) * len(nest.sizes))
        told[nest] = replace(nest, accesses=(*nest.accesses, access), prefetches=(len(nest.accesses),))
    return [
        replace(item, nests=[told.get(nest, nest) for nest in item.nests])
        if isinstance(item, Blocked)
        else told.get(item, item)
        for item in items
    ]


def _packed_weight(nest: Nest) -> Buffer | None:
    if not (nest.reduction and nest.tiling and nest.tiling.packing is Packing.AHEAD):
        return None
    buffer = nest.leaves(nest.reduction.inputs[1:])[0].buffer
    return buffer if buffer and buffer.space is Space.CONSTANT else None
