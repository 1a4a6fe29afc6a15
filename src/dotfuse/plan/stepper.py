"""From planned items to the steps of a program, with addresses."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from dotfuse.ir.layout import ceil_div
from dotfuse.nests.buffers import Buffer, Stored
from dotfuse.nests.items import Blocked, Control, Item, Mirror, Whole
from dotfuse.nests.nest import COLUMN, FREE, ROW, SUMMED, Access, Nest, Product
from dotfuse.plan.memory import allocate
from dotfuse.program.steps import Address, Branch, Callback, Chain, KernelInfo, Launch, Loop, PlacedArray, Space, Step
from dotfuse.schedule.body import Kernel
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.loops.kernel import plan_loop
from dotfuse.schedule.products.kernel import plan_contraction
from dotfuse.schedule.products.mirror import plan_mirror


class Stepper:
    def __init__(self, items: Sequence[Item], context: ScheduleContext) -> None:
        self.context = context
        self.offsets, self.arena_bytes = allocate(items, Space.ARENA)
        self.constants: list[np.ndarray] = []
        self._numbers: dict[Buffer, int] = {}
        self._kernels: dict[Hashable, Kernel] = {}
        self.steps = self._steps(items)

    def _steps(self, items: Sequence[Item]) -> tuple[Step, ...]:
        return tuple(map(self._step, items))

    def _step(self, item: Item) -> Step:
        if isinstance(item, Nest):
            return self._launch(item, self._kernel(item, self.context), self._info(item))
        if isinstance(item, Blocked):
            return self._chain(item)
        if isinstance(item, Mirror):
            return self._launch(item.nest, plan_mirror(item.nest, self.context), self._info(item.nest))
        if isinstance(item, Control):
            selector, parts = self._operand(item.selector).address, tuple(map(self._steps, item.parts))
            return Loop(parts[0], selector, parts[1]) if item.is_loop else Branch(selector, parts)
        return self._whole(item)

    def _kernel(self, nest: Nest, context: ScheduleContext) -> Kernel:
        key = nest.structure({}), context.threads
        if (kernel := self._kernels.get(key)) is None:
            kernel = self._kernels[key] = (plan_contraction if nest.tiling else plan_loop)(nest, context)
        return kernel

    def _address(self, buffer: Buffer, offset: int, steps: tuple[int, ...] = ()) -> Address:
        owner = buffer.owner
        if owner.array is not None:
            if owner not in self._numbers:
                self._numbers[owner] = len(self.constants)
                self.constants.append(owner.array)
            return Address(Space.CONSTANT, self._numbers[owner], offset, steps)
        steps = () if owner.space is Space.BLOCK else steps
        return Address(owner.space, owner.number, self.offsets.get(owner, 0) + owner.lead + offset, steps)

    def _operand(self, array: Stored) -> PlacedArray:
        address = self._address(array.buffer, array.layout.offset * array.dtype.itemsize)
        return PlacedArray(address, array.type, array.layout.strides)

    def _launch(self, nest: Nest, kernel: Kernel, info: KernelInfo, steps: Sequence[tuple[int, ...]] = ()) -> Launch:
        addresses = []
        for number, (buffer, dtype, offset, _) in enumerate(nest.accesses):
            if buffer:
                addresses.append(self._address(buffer, offset * dtype.itemsize, steps[number] if steps else ()))
            elif number in nest.moving:
                moves = tuple(step // dtype.itemsize for step in steps[number])
                addresses += [Address(Space.ARENA, 0, 0, moves), Address(Space.ARENA, 0, 0)]
        info = replace(info, plan=kernel.summary)
        return Launch(kernel.spec, tuple(addresses), kernel.parameters, kernel.tasks, kernel.scratch_bytes, info)

    def _info(self, nest: Nest) -> KernelInfo:
        points = math.prod(nest.sizes)
        flops = points * (sum(bool(term.args) for term in nest.terms) + bool(nest.reduction))
        if isinstance(nest.reduction, Product):
            flops = points if nest.reduction.symmetric else 2 * points
        batch, m, n, k = (nest.extent(role) for role in (FREE, ROW, COLUMN, SUMMED))
        problem = (
            f"{batch}x{m}x{k}:{batch}x{k}x{n}"
            if nest.tiling
            else "x".join(map(str, [size for size in nest.sizes if size != 1] or [1]))
        )
        return replace(
            nest.info,
            problem=problem,
            flops=flops,
            bytes=sum(map(nest.footprint, nest.accesses)),
            reads=tuple(map(id, nest.reads)),
            writes=tuple(map(id, nest.writes)),
        )

    def _chain(self, chain: Blocked) -> Chain:
        offsets, block_bytes = allocate(chain.nests, Space.BLOCK)
        self.offsets |= offsets
        rank, alone = len(chain.sizes), self.context._replace(threads=1)
        grid = (*chain.sizes[:-1], ceil_div(chain.sizes[-1], chain.block))
        launches: dict[int, list[Launch]] = {chain.block: [], chain.sizes[-1] - (grid[-1] - 1) * chain.block: []}
        for nest in chain.nests:
            steps = [_grid_steps(access, nest.sizes[:rank]) for access in nest.accesses]
            moving = (number for number, access in enumerate(nest.accesses) if not access.buffer and any(steps[number]))
            nest = replace(nest, moving=frozenset(moving))
            info = self._info(replace(nest, sizes=chain.sizes + nest.sizes[rank:]))
            # The block's axis goes back to its place among those of its role.
            order = sorted(
                range(rank - 1, len(nest.sizes)), key=lambda a: (FREE + ROW + COLUMN + SUMMED).index(nest.roles[a])
            )
            for block, found in launches.items():
                part = nest.with_axes([nest.axis(a)._replace(size=block) if a < rank else nest.axis(a) for a in order])
                found.append(self._launch(part, self._kernel(part, alone), info, steps))
        full, *short = map(tuple, launches.values())
        return Chain(grid, full, short[0] if short else full, block_bytes)

    def _whole(self, item: Whole) -> Step:
        node = item.node
        inputs, outputs = (tuple(map(self._operand, arrays)) for arrays in (item.inputs, item.outputs))
        reads, writes = tuple(map(id, item.reads)), tuple(map(id, item.writes))
        if node.op == "callback":
            sources, plan = (node.source,) if node.source else (), f"calls {node.attrs['name']} in Python"
            info = KernelInfo("callback", (node.origin,), node.types, sources, "it is not compiled", plan)
            return Callback(node.attrs["function"], inputs, outputs, replace(info, reads=reads, writes=writes))
        from dotfuse.schedule.special import (
            scan,  # few programs need them, and the rest start sooner
            sort,  # few programs need them, and the rest start sooner
        )

        launch = (scan.plan_scan if node.op == "scan" else sort.plan_sort)(node, inputs, outputs, self.context)
        return replace(launch, info=replace(launch.info, reads=reads, writes=writes))


def _grid_steps(access: Access, block: Sequence[int]) -> tuple[int, ...]:
    return tuple(stride * size * access.dtype.itemsize for stride, size in zip(access.strides, block, strict=False))
