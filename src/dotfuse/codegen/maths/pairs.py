"""Arithmetic that keeps its rounding errors."""

from typing import Any

from dotfuse.codegen.llvm.values import Value
from dotfuse.codegen.maths.floats import FORMATS, bits

Pair = tuple[Value, Value]  # a sum that is left unevaluated, with the larger part first


def ordered_sum(large: Any, small: Value) -> Pair:
    """The rounded sum and its error, where `large` is zero or has at least the exponent of `small`."""
    total = large + small
    return total, small - (total - large)


def exact_sum(x: Value, y: Value) -> Pair:
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def halves(x: Value) -> Pair:
    """The leading half of the mantissa, and the rest."""
    high = (bits(x) & -(1 << FORMATS[x.dtype].mantissa_bits // 2 + 1)).bitcast(x.dtype)
    return high, x - high


def exact_product(x: Value, y: Any) -> Pair:
    """The rounded product and its error. Without FMA, the error's own last bits may be wrong."""
    x, y = x.b.matched(x, y)
    product = x * y
    if x.b.target.has_fma:
        return product, x.b.multiply_add(x, y, -product)
    (x_high, x_low), (y_high, y_low) = halves(x), halves(y)
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low


def exact_quotient(top: Pair, bottom: Pair) -> Pair:
    quotient = top[0] / bottom[0]
    product, error = exact_product(quotient, bottom[0])
    return quotient, (top[0] - product - error + top[1] - quotient * bottom[1]) / bottom[0]
