"""Small ops that the back end takes in one form only."""

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import S32, S64
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()


@RULES.on("iota")
def integer_iota(node: Node) -> Replacement:
    if node.dtype in (S32, S64):
        return None
    dim = node.attrs["dim"]
    return build.cast(ops.iota(dtype=S32 if node.shape[dim] < 2**31 else S64, shape=node.shape, dim=dim), node.dtype)


@RULES.on("pad")
def crop_before_padding(node: Node) -> Replacement:
    x, fill = node.operands
    if all(low >= 0 and high >= 0 for low, high, _ in node.attrs["padding"]):
        return None
    starts, limits, padding = [], [], []
    for size, total, (low, high, interior) in zip(x.shape, node.shape, node.attrs["padding"], strict=True):
        step = interior + 1
        first, last = max(-(low // step), 0), size - 1 - max(-(high // step), 0)
        if first > last:
            return build.broadcast_to(fill, node.shape)
        starts.append(first)
        limits.append(last + 1)
        padding.append((low + first * step, total - 1 - (low + last * step), interior))
    return ops.pad(ops.slice_(x, starts=starts, limits=limits, strides=[1] * x.rank), fill, padding=padding)
