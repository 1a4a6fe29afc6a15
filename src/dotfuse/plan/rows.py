"""Kernels that work along one dim see the other dims as a list of rows, which tasks share out."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dotfuse.ir.graph import Node
from dotfuse.plan.parameters import Number, Parameters
from dotfuse.plan.program import KernelInfo, Launch, Operand
from dotfuse.targets.host import Machine

_LEAST_TASK_CYCLES = 40_000
_TASKS_PER_THREAD = 4


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each array


class Rows(NamedTuple):
    count: Number
    per_task: Number
    inner_sizes: tuple[Number, ...]  # of every dim but the outermost, which `count` implies
    strides: tuple[tuple[Number, ...], ...]  # for each dim, of each array


def other_dims(arrays: Sequence[Operand], axis: int) -> list[Dim]:
    """Every dim but `axis`, in the last array's memory order, and merged wherever all the arrays allow it."""
    dims = [
        Dim(size, tuple(array.strides[dim] for array in arrays))
        for dim, size in enumerate(arrays[0].type.shape)
        if dim != axis and size > 1
    ]
    merged: list[Dim] = []
    for dim in sorted(dims, key=lambda dim: -abs(dim.strides[-1])):
        joins = merged and merged[-1].strides == tuple(dim.size * stride for stride in dim.strides)
        merged.append(Dim(merged.pop().size * dim.size, dim.strides) if joins else dim)
    return merged


def share_rows(
    dims: Sequence[Dim], row_cycles: int, machine: Machine, parameters: Parameters, group: int = 1
) -> tuple[Rows, int]:
    """The rows and the number of tasks. Every task but the last has a multiple of `group` rows."""
    count = math.prod(dim.size for dim in dims)
    wanted = min(count * row_cycles // _LEAST_TASK_CYCLES, _TASKS_PER_THREAD * machine.threads)
    per_task = group * -(-count // (group * max(wanted if machine.threads > 1 else 1, 1)))
    rows = Rows(
        parameters.free(count),
        parameters.free(per_task),
        tuple(parameters.free(dim.size) for dim in dims[1:]),
        tuple(tuple(map(parameters.stride, dim.strides)) for dim in dims),
    )
    return rows, -(-count // per_task)


def describe(kind: str, node: Node, operands: Sequence[Operand], plan: str) -> KernelInfo:
    sources = (node.source,) if node.source else ()
    moved = sum(operand.type.nbytes for operand in operands)
    return KernelInfo(kind, (node.origin,), node.types, sources, plan=plan, bytes=moved)


def launch(
    spec: Hashable, operands: Sequence[Operand], parameters: Parameters, tasks: int, scratch: int, info: KernelInfo
) -> Launch:
    return Launch(spec, tuple(x.address for x in operands), tuple(parameters.values), tasks, scratch, info)
