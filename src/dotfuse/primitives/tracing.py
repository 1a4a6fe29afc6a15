"""A primitive that is called inside `jit` adds its graph to the trace."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.primitives.graphs.recipe import StoredRecipe


class _Tracer(NamedTuple):
    """It is equal from call to call, so that tracing again finds the same compiled code."""

    how: StoredRecipe
    present: tuple[bool, ...]
    weak: tuple[tuple[int, type, Any], ...]  # positions and values. The type is there because 0 equals 0.0.

    def __call__(self, *nodes: Node) -> list[Node]:
        remaining = iter(nodes)
        stored = [next(remaining) if present else None for present in self.present]
        weak = {node: value for position, _, value in self.weak if (node := stored[position])}
        return [self.how.build(stored, weak, traced=True)[0]]


def traced_call(how: StoredRecipe, traced: Any, arguments: Sequence[Any]) -> Any:
    values = {position: _weak_value(thing) for position, thing in enumerate(arguments)}
    weak = tuple((position, type(value), value) for position, value in values.items() if value is not None)
    tracer = _Tracer(how, tuple(thing is not None for thing in arguments), weak)
    (result,) = traced.apply_graph(tracer, [thing for thing in arguments if thing is not None])
    if arguments[0] is None:
        return result
    np.copyto(arguments[0], result)
    return arguments[0]


def _weak_value(thing: Any) -> Any:
    """Only an int's value matters to the graph, through the check of its range."""
    if isinstance(thing, np.generic | bool):
        return None
    if isinstance(thing, int):
        return int(thing)
    if isinstance(thing, complex):
        return 0j
    return 0.0 if isinstance(thing, float) or getattr(type(thing), "is_weak", False) else None
