"""Rules that give a product its operands as they are stored."""

from dotfuse.arrays.products import contract
from dotfuse.ir.graph import Node
from dotfuse.ir.types import BF16, F32, INTEGERS, NARROW_FLOATS, S32, DType
from dotfuse.passes.patterns import PRODUCTS, VIEWS, as_repetition, dot_labels, rebuilt, spread, widens
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()


@RULES.on("dot")
def absorb_transpose(node: Node) -> Replacement:
    """Only where the free dims keep their order, so that no transpose comes between the dot and its users."""
    for side, operand in enumerate(node.operands):
        if operand.op != "transpose":
            continue
        permutation = operand.attrs["permutation"]
        pairs = {role: list(node.attrs[role]) for role in ("contracting", "batch")}
        used = pairs["contracting"][side] + pairs["batch"][side]
        free = [source for dim, source in enumerate(permutation) if dim not in used]
        if free != sorted(free):
            continue
        for pair in pairs.values():
            pair[side] = [permutation[dim] for dim in pair[side]]
        operands = list(node.operands)
        operands[side] = operand.operands[0]
        return rebuilt(node, operands, **pairs)
    return None


@RULES.on("dot")
def drop_broadcast_dims(node: Node) -> Replacement:
    """A batch dim along which one operand repeats is a free dim of the other. A repeated free dim is computed once."""
    for side in (1, 0):
        operand = node.operands[side]
        if (found := as_repetition(operand)) is None:
            continue
        labels, batch = dot_labels(node), node.attrs["batch"][side]
        kept = [
            dim
            for dim, label in enumerate(labels[side])
            if label < 0 or dim in found.dims or (operand.shape[dim] == 1 and dim not in batch)
        ]
        if len(kept) == operand.rank:
            continue
        operands = list(node.operands)
        operands[side], labels[side] = found.over(kept, operand.shape), [labels[side][dim] for dim in kept]
        out = [dim for dim in range(node.rank) if dim in labels[0] or dim in labels[1]]
        return spread(contract(operands[0], labels[0], operands[1], labels[1], out, node.dtype), node.shape, out)
    return None


_MAX_VIEWS_CROSSED = 8


def narrow_operands(*, keep_subnormals: bool) -> Rules:
    """The CPU's bf16 dot instruction flushes subnormals, so to keep them a bf16 operand must stay widened."""
    rules = Rules()
    floats = NARROW_FLOATS - {BF16} if keep_subnormals else NARROW_FLOATS
    taken = {F32: floats, S32: frozenset(dtype for dtype in INTEGERS if dtype.itemsize < 4)}

    @rules.on(*PRODUCTS)
    def drop_widening(node: Node) -> Replacement:
        operands = tuple(_unwidened(operand, taken.get(node.dtype, frozenset())) for operand in node.operands)
        return rebuilt(node, operands) if operands != node.operands else None

    return rules


def _unwidened(operand: Node, taken: frozenset[DType]) -> Node:
    views: list[Node] = []
    x = operand
    while x.op in VIEWS and len(views) < _MAX_VIEWS_CROSSED:
        views.append(x)
        x = x.operands[0]
    if x.op != "convert" or x.operands[0].dtype not in taken or not widens(x.operands[0].dtype, x.dtype):
        return operand
    x = x.operands[0]
    for view in reversed(views):
        x = rebuilt(view, [x])
    return x
