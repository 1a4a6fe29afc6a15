"""What `torch.compile(model, backend="dotfuse")` calls with each graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from dotfuse.errors import ArgumentError
from dotfuse.frontends.torch import functional
from dotfuse.frontends.torch.decompositions import decompositions
from dotfuse.frontends.torch.lowering import find_obstacles
from dotfuse.frontends.torch.plans import forget_snapshots
from dotfuse.frontends.torch.record import record
from dotfuse.frontends.torch.runner import make_runner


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


def _compile_functional(
    module: torch.fx.GraphModule, examples: Sequence[Any], freezing: bool = False, unversioned: bool = False
) -> Callable[..., Any]:
    from functorch.compile import make_boxed_func

    weights = torch._guards.TracingContext.get().fw_metadata.static_input_indices if freezing else ()
    trace = functional.read(module, weights)
    trace.unversioned = unversioned
    return make_boxed_func(make_runner(trace, find_obstacles(trace)))


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    freezing = _wants_freezing(mode, options or {})
    unversioned = any(isinstance(example, torch.Tensor) and example.is_inference() for example in examples)
    trace = record(module, examples, freezing)
    if trace is not None and not find_obstacles(trace):
        trace.unversioned = unversioned
        return make_runner(trace, {})

    from functorch.compile import min_cut_rematerialization_partition
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(
        fw_compiler=_compile_functional,
        inference_compiler=partial(_compile_functional, freezing=freezing, unversioned=unversioned),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, examples)


backend.reset = forget_snapshots  # type: ignore[attr-defined]  # `torch.compiler.reset` calls it
