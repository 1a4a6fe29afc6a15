"""Kernels that only multiply and add, or only read. Each repeats as often as its first parameter says."""

from dotfuse.codegen.entry import Entry
from dotfuse.codegen.kernels.tile import multiply_add
from dotfuse.codegen.llvm.builder import Module
from dotfuse.ir.types import S64, DType
from dotfuse.program.parameters import Slot
from dotfuse.targets.families import Mac, Target

STREAMS = 8  # vectors read in each step


def sums_in_flight(target: Target) -> int:
    return target.registers - 4


def write_arithmetic(module: Module, dtype: DType, mac: Mac | None) -> None:
    """Each sum is also one of its own factors, so that no product can leave the loop."""
    entry = Entry(module)
    b, lanes, source = entry.b, module.target.lanes(dtype), entry.address(0, dtype)
    factor = b.load(source, lanes)
    sums = [b.variable(b.load(source + number * lanes, lanes)) for number in range(sums_in_flight(module.target))]
    with b.loop(0, entry.number(Slot(0))):
        for total in sums:
            current = total.get()
            total.set(multiply_add(b, mac, factor, current, current))
    for number, total in enumerate(sums):
        b.store(entry.scratch.to(dtype) + number * lanes, total.get())


def write_reading(module: Module) -> None:
    """Each task reads its own run of words, whose length is the second parameter."""
    entry = Entry(module)
    b, lanes, words = entry.b, module.target.lanes(S64), entry.number(Slot(1))
    source = entry.address(0, S64) + entry.task * words
    sums = [b.variable(b.constant(0, S64, lanes)) for _ in range(STREAMS)]
    with b.loop(0, entry.number(Slot(0))), b.loop(0, words, STREAMS * lanes) as start:
        for number, total in enumerate(sums):
            total.set(total.get() + b.load(source + start + number * lanes, lanes))
    for number, total in enumerate(sums):
        b.store(entry.scratch.to(S64) + number * lanes, total.get())
