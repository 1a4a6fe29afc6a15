"""The schedule of a nest that runs as plain vector loops, and the spec that follows from it."""

import math
from enum import Enum
from typing import NamedTuple

from dotfuse.ir.layout import ceil_div
from dotfuse.ir.sizes import guessing, per_call, varies
from dotfuse.nests.nest import FREE, SUMMED, Axis, Nest
from dotfuse.program.parameters import Number, Parameters
from dotfuse.schedule.body import Body, Kernel, body_of
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import cut, cycles, task_count
from dotfuse.schedule.loops.lanes import Lanes, choose_lanes
from dotfuse.schedule.loops.order import arrange, is_long_sum, runs_along
from dotfuse.targets.costs import CoreCosts

MAX_STAGED = 4  # each takes its share of the cache, and its own code

# How a row ends: with some lanes off, with a whole vector that steps back, or in pieces of a length that is built in.
Tail = Enum("Tail", "MASKED OVERLAPPED EXACT")
# The first result may go past the caches, or all may take turns to fill one run of memory.
Stores = Enum("Stores", "PLAIN STREAMED INTERLEAVED")


class LoopSchedule(NamedTuple):
    lanes: Lanes
    tail: Tail
    stores: Stores
    unrolled: bool  # whether the summed axes are written out
    staged: tuple[int, ...]  # accesses that are transposed through scratch memory, from the axis before the lanes'
    stage_side: int
    prefetched: tuple[int, ...]  # accesses whose many far rows are each asked for a little further along
    blocks: tuple[int, ...]  # what one task covers along each free axis


class LoopSpec(NamedTuple):
    body: Body
    schedule: LoopSchedule  # without its blocks
    blocks: tuple[Number | None, ...]  # None for all of an axis


def plan_loop(nest: Nest, context: ScheduleContext) -> Kernel:
    nest = arrange(nest, context.costs)
    if one_lane := FREE not in nest.roles or (nest.serial and not _can_store_lanes(nest)):
        axes, free = list(map(nest.axis, range(len(nest.sizes)))), nest.roles.count(FREE)
        nest = nest.with_axes([*axes[:free], Axis(1, FREE, 0, 0), *axes[free:]])
    nest, staged = _staged(nest, context.costs.core)
    work = cycles(nest, context)
    parameters = Parameters(context.specialise and work < context.costs.core.built_in)
    schedule = context.chosen(_schedule(nest, staged, one_lane, work, parameters.specialise, context))
    return _kernel(nest, schedule, parameters, context)


@guessing
def _schedule(
    nest: Nest, staged: tuple[int, ...], one_lane: bool, work: float, is_tiny: bool, context: ScheduleContext
) -> LoopSchedule:
    costs, target, free, summed = context.costs, context.target, nest.axes(FREE), nest.axes(SUMMED)
    # Sizes shape the code only where a compile for each of them is welcome, or is repaid.
    shaped = context.specialise or work > costs.threads.hand_over * costs.loops.shaping_share
    along = runs_along(nest, summed, costs)
    one_lane &= not along
    lanes = (
        Lanes(free[-1], 1, 1)
        if one_lane
        else choose_lanes(nest, (summed if along else free)[-1], target, staged, shaped)
    )
    length = nest.sizes[lanes.axis]
    if context.specialise and lanes.step > length and not lanes.collapsed:
        lanes = lanes._replace(step=max(lanes.tail_step, 1 << length.bit_length() - 1))

    granules = [1] * len(free)
    if not along:
        steps = 1 if nest.reduction else costs.loops.granule
        granules[lanes.axis :] = [steps * lanes.step, *nest.sizes[lanes.axis + 1 : len(free)]]
    if staged:
        granules[-2:] = [costs.loops.stage_side] * 2
    blocks = per_call(_blocks, (0 if nest.serial else work, *nest.sizes[: len(free)]), tuple(granules), context)

    # A transposed block's short rows would each start and end with part of a line, which is slow without masks.
    ragged = (
        staged and not target.has_masks and nest.output.strides[-2] * nest.output.dtype.itemsize % costs.memory.line
    )
    stores = Stores.INTERLEAVED if _take_turns(nest, lanes) else Stores.PLAIN
    stores = Stores.STREAMED if _streams(nest, lanes, context) and not (is_tiny or ragged) else stores
    avoids_masks, is_wide = not (target.has_masks or staged), lanes.collapsed or one_lane
    if varies(length):
        tail = Tail.MASKED
    elif lanes.step == length if is_wide else shaped and avoids_masks and length < lanes.tail_step:
        tail = Tail.EXACT
    else:
        overlaps = avoids_masks and stores is not Stores.STREAMED and length >= lanes.tail_step
        tail = Tail.OVERLAPPED if overlaps and _may_repeat(nest, lanes) else Tail.MASKED
    room = context.caches.l2 * costs.loops.stage_l2_share
    side = max(math.isqrt(int(room / _staged_bytes(nest, staged))) // costs.loops.stage_side, 1) if staged else 0
    unrolled, prefetched = bool(summed) and not is_long_sum(nest, costs), () if along else _far_rows(nest, context)
    return LoopSchedule(lanes, tail, stores, unrolled, staged, side * costs.loops.stage_side, prefetched, blocks)


def _blocks(sizes: tuple[int, ...], granules: tuple[int, ...], context: ScheduleContext) -> tuple[int, ...]:
    return cut(sizes[1:], granules, task_count(sizes[0], context), context)


def _kernel(nest: Nest, schedule: LoopSchedule, parameters: Parameters, context: ScheduleContext) -> Kernel:
    lanes, side = schedule.lanes, schedule.stage_side
    fixed = [*lanes.inner_axes, *nest.axes(SUMMED) * schedule.unrolled, *[lanes.axis] * (schedule.tail is Tail.EXACT)]
    tasks = math.prod(ceil_div(nest.sizes[a], block) for a, block in enumerate(schedule.blocks) if a not in fixed)
    body = body_of(nest, parameters, {lanes.axis: context.costs.core.near}, fixed)
    if lanes.collapsed:
        body = _with_strides_built_in(body, nest, lanes.axis)
    blocks = tuple(
        None if axis in fixed or (parameters.specialise and tasks == 1) else parameters.free(block)
        for axis, block in enumerate(schedule.blocks)
    )
    width = lanes.step * math.prod(nest.sizes[axis] for axis in lanes.inner_axes)
    summary = f"loops {'x'.join(map(str, nest.sizes))}, {width} lanes "
    summary += "along the sum" if nest.roles[lanes.axis] == SUMMED else "a step"
    summary += f", transposed in blocks of {side}" * bool(schedule.staged)
    summary += ", written past the caches" * (schedule.stores is Stores.STREAMED)
    scratch_bytes = side * (side + context.costs.loops.stage_padding) * _staged_bytes(nest, schedule.staged)
    spec = LoopSpec(body, schedule._replace(blocks=()), blocks)
    return Kernel(spec, tuple(parameters.values), tasks, scratch_bytes, summary)


def _staged_bytes(nest: Nest, staged: tuple[int, ...]) -> int:
    return sum(nest.accesses[number].dtype.itemsize for number in staged)


def _streams(nest: Nest, lanes: Lanes, context: ScheduleContext) -> bool:
    """A result that cannot stay in cache anyway is written without first being read, which saves a transfer."""
    output, store, memory = nest.output, nest.stores[0], context.costs.memory
    if nest.reduction or lanes.collapsed or store.terms != [store.value] or output.strides[lanes.axis] != 1:
        return False
    size = output.dtype.itemsize
    whole_lines = lanes.step * size % memory.line == 0 and size <= context.costs.core.widest_word
    is_long = nest.sizes[lanes.axis] * size >= memory.streamed_lines * memory.line
    too_large = sum(map(nest.footprint, nest.accesses)) > context.caches.l3
    return whole_lines and is_long and too_large and nest.writes.isdisjoint(nest.reads)


def _far_rows(nest: Nest, context: ScheduleContext) -> tuple[int, ...]:
    """A sum across rows visits each for a line or two, and the hardware cannot follow so many streams."""
    if not nest.reduction or not is_long_sum(nest, context.costs):
        return ()
    inner = nest.axes(FREE)[-1]
    loads = {load.detail: nest.accesses[load.detail] for load in nest.loads(nest.reduction.inputs) if not load.args}
    return tuple(
        number
        for number, access in loads.items()
        if access.buffer and access.buffer.owner.nbytes > context.caches.l3 // 2 and access.strides[inner] == 1
        if abs(access.strides[-1]) * access.dtype.itemsize > context.costs.memory.page
    )


def _take_turns(nest: Nest, lanes: Lanes) -> bool:
    first, count = nest.output, len(nest.stores)
    return (
        count > 1
        and lanes.step > 1
        and first.strides[lanes.axis] == count
        and all(store.terms == [store.value] for store in nest.stores)
        and all(nest.accesses[s.access] == first._replace(offset=first.offset + i) for i, s in enumerate(nest.stores))
    )


def _may_repeat(nest: Nest, lanes: Lanes) -> bool:
    """Whether results that are computed twice get the same values."""
    return nest.roles[lanes.axis] == SUMMED or (not nest.serial and nest.writes.isdisjoint(nest.reads))


def _with_strides_built_in(body: Body, nest: Nest, axis: int) -> Body:
    """Collapsed lanes need the stride of their outer axis in the code, however large, to find their pattern."""
    operands = tuple(
        operand._replace(strides=(*operand.strides[:axis], access.strides[axis], *operand.strides[axis + 1 :]))
        if not varies(access.strides[axis])
        else operand
        for operand, access in zip(body.operands, nest.accesses, strict=True)
    )
    return body._replace(operands=operands)


def _can_store_lanes(nest: Nest) -> bool:
    """Whether the points along the last axis of a scatter are sure to write different elements."""
    last = len(nest.sizes) - 1
    shifts = [store.shift for store in nest.stores if store.shift is not None]
    return bool(nest.output.strides[last]) and last not in nest.varies(shifts)


@guessing
def _staged(nest: Nest, core: CoreCosts) -> tuple[Nest, tuple[int, ...]]:
    """Find the loads that are contiguous along another axis than the stores, and move that axis next to last."""
    last = len(nest.sizes) - 1
    if nest.reduction or nest.serial or last < 1 or nest.sizes[last] < core.near:
        return nest, ()
    loads, stored = [t.detail for t in nest.terms if t.op == "load" and not t.args], {s.access for s in nest.stores}
    far = [number for number in loads if abs(nest.accesses[number].strides[last]) > core.near and number not in stored]
    far = [number for number in far if nest.accesses[number].dtype.itemsize <= core.widest_word]
    for axis in reversed(range(last)):
        found = tuple(number for number in far if nest.accesses[number].strides[axis] == 1)[:MAX_STAGED]
        if found and nest.sizes[axis] >= core.near // 2:
            return nest.with_axes([nest.axis(a) for a in (*range(axis), *range(axis + 1, last), axis, last)]), found
    return nest, ()
