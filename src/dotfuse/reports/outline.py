"""A program as a tree of kernels and groups."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from dotfuse.compiler import Compiled
from dotfuse.program.steps import Branch, Callback, Chain, KernelInfo, Launch, Loop, Step


class ShownKernel(NamedTuple):
    number: int  # from 1, in run order
    info: KernelInfo
    threading: str
    repeats: bool  # whether it is within a loop or a branch

    @property
    def title(self) -> str:
        return f"kernel {self.number}: {self.info.kind} -> {', '.join(map(str, self.info.results))}".removesuffix(
            " -> "
        )


class Group(NamedTuple):
    title: str
    parts: "list[ShownKernel | Group]"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def scaled(amount: float, unit: str, prefixes: Sequence[str] = ("", "k", "M", "G", "T", "P")) -> str:
    step = min(max(int(math.log10(max(float(f"{amount:.3g}"), 1)) // 3), 0), len(prefixes) - 1)
    value = amount / 1000**step
    return f"{value:.{0 if value >= 100 or value == int(value) else 1 if value >= 10 else 2}f} {prefixes[step]}{unit}"


def duration(seconds: float) -> str:
    return scaled(seconds * 1e9, "s", ("n", "u", "m", ""))


def outline(compiled: Compiled) -> list[ShownKernel | Group]:
    numbers = count(1)

    def spread(tasks: int, noun: str) -> str:
        return f"{counted(tasks, noun)} on {counted(max(min(tasks, compiled.machine.threads), 1), 'thread')}"

    def launched(launch: Launch, repeats: bool, threading: str) -> ShownKernel:
        scratch = f", {scaled(launch.scratch_bytes, 'B')} of scratch a thread" if launch.scratch_bytes else ""
        return ShownKernel(next(numbers), launch.info, threading + scratch, repeats)

    def group(title: str, steps: Sequence[Step]) -> Group:
        return Group(title, [part(step, True) for step in steps])

    def part(step: Step, repeats: bool) -> ShownKernel | Group:
        match step:
            case Launch():
                return launched(step, repeats, spread(step.tasks, "task"))
            case Callback():
                return ShownKernel(next(numbers), step.info, "in Python, on the calling thread", repeats)
            case Chain():
                blocks, held = spread(math.prod(step.grid), "block"), scaled(step.block_bytes, "B")
                kernels = [launched(each, repeats, f"{counted(each.tasks, 'task')} a block") for each in step.launches]
                return Group(f"chain: {blocks}, passing on {held} a block in cache", [*kernels])
            case Loop():
                return Group("while", [group("condition", step.condition), group("body", step.body)])
            case Branch():
                return Group("conditional", [group(f"branch {i}", steps) for i, steps in enumerate(step.branches)])

    return [part(step, False) for step in compiled.routine.program.steps]


def within(parts: Sequence[ShownKernel | Group]) -> Iterator[ShownKernel]:
    for part in parts:
        yield from [part] if isinstance(part, ShownKernel) else within(part.parts)


def kernels_of(compiled: Compiled) -> list[ShownKernel]:
    return list(within(outline(compiled)))


def headline(compiled: Compiled) -> str:
    kinds = Counter(kernel.info.kind for kernel in kernels_of(compiled))
    tally = f" ({', '.join(f'{number} {kind}' for kind, number in kinds.items())})" if kinds else ""
    machine = f"{compiled.machine.target.name}, {counted(compiled.machine.threads, 'thread')}"
    return f"{compiled.graph.name}: {counted(kinds.total(), 'kernel')}{tally} for {machine}"
