"""The order of a loop nest's axes, and where its long sums are cut. Both follow from the shape alone."""

import math

from dotfuse.plan.body import NEAR
from dotfuse.plan.nest import FREE, SUMMED, Nest, Reduction, outermost_first
from dotfuse.plan.split import SPREAD, split_sum

UNROLLED_SUM = 9  # a sum this short is written out
RUN = 16384  # the terms in one part of a long sum along memory
COLUMN_RUN = 128  # and in one part of a sum across it


def arrange(nest: Nest) -> Nest:
    """The axes in the order in which the loops should run."""
    free, summed = nest.axes(FREE), nest.axes(SUMMED)
    if nest.serial:
        return nest.merged()
    if not nest.fold:
        return nest.merged(outermost_first(free, nest.output))
    source = nest.largest(nest.fold.inputs)
    if not _is_ordered(nest):
        summed = outermost_first(summed, source)
    free = outermost_first(free, nest.output)
    if nest.extent(SUMMED) > UNROLLED_SUM and (runs_along(nest, summed) or all(source.strides[a] for a in free)):
        free = outermost_first(free, source)
    return nest.merged(free + summed)


def _is_ordered(nest: Nest) -> bool:
    return isinstance(nest.fold, Reduction) and nest.fold.ordered


def runs_along(nest: Nest, summed: list[int]) -> bool:
    """Whether lanes should run along the last summed axis, and be combined at the end."""
    if not nest.fold or not summed or _is_ordered(nest) or nest.extent(SUMMED) <= UNROLLED_SUM:
        return False
    if _looks_up_rows(nest):
        return False
    strides = nest.largest(nest.fold.inputs).strides
    across = min((abs(strides[a]) for a in nest.axes(FREE) if strides[a] and nest.sizes[a] > 1), default=math.inf)
    return abs(strides[summed[-1]]) <= across


def _looks_up_rows(nest: Nest) -> bool:
    """Whether a fold reads whole rows of a table by index, as pooled embeddings do. Other lanes would be gathered."""
    assert nest.fold
    long_axes = {axis for axis in nest.axes(FREE) if nest.sizes[axis] >= NEAR}
    return any(
        nest.accesses[load.detail].strides[axis] == 1
        for load in nest.loads(nest.fold.inputs)
        if load.args
        for axis in long_axes - nest.varies(load.args)
    )


def split_long_sums(nest: Nest) -> list[Nest]:
    nest = arrange(nest)
    length, results = nest.extent(SUMMED), nest.extent(FREE)
    summed = nest.axes(SUMMED)
    if _is_ordered(nest) or length < 2 * COLUMN_RUN or length * results < 2 * RUN:
        return [nest]
    if runs_along(nest, summed):
        if length < (2 if results < 16 else 16 if results < 1024 else 256) * RUN:
            return [nest]
        folds, merge = split_sum(nest, length // RUN)
    elif FREE in nest.roles and _results_between_terms(nest) < SPREAD and nest.sizes[summed[-1]] >= 4 * SPREAD:
        folds, merge = split_sum(nest, SPREAD, interleaved=True)
    else:
        parts = min(length // COLUMN_RUN, length * results // RUN)
        if parts < 2:
            return [nest]
        folds, merge = split_sum(nest, parts)
        if folds[0].extent(SUMMED) < 16 * COLUMN_RUN:
            return [*map(arrange, folds), *split_long_sums(merge)]
    return [piece for part in (*folds, merge) for piece in split_long_sums(part)]


def _results_between_terms(nest: Nest) -> int:
    """How many sums take their next terms from one stretch of memory, and so can share a vector."""
    assert nest.fold
    *outer, inner = nest.axes(FREE)
    strides = nest.largest(nest.fold.inputs).strides
    return nest.sizes[inner] * math.prod(nest.sizes[a] for a in outer if 0 < abs(strides[a]) < abs(strides[-1]))
