"""Quantised weights are padded to whole groups and panels, and a slice drops the padding.

That slice would keep the unpacking from fusing into the product, so the product takes the padding too.
"""

import math

import ml_dtypes
import numpy as np

from dotfuse.arrays.shapes import corner
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node, in_order
from dotfuse.ir.types import FLOATS, INTEGERS
from dotfuse.passes.patterns import VIEWS, dot_labels, rebuilt
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()

_MAX_GROWTH = 2
_MAX_FORMULA_NODES = 64


@RULES.on("dot")
def multiply_before_slicing(node: Node) -> Replacement:
    lhs, rhs = node.operands
    if rhs.op != "slice" or any(rhs.attrs["starts"]) or set(rhs.attrs["strides"]) != {1} or node.attrs["batch"][0]:
        return None
    whole = rhs.operands[0]
    if whole.op != "reshape" or whole.size > _MAX_GROWTH * rhs.size or not _is_finite_unpacking(whole):
        return None
    left, right = dot_labels(node)
    extra = {label: long - short for label, long, short in zip(right, whole.shape, rhs.shape, strict=True)}
    padding = [(0, extra.get(label, 0), 0) for label in left]
    if any(map(any, padding)):
        lhs = ops.pad(lhs, build.scalar(0, lhs.dtype), padding=padding)
    product = rebuilt(node, [lhs, whole])
    return corner(product, node.shape)


def _is_finite_unpacking(value: Node) -> bool:
    """Whether `value` is integers and constants, scaled and shifted within range: zero times it is then zero."""
    visits = iter(range(2 * _MAX_FORMULA_NODES))
    nodes = in_order([value], lambda x: x.operands if x.dtype in FLOATS and next(visits, None) is not None else ())
    if len(nodes) > _MAX_FORMULA_NODES or all(node.dtype not in INTEGERS for node in nodes):
        return False
    bounds: dict[Node, float] = {}
    for node in nodes:
        if node.dtype in INTEGERS:
            bounds[node] = 256.0**node.dtype.itemsize
            continue
        if node.dtype not in FLOATS:
            return False
        if node.op == "constant":
            bounds[node] = float(np.abs(node.attrs["value"]).max())
        elif node.op in VIEWS or node.op in ("convert", "add", "subtract", "multiply"):
            bounds[node] = (math.prod if node.op == "multiply" else sum)(bounds[x] for x in node.operands)
        else:
            return False
        if not bounds[node] < float(ml_dtypes.finfo(node.dtype).max) / 2:
            return False
    return True
