"""Turns a program into the flat list of steps that the native runner walks."""

import ctypes
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dotfuse.ir.sizes import largest, per_call, varies
from dotfuse.program.steps import (
    Address,
    Branch,
    Callback,
    Chain,
    Launch,
    Loop,
    PlacedArray,
    Program,
    Space,
    Step,
    leaves,
)
from dotfuse.runtime.abi import records
from dotfuse.runtime.abi.records import (
    FIRST_ARGUMENT_SLOT,
    WORD,
    ChainRecord,
    ControlStep,
    LaunchStep,
    Link,
    ProgramRecord,
)
from dotfuse.runtime.abi.state import openmp_pool, own_pool
from dotfuse.runtime.arrays import address_of
from dotfuse.runtime.core import CORE, SPREAD
from dotfuse.runtime.loading.linker import Code
from dotfuse.runtime.loading.loader import NativeSpec, load_kernels
from dotfuse.targets.families import Target

_CHAIN = NativeSpec("chain", "write_chain")
_TARGET_FIELD = ControlStep._fields.index("target_at")
_POOL_OFFSET = WORD * ProgramRecord._fields.index("pool")

# Releasing the GIL is cheap, but getting it back from a busy thread takes milliseconds.
_BRIEF_NANOSECONDS = 2000


class Encoded(NamedTuple):
    program: Program
    words: bytes
    slots: int
    first_object_slot: int
    kept: list[Any]  # the code and the callbacks that the words point to

    def on_openmp(self) -> "Encoded":
        """The same steps, with their tasks given to the OpenMP pool."""
        word = records.packed([ctypes.addressof(openmp_pool)])
        return self._replace(words=self.words[:_POOL_OFFSET] + word + self.words[_POOL_OFFSET + WORD :])


def encode(program: Program, target: Target, pack: Callable[[list[int]], bytes] = records.packed) -> Encoded:
    """Load the program's kernels, and write its steps."""
    return _Encoder(program, target).encoded(pack)


def aligned(size: int, to: int = 64) -> int:
    return size + -size % to


def nanoseconds(steps: Sequence[Step]) -> int:
    """About the least time that one core could take."""
    return sum([2000 + leaf.info.flops + 2 * leaf.info.bytes for leaf in leaves(steps)]) // 200


def _is_brief(sizes: tuple[int, ...]) -> tuple[bool]:
    tasks, time, size = sizes
    return (tasks <= 1 and max(time, size // 100) < _BRIEF_NANOSECONDS,)


def _inner_steps(steps: Sequence[Step]) -> list[Step]:
    """The steps, and those in their loops and branches."""
    found = list(steps)
    for step in found:
        if isinstance(step, Loop):
            found += step.condition + step.body
        elif isinstance(step, Branch):
            found += [inner for branch in step.branches for inner in branch]
    return found


def _tasks(step: Step) -> int:
    return step.tasks if isinstance(step, Launch) else math.prod(step.grid) if isinstance(step, Chain) else 1


class _Encoder:
    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.all_steps = program, _inner_steps(program.steps)
        self.most_tasks = largest(map(_tasks, self.all_steps), 1)
        self.is_threaded = varies(self.most_tasks) or self.most_tasks > 1
        launches = [leaf for leaf in leaves(program.steps, short_blocks=True) if isinstance(leaf, Launch)]
        specs: list[Hashable] = [CORE, *[SPREAD] * self.is_threaded, *[launch.spec for launch in launches]]
        specs += [_CHAIN] * any(isinstance(step, Chain) for step in self.all_steps)
        self.code: Mapping[Hashable, Code] = load_kernels(specs, target)
        self.kept: list[Any] = list(self.code.values())
        self.constants = [address_of(constant) for constant in program.constants]
        self.first_result_slot = FIRST_ARGUMENT_SLOT + len(program.arguments)
        self.words: list[int] = [0] * len(ProgramRecord._fields)
        self.scratch_sizes: list[int] = []
        self.most_addresses = 0

    def encoded(self, pack: Callable[[list[int]], bytes]) -> Encoded:
        program, words, results = self.program, self.words, len(self.program.results)
        for kind, strides in program.results:
            words += records.ResultRecord(id(kind.dtype), kind.nbytes, len(kind.shape))
            words += kind.shape
            words += [stride * kind.dtype.itemsize for stride in strides]
        steps_at = len(words)
        self.steps(program.steps)
        words += ControlStep(records.END)
        body = ProgramRecord(
            results=results,
            first_result_slot=self.first_result_slot,
            first_object_slot=self.first_result_slot + results,
            first_launch_slot=self.first_result_slot + 2 * results,
            steps_at=steps_at,
            arena_bytes=min(program.arena_bytes, 2**60),
            thread_bytes=aligned(largest(self.scratch_sizes), 128),
            most_tasks=self.most_tasks,
            keeps_gil=self.is_brief(),
            spread=self.code[SPREAD].address if self.is_threaded else 0,
            pool=ctypes.addressof(own_pool),
        )
        words[: len(body)] = body
        slots = body.first_launch_slot + self.most_addresses
        return Encoded(program, pack(words), slots, body.first_object_slot, self.kept)

    def is_brief(self) -> int:
        if any(isinstance(step, Loop) for step in self.all_steps):
            return False
        size = sum([array.type.nbytes for array in self.program.arguments + self.program.results])
        return per_call(_is_brief, (self.most_tasks, nanoseconds(self.program.steps), size + self.program.arena_bytes))[
            0
        ]

    def place(self, address: Address) -> tuple[int, int]:
        """A slot and an offset."""
        space, number, offset, _ = address
        if space is Space.ARGUMENT:
            return FIRST_ARGUMENT_SLOT + number, offset
        if space is Space.ARENA:
            return records.ARENA_SLOT, offset
        if space is Space.RESULT:
            return self.first_result_slot + number, offset
        return records.ZERO_SLOT, offset + (self.constants[number] if space is Space.CONSTANT else 0)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            _WRITERS[type(step)](self, step)

    def launch(self, step: Launch) -> None:
        self.kernel_call(step.spec, step.tasks, step.addresses, step.parameters, step.scratch_bytes)

    def kernel_call(
        self, spec: Hashable, tasks: int, addresses: Sequence[Address], parameters: Sequence[int], scratch_bytes: int
    ) -> None:
        if not tasks:
            return
        size = len(LaunchStep._fields) + 2 * len(addresses) + len(parameters)
        self.words += (records.LAUNCH, self.code[spec].address, tasks, len(addresses), size)
        for address in addresses:
            self.words += self.place(address)
        self.words += parameters
        self.scratch_sizes.append(scratch_bytes)
        self.most_addresses = max(self.most_addresses, len(addresses))

    def chain(self, step: Chain) -> None:
        """A chain is one launch, of a kernel that works out each link's addresses and calls it."""
        rank, every = len(step.grid), step.launches + step.last_launches
        links = [self.link(launch, rank) for launch in every]
        before_last = len(step.launches)
        block_offset = aligned(WORD * (rank + 1 + max([len(launch.addresses) for launch in every], default=0)))
        head = ChainRecord(
            rank=rank,
            links=before_last,
            last_links=len(step.last_launches),
            last_links_at=len(ChainRecord._fields) + rank + sum(map(len, links[:before_last])),
            last_addresses=sum([len(launch.addresses) for launch in step.launches]),
            block_offset=block_offset,
            scratch_offset=block_offset + aligned(step.block_bytes),
        )
        parameters = [*head, *reversed(step.grid), *[word for link in links for word in link]]
        addresses = [address for launch in every for address in launch.addresses]
        scratch_bytes = head.scratch_offset + largest(launch.scratch_bytes for launch in every)
        self.kernel_call(_CHAIN, _tasks(step), addresses, parameters, scratch_bytes)

    def link(self, launch: Launch, rank: int) -> list[int]:
        count = len(launch.addresses)
        size = len(Link._fields) + count * (rank + 1) + len(launch.parameters)
        words = list(Link(self.code[launch.spec].address, launch.tasks, count, size))
        for address in launch.addresses:
            words += [0] * (rank - len(address.steps))
            words += (*reversed(address.steps), address.space is Space.BLOCK)
        return [*words, *launch.parameters]

    def control(self, step: ControlStep) -> int:
        self.words += step
        return len(self.words) - len(step)

    def aim(self, jump: int, target: int) -> None:
        self.words[jump + _TARGET_FIELD] = target - jump

    def loop(self, step: Loop) -> None:
        start = len(self.words)
        self.steps(step.condition)
        leave = self.control(ControlStep(records.EXIT_LOOP, *self.place(step.flag)))
        self.steps(step.body)
        self.aim(self.control(ControlStep(records.JUMP, operand=min(10 + nanoseconds([step]), 2**40))), start)
        self.aim(leave, len(self.words))

    def branch(self, step: Branch) -> None:
        self.control(ControlStep(records.BRANCH, *self.place(step.index), operand=len(step.branches)))
        entries, exits = [self.control(ControlStep(records.JUMP)) for _ in step.branches], []
        for entry, steps in zip(entries, step.branches, strict=True):
            self.aim(entry, len(self.words))
            self.steps(steps)
            exits.append(self.control(ControlStep(records.JUMP)))
        for jump in exits:
            self.aim(jump, len(self.words))

    def callback(self, step: Callback) -> None:
        inputs, outputs = ([(self.place(one.address), one) for one in side] for side in (step.inputs, step.outputs))

        def run(table: int) -> None:
            # The function gets copies, since it may keep them after this call's memory has gone to another.
            arguments = [_view(table, *input).copy(order="K") for input in inputs]
            for argument in arguments:
                argument.flags.writeable = False
            for output, value in zip(outputs, step.function(*arguments), strict=True):
                _view(table, *output)[...] = value

        self.kept.append(run)
        self.control(ControlStep(records.CALLBACK, operand=id(run)))


_WRITERS: dict[type, Callable[[_Encoder, Any], None]] = {
    Launch: _Encoder.launch,
    Chain: _Encoder.chain,
    Loop: _Encoder.loop,
    Branch: _Encoder.branch,
    Callback: _Encoder.callback,
}


class _Memory:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def _view(table: int, place: tuple[int, int], operand: PlacedArray) -> np.ndarray:
    dtype, shape = operand.type
    if 0 in shape:
        return np.empty(shape, dtype)
    address = ctypes.c_int64.from_address(table + WORD * place[0]).value + place[1]
    strides = tuple([stride * dtype.itemsize for stride in operand.strides])
    interface = {"version": 3, "data": (address, False), "typestr": f"V{dtype.itemsize}", "shape": shape}
    return np.asarray(_Memory({**interface, "strides": strides})).view(dtype)
