"""Ops that make tensors. Their options (type, layout, device) are already known from the result."""

import math
from functools import partial
from typing import Any

from dotfuse.arrays.elementwise import scaled
from dotfuse.arrays.shapes import Ints
from dotfuse.frontends.torch.rules.arguments import as_node
from dotfuse.frontends.torch.rules.table import Context, Rule, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F64, INTEGERS, S64


@rule("full")
def full(context: Context, shape: Ints, value: Any, **options: Any) -> Node:
    return build.broadcast_to(as_node(value, context.dtype), shape)


@rule("scalar_tensor prims::scalar_tensor")
def scalar_tensor(context: Context, value: Any, **options: Any) -> Node:
    return full(context, (), value)


@rule("full_like fill")
def full_like(context: Context, x: Node, value: Any, **options: Any) -> Node:
    return full(context, x.shape, value)


@rule("new_full")
def new_full(context: Context, x: Node, shape: Ints, value: Any, **options: Any) -> Node:
    return full(context, shape, value)


def _filled(value: int, fill: Rule, count: int, context: Context, *arguments: Any, **options: Any) -> Node:
    """An op that takes the first `count` arguments of `fill`, and then perhaps a layout."""
    return fill(context, *arguments[:count], value)


rule("zeros _efficientzerotensor empty empty_strided empty_permuted")(partial(_filled, 0, full, 1))
rule("ones")(partial(_filled, 1, full, 1))
rule("zeros_like empty_like zero")(partial(_filled, 0, full_like, 1))
rule("ones_like")(partial(_filled, 1, full_like, 1))
rule("new_zeros new_empty new_empty_strided")(partial(_filled, 0, new_full, 2))
rule("new_ones")(partial(_filled, 1, new_full, 2))


def _sequence(length: int, start: Any, step: Any) -> Node:
    dtype = S64 if isinstance(start + step, int) else F64
    steps = scaled(ops.iota(dtype=dtype, shape=[length], dim=0), step)
    return steps + start if start else steps


@rule("arange")
def arange(context: Context, *bounds: Any, **options: Any) -> Node:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if context.dtype in INTEGERS:
        length = math.ceil((end - start) / step) if isinstance(start + end + step, float) else -((start - end) // step)
        return _sequence(length, *(bound if isinstance(bound, int) else int(bound) for bound in (start, step)))
    return _sequence(math.ceil((end - start) / step), start, step)


@rule("prims::iota")
def iota(context: Context, length: int, *, start: int, step: int, **options: Any) -> Node:
    return _sequence(length, start, step)
