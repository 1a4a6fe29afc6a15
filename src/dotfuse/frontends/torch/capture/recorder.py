"""Note the ATen calls that an operation on fake tensors makes, as steps that change nothing in place."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dotfuse.errors import Source, UnsupportedError
from dotfuse.frontends.torch.capture.decompositions import decompositions
from dotfuse.frontends.torch.capture.formulas import Formulas
from dotfuse.frontends.torch.rules import rule_for
from dotfuse.frontends.torch.trace import SYMBOLIC, AtenStep, AtenTrace, AtenValue, formula_or_number, mapped
from dotfuse.runtime.torch_internals import TorchDispatchMode, overload_name, schema

aten = torch.ops.aten

# The ops that read a float as they run, so that it may change with no new graph, and their forms for two tensors.
_ARITHMETIC = {op.Tensor: op.Tensor for op in (aten.add, aten.sub, aten.mul, aten.div)} | {
    aten.mul.Scalar: aten.mul.Tensor,
    aten.div.Scalar: aten.div.Tensor,
    aten.rsub.Scalar: aten.rsub.Tensor,
}
_COMPARISONS = {op.Scalar: op.Tensor for op in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)}


@dataclass(eq=False)
class Allocation:
    """What a tensor and its views share."""

    owner: torch.Tensor | None  # an example of the tensor that fills it, unless it is an input's or has gaps
    writes: int = 0


@dataclass(eq=False)
class Variable:
    """A tensor of the program."""

    value: AtenValue  # what it holds now
    example: torch.Tensor  # fake, and shared by the variables that equal calls gave
    form: Hashable  # all that an op can learn of it while it is traced
    allocation: Allocation
    writes: int  # those to the allocation that `value` reflects

    def read(self) -> AtenValue:
        if self.writes != self.allocation.writes:
            raise UnsupportedError("a tensor is used after an alias of it was changed")
        return self.value


def _out_of_place(op: Any) -> Any:
    if op is aten.bernoulli_.float:
        return aten.bernoulli.p
    name = schema(op).name.removeprefix("aten::")
    if name == schema(op).name or not name.endswith("_") or torch.Tag.inplace_view in op.tags:
        raise UnsupportedError(f"{op} changes its arguments")
    return getattr(getattr(aten, name[:-1]), overload_name(op))


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.trace = AtenTrace([])
        self.sizing: list[AtenStep] = []  # the steps that read only inputs, and work out numbers
        self.formulas = Formulas(self.sizing.append)
        self.source: Source | None = None
        self.variables: dict[int, Variable] = {}  # by the id of the example, for one operation
        self.forms: dict[Hashable, int] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def define(self, tensor: torch.Tensor, value: AtenValue, allocation: Allocation) -> Variable:
        if value.obstacle:
            raise UnsupportedError(value.obstacle)
        sizes = tuple(map(formula_or_number, (*tensor.shape, *tensor.stride(), tensor.storage_offset())))
        form = self.forms.setdefault(
            (tensor.dtype, sizes, tensor.requires_grad, tensor.is_inference()), len(self.forms)
        )
        self.variables[id(tensor)] = variable = Variable(value, tensor, form, allocation, allocation.writes)
        return variable

    def input(self, example: Any) -> Any:
        self.trace.inputs.append(value := AtenValue(example))
        self.formulas.add_input(value)
        return self.define(example, value, Allocation(None)) if value.is_tensor else example

    def variable(self, tensor: torch.Tensor) -> Variable:
        if id(tensor) not in self.variables:
            raise UnsupportedError("a tensor is neither an argument nor a result of an op")
        return self.variables[id(tensor)]

    def has_floats(self, number: Any) -> bool:
        """Whether it depends on a float that the graph is given."""
        return isinstance(number, SYMBOLIC) and any(x in self.formulas.floats for x in number.node.expr.free_symbols)

    def number(self, number: Any) -> Any:
        return self.formulas.value_of(number) if number.node.expr.free_symbols else number.node.hint

    def operand(self, thing: Any) -> Any:
        if isinstance(thing, torch.Tensor):
            return self.variable(thing).read()
        if not self.has_floats(thing):
            return self.number(thing)
        if isinstance(thing, torch.SymFloat) and all(x in self.formulas.floats for x in thing.node.expr.free_symbols):
            return float(thing)  # which adds a guard
        raise UnsupportedError("a size depends on a float")

    def note(self, op: Any, args: Sequence[Any], kwargs: dict, result: Any) -> None:
        operands, options = mapped(self.operand, (torch.Tensor, *SYMBOLIC), (args, kwargs))
        step = AtenStep(op, operands, options, mapped(AtenValue, torch.Tensor, result), self.source)
        self.trace.steps.append(step)
        viewed = self.variable(args[0]).allocation if step.is_view else None
        values = iter(step.results)

        def define(tensor: torch.Tensor) -> None:
            value = next(values)
            self.define(tensor, value, viewed or Allocation(tensor if value.is_dense else None))

        mapped(define, torch.Tensor, result)

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default or op is aten._assert_tensor_metadata.default:
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:
            return self.literal(args[0])
        if (op in _ARITHMETIC or op in _COMPARISONS) and any(map(self.is_changing_float, args[:2])):
            return self.with_float_as_tensor(op, args, kwargs)
        if rule_for(op):
            result = op(*args, **kwargs)
            self.note(op, args, kwargs, result)
            return result
        with self:
            if schema(op).is_mutable:
                return self.overwrite(args[0], _out_of_place(op)(*args, **kwargs))
            result = decompositions().get(op, op.decompose)(*args, **kwargs)
        if result is NotImplemented:
            raise UnsupportedError(f"{op} has no rule")
        return result

    def is_changing_float(self, thing: Any) -> bool:
        """One that follows from sizes counts too, since a plan that had it built in would serve no other size."""
        return isinstance(thing, torch.SymFloat) and bool(thing.node.expr.free_symbols)

    def with_float_as_tensor(self, op: Any, args: Sequence[Any], kwargs: dict) -> torch.Tensor:
        place = 1 if isinstance(args[0], torch.Tensor) else 0
        other, number = args[1 - place], torch.empty((), dtype=torch.float64, device="cpu")
        self.define(number, self.formulas.tensor_of(args[place], number), Allocation(None))
        common = other.dtype if other.is_floating_point() or other.is_complex() else torch.get_default_dtype()
        with self:
            operands = list(args)
            if op in _COMPARISONS:
                operands[place] = number.to(common)
                return _COMPARISONS[op](*operands)
            operands[place] = number.to(torch.promote_types(common, torch.float32))
            if op is aten.rsub.Scalar:
                operands, kwargs = operands[:2], {"alpha": args[2]} if args[2:] else kwargs
            return _ARITHMETIC[op](*operands, **kwargs).to(common)

    def literal(self, real: torch.Tensor) -> torch.Tensor:
        constant, result = AtenValue(real), aten.lift_fresh.default(real)
        self.trace.constants[constant] = real
        self.trace.steps.append(AtenStep(aten.clone.default, [constant], {}, value := AtenValue(result), self.source))
        self.define(result, value, Allocation(result))
        return result

    def overwrite(self, target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        """Give `target` a new value. Its aliases keep the old one, so using one of them ends the recording."""
        variable = self.variable(target)
        owner, operands = variable.allocation.owner, [variable.read(), self.operand(source)]
        is_whole = owner is not None and owner.dtype == target.dtype and variable.value.is_dense
        if owner is None or not is_whole or formula_or_number(owner.numel()) != formula_or_number(target.numel()):
            raise UnsupportedError("an input, or part of a tensor, is changed in place")
        variable.value = variable.value.twin()
        variable.writes = variable.allocation.writes = variable.writes + 1
        self.trace.steps.append(AtenStep(aten.copy.default, operands, {}, variable.value, self.source))
        return target
