"""Powers of two, exp, and the functions that are built on them."""

import math
from typing import NamedTuple

from dotfuse.codegen.llvm.values import Value
from dotfuse.codegen.maths.coefficients import EXP, EXP_SHORT, EXP_TABLE
from dotfuse.codegen.maths.floats import FORMATS, at_least, at_most, bits, polynomial, with_sign
from dotfuse.codegen.maths.vectors import avx512, by_register, has_table_maths, look_up
from dotfuse.ir.types import F32, F64, DType

# log(2) in two parts. The first is so short that its product with any exponent is exact.
LN2 = {F32: (0.693145751953125, 1.4286068203094173e-06), F64: (0.6931471803691238, 1.9082149292705877e-10)}
# Past this, exp is infinite or zero. At minus this, one of `scaled`'s factors is zero, which spares masked scores an
# underflow that stalls some CPUs.
EXP_LIMIT = {F32: 176.0, F64: 1418.0}
_SMALLER_MAGNITUDE = 0b0010  # a control byte of vrangeps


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


class Reduced(NamedTuple):
    """x = n log(2) + head + tail, where the head is exact, and r is head + tail rounded."""

    n: Value
    exponent: Value  # an integer with n and a bias in its low bits
    head: Value
    tail: Value
    r: Value

    @staticmethod
    def of(x: Value, bias: int = 0) -> "Reduced":
        b, rounder, (high, low) = x.b, FORMATS[x.dtype].rounder + bias, LN2[x.dtype]
        shifted = b.multiply_add(x, 1 / math.log(2), rounder)
        n = shifted - rounder
        head = b.multiply_add(n, -high, x)
        return Reduced(n, bits(shifted), head, n * -low, b.multiply_add(n, -low, head))

    def expm1_times(self, scale: Value, offset: Value) -> Value:
        """scale * expm1(r) + offset. The head goes in first, since it may cancel much of the offset."""
        b, r = self.r.b, self.r
        rest = b.multiply_add(r * r, polynomial(r, EXP[r.dtype]), self.tail)
        return b.multiply_add(scale, rest, b.multiply_add(scale, self.head, offset))


def _exp_by_table(x: Value) -> Value:
    b, rounder = x.b, FORMATS[F32].rounder / 16
    shifted = b.multiply_add(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = b.multiply_add(n, -LN2[F32][1], b.multiply_add(n, -LN2[F32][0], x))
    # A huge x leaves nonsense in r. Bounding r is enough, as n alone then gives zero, infinity or NaN.
    r = avx512("range", r, b.constant(1 / 32, F32), control=_SMALLER_MAGNITUDE)
    step = look_up(EXP_TABLE[0], shifted)
    return avx512("scalef", b.multiply_add(step * r, polynomial(r, (1, *EXP_SHORT[F32])), step), n)


def _exp_up_to_zero(x: Value) -> Value:
    """One power of two reaches the subnormals too, if it is raised and the polynomial lowered to match."""
    form = FORMATS[x.dtype]
    lift = form.mantissa_bits + 3 | 1  # odd, so that the whole bias is even and ties round as they do in `exp`
    reduced = Reduced.of(at_least(x, -(form.bias + lift) * math.log(2)), form.bias + lift)
    lowered = [coefficient * 2.0**-lift for coefficient in (1, 1, *EXP[x.dtype])]
    return polynomial(reduced.r, lowered) * with_exponent_field(reduced.exponent, x.dtype)


def exp(x: Value, *, up_to_zero: bool = False) -> Value:
    """`up_to_zero` promises that no `x` is positive, which saves steps and changes no result."""
    if x.dtype == F32 and has_table_maths(x.b):
        return by_register(_exp_by_table, x)
    if up_to_zero:
        return _exp_up_to_zero(x)
    reduced = Reduced.of(bounded(x), 2 * FORMATS[x.dtype].bias)
    return scaled(polynomial(reduced.r, (1, 1, *EXP[x.dtype])), reduced.n, reduced.exponent)


def bounded(x: Value) -> Value:
    return at_most(at_least(x, -EXP_LIMIT[x.dtype]), EXP_LIMIT[x.dtype])


def expm1(x: Value) -> Value:
    b, largest = x.b, math.log(2) * (FORMATS[x.dtype].bias + 1.25)
    reduced = Reduced.of(at_most(at_least(x, -40), largest))
    # 2^n can overflow where the result does not, so this works on halves.
    half = power_of_two(reduced.exponent - 1, x.dtype)
    return b.select(abs(x) < 2.0**-54, x, reduced.expm1_times(half, half - 0.5) * 2)


def logistic(x: Value) -> Value:
    small = exp(-abs(x), up_to_zero=True)
    # This is top / (1 + small), in a form where the division's error is a small part of the result.
    top = x.b.select(x < 0, small, 1)
    return x.b.multiply_add(-top, small / (small + 1), top)


def _hyperbolic(x: Value, sign: int) -> Value:
    """(exp(|x|) + sign * exp(-|x|)) / 2, by the addition formula on n log(2) and r."""
    b = x.b
    n, _, head, tail, r = Reduced.of(at_most(abs(x), EXP_LIMIT[x.dtype]))
    square = r * r
    cosh_rest = square * polynomial(square, EXP[x.dtype][0::2])
    sinh_rest = b.multiply_add(square * r, polynomial(square, EXP[x.dtype][1::2]), tail)
    mirror = power_of_two(bits(b.multiply_add(at_most(n, 32), -2, FORMATS[x.dtype].rounder)), x.dtype) * sign
    even, odd = 1 + mirror, 1 - mirror
    rest = b.multiply_add(even, cosh_rest, odd * sinh_rest)
    if sign < 0:
        return scaled(b.multiply_add(odd, head, even) + rest, n - 1)
    return scaled(b.multiply_add(odd, head, rest) + even, n - 1)


def sinh(x: Value) -> Value:
    return x.b.select(abs(x) < 2.0**-27, x, with_sign(_hyperbolic(x, -1), x))


def cosh(x: Value) -> Value:
    return _hyperbolic(x, 1)
