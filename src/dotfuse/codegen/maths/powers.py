"""Powers, roots and the remainder."""

import math

from dotfuse.codegen.llvm.values import Value
from dotfuse.codegen.maths.coefficients import ATANH_LONG, EXP
from dotfuse.codegen.maths.exponential import EXP_LIMIT, LN2, Reduced, bounded, exp, scaled
from dotfuse.codegen.maths.floats import (
    at_least,
    bits,
    decomposed,
    floor,
    is_finite,
    polynomial,
    square_root,
    times_sign,
    with_sign,
)
from dotfuse.codegen.maths.integers import whole_power
from dotfuse.codegen.maths.logarithm import log, with_log_limits
from dotfuse.codegen.maths.pairs import Pair, exact_product, exact_quotient, halves, ordered_sum
from dotfuse.codegen.maths.vectors import any_lane, outlined
from dotfuse.ir.types import F32, F64

_THIRD = (1 / 3, 2.0**-54 / 3)


def rsqrt(x: Value) -> Value:
    return 1 / square_root(x)


def cbrt(x: Value) -> Value:
    size = abs(x)
    guess = exp(log(size) * (1 / 3))
    root = x.b.multiply_add(size / (guess * guess) - guess, 1 / 3, guess)
    return x.b.select((size > 0) & is_finite(x), with_sign(root, x), x)


def _long_log(x: Value) -> Pair:
    """The logarithm of an f64 to about 64 bits, as 2 atanh(s) with the two leading terms in pairs."""
    b = x.b
    mantissa, exponent = decomposed(x, math.sqrt(0.5))
    s, s_low = exact_quotient((mantissa - 1, b.constant(0, F64)), ordered_sum(1, mantissa))
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third, third_low = exact_product(cube, _THIRD[0])
    third_low += b.multiply_add(b.multiply_add(square_low, s, cube_low), _THIRD[0], cube * _THIRD[1])
    # The slope of atanh is 1 + s^2 + s^4 + ...
    rest = b.multiply_add(s_low, polynomial(square, (1, 1, 1)), third_low)
    rest = b.multiply_add(cube * square, polynomial(square, ATANH_LONG[F64]), rest)
    half, half_low = ordered_sum(s, third)
    total, total_low = ordered_sum(exponent * LN2[F64][0], half + half)
    return ordered_sum(total, b.multiply_add(half_low + rest, 2, b.multiply_add(exponent, LN2[F64][1], total_low)))


def _positive_power(x: Value, y: Value) -> Value:
    b = x.b
    if x.dtype == F32:
        return exp(log(x.cast(F64)) * y.cast(F64)).cast(F32)
    high, low = _long_log(x)
    product, error = exact_product(with_log_limits(x, high), y)
    error = b.select(abs(product) < EXP_LIMIT[F64], b.multiply_add(low, y, error), 0)
    n, _, head, tail, r = Reduced.of(bounded(product))
    r += error
    return scaled(b.multiply_add(r * r, polynomial(r, EXP[F64]), tail + error) + head + 1, n)


@outlined
def _power(x: Value, y: Value) -> Value:
    b, size = x.b, abs(x)
    found = b.select(y.eq(0) | size.eq(1) & y.eq(y) | x.eq(1), 1, _positive_power(size, y))
    is_whole = floor(y).eq(y)
    is_odd = is_whole & floor(y * 0.5).ne(y * 0.5)
    found = b.select(is_odd, times_sign(found, x), found)
    return b.select((x < 0) & is_finite(x) & ~is_whole, math.nan, found)


def power(x: Value, y: Value) -> Value:
    if y.known == 2:
        return x * x
    if y.known == 0.5:
        return x.b.select(x.eq(-math.inf), math.inf, abs(square_root(x)))
    if x.dtype == F32 and y.known in range(-6, 7):  # an f64 holds any such power, with bits to spare
        product = whole_power(x.cast(F64), abs(int(y.known)))
        return (1 / product if y.known < 0 else product).cast(F32)
    return _power(x, y)


@outlined
def _remainder(x: Value, y: Value) -> Value:
    """Long division of f64s, some 24 bits at a step, so that every product is exact."""
    b, divisor = x.b, abs(y)
    left = b.variable(b.select(is_finite(x) & (divisor > 0), abs(x), math.nan))
    mantissa, _ = decomposed(divisor, 1)
    with b.forever() as done:
        now = left.get()
        unfinished = now >= divisor
        with b.when(~any_lane(unfinished)):
            b.jump(done)
        leading_bit = (bits(now) & 0x7FF << 52).bitcast(F64)
        step = at_least(leading_bit * 2.0**-23 * mantissa, divisor)
        quotient = floor(now / step)
        high, low = halves(step)
        rest = now - quotient * high - quotient * low
        left.set(b.select(unfinished, b.select(rest < 0, rest + step, rest), now))
    return with_sign(left.get(), x)


def remainder(x: Value, y: Value) -> Value:
    return _remainder(x.cast(F64), y.cast(F64)).cast(x.dtype)
