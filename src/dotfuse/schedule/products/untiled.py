"""Products that run as plain loops, having too few rows, columns or terms to fill a tile."""

import math
from dataclasses import replace

from dotfuse.ir.layout import ceil_div
from dotfuse.ir.sizes import guessing
from dotfuse.nests.nest import FREE, SUMMED, Nest, Product
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import terms_cost
from dotfuse.schedule.loops.order import is_long_sum, split_long_sums
from dotfuse.schedule.products.factors import extracted, is_contiguous, volume
from dotfuse.targets.families import Target


def loop_cycles(nest: Nest, target: Target) -> float:
    product = nest.reduction
    assert isinstance(product, Product)
    results, k, lanes, costs = nest.extent(FREE), nest.extent(SUMMED), target.lanes(product.dtype), target.costs
    last, inner, untiled = len(nest.sizes) - 1, nest.axes(FREE)[-1], costs.untiled
    is_narrow = nest.sizes[inner] <= (untiled.long_row if k == 2 else untiled.narrow)
    if not is_long_sum(nest, costs) and (is_narrow or k == 1):
        return 0
    large, small = sorted(product.inputs, key=lambda term: -volume(nest, term))
    conversions = sum(nest.terms[term].dtype != product.dtype for term in product.inputs)
    vector = (
        untiled.vector + untiled.conversion * conversions + terms_cost(nest, [large], costs) / costs.core.vector_ops
    )
    if is_contiguous(nest, large, last):
        copying = 0 if is_contiguous(nest, small, last) else volume(nest, small) * costs.packing.single
        return (
            results * (k // nest.sizes[last] * ceil_div(nest.sizes[last], lanes) * vector + untiled.lane_sum) + copying
        )
    if all(is_contiguous(nest, term, inner) and inner in nest.varies([term]) for term in product.inputs):
        return results / nest.sizes[inner] * ceil_div(nest.sizes[inner], lanes) * k * vector
    return math.inf


def as_loops(nest: Nest, context: ScheduleContext) -> list[Nest]:
    *copies, nest = _with_factors_copied(nest, context)
    return [*copies, *split_long_sums(nest, context)]


@guessing
def _with_factors_copied(nest: Nest, context: ScheduleContext) -> list[Nest]:
    """A factor that is used many times is computed first, and laid out as the other one is."""
    assert isinstance(nest.reduction, Product)
    nest, before, costs = replace(nest, info=replace(nest.info, factors=nest.reduction.dtype)), [], context.costs
    points, last, is_long = math.prod(nest.sizes), len(nest.sizes) - 1, is_long_sum(nest, costs)
    inner = max(nest.axes(FREE), default=last)
    in_lanes = bool(nest.sizes) and not is_long and nest.sizes[inner] > costs.untiled.narrow
    for side in (0, 1):
        assert nest.reduction
        term, other = nest.reduction.inputs[side], nest.reduction.inputs[1 - side]
        size = volume(nest, term)
        crossed = is_long and size <= volume(nest, other) and is_contiguous(nest, other, last)
        is_dear = (crossed and not is_contiguous(nest, term, last)) or terms_cost(
            nest, [term], costs
        ) > costs.fusion.cheap
        gathered = in_lanes and not is_contiguous(nest, term, inner) and points >= costs.untiled.gathered_uses * size
        if gathered or (is_dear and points >= 2 * size):
            copy, nest = extracted(nest, side, nest.terms[term].dtype, inner if gathered else last)
            before.append(copy)
    return [*before, nest]
