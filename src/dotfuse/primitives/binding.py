"""A node for each argument of a call, and the guards that keep that choice right."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotfuse.ir import ops
from dotfuse.ir.graph import Node
from dotfuse.primitives.graphs.product import matrix_transpose
from dotfuse.primitives.operands import PYTHON_NUMBERS, is_immutable, same_layout, same_view

_OUT, _A, _B = range(3)


class Binding:
    def __init__(self, arguments: Sequence[Any], is_product: bool) -> None:
        self.nodes: list[Node | None] = []
        self.feeds: dict[int, Node] = {}  # the parameters, by the position of the argument that supplies each
        self.weak: dict[Node, Any] = {}
        # Pairs of positions that must start at one address, and pairs that must not.
        self.same: list[tuple[int, int]] = []
        self.distinct: list[tuple[int, int]] = []
        for position, thing in enumerate(arguments):
            node = None
            if position != _OUT and same_view(arguments[_OUT], thing):
                self.same.append((_OUT, position))
                node = self.nodes[_OUT]
            elif is_product and position == _B:
                node = self._twin_of_a(arguments[_A], thing)
            self.nodes.append(node or self._new_node(position, thing))

    def _twin_of_a(self, a: Any, b: Any) -> Node | None:
        """The compiler computes one triangle only if it sees that both operands are one node."""
        node = self.nodes[_A]
        if node is None or type(a) is not np.ndarray:
            return node if a is b and is_immutable(a) else None
        transposed = a.ndim > 1 and same_layout(a.mT, b)
        if not transposed and not same_layout(a, b):
            return None
        if not same_view(a.mT if transposed else a, b):
            self.distinct.append((_A, _B))
            return None
        self.same.append((_A, _B))
        return matrix_transpose(node) if transposed else node

    def _new_node(self, position: int, thing: Any) -> Node | None:
        if thing is None:
            return None
        if is_immutable(thing):
            node = thing.as_graph()
            if getattr(type(thing), "is_weak", False):
                self.weak[node] = 0.0
            return node
        if isinstance(thing, np.ndarray | np.generic):
            node = ops.parameter(dtype=thing.dtype, shape=thing.shape)
        else:
            node = ops.parameter(dtype=PYTHON_NUMBERS[type(thing)], shape=())
            if type(thing) is not bool:
                self.weak[node] = thing
        self.feeds[position] = node
        return node
