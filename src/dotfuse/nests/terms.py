"""Scalar expressions in a flat, hashable form, as kernel specs hold them."""

from typing import Any, NamedTuple

import numpy as np

from dotfuse.errors import UnsupportedError
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.ops import ELEMENTWISE
from dotfuse.ir.types import DType
from dotfuse.passes.softmax import is_never_positive


class Term(NamedTuple):
    """An elementwise op on earlier terms, with `detail` as its attributes' items, or one of these leaves:

    constant   `detail` is the value's bytes
    argument   `detail` is its number
    load       `detail` numbers an access; the term in `args`, if any, is an s64 added to the position
    position   `detail` numbers an access, whose position is the value
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    detail: Any = ()


class Formula(NamedTuple):
    """A combiner or a comparator."""

    terms: tuple[Term, ...]
    outputs: tuple[int, ...]


def is_elementwise(node: Node) -> bool:
    return node.op in ELEMENTWISE or (node.op == "bitcast-convert" and node.shape == node.operands[0].shape)


def constant_term(value: np.ndarray) -> Term:
    return Term("constant", value.dtype, (), value.tobytes())


def op_term(node: Node, args: tuple[int, ...]) -> Term:
    if node.op == "exponential" and is_never_positive(node.operands[0]):
        return Term(node.op, node.dtype, args, (("up_to_zero", True),))
    return Term(node.op, node.dtype, args, tuple(item for item in node.attrs.items() if item[0] != "dtype"))


def formula_of(graph: Graph) -> Formula:
    terms = [Term("argument", parameter.dtype, (), i) for i, parameter in enumerate(graph.parameters)]
    numbers = {parameter: i for i, parameter in enumerate(graph.parameters)}
    for node in graph.nodes:
        if node in numbers:
            continue
        if node.size == 1 and node.op in ("reshape", "broadcast"):
            numbers[node] = numbers[node.operands[0]]
            continue
        if node.size != 1 or not (node.op == "constant" or is_elementwise(node)):
            cause = f"{node.origin} on {node.type} is not supported inside the scalar computation {graph.name}"
            raise UnsupportedError(cause, node.source)
        numbers[node] = len(terms)
        args = tuple(numbers[operand] for operand in node.operands)
        terms.append(constant_term(node.attrs["value"]) if node.op == "constant" else op_term(node, args))
    return Formula(tuple(terms), tuple(numbers[output] for output in graph.outputs))
