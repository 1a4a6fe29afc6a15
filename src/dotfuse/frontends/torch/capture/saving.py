"""What `aot_compile` saves: Dynamo's graph and its inputs' fake tensors, in PyTorch's own format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.trace import AtenValue
from dotfuse.runtime.torch_internals import dump_graph, loaded_graph

_KEPT = ("stack_trace", "tensor_dict", "unbacked_bindings")  # of what Dynamo notes on a node


class SavedGraph:
    """A copy of a graph that has not been compiled yet. It shares the original's symbols, and so its later guards."""

    def __init__(self, module: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        self.fakes = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
        self.is_reshaped = any(map(_is_reshaped, self.fakes, examples))
        self.module = _bare_copy(module)

    def dumps(self) -> bytes:
        if self.is_reshaped:
            raise UnsupportedError("a graph that changes the shape or strides of an input in place cannot be saved")
        return dump_graph(self.module, self.fakes)


def _is_reshaped(fake: Any, example: Any) -> bool:
    """Dynamo's fake tensor is as the graph leaves it."""
    if not isinstance(fake, torch.Tensor) or (value := AtenValue(fake)).obstacle:
        return False
    return (value.shape, value.strides) != (example.shape, example.stride())


def _bare_copy(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in graph.nodes:
        node.meta, node.type = {key: node.meta[key] for key in _KEPT if key in node.meta}, None
    bare = torch.fx.GraphModule(module, graph)
    for name, child in list(bare.named_children()):
        if isinstance(child, torch.fx.GraphModule):
            setattr(bare, name, _bare_copy(child))
    return bare


@contextmanager
def load_graph(data: bytes) -> Iterator[tuple[torch.fx.GraphModule, Sequence[Any]]]:
    """The graph and its fake inputs, which can be compiled inside the `with`."""
    with loaded_graph(data) as (module, fakes):
        for node, fake in zip(module.graph.find_nodes(op="placeholder"), fakes, strict=True):
            node.meta["example_value"] = fake
        yield module, fakes
