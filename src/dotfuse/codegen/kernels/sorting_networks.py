"""Bitonic networks on vectors of records.

A record is one s64, or two that compare in turn. No two records are equal, as each holds its position, so a network
gives the stable order although it is not stable itself.
"""

from collections.abc import Sequence

from dotfuse.codegen.llvm.values import Value
from dotfuse.ir.types import PRED

Records = Sequence[Value]  # a vector for each field


def precedes(x: Records, y: Records) -> Value:
    return x[0] < y[0] if len(x) == 1 else (x[0] < y[0]) | x[0].eq(y[0]) & (x[1] < y[1])


def _ordered(x: Records, y: Records) -> tuple[Records, Records]:
    b = x[0].b
    if len(x) == 1:
        return [b.intrinsic("smin", x[0], y[0])], [b.intrinsic("smax", x[0], y[0])]
    first, fields = precedes(x, y), list(zip(x, y, strict=True))
    return [b.select(first, p, q) for p, q in fields], [b.select(first, q, p) for p, q in fields]


def _partners(x: Records, pattern: int) -> Records:
    return [field.b.shuffle(field, [lane ^ pattern for lane in range(field.lanes)]) for field in x]


def _exchanged(x: Records, pattern: int) -> Records:
    """Order each pair of lanes whose numbers differ by xor with `pattern`."""
    b = x[0].b
    is_upper = b.vector([lane > lane ^ pattern for lane in range(x[0].lanes)], PRED)
    return [b.select(is_upper, high, low) for low, high in zip(*_ordered(x, _partners(x, pattern)), strict=True)]


def _settled(x: Records, size: int) -> Records:
    """Sort each group of `size` lanes, where each already rises and then falls, or the reverse."""
    while size := size // 2:
        x = _exchanged(x, size)
    return x


def sorted_block(x: Records) -> Records:
    size = 1
    while size < x[0].lanes:
        x = _settled(_exchanged(x, 2 * size - 1), size)
        size *= 2
    return x


def merged_blocks(x: Records, y: Records) -> tuple[Records, Records]:
    """The lower and the upper half of two sorted blocks."""
    lanes = x[0].lanes
    low, high = _ordered(x, _partners(y, lanes - 1))
    return _settled(low, lanes), _settled(high, lanes)
