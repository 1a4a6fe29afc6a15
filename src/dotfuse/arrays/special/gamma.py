"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dotfuse.arrays.elementwise import apply, eq, log, ne, where
from dotfuse.arrays.special.series import bernoulli, by_precision, polynomial
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F64

_LARGE = 8  # asymptotic series serve from here on


def _nearest(x: Node) -> Node:
    return apply("round-nearest-even", x)


def _power_sum(s: Any, q: Any, inverse_power: Callable[[Any, Any], Any], corrections: int = 11) -> Any:
    """The sum of (q + k) ** -s over whole k >= 0, for q > 0, by Euler and Maclaurin. It takes nodes or numbers."""
    far = q + _LARGE + 1
    step, scale = 1 / far, inverse_power(far, s - 1)
    result, term = scale * (1 / (s - 1) + step * 0.5), scale * step * s * step
    for k in range(2, 2 * corrections + 1, 2):
        result = result + term * float(bernoulli(k) / math.factorial(k))
        term = term * (s + (k - 1)) * step * (s + k) * step
    return sum((inverse_power(q + k, s) for k in range(_LARGE, -1, -1)), result)


@cache
def _series_about_two(terms: int) -> list[float]:
    """Of lgamma(2 + z) / z."""
    sums = [(-1) ** k * _power_sum(k, 2, lambda x, s: x**-s) / k for k in range(2, terms + 1)]
    return [1 - np.euler_gamma, *sums]


def _positive_lgamma(x: Node) -> Node:
    whole = _nearest(x)
    z = x - whole
    # Gamma at x is gamma at 2 + z, times or over this.
    factor = where(whole < 1, x * (x + 1), where(whole < 2, x, 1))
    for k in range(2, _LARGE):
        factor = where(whole > k, factor * (z + k), factor)
    logarithm = log(where(x < _LARGE, factor, x))
    near = z * polynomial(z, _series_about_two(by_precision(x, 12, 27))) + where(whole < 2, -logarithm, logarithm)
    stirling = [float(bernoulli(k) / (k * (k - 1))) for k in range(2, by_precision(x, 6, 18), 2)]
    step = 1 / x
    far = (x - 0.5) * (logarithm - 1) + (polynomial(step * step, stirling) * step + (math.log(2 * math.pi) - 1) / 2)
    return where(x < _LARGE, near, far)


def lgamma(x: Node) -> Node:
    size = abs(x)
    direct = _positive_lgamma(size)
    sine = abs(apply("sine", (x - _nearest(x)) * math.pi))
    reflected = where(eq(x, _nearest(x)), math.inf, -log(sine * size * (1 / math.pi)) - direct)
    return where(x < -1e-18, reflected, direct)  # nearer to 0 the two agree, and the product would underflow


def digamma(x: Node) -> Node:
    y, shift = where(x < 0, 1 - x, x), by_precision(x, 4, _LARGE + 2)
    step = 1 / (y + shift)
    series = polynomial(step * step, [float(bernoulli(k) / k) for k in range(2, by_precision(x, 10, 16), 2)])
    # The reciprocals of y + 1 to y + shift - 1, two to a division.
    pairs = [(y + (k + 0.5)) / (y + k) * 2 / (y + (k + 1)) for k in range(1, shift - 1, 2)]
    result = log(y + shift) - sum(pairs, (series * step + 0.5) * step + 1 / (y + (shift - 1))) - 1 / y
    rest = x - _nearest(x)
    reflected = where(eq(rest, 0), math.nan, result - math.pi / apply("tan", rest * math.pi))
    return where(x < 0, reflected, where(eq(x, math.inf), x, result))


def _whole_power(x: Node, exponent: int) -> Node:
    if exponent == 1:
        return x
    square = _whole_power(x, exponent // 2) ** 2
    return square * x if exponent % 2 else square


def _positive_zeta(s: Node | int, q: Node) -> Node:
    if isinstance(s, int):
        return _power_sum(s, q, lambda x, n: _whole_power(1 / x, n), by_precision(q, 3, 11))
    return _power_sum(s, q, lambda x, y: apply("power", x, -y))


def trigamma(x: Node) -> Node:
    """As in PyTorch, the angle is rounded, so the poles below 0 are only large."""
    result = _positive_zeta(2, where(x < 0.5, 1 - x, x))
    return where(x < 0.5, math.pi**2 / apply("sine", x * math.pi) ** 2 - result, result)


def zeta(s: Node | int, q: Node) -> Node:
    """In f64. As in Cephes, it is NaN where `q` is infinite. A whole number for `s` is much quicker than a node."""
    q = build.cast(q, F64)
    order = build.cast(s, F64) if isinstance(s, Node) else build.scalar(s, F64)
    s = order if isinstance(s, Node) else s
    whole = apply("floor", q)
    direct = _positive_zeta(s, where(q > 0, q, q - whole))
    # The terms below 0 are the difference of two sums that run away from it.
    below = _positive_zeta(s, whole + 1 - q) - _positive_zeta(s, 1 - q)
    reflected = where(ne(order, _nearest(order)), math.nan, direct + where(eq(order % 2, 0), below, -below))
    result = where(q <= 0, where(eq(q, whole), math.inf, reflected), where(eq(q, math.inf), math.nan, direct))
    return where(order <= 1, where(eq(order, 1), math.inf, build.scalar(math.nan, F64)), result)
