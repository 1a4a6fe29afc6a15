"""Constant folding, where it is cheap and makes nothing bigger. Weights stay as they are stored."""

import numpy as np

from dotfuse.ir import ops
from dotfuse.ir.constants import derived, made
from dotfuse.ir.graph import Node, in_order
from dotfuse.ir.sizes import varies
from dotfuse.ir.types import FLOATS
from dotfuse.passes.rewrite import SMALL, Replacement, Rules

RULES = Rules()

_NEVER = {"parameter", "constant", "iota", "size", "broadcast", "while", "conditional", "callback", "get-tuple-element"}
# The most elements that NumPy computes in about the time that a kernel takes to compile.
_CHEAP = 1 << 20


@RULES.on(*ops.OPS.keys() - _NEVER)
def fold(node: Node) -> Replacement:
    for operand in node.operands:
        if (operand.operands[0] if operand.op == "broadcast" else operand).op != "constant":
            return None
    if not _is_worth_folding(node):
        return None
    if node.size > SMALL:
        return ops.constant(value=made(_shared_value, node))
    return [ops.constant(value=made(_small_value, node, number)) for number in range(len(node.types))]


def _small_value(node: Node, number: int) -> np.ndarray:
    return np.array(_values(node)[number])


def _shared_value(node: Node) -> np.ndarray:
    """One array for every graph that computes it from the same weights, so that it is stored and packed once."""
    nodes = in_order([node])
    recipe = tuple(
        (x.op, x.type, tuple(map(nodes.index, x.operands)), None if x.op == "constant" else repr(x.attrs))
        for x in nodes
    )
    sources = [x.attrs["value"] for x in nodes if x.op == "constant"]
    return derived(recipe, sources, lambda: np.asarray(_values(node)[0]))


def _is_worth_folding(node: Node) -> bool:
    stored = [operand for operand in node.operands if operand.op == "constant"]
    if not stored or varies(*(size for each in (node, *node.operands) for size in each.shape)):
        return False
    if max(each.size for each in (node, *node.operands)) <= SMALL:
        return node.op != "reduce-window" or all(max(dim) <= SMALL for dim in node.attrs["window"])
    # Integers are left alone, since arithmetic on big ones is how quantised weights are unpacked.
    return (
        node.op in ops.ELEMENTWISE
        and node.size <= _CHEAP
        and any(operand.dtype in FLOATS and operand.dtype.itemsize >= node.dtype.itemsize for operand in stored)
    )


def _values(node: Node) -> list[np.ndarray]:
    from dotfuse.ir.interpreter import evaluate_node  # many programs fold nothing, and start sooner without it

    if node.op == "constant":
        return [node.attrs["value"]]
    return evaluate_node(node, [_values(operand)[0] for operand in node.operands])
