"""Rough costs, in cycles of one core, and how work is cut into tasks."""

import math
from collections.abc import Iterable, Sequence

from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.sizes import guessing
from dotfuse.nests.nest import FREE, SUMMED, Nest, Product, needed
from dotfuse.schedule.context import ScheduleContext
from dotfuse.targets.costs import Costs


def terms_cost(nest: Nest, roots: Iterable[int], costs: Costs) -> int:
    return sum(costs.op(nest.terms[number].op) for number in needed(nest.terms, roots))


def epilogue_cost(nest: Nest, costs: Costs) -> int:
    return terms_cost(nest, [term for store in nest.stores for term in store.terms], costs)


@guessing
def cycles(nest: Nest, context: ScheduleContext) -> float:
    points, costs, core = math.prod(nest.sizes), context.costs, context.costs.core
    ops: float = points // nest.extent(SUMMED) * (epilogue_cost(nest, costs) + len(nest.stores))
    if nest.tiling:
        ops += points / nest.tiling.depth
    elif nest.reduction:
        ops += points * (terms_cost(nest, nest.reduction.inputs, costs) + 2)  # a load and a combination
    widest = max(nest.output.dtype.itemsize, core.narrowest_lane)
    widest = nest.reduction.dtype.itemsize if isinstance(nest.reduction, Product) else widest
    moving = sum(map(nest.footprint, nest.accesses)) / costs.memory.bytes_per_cycle
    return (
        ops * widest / context.target.vector_bytes / core.vector_ops + moving + (FREE in nest.roles) * core.loop_start
    )


@guessing
def task_count(work: float, context: ScheduleContext) -> int:
    """How many tasks `work` cycles are worth: one, or a whole number for each thread that has enough to do."""
    threads, costs = context.threads, context.costs.threads
    if work < costs.hand_over or threads == 1:
        return 1
    worth = int(2 * work / costs.hand_over)
    return worth if worth < threads else threads * max(min(worth // (costs.long_task * threads), costs.tasks_each), 1)


def cut(sizes: Sequence[int], granules: Sequence[int], count: int, context: ScheduleContext) -> tuple[int, ...]:
    """Block sizes that cut the outermost axes into about `count` blocks, each a multiple of its granule."""
    blocks, made, threads = list(sizes), 1, context.threads

    def is_even(blocks: float) -> bool:
        """Whether this many full blocks keep the threads that they reach about equally busy."""
        return blocks <= threads or round_up(math.ceil(blocks), threads) <= context.costs.threads.imbalance * blocks

    for axis, (size, granule) in enumerate(zip(sizes, granules, strict=True)):
        wanted = ceil_div(count, made)
        if wanted < 2 and is_even(made):
            break
        if made % threads and made * wanted < context.costs.threads.tasks_each * threads and count >= threads:
            wanted = round_up(wanted, threads // math.gcd(made, threads))
        blocks[axis] = block = min(round_up(ceil_div(size, wanted), granule), size)
        made *= ceil_div(size, block)
        if block > 1 and made >= count // 2 and is_even(size * made / ceil_div(size, block) / block):
            break
    return tuple(blocks)
