"""A planned program is data: a tree of steps over addresses, which the runtime walks.

Every kernel is the native function `void kernel(ptr addresses, ptr parameters, i64 task, ptr scratch)`.
`addresses` holds pointers, `parameters` holds i64s, and `scratch` is 64-byte aligned memory that the task has to
itself. A launch calls it once for each task, in any order and on any threads.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from dotfuse.errors import Source
from dotfuse.ir.layout import Strides
from dotfuse.ir.types import ArrayType, DType


class Space(Enum):
    ARGUMENT = 0  # offsets count from the array's first element, and may be negative
    RESULT = 1
    CONSTANT = 2
    ARENA = 3  # temporaries of one call, 64-byte aligned
    BLOCK = 4  # temporaries of one block of a chain, 64-byte aligned and private to the thread that runs it


class Address(NamedTuple):
    space: Space
    number: int  # which argument, result or constant; otherwise 0
    offset: int  # in bytes
    steps: tuple[int, ...] = ()  # inside a chain: the bytes to add for each step along each dim of its grid


class PlacedArray(NamedTuple):
    """A whole array at an address, with strides in elements."""

    address: Address
    type: ArrayType
    strides: Strides


@dataclass(frozen=True)
class KernelInfo:
    """What users are told about a kernel."""

    kind: str  # "contraction", "loop", "sort", "callback", ...
    ops: tuple[str, ...] = ()  # the HLO opcodes fused into it, in order
    results: tuple[ArrayType, ...] = ()
    sources: tuple[Source, ...] = ()
    reason: str = ""  # why its result is stored and not fused into its users
    plan: str = ""  # tiles, blocks and packing
    problem: str = ""  # its sizes in benchdnn's syntax
    flops: int = 0  # for one run of the whole kernel, over every block of a chain
    bytes: int = 0  # distinct bytes read and written, likewise
    factors: DType | None = None  # the type that a product multiplies in
    reads: tuple[int, ...] = ()  # numbers that tell apart the arrays that pass between kernels
    writes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Launch:
    spec: Hashable  # all that the code depends on, with a repr that is the same in every process
    addresses: tuple[Address, ...]
    parameters: tuple[int, ...]
    tasks: int  # with 1, the calling thread runs it and wakes nobody
    scratch_bytes: int
    info: KernelInfo


@dataclass(frozen=True)
class Chain:
    """One task for each point of `grid`, in row-major order, which runs every task of each launch in turn."""

    grid: tuple[int, ...]
    launches: tuple[Launch, ...]
    last_launches: tuple[Launch, ...]  # run in their place at the last index of the last dim, where a block is short
    block_bytes: int


@dataclass(frozen=True)
class Loop:
    """Run `condition`, stop if the byte at `flag` is zero, run `body`, and repeat."""

    condition: tuple["Step", ...]
    flag: Address
    body: tuple["Step", ...]


@dataclass(frozen=True)
class Branch:
    """Run the branch that the s32 at `index` names, or the last one if it is out of range."""

    index: Address
    branches: tuple[tuple["Step", ...], ...]


@dataclass(frozen=True)
class Callback:
    """Call `function` on read-only views of `inputs`, and copy what it returns to `outputs`."""

    function: Callable[..., Sequence[np.ndarray]]
    inputs: tuple[PlacedArray, ...]
    outputs: tuple[PlacedArray, ...]
    info: KernelInfo


Step = Launch | Chain | Loop | Branch | Callback


class ProgramArray(NamedTuple):
    type: ArrayType
    strides: Strides


@dataclass(frozen=True)
class Program:
    arguments: tuple[ProgramArray, ...]
    written: frozenset[int]  # the arguments that it writes to, which must not overlap any other argument
    results: tuple[ProgramArray, ...]  # allocated for each call, dense and 64-byte aligned
    constants: tuple[np.ndarray, ...]
    arena_bytes: int
    steps: tuple[Step, ...]


def leaves(steps: Sequence[Step], *, short_blocks: bool = False) -> Iterator[Launch | Callback]:
    """The launches and callbacks in run order, once each."""
    for step in steps:
        if isinstance(step, Chain):
            yield from step.launches + (step.last_launches if short_blocks else ())
        elif isinstance(step, Loop):
            yield from leaves(step.condition + step.body, short_blocks=short_blocks)
        elif isinstance(step, Branch):
            yield from leaves(sum(step.branches, ()), short_blocks=short_blocks)
        else:
            yield step
