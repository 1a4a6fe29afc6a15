"""Rules that remove work on empty arrays. They come first, so no other rule meets one."""

import numpy as np

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.passes.patterns import PRODUCTS
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()


@RULES.on(*ops.OPS.keys() - {"parameter", "constant", "while", "conditional", "callback", "get-tuple-element"})
def empty_result(node: Node) -> Replacement:
    if 0 not in node.shape:
        return None
    return [ops.constant(value=np.empty(shape, dtype)) for dtype, shape in node.types]


@RULES.on(*PRODUCTS)
def empty_sum(node: Node) -> Replacement:
    lhs, rhs = node.operands
    return build.full_like(node, 0) if 0 in lhs.shape or 0 in rhs.shape else None


@RULES.on("reduce", "reduce-window", "pad")
def only_initial_values(node: Node) -> Replacement:
    if 0 not in node.operands[0].shape:
        return None
    return [build.broadcast_to(initial, node.shape) for initial in node.operands[len(node.types) :]]


@RULES.on("concatenate")
def drop_empty_parts(node: Node) -> Replacement:
    parts = [part for part in node.operands if 0 not in part.shape]
    return node.with_operands(parts) if len(parts) < len(node.operands) else None


@RULES.on("gather")
def gather_from_nothing(node: Node) -> Replacement:
    return build.full_like(node, 0) if 0 in node.operands[0].shape else None


@RULES.on("scatter")
def scatter_of_nothing(node: Node) -> Replacement:
    return node.operands[: len(node.types)] if 0 in node.operands[-1].shape else None


@RULES.on("dynamic-update-slice")
def update_of_nothing(node: Node) -> Replacement:
    return node.operands[0] if 0 in node.operands[1].shape else None


@RULES.on("select-and-scatter")
def no_windows(node: Node) -> Replacement:
    _, source, initial = node.operands
    return build.broadcast_to(initial, node.shape) if 0 in source.shape else None
