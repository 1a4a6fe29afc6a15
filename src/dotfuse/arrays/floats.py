"""Functions of floats that work on their bits, or that must not overflow on the way."""

import math

import ml_dtypes

from dotfuse.arrays.elementwise import apply, clip, eq, exp, log1p, maximum, ne, sqrt, where
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F64, S32, S64, DType, signed_like


def _bits(x: Node) -> Node:
    return ops.bitcast_convert(x, dtype=signed_like(x.dtype))


def _from_bits(bits: Node, dtype: DType) -> Node:
    return ops.bitcast_convert(bits, dtype=dtype)


def copysign(x: Node, sign: Node) -> Node:
    top = 1 << (8 * x.dtype.itemsize - 1)
    return _from_bits((_bits(x) & (top - 1)) | (_bits(sign) & top), x.dtype)


def nextafter(a: Node, b: Node) -> Node:
    stepped = _from_bits(where(eq(a < b, a > 0), _bits(a) + 1, _bits(a) - 1), a.dtype)
    smallest = copysign(build.scalar(ml_dtypes.finfo(a.dtype).smallest_subnormal, a.dtype), b)
    return where(ne(a, a) | ne(b, b), a + b, where(eq(a, b), b, where(eq(a, 0), smallest, stepped)))


def ldexp(x: Node, exponent: Node) -> Node:
    """In f64."""
    # Three factors reach every finite result. The last is as far from 1 as it can be, so only it rounds.
    rest = clip(build.cast(exponent, S64), -2200, 2200)
    factors: list[Node] = []
    for _ in range(3):
        step = clip(rest, -1022, 1023)
        rest, factors = rest - step, [_from_bits((step + 1023) << 52, F64), *factors]
    return build.cast(x, F64) * factors[0] * factors[1] * factors[2]


def frexp(x: Node) -> list[Node]:
    """The fraction in f64, and the exponent."""
    x = build.cast(x, F64)
    tiny, ordinary = abs(x) < 2.0**-1022, apply("is-finite", x) & ne(x, 0)
    bits = _bits(where(tiny, x * 2.0**64, x))
    exponent = ((bits >> 52) & 0x7FF) - 1022 - build.cast(tiny, S64) * 64
    fraction = _from_bits((bits & ~(0x7FF << 52)) | (1022 << 52), F64)
    return [where(ordinary, fraction, x), build.cast(where(ordinary, exponent, 0), S32)]


def hypot(a: Node, b: Node) -> Node:
    """In f64, which holds the squares of every narrower float."""
    if a.dtype == F64:
        return abs(apply("complex", a, b))
    a, b = build.cast(a, F64), build.cast(b, F64)
    return where(eq(abs(a), math.inf) | eq(abs(b), math.inf), math.inf, sqrt(a * a + b * b))


def logaddexp(a: Node, b: Node) -> Node:
    return where(eq(a, b), a + math.log(2), maximum(a, b) + log1p(exp(-abs(a - b))))
