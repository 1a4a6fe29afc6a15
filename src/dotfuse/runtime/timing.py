"""Timed copies of programs, for profiles and logs. The runner itself knows nothing of time.

A clock kernel runs before and after each step, and adds to a timer at the end of the arena.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dotfuse.ir.types import S64, ArrayType
from dotfuse.program.steps import (
    Address,
    Branch,
    Callback,
    Chain,
    KernelInfo,
    Launch,
    Loop,
    PlacedArray,
    Program,
    Space,
    Step,
    leaves,
)
from dotfuse.runtime.abi.records import WORD
from dotfuse.runtime.encoding import aligned
from dotfuse.runtime.loading.loader import NativeSpec
from dotfuse.runtime.log import log
from dotfuse.targets.families import Target

_CLOCK = NativeSpec("clock", "write_clock")
_INFO = KernelInfo("clock")

Leaf = Launch | Callback
Report = Callable[[list[Leaf], list[float]], None]


def profiled(program: Program, receive: Callable[[list[float]], None]) -> Program:
    """A program that ends by passing on the seconds spent in each leaf."""
    return _Timed(program, None).program(lambda _, seconds: receive(seconds))


def logged(program: Program, target: Target, label: Callable[[], str | None]) -> Program:
    """A program that logs each kernel as it ends, or the whole call if there is a label by then."""

    def log_kernels(kernels: list[Leaf], seconds: list[float]) -> None:
        for kernel, spent in zip(kernels, seconds, strict=True):
            if label() is None:
                log("exec", _fields(kernel.info, target), spent)

    def log_call(_: list[Leaf], seconds: list[float]) -> None:
        if (fields := label()) is not None:
            log("exec", fields, sum(seconds))

    return _Timed(program, log_kernels).program(log_call)


def _fields(info: KernelInfo, target: Target) -> str:
    tensors = " ".join(f"dst:{str(result).partition('[')[0]}::blocked:::f0" for result in info.results)
    return f"{info.kind},jit:{target.name},undef,{tensors},,ops:{'+'.join(info.ops)},{info.problem}"


class _Timed:
    """Each launch, callback and chain is a group of timers: one for the wall clock, then one for each link."""

    def __init__(self, source: Program, after_each: Report | None) -> None:
        self.source, self.after_each = source, after_each
        self.start = aligned(source.arena_bytes)
        self.groups: list[tuple[slice, list[Leaf]]] = []
        self.timers = 0

    def program(self, at_end: Report) -> Program:
        steps, groups = self.steps(self.source.steps), self.groups

        def finish(timers: np.ndarray) -> list[np.ndarray]:
            totals = timers[:, 0] + timers[:, 1]
            at_end(list(leaves(self.source.steps)), [time for part, _ in groups for time in _shares(totals[part])])
            return []

        every = self.operand(slice(0, self.timers))
        steps = (
            Callback(lambda: [np.zeros((), S64)], (), (every,), _INFO),
            *steps,
            Callback(finish, (every,), (), _INFO),
        )
        return replace(self.source, steps=steps, arena_bytes=self.start + 2 * WORD * self.timers)

    def operand(self, part: slice) -> PlacedArray:
        """Each timer has two words: the time that is not yet reported, and the time that is."""
        return PlacedArray(self.address(part.start), ArrayType(S64, (part.stop - part.start, 2)), (2, 1))

    def address(self, timer: int) -> Address:
        return Address(Space.ARENA, 0, self.start + 2 * WORD * timer)

    def between_clocks(self, step: Step, timer: int) -> tuple[Launch, Step, Launch]:
        start, stop = (Launch(_CLOCK, (self.address(timer),), (sign,), 1, 0, _INFO) for sign in (-1, 1))
        return start, step, stop

    def steps(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        return tuple([timed for step in steps for timed in self.step(step)])

    def step(self, step: Step) -> Sequence[Step]:
        if isinstance(step, Loop):
            return [Loop(self.steps(step.condition), step.flag, self.steps(step.body))]
        if isinstance(step, Branch):
            return [Branch(step.index, tuple(map(self.steps, step.branches)))]
        kernels, wall = list(leaves([step])), self.timers
        self.timers += 1 + isinstance(step, Chain) * len(kernels)
        part = slice(wall, self.timers)
        if kernels:
            self.groups.append((part, kernels))
        if isinstance(step, Chain):
            step = replace(
                step, launches=self.links(step.launches, part), last_launches=self.links(step.last_launches, part)
            )
        return [*self.between_clocks(step, wall), *self.report(part, kernels)]

    def links(self, launches: Sequence[Launch], part: slice) -> tuple[Launch, ...]:
        found: list[Launch] = []
        for number, launch in enumerate(launches, part.start + 1):
            start, _, stop = self.between_clocks(launch, min(number, part.stop - 1))
            found += (start, launch, stop)
        return tuple(found)

    def report(self, part: slice, kernels: list[Leaf]) -> list[Callback]:
        after_each = self.after_each
        if after_each is None or not kernels:
            return []

        def run(timers: np.ndarray) -> list[np.ndarray]:
            after_each(kernels, _shares(timers[:, 0]))
            return [timers.sum(axis=1, keepdims=True) * [0, 1]]

        return [Callback(run, (self.operand(part),), (self.operand(part),), _INFO)]


def _shares(nanoseconds: np.ndarray) -> list[float]:
    """A chain's links run on many threads, so its wall time is shared out in proportion to their time."""
    wall, *links = nanoseconds.tolist()
    total = max(sum(links), 1)
    return [1e-9 * wall * link / total for link in links] or [1e-9 * wall]
