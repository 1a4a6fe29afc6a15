"""What one step of a loop's innermost level covers."""

import math
from typing import NamedTuple

from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.sizes import typical, varies
from dotfuse.nests.nest import FREE, SUMMED, Nest
from dotfuse.schedule.cost import epilogue_cost, terms_cost
from dotfuse.schedule.loops.order import is_long_sum
from dotfuse.targets.costs import Costs
from dotfuse.targets.families import Target


class Lanes(NamedTuple):
    """`step` indices of `axis`, and all of the `collapsed` axes after it."""

    axis: int
    step: int
    tail_step: int  # of the loop that finishes the axis
    collapsed: int = 0

    @property
    def inner_axes(self) -> range:
        return range(self.axis + 1, self.axis + 1 + self.collapsed)


def choose_lanes(nest: Nest, axis: int, target: Target, staged: tuple[int, ...], shaped: bool) -> Lanes:
    """With `shaped`, the choice may depend on sizes that would otherwise share their code."""
    costs, core, loops = target.costs, target.costs.core, target.costs.loops
    dtypes = (nest.terms[term].dtype for term in _terms_that_vary(nest, axis))
    vector = max(target.lanes(max(dtypes, key=lambda dtype: dtype.itemsize, default=nest.output.dtype)), 2)
    is_free, is_long = nest.roles[axis] == FREE, is_long_sum(nest, costs)
    weight = terms_cost(nest, nest.reduction.inputs, costs) if nest.reduction else epilogue_cost(nest, costs)
    if nest.reduction and is_free:
        weight = max(epilogue_cost(nest, costs), weight * (1 if is_long else nest.extent(SUMMED)))
    unroll = loops.unroll if weight <= loops.ops_per_register * target.registers else 1 + (weight <= loops.long_body)
    if shaped and is_free and not staged and (lanes := _collapsed(nest, axis, min(vector, core.widest_shuffle), costs)):
        return lanes
    shifts = [term.args[0] for term in nest.terms if term.op == "load" and term.args]
    shifts += [store.shift for store in nest.stores if store.shift is not None]
    far = (a.buffer and abs(a.strides[axis]) > core.near and n not in staged for n, a in enumerate(nest.accesses))
    if any(far) or axis in nest.varies(shifts) or (is_free and nest.output.strides[axis] != 1):
        width = min(max(vector, loops.gather_lanes), core.widest_shuffle)
        return Lanes(axis, width, width)
    step = min(vector * unroll, loops.stage_side if staged else loops.most_lanes)
    # Across a long sum, a narrow tail would wait on one chain of additions for each of its steps.
    across = is_free and is_long
    if across and shaped and nest.reduction:
        has_room = len(nest.reduction.inputs) * loops.registers_per_total <= target.registers
        step = vector * _vectors_across(
            nest.sizes[axis], vector, unroll << (weight < loops.light_body and has_room), target
        )
    return Lanes(axis, step, step if across and (shaped or target.has_masks) else vector)


def _vectors_across(size: int, vector: int, most: int, target: Target) -> int:
    """The vectors in a step. Without masks the tail steps back, so it needs a whole step of room, and repeats work."""
    if target.has_masks:
        return min(ceil_div(typical(size), vector), most)
    count, tolerated = most, target.costs.loops.repeated_work * size
    while count > 1 and (count * vector > size or (count > 2 and round_up(size, count * vector) > tolerated)):
        count //= 2
    return count


def _terms_that_vary(nest: Nest, axis: int) -> set[int]:
    moving: set[int] = set()
    for number, term in enumerate(nest.terms):
        leaf = term.op in ("load", "position") and nest.accesses[term.detail].strides[axis]
        if leaf or (term.op == "total") or not moving.isdisjoint(term.args):
            moving.add(number)
    return moving


def _collapsed(nest: Nest, last: int, vector: int, costs: Costs) -> Lanes | None:
    """Lanes over several axes, where the innermost would leave most of a vector idle."""
    if nest.serial or any(store.shift is not None for store in nest.stores):
        return None
    inner, best, most = 1, None, costs.loops.collapsed_vectors * vector
    outputs = [nest.accesses[store.access] for store in nest.stores]
    for axis in range(last, 0, -1):
        inner, size = inner * nest.sizes[axis], nest.sizes[axis - 1]
        dense = all(o.strides[axis] * nest.sizes[axis] == inner == o.strides[axis - 1] for o in outputs)
        # A load whose lanes would lie far apart is better off with one short row at a time.
        near = all(abs(a.strides[axis - 1]) <= costs.core.near * inner for a in nest.accesses if a.buffer)
        if varies(inner) or not dense or not near or inner > 2 * vector or (axis == last and inner % vector == 0):
            break
        step = vector // math.gcd(inner, vector)
        step *= max(2 * vector // (step * inner), 1)
        if varies(size) or size * inner > most or size > 2 * vector:
            return Lanes(axis - 1, step, step, last - axis + 1) if step * inner <= most else best
        best = Lanes(axis - 1, size, size, last - axis + 1)
    return best
