"""Trace equal calls once, so that a model's second layer costs no work on fake tensors.

Calls are equal if they have the same target, literals and global state, and their tensors have the same forms and are
the same or aliases in the same places. The guards that the first call added hold for the others too.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.capture.recorder import Allocation, Recorder, Variable
from dotfuse.frontends.torch.trace import SYMBOLIC, AtenStep, AtenValue, formula_or_number, mapped
from dotfuse.runtime.torch_internals import KNOWN_EFFECTS, has_known_contents

_LITERALS = (int, str, type(None), type(...), torch.dtype, torch.device, torch.layout, torch.memory_format)
_LIBRARIES = ("torch", "_operator", "math", "builtins", "dotfuse")  # whose functions keep no state of their own
_ON_NUMBERS = (torch.sym_sum, torch.sym_max, torch.sym_min, torch.sym_float, torch.sym_int, torch.sym_not)


def global_state() -> tuple:
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")


def _library(target: Any) -> str:
    return "torch" if isinstance(target, str) else (getattr(target, "__module__", None) or "").partition(".")[0]


@dataclass
class _Call:
    """What a call did."""

    operands: Sequence[Variable]
    values: Sequence[AtenValue]  # that they held
    steps: Sequence[AtenStep]
    returned: Any
    results: dict[Variable, AtenValue]  # the new variables, with what they held at first


class Caller:
    """Makes a graph's calls, with variables in place of tensors."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.calls: dict[Hashable, _Call] = {}
        self.knows_state = True  # until a call may have changed what `global_state` leaves out

    def call(self, target: Any, args: Sequence[Any], kwargs: dict) -> Any:
        """`target` is a function, or the name of a method."""
        places: dict[Variable, int] = {}
        arguments = _spelled((args, kwargs), places)
        operands, allocations = list(places), [variable.allocation for variable in places]
        values = [variable.read() for variable in operands]
        key = target, arguments, tuple(map(allocations.index, allocations)), global_state()
        if self.knows_state and key in self.calls:
            return self.repeat(self.calls[key], operands, values)
        first = len(self.recorder.trace.steps)
        returned = self.trace(target, args, kwargs, operands)
        results: list[Variable] = []
        mapped(results.append, Variable, returned)
        is_arithmetic = _library(target) in ("_operator", "math") or target in _ON_NUMBERS
        is_arithmetic |= isinstance(returned, (*SYMBOLIC, torch.Size))
        if _library(target) not in _LIBRARIES or not (operands or results or is_arithmetic):
            self.knows_state &= target in KNOWN_EFFECTS
        elif not any(
            x.allocation.writes != x.writes or x.value is not y for x, y in zip(operands, values, strict=True)
        ):
            fresh = {variable: variable.read() for variable in results if variable not in places}
            self.calls[key] = _Call(operands, values, self.recorder.trace.steps[first:], returned, fresh)
        return returned

    def trace(self, target: Any, args: Sequence[Any], kwargs: dict, operands: Sequence[Variable]) -> Any:
        recorder = self.recorder
        recorder.variables, examples = {}, {}
        for variable in operands:
            if id(variable.example) in recorder.variables:
                variable.example = variable.example.detach().requires_grad_(variable.example.requires_grad)
            recorder.variables[id(variable.example)], examples[variable] = variable, variable.example
        needs = [example.requires_grad for example in examples.values()]
        args, kwargs = mapped(examples.__getitem__, Variable, (args, kwargs))
        function: Callable[..., Any] = target
        if isinstance(target, str):
            function, args = getattr(args[0], target), args[1:]
        torch.set_autocast_cache_enabled(False)  # it would hand one call's tensors to another
        with recorder:
            result = function(*args, **kwargs)
        if needs != [example.requires_grad for example in examples.values()]:
            raise UnsupportedError("a tensor comes to need a gradient")
        return _each(recorder.variable, torch.Tensor, result)

    def repeat(self, call: _Call, operands: Sequence[Variable], held: Sequence[AtenValue]) -> Any:
        values = dict(zip(call.values, held, strict=True))
        self.recorder.trace.steps += [step.repeated(values, self.recorder.source) for step in call.steps]
        variables = dict(zip(call.operands, operands, strict=True))
        allocations = {old.allocation: new.allocation for old, new in variables.items()}
        for old, value in call.results.items():
            shared = allocations.setdefault(old.allocation, Allocation(old.allocation.owner))
            variables[old] = Variable(values[value], old.example, old.form, shared, shared.writes)
        return _each(variables.__getitem__, Variable, call.returned)


def _each(function: Callable[[Any], Any], kind: type, result: Any) -> Any:
    """Like `mapped`, but sizes and named tuples keep their types."""
    if isinstance(result, torch.Size):
        return result
    items = mapped(function, kind, result)
    if isinstance(result, tuple) and type(result) is not tuple:
        return getattr(result, "_make", type(result))(items)
    return items


def _spelled(thing: Any, places: dict[Variable, int]) -> Any:
    """Equal only for arguments that no op can tell apart. Each variable is given its place in `places`."""
    if isinstance(thing, Variable):
        # PyTorch works out the contents of small literals as it traces, and an op may look at them.
        return places.setdefault(thing, len(places)), object() if has_known_contents(thing.example) else thing.form
    if isinstance(thing, _LITERALS):
        return type(thing), thing
    if isinstance(thing, list | tuple):
        return type(thing), *[_spelled(item, places) for item in thing]
    if isinstance(thing, dict):
        return dict, *[(name, _spelled(item, places)) for name, item in thing.items()]
    if isinstance(thing, slice):
        return slice, _spelled(operator.attrgetter("start", "stop", "step")(thing), places)
    if isinstance(thing, SYMBOLIC):
        thing = formula_or_number(thing)
        if not isinstance(thing, int | float):
            return SYMBOLIC, thing
    return (type(thing), repr(thing)) if isinstance(thing, int | float | complex) else object()
