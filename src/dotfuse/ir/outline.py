"""A graph as three lists: its structure, its sizes and its constants. Graphs are compared by these."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from dotfuse.ir.constants import digest_of
from dotfuse.ir.graph import Graph, Node

# The attributes whose numbers are sizes or positions, and not dims or settings.
SIZE_ATTRS = frozenset({"layout", "limits", "padding", "shape", "sizes", "slice_sizes", "starts"})


def flattened(thing: Any) -> Iterator[int]:
    if isinstance(thing, tuple):
        for part in thing:
            yield from flattened(part)
    else:
        yield thing


def refilled(thing: Any, numbers: Iterator[int]) -> Any:
    """The same nesting, with other numbers."""
    if not isinstance(thing, tuple):
        return next(numbers)
    parts = [refilled(part, numbers) for part in thing]
    return tuple(parts) if type(thing) is tuple else type(thing)(*parts)


class Outline:
    """`sizes` has, for each of `nodes` in turn, those in its attributes and then the shapes of its results."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = list(dict.fromkeys([*graph.parameters, *graph.nodes]))
        self.sizes: list[int] = []
        self.constants: list[np.ndarray] = []
        self.ops = {node.op for node in self.nodes}
        self.inner: dict[Graph, Outline] = {}
        number = {node: place for place, node in enumerate(self.nodes)}.__getitem__
        lines = [self._line(node, tuple(map(number, node.operands))) for node in self.nodes]
        self.structure: Hashable = len(graph.parameters), tuple(lines), tuple(map(number, graph.outputs))

    def _line(self, node: Node, operands: tuple[int, ...]) -> Hashable:
        settings = []
        for name, setting in node.attrs.items():
            if name in SIZE_ATTRS:
                self.sizes += flattened(setting)
            elif isinstance(setting, np.ndarray):
                self.constants.append(setting)
            else:
                settings.append((name, self._setting(setting)))
        for _, shape in node.types:
            self.sizes += shape
        return node.op, operands, tuple(settings), *[(dtype.name, len(shape)) for dtype, shape in node.types]

    def _setting(self, setting: Any) -> Hashable:
        """A subgraph is all structure."""
        if isinstance(setting, Graph):
            inner = self.inner[setting] = self.inner.get(setting) or Outline(setting)
            self.ops |= inner.ops
            return inner.structure, tuple(inner.sizes), *map(digest_of, inner.constants)
        return tuple(map(self._setting, setting)) if type(setting) is tuple else setting
