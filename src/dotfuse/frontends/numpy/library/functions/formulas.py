"""Ufuncs that are not one HLO op, by name. Each gets recorded arrays, converted to the types of NumPy's loop."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dotfuse.arrays import floats
from dotfuse.arrays.elementwise import floor_divmod, signbit, truncate
from dotfuse.arrays.special import normal
from dotfuse.errors import ArgumentError
from dotfuse.frontends.numpy.library.nodes import fail_if, hlo, record
from dotfuse.frontends.numpy.library.operands import cast
from dotfuse.ir.types import F64, INEXACT, INTEGERS, PRED, SIGNED, signed_like

Formula = Callable[..., Any]
LN2, LN10 = math.log(2), math.log(10)


def _bits(x: Any) -> Any:
    return x.view(signed_like(x.dtype))


def _by_parts(function: Formula, z: Any) -> Any:
    return hlo("complex", function(z.real), function(z.imag))


def _either_part(test: Formula) -> Formula:
    def formula(x: Any) -> Any:
        if x.dtype.kind == "c":
            return test(x.real) | test(x.imag)
        return test(x) if x.dtype in INEXACT else np.zeros_like(x, PRED)

    return formula


def _rounding(opcode: str) -> Formula:
    def formula(x: Any) -> Any:
        if x.dtype.kind == "c":
            return _by_parts(formula, x)
        return hlo(opcode, x) if x.dtype in INEXACT else x

    return formula


def _fmod(a: Any, b: Any) -> Any:
    rest = hlo("remainder", a, b)
    return np.where(b == 0, 0, rest) if a.dtype in INTEGERS else rest


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    quotient, remainder = record(floor_divmod, a, b)
    if a.dtype in INTEGERS:
        return np.where(b == 0, 0, quotient), np.where(b == 0, 0, remainder)
    return quotient, np.where(remainder == 0, np.copysign(0, b), remainder)


def _power(base: Any, exponent: Any) -> Any:
    if exponent.dtype in SIGNED:
        fail_if(np.any(exponent < 0), ArgumentError, NEGATIVE_POWER)
    return hlo("power", base, exponent)


NEGATIVE_POWER = "integers to negative integer powers are not allowed"
# Powers that are cheaper by other means, and no less accurate than the vector `power`.
POWERS = {0, 1, 2, 3, 4, -1, 0.5}


def _arctan(x: Any) -> Any:
    if x.dtype.kind != "c":
        return hlo("atan2", x, 1)
    turned = np.arctanh(hlo("complex", -x.imag, x.real))
    return hlo("complex", turned.imag, -turned.real)


def _logaddexp2(a: Any, b: Any) -> Any:
    return np.where(a == b, a + 1, np.maximum(a, b) + np.log1p(np.exp2(-abs(a - b))) / LN2)


def _spacing(x: Any) -> Any:
    away = np.where(x < 0, cast(-np.inf, x.dtype), np.inf)
    return record(floats.nextafter, x, away) - x


def _reciprocal(x: Any) -> Any:
    if x.dtype not in INTEGERS:
        return 1 / x
    fail_if(np.any(x == 0), ArgumentError, "the reciprocal of an integer 0 depends on the CPU")
    return np.where(abs(x) == 1, x, 0)


def _sign(x: Any) -> Any:
    if x.dtype.kind == "c":  # an infinite part alone gives the direction
        parts = [np.where(np.isinf(part), np.sign(part), 0) for part in (x.real, x.imag)]
        x = np.where(np.isinf(x.real) != np.isinf(x.imag), hlo("complex", *parts), x)
    return np.where(x == 0, 0, hlo("sign", x)) if x.dtype in INEXACT else hlo("sign", x)


def _gcd(a: Any, b: Any) -> Any:
    unsigned = np.dtype(f"u{a.itemsize}")
    a, b = cast(abs(a), unsigned), cast(abs(b), unsigned)
    for _ in range(12 * a.itemsize):  # Euclid's slowest case gains 0.69 bits a step
        a, b = np.where(b == 0, a, b), _fmod(a, b)
    return a


def _lcm(a: Any, b: Any) -> Any:
    divisor = _gcd(a, b)
    return cast(abs(a), divisor.dtype) // divisor * cast(abs(b), divisor.dtype)


def _logit(p: Any) -> Any:
    return np.where(abs(p - 0.5) < 0.2, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


def _exprel(x: Any) -> Any:
    x = cast(x, F64)  # in f32 the numerator overflows before the quotient does
    return np.where(x == 0, 1, np.where(x == np.inf, x, np.expm1(x) / x))


def _rel_entr(x: Any, y: Any) -> Any:
    near = (x < 2 * y) & (y < 2 * x)
    inside = x * np.where(near, np.log1p((x - y) / y), np.log(x) - np.log(y))
    edge = np.where(np.isnan(x) | np.isnan(y), np.nan, np.where((x == 0) & (y >= 0), 0, np.inf))
    return np.where((x > 0) & (y > 0), inside, cast(edge, x.dtype))


# These work on the operands' own bits, or pick one of them, so narrow floats are not widened for them.
EXACT: dict[str, Formula] = {
    "positive": lambda x: x,
    "absolute": lambda x: x if x.dtype == PRED else hlo("abs", x),
    "conjugate": lambda z: hlo("complex", z.real, -z.imag) if z.dtype.kind == "c" else z,
    "square": lambda x: x * x,
    "sign": _sign,
    "signbit": lambda x: record(signbit, x),
    "copysign": partial(record, floats.copysign),
    "nextafter": partial(record, floats.nextafter),
    "spacing": _spacing,
    "isnan": _either_part(lambda x: x != x),
    "isinf": _either_part(lambda x: abs(x) == np.inf),
    "isfinite": lambda x: ~_either_part(lambda part: ~hlo("is-finite", part))(x),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "rint": _rounding("round-nearest-even"),
    "trunc": lambda x: record(truncate, x) if x.dtype in INEXACT else x,
    "fmax": lambda a, b: np.where((a >= b) | np.isnan(b), a, b),
    "fmin": lambda a, b: np.where((a <= b) | np.isnan(b), a, b),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "logical_not": lambda x: ~cast(x, PRED),
    "logical_and": lambda a, b: cast(a, PRED) & cast(b, PRED),
    "logical_or": lambda a, b: cast(a, PRED) | cast(b, PRED),
    "logical_xor": lambda a, b: cast(a, PRED) ^ cast(b, PRED),
    "right_shift": lambda a, b: record(operator.rshift, a, b),
    "bitwise_count": lambda x: hlo("popcnt", abs(x)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.where(x < 0, 0, np.sign(x))),
    "power": _power,
    "arctan": _arctan,
    "gcd": _gcd,
    "lcm": _lcm,
}
WIDENED: dict[str, Formula] = {
    "reciprocal": _reciprocal,
    "fmod": _fmod,
    "divmod": _divmod,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "modf": lambda x: (np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)),
    "hypot": partial(record, floats.hypot),
    "exp2": lambda x: hlo("power", cast(2, x.dtype), x),
    "logaddexp": partial(record, floats.logaddexp),
    "logaddexp2": _logaddexp2,
    "ldexp": partial(record, floats.ldexp),
    "frexp": lambda x: tuple(record(floats.frexp, x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    # scipy.special
    "exp10": lambda x: hlo("power", cast(10, x.dtype), x),
    "erfc": partial(record, normal.erfc),
    "ndtr": partial(record, normal.ndtr),
    "log_ndtr": partial(record, normal.log_ndtr),
    "logit": _logit,
    "log_expit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
    "xlogy": lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y)),
    "xlog1py": lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y)),
    "entr": lambda x: np.where(x < 0, -np.inf, np.where(x == 0, 0, -x * np.log(x))),
    "rel_entr": _rel_entr,
    "exprel": _exprel,
    "huber": lambda d, r: np.where(d < 0, np.inf, np.where(abs(r) <= d, 0.5 * r * r, d * (abs(r) - 0.5 * d))),
}
