"""Nodes and graphs. Nodes never change: a pass builds new ones."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from dotfuse.errors import Source
from dotfuse.ir.once import made_once
from dotfuse.ir.types import ArrayType

_place: ContextVar[tuple[Source | None, str | None]] = ContextVar("place", default=(None, None))


@contextmanager
def located(source: Source | None, origin: str | None = None) -> Iterator[None]:
    """Stamp the nodes built inside with the user's line, and with the HLO opcode that they stand for."""
    token = _place.set((source, origin))
    try:
        yield
    finally:
        _place.reset(token)


def current_source() -> Source | None:
    return _place.get()[0]


class Node:
    """One op. With several results it has several `types`, and `get-tuple-element` nodes pick from them."""

    __slots__ = ("attrs", "dtype", "op", "operands", "origin", "shape", "source", "types")
    __array_ufunc__ = None  # so that a NumPy scalar leaves an operator to the node

    if TYPE_CHECKING:  # `arrays/elementwise.py` supplies the operators, since they need the ops

        def __neg__(self) -> "Node": ...
        def __add__(self, other: Any) -> "Node": ...

        __abs__ = __invert__ = __neg__
        __sub__ = __mul__ = __truediv__ = __mod__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmod__ = __rpow__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__

    def __init__(self, op: str, operands: Sequence["Node"], types: Sequence[ArrayType], attrs: dict[str, Any]) -> None:
        self.op, self.operands, self.types, self.attrs = op, tuple(operands), tuple(types), attrs
        self.dtype, self.shape = self.types[0]
        self.source, origin = _place.get()
        self.origin = origin or op

    @property
    def type(self) -> ArrayType:
        return self.types[0]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_operands(self, operands: Sequence["Node"], **attrs: Any) -> "Node":
        """The same op on other operands of the same types, with any `attrs` replaced."""
        if not attrs and tuple(operands) == self.operands:
            return self
        node = Node(self.op, operands, self.types, self.attrs | attrs)
        node.source, node.origin = self.source, self.origin
        return node

    def __repr__(self) -> str:
        return f"<{self.op} {', '.join(map(str, self.types))}>"


def in_order(outputs: Iterable[Node], operands_of: Callable[[Node], Sequence[Node]] | None = None) -> list[Node]:
    """Every node that `outputs` need, operands first."""
    order: list[Node] = []
    done: dict[Node, bool] = {}
    stack = list(outputs)[::-1]
    while stack:
        node = stack[-1]
        if node not in done:
            done[node] = False
            stack.extend(n for n in reversed(operands_of(node) if operands_of else node.operands) if n not in done)
            continue
        stack.pop()
        if not done[node]:
            done[node] = True
            order.append(node)
    return order


class Graph:
    """A function from arrays to arrays. There are no tuples, and a subgraph captures nothing."""

    def __init__(self, parameters: Sequence[Node], outputs: Sequence[Node], name: str = "main") -> None:
        self.parameters, self.outputs, self.name = tuple(parameters), tuple(outputs), name

    @made_once
    def nodes(self) -> list[Node]:
        """The live nodes, operands first."""
        return in_order(self.outputs)

    @made_once
    def users(self) -> dict[Node, list[Node]]:
        """For each live node, its users, once for each use. Being an output is not a use."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        return users
