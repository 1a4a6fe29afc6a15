"""Reductions, scans and sorts."""

import math
from functools import cache, partial
from typing import Any

from dotfuse.arrays.elementwise import eq, ne, sqrt, where, working_type
from dotfuse.arrays.floats import logaddexp
from dotfuse.arrays.ordering import position_of, sorted_by_first
from dotfuse.arrays.shapes import Ints, arranged, collapsed, corner, positions, replaced
from dotfuse.arrays.statistics import count, mean, moments, norm, running
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import axes, axis, converted
from dotfuse.frontends.torch.rules.table import Context, Rule, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.types import COMPLEX, F64, FLOATS, PRED, S64

Dims = Ints | int | None


def _finished(reduced: Node, x: Node, dims: Ints, keepdim: bool) -> Node:
    return build.reshape(reduced, collapsed(x.shape, dims)) if keepdim else reduced


def _summand(context: Context, x: Node) -> Node:
    return context.wide(converted(x, context.dtype))


def _accumulate(name: str, context: Context, x: Node, dims: Dims = None, keepdim: bool = False, **dtype: Any) -> Node:
    dims = axes(x, dims)
    return _finished(build.reduce_with(name, _summand(context, x), dims), x, dims, keepdim)


def _quantify(name: str, context: Context, x: Node, dims: Dims = None, keepdim: bool = False) -> Node:
    dims = [] if dims == [] else axes(x, dims)
    return _finished(build.reduce_with(name, build.cast(x, PRED), dims), x, dims, keepdim)


def _running(name: str, context: Context, x: Node, dim: int, **dtype: Any) -> Node:
    return running(name, _summand(context, x), dim)


def _running_extreme(name: str, context: Context, x: Node, dim: int) -> list[Node]:
    """The position is that of the last element that reached the extreme, or of the last NaN."""
    if not x.rank:
        return [x, build.scalar(0, S64)]
    extreme = running(name, x, dim)
    reaches = eq(x, extreme) | ne(x, x)
    return [extreme, running("maximum", where(reaches, positions(x.shape, axis(x, dim)), 0), dim)]


@cache
def _log_adder() -> Graph:
    with located(None):
        return build.scalar_graph([F64] * 2, lambda a, b: [logaddexp(a, b)], "logaddexp")


@rule("logcumsumexp _logcumsumexp")
def logcumsumexp(context: Context, x: Node, dim: int) -> Node:
    if x.dtype not in FLOATS:
        raise UnsupportedError(f"the operand has the type {x.dtype}")
    if not (x.rank and x.size):
        return x
    x = build.cast(x, F64)  # as in eager, so that a small term still counts late in a long row
    window = build.running_window(x, dim)
    return ops.reduce_window(x, build.scalar(-math.inf, F64), window=window, combiner=_log_adder())


@rule("mean")
def average(context: Context, x: Node, dims: Dims = None, keepdim: bool = False, **dtype: Any) -> Node:
    dims = axes(x, dims)
    return _finished(mean(_summand(context, x), dims), x, dims, keepdim)


@rule("var_mean.correction")
def var_mean(
    context: Context, x: Node, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> list[Node]:
    """In f64, as in eager, where the squares of narrower floats neither overflow nor vanish."""
    if x.dtype in COMPLEX:
        raise UnsupportedError("the operand is complex")
    dims = axes(x, dims)
    shifted = wide = build.cast(context.wide(x), F64)
    if x.dtype == F64 and x.size:  # no wider type keeps the mean of equal numbers exact
        shifted = wide - corner(wide, collapsed(x.shape, dims))
    variance = moments(shifted, dims, 1 if correction is None else correction)[2]
    return [_finished(y, x, dims, keepdim) for y in (variance, mean(wide, dims))]


@rule("std_mean.correction")
def std_mean(*arguments: Any, **options: Any) -> list[Node]:
    variance, centre = var_mean(*arguments, **options)
    return [sqrt(variance), centre]


def _one_of(index: int, both: Rule, *arguments: Any, **options: Any) -> Node:
    return both(*arguments, **options)[index]


rule("var.correction")(partial(_one_of, 0, var_mean))
rule("std.correction")(partial(_one_of, 0, std_mean))


@rule("linalg_vector_norm")
def vector_norm(
    context: Context, x: Node, order: float = 2, dims: Dims = None, keepdim: bool = False, **dtype: Any
) -> Node:
    x, dims = build.cast(abs(x) if x.dtype in COMPLEX else x, working_type(context.dtype)), axes(x, dims)
    is_lone = order and count(x, dims) == 1  # its power might overflow
    return _finished(norm(1 if is_lone else order, x, dims), x, dims, keepdim)


def _extreme_and_position(name: str, context: Context, x: Node, dim: Dims = None, keepdim: bool = False) -> list[Node]:
    dims = axes(x, dim)
    extreme = build.reduce_with(name, x, dims)
    return [_finished(y, x, dims, keepdim) for y in (extreme, position_of(extreme, x, dims))]


for _short, _name in (("max", "maximum"), ("min", "minimum")):
    rule(f"a{_short} {_short}.default")(partial(_accumulate, _name))
    rule(f"arg{_short}")(partial(_one_of, 1, partial(_extreme_and_position, _name)))
    rule(f"cum{_short}")(partial(_running_extreme, _name))
    rule(f"{_short}.dim")(partial(_extreme_and_position, _name))
for _short, _name in (("sum", "add"), ("prod", "multiply")):
    rule(_short)(partial(_accumulate, _name))
    rule(f"cum{_short}")(partial(_running, _name))
rule("any")(partial(_quantify, "or"))
rule("all")(partial(_quantify, "and"))


@rule("sort")
def sort(context: Context, x: Node, dim: int = -1, descending: bool = False, **stable: Any) -> list[Node]:
    if not x.rank:
        return [x, build.scalar(0, S64)]
    dim = axis(x, dim)
    return sorted_by_first(dim, descending, x, positions(x.shape, dim), nan_first=descending)


@rule("sort.stable")
def stable_sort(context: Context, x: Node, **options: Any) -> list[Node]:
    return sort(context, x, **options)


@rule("topk")
def topk(context: Context, x: Node, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> list[Node]:
    if not x.rank:
        return sort(context, x)
    if x.dtype in FLOATS:  # a NaN of either sign is the largest
        x = where(ne(x, x), math.nan, x)
    dims = range(x.rank)
    order = [*replaced(dims, axis(x, dim)), axis(x, dim)]
    found = ops.topk(build.transpose(x, order), k=k, largest=largest)
    return [arranged(result, order, dims) for result in ops.results(found)]
