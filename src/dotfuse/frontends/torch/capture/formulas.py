"""Symbolic numbers, worked out from a graph's inputs, so that no tensor is stored just to be measured."""

import math
from collections.abc import Callable
from typing import Any

import torch

from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.trace import AtenStep, AtenValue
from dotfuse.runtime.torch_internals import python_text


def _as_tensor(number: float) -> torch.Tensor:
    return torch.scalar_tensor(number, dtype=torch.float64, device="cpu")


class Formulas:
    """Gives each distinct formula one value, and one eager step that is passed to `emit`."""

    def __init__(self, emit: Callable[[AtenStep], None]) -> None:
        self.emit = emit
        self.readings: dict[Any, tuple[AtenValue, str]] = {}  # for a symbol, an input and how to read it from that
        self.numbers: dict[Any, AtenValue] = {}
        self.floats: dict[Any, AtenValue] = {}  # tensors with no dims

    def add_input(self, value: AtenValue) -> None:
        for dim, formula in enumerate(value.formulas):
            if formula is None or formula in self.numbers:
                continue
            if value.is_tensor:
                self.readings.setdefault(formula, (value, f".size({dim})"))
            else:
                self.readings[formula], self.numbers[formula] = (value, ""), value

    def add_float(self, number: torch.SymFloat, tensor: AtenValue) -> None:
        """Dynamo passes a Python float as a tensor."""
        self.readings[number.node.expr], self.floats[number.node.expr] = (tensor, ".item()"), tensor

    def knows(self, number: Any) -> bool:
        return number.node.expr.free_symbols <= self.readings.keys()

    def value_of(self, number: Any) -> AtenValue:
        formula = number.node.expr
        if formula not in self.numbers:
            self.numbers[formula] = self._computed(number, "{}", AtenValue(number))
        return self.numbers[formula]

    def tensor_of(self, number: torch.SymFloat, example: torch.Tensor) -> AtenValue:
        formula = number.node.expr
        if formula not in self.floats:
            self.floats[formula] = self._computed(number, "as_tensor({})", AtenValue(example))
        return self.floats[formula]

    def _computed(self, number: Any, wrapping: str, result: AtenValue) -> AtenValue:
        if not self.knows(number):
            raise UnsupportedError(f"{number} is not a formula of the inputs")
        readings = {str(x): self.readings[x] for x in sorted(number.node.expr.free_symbols, key=str)}
        text = wrapping.format(python_text(number.node.expr))
        if any(reading for _, reading in readings.values()):
            arguments = ", ".join(name + reading for name, (_, reading) in readings.items())
            text = f"(lambda {', '.join(readings)}: {text})({arguments})"
        function = eval(
            f"lambda {', '.join(readings)}: {text}", {"math": math, "torch": torch, "as_tensor": _as_tensor}
        )
        self.emit(AtenStep(function, [value for value, _ in readings.values()], {}, result, None))
        return result
