"""The kernel that timed programs run between their own."""

from dotfuse.codegen.entry import Entry
from dotfuse.codegen.llvm.builder import Module
from dotfuse.ir.types import S64
from dotfuse.program.parameters import Slot
from dotfuse.runtime.native.words import atomically, nanoseconds


def write_clock(module: Module) -> None:
    """Add the time, multiplied by the parameter, to the timer."""
    entry = Entry(module)
    atomically("add", entry.address(0, S64), nanoseconds(entry.b) * entry.number(Slot(0)))
