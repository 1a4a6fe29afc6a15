"""Recording functions of nodes, such as those in `arrays/`, on traced arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from dotfuse.arrays import shapes
from dotfuse.errors import DotfuseError
from dotfuse.frontends.numpy.array import FUNCTIONS, Traced, traced
from dotfuse.frontends.numpy.library.operands import lift, node_as
from dotfuse.frontends.numpy.library.results import as_ndarray, common_order
from dotfuse.frontends.numpy.trace import current, emit
from dotfuse.ir import ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import S64, DType


def record(function: Callable[..., Any], *arguments: Any) -> Any:
    """Record a pure function of nodes and hashable values. It gives a node, or a list of them."""
    found = emit(function, *[x.node if type(x) is Traced else x for x in arguments])
    return traced(found) if isinstance(found, Node) else [traced(node) for node in found]


def _broadcast_then(function: Callable[..., Node], settings: tuple[Any, ...], *nodes: Node) -> Node:
    return function(*settings, *shapes.broadcast_together(*nodes))


def pointwise(
    function: Callable[..., Node], settings: tuple[Any, ...], operands: Sequence[Any], dtypes: Sequence[DType]
) -> Any:
    """Record `function(*settings, *nodes)` on operands that are converted to `dtypes` and broadcast together."""
    node = current().emit(_broadcast_then, function, settings, *map(node_as, operands, dtypes))
    return traced(node, common_order(operands, node.shape) if len(node.shape) > 1 else None)


def hlo(opcode: str, *arrays: Any) -> Any:
    """An elementwise op with HLO's meaning, in the type of the first operand."""
    return pointwise(ops.elementwise, (opcode,), arrays, [arrays[0].dtype] * len(arrays))


def fail_if(condition: Any, kind: type[DotfuseError], cause: str) -> None:
    """Make the call raise an error if a traced scalar turns out to be true."""
    current().check(condition.node, kind, cause)


def positions(size: int, dim: int = 0, rank: int = 1, dtype: DType = S64) -> Any:
    """0, 1, 2, ... along one dim of an array whose other dims have size 1."""
    return record(shapes.positions, tuple(size if d == dim else 1 for d in range(rank)), dim, dtype)


def _apply_graph(function: Callable[..., Sequence[Node]], operands: Sequence[Any]) -> list[Traced]:
    return [as_ndarray(result) for result in record(function, *map(lift, operands))]


FUNCTIONS[Traced.apply_graph] = _apply_graph
