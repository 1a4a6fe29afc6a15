"""The order of a loop nest's axes, and where its long sums are cut. Both follow from the shape alone."""

import math
from typing import NamedTuple

from dotfuse.ir.sizes import guessing, keep_below, typical, varies
from dotfuse.nests.nest import FREE, SUMMED, Nest, Reduce, outermost_first
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.split import can_split, split_sum
from dotfuse.targets.costs import Costs


class SumSchedule(NamedTuple):
    parts: int = 1
    interleaved: bool = False  # whether a part is every `parts`th term, rather than a run


@guessing
def arrange(nest: Nest, costs: Costs) -> Nest:
    """The axes in the order in which the loops should run."""
    free, summed = outermost_first(nest.axes(FREE), nest.output), nest.axes(SUMMED)
    if nest.serial:
        return nest.merged()
    if not nest.reduction:
        return nest.merged(free)
    source = nest.largest(nest.reduction.inputs)
    if not _is_ordered(nest):
        summed = outermost_first(summed, source)
    if is_long_sum(nest, costs) and (runs_along(nest, summed, costs) or all(source.strides[a] for a in free)):
        free = outermost_first(free, source)
    return nest.merged(free + summed)


def is_long_sum(nest: Nest, costs: Costs) -> bool:
    length = nest.extent(SUMMED)
    return varies(length) or length > costs.sums.unrolled


def _is_ordered(nest: Nest) -> bool:
    return isinstance(nest.reduction, Reduce) and nest.reduction.ordered


@guessing
def runs_along(nest: Nest, summed: list[int], costs: Costs) -> bool:
    """Whether lanes should run along the last summed axis, and be combined at the end."""
    if not nest.reduction or _is_ordered(nest) or not is_long_sum(nest, costs) or _looks_up_rows(nest, costs):
        return False
    strides = nest.largest(nest.reduction.inputs).strides
    across = min((abs(strides[a]) for a in nest.axes(FREE) if strides[a] and nest.sizes[a] > 1), default=math.inf)
    return abs(strides[summed[-1]]) <= across


def _looks_up_rows(nest: Nest, costs: Costs) -> bool:
    """Whether a sum reads whole rows of a table by index, as pooled embeddings do. Other lanes would be gathered."""
    assert nest.reduction
    long_axes = {axis for axis in nest.axes(FREE) if nest.sizes[axis] >= costs.core.near}
    return any(
        nest.accesses[load.detail].strides[axis] == 1
        for load in nest.loads(nest.reduction.inputs)
        if load.args
        for axis in long_axes - nest.varies(load.args)
    )


@guessing
def _schedule(nest: Nest, along: bool, costs: Costs) -> SumSchedule:
    length, results, sums = nest.extent(SUMMED), nest.extent(FREE), costs.sums
    if length < 2 * sums.column_run or length * results < 2 * sums.run:
        return SumSchedule()
    if along:
        runs = next(runs for fewest, runs in sums.runs_needed if results >= fewest)
        return SumSchedule(length // sums.run if length >= runs * sums.run else 1)
    is_narrow = FREE in nest.roles and _results_between_terms(nest) < sums.interleaved
    if is_narrow and nest.sizes[-1] >= sums.interleaved_run * sums.interleaved:
        return SumSchedule(sums.interleaved, interleaved=True)
    return SumSchedule(min(length // sums.column_run, length * results // sums.run))


def split_long_sums(nest: Nest, context: ScheduleContext) -> list[Nest]:
    costs = context.costs
    nest = arrange(nest, costs)
    if SUMMED not in nest.roles or _is_ordered(nest):
        return [nest]
    along = runs_along(nest, nest.axes(SUMMED), costs)
    schedule = context.chosen(_schedule(nest, along, costs))
    length = nest.extent(SUMMED)
    keep_below(length, max(costs.sums.growth * typical(length), costs.sums.run))
    if schedule.parts == 1 or not can_split(nest, schedule.parts, interleaved=schedule.interleaved):
        return [nest]
    parts, merge = split_sum(nest, schedule.parts, interleaved=schedule.interleaved)
    if (
        not (along or schedule.interleaved)
        and typical(parts[0].extent(SUMMED)) < costs.sums.column_runs * costs.sums.column_run
    ):
        return [*(arrange(part, costs) for part in parts), *split_long_sums(merge, context)]
    return [piece for part in (*parts, merge) for piece in split_long_sums(part, context)]


def _results_between_terms(nest: Nest) -> int:
    """How many sums take their next terms from one stretch of memory, and so can share a vector."""
    assert nest.reduction
    *outer, inner = nest.axes(FREE)
    strides = nest.largest(nest.reduction.inputs).strides
    return nest.sizes[inner] * math.prod(nest.sizes[a] for a in outer if 0 < abs(strides[a]) < abs(strides[-1]))
