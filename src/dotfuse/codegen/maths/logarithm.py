"""log, and the functions that are built on it."""

import math
from decimal import Context, Decimal
from typing import Any

from dotfuse.codegen.llvm.values import Value
from dotfuse.codegen.maths.coefficients import ATANH, LOG, LOG_SHORT, LOG_TABLE
from dotfuse.codegen.maths.exponential import LN2
from dotfuse.codegen.maths.floats import FORMATS, decomposed, polynomial, square_root, with_sign
from dotfuse.codegen.maths.pairs import exact_product, exact_sum, ordered_sum
from dotfuse.codegen.maths.vectors import avx512, by_register, has_table_maths, look_up
from dotfuse.ir.types import F32

_NAN_IF_NEGATIVE = 0b1100  # a control byte of vgetmantps
_PRECISE = Context(prec=40)
_HUGE = 2.0**28  # from here on, adding 1 to a square changes nothing


def _log_by_table(x: Value) -> Value:
    b = x.b
    mantissa = avx512("getmant", x, control=_NAN_IF_NEGATIVE)
    index = b.multiply_add(mantissa, 31, FORMATS[F32].rounder)
    reciprocal, logarithm = (look_up(table, index) for table in LOG_TABLE)
    t = b.multiply_add(mantissa, reciprocal, -1)
    coarse = b.multiply_add(avx512("getexp", x), math.log(2), logarithm)
    return b.multiply_add(polynomial(t, (1, *LOG_SHORT[F32])), t, coarse)


def _beyond_linear(t: Value, small: Value) -> Value:
    """log(1 + t) - t + small, for 1 + t within a factor of sqrt(2) of 1."""
    b = t.b
    if t.dtype == F32:
        return b.multiply_add(t * t, polynomial(t, LOG[F32]), small)
    # log(1 + t) = 2 atanh(s), and 2s = t - t^2 / 2 + s t^2 / 2, which keeps the error of s out of the large terms.
    s, half_square = t / (t + 2), t * t * 0.5
    series = polynomial(s * s, [2 * coefficient for coefficient in ATANH[t.dtype]])
    return b.multiply_add(s, b.multiply_add(s * s, series, half_square), small) - half_square


def _log(x: Value, nudge: Value | None = None, doublings: Value | None = None) -> Value:
    """log(x * 2^doublings) + nudge, where the nudge is about one rounding error."""
    b, (high, low) = x.b, LN2[x.dtype]
    mantissa, exponent = decomposed(x, math.sqrt(0.5))
    exponent = exponent if doublings is None else exponent + doublings
    t = mantissa - 1
    small = exponent * low if nudge is None else b.multiply_add(exponent, low, nudge)
    return with_log_limits(x, b.multiply_add(exponent, high, t + _beyond_linear(t, small)))


def _in_two_parts(number: Decimal, fraction_bits: int) -> tuple[float, float]:
    high = round(float(number) * 2**fraction_bits) / 2**fraction_bits
    return high, float(_PRECISE.subtract(number, Decimal.from_float(high)))


def log_to_base(base: int, x: Value) -> Value:
    """People take the floor of these, so the large terms are summed exactly and only the last step rounds much."""
    b, digits, log_of_base = x.b, FORMATS[x.dtype].mantissa_bits, _PRECISE.ln(base)
    slope, slope_low = _in_two_parts(_PRECISE.divide(1, log_of_base), digits)
    # This is so short that its product with any exponent is exact.
    doubling, doubling_low = _in_two_parts(_PRECISE.divide(_PRECISE.ln(2), log_of_base), digits - 10)
    mantissa, exponent = decomposed(x, math.sqrt(0.5))
    t = mantissa - 1
    linear, error = exact_product(t, slope)
    total, lost = ordered_sum(exponent * doubling, linear)
    small = b.multiply_add(_beyond_linear(t, t * (slope_low / slope)), slope, error + lost)
    return with_log_limits(x, total + (b.multiply_add(exponent, doubling_low, small) if doubling_low else small))


def with_log_limits(x: Value, ordinary: Value) -> Value:
    """`ordinary` where x is positive and finite, and log(x) elsewhere."""
    b = x.b
    limit = b.select(x.eq(0), -math.inf, b.select(x < 0, math.nan, x))
    return b.select((x > 0) & (x < math.inf), ordinary, limit)


def log(x: Value) -> Value:
    return by_register(_log_by_table, x) if x.dtype == F32 and has_table_maths(x.b) else _log(x)


def _log_of_sum(x: Value, y: Any, error: Any = 0, doublings: Value | None = None) -> Value:
    total, lost = exact_sum(*x.b.matched(x, y))
    return _log(total, (lost + error) / total, doublings)


def log1p(x: Value) -> Value:
    return x.b.select(abs(x) < 2.0**-54, x, _log_of_sum(x, 1))


def _log1p_or_doubled(x: Value, first: Value, second: Value) -> Value:
    """log(1 + first + second), or log(2x) where x is so large that their squares might overflow."""
    b, is_huge = x.b, x > _HUGE
    total, lost = exact_sum(first, second)
    doublings = b.select(is_huge, b.constant(1, x.dtype), 0)
    return _log_of_sum(b.select(is_huge, x, total), 1 - doublings, b.select(is_huge, 0, lost), doublings)


def asinh(x: Value) -> Value:
    size, square = abs(x), x * x
    found = _log1p_or_doubled(size, size, square / (square_root(square + 1) + 1))
    return x.b.select(size < 1 / _HUGE, x, with_sign(found, x))


def acosh(x: Value) -> Value:
    t = x - 1
    return x.b.select(x < 1, math.nan, _log1p_or_doubled(x, t, square_root(x.b.multiply_add(t, t, t + t))))


def atanh(x: Value) -> Value:
    b, size = x.b, abs(x)
    twice = size + size
    ratio, lost = exact_sum(twice, twice * size / (1 - size))
    found = b.select(size > 1, math.nan, _log_of_sum(ratio, 1, lost) * 0.5)
    return b.select(size < 1 / _HUGE, x, with_sign(found, x))
