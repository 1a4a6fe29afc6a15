"""Ops that count along a mask, and whose sizes do not depend on what they find."""

import math

from dotfuse.arrays.elementwise import ne, where
from dotfuse.arrays.indexing import put, take
from dotfuse.arrays.shapes import Ints, broadcast_together, flat_positions, positions, stack
from dotfuse.arrays.statistics import running, total
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import converted
from dotfuse.frontends.torch.rules.table import Context, FailedCheckError, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import PRED, S64


def _flat(x: Node) -> Node:
    return build.reshape(x, [x.size])


def _ranks(mask: Node) -> Node:
    """For each true element, how many come before it."""
    return build.reshape(running("add", build.cast(_flat(mask), S64), 0), mask.shape) - 1


def _count(mask: Node) -> Node:
    return total(build.cast(mask, S64), range(mask.rank))


def _packed(x: Node, mask: Node, size: int, fill: int) -> Node:
    """A vector that starts with the elements that the mask picks."""
    return put(build.full(fill, x.dtype, [size]), x, None, [0], 0, where(mask, _ranks(mask), size))


def _ranks_in(mask: Node, shape: Ints) -> tuple[Node, Node]:
    """The ranks and the count of a mask that is broadcast. Where whole rows are picked, only rows are counted."""
    while mask.op == "broadcast" and list(mask.attrs["dims"]) == list(range(mask.rank)):
        mask = mask.operands[0]
    mask = build.reshape(mask, (1,) * (len(shape) - mask.rank) + mask.shape)
    outer = max((dim + 1 for dim, size in enumerate(mask.shape) if size != 1), default=0)
    rows, width = build.broadcast_to(mask, (*shape[:outer], *mask.shape[outer:])), math.prod(shape[outer:])
    return _ranks(rows) * width + flat_positions(shape[outer:]), _count(rows) * width


@rule("masked_scatter")
def masked_scatter(context: Context, x: Node, mask: Node, source: Node) -> Node:
    x, _ = broadcast_together(x, mask)
    ranks, count = _ranks_in(mask, x.shape)
    context.fail_if(count > source.size, FailedCheckError, "masked_scatter: the mask picks more than the source has")
    return where(mask, take(_flat(source), [0], 0, ranks), x)


@rule("masked_scatter_backward")
def masked_scatter_backward(context: Context, grad: Node, mask: Node, shape: Ints) -> Node:
    size = math.prod(shape)
    places = where(mask, _ranks_in(mask, grad.shape)[0], size)
    return build.reshape(put(build.full(0, grad.dtype, [size]), grad, None, [0], 0, places), shape)


def put_by_mask(context: Context, x: Node, first: int, mask: Node, values: Node, accumulate: bool) -> Node:
    """`x[:, ..., mask] = values`, where the mask starts at the dim `first`."""
    after = x.rank - first - mask.rank
    rank = first + 1 + after
    if mask.shape != x.shape[first : first + mask.rank] or any(size != 1 for size in values.shape[:-rank]):
        raise UnsupportedError("its mask or its values do not fit")
    values = build.reshape(converted(values, x.dtype), ((1,) * rank + values.shape)[-rank:])
    if values.shape[first] == 1:
        values = build.reshape(values, (*values.shape[:first], *[1] * mask.rank, *values.shape[first + 1 :]))
    else:
        cause = "shape mismatch: the values are not as many as the elements that the mask picks"
        context.fail_if(ne(_count(mask), values.shape[first]), FailedCheckError, cause)
        values = take(values, [first], first, _ranks(mask))
    return where(build.reshape(mask, (*mask.shape, *[1] * after)), x + values if accumulate else values, x)


@rule("nonzero_static")
def nonzero_static(context: Context, x: Node, *, size: int, fill_value: int = -1) -> Node:
    mask = build.cast(x, PRED)
    columns = [_packed(positions(x.shape, dim), mask, size, fill_value) for dim in range(x.rank)]
    return stack(columns, 1) if columns else build.full(0, S64, [size, 0])
