"""Give each dot the types that the contraction generator takes."""

from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F32, F64, FLOATS, INTEGERS, PRED, S8, S32, S64, U8, DType
from dotfuse.passes.patterns import dot_labels, rebuilt, spread
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()

# For each type that sums are kept in, the operands that it takes.
OPERAND_TYPES = {
    F32: FLOATS - {F64},
    F64: frozenset({F64}),
    S32: frozenset(dtype for dtype in INTEGERS if dtype.itemsize <= 4),
    S64: frozenset({S64}),
}


@RULES.on("dot")
def sum_in_supported_type(node: Node) -> Replacement:
    lhs, rhs = node.operands
    taken = OPERAND_TYPES.get(node.dtype, ())
    if lhs.dtype in taken and rhs.dtype in taken:
        return None
    dtypes = node.dtype, lhs.dtype, rhs.dtype
    total = S64 if node.dtype.itemsize == 8 else S32
    if not FLOATS.isdisjoint(dtypes):
        total = F64 if F64 in dtypes else F32
    operands = [x if x.dtype in OPERAND_TYPES[total] else _taken(x, total) for x in node.operands]
    return build.cast(rebuilt(node, operands, dtype=total), node.dtype)


def _taken(x: Node, total: DType) -> Node:
    return build.cast(x, U8 if (x.dtype, total) == (PRED, S32) else total)


# For targets whose instruction for bytes takes one signed and one unsigned factor.
MIXED_SIGNS = Rules()


@MIXED_SIGNS.on("dot")
def mix_signs(node: Node) -> Replacement:
    """Flipping its top bit adds 128 to an s8 read as u8, and takes 128 from a u8 read as s8."""
    lhs, rhs = node.operands
    if node.dtype != S32 or lhs.dtype != rhs.dtype or lhs.dtype not in (S8, U8) or lhs is rhs:
        return None
    top_bit, other_type = (-128, U8) if rhs.dtype == S8 else (128, S8)
    product = rebuilt(node, [lhs, build.cast(rhs ^ top_bit, other_type)])
    sums = build.reduce_with("add", build.cast(lhs, S32), node.attrs["contracting"][0])
    dims = [label for label in dot_labels(node)[0] if label >= 0]
    return product + spread(sums * top_bit, node.shape, dims)
