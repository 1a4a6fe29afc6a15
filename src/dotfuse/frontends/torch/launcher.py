"""Compile a part for the tensors of one call, and make the function that runs it on others like them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from dotfuse.compiler import compile_graph
from dotfuse.frontends.torch.lowering import lower
from dotfuse.frontends.torch.rules.algebra import where
from dotfuse.frontends.torch.rules.table import Failure
from dotfuse.frontends.torch.schedule import Part
from dotfuse.frontends.torch.source import FunctionText, listed
from dotfuse.frontends.torch.tensors import TORCH_DTYPES, as_tensor
from dotfuse.frontends.torch.trace import Value
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Strides
from dotfuse.ir.types import S32
from dotfuse.plan.options import Options

Launcher = Callable[..., Sequence[torch.Tensor]]

# PyTorch's allocator makes a small tensor soonest. For a large one, our pool saves the page faults.
POOLED_BYTES = 1 << 18
_allocate = torch._C._dynamo.guards._empty_strided_cpu  # `torch.empty_strided` without the dispatcher


class _Parameter(NamedTuple):
    node: Node
    strides: Strides
    tensor: str  # its name in the launcher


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
    def __init__(self) -> None:
        self.text = FunctionText()
        self.parameters: list[_Parameter] = []
        self.outputs: list[tuple[Node, Strides | None, int | None]] = []
        self.returned: list[str] = []  # the names of the arrays that the routine allocates
        self.afterwards: list[str] = []

    def take(self, node: Node, strides: Strides, tensor: str) -> int:
        self.parameters.append(_Parameter(node, strides, tensor))
        return len(self.parameters) - 1

    def give(self, node: Node, strides: Strides, name: str) -> None:
        refer = self.text.refer
        if node.type.nbytes >= POOLED_BYTES:
            self.outputs.append((node, strides, None))
            self.returned.append(name)
            self.afterwards.append(f"{name} = {refer(as_tensor)}({name}, {refer(strides)})")
            return
        arguments = listed(map(refer, (node.shape, strides, TORCH_DTYPES[node.dtype])))
        self.text.lines.append(f"{name} = {refer(_allocate)}({arguments})")
        self.outputs.append((node, None, self.take(ops.parameter(dtype=node.dtype, shape=node.shape), strides, name)))

    def check(self, checks: Sequence[tuple[Node, Failure]]) -> None:
        flags, failures = zip(*checks, strict=True)
        self.outputs.append((_first_failure(flags), None, None))
        self.returned.append("failed")
        self.afterwards.append(f"if failed: {self.text.refer(_raise)}({self.text.refer(failures)}[failed - 1])")

    def call(self, specialise: bool) -> None:
        nodes, result_strides, destinations = zip(*self.outputs, strict=True)
        options = Options(
            specialise=specialise,
            argument_strides=tuple(parameter.strides for parameter in self.parameters),
            result_strides=result_strides,
            destinations=destinations,
        )
        routine = compile_graph(Graph([parameter.node for parameter in self.parameters], nodes), options).routine
        self.text.refer(routine)  # it owns the code and the constants
        addresses = listed(f"{parameter.tensor}.data_ptr()" for parameter in self.parameters)
        assignment = f"{listed(self.returned)}= " if self.returned else ""
        self.text.lines += [
            f"{assignment}{self.text.refer(routine.call_addresses_on_openmp)}({addresses})",
            *self.afterwards,
        ]


def make_launcher(
    part: Part, arguments: Sequence[Any], constants: Mapping[Value, np.ndarray], specialise: bool
) -> Launcher:
    """The launcher takes the same `arguments`, one for each input of the part, and gives its outputs."""
    builder, names = _Builder(), [f"a{number}" for number in range(len(arguments))]
    known: dict[Value, Any] = {}
    numbers = {}
    for value, argument, name in zip(part.inputs, arguments, names, strict=True):
        if value in constants:
            known[value] = ops.constant(value=constants[value])
        elif value.is_tensor:
            known[value] = ops.parameter(dtype=value.dtype, shape=argument.shape)
            numbers[value] = builder.take(known[value], argument.stride(), name)
        else:
            known[value] = argument
    uses = Counter([*(value for step in part.steps for value in step.operands), *part.outputs, *part.writes.values()])
    context = lower(part.steps, known, uses)
    if context.draws:
        builder.text.lines.append(f"seed = {builder.text.refer(_draw_seed)}()")
        builder.take(context.seed, (), "seed")
    results = [f"r{number}" for number in range(len(part.outputs))]
    for value, name in zip(part.outputs, results, strict=True):
        builder.give(known[value], value.strides_for(known[value].shape), name)
    builder.outputs += [(known[new], None, numbers[target]) for target, new in part.writes.items()]
    if context.checks:
        builder.check(context.checks)
    builder.call(specialise)
    builder.text.lines.append(f"return ({listed(results)})")
    return builder.text.define("launch", names)
