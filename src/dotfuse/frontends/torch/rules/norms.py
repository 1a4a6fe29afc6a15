"""Softmax and the norms, computed in f32 or wider."""

from typing import Any

import numpy as np

from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.algebra import (
    Ints,
    add,
    along,
    axes,
    div,
    exp,
    log,
    maximum,
    mean,
    mul,
    rsqrt,
    spread,
    sub,
    total,
    with_dims_kept,
)
from dotfuse.frontends.torch.rules.table import Context, rule, working_type
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import DType

Vector = Node | None


def _shifted(x: Node, dims: Ints) -> Node:
    return sub(x, spread(build.reduce_with("maximum", x, dims), x, dims))


@rule("_softmax")
def softmax(context: Context, x: Node, dim: int, half_to_float: bool) -> Node:
    dims = axes(x, dim)
    powers = exp(_shifted(context.wide(x), dims))
    return mul(powers, spread(div(1, total(powers, dims)), x, dims))


@rule("_log_softmax")
def log_softmax(context: Context, x: Node, dim: int, half_to_float: bool) -> Node:
    dims = axes(x, dim)
    shifted = _shifted(context.wide(x), dims)
    return sub(shifted, spread(log(total(exp(shifted), dims)), x, dims))


def softmax_terms(x: Node, dims: Ints, dtype: DType) -> tuple[Node, Node, Node]:
    """The powers, their sum and the shift of a softmax that gives zeros where every element is minus infinity.

    The powers are rounded to `dtype` before they are summed, so that they are stored once and the weights sum to 1.
    """
    # The lowest finite shift leaves such a row's powers at 0. Any other row has a power of 1.
    shift = maximum(build.reduce_with("maximum", x, dims), np.finfo(x.dtype).min)
    powers = build.cast(exp(sub(x, spread(shift, x, dims))), dtype)
    return powers, maximum(total(build.cast(powers, x.dtype), dims), 1), shift


@rule("_safe_softmax")
def safe_softmax(context: Context, x: Node, dim: int, dtype: Any = None) -> Node:
    dims = axes(x, dim)
    powers, summed, _ = softmax_terms(context.wide(x), dims, working_type(context.dtype))
    return mul(powers, spread(div(1, summed), x, dims))


def _standardised(x: Node, dims: Ints, epsilon: float) -> tuple[Node, Node, Node]:
    average = mean(x, dims)
    centred = sub(x, spread(average, x, dims))
    scale = rsqrt(add(mean(mul(centred, centred), dims), epsilon))
    return mul(centred, spread(scale, x, dims)), average, scale


def _affine(x: Node, weight: Vector, bias: Vector) -> Node:
    x = x if weight is None else mul(x, weight)
    return x if bias is None else add(x, bias)


def _per_channel(x: Node, weight: Vector, bias: Vector) -> Node:
    return _affine(
        x, *(None if vector is None else along(build.cast(vector, x.dtype), x, 1) for vector in (weight, bias))
    )


@rule("native_layer_norm")
def layer_norm(context: Context, x: Node, shape: Ints, weight: Vector, bias: Vector, epsilon: float) -> list[Node]:
    dims = range(x.rank - len(shape), x.rank)
    result, *statistics = _standardised(context.wide(x), dims, epsilon)
    return [_affine(result, weight, bias), *(with_dims_kept(statistic, x, dims) for statistic in statistics)]


@rule("native_group_norm")
def group_norm(
    context: Context,
    x: Node,
    weight: Vector,
    bias: Vector,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> list[Node]:
    grouped = build.reshape(context.wide(x), (batch, groups, channels // groups, *x.shape[2:]))
    result, *statistics = _standardised(grouped, range(2, grouped.rank), eps)
    return [_per_channel(build.reshape(result, x.shape), weight, bias), *statistics]


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    context: Context, x: Node, weight: Vector, bias: Vector, average: Node, variance: Node, momentum: float, eps: float
) -> list[Node]:
    """One scale and one shift for each channel, which are constants where the weights are frozen."""
    scale = _affine(rsqrt(add(context.wide(variance), eps)), weight, None)
    shift = sub(0 if bias is None else context.wide(bias), mul(scale, average))
    nothing = build.full(0, x.dtype, [0])
    return [_per_channel(context.wide(x), scale, shift), nothing, nothing]


@rule("native_batch_norm")
def any_batch_norm(context: Context, *arguments: Any) -> list[Node]:
    *tensors, training, momentum, epsilon = arguments
    if training:
        raise UnsupportedError("it updates the running statistics")
    x, weight, bias, average, variance = tensors
    return batch_norm(context, x, weight, bias, average, variance, momentum, epsilon)
