"""Sizes and strides that a kernel reads at run time, so that one piece of code serves many shapes."""

from typing import NamedTuple

from dotfuse.ir.sizes import varies


class Slot(NamedTuple):
    place: int


Number = int | Slot


class Parameters:
    def __init__(self, specialise: bool = False) -> None:
        self.specialise = specialise
        self.values: list[int] = []

    def free(self, value: int) -> Number:
        """What stands for `value` in a spec."""
        if self.specialise:
            return value
        self.values.append(value)
        return Slot(len(self.values) - 1)

    def stride(self, value: int) -> Number:
        """Strides of 0 and 1 shape the code, so they are always built in."""
        return value if not varies(value) and value in (0, 1) else self.free(value)
