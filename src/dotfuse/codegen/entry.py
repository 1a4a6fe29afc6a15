"""The start of every kernel: its signature, addresses and parameters."""

from dotfuse.codegen.llvm.builder import Module
from dotfuse.codegen.llvm.values import Index, Pointer, Value
from dotfuse.ir.types import S64, DType
from dotfuse.program.parameters import Number, Slot

KERNEL_SYMBOL = "kernel"


class Entry:
    def __init__(self, module: Module) -> None:
        self.b = module.function(KERNEL_SYMBOL, ["ptr", "ptr", "i64", "ptr"])
        self._addresses, self._parameters = self.b.parameters[:2]
        self.task: Value = self.b.parameters[2]
        self.scratch: Pointer = self.b.parameters[3]

    def address(self, number: int, dtype: DType) -> Pointer:
        return self.b.load_pointer(self._addresses, number, dtype, fixed=True)

    def distance(self, number: int) -> Value:
        """The bytes to one address from the next."""
        words = self._addresses.to(S64) + number
        return self.b.load(words, fixed=True) - self.b.load(words + 1, fixed=True)

    def number(self, number: Number) -> Index:
        if isinstance(number, Slot):
            return self.b.load(self._parameters.to(S64) + number.place, fixed=True)
        return number
