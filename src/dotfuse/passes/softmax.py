"""What is known of the values in a softmax, however it is spelled."""

import math
from collections.abc import Collection

from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F32, F64, FLOATS
from dotfuse.passes.patterns import as_repetition, long_dims, only_moves_unit_dims, uniform_value
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()


def _reduction(spread: Node, name: str, x: Node, skipped: Collection[str]) -> Node | None:
    """The sum or the maximum of `x` that `spread` repeats along the dims that it reduces, past any `skipped` ops."""
    if spread.op != "broadcast" or (repeats := as_repetition(spread)) is None:
        return None
    found = repeats.source
    while (found.op in skipped and found.dtype in FLOATS) or (found.op == "reshape" and only_moves_unit_dims(found)):
        found = found.operands[0]
    if found.op != "reduce" or found.operands[0] is not x or build.monoid_of(found.attrs["combiner"]) != name:
        return None
    return found if repeats.dims == [dim for dim in long_dims(x.shape) if dim not in found.attrs["dims"]] else None


def is_never_positive(node: Node) -> bool:
    """Whether `node` takes from each row at least its maximum."""
    return node.op == "subtract" and _reduction(node.operands[1], "maximum", node.operands[0], ["maximum"]) is not None


@RULES.on("divide")
def multiply_by_reciprocal(node: Node) -> Replacement:
    """The largest power is 1, so the sum is from 1 to the row's length, and its reciprocal is in range."""
    powers, sums = node.operands
    if node.dtype not in (F32, F64) or powers.op != "exponential" or powers.operands[0].op != "subtract":
        return None
    x, shift = powers.operands[0].operands
    total, largest = _reduction(sums, "add", powers, ["convert"]), _reduction(shift, "maximum", x, [])
    if total is None or largest is None or sums.attrs["dims"] != shift.attrs["dims"]:
        return None
    if uniform_value(total.operands[1]) != 0 or uniform_value(largest.operands[1]) != -math.inf:
        return None
    return powers * sums.with_operands([1 / sums.operands[0]])
