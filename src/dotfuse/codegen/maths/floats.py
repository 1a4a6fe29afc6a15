"""The parts of a float, rounding to whole numbers, and arithmetic that keeps its rounding errors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dotfuse.codegen.llvm.values import Value
from dotfuse.codegen.maths.vectors import avx512, by_register, has_table_maths
from dotfuse.ir.types import F32, F64, PRED, S32, S64, DType, unsigned_like
from dotfuse.targets.families import Ability


class Format(NamedTuple):
    integer: DType  # the signed type of the same width
    mantissa_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to a whole one, and leaves that in the low bits of the sum."""
        return 1.5 * 2.0**self.mantissa_bits


FORMATS = {F32: Format(S32, 23, 127), F64: Format(S64, 52, 1023)}

_IN_ORDER, _LONG = 5, 6  # the low terms of a polynomial, which decide its rounding, and enough others to split

Pair = tuple[Value, Value]  # a sum that is left unevaluated, with the larger part first


def bits(x: Value) -> Value:
    return x.bitcast(FORMATS[x.dtype].integer)


def magnitude(x: Value) -> Value:
    return x.b.intrinsic("fabs", x)


def square_root(x: Value) -> Value:
    return x.b.intrinsic("sqrt", x)


def with_sign(x: Any, source: Value) -> Value:
    return source.b.intrinsic("copysign", x, source)


def times_sign(x: Value, source: Value) -> Value:
    """`x`, negated where the top bit of `source` is set."""
    top = source.bitcast(FORMATS[x.dtype].integer) & (1 << 8 * x.dtype.itemsize - 1)
    return (bits(x) ^ top).bitcast(x.dtype)


def either_is_nan(x: Value, y: Value) -> Value:
    x, y = x.b.matched(x, y)
    return x.b.compute(f"fcmp uno {x}, {y.ref}", PRED, x.lanes, x, y)


def at_most(x: Value, limit: Any) -> Value:
    """A NaN in `x` stays. This is one instruction on x86."""
    return x.b.select(x > limit, limit, x)


def at_least(x: Value, limit: Any) -> Value:
    return x.b.select(x < limit, limit, x)


def polynomial(x: Value, coefficients: Sequence[Any]) -> Value:
    """In a long one, the odd and even high terms are summed side by side, which halves the wait for each step."""
    first, high = coefficients[:-1], coefficients[_IN_ORDER:]
    if len(high) < _LONG:
        total = x.b.value(coefficients[-1], x.dtype)
    else:
        even, odd = (polynomial(x * x, high[parity::2]) for parity in (0, 1))
        first, total = coefficients[:_IN_ORDER], x.b.multiply_add(odd, x, even)
    for coefficient in reversed(first):
        total = x.b.multiply_add(total, x, coefficient)
    return total


def power_of_two(exponent: Value, dtype: DType) -> Value:
    """Only the low bits of the integer `exponent` count, and the result must be a normal number."""
    return with_exponent_field(exponent + FORMATS[dtype].bias, dtype)


def with_exponent_field(biased: Value, dtype: DType) -> Value:
    """The power of two whose exponent's field is the low bits of `biased`, or zero if those are."""
    return (biased << FORMATS[dtype].mantissa_bits).bitcast(dtype)


def scaled(x: Value, n: Value, biased: Value | None = None) -> Value:
    """x * 2^n with one rounding, for x near 1 and a whole n that is within twice the exponent's range.

    `biased` may give an integer whose low bits hold n plus twice the exponent's bias.
    """
    if has_table_maths(x.b):
        return by_register(lambda *operands: avx512("scalef", *operands), x, n)
    form = FORMATS[x.dtype]
    # Half of n lands in the exponent's field, and is rounded down for one factor and up for the other.
    biased = bits(n + (form.rounder + 2 * form.bias)) if biased is None else biased
    half, unit = biased << form.mantissa_bits - 1, 1 << form.mantissa_bits
    return x * (half & -unit).bitcast(x.dtype) * (half + unit // 2 & -unit).bitcast(x.dtype)


def decomposed(x: Value, least: float) -> Pair:
    """The m in [least, 2 * least) and the whole e for which a positive, finite x is m * 2^e."""
    b, form = x.b, FORMATS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - form.bias)
    start, one, rounder = (bits(b.constant(number, x.dtype)) for number in (least, 1.0, form.rounder))
    moved = bits(b.select(is_subnormal, x * 2.0**form.mantissa_bits, x)) + (one - start)
    mantissa = ((moved & (1 << form.mantissa_bits) - 1) + start).bitcast(x.dtype)
    field = (moved.bitcast(unsigned_like(x.dtype)) >> form.mantissa_bits).bitcast(form.integer)
    offset = b.constant(form.rounder + form.bias, x.dtype)
    return mantissa, (field | rounder).bitcast(x.dtype) - b.select(is_subnormal, offset + form.mantissa_bits, offset)


def _has_rounding(x: Value) -> bool:
    """Without SSE4.1, LLVM would call the C library."""
    return Ability.ROUNDING in x.b.target.abilities


def round_to_even(x: Value) -> Value:
    if _has_rounding(x):
        return x.b.intrinsic("roundeven", x)
    whole = 2.0 ** FORMATS[x.dtype].mantissa_bits
    return x.b.select(magnitude(x) < whole, with_sign(magnitude(x) + whole - whole, x), x)


def floor(x: Value) -> Value:
    if _has_rounding(x):
        return x.b.intrinsic("floor", x)
    nearest = round_to_even(x)
    return x.b.select(nearest > x, nearest - 1, nearest)


def ceil(x: Value) -> Value:
    return x.b.intrinsic("ceil", x) if _has_rounding(x) else -floor(-x)


def round_away(x: Value) -> Value:
    just_under_half = 0.5 - 2.0 ** -(FORMATS[x.dtype].mantissa_bits + 2)
    return with_sign(floor(magnitude(x) + just_under_half), x)


def is_finite(x: Value) -> Value:
    return magnitude(x) < math.inf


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
