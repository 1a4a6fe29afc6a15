"""Conversions between real types. Each rounds once, keeps subnormals and calls no helper routine."""

import math
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from dotfuse.codegen.llvm.values import Value, llvm_type, mangled
from dotfuse.codegen.maths.floats import FORMATS, at_least, at_most, bits, with_sign
from dotfuse.ir.types import BF16, F16, F32, F64, INTEGERS, NARROW_FLOATS, S32, SIGNED, U32, U64, DType, unsigned_like
from dotfuse.targets.families import Ability


class _Narrow(NamedTuple):
    """A narrow float. The codes are bit patterns with no sign."""

    mantissa_bits: int
    bias: int
    overflow_code: int  # infinity, or NaN in a type that has none
    nan_code: int


@cache
def _narrow(dtype: DType) -> _Narrow:
    info = ml_dtypes.finfo(dtype)
    largest, nan = np.array([info.max, math.nan], dtype).view(unsigned_like(dtype))
    return _Narrow(info.nmant, 1 - info.minexp, int(largest) + 1, int(nan))


def convert(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype in NARROW_FLOATS:
        x = _widened(x)
    if dtype in NARROW_FLOATS:
        return _narrowed(_on_the_way_to(dtype, x), dtype)
    if x.dtype in (F32, F64) and dtype in INTEGERS:
        return _saturated(x, dtype)
    return x.cast(dtype)


def _has_f16(x: Value) -> bool:
    return Ability.F16_CONVERSION in x.b.target.abilities


def _half_type(x: Value) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def to_bf16_flushing(x: Value) -> Value:
    """The CPU's own rounding of f32, which may turn subnormals into zeros. Only targets with bf16 products have it."""
    b, lanes = x.b, x.b.target.lanes(F32)
    kind = f"<{lanes} x bfloat>"
    parts = []
    for start in range(0, x.lanes, lanes):
        part = b.shuffle(x, [lane if lane < x.lanes else -1 for lane in range(start, start + lanes)])
        rounded = b.compute(f"fptrunc {part} to {kind}", BF16, lanes, part)
        parts.append(b.compute(f"bitcast {kind} {rounded.ref} to {rounded.type}", BF16, lanes, rounded))
    return b.part(b.concatenate(parts), 0, x.lanes)


def _widened(x: Value) -> Value:
    b = x.b
    if x.dtype == F16 and _has_f16(x):
        half = b.compute(f"bitcast {x} to {_half_type(x)}", F16, x.lanes, x)
        return b.compute(f"fpext {_half_type(x)} {half.ref} to {llvm_type(F32, x.lanes)}", F32, x.lanes, half)
    code, width = x.bitcast(unsigned_like(x.dtype)).cast(S32), 8 * x.dtype.itemsize
    if x.dtype == BF16:
        return (code << 16).bitcast(F32)
    form, size = _narrow(x.dtype), code & (1 << width - 1) - 1
    moved = size << 23 - form.mantissa_bits
    subnormal = bits(size.cast(F32) * 2.0 ** (1 - form.bias - form.mantissa_bits))
    found = b.select(size < 1 << form.mantissa_bits, subnormal, moved + (127 - form.bias << 23))
    found = b.select(size >= form.overflow_code, moved | 0xFF << 23, found)
    return (found | (code ^ size) << 32 - width).bitcast(F32)


def _on_the_way_to(dtype: DType, x: Value) -> Value:
    """An f32 that rounds to `dtype` as `x` does. Rounding to odd marks an inexact value in its last bit."""
    b = x.b
    if dtype == BF16 and x.dtype in INTEGERS and x.dtype.itemsize > 2:  # other narrow types overflow first
        if x.dtype.itemsize == 8:
            is_exact = (x + (1 << 53) * (x.dtype in SIGNED)).bitcast(U64) < 1 << 53 + (x.dtype in SIGNED)
            x = b.select(is_exact, x, (x | (x & 0x7FF) + 0x7FF) & ~0x7FF)
        x = x.cast(F64)
    nearest = x.cast(F32)
    if x.dtype != F64:
        return nearest
    back = nearest.cast(F64)
    return (bits(nearest) - (abs(back) > abs(x)).cast(S32) | back.ne(x).cast(S32)).bitcast(F32)


def _rounded_bits(code: Value, dropped: int) -> Value:
    """Add what rounds to the nearest even value once the last `dropped` bits go."""
    return code + (1 << dropped - 1) - 1 + (code >> dropped & 1) if dropped else code


def _narrowed(x: Value, dtype: DType) -> Value:
    b, code = x.b, x.bitcast(U32)
    if dtype == F16 and _has_f16(x):
        half = b.compute(f"fptrunc {x} to {_half_type(x)}", F16, x.lanes, x)
        return b.compute(f"bitcast {_half_type(x)} {half.ref} to {half.type}", F16, x.lanes, half)
    if dtype == BF16:  # the native instruction would flush subnormals
        found = b.select(x.ne(x), code | 1 << 22, _rounded_bits(code, 16)) >> 16
    else:
        form, size = _narrow(dtype), abs(x)
        dropped = 23 - form.mantissa_bits
        normal = _rounded_bits(bits(size) - (127 - form.bias << 23), dropped) >> dropped
        # The last bit of this number is worth the type's least subnormal, so the addition does the rounding.
        anchor = b.constant(2.0 ** (1 - form.bias + dropped), F32)
        found = b.select(size < 2.0 ** (1 - form.bias), bits(size + anchor) - bits(anchor), normal)
        found = b.select(x.ne(x), form.nan_code, at_most(found, form.overflow_code))
        found = found.bitcast(U32) | code >> 31 << 8 * dtype.itemsize - 1
    return found.cast(unsigned_like(dtype)).bitcast(dtype)


def _saturated(x: Value, dtype: DType) -> Value:
    b, limits = x.b, np.iinfo(dtype)
    if b.target.architecture == "aarch64" and dtype.itemsize == x.dtype.itemsize:
        name = f"llvm.fpto{'s' if dtype in SIGNED else 'u'}i.sat.{mangled(dtype, x.lanes)}.{mangled(x.dtype, x.lanes)}"
        return b.call(name, dtype, x.lanes, x)
    number = at_least(b.select(x.ne(x), 0, x), float(limits.min))
    if limits.bits <= FORMATS[x.dtype].mantissa_bits:
        return at_most(number, float(limits.max)).cast(S32 if dtype.itemsize < 4 else dtype).cast(dtype)
    return b.select(x >= float(limits.max + 1), limits.max, number.cast(dtype))


def reduce_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    """Round to a shorter mantissa. What is outside the shorter exponent's normal range becomes zero or infinity."""
    b, form = x.b, FORMATS[x.dtype]
    dropped = max(form.mantissa_bits - mantissa_bits, 0)
    size = (_rounded_bits(bits(abs(x)), dropped) & -(1 << dropped)).bitcast(x.dtype)
    if exponent_bits < form.bias.bit_length() + 1:
        bias = (1 << exponent_bits - 1) - 1
        size = b.select(size >= 2.0 ** (bias + 1), math.inf, b.select(size < 2.0 ** (1 - bias), 0, size))
    return b.select(x.ne(x), x, with_sign(size, x))
