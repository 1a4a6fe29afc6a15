"""Compile a part for the tensors of one call, and make the function that runs it on others like them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from dotfuse.arrays.elementwise import where
from dotfuse.compiler import compile_graph
from dotfuse.frontends.torch import cpp_objects
from dotfuse.frontends.torch.lowering import lower
from dotfuse.frontends.torch.rules.table import Context, Failure
from dotfuse.frontends.torch.running import padding
from dotfuse.frontends.torch.running.source import FunctionText, listed
from dotfuse.frontends.torch.schedule import Part
from dotfuse.frontends.torch.tensors import TORCH_DTYPES, as_tensor
from dotfuse.frontends.torch.trace import AtenValue
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Strides, dense_strides
from dotfuse.ir.types import S32, S64
from dotfuse.program.options import Options
from dotfuse.runtime.routine import Routine
from dotfuse.runtime.torch_internals import allocate

Launcher = Callable[..., Sequence[torch.Tensor]]

# PyTorch's allocator makes a small tensor soonest. For a large one, our pool saves the page faults.
POOLED_BYTES = 1 << 18


class _Parameter(NamedTuple):
    node: Node
    strides: Strides
    address: str  # as the launcher spells it


def _draw_seed() -> torch.Tensor:
    return torch.empty((), dtype=torch.int64, device="cpu").random_()


def _first_failure(flags: Sequence[Node]) -> Node:
    """0, or the number of the first flag that is set, from 1."""
    code = build.scalar(0, S32)
    for number, flag in reversed(list(enumerate(flags, 1))):
        code = where(flag, number, code)
    return code


def _raise(failure: Failure) -> None:
    error, cause, source = failure
    raise error(cause, source)


class _Builder:
    def __init__(self, written: Collection[AtenValue] = ()) -> None:
        self.written = written
        self.text, self.context = FunctionText(), Context()
        self.parameters: list[_Parameter] = []
        self.outputs: list[tuple[Node, Strides | None, int | None]] = []
        self.returned: list[str] = []  # the names of the arrays that the routine allocates
        self.afterwards: list[str] = []

    def take(self, node: Node, strides: Strides, address: str) -> int:
        self.parameters.append(_Parameter(node, strides, address))
        return len(self.parameters) - 1

    def input(self, value: AtenValue, argument: Any, name: str) -> Any:
        if not value.is_tensor:
            return argument
        node = ops.parameter(dtype=value.dtype, shape=argument.shape)
        # Asking for an address to write to ends copy-on-write, and tells whoever has frozen the tensor.
        self.take(node, argument.stride(), f"{name}.{'data_ptr' if value in self.written else 'const_data_ptr'}()")
        return node

    def output(self, value: AtenValue, node: Node, name: str) -> None:
        self.give(node, value.strides_for(node.shape), name)

    def give(self, node: Node, strides: Strides, name: str) -> None:
        refer = self.text.refer
        if node.type.nbytes >= POOLED_BYTES and cpp_objects.are_known():
            self.outputs.append((node, strides, None))
            self.returned.append(name)
            self.afterwards.append(f"{name} = {refer(as_tensor)}({name}, {refer(strides)})")
            return
        arguments = listed(map(refer, (node.shape, strides, TORCH_DTYPES[node.dtype])))
        self.text.lines.append(f"{name} = {refer(allocate)}({arguments})")
        destination = ops.parameter(dtype=node.dtype, shape=node.shape)
        self.outputs.append((node, None, self.take(destination, strides, f"{name}.data_ptr()")))

    def check(self, checks: Sequence[tuple[Node, Failure]]) -> None:
        flags, failures = zip(*checks, strict=True)
        self.outputs.append((_first_failure(flags), None, None))
        self.returned.append("failed")
        self.afterwards.append(f"if failed: {self.text.refer(_raise)}({self.text.refer(failures)}[failed - 1])")

    def call(self, specialise: bool) -> Routine:
        nodes, result_strides, destinations = zip(*self.outputs, strict=True)
        options = Options(
            specialise=specialise,
            argument_strides=tuple(parameter.strides for parameter in self.parameters),
            result_strides=result_strides,
            destinations=destinations,
        )
        routine = compile_graph(Graph([parameter.node for parameter in self.parameters], nodes), options).routine
        addresses = listed(parameter.address for parameter in self.parameters)
        assignment = f"{listed(self.returned)}= " if self.returned else ""
        self.text.lines += [
            f"{assignment}{self.text.refer(routine.call_addresses_on_openmp)}({addresses})",
            *self.afterwards,
        ]
        return routine


class _PaddingBuilder(_Builder):
    """Builds a launcher for every length that is padded to the same size as this call's."""

    def __init__(self, part: Part, growing: int, arguments: Sequence[Any], amount: int) -> None:
        super().__init__()
        self.amount = amount
        self.context.padding = self.padding = ops.parameter(dtype=S64, shape=())
        [dim] = part.inputs[growing].varying_dims
        self.text.lines.append(f"amount = {arguments[growing].shape[dim] + amount} - a{growing}.shape[{dim}]")
        self.take(self.padding, (), f"{padding.AMOUNTS.ctypes.data} + {S64.itemsize} * amount")

    def input(self, value: AtenValue, argument: Any, name: str) -> Any:
        if not value.varying_dims:
            return super().input(value, argument, name) if value.is_tensor else argument + self.amount
        shape = padding.padded_shape(value, argument.shape, self.amount)
        parameter, node = padding.padded_parameter(value.dtype, shape, value.varying_dims[0], self.padding)
        self.take(parameter, dense_strides(parameter.shape), f"{name}.const_data_ptr()")
        return node

    def output(self, value: AtenValue, node: Node, name: str) -> None:
        if not value.varying_dims:
            return super().output(value, node, name)
        [dim] = value.varying_dims
        rows = padding.unpadded(node, dim, self.padding)
        self.give(rows, dense_strides(rows.shape), name)
        sizes = (f"{size} - amount" if number == dim else str(size) for number, size in enumerate(node.shape))
        self.afterwards.append(f"{name}.resize_({listed(sizes)})")


def make_launcher(
    part: Part,
    arguments: Sequence[Any],
    constants: Mapping[AtenValue, np.ndarray],
    padded: tuple[int, int] | None = None,
) -> Launcher:
    """The launcher takes `arguments` like these, one for each input of the part, and gives its outputs.

    `padded` is the number of the growing input, and the amount of padding that these arguments get. The launcher's
    `routine` owns the code and the constants.
    """
    builder = _PaddingBuilder(part, padded[0], arguments, padded[1]) if padded else _Builder(part.writes)
    context, names = builder.context, [f"a{number}" for number in range(len(arguments))]
    known = {
        value: ops.constant(value=constants[value]) if value in constants else builder.input(value, argument, name)
        for value, argument, name in zip(part.inputs, arguments, names, strict=True)
    }
    uses = Counter([*(value for step in part.steps for value in step.operands), *part.outputs, *part.writes.values()])
    lower(part.steps, known, uses, context)
    if context.draws:
        builder.text.lines.append(f"seed = {builder.text.refer(_draw_seed)}()")
        builder.take(context.seed, (), "seed.data_ptr()")
    results = [f"r{number}" for number in range(len(part.outputs))]
    for value, name in zip(part.outputs, results, strict=True):
        builder.output(value, known[value], name)
    numbers = {parameter.node: number for number, parameter in enumerate(builder.parameters)}
    builder.outputs += [(known[new], None, numbers[known[target]]) for target, new in part.writes.items()]
    if context.checks:
        builder.check(context.checks)
    routine = builder.call(specialise=not any(step.varies for step in part.steps))
    builder.text.lines.append(f"return ({listed(results)})")
    launcher = builder.text.define("launch", names)
    # A weight's name, by which its panels are found, lasts only as long as its array.
    vars(launcher).update(sources=constants, routine=routine)
    return launcher
