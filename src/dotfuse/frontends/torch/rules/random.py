"""Random ops: a hash of each element's position and of one seed, which each call draws from PyTorch's generator."""

import math
from typing import Any

import ml_dtypes

from dotfuse.arrays.activations import leaky_relu
from dotfuse.arrays.elementwise import apply, log, sqrt, where, working_type
from dotfuse.arrays.shapes import Ints, flat_positions
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F32, F64, FLOATS, S32, S64, U64, DType


def _bits(context: Context, shape: Ints) -> Node:
    """The next stretch of the SplitMix64 sequence."""
    numbers = flat_positions(shape, U64) + (context.draws + 1)
    context.draws += max(numbers.size, 1)
    state = numbers * 0x9E3779B97F4A7C15 + context.seed
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> shift)) * multiplier
    return state ^ (state >> 31)


def _uniform(context: Context, shape: Ints, dtype: DType) -> Node:
    """Numbers in [0, 1) that `dtype` holds exactly."""
    if dtype not in FLOATS:
        raise UnsupportedError(f"it draws {dtype}")
    digits = ml_dtypes.finfo(dtype).nmant + 1
    whole = build.cast(_bits(context, shape) >> (64 - digits), S64 if dtype == F64 else S32)
    return build.cast(whole, working_type(dtype)) * 2.0**-digits


def _shape(like: Node | Ints) -> Ints:
    return like.shape if isinstance(like, Node) else like


@rule("rand.default rand_like.default")
def rand(context: Context, like: Node | Ints, **options: Any) -> Node:
    return _uniform(context, _shape(like), context.dtype)


@rule("uniform")
def uniform(context: Context, x: Node, low: float = 0, high: float = 1, *, generator: None = None) -> Node:
    if not low <= high:
        raise UnsupportedError(f"its range runs from {low} down to {high}")
    return _uniform(context, x.shape, x.dtype) * (high - low) + low


@rule("randn.default randn_like.default")
def randn(context: Context, like: Node | Ints, **options: Any) -> Node:
    """The Box-Muller transform."""
    first, second = (_uniform(context, _shape(like), working_type(context.dtype)) for _ in range(2))
    return sqrt(log(1 - first) * -2) * apply("cosine", second * (2 * math.pi))


@rule("randint.default randint.low")
def randint(context: Context, *arguments: Any, **options: Any) -> Node:
    *bounds, shape = arguments
    low, high = (0, *bounds)[-2:]
    return build.cast(_bits(context, shape) % (high - low), S64) + low


@rule("bernoulli.p")
def bernoulli(context: Context, x: Node, chance: float, *, generator: None = None) -> Node:
    if not 0 <= chance <= 1:
        raise UnsupportedError(f"{chance} is not a probability")
    return _uniform(context, x.shape, F32) < chance


@rule("native_dropout")
def dropout(context: Context, x: Node, chance: float, training: bool | None) -> list[Node]:
    if training is False:
        chance = 0
    kept = bernoulli(context, x, 1 - chance)
    return [context.wide(x) * context.wide(kept) * (0 if chance == 1 else 1 / (1 - chance)), kept]


@rule("rrelu_with_noise_functional")
def rrelu(
    context: Context,
    x: Node,
    noise: Node,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> list[Node]:
    if generator is not None or not low <= high:
        raise UnsupportedError("it has a generator of its own, or no range")
    if not training:
        return [leaky_relu(context.wide(x), (low + high) / 2), noise]
    noise = where(x <= 0, build.cast(uniform(context, x, low, high), x.dtype), 1)
    return [context.wide(x) * context.wide(noise), noise]
