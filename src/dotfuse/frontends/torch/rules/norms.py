"""Softmax and the norms, computed in f32 or wider."""

from typing import Any

import numpy as np

from dotfuse.arrays.elementwise import exp, log, maximum, rsqrt, working_type
from dotfuse.arrays.shapes import Ints, along, collapsed, repeated_over
from dotfuse.arrays.statistics import moments, total
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import axes
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import DType

Vector = Node | None


def _shifted(x: Node, dims: Ints) -> Node:
    return x - repeated_over(build.reduce_with("maximum", x, dims), x, dims)


@rule("_softmax")
def softmax(context: Context, x: Node, dim: int, half_to_float: bool) -> Node:
    dims = axes(x, dim)
    powers = exp(_shifted(context.wide(x), dims))
    return powers * repeated_over(1 / total(powers, dims), x, dims)


@rule("_log_softmax")
def log_softmax(context: Context, x: Node, dim: int, half_to_float: bool) -> Node:
    dims = axes(x, dim)
    shifted = _shifted(context.wide(x), dims)
    return shifted - repeated_over(log(total(exp(shifted), dims)), x, dims)


def softmax_terms(x: Node, dims: Ints, dtype: DType) -> tuple[Node, Node, Node]:
    """The powers, their sum and the shift of a softmax that gives zeros where every element is minus infinity.

    The powers are rounded to `dtype` before they are summed, so that they are stored once and the weights sum to 1.
    """
    # The lowest finite shift leaves such a row's powers at 0. Any other row has a power of 1.
    shift = maximum(build.reduce_with("maximum", x, dims), np.finfo(x.dtype).min)
    powers = build.cast(exp(x - repeated_over(shift, x, dims)), dtype)
    return powers, maximum(total(build.cast(powers, x.dtype), dims), 1), shift


@rule("_safe_softmax")
def safe_softmax(context: Context, x: Node, dim: int, dtype: Any = None) -> Node:
    dims = axes(x, dim)
    powers, summed, _ = softmax_terms(context.wide(x), dims, working_type(context.dtype))
    return powers * repeated_over(1 / summed, x, dims)


def _standardised(x: Node, dims: Ints, epsilon: float) -> tuple[Node, Node, Node]:
    average, centred, variance = moments(x, dims)
    scale = rsqrt(variance + epsilon)
    return centred * repeated_over(scale, x, dims), average, scale


def _affine(x: Node, weight: Vector, bias: Vector) -> Node:
    x = x if weight is None else x * build.cast(weight, x.dtype)
    return x if bias is None else x + build.cast(bias, x.dtype)


def _per_channel(x: Node, weight: Vector, bias: Vector) -> Node:
    return _affine(x, *(vector and along(build.cast(vector, x.dtype), x, 1) for vector in (weight, bias)))


@rule("native_layer_norm")
def layer_norm(context: Context, x: Node, shape: Ints, weight: Vector, bias: Vector, epsilon: float) -> list[Node]:
    dims = range(x.rank - len(shape), x.rank)
    result, *statistics = _standardised(context.wide(x), dims, epsilon)
    return [_affine(result, weight, bias), *(build.reshape(y, collapsed(x.shape, dims)) for y in statistics)]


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
    scale = _affine(rsqrt(context.wide(variance) + eps), weight, None)
    shift = (0 if bias is None else context.wide(bias)) - scale * build.cast(average, scale.dtype)
    nothing = build.full(0, x.dtype, [0])
    return [_per_channel(context.wide(x), scale, shift), nothing, nothing]


@rule("native_batch_norm")
def any_batch_norm(context: Context, *arguments: Any) -> list[Node]:
    *tensors, training, momentum, epsilon = arguments
    if training:
        raise UnsupportedError("it updates the running statistics")
    x, weight, bias, average, variance = tensors
    return batch_norm(context, x, weight, bias, average, variance, momentum, epsilon)
