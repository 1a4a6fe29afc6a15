"""A softmax divides once for each row, and multiplies each element."""

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F32, F64, FLOATS
from dotfuse.passes.patterns import uniform_value
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()


def _reduced_dims(spread: Node, name: str, x: Node) -> list[int] | None:
    """The dims along which `spread` repeats the sum or the maximum of `x`, if that is what it does."""
    if spread.op != "broadcast":
        return None
    found = spread.operands[0]
    while name == "add" and found.op == "convert" and found.dtype in FLOATS:
        found = found.operands[0]
    if found.op != "reduce" or found.operands[0] is not x or build.monoid_of(found.attrs["combiner"]) != name:
        return None
    dims = sorted(found.attrs["dims"])
    in_place = list(spread.attrs["dims"]) == [dim for dim in range(x.rank) if dim not in dims]
    return dims if in_place and uniform_value(found.operands[1]) == build.identity(name, x.dtype) else None


@RULES.on("divide")
def multiply_by_reciprocal(node: Node) -> Replacement:
    """The largest power is 1, so the sum is from 1 to the row's length, and its reciprocal is in range."""
    powers, sums = node.operands
    if node.dtype not in (F32, F64) or powers.op != "exponential" or powers.operands[0].op != "subtract":
        return None
    x, shift = powers.operands[0].operands
    dims = _reduced_dims(sums, "add", powers)
    if dims is None or dims != _reduced_dims(shift, "maximum", x):
        return None
    reciprocals = ops.elementwise("divide", build.full_like(sums.operands[0], 1), sums.operands[0])
    return ops.elementwise("multiply", powers, sums.with_operands([reciprocals]))
