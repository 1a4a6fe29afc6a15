"""Rough costs, in cycles of one core, and how work is cut into tasks."""

import math
from collections.abc import Iterable, Sequence

from dotfuse.plan.nest import FREE, SUMMED, Nest, Product, needed
from dotfuse.targets.host import Machine

# Below this, handing work to other threads costs more than it saves.
PARALLEL_CYCLES = 10_000
# More tasks than threads let the others make up for a slow core.
TASKS_PER_THREAD = 8
BYTES_PER_CYCLE = 24
LINE = 64
VECTOR_OPS_PER_CYCLE = 2

_FREE_OPS = "argument bitcast-convert complex constant convert imag load position real total"
_SLOW_OPS = "divide lookup remainder rsqrt sqrt"
_FUNCTIONS = (
    "acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exponential exponential-minus-one log log-plus-one "
    "log10 log2 logistic power sine sinh tan tanh"
)
_OP_COSTS = {op: cost for cost, ops in ((0, _FREE_OPS), (6, _SLOW_OPS), (16, _FUNCTIONS)) for op in ops.split()}


def op_cost(op: str) -> int:
    """In units of one vector add."""
    return _OP_COSTS.get(op, 1)


def terms_cost(nest: Nest, roots: Iterable[int]) -> int:
    return sum(op_cost(nest.terms[number].op) for number in needed(nest.terms, roots))


def epilogue_cost(nest: Nest) -> int:
    return terms_cost(nest, [term for store in nest.stores for term in store.terms])


def cycles(nest: Nest, machine: Machine) -> float:
    points = math.prod(nest.sizes)
    ops: float = points // nest.extent(SUMMED) * (epilogue_cost(nest) + len(nest.stores))
    if nest.tiling:
        ops += points / nest.tiling.depth
    elif nest.fold:
        ops += points * (terms_cost(nest, nest.fold.inputs) + 2)
    widest = nest.fold.dtype.itemsize if isinstance(nest.fold, Product) else max(nest.output.dtype.itemsize, 4)
    arithmetic = ops * widest / machine.target.vector_bytes / VECTOR_OPS_PER_CYCLE
    return arithmetic + sum(map(nest.footprint, nest.accesses)) / BYTES_PER_CYCLE + (FREE in nest.roles) * 10


def task_count(work: float, threads: int) -> int:
    """How many tasks `work` cycles are worth: one, or a whole number for each thread that has enough to do."""
    if work < PARALLEL_CYCLES or threads == 1:
        return 1
    worth = int(2 * work / PARALLEL_CYCLES)
    return worth if worth < threads else threads * max(min(worth // (4 * threads), TASKS_PER_THREAD), 1)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def cut(sizes: Sequence[int], granules: Sequence[int], count: int, threads: int) -> list[int]:
    """Block sizes that cut the outermost axes into about `count` blocks, each a multiple of its granule."""
    blocks, made = list(sizes), 1
    for axis, (size, granule) in enumerate(zip(sizes, granules, strict=True)):
        wanted = ceil_div(count, made)
        if wanted < 2 and _is_even(made, threads):
            break
        if made % threads and made * wanted < TASKS_PER_THREAD * threads:
            wanted = round_up(wanted, threads // math.gcd(made, threads)) if count >= threads else wanted
        blocks[axis] = min(round_up(ceil_div(size, wanted), granule), size)
        made *= ceil_div(size, blocks[axis])
        if (
            blocks[axis] > 1
            and made >= count // 2
            and _is_even(size * made / ceil_div(size, blocks[axis]) / blocks[axis], threads)
        ):
            break
    return blocks


def _is_even(blocks: float, threads: int) -> bool:
    """Whether this many full blocks keep the threads that they reach about equally busy."""
    return blocks <= threads or round_up(math.ceil(blocks), threads) <= 1.15 * blocks
