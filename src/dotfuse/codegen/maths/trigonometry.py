"""The circular functions and their inverses."""

import math
from typing import NamedTuple

from dotfuse.codegen.llvm.builder import Builder
from dotfuse.codegen.llvm.values import Pointer, Value
from dotfuse.codegen.maths.coefficients import ASIN, ATAN, COS, SIN, TWO_OVER_PI
from dotfuse.codegen.maths.floats import FORMATS, bits, is_finite, polynomial, square_root, times_sign, with_sign
from dotfuse.codegen.maths.pairs import Pair, exact_product, exact_quotient, exact_sum, ordered_sum
from dotfuse.codegen.maths.vectors import any_lane, outlined
from dotfuse.ir.types import F32, F64, S64, U8

_HALF_PI = {F32: (1.5707963705062866, -4.371139000186243e-08), F64: (math.pi / 2, 6.123233995736766e-17)}
# pi / 2 again, in parts of 33 bits, whose products with a count of quarter turns below 2^20 are exact.
_HALF_PI_PARTS = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
_HUGE = 2.0**20
_TINY = 2.0**-27


class _Angle(NamedTuple):
    """quarters * pi / 2 + high + low, where only the last two bits of the integer `quarters` count."""

    quarters: Value
    high: Value
    low: Value


def _reduce_huge(x: Value) -> _Angle:
    """Payne and Hanek's reduction of one positive f64: its mantissa times the 256 bits of 2 / pi that matter."""
    b, table = x.b, int(TWO_OVER_PI, 16).to_bytes(168, "little")
    text = "".join(f"\\{byte:02X}" for byte in table)
    b.module.declarations["two_over_pi"] = f'@two_over_pi = private constant [{len(table)} x i8] c"{text}"'
    # The window starts at a whole byte, and the mantissa moves up to make up for it. The product has 254 bits of
    # fraction below the count of quarter turns.
    start = 1280 - 254 + 1075 - (bits(x) >> 52) + 7
    mantissa = (bits(x) & (1 << 52) - 1 | 1 << 52) << (7 - (start & 7))
    at = Pointer(b, "@two_over_pi", "ptr", U8, 0) + (start >> 3)
    window = _wide(b, f"load i256, {at}, align 1")
    product = _wide(b, f"mul i256 {window}, {_wide(b, f'zext {mantissa} to i256')}")
    top, middle, bottom = (
        b.perform(f"trunc i256 {_wide(b, f'lshr i256 {product}, {256 - 48 * place}')} to i64", S64)
        for place in (1, 2, 3)
    )
    signed_top = top << 18 >> 18
    high, low = exact_sum(signed_top.cast(F64) * 2.0**-46, (middle & (1 << 48) - 1).cast(F64) * 2.0**-94)
    high, low = exact_sum(high, low + (bottom & (1 << 48) - 1).cast(F64) * 2.0**-142)
    angle, error = exact_product(high, _HALF_PI[F64][0])
    return _Angle(top - signed_top >> 46, *ordered_sum(angle, error + high * _HALF_PI[F64][1] + low * _HALF_PI[F64][0]))


def _wide(b: Builder, instruction: str) -> str:
    return b.perform(instruction, S64).ref


def _reduce_moderate(x: Value, *, as_pair: bool) -> _Angle:
    b, rounder = x.b, FORMATS[F64].rounder
    shifted = b.multiply_add(x, 2 / math.pi, rounder)
    n = rounder - shifted
    first, second, third, fourth = _HALF_PI_PARTS
    high = b.multiply_add(n, first, x)
    if not as_pair:
        return _Angle(bits(shifted), b.multiply_add(n, second + third, high), b.constant(0, F64, x.lanes))
    high, low = exact_sum(high, n * second)
    high, lower = exact_sum(high, n * third)
    return _Angle(bits(shifted), high, b.multiply_add(n, fourth, low + lower))


def _reduce(size: Value) -> _Angle:
    b, wide = size.b, size.cast(F64)
    parts = [b.variable(part) for part in _reduce_moderate(wide, as_pair=size.dtype == F64)]
    with b.when(any_lane(size > _HUGE)):
        arrays = [b.stack(dtype, size.lanes) for dtype in (S64, F64, F64, F64)]
        for array, value in zip(arrays, [*(part.get() for part in parts), wide], strict=True):
            b.store(array, value)
        with b.loop(0, size.lanes) as lane:
            x = b.load(arrays[-1] + lane)
            with b.when((x > _HUGE) & is_finite(x)):
                for array, value in zip(arrays, _reduce_huge(x), strict=False):
                    b.store(array + lane, value)
        for part, array in zip(parts, arrays, strict=False):
            part.set(b.load(array, size.lanes))
    quarters, high, low = (part.get() for part in parts)
    return _Angle(quarters.cast(FORMATS[size.dtype].integer), high.cast(size.dtype), low.cast(size.dtype))


def _sine_and_cosine(angle: _Angle) -> tuple[Pair, Pair]:
    """Of the part of the angle that is left after whole quarter turns."""
    r = angle.high
    b, square = r.b, r * r
    sine, cosine = polynomial(square, SIN[r.dtype]), polynomial(square, COS[r.dtype])
    if r.dtype == F32:
        return (r, r * square * sine), (b.constant(1, F32), square * b.multiply_add(square, cosine, -0.5))
    near, lost = ordered_sum(1, square * -0.5)
    sine_rest = b.multiply_add(r * square, sine, angle.low * near)
    return (r, sine_rest), (near, b.multiply_add(square * square, cosine, lost - r * angle.low))


def _sine(x: Value, ahead: int) -> Value:
    """sin(|x| + ahead * pi / 2)"""
    angle = _reduce(abs(x))
    quarters = angle.quarters + ahead
    sine, cosine = (high + low for high, low in _sine_and_cosine(angle))
    return times_sign(x.b.select((quarters & 1).eq(0), sine, cosine), quarters << 8 * x.dtype.itemsize - 2)


@outlined
def sin(x: Value) -> Value:
    return times_sign(_sine(x, 0), x)


@outlined
def cos(x: Value) -> Value:
    return _sine(x, 1)


@outlined
def _tan(x: Value) -> Value:
    b, angle = x.b, _reduce(abs(x))
    sine, cosine = (ordered_sum(*pair) for pair in _sine_and_cosine(angle))
    is_even = (angle.quarters & 1).eq(0)
    top = b.select(is_even, sine[0], -cosine[0]), b.select(is_even, sine[1], -cosine[1])
    bottom = b.select(is_even, cosine[0], sine[0]), b.select(is_even, cosine[1], sine[1])
    high, low = exact_quotient(top, bottom)
    return b.select(abs(x) < _TINY, x, times_sign(high + low, x))


def tan(x: Value) -> Value:
    return _tan(x.cast(F64)).cast(x.dtype)


def _turned(quarters: Value, factor: Value, angle: Pair) -> Value:
    """quarters * pi / 2 + factor * angle, where both multipliers are 0, 1 or 2 in size."""
    b, (high, low) = factor.b, _HALF_PI[factor.dtype]
    return b.multiply_add(factor, angle[0], quarters * high) + b.multiply_add(factor, angle[1], quarters * low)


def _either(condition: Value, on_true: float | Value, on_false: float | Value, like: Value) -> Value:
    return like.b.select(condition, like.b.value(on_true, like.dtype), on_false)


def _small_arcsine(x: Value) -> tuple[Value, Pair]:
    """Whether |x| is under a half. If so asin(|x|), and otherwise acos(|x|) / 2."""
    b, size = x.b, abs(x)
    is_small = size < 0.5
    square = b.select(is_small, x * x, b.multiply_add(size, -0.5, 0.5))
    s = b.select(is_small, size, square_root(square))
    return is_small, (s, s * square * polynomial(square, ASIN[x.dtype]))


def asin(x: Value) -> Value:
    is_small, angle = _small_arcsine(x)
    return with_sign(_turned(_either(is_small, 0, 1, x), _either(is_small, 1, -2, x), angle), x)


def acos(x: Value) -> Value:
    is_small, angle = _small_arcsine(x)
    quarters = _either(is_small, 1, _either(x < 0, 2, 0, x), x)
    return _turned(quarters, times_sign(_either(is_small, -1, 2, x), x), angle)


def atan2(y: Value, x: Value) -> Value:
    b, rise, run = x.b, abs(y), abs(x)
    is_steep, is_left = rise > run, bits(x) < 0
    q = b.select(is_steep, run, rise) / b.select(is_steep, rise, run)
    q = b.select(rise.eq(run), _either(rise.eq(0), 0, 1, x), q)  # two zeros, or two infinities
    angle = q, q * (q * q) * polynomial(q * q, ATAN[x.dtype])
    quarters = _either(is_steep, 1, _either(is_left, 2, 0, x), x)
    return with_sign(_turned(quarters, _either(is_steep ^ is_left, -1, 1, x), angle), y)
