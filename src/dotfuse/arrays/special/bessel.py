"""Modified Bessel functions of the first kind, of the orders 0 and 1."""

import math
from itertools import accumulate
from operator import mul

from dotfuse.arrays.elementwise import exp, rsqrt, where
from dotfuse.arrays.special.series import by_precision, polynomial
from dotfuse.ir.graph import Node


def _forms(order: int, x: Node) -> tuple[Node, Node, Node]:
    """Whether x is near 0, the power series that serves there, and the asymptotic series of the scaled function."""
    size, reach = abs(x), by_precision(x, 8, 19)
    # The variable is scaled so that no coefficient underflows.
    ratios = [16 / (k * (k + order)) for k in range(1, by_precision(x, 16, 35))]
    near = polynomial((x * 0.125) ** 2, list(accumulate(ratios, mul, initial=1.0)))
    ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, by_precision(x, 12, 30))]
    far = polynomial(1 / size, list(accumulate(ratios, mul, initial=1 / math.sqrt(2 * math.pi)))) * rsqrt(size)
    if order:
        near, far = (where(x < 0, -y, y) for y in (near * (size * 0.5), far))
    return size < reach, near, far


def bessel_i(order: int, x: Node) -> Node:
    """As in Cephes, it overflows as soon as exp(|x|) does, and is NaN at infinity."""
    is_near, near, far = _forms(order, x)
    return where(is_near, near, far * exp(abs(x)))


def scaled_bessel_i(order: int, x: Node) -> Node:
    """Times exp(-|x|)."""
    is_near, near, far = _forms(order, x)
    return where(is_near, near * exp(-abs(x)), far)
