"""Walks graphs, and holds the table of rules. A rule takes the node and then its operands' values."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dotfuse.errors import DTypeError, LimitError, ShapeError
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.ops import ELEMENTWISE
from dotfuse.ir.types import ArrayType

Arrays = Sequence[np.ndarray]
Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def evaluate(graph: Graph, arrays: Sequence[Any]) -> list[np.ndarray]:
    """The graph's outputs, as new row-major arrays."""
    arrays = [np.asarray(array) for array in arrays]
    if len(arrays) != len(graph.parameters):
        raise DTypeError(f"{graph.name} takes {len(graph.parameters)} arguments, got {len(arrays)}")
    for number, (parameter, array) in enumerate(zip(graph.parameters, arrays, strict=True)):
        found = ArrayType(array.dtype, array.shape)
        if found != parameter.type:
            error = ShapeError if found.dtype == parameter.dtype else DTypeError
            raise error(f"argument {number} of {graph.name} must be {parameter.type}, got {found}", parameter.source)
    try:
        with np.errstate(all="ignore"):
            return [np.array(result, order="C") for result in run(graph, arrays)]
    except MemoryError as error:
        raise LimitError(f"there is not enough memory to interpret {graph.name}: {error}") from None


def evaluate_node(node: Node, arrays: Sequence[Any]) -> list[np.ndarray]:
    """The results of one op, which may be views of `arrays`. For `get-tuple-element`, pass all of the elements."""
    with np.errstate(all="ignore"):
        return _apply(node, [np.asarray(array) for array in arrays])


def _apply(node: Node, arrays: Arrays) -> list[np.ndarray]:
    found = RULES[node.op](node, *arrays)
    return [np.asarray(result) for result in found] if isinstance(found, list) else [np.asarray(found)]


def run(graph: Graph, arrays: Arrays, apply: Callable[[Node, Arrays], list[np.ndarray]] = _apply) -> list[np.ndarray]:
    values = {parameter: [array] for parameter, array in zip(graph.parameters, arrays, strict=True)}
    outputs, users = set(graph.outputs), graph.users
    for node in graph.nodes:
        if node in values:
            continue
        values[node] = apply(node, [array for operand in node.operands for array in values[operand]])
        for operand in node.operands:
            if users[operand][-1] is node and operand not in outputs:
                values.pop(operand, None)
    return [values[output][0] for output in graph.outputs]


def _is_pointwise(node: Node) -> bool:
    passes_through = node.op in ("parameter", "constant", "reshape", "broadcast", "bitcast-convert")
    return node.size == 1 and (passes_through or node.op in ELEMENTWISE)


def _apply_pointwise(node: Node, arrays: Arrays) -> list[np.ndarray]:
    if node.op in ("reshape", "broadcast"):
        return list(arrays)
    return [node.attrs["value"].reshape(())] if node.op == "constant" else _apply(node, arrays)


def run_pointwise(graph: Graph, arrays: Arrays) -> list[np.ndarray]:
    """Run a graph of scalars at every position of arrays of one shape."""
    shape = arrays[0].shape
    if all(map(_is_pointwise, graph.nodes)):
        return [np.broadcast_to(result, shape) for result in run(graph, arrays, _apply_pointwise)]
    results = [np.empty(shape, output.dtype) for output in graph.outputs]
    for index in np.ndindex(shape):
        for result, value in zip(results, run(graph, [np.asarray(array[index]) for array in arrays]), strict=True):
            result[index] = value
    return results
