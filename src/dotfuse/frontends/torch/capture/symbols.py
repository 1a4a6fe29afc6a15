"""Guards that leave fewer symbols in Dynamo's graph, added before it is traced."""

from typing import Any

import torch
import torch.nn.functional as F

from dotfuse.frontends.torch.trace import formula_or_number, mapped
from dotfuse.runtime.torch_internals import float_in


def example_of(node: torch.fx.Node) -> Any:
    return node.meta.get("example_value")


def _tie_lengths(graph: torch.fx.Graph) -> None:
    """Attention needs as many values as keys, but Dynamo gives those in each layer's cache a symbol of their own."""
    for node in graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        lengths = [
            fake.shape[-2] for fake in map(example_of, node.args[1:3]) if fake is not None and not fake.is_nested
        ]
        if len(lengths) == 2 and all(isinstance(x, torch.SymInt) and x.node.hint is not None for x in lengths):
            bool(lengths[0] == lengths[1])  # the guard makes one symbol of the two


def _fix_floats_in_sizes(graph: torch.fx.Graph) -> None:
    """Sizes are then formulas of integers alone, even after resizing by a scale that is a float."""
    numbers = (float_in(example_of(node)) for node in graph.find_nodes(op="placeholder"))
    floats = {x.node.expr: x for x in numbers if x is not None and x.node.expr.is_Symbol}

    def fix(fake: torch.Tensor) -> None:
        for size in () if fake.is_nested else fake.shape:
            for symbol in getattr(formula_or_number(size), "free_symbols", ()):
                if symbol in floats:
                    float(floats.pop(symbol))

    for node in graph.nodes if floats else ():
        mapped(fix, torch.Tensor, example_of(node))


def reduce_symbols(graph: torch.fx.Graph) -> None:
    _tie_lengths(graph)
    _fix_floats_in_sizes(graph)
