"""Compile a part for the tensors of one call, and make the function that runs it on others like them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from dotfuse.arrays.elementwise import where
from dotfuse.compiler import compile_graph, compile_template
from dotfuse.frontends.torch import cpp_objects
from dotfuse.frontends.torch.lowering import lower
from dotfuse.frontends.torch.rules.table import Context, Failure
from dotfuse.frontends.torch.running.source import FunctionText, listed
from dotfuse.frontends.torch.running.symbols import described
from dotfuse.frontends.torch.schedule import Part
from dotfuse.frontends.torch.tensors import TORCH_DTYPES, as_tensor
from dotfuse.frontends.torch.trace import AtenValue
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Layout, Strides
from dotfuse.ir.sizes import Symbols, typical, varies
from dotfuse.ir.types import S32
from dotfuse.program.options import Options
from dotfuse.runtime.template import Template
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


def _raise(failure: Failure, formulas: Sequence[str], sizes: Sequence[int]) -> None:
    error, cause, source = failure
    for formula, size in zip(formulas, sizes, strict=True):
        cause = cause.replace(formula, str(size))
    raise error(cause, source)


class _Builder:
    def __init__(self, written: Collection[AtenValue], symbols: Symbols | None = None) -> None:
        self.written, self.symbols = written, symbols
        self.text, self.context = FunctionText(), Context()
        self.parameters: list[_Parameter] = []
        self.outputs: list[tuple[Node, Strides | None, int | None]] = []
        self.returned: list[str] = []  # the names of the arrays that the routine allocates
        self.afterwards: list[str] = []
        self.varying: dict[tuple[int, ...], int] = {}  # shapes and strides of results, with their place in `sizes`

    def take(self, node: Node, strides: Strides, address: str) -> int:
        self.parameters.append(_Parameter(node, strides, address))
        return len(self.parameters) - 1

    def input(self, value: AtenValue, given: Any, name: str) -> Any:
        if not value.is_tensor:
            return given
        node = ops.parameter(dtype=value.dtype, shape=given.shape)
        # Asking for an address to write to ends copy-on-write, and tells whoever has frozen the tensor.
        self.take(node, given.strides, f"{name}.{'data_ptr' if value in self.written else 'const_data_ptr'}()")
        return node

    def output(self, value: AtenValue, node: Node, name: str) -> None:
        refer, strides = self.text.refer, value.strides_for(node.shape)
        shape_name, strides_name = map(self.spelled, (node.shape, strides))
        if typical(node.type.nbytes) >= POOLED_BYTES and cpp_objects.are_known():
            self.outputs.append((node, strides, None))
            self.returned.append(name)
            self.afterwards.append(f"{name} = {refer(as_tensor)}({name}, {strides_name})")
            return
        self.text.lines.append(
            f"{name} = {refer(allocate)}({shape_name}, {strides_name}, {refer(TORCH_DTYPES[node.dtype])})"
        )
        destination = ops.parameter(dtype=node.dtype, shape=node.shape)
        self.outputs.append((node, None, self.take(destination, strides, f"{name}.data_ptr()")))

    def spelled(self, sizes: tuple[int, ...]) -> str:
        return (
            f"sizes[{self.varying.setdefault(sizes, len(self.varying))}]" if varies(*sizes) else self.text.refer(sizes)
        )

    def check(self, checks: Sequence[tuple[Node, Failure]]) -> None:
        flags, failures = zip(*checks, strict=True)
        self.outputs.append((_first_failure(flags), None, None))
        self.returned.append("failed")
        sizes = self.symbols.mentioned_in(" ".join(cause for _, cause, _ in failures)) if self.symbols else ()
        report, known, formulas = map(self.text.refer, (_raise, failures, list(map(repr, sizes))))
        self.afterwards.append(f"if failed: {report}({known}[failed - 1], {formulas}, {self.spelled(sizes)})")

    def build(
        self, part: Part, given: Sequence[Any], constants: Mapping[AtenValue, np.ndarray]
    ) -> tuple[Graph, Options]:
        """`given` has a layout for each input that is a tensor. The text calls `run`, and reads `sizes`."""
        context, self.names = self.context, [f"a{number}" for number in range(len(given))]
        known = {
            value: ops.constant(value=constants[value]) if value in constants else self.input(value, argument, name)
            for value, argument, name in zip(part.inputs, given, self.names, strict=True)
        }
        uses = Counter(
            [*(value for step in part.steps for value in step.operands), *part.outputs, *part.writes.values()]
        )
        lower(part.steps, known, uses, context)
        if context.draws:
            self.text.lines.append(f"seed = {self.text.refer(_draw_seed)}()")
            self.take(context.seed, (), "seed.data_ptr()")
        results = [f"r{number}" for number in range(len(part.outputs))]
        for value, name in zip(part.outputs, results, strict=True):
            self.output(value, known[value], name)
        numbers = {parameter.node: number for number, parameter in enumerate(self.parameters)}
        self.outputs += [(known[new], None, numbers[known[target]]) for target, new in part.writes.items()]
        if context.checks:
            self.check(context.checks)
        assignment = f"{listed(self.returned)}= " if self.returned else ""
        call = f"{assignment}run({listed(parameter.address for parameter in self.parameters)})"
        self.text.lines += [call, *self.afterwards, f"return ({listed(results)})"]
        nodes, result_strides, destinations = zip(*self.outputs, strict=True)
        return Graph([parameter.node for parameter in self.parameters], nodes), Options(
            specialise=not any(step.varies for step in part.steps),
            argument_strides=tuple(parameter.strides for parameter in self.parameters),
            result_strides=result_strides,
            destinations=destinations,
        )


def make_launcher(part: Part, arguments: Sequence[Any], constants: Mapping[AtenValue, np.ndarray]) -> Launcher:
    """The launcher takes `arguments` like these, one for each input of the part, and gives its outputs."""
    builder = _Builder(part.writes)
    routine = compile_graph(*builder.build(part, _as_given(part, arguments), constants)).routine
    builder.text.objects["run"] = routine.call_addresses_on_openmp
    launcher = builder.text.define("launch", builder.names)
    # A weight's name, by which its panels are found, lasts only as long as its array.
    vars(launcher).update(sources=constants, holdings=lambda: routine.holdings)
    return launcher


def make_template(
    part: Part,
    arguments: Sequence[Any],
    constants: Mapping[AtenValue, np.ndarray],
    sized: Sequence[AtenValue],
    symbols: Symbols,
) -> tuple[Template, Launcher]:
    """The symbols are the numbers of the `sized` inputs. This launcher first takes an instance's call and extras."""
    builder, layouts = _Builder(part.writes, symbols), dict(zip(sized, described(sized, symbols), strict=True))
    given = [layouts.get(value, plain) for value, plain in zip(part.inputs, _as_given(part, arguments), strict=True)]
    graph, options = builder.build(part, given, constants)
    launcher = builder.text.define("launch", ["run", "sizes", *builder.names])
    vars(launcher).update(sources=constants)
    return compile_template(graph, options, symbols, tuple(builder.varying)), launcher


def _as_given(part: Part, arguments: Sequence[Any]) -> list[Any]:
    pairs = zip(part.inputs, arguments, strict=True)
    return [Layout(tuple(x.shape), x.stride()) if value.is_tensor else x for value, x in pairs]
