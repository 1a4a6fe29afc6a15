"""The tails of the error function and of the normal distribution, and their inverses."""

import math
from statistics import NormalDist

from dotfuse.arrays.elementwise import eq, exp, log, log1p, minimum, sqrt, where
from dotfuse.arrays.special.series import by_precision, fitted
from dotfuse.ir import ops
from dotfuse.ir.graph import Node

_MIDDLE = 3.75  # the x that is mapped to the middle of the fitted interval
_VANISHING = 40  # exp(-x * x / 2) is 0 from here on
_OFFSET = 4  # keeps the logarithm of a depth away from its pole
_DEEPEST = 745  # minus the logarithm of the least f64
_LOG_SPAN = math.log1p(_DEEPEST / _OFFSET)


def _tail_slope(t: float) -> float:
    """((1 + 2x) erfcx(x) - 1) / u, where u = x / (x + _MIDDLE) = (t + 1) / 2."""
    x = _MIDDLE * (1 + t) / (1 - t)
    if x < 0.5:
        excess = (1 + 2 * x) * (math.expm1(x * x) - math.exp(x * x) * math.erf(x)) + 2 * x
    else:  # Laplace's continued fraction
        fraction = x
        for k in range(int(400 / x**2) + 20, 0, -1):
            fraction = x + k / 2 / fraction
        excess = (1 + 2 * x) / fraction / math.sqrt(math.pi) - 1
    return excess * 2 / (1 + t)


def _scaled_tail(x: Node) -> Node:
    """erfcx of a number that is not negative."""
    u = where(eq(x, math.inf), 1, x / (x + _MIDDLE))
    return (u * fitted(_tail_slope, u * 2 - 1, by_precision(x, 10, 24)) + 1) * 0.5 / (x + 0.5)


def _exp_of_square(x: Node, factor: float) -> Node:
    """exp(factor * x * x) for a power of two. The square's rounding would be magnified, so it is made good."""
    x = minimum(abs(x), _VANISHING)
    square = x * x
    return exp(square * factor) * (ops.fma(x, x, -square) * factor + 1)


def erfcx(x: Node) -> Node:
    tail = _scaled_tail(abs(x))
    return where(x < 0, _exp_of_square(x, 1) * 2 - tail, tail)


def erfc(x: Node) -> Node:
    tail = _scaled_tail(abs(x)) * _exp_of_square(x, -1)
    return where(x < 0, 2 - tail, tail)


def _normal_tail(x: Node) -> tuple[Node, Node]:
    """The chance of exceeding |x|, with and without its factor exp(-x * x / 2)."""
    scaled = _scaled_tail(abs(x) * math.sqrt(0.5)) * 0.5
    return scaled * _exp_of_square(x, -0.5), scaled


def ndtr(x: Node) -> Node:
    tail, _ = _normal_tail(x)
    return where(x > 0, 1 - tail, tail)


def log_ndtr(x: Node) -> Node:
    tail, scaled = _normal_tail(x)
    return where(x > 0, log1p(-tail), log(scaled) - x * 0.5 * x)


def _inverse_ratio(t: float) -> float:
    """erfinv(x) / (x sqrt(depth + _OFFSET)), where depth = -log(1 - x * x) grows exponentially with t."""
    depth = _OFFSET * math.expm1((t + 1) / 2 * _LOG_SPAN)
    x = math.sqrt(-math.expm1(-depth))
    y = -NormalDist().inv_cdf(max(math.exp(-depth) / (2 + 2 * x), math.ulp(0))) * math.sqrt(0.5)
    if x < 0.5:  # the chance has rounded away the last digits of x
        y -= (math.erf(y) - x) * math.exp(y * y) * math.sqrt(math.pi) / 2
    elif y > 25:  # the chance may be subnormal
        for _ in range(4):
            u = y / (y + _MIDDLE)
            scaled = (u * _tail_slope(2 * u - 1) + 1) / (1 + 2 * y)
            y += (math.log(scaled * (1 + x)) + depth - y * y) * scaled * math.sqrt(math.pi) / 2
    return y / (x * math.sqrt(depth + _OFFSET))


def _inverse(x: Node, gap: Node) -> Node:
    """erfinv(x), given 1 - x * x."""
    depth = -log(gap)
    t = log1p(depth / _OFFSET) * (2 / _LOG_SPAN) - 1
    ratio = fitted(_inverse_ratio, t, by_precision(x, 27, 69)) * sqrt(depth + _OFFSET)
    return x * where(eq(gap, 0), math.inf, ratio)


def erfinv(x: Node) -> Node:
    return _inverse(x, (1 - x) * (1 + x))


def ndtri(p: Node) -> Node:
    return _inverse(p * 2 - 1, p * 4 * (1 - p)) * math.sqrt(2)
