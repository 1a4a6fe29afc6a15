"""Plans for nests that run as plain vector loops: elementwise work, data movement and reductions."""

import math
from typing import NamedTuple

from dotfuse.plan.body import NEAR, Body, Kernel, body_of
from dotfuse.plan.cost import (
    LINE,
    PARALLEL_CYCLES,
    ceil_div,
    cut,
    cycles,
    epilogue_cost,
    round_up,
    task_count,
    terms_cost,
)
from dotfuse.plan.nest import FREE, SUMMED, Axis, Nest
from dotfuse.plan.order import UNROLLED_SUM, arrange, runs_along
from dotfuse.plan.parameters import Number, Parameters
from dotfuse.targets.families import Target
from dotfuse.targets.host import Machine

SMALL_CYCLES = 600  # a kernel this quick is specialised in full
MAX_FOLDED_VECTORS = 9
STAGE_STEP = 64  # a transposed operand is turned in square blocks, whose side is a multiple of this
STAGE_PADDING = 16  # so that their rows fall in different cache sets
MAX_STAGED = 4
PAGE = 4096


class Lanes(NamedTuple):
    """What one step of the innermost loop covers: `step` indices of `axis`, and all of the `folded` axes after it."""

    axis: int
    step: int
    tail_step: int  # of the masked loop that finishes the axis
    folded: int = 0


class LoopSpec(NamedTuple):
    body: Body
    blocks: tuple[Number | None, ...]  # what one task covers along each free axis, or None for all of it
    lanes: Lanes
    unrolled: bool  # whether the summed axes are written out
    staged: tuple[int, ...]  # operands that are contiguous along the axis before `lanes.axis`
    stage_side: int
    streams: bool  # whether the first result is written past the caches
    swept: tuple[int, ...]  # operands whose many far rows are each asked for a little further along
    overlaps: bool  # whether a row's last vector steps back to stay whole, instead of being masked
    woven: bool  # whether the stores take turns to fill one run of memory


def plan_loop(nest: Nest, machine: Machine, specialise: bool) -> Kernel:
    nest = arrange(nest)
    if FREE not in nest.roles or (nest.serial and not _can_store_lanes(nest)):
        axes = list(map(nest.axis, range(len(nest.sizes))))
        nest = nest.with_axes([*axes[: nest.roles.count(FREE)], Axis(1, FREE, 0, 0), *axes[nest.roles.count(FREE) :]])
        single = True
    else:
        single = False
    work = cycles(nest, machine)
    # Sizes shape the code only where a compile for each of them is welcome, or is repaid.
    shaped = specialise or work > PARALLEL_CYCLES / 4
    nest, staged = _staged(nest)
    free, summed = nest.axes(FREE), nest.axes(SUMMED)
    along = runs_along(nest, summed)
    unrolled = bool(summed) and nest.extent(SUMMED) <= UNROLLED_SUM
    if single and not along:
        lanes = Lanes(free[-1], 1, 1)
    else:
        lanes = _lanes(nest, summed[-1] if along else free[-1], machine.target, staged, shaped)
    if specialise and lanes.step > nest.sizes[lanes.axis] and not lanes.folded:
        lanes = lanes._replace(step=max(lanes.tail_step, 1 << nest.sizes[lanes.axis].bit_length() - 1))

    granules = [1] * len(free)
    if not along:
        granules[lanes.axis :] = [4 * lanes.step, *nest.sizes[lanes.axis + 1 : len(free)]]
        if nest.fold:
            granules[lanes.axis] = lanes.step
    if staged:
        granules[-2:] = STAGE_STEP, STAGE_STEP
    count = 1 if nest.serial else task_count(work, machine.threads)
    blocks = cut(nest.sizes[: len(free)], granules, count, machine.threads)
    tasks = math.prod(map(ceil_div, nest.sizes, blocks))

    parameters = Parameters(specialise and work < SMALL_CYCLES)
    fixed = [*range(lanes.axis + 1, lanes.axis + 1 + lanes.folded), *(summed if unrolled else ())]
    if lanes.folded or (single and not along):
        fixed += [lanes.axis] if lanes.step == nest.sizes[lanes.axis] else []
    elif shaped and not (machine.target.has_masks or staged) and nest.sizes[lanes.axis] < lanes.tail_step:
        fixed.append(lanes.axis)  # a row of known length is moved in a piece or two
    body = body_of(nest, parameters, [lanes.axis], fixed)
    if lanes.folded:
        body = _with_strides_built_in(body, nest, lanes.axis)
    cuts = tuple(
        None if axis in fixed or (parameters.specialise and tasks == 1) else parameters.free(block)
        for axis, block in enumerate(blocks)
    )
    width = lanes.step * math.prod(nest.sizes[lanes.axis + 1 : lanes.axis + 1 + lanes.folded])
    summary = f"loops {'x'.join(map(str, nest.sizes))}, {width} lanes {'along the sum' if along else 'a step'}"
    # Long runs along both axes matter more than the first-level cache does.
    staged_bytes = sum(nest.accesses[number].dtype.itemsize for number in staged)
    side = max(math.isqrt(machine.caches.l2 // 4 // staged_bytes) // STAGE_STEP, 1) * STAGE_STEP if staged else 0
    summary += f", transposed in blocks of {side}" if staged else ""
    # A transposed block's short rows would each start and end with part of a line, which is slow without masks.
    ragged = staged and not machine.target.has_masks and nest.output.strides[-2] * nest.output.dtype.itemsize % LINE
    streams = _streams(nest, lanes, machine) and not (parameters.specialise or ragged)
    overlaps = not (machine.target.has_masks or staged or streams) and _may_overlap(nest, lanes)
    swept = () if along else _swept(nest, machine)
    spec = LoopSpec(body, cuts, lanes, unrolled, staged, side, streams, swept, overlaps, _is_woven(nest, lanes))
    scratch_bytes = side * (side + STAGE_PADDING) * staged_bytes
    return Kernel(spec, tuple(parameters.values), tasks, scratch_bytes, summary + ", written past the caches" * streams)


def _streams(nest: Nest, lanes: Lanes, machine: Machine) -> bool:
    """A result that cannot stay in cache anyway is written without first being read, which saves a transfer."""
    output, store = nest.output, nest.stores[0]
    if nest.fold or lanes.folded or store.terms != [store.value] or output.strides[lanes.axis] != 1:
        return False
    size = output.dtype.itemsize
    whole_lines = lanes.step * size % LINE == 0 and nest.sizes[lanes.axis] * size >= 32 * LINE and size <= 8
    too_large = sum(map(nest.footprint, nest.accesses)) > machine.caches.l3
    return whole_lines and too_large and nest.writes.isdisjoint(nest.reads)


def _swept(nest: Nest, machine: Machine) -> tuple[int, ...]:
    """A sum across rows visits each for a line or two, and the hardware cannot follow so many streams."""
    if not nest.fold or nest.extent(SUMMED) <= UNROLLED_SUM:
        return ()
    inner = nest.axes(FREE)[-1]
    loads = {load.detail: nest.accesses[load.detail] for load in nest.loads(nest.fold.inputs) if not load.args}
    return tuple(
        number
        for number, access in loads.items()
        if access.buffer and access.buffer.owner.nbytes > machine.caches.l3 // 2 and access.strides[inner] == 1
        if abs(access.strides[-1]) * access.dtype.itemsize > PAGE
    )


def _is_woven(nest: Nest, lanes: Lanes) -> bool:
    first, count = nest.output, len(nest.stores)
    return (
        count > 1
        and lanes.step > 1
        and first.strides[lanes.axis] == count
        and all(store.terms == [store.value] for store in nest.stores)
        and all(nest.accesses[s.access] == first._replace(offset=first.offset + i) for i, s in enumerate(nest.stores))
    )


def _may_overlap(nest: Nest, lanes: Lanes) -> bool:
    """Some results are then computed twice, which must give the same values."""
    repeatable = nest.roles[lanes.axis] == SUMMED or (not nest.serial and nest.writes.isdisjoint(nest.reads))
    return repeatable and nest.sizes[lanes.axis] >= lanes.tail_step


def _with_strides_built_in(body: Body, nest: Nest, axis: int) -> Body:
    """Folded lanes need the stride of their outer axis in the code, however large, to find their pattern."""
    operands = tuple(
        operand._replace(strides=(*operand.strides[:axis], access.strides[axis], *operand.strides[axis + 1 :]))
        for operand, access in zip(body.operands, nest.accesses, strict=True)
    )
    return body._replace(operands=operands)


def _can_store_lanes(nest: Nest) -> bool:
    """Whether the points along the last axis of a scatter are sure to write different elements."""
    last = len(nest.sizes) - 1
    shifts = [store.shift for store in nest.stores if store.shift is not None]
    return bool(nest.output.strides[last]) and last not in nest.varies(shifts)


def _staged(nest: Nest) -> tuple[Nest, tuple[int, ...]]:
    """Find the loads that are contiguous along another axis than the stores, and move that axis next to last."""
    last = len(nest.sizes) - 1
    if nest.fold or nest.serial or last < 1 or nest.sizes[last] < NEAR:
        return nest, ()
    loads = [term.detail for term in nest.terms if term.op == "load" and not term.args]
    far = [number for number in loads if abs(nest.accesses[number].strides[last]) > NEAR]
    far = [n for n in far if nest.accesses[n].dtype.itemsize <= 8 and n not in {s.access for s in nest.stores}]
    for axis in reversed(range(last)):
        turned = tuple(number for number in far if nest.accesses[number].strides[axis] == 1)[:MAX_STAGED]
        if turned and nest.sizes[axis] >= NEAR // 2:
            return nest.with_axes([nest.axis(a) for a in (*range(axis), *range(axis + 1, last), axis, last)]), turned
    return nest, ()


def _lanes(nest: Nest, axis: int, target: Target, staged: tuple[int, ...], shaped: bool) -> Lanes:
    moving = _terms_that_vary(nest, axis)
    vector = target.lanes(
        max((nest.terms[t].dtype for t in moving), key=lambda d: d.itemsize, default=nest.output.dtype)
    )
    vector = max(vector, 2)
    weight = terms_cost(nest, nest.fold.inputs) if nest.fold else epilogue_cost(nest)
    if nest.fold and nest.roles[axis] == FREE:
        weight = max(weight, epilogue_cost(nest), weight * nest.extent(SUMMED) * (nest.extent(SUMMED) <= UNROLLED_SUM))
    unroll = 4 if weight * 32 <= 40 * target.registers else 2 if weight <= 200 else 1
    if shaped and nest.roles[axis] == FREE and not staged and (folded := _folded(nest, axis, vector)):
        return folded
    shifts = [term.args[0] for term in nest.terms if term.op == "load" and term.args]
    shifts += [store.shift for store in nest.stores if store.shift is not None]
    far = (a.buffer and abs(a.strides[axis]) > NEAR and n not in staged for n, a in enumerate(nest.accesses))
    if any(far) or axis in nest.varies(shifts) or (nest.roles[axis] == FREE and nest.output.strides[axis] != 1):
        width = min(max(vector, 8), 16)  # enough lanes that the waits for their elements overlap
        return Lanes(axis, width, width)
    step = min(vector * unroll, STAGE_STEP if staged else 128)
    # Across a long sum, a narrow tail would wait on one chain of additions for each of its steps.
    across = nest.roles[axis] == FREE and nest.extent(SUMMED) > UNROLLED_SUM
    if across and shaped:
        most = unroll * (2 if weight < 4 and nest.fold and len(nest.fold.inputs) * 16 <= target.registers else 1)
        step = vector * _vectors_across(nest.sizes[axis], vector, most, target)
    return Lanes(axis, step, step if across and (shaped or target.has_masks) else vector)


def _vectors_across(size: int, vector: int, most: int, target: Target) -> int:
    """The vectors in a step. Without masks the tail steps back, so it needs a whole step of room, and repeats work."""
    if target.has_masks:
        return min(ceil_div(size, vector), most)
    count = most
    while count > 1 and (count * vector > size or (count > 2 and round_up(size, count * vector) > 1.1 * size)):
        count //= 2
    return count


def _terms_that_vary(nest: Nest, axis: int) -> set[int]:
    moving: set[int] = set()
    for number, term in enumerate(nest.terms):
        leaf = term.op in ("load", "position") and nest.accesses[term.detail].strides[axis]
        if leaf or (term.op == "total") or not moving.isdisjoint(term.args):
            moving.add(number)
    return moving


def _folded(nest: Nest, last: int, vector: int) -> Lanes | None:
    """Lanes over several axes, where the innermost would leave most of a vector idle."""
    vector = min(vector, 16)
    if nest.serial or any(store.shift is not None for store in nest.stores):
        return None
    inner, best = 1, None
    for axis in range(last, 0, -1):
        inner *= nest.sizes[axis]
        outputs = [nest.accesses[store.access] for store in nest.stores]
        dense = all(o.strides[axis] * nest.sizes[axis] == inner == o.strides[axis - 1] for o in outputs)
        size = nest.sizes[axis - 1]
        # A load whose lanes would lie far apart is better off with one short row at a time.
        near = all(abs(a.strides[axis - 1]) <= NEAR * inner for a in nest.accesses if a.buffer)
        if not dense or not near or inner > 2 * vector or (axis == last and inner % vector == 0):
            break
        step = vector // math.gcd(inner, vector)
        step *= max(2 * vector // (step * inner), 1)
        if size * inner <= MAX_FOLDED_VECTORS * vector and size <= 2 * vector:
            best = Lanes(axis - 1, size, size, last - axis + 1)
        elif step * inner <= MAX_FOLDED_VECTORS * vector:
            return Lanes(axis - 1, step, step, last - axis + 1)
        else:
            break
    return best
