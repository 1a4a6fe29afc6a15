"""Polynomials, and those that stand for a smooth function."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from math import comb

import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.ir.types import F64


def by_precision(x: Node, single: int, double: int) -> int:
    return double if x.dtype == F64 else single


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """The constant term comes first."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


@cache
def _chebyshev_coefficients(function: Callable[[float], float], degree: int) -> list[float]:
    count = 4 * degree  # more points than terms average out the function's own rounding
    odd = 2 * np.arange(count) + 1
    values = np.array([function(t) for t in np.cos(odd * (np.pi / (2 * count))).tolist()])
    # Whole turns are taken out of each angle before it is rounded.
    cosines = np.cos(np.outer(range(1, degree + 1), odd) % (4 * count) * (np.pi / (2 * count)))
    return [values.mean().item(), *(cosines @ (values - values.mean()) * (2 / count)).tolist()]


def fitted(function: Callable[[float], float], t: Node, degree: int) -> Node:
    """A function on [-1, 1] as its Chebyshev series, summed by Clenshaw's rule."""
    first, *middle, second_last, last = _chebyshev_coefficients(function, degree)
    twice = t + t
    current = twice * last + second_last
    current, previous = twice * current + (middle.pop() - last), current
    for coefficient in reversed(middle):
        current, previous = twice * current + (coefficient - previous), current
    return t * current - previous + first


@cache
def bernoulli(n: int) -> Fraction:
    return -sum((comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction()) / (n + 1) if n else Fraction(1)
