"""The distances between all pairs of rows, and their gradients."""

import math
from typing import Any

from dotfuse.arrays.elementwise import eq, ne, sqrt, where
from dotfuse.arrays.indexing import put, take
from dotfuse.arrays.shapes import positions, stack
from dotfuse.arrays.statistics import norm, total
from dotfuse.frontends.torch.rules.pointwise import sign
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F64, S64


def _lengths(gaps: Node, order: float) -> Node:
    last = [gaps.rank - 1]
    if not gaps.shape[-1]:
        return total(gaps, last)
    if order == 0:  # unlike in a norm, a NaN does not count as one
        return total(where(ne(gaps, gaps), gaps, build.cast(ne(gaps, 0), gaps.dtype)), last)
    return norm(order, gaps, last)


def _slopes(context: Context, grad: Node, gaps: Node, order: float, lengths: Node) -> Node:
    """The gradient of each gap."""
    if order == 0:
        return build.full_like(gaps, 0)
    grad, lengths = stack([grad], grad.rank), stack([lengths], lengths.rank)
    signed = sign(context, gaps) * grad
    if order == 1:
        return signed
    if order == math.inf:
        return where(eq(abs(gaps), lengths), signed, 0)
    if order == 2:
        return gaps * where(eq(lengths, 0), 0, grad / lengths)
    return where(eq(lengths, 0) | eq(gaps, 0), 0, signed * abs(gaps) ** (order - 1) / lengths ** (order - 1))


def _gaps(a: Node, b: Node) -> Node:
    return stack([a], a.rank - 1) - stack([b], b.rank - 2)


@rule("_cdist_forward")
def cdist(context: Context, a: Node, b: Node, order: float, method: Any = None) -> Node:
    gaps = _gaps(a, b)
    return _lengths(where(ne(gaps, gaps), 0, gaps) if order == math.inf else gaps, order)  # eager's maximum skips NaN


@rule("_cdist_backward")
def cdist_backward(context: Context, grad: Node, a: Node, b: Node, order: float, lengths: Node) -> Node:
    slopes = _slopes(context, grad, _gaps(a, b), order, lengths)
    return total(slopes, [slopes.rank - 2]) if slopes.size else build.full_like(a, 0)


def _pairs(count: int) -> tuple[Node, Node]:
    """The rows and the columns of the elements above a diagonal."""
    pairs = count * (count - 1) // 2
    from_end = pairs - 1 - positions([pairs], 0)
    whole_rows = build.cast((sqrt(build.cast(from_end * 8 + 1, F64)) - 1) * 0.5, S64)
    return count - 2 - whole_rows, count - 1 - (from_end - ((whole_rows * (whole_rows + 1)) >> 1))


@rule("_pdist_forward")
def pdist(context: Context, x: Node, order: float = 2) -> Node:
    first, second = (take(x, [0], 0, rows) for rows in _pairs(x.shape[0]))
    return _lengths(first - second, order)


@rule("_pdist_backward")
def pdist_backward(context: Context, grad: Node, x: Node, order: float, lengths: Node) -> Node:
    first, second = _pairs(x.shape[0])
    slopes = _slopes(context, grad, take(x, [0], 0, first) - take(x, [0], 0, second), order, lengths)
    return put(put(build.full_like(x, 0), slopes, "add", [0], 0, first), -slopes, "add", [0], 0, second)
