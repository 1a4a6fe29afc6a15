"""The parts of a float, polynomials, and rounding to whole numbers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dotfuse.codegen.llvm.values import Value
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


def bits(x: Value) -> Value:
    return x.bitcast(FORMATS[x.dtype].integer)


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


def decomposed(x: Value, least: float) -> tuple[Value, Value]:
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
    return x.b.select(abs(x) < whole, with_sign(abs(x) + whole - whole, x), x)


def floor(x: Value) -> Value:
    if _has_rounding(x):
        return x.b.intrinsic("floor", x)
    nearest = round_to_even(x)
    return x.b.select(nearest > x, nearest - 1, nearest)


def ceil(x: Value) -> Value:
    return x.b.intrinsic("ceil", x) if _has_rounding(x) else -floor(-x)


def round_away(x: Value) -> Value:
    just_under_half = 0.5 - 2.0 ** -(FORMATS[x.dtype].mantissa_bits + 2)
    return with_sign(floor(abs(x) + just_under_half), x)


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf
