"""Plans a product that skips the zeros of one operand.

The product is always seen as sparse[rows, depth] @ dense[depth, columns]: where the right operand is the sparse one,
all three matrices are transposed. One launch compresses the sparse rows. In the next, each task copies a panel of
the dense columns that fits in L2, and adds up the rows of it that each compressed row names.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.types import F32, PRED, ArrayType, DType
from dotfuse.program.parameters import Number, Parameters
from dotfuse.program.steps import Address, KernelInfo, Launch, Program, ProgramArray, Space
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import task_count

GROUP = 64  # sparse rows that are compressed together
HEADER = 80  # the s32s that start a segment: where each row of its group begins, and where the last one ends
SLACK = 16  # elements past the end of a list, which whole vectors may overwrite


class Matrix(NamedTuple):
    dtype: DType
    is_transposed: bool  # neighbours in memory are in one column, rather than one row
    pitch: Number  # the other stride


@dataclass(frozen=True)
class SparseSpec:
    """The sparse matrix becomes a segment for each block of depth and group of rows: a header, offsets, and values.

    To compress, the addresses are the sparse matrix and the segments. To multiply, they are the dense matrix, the
    segments, the result, and a flag for each task that says whether its panel held an infinity or a NaN.
    """

    source: Matrix
    result: Matrix | None  # None in the launch that compresses
    width: int  # of a panel
    rows: Number
    depth: Number
    columns: Number
    block: Number  # of depth
    groups_per_task: Number
    streams: bool = False  # the result is written past the caches


class SparseSchedule(NamedTuple):
    width: int  # of a panel
    block: int  # its depth
    shares: int  # among how many tasks its rows are split; each of them packs it again
    streams: bool


class Sparse(NamedTuple):
    """A product of two matrices that each have a stride of 1, and which of the two is sparse."""

    operands: tuple[ProgramArray, ProgramArray]
    side: int

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Rows, depth and columns."""
        (m, k), (_, n) = (operand.type.shape for operand in self.operands)
        return (n, k, m) if self.side else (m, k, n)


def _schedule(problem: Sparse, context: ScheduleContext) -> SparseSchedule:
    """Panels that fit L1 were no quicker: they cut the sparse rows into too many pieces."""
    (rows, depth, columns), costs, threads = problem.sizes, context.costs, context.threads
    lanes, room = context.target.lanes(F32), context.caches.l2 // 2 // F32.itemsize
    width, line = costs.special.sparse_vectors[1] * lanes, costs.memory.line // F32.itemsize
    if width > costs.special.sparse_columns and (width * depth > room or columns < 2 * width * threads):
        width //= 2
    while width >= 2 * max(columns, lanes):
        width //= 2
    block, panels = round_up(ceil_div(depth, ceil_div(depth * width, room)), line), ceil_div(columns, width)
    is_even = panels >= costs.threads.many_each * threads or panels % threads == 0
    shares = 1 if is_even else min(ceil_div(2 * threads, panels), ceil_div(rows, GROUP))
    is_large = rows * columns * F32.itemsize > context.caches.l3 * costs.memory.l3_share
    whole_lines = problem.operands[1].type.shape[1] % line == 0
    return SparseSchedule(width, block, shares, block >= depth and whole_lines and is_large)


def saving(problem: Sparse, density: float, context: ScheduleContext) -> float:
    """The cycles saved against a dense product, if this share of the sparse operand is not zero."""
    (rows, depth, columns), target, costs = problem.sizes, context.target, context.costs.special
    left, right = (operand.type.dtype for operand in problem.operands)
    mac, lanes = target.mac(left, right, F32), target.lanes(F32)
    macs_per_cycle = context.costs.core.vector_ops / (1 if target.has_fma else 2)
    dense = rows * depth * columns / lanes / (mac.depth if mac else 1) / macs_per_cycle
    width, block, shares, _ = _schedule(problem, context)
    panels, blocks, vectors = (
        ceil_div(columns, width),
        ceil_div(depth, block),
        max(width // lanes, costs.sparse_vectors[0]),
    )
    adding = rows * panels * (density * depth * vectors * costs.sparse_vector + blocks * costs.sparse_row)
    moved = rows * depth * (1 + costs.sparse_nonzero * density) + depth * columns * shares + rows * columns * blocks
    return dense - adding - moved * costs.sparse_element - costs.sparse_call * context.threads


def _matrix(array: ProgramArray, flipped: bool, parameters: Parameters) -> Matrix:
    outer, inner = array.strides[:: -1 if flipped else 1]
    return Matrix(array.type.dtype, inner != 1, parameters.free(outer if inner == 1 else inner))


def plan_sparse(problem: Sparse, context: ScheduleContext) -> Program:
    """The results are the product, and flags. If any flag is set, a zero may have hidden a NaN."""
    (rows, depth, columns), side, (left, right) = problem.sizes, problem.side, problem.operands
    width, block, shares, streams = context.chosen(_schedule(problem, context))
    panels, blocks, groups = ceil_div(columns, width), ceil_div(depth, block), ceil_div(rows, GROUP)
    shape = left.type.shape[0], right.type.shape[1]
    product = ProgramArray(ArrayType(F32, shape), (shape[1], 1))
    segments = Address(Space.ARENA, 0, 0)

    def spec_for(number: int, shares: int, parameters: Parameters) -> tuple[SparseSpec, int]:
        per_task, free = ceil_div(groups, shares), parameters.free
        source = _matrix(problem.operands[number], bool(side), parameters)
        spec = SparseSpec(source, None, width, free(rows), free(depth), free(columns), free(block), free(per_task))
        return spec, ceil_div(groups, per_task)

    parameters = Parameters()
    spec, tasks = spec_for(side, task_count(rows * depth * context.costs.special.sparse_element, context), parameters)
    scratch = GROUP * (block + SLACK) * F32.itemsize if spec.source.is_transposed else 0
    info = KernelInfo("loop", ("compare",), plan="compress the sparse rows")
    addresses = (Address(Space.ARGUMENT, side, 0), segments)
    compress = Launch(spec, addresses, tuple(parameters.values), tasks, scratch, info)

    parameters = Parameters()
    spec, shares = spec_for(1 - side, shares, parameters)
    spec = replace(spec, result=_matrix(product, bool(side), parameters), streams=streams)
    info = KernelInfo("contraction", ("dot",), (product.type,), plan=f"sparse rows by panels of {block}x{width}")
    places = (Address(Space.ARGUMENT, 1 - side, 0), segments, Address(Space.RESULT, 0, 0), Address(Space.RESULT, 1, 0))
    scratch = (GROUP + block) * width * F32.itemsize
    multiply = Launch(spec, places, tuple(parameters.values), panels * shares, scratch, info)

    flags = ProgramArray(ArrayType(PRED, (multiply.tasks,)), (1,))
    arena = blocks * groups * (HEADER + 2 * (GROUP * block + SLACK)) * F32.itemsize
    return Program(problem.operands, frozenset(), (product, flags), (), arena, (compress, multiply))
