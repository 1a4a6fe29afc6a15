"""Kernels that work along one dim see the other dims as a list of rows, which tasks share out."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dotfuse.ir.graph import Node
from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.sizes import per_call, typical
from dotfuse.program.parameters import Number, Parameters
from dotfuse.program.steps import KernelInfo, Launch, PlacedArray
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import task_count


class RowDim(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each array


class Rows(NamedTuple):
    total: Number
    per_task: Number
    inner_sizes: tuple[Number, ...]  # of every dim but the outermost, which `total` implies
    strides: tuple[tuple[Number, ...], ...]  # for each dim, of each array


def other_dims(arrays: Sequence[PlacedArray], axis: int) -> list[RowDim]:
    """Every dim but `axis`, in the last array's memory order, and merged wherever all the arrays allow it."""
    dims = [
        RowDim(size, tuple(array.strides[dim] for array in arrays))
        for dim, size in enumerate(arrays[0].type.shape)
        if dim != axis and size > 1
    ]
    merged: list[RowDim] = []
    for dim in sorted(dims, key=lambda dim: -abs(typical(dim.strides[-1]))):
        joins = merged and merged[-1].strides == tuple(dim.size * stride for stride in dim.strides)
        merged.append(RowDim(merged.pop().size * dim.size, dim.strides) if joins else dim)
    return merged


def share_rows(
    dims: Sequence[RowDim], row_cycles: int, context: ScheduleContext, parameters: Parameters, group: int = 1
) -> tuple[Rows, int]:
    """The rows and the number of tasks. Every task but the last has a multiple of `group` rows."""
    count = math.prod(dim.size for dim in dims)
    (per_task,) = per_call(_rows_per_task, (count, row_cycles), group, context)
    rows = Rows(
        parameters.free(count),
        parameters.free(per_task),
        tuple(parameters.free(dim.size) for dim in dims[1:]),
        tuple(tuple(map(parameters.stride, dim.strides)) for dim in dims),
    )
    return rows, ceil_div(count, per_task)


def _rows_per_task(sizes: tuple[int, ...], group: int, context: ScheduleContext) -> tuple[int]:
    count, row_cycles = sizes
    return (round_up(ceil_div(count, task_count(count * row_cycles, context)), group),)


def describe(kind: str, node: Node, operands: Sequence[PlacedArray], plan: str) -> KernelInfo:
    sources = (node.source,) if node.source else ()
    moved = sum(operand.type.nbytes for operand in operands)
    return KernelInfo(kind, (node.origin,), node.types, sources, plan=plan, bytes=moved)


def launch(
    spec: Hashable, operands: Sequence[PlacedArray], parameters: Parameters, tasks: int, scratch: int, info: KernelInfo
) -> Launch:
    return Launch(spec, tuple(x.address for x in operands), tuple(parameters.values), tasks, scratch, info)
