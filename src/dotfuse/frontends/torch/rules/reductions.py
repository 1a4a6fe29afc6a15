"""Reductions, scans and sorts."""

import math
from functools import cache, partial
from typing import Any

from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules import algebra
from dotfuse.frontends.torch.rules.algebra import (
    Ints,
    apply,
    axes,
    axis,
    both,
    compare,
    div,
    either,
    eq,
    lt,
    moved,
    mul,
    ne,
    positions,
    spread,
    sub,
    total,
    where,
    with_dims_kept,
)
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.types import COMPLEX, F64, FLOATS, PRED, S64, DType

Dims = Ints | int | None


def _finished(reduced: Node, x: Node, dims: Ints, keepdim: bool) -> Node:
    return with_dims_kept(reduced, x, dims) if keepdim else reduced


def _summand(context: Context, x: Node) -> Node:
    return context.wide(algebra.converted(x, context.dtype))


def _accumulate(name: str, context: Context, x: Node, dims: Dims = None, keepdim: bool = False, **dtype: Any) -> Node:
    dims = axes(x, dims)
    return _finished(build.reduce_with(name, _summand(context, x), dims), x, dims, keepdim)


def _quantify(name: str, context: Context, x: Node, dims: Dims = None, keepdim: bool = False) -> Node:
    dims = [] if dims == [] else axes(x, dims)
    return _finished(build.reduce_with(name, build.cast(x, PRED), dims), x, dims, keepdim)


def _running(name: str, context: Context, x: Node, dim: int, **dtype: Any) -> Node:
    x = _summand(context, x)
    if not x.rank:
        return x
    window = [ops.WindowDim(1)] * x.rank
    window[dim] = ops.WindowDim(x.shape[dim], low=x.shape[dim] - 1)
    return build.reduce_window_with(name, x, window) if x.size else x


@rule("mean")
def mean(context: Context, x: Node, dims: Dims = None, keepdim: bool = False, **dtype: Any) -> Node:
    dims = axes(x, dims)
    return _finished(algebra.mean(_summand(context, x), dims), x, dims, keepdim)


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
        shifted = sub(wide, algebra.corner(wide, [1 if dim in dims else size for dim, size in enumerate(x.shape)]))
    centred = sub(shifted, spread(algebra.mean(shifted, dims), x, dims))
    freedom = max(algebra.count(x, dims) - (1 if correction is None else correction), 0)
    variance = div(total(mul(centred, centred), dims), freedom)
    return [_finished(y, x, dims, keepdim) for y in (variance, algebra.mean(wide, dims))]


@rule("std_mean.correction")
def std_mean(*arguments: Any, **options: Any) -> list[Node]:
    variance, average = var_mean(*arguments, **options)
    return [apply("sqrt", variance), average]


@rule("var.correction")
def var(*arguments: Any, **options: Any) -> Node:
    return var_mean(*arguments, **options)[0]


@rule("std.correction")
def std(*arguments: Any, **options: Any) -> Node:
    return std_mean(*arguments, **options)[0]


@rule("linalg_vector_norm")
def vector_norm(
    context: Context, x: Node, order: float = 2, dims: Dims = None, keepdim: bool = False, **dtype: Any
) -> Node:
    sizes, dims = context.wide(apply("abs", x)), axes(x, dims)
    if order and algebra.count(x, dims) == 1:  # its power might overflow
        norm = total(sizes, dims)
    elif order == 2:
        norm = apply("sqrt", total(mul(sizes, sizes), dims))
    elif order in (0, 1):
        norm = total(sizes if order else build.cast(ne(sizes, 0), sizes.dtype), dims)
    elif math.isinf(order):
        norm = build.reduce_with("maximum" if order > 0 else "minimum", sizes, dims)
    else:
        norm = apply("power", total(apply("power", sizes, order), dims), 1 / order)
    return _finished(norm, x, dims, keepdim)


def _outranks(direction: str, a: Node, b: Node) -> Node:
    """Whether `a` is beyond `b` in that direction, where NaN is beyond every number."""
    beyond = compare(direction, a, b)
    return either(beyond, both(ne(a, a), eq(b, b))) if a.dtype in FLOATS else beyond


@cache
def _keep_extreme(name: str, dtype: DType, last_nan: bool) -> Graph:
    direction = "GT" if name == "maximum" else "LT"

    def combine(a: Node, at_a: Node, b: Node, at_b: Node) -> list[Node]:
        wins_tie = apply("xor", lt(at_a, at_b), ne(a, a)) if last_nan else lt(at_a, at_b)
        wins = either(_outranks(direction, a, b), both(apply("not", _outranks(direction, b, a)), wins_tie))
        return [where(wins, a, b), where(wins, at_a, at_b)]

    with located(None):
        return build.scalar_graph([dtype, S64, dtype, S64], combine, f"arg{name}")


def extreme_reduction(name: str, x: Node, places: Node, last_nan: bool = False) -> tuple[list[Node], Graph]:
    """The operands and combiner of a reduction that gives the extreme element and the first of its `places`.

    Among NaNs, eager's pooling picks the last.
    """
    initials = [ops.constant(value=build.identity(*start)) for start in ((name, x.dtype), ("minimum", S64))]
    return [x, places, *initials], _keep_extreme(name, x.dtype, last_nan)


def _position(name: str, context: Context, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    dims = axes(x, dim)
    places = positions(x.shape, dims[0]) if len(dims) == 1 else algebra.flat_positions(x.shape)
    operands, combiner = extreme_reduction(name, x, places)
    return _finished(ops.results(ops.reduce(*operands, dims=dims, combiner=combiner))[1], x, dims, keepdim)


def _extreme_and_position(name: str, *arguments: Any) -> list[Node]:
    return [_accumulate(name, *arguments), _position(name, *arguments)]


for _short, _name in (("max", "maximum"), ("min", "minimum")):
    rule(f"a{_short} {_short}.default")(partial(_accumulate, _name))
    rule(f"arg{_short}")(partial(_position, _name))
    rule(f"{_short}.dim")(partial(_extreme_and_position, _name))
for _short, _name in (("sum", "add"), ("prod", "multiply")):
    rule(_short)(partial(_accumulate, _name))
    rule(f"cum{_short}")(partial(_running, _name))
rule("any")(partial(_quantify, "or"))
rule("all")(partial(_quantify, "and"))


@cache
def _sort_order(dtype: DType, descending: bool) -> Graph:
    def comes_first(a: Node, b: Node, *places: Node) -> list[Node]:
        return [_outranks("GT", a, b) if descending else _outranks("GT", b, a)]

    with located(None):
        return build.scalar_graph([dtype, dtype, S64, S64], comes_first, "order")


@rule("sort")
def sort(context: Context, x: Node, dim: int = -1, descending: bool = False, **stable: Any) -> list[Node]:
    if not x.rank:
        return [x, build.scalar(0, S64)]
    dim = axis(x, dim)
    return ops.results(ops.sort(x, positions(x.shape, dim), dim=dim, comparator=_sort_order(x.dtype, descending)))


@rule("sort.stable")
def stable_sort(context: Context, x: Node, **options: Any) -> list[Node]:
    return sort(context, x, **options)


@rule("topk")
def topk(context: Context, x: Node, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> list[Node]:
    if not x.rank:
        return sort(context, x)
    if x.dtype in FLOATS:  # a NaN of either sign is the largest
        x = where(ne(x, x), math.nan, x)
    found = ops.topk(moved(x, axis(x, dim), x.rank - 1), k=k, largest=largest)
    return [moved(result, x.rank - 1, axis(x, dim)) for result in ops.results(found)]
