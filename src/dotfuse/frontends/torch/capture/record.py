"""The quick way to a trace, for inference at fixed sizes: run the graph once on fake tensors and note each op.

It takes a tenth of AOTAutograd's time and leaves no wrappers around the call. It gives up on whatever needs
AOTAutograd: gradients, symbolic sizes, subclasses, changes to inputs or through views, and ops with no rule.
"""

import logging
from collections.abc import Sequence
from typing import Any

import torch

from dotfuse.errors import Source, UnsupportedError
from dotfuse.frontends.torch.capture.decompositions import decompositions
from dotfuse.frontends.torch.rules import rule_for
from dotfuse.frontends.torch.trace import AtenStep, AtenTrace, AtenValue, mapped, source_of
from dotfuse.runtime.torch_internals import FakeTensorMode, TorchDispatchMode, overload_name, record_address, schema

aten = torch.ops.aten
log = logging.getLogger("dotfuse.torch")


def _memory(tensor: torch.Tensor) -> int:
    return record_address(tensor.untyped_storage())


def _out_of_place(op: Any) -> Any:
    if op is aten.bernoulli_.float:
        return aten.bernoulli.p
    name = schema(op).name.removeprefix("aten::")
    if name == schema(op).name or not name.endswith("_") or torch.Tag.inplace_view in op.tags:
        raise UnsupportedError(f"{op} changes its arguments")
    return getattr(getattr(aten, name[:-1]), overload_name(op))


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.source: Source | None = None
        self.values: dict[int, AtenValue] = {}
        self.sharing: dict[int, list[torch.Tensor]] = {}  # also keeps each tensor alive, so that ids are distinct
        self.trace = AtenTrace([self.define(tensor) for tensor in inputs], guarded=True)
        self.input_memory = set(self.sharing)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def define(self, tensor: torch.Tensor) -> AtenValue:
        self.sharing.setdefault(_memory(tensor), []).append(tensor)
        self.values[id(tensor)] = value = AtenValue(tensor)
        return value

    def named(self, tree: Any) -> Any:
        return mapped(lambda tensor: self.values[id(tensor)], torch.Tensor, tree)

    def note(self, op: Any, args: Sequence[Any], kwargs: dict, result: Any) -> None:
        returned = mapped(self.define, torch.Tensor, result)
        self.trace.steps.append(AtenStep(op, args, kwargs, returned, self.source))

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default or op is aten._assert_tensor_metadata.default:
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:
            return self.literal(args[0])
        if rule_for(op):
            result = op(*args, **kwargs)
            self.note(op, self.named(args), self.named(kwargs), result)
            return result
        with self:
            if schema(op).is_mutable:
                return self.overwrite(args[0], _out_of_place(op)(*args, **kwargs))
            result = decompositions().get(op, op.decompose)(*args, **kwargs)
        if result is NotImplemented:
            raise UnsupportedError(f"{op} has no rule")
        return result

    def literal(self, real: torch.Tensor) -> torch.Tensor:
        constant, result = AtenValue(real), aten.lift_fresh.default(real)
        self.trace.constants[constant] = real
        self.note(aten.clone.default, [constant], {}, result)
        return result

    def overwrite(self, target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        """Give `target` a new value. Its aliases are forgotten, so that using one of them ends the recording."""
        args, memory = self.named([target, source]), _memory(target)
        whole = args[0].is_dense and target.nbytes == target.untyped_storage().nbytes()
        if memory in self.input_memory or not whole:
            raise UnsupportedError("an input, or part of a tensor, is changed in place")
        for alias in self.sharing[memory]:
            self.values.pop(id(alias), None)
        self.note(aten.copy.default, args, {}, target)
        return target


class _Interpreter(torch.fx.Interpreter):
    recorder: _Recorder

    def run_node(self, node: torch.fx.Node) -> Any:
        self.recorder.source = source_of(node)
        return super().run_node(node)


def _is_weight(placeholder: torch.fx.Node, example: torch.Tensor) -> bool:
    """Dynamo marks the parameters and buffers of modules."""
    marked = placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(marked) or isinstance(example, torch.nn.Parameter)


def _is_plain(placeholder: torch.fx.Node, example: Any) -> bool:
    if type(example) not in (torch.Tensor, torch.nn.Parameter) or (example.requires_grad and torch.is_grad_enabled()):
        return False
    value = AtenValue(placeholder.meta.get("example_value"))
    return not (value.varies or value.obstacle)


def _global_state() -> tuple:
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")


def _run(module: torch.fx.GraphModule, examples: Sequence[torch.Tensor]) -> AtenTrace:
    mode, before = FakeTensorMode(), _global_state()
    fakes = [mode.from_tensor(example, static_shapes=True) for example in examples]
    interpreter = _Interpreter(module, garbage_collect_values=False)
    interpreter.recorder = recorder = _Recorder(fakes)
    # These restore the state that a graph may set and, if it is cut short, fail to set back.
    autocast = torch.autocast("cpu", before[2], before[1], cache_enabled=False)
    with torch.set_grad_enabled(before[0]), autocast, mode, recorder:
        outputs = interpreter.run(*fakes)
        if _global_state() != before:
            raise UnsupportedError("it changes the grad mode or autocast")
    if any(getattr(output, "requires_grad", False) for output in outputs):
        raise UnsupportedError("a result needs a gradient")
    recorder.trace.outputs = recorder.named(outputs)
    return recorder.trace


def record(module: torch.fx.GraphModule, examples: Sequence[Any], freezing: bool) -> AtenTrace | None:
    placeholders = module.graph.find_nodes(op="placeholder")
    if module.graph.find_nodes(op="get_attr") or not all(map(_is_plain, placeholders, examples)):
        return None
    try:
        trace = _run(module, examples)
    except Exception as reason:  # if the fault is the program's own, AOTAutograd meets and reports it too
        log.debug("tracing with AOTAutograd: %r", reason)
        return None
    if freezing:
        rows = zip(trace.inputs, placeholders, examples, strict=True)
        trace.weights = {value for value, placeholder, example in rows if _is_weight(placeholder, example)}
    return trace
