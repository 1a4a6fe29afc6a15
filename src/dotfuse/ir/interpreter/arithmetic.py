"""Elementwise ops. They ignore the node's shape, so they also run scalar graphs over whole arrays."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.ir.interpreter.evaluation import rule
from dotfuse.ir.interpreter.rounding import converted, native, widened
from dotfuse.ir.types import COMPLEX, F32, FLOATS, INEXACT, INTEGERS, signed_like, unsigned_like

Array = np.ndarray


def _unsigned(x: Array) -> Array:
    return x.view(unsigned_like(x.dtype))


def total_order_key(x: Array) -> Array:
    """Integers that order as -NaN < -inf < -0 < +0 < inf < NaN."""
    if x.dtype not in FLOATS:
        return x
    bits = x.view(signed_like(x.dtype))
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _maximum(x: Array, y: Array) -> Array:
    return np.where(x == y, np.where(np.signbit(x.real), y, x), np.maximum(x, y))


def _minimum(x: Array, y: Array) -> Array:
    return np.where(x == y, np.where(np.signbit(x.real), x, y), np.minimum(x, y))


def _remainder(x: Array, y: Array) -> Array:
    if x.dtype not in INTEGERS:
        return np.fmod(x, y)
    return np.where(y == 0, x, np.fmod(x, np.where(y == -1, 1, y)))


def _divide(x: Array, y: Array) -> Array:
    if x.dtype not in INTEGERS:
        return x / y
    quotient = np.where(y == -1, np.negative(x), (x - _remainder(x, y)) // y)
    return np.where(y == 0, ~np.zeros_like(x), quotient)


def _power(x: Array, y: Array) -> Array:
    if x.dtype not in INTEGERS:
        return np.power(x, y)
    negative = y < 0
    return np.where(negative & (x != 1) & (x != -1), 0, np.power(x, np.where(negative, y & 1, y)))


def _shifted(shift: np.ufunc, x: Array, count: Array) -> Array:
    fits = _unsigned(count) < 8 * x.itemsize
    return np.where(fits, shift(_unsigned(x), _unsigned(count)), 0).view(x.dtype)


def _shift_right_arithmetic(x: Array, count: Array) -> Array:
    signed = signed_like(x.dtype)
    return np.asarray(x.view(signed) >> np.minimum(_unsigned(count), 8 * x.itemsize - 1).astype(signed)).view(x.dtype)


def _leading_zeros(x: Array) -> Array:
    bits = _unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return np.bitwise_count(~bits)


def _complex(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _atan2(y: Array, x: Array) -> Array:
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)) if x.dtype in COMPLEX else np.arctan2(y, x)


def _logistic(x: Array) -> Array:
    return np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _log1p(x: Array) -> Array:
    if x.dtype not in COMPLEX:
        return np.log1p(x)
    # NumPy's complex log1p forms 1 + x, which loses a small real part.
    near_zero = _complex(0.5 * np.log1p(x.real * (2 + x.real) + x.imag**2), np.arctan2(x.imag, 1 + x.real))
    return np.where(np.abs(x) < 0.5, near_zero, np.log1p(x))


# NumPy rounds these correctly in the operands' own type.
_EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": _divide, "remainder": _remainder,
    "negate": np.negative, "maximum": _maximum, "minimum": _minimum,
    "clamp": lambda low, x, high: _minimum(_maximum(low, x), high),
    "floor": np.floor, "ceil": np.ceil, "round-nearest-even": np.rint, "round-nearest-afz": _round_half_away,
    "is-finite": np.isfinite, "real": np.real, "imag": np.imag, "complex": _complex,
    "not": np.invert, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "popcnt": lambda x: np.bitwise_count(_unsigned(x)), "count-leading-zeros": _leading_zeros,
    "shift-left": lambda x, count: _shifted(np.left_shift, x, count),
    "shift-right-logical": lambda x, count: _shifted(np.right_shift, x, count),
    "shift-right-arithmetic": _shift_right_arithmetic,
}  # fmt: skip

_IN_DOUBLE: dict[str, Callable[..., Any]] = {
    "abs": np.abs, "sign": lambda x: np.where(x == 0, x, np.sign(x)), "power": _power,
    "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": lambda x: np.power(x, 1 / 3) if x.dtype in COMPLEX else np.cbrt(x),
    "exponential": np.exp, "exponential-minus-one": np.expm1, "log": np.log, "log-plus-one": _log1p,
    "log2": np.log2, "log10": np.log10, "logistic": _logistic, "erf": np.vectorize(math.erf, otypes=[float]),
    "sine": np.sin, "cosine": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan2": _atan2,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
}  # fmt: skip

_COMPARISONS = {
    "EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal,
}  # fmt: skip


@rule(*_EXACT)
def _exact(node: Node, *arrays: Array) -> Array:
    return converted(_EXACT[node.op](*map(native, arrays)), node.dtype)


@rule(*_IN_DOUBLE)
def _in_double(node: Node, *arrays: Array) -> Array:
    return converted(_IN_DOUBLE[node.op](*(widened(x) if x.dtype in INEXACT else x for x in arrays)), node.dtype)


def _fused(a: float, b: float, c: float, to_odd: bool) -> float:
    """With `to_odd`, an inexact result has its last bit set, so that it can be rounded again without harm."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        nearest = float(exact) if exact else a * b + c  # a fraction has no -0
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    if to_odd and nearest != exact and nearest / math.ulp(nearest) % 2 == 0:
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return nearest


@rule("fma")
def _fma(node: Node, *arrays: Array) -> Array:
    return converted(np.vectorize(_fused, otypes=[float])(*map(widened, arrays), node.dtype == F32), node.dtype)


@rule("compare")
def _compare(node: Node, lhs: Array, rhs: Array) -> Array:
    key = total_order_key if node.attrs["total_order"] else native
    return _COMPARISONS[node.attrs["direction"]](key(lhs), key(rhs))


@rule("select")
def _select(node: Node, condition: Array, on_true: Array, on_false: Array) -> Array:
    return np.where(condition, on_true, on_false)


@rule("convert")
def _convert(node: Node, x: Array) -> Array:
    return converted(x, node.dtype)


@rule("bitcast-convert")
def _bitcast_convert(node: Node, x: Array) -> Array:
    if x.itemsize == node.dtype.itemsize:
        return x.view(node.dtype)
    return x.flatten().view(node.dtype).reshape(node.shape)


@rule("reduce-precision")
def _reduce_precision(node: Node, x: Array) -> Array:
    info, bits = ml_dtypes.finfo(x.dtype), _unsigned(x)
    dropped = info.nmant - node.attrs["mantissa_bits"]
    if dropped > 0:
        to_even = ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)
        bits = (bits + to_even) >> dropped << dropped
    rounded = widened(np.asarray(bits).view(x.dtype))
    if node.attrs["exponent_bits"] < info.nexp:
        bias = 2 ** (node.attrs["exponent_bits"] - 1) - 1
        rounded = np.where(np.abs(rounded) >= 2.0 ** (bias + 1), np.copysign(np.inf, rounded), rounded)
        rounded = np.where(np.abs(rounded) < 2.0 ** (1 - bias), np.copysign(0.0, rounded), rounded)
    return np.where(np.isnan(native(x)), x, converted(rounded, x.dtype))
