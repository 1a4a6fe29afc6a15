"""A trace of one of the functional ATen graphs that AOTAutograd makes."""

import operator
from collections.abc import Collection
from typing import Any

import torch

from dotfuse.frontends.torch.capture.formulas import Formulas
from dotfuse.frontends.torch.trace import AtenStep, AtenTrace, AtenValue, formula_or_number, mapped, source_of

aten = torch.ops.aten
_SIZE_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)


class _Reader:
    def __init__(self, module: torch.fx.GraphModule) -> None:
        self.module, self.trace = module, AtenTrace([])
        self.found: dict[torch.fx.Node, Any] = {}
        self.formulas = Formulas(self.trace.steps.append)

    def placeholder(self, node: torch.fx.Node) -> AtenValue:
        example = node.meta.get("val")
        self.trace.inputs.append(value := AtenValue(example))
        if isinstance(example, torch.SymInt | torch.Tensor):
            self.formulas.add_input(value)
        return value

    def get_attr(self, node: torch.fx.Node) -> Any:
        thing = operator.attrgetter(node.target)(self.module)
        if not isinstance(thing, torch.Tensor):
            return thing
        self.trace.constants[value := AtenValue(thing)] = thing
        return value

    def call_function(self, node: torch.fx.Node) -> Any:
        op, example = node.target, node.meta.get("val")
        args, kwargs = mapped(self.found.__getitem__, torch.fx.Node, (node.args, node.kwargs))
        if op is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        if op is aten._assert_tensor_metadata.default:
            return None
        if op is aten._local_scalar_dense.default and isinstance(number := formula_or_number(example), float):
            return number  # a guard has fixed it
        if op in _SIZE_QUERIES and isinstance(example, torch.SymInt) and self.formulas.knows(example):
            return self.formulas.value_of(example)
        if isinstance(example, list | tuple):
            returned: Any = [None if item is None else AtenValue(item) for item in example]
        else:
            returned = AtenValue(example) if node.users or example is not None else None
        self.trace.steps.append(AtenStep(op, args, kwargs, returned, source_of(node)))
        return returned

    def output(self, node: torch.fx.Node) -> None:
        self.trace.outputs = mapped(self.found.__getitem__, torch.fx.Node, node.args[0])


def read(module: torch.fx.GraphModule, weights: Collection[int] = ()) -> AtenTrace:
    """`weights` numbers the inputs to freeze. One that the graph changes, or whose sizes vary, is not frozen."""
    reader = _Reader(module)
    for node in module.graph.nodes:
        reader.found[node] = getattr(reader, node.op)(node)
    trace = reader.trace
    changed = {step.operands[0] for step in trace.steps if step.mutates and step.operands}
    trace.weights = {value for value in map(trace.inputs.__getitem__, weights) if not value.varies} - changed
    return trace
