"""tanh and erf. With AVX-512, each is one short polynomial whose coefficients come from tables in registers."""

import math

from dotfuse.codegen.llvm.values import Value
from dotfuse.codegen.maths.coefficients import ERF, ERF_PIECES, ERFC, TANH_PIECES
from dotfuse.codegen.maths.exponential import Reduced, with_exponent_field
from dotfuse.codegen.maths.floats import FORMATS, at_most, bits, polynomial, with_sign
from dotfuse.codegen.maths.vectors import avx512, by_register, has_table_maths, look_up
from dotfuse.ir.types import F32

_LESS_THE_NEAREST_EIGHTH = 3 << 4 | 0b1000  # a control byte of vreduceps


def _tanh_by_pieces(x: Value) -> Value:
    size = at_most(abs(x), 10)
    centre, *coefficients = (look_up(table, bits(size + 0.75) >> 20) for table in TANH_PIECES)
    return with_sign(polynomial(size - centre, coefficients), x)


def _erf_by_pieces(x: Value) -> Value:
    size = at_most(abs(x), 31 / 8)
    coefficients = [look_up(table, size + FORMATS[F32].rounder / 8) for table in ERF_PIECES]
    return with_sign(polynomial(avx512("reduce", size, control=_LESS_THE_NEAREST_EIGHTH), coefficients), x)


def tanh(x: Value) -> Value:
    if x.dtype == F32 and has_table_maths(x.b):
        return by_register(_tanh_by_pieces, x)
    size = at_most(abs(x), 20)
    double = size + size
    reduced = Reduced.of(double, FORMATS[x.dtype].bias)
    if x.dtype == F32 and x.b.target.has_fma:
        # The part of log(2) that an f32 lacks matters only for large n, where tanh hardly changes.
        r = x.b.multiply_add(reduced.n, -math.log(2), double)
        reduced = reduced._replace(head=r, tail=x.b.constant(-0.0, F32), r=r)
    scale = with_exponent_field(reduced.exponent, x.dtype)
    grown = reduced.expm1_times(scale, scale - 1)
    return with_sign(grown / (grown + 2), x)


def erf(x: Value) -> Value:
    b = x.b
    if x.dtype == F32 and has_table_maths(b):
        return by_register(_erf_by_pieces, x)
    size = at_most(abs(x), 4 if x.dtype == F32 else 6)
    near = b.multiply_add(size, polynomial(size * size, ERF[x.dtype]), size)
    fourth_root = polynomial(size - 1, ERFC[x.dtype])
    root = fourth_root * fourth_root
    return with_sign(b.select(size < 1, near, b.multiply_add(-root, root, 1)), x)
