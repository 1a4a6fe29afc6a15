"""Ops that find where numbers belong among others."""

import math
from functools import partial
from typing import Any

from dotfuse.arrays.elementwise import apply, eq, maximum, minimum, where
from dotfuse.arrays.floats import nextafter
from dotfuse.arrays.indexing import put, take, take_along
from dotfuse.arrays.ordering import bisect, sorted_by_first
from dotfuse.arrays.shapes import collapsed, positions, replaced, stack
from dotfuse.arrays.statistics import total
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import as_node, axis, promoted
from dotfuse.frontends.torch.rules.table import BadIndexError, Context, FailedCheckError, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F32, F64, FLOATS, S64

_SHORT_TABLE = 32  # comparing with every entry is quicker than a search


@rule("searchsorted")
def searchsorted(
    context: Context,
    table: Node,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Node | None = None,
) -> Node:
    if side not in (None, "right") and (right or side != "left"):
        raise UnsupportedError(f"its side is {side!r}")
    dtype, size = promoted(table, x), table.shape[-1]
    table, x = as_node(table, dtype), as_node(x, dtype)
    if sorter is not None:
        context.fail_if((sorter < 0) | (sorter >= size), BadIndexError, "searchsorted: sorter index out of range")
        table = take_along(table, table.rank - 1, sorter)
    return bisect(table, x, (lambda entry: ~(entry > x)) if right or side == "right" else (lambda entry: ~(entry >= x)))


@rule("bucketize")
def bucketize(context: Context, x: Any, boundaries: Node, **options: Any) -> Node:
    if boundaries.rank != 1:
        raise UnsupportedError("its boundaries are not a vector")
    return searchsorted(context, boundaries, x, **options)


@rule("isin")
def isin(context: Context, x: Any, table: Any, *, assume_unique: bool = False, invert: bool = False) -> Node:
    """PyTorch's decomposition misses elements if the table holds a NaN."""
    dtype = promoted(x, table)
    x, table = as_node(x, dtype), as_node(table, dtype)
    table = build.reshape(table, [table.size])
    if table.size <= _SHORT_TABLE:
        found = build.reduce_with("or", eq(stack([x], x.rank), table), [x.rank])
    else:
        [table] = sorted_by_first(0, False, table)
        found = eq(take(table, [0], 0, bisect(table, x, lambda entry: entry < x)), x)
    return ~found if invert else found


def _median(skips_nan: bool, context: Context, x: Node, dim: int, keepdim: bool = False) -> list[Node]:
    """The lower of the two in the middle. Equal numbers rank by position."""
    if not x.rank:
        return [x, build.scalar(0, S64)]
    dim, kept = axis(x, dim), collapsed(x.shape, [axis(x, dim)])
    numbers = build.reshape(total(build.cast(eq(x, x), S64), [dim]), kept)
    middle = where(numbers > 0, numbers - 1, x.shape[dim] - 1) >> 1
    rank = middle if skips_nan else where(numbers < x.shape[dim], numbers, middle)  # that of the first NaN
    found = [take_along(y, dim, rank) for y in sorted_by_first(dim, False, x, positions(x.shape, dim))]
    return found if keepdim else [build.reshape(y, replaced(x.shape, dim)) for y in found]


def _median_of_all(skips_nan: bool, context: Context, x: Node) -> Node:
    if not x.size:
        if x.dtype not in FLOATS:  # eager converts a NaN, as the CPU sees fit
            return build.cast(build.scalar(-(2**63) if x.dtype == S64 else -(2**31), S64), x.dtype)
        return build.scalar(math.nan, x.dtype)
    return _median(skips_nan, context, build.reshape(x, [x.size]), 0)[0]


for _name, _skips_nan in (("median", False), ("nanmedian", True)):
    rule(f"{_name}.dim")(partial(_median, _skips_nan))
    rule(f"{_name}.default")(partial(_median_of_all, _skips_nan))


@rule("histc")
def histc(context: Context, x: Node, bins: int = 100, least: float = 0, most: float = 0) -> Node:
    if x.dtype not in (F32, F64) or not (bins > 0 and -math.inf < least <= most < math.inf):
        raise UnsupportedError(f"it counts {x.dtype} from {least} to {most} in {bins} bins")
    x = build.reshape(x, [x.size])
    low, high = as_node(least, x.dtype), as_node(most, x.dtype)
    if least == most:
        if x.size:
            low, high = (build.reduce_with(name, x, [0]) for name in ("minimum", "maximum"))
        is_finite = apply("is-finite", low) & apply("is-finite", high)
        context.fail_if(~is_finite, FailedCheckError, "histc: the range of the data is not finite")
        below = minimum(low - 1, nextafter(low, as_node(-math.inf, x.dtype)))
        above = maximum(high + 1, nextafter(high, as_node(math.inf, x.dtype)))
        low, high = where(eq(low, high), below, low), where(eq(low, high), above, high)
    places = minimum(build.cast((x - low) * bins / (high - low), S64), bins - 1)
    places = where((x >= low) & (x <= high), places, bins)
    return put(build.full(0, S64, [bins]), build.scalar(1, S64), "add", [0], 0, places)
