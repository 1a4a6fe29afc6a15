"""The quick way to a trace, for inference: run Dynamo's graph on its own fake tensors and note each op.

It takes a small part of AOTAutograd's time and leaves no wrappers around the call. It gives up on whatever needs
AOTAutograd: gradients, subclasses, changes to inputs or through views, sizes that depend on data, and ops with no rule.
"""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch

from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.capture.recorder import Recorder, Variable
from dotfuse.frontends.torch.capture.repeats import Caller, global_state
from dotfuse.frontends.torch.capture.symbols import example_of
from dotfuse.frontends.torch.trace import SYMBOLIC, AtenTrace, AtenValue, formula_or_number, mapped, source_of
from dotfuse.runtime.torch_internals import float_in, is_transform, python_dispatcher

log = logging.getLogger("dotfuse.torch")


def _is_weight(placeholder: torch.fx.Node, example: torch.Tensor) -> bool:
    """Dynamo marks the parameters and buffers of modules."""
    marked = placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(marked) or isinstance(example, torch.nn.Parameter)


def _is_plain(placeholder: torch.fx.Node, example: Any) -> bool:
    fake = example_of(placeholder)
    if isinstance(fake, torch.SymInt):
        return fake.node.hint is not None
    if type(example) not in (torch.Tensor, torch.nn.Parameter) or (example.requires_grad and torch.is_grad_enabled()):
        return False
    # Dynamo's fake tensor is as the graph leaves it.
    return not AtenValue(fake).obstacle and (fake.ndim, fake.requires_grad) == (example.ndim, example.requires_grad)


def _needs_aot_autograd(node: torch.fx.Node) -> bool:
    has_unknown_size = bool(node.meta.get("unbacked_bindings"))
    return has_unknown_size or node.op in ("get_attr", "call_module") or is_transform(node.target)


def _float_read_by(node: torch.fx.Node) -> torch.SymFloat | None:
    is_read = node.op == "call_method" and node.target == "item" and node.all_input_nodes[0].op == "placeholder"
    return float_in(example_of(node.all_input_nodes[0])) if is_read else None


def _interpret(graph: torch.fx.Graph, recorder: Recorder) -> Any:
    caller, found = Caller(recorder), dict[torch.fx.Node, Any]()
    for node in graph.nodes:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), found.__getitem__)
        if node.op == "output":
            return args[0]
        if node.op == "placeholder":
            found[node] = recorder.input(example_of(node))
        elif (number := _float_read_by(node)) is not None:
            found[node] = number
            if number.node.expr.is_Symbol:
                recorder.formulas.add_float(number, args[0].read())
        else:
            recorder.source = source_of(node)
            found[node] = caller.call(node.target, args, kwargs)


def _run(graph: torch.fx.Graph, fakes: Sequence[Any]) -> AtenTrace:
    recorder, before = Recorder(), global_state()
    mode = next((x.fake_mode for node in graph.nodes if isinstance(x := example_of(node), torch.Tensor)), None)
    if mode is None:
        raise UnsupportedError("it has no tensors")
    # Many of PyTorch's C++ functions would fix the sizes that they are given.
    dispatcher = python_dispatcher() if any(isinstance(x, torch.SymInt) for x in fakes) else nullcontext()
    # These restore the state that a graph may set and, if it is cut short, fail to set back.
    autocast = torch.autocast("cpu", before[2], before[1], cache_enabled=False)
    with torch.set_grad_enabled(before[0]), autocast, mode, dispatcher:
        outputs = _interpret(graph, recorder)
        if global_state() != before:
            raise UnsupportedError("it changes the grad mode or autocast")

    def output(thing: Any) -> Any:
        if isinstance(thing, Variable) and thing.example.requires_grad:
            raise UnsupportedError("a result needs a gradient")
        return thing.read() if isinstance(thing, Variable) else recorder.number(thing)

    trace = recorder.trace
    trace.outputs = mapped(output, (Variable, *SYMBOLIC), outputs)
    trace.steps[:0] = recorder.sizing
    trace.guarded = not any(value.varies for value in trace.inputs)
    return trace


def _settled(graph: torch.fx.Graph, fakes: Sequence[Any]) -> AtenTrace:
    """A guard that an op adds may replace a symbol, and then the formulas from before it are out of date."""
    sizes = [x for x in fakes if isinstance(x, torch.SymInt)]
    while True:
        before = list(map(formula_or_number, sizes))
        trace = _run(graph, fakes)
        if before == list(map(formula_or_number, sizes)):
            return trace


def record(module: torch.fx.GraphModule, examples: Sequence[Any], freezing: bool) -> AtenTrace | None:
    graph = module.graph
    placeholders = graph.find_nodes(op="placeholder")
    if any(map(_needs_aot_autograd, graph.nodes)) or not all(map(_is_plain, placeholders, examples)):
        return None
    try:
        trace = _settled(graph, list(map(example_of, placeholders)))
    except Exception as reason:  # if the fault is the program's own, AOTAutograd meets and reports it too
        log.debug("tracing with AOTAutograd: %r", reason)
        return None
    if freezing:
        rows = zip(trace.inputs, placeholders, examples, strict=True)
        trace.weights = {value for value, node, example in rows if not value.varies and _is_weight(node, example)}
    return trace
