"""Plans a product that skips the zeros of one operand.

The product is always seen as sparse[rows, depth] @ dense[depth, columns]: where the right operand is the sparse one,
all three matrices are transposed. One launch compresses the sparse rows. In the next, each task copies a panel of
the dense columns that fits in L2, and adds up the rows of it that each compressed row names.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from dotfuse.ir.types import F32, PRED, ArrayType, DType
from dotfuse.plan.cost import ceil_div, round_up, task_count
from dotfuse.plan.parameters import Number, Parameters
from dotfuse.plan.program import Address, Array, KernelInfo, Launch, Program, Space
from dotfuse.targets.host import Machine

GROUP = 64  # sparse rows that are compressed together
HEADER = 80  # the s32s that start a segment: where each row of its group begins, and where the last one ends
SLACK = 16  # elements past the end of a list, which whole vectors may overwrite

# Rough cycles of one core.
_PER_VECTOR = 2  # to add one vector of a panel from L2
_PER_ROW = 20  # to start and finish a sparse row, whose length the CPU cannot foresee
_PER_ELEMENT = 0.8  # to compress, pack or write one element
_PER_CALL = 100_000  # to look at the data and run from Python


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


class Sparse(NamedTuple):
    """A product of two matrices that each have a stride of 1, and which of the two is sparse."""

    operands: tuple[Array, Array]
    side: int

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Rows, depth and columns."""
        (m, k), (_, n) = (operand.type.shape for operand in self.operands)
        return (n, k, m) if self.side else (m, k, n)


def _panel(problem: Sparse, machine: Machine) -> tuple[int, int]:
    """Its width and its depth. Panels that fit L1 were no quicker: they cut the sparse rows into too many pieces."""
    _, depth, columns = problem.sizes
    lanes, room = machine.target.lanes(F32), machine.caches.l2 // 2 // F32.itemsize
    width = 8 * lanes
    if width > 64 and (width * depth > room or columns < 2 * width * machine.threads):
        width //= 2
    while width >= 2 * max(columns, lanes):
        width //= 2
    return width, round_up(ceil_div(depth, ceil_div(depth * width, room)), 16)


def _shares(panels: int, groups: int, threads: int) -> int:
    """Among how many tasks the rows of one panel are split. Each of them packs the panel again."""
    return 1 if panels >= 4 * threads or panels % threads == 0 else min(ceil_div(2 * threads, panels), groups)


def saving(problem: Sparse, density: float, machine: Machine) -> float:
    """The cycles saved against a dense product, if this share of the sparse operand is not zero."""
    (rows, depth, columns), lanes = problem.sizes, machine.target.lanes(F32)
    left, right = (operand.type.dtype for operand in problem.operands)
    mac = machine.target.mac(left, right, F32)
    dense = rows * depth * columns / lanes / (mac.depth if mac else 1) / (2 if machine.target.has_fma else 1)
    width, block = _panel(problem, machine)
    panels, blocks = ceil_div(columns, width), ceil_div(depth, block)
    adding = rows * panels * (density * depth * max(width // lanes, 4) * _PER_VECTOR + blocks * _PER_ROW)
    packings = _shares(panels, ceil_div(rows, GROUP), machine.threads)
    moved = rows * depth * (1 + 4 * density) + depth * columns * packings + rows * columns * blocks
    return dense - adding - moved * _PER_ELEMENT - _PER_CALL * machine.threads


def _matrix(array: Array, flipped: bool, parameters: Parameters) -> Matrix:
    outer, inner = array.strides[:: -1 if flipped else 1]
    return Matrix(array.type.dtype, inner != 1, parameters.free(outer if inner == 1 else inner))


def plan_sparse(problem: Sparse, machine: Machine) -> Program:
    """The results are the product, and flags. If any flag is set, a zero may have hidden a NaN."""
    (rows, depth, columns), side, (left, right) = problem.sizes, problem.side, problem.operands
    width, block = _panel(problem, machine)
    panels, blocks, groups = ceil_div(columns, width), ceil_div(depth, block), ceil_div(rows, GROUP)
    shape = left.type.shape[0], right.type.shape[1]
    product = Array(ArrayType(F32, shape), (shape[1], 1))
    segments = Address(Space.ARENA, 0, 0)

    def spec_for(number: int, shares: int, parameters: Parameters) -> tuple[SparseSpec, int]:
        per_task, free = ceil_div(groups, shares), parameters.free
        source = _matrix(problem.operands[number], bool(side), parameters)
        spec = SparseSpec(source, None, width, free(rows), free(depth), free(columns), free(block), free(per_task))
        return spec, ceil_div(groups, per_task)

    parameters = Parameters()
    spec, tasks = spec_for(side, task_count(rows * depth * _PER_ELEMENT, machine.threads), parameters)
    scratch = GROUP * (block + SLACK) * F32.itemsize if spec.source.is_transposed else 0
    info = KernelInfo("loop", ("compare",), plan="compress the sparse rows")
    addresses = (Address(Space.ARGUMENT, side, 0), segments)
    compress = Launch(spec, addresses, tuple(parameters.values), tasks, scratch, info)

    parameters = Parameters()
    spec, shares = spec_for(1 - side, _shares(panels, groups, machine.threads), parameters)
    streams = blocks == 1 and shape[1] % 16 == 0 and product.type.nbytes > machine.caches.l3 // 4
    spec = replace(spec, result=_matrix(product, bool(side), parameters), streams=streams)
    info = KernelInfo("contraction", ("dot",), (product.type,), plan=f"sparse rows by panels of {block}x{width}")
    places = (Address(Space.ARGUMENT, 1 - side, 0), segments, Address(Space.RESULT, 0, 0), Address(Space.RESULT, 1, 0))
    scratch = (GROUP + block) * width * F32.itemsize
    multiply = Launch(spec, places, tuple(parameters.values), panels * shares, scratch, info)

    flags = Array(ArrayType(PRED, (multiply.tasks,)), (1,))
    arena = blocks * groups * (HEADER + 2 * (GROUP * block + SLACK)) * F32.itemsize
    return Program(problem.operands, frozenset(), (product, flags), (), arena, (compress, multiply))
