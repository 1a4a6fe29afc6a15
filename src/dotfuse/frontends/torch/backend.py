"""What `torch.compile(model, backend="dotfuse")` calls with each graph."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from dotfuse.errors import ArgumentError
from dotfuse.frontends.torch.capture import functional
from dotfuse.frontends.torch.capture.decompositions import decompositions
from dotfuse.frontends.torch.capture.partition import partition
from dotfuse.frontends.torch.capture.record import record
from dotfuse.frontends.torch.capture.saving import SavedGraph, load_graph
from dotfuse.frontends.torch.capture.substitutes import resolve_conjugates, substitute_calls
from dotfuse.frontends.torch.capture.symbols import reduce_symbols
from dotfuse.frontends.torch.lowering import find_obstacles
from dotfuse.frontends.torch.running.admission import with_writes_checked
from dotfuse.frontends.torch.running.freezing import forget_snapshots
from dotfuse.frontends.torch.running.runner import make_runner
from dotfuse.runtime.progress import stage
from dotfuse.runtime.torch_internals import (
    aot_autograd,
    boxed,
    forward_metadata,
    is_saving,
    mark_serializable,
    without_restarts,
)


def _wants_freezing(mode: str | None, options: Mapping[str, Any]) -> bool:
    hint = 'The only setting is options={"freezing": True}.'
    if mode is not None:
        raise ArgumentError(f"the dotfuse back end has no mode {mode!r}", hint=hint)
    for name, setting in options.items():
        if name != "freezing":
            raise ArgumentError(f"the dotfuse back end has no option {name!r}", hint=hint)
        if not isinstance(setting, bool):
            raise ArgumentError(f"the option 'freezing' must be True or False, not {setting!r}")
    return options.get("freezing", False)


@stage("tracing")
def _compile_functional(
    module: torch.fx.GraphModule, examples: Sequence[Any], freezing: bool = False
) -> Callable[..., Any]:
    weights = forward_metadata().static_input_indices if freezing else ()
    resolve_conjugates(module.graph)
    trace = functional.read(module, weights)
    return boxed(make_runner(trace, find_obstacles(trace)))


def _written_inputs(count: int) -> Sequence[int]:
    """Which of Dynamo's inputs the graph that AOTAutograd is compiling may change."""
    inputs = forward_metadata().input_info
    written = [number for number, info in enumerate(inputs) if info.mutates_data]
    return range(count) if written and len(inputs) != count else written  # it has merged those that alias


@stage("tracing")
def _compile(
    module: torch.fx.GraphModule, examples: Sequence[Any], arguments: Sequence[Any], freezing: bool
) -> Callable[..., Any]:
    """`arguments` are those of a call. `examples` are Dynamo's, which have symbolic numbers and may be fake."""
    substitute_calls(module)
    reduce_symbols(module.graph)
    trace = record(module, arguments, freezing)
    if trace is not None:
        obstacles = find_obstacles(trace)
        if not any(step.is_operator for step in obstacles):  # the others work out numbers
            return make_runner(trace, obstacles)

    written: list[int] = []

    def compile_forward(
        graph: torch.fx.GraphModule, inputs: Sequence[Any], freezing: bool = False
    ) -> Callable[..., Any]:
        written.extend(_written_inputs(len(examples)))
        return _compile_functional(graph, inputs, freezing)

    compiled = aot_autograd(
        module,
        examples,
        fw_compiler=compile_forward,
        bw_compiler=_compile_functional,
        inference_compiler=partial(compile_forward, freezing=freezing),
        partition_fn=partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    return with_writes_checked(compiled, module, arguments, written) if written else compiled


class Saveable:
    """What `aot_compile` gets. Once loaded, it compiles at its first call, whose grad mode Dynamo has checked."""

    def __init__(self, dumps: Callable[[], bytes], freezing: bool, compiled: Callable[..., Any] | None = None) -> None:
        self.dumps, self.freezing, self.compiled = dumps, freezing, compiled

    def __call__(self, *arguments: Any) -> Any:
        if self.compiled is None:
            with load_graph(self.dumps()) as (module, fakes):
                self.compiled = without_restarts(partial(_compile, module, fakes, arguments, self.freezing))
        return self.compiled(*arguments)

    @classmethod
    def serialize_compile_artifacts(cls, function: "Saveable") -> bytes:
        return pickle.dumps((function.dumps(), function.freezing))

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "Saveable":
        graph, freezing = pickle.loads(data)
        return cls(lambda: graph, freezing)


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    freezing = _wants_freezing(mode, options or {})
    compile_graph = partial(_compile, module, examples, examples, freezing)
    if is_saving():
        return Saveable(SavedGraph(module, examples).dumps, freezing, without_restarts(compile_graph))
    # Beside a step of training, a few unused inputs cost nothing, whereas tracing twice is slow.
    is_training = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in examples)
    return without_restarts(compile_graph) if is_training else compile_graph()


mark_serializable(Saveable)
backend.reset = forget_snapshots  # type: ignore[attr-defined]  # `torch.compiler.reset` calls it
