"""The sizes and strides of a part's arguments, as formulas. Dynamo says which vary, and how they are related."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dotfuse.frontends.torch.trace import AtenValue
from dotfuse.ir.layout import Layout
from dotfuse.ir.sizes import Symbols, value_of

# By the name of SymPy's class.
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": operator.pow,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Max": max,
    "Min": min,
}


class _Place(NamedTuple):
    number: int
    formula: Any


def is_size(value: AtenValue) -> bool:
    return not value.is_tensor and type(value.number) is int


def numbers_of(values: Sequence[AtenValue], arguments: Sequence[Any]) -> list[int]:
    numbers: list[int] = []
    for value, argument in zip(values, arguments, strict=True):
        numbers += (*argument.shape, *argument.stride()) if value.is_tensor else (argument,)
    return numbers


def described(values: Sequence[AtenValue], symbols: Symbols) -> list[Layout | int]:
    """A layout for each tensor, and a size for each int. The numbers are those of `numbers_of`."""
    starts = [0]
    for value in values:
        starts.append(starts[-1] + len(value.formulas) * (1 + value.is_tensor))
    places = [
        _Place(start + dim, formula)
        for value, start in zip(values, starts, strict=False)
        for dim, formula in enumerate(value.formulas)
    ]
    known: dict[Any, int] = {}
    sizes = {}
    for number, formula in sorted(places, key=lambda place: not getattr(place.formula, "is_Symbol", False)):
        size = symbols.numbers[number] if formula is None else _size(formula, known)
        if size is None or value_of(size) != symbols.numbers[number]:
            sizes[number] = known[formula] = symbols.symbol(number)
        else:
            sizes[number] = symbols.tie(number, size)
    found: list[Layout | int] = []
    for value, start in zip(values, starts, strict=False):
        shape = tuple(sizes[start + dim] for dim in range(len(value.formulas)))
        found.append(_layout(value, shape, start + len(shape), symbols, known) if value.is_tensor else shape[0])
    return found


def _size(formula: Any, known: dict[Any, int]) -> int | None:
    if formula in known or formula.is_Integer:
        return known[formula] if formula in known else int(formula)
    function, parts = _FUNCTIONS.get(type(formula).__name__), [_size(part, known) for part in formula.args]
    return None if function is None or any(part is None for part in parts) else function(*parts)


def _layout(value: AtenValue, shape: tuple[int, ...], first: int, symbols: Symbols, known: dict[Any, int]) -> Layout:
    """An op that ran in eager may have given other strides than Dynamo foresaw, so each is checked."""
    strides, filled = [0] * len(shape), 1
    for stride, dim in sorted((symbols.numbers[first + dim], dim) for dim, size in enumerate(shape) if size != 1):
        formula = value.stride_formulas[dim]
        foreseen = value.strides[dim] if formula is None else _size(formula, known)
        size = next((guess for guess in (foreseen, filled) if value_of(guess) == stride), None)
        strides[dim] = symbols.symbol(first + dim) if size is None else symbols.tie(first + dim, size)
        if foreseen is None:
            known[formula] = strides[dim]
        filled = strides[dim] * shape[dim] if stride else filled
    return Layout(shape, tuple(strides))
