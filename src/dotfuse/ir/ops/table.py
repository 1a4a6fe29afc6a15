"""The table of ops, and the checks that their constructors share."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from dotfuse.errors import DTypeError, LimitError, ShapeError
from dotfuse.ir.graph import Graph, Node, current_source
from dotfuse.ir.sizes import Size
from dotfuse.ir.types import ALL, MAX_ELEMENTS, MAX_RANK, ArrayType, DType

Constructor = TypeVar("Constructor", bound=Callable[..., Node])

OPS: dict[str, Callable[..., Node]] = {}


def op(name: str) -> Callable[[Constructor], Constructor]:
    def register(constructor: Constructor) -> Constructor:
        OPS[name] = constructor
        return constructor

    return register


def listed(things: Iterable[Any]) -> str:
    return " and ".join(str(thing.type if isinstance(thing, Node) else thing) for thing in things)


def bad_shape(cause: str, hint: str | None = None) -> ShapeError:
    return ShapeError(cause, current_source(), hint)


def bad_dtype(cause: str) -> DTypeError:
    return DTypeError(cause, current_source())


def array_type(dtype: DType, shape: Iterable[int]) -> ArrayType:
    """A checked type, for ops that take it from their attributes or may grow their operand."""
    found = ArrayType(dtype, tuple([size if type(size) is Size and size > 1 else int(size) for size in shape]))
    if dtype not in ALL:
        raise bad_dtype(f"the element type {dtype} is not supported")
    if len(found.shape) > MAX_RANK:
        raise LimitError(f"rank {len(found.shape)} is past the limit of {MAX_RANK}", current_source())
    if any(size < 0 for size in found.shape):
        raise bad_shape(f"{found} has a negative size")
    # Strides are products of sizes, so an empty array is held to the limit too.
    if math.prod(filter(None, found.shape)) > MAX_ELEMENTS:
        raise LimitError(f"{found} is past the limit of {MAX_ELEMENTS} elements", current_source())
    return found


def check_reach(name: str, distances: Iterable[int]) -> None:
    """Keeps arithmetic on positions within 64 bits."""
    if any(abs(distance) > MAX_ELEMENTS for distance in distances):
        raise LimitError(f"{name} reaches past the limit of {MAX_ELEMENTS} elements", current_source())


def check_dims(name: str, dims: Sequence[int], rank: int) -> None:
    if len(set(dims)) != len(dims) or not all(0 <= dim < rank for dim in dims):
        raise bad_shape(f"{name}: {list(dims)} are not distinct dims of an array of rank {rank}")


def check_same_shape(name: str, operands: Sequence[Node]) -> None:
    if any(operand.shape != operands[0].shape for operand in operands):
        raise bad_shape(f"{name} needs operands of one shape, got {listed(operands)}")


def check_same_dtype(name: str, operands: Sequence[Node]) -> None:
    if any(operand.dtype != operands[0].dtype for operand in operands):
        raise bad_dtype(f"{name} needs operands of one element type, got {listed(operands)}")


def check_signature(name: str, graph: Graph, takes: Sequence[ArrayType], gives: Sequence[ArrayType]) -> None:
    for verb, nodes, wanted in (("take", graph.parameters, takes), ("give", graph.outputs, gives)):
        if [node.type for node in nodes] != list(wanted):
            raise bad_shape(f"{name}: {graph.name} must {verb} {listed(wanted)}, not {listed(nodes)}")


def scalars(operands: Sequence[Node]) -> list[ArrayType]:
    return [ArrayType(operand.dtype, ()) for operand in operands]


@op("get-tuple-element")
def get_tuple_element(node: Node, *, index: int) -> Node:
    if not 0 <= index < len(node.types):
        raise bad_shape(f"{node} has no result {index}")
    return Node("get-tuple-element", [node], [node.types[index]], {"index": index})


def results(node: Node) -> list[Node]:
    """One node for each result of an op that may have several."""
    return [node] if len(node.types) == 1 else [get_tuple_element(node, index=i) for i in range(len(node.types))]
