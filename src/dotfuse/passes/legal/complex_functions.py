"""Complex functions on pairs of f64 nodes. Branch cuts follow the sign of zero, and nothing overflows early.

The inverse functions and tanh use the formulas of W. Kahan's "Branch Cuts for Complex Elementary Functions".
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from dotfuse.arrays.elementwise import apply, eq, exp, log, log1p, maximum, minimum, signbit, sqrt, where
from dotfuse.ir import build
from dotfuse.ir.graph import Node

_LARGE = 1e150  # a square may overflow above this
_EXP_LIMIT = 700  # and exp above this


class Pair(NamedTuple):
    re: Node
    im: Node


def either(condition: Node, on_true: tuple[Node | float, Node | float], on_false: Pair) -> Pair:
    return Pair(where(condition, on_true[0], on_false.re), where(condition, on_true[1], on_false.im))


def multiply(z: Pair, w: Pair) -> Pair:
    return Pair(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def _signed_like(magnitude: Node, x: Node) -> Node:
    return where(signbit(x), -magnitude, magnitude)


def _is_infinite(x: Node) -> Node:
    return eq(abs(x), math.inf)


def _is_zero(z: Pair) -> Node:
    return eq(z.re, 0) & eq(z.im, 0)


def _has_infinity(z: Pair) -> Node:
    return _is_infinite(z.re) | _is_infinite(z.im)


def _is_large(z: Pair) -> Node:
    return (abs(z.re) > _LARGE) | (abs(z.im) > _LARGE)


def _longer_and_ratio(z: Pair) -> tuple[Node, Node]:
    """The modulus is the first times the square root of one plus the second."""
    longer, shorter = maximum(abs(z.re), abs(z.im)), minimum(abs(z.re), abs(z.im))
    ratio = where(eq(longer, 0), 0, shorter / longer)
    return longer, ratio * ratio


def modulus(z: Pair) -> Node:
    longer, ratio = _longer_and_ratio(z)
    return where(_has_infinity(z), math.inf, longer * sqrt(1 + ratio))


def modulus_of_widened(z: Pair) -> Node:
    """For parts that came from f32, whose squares stay in range."""
    return where(_has_infinity(z), math.inf, sqrt(z.re * z.re + z.im * z.im))


def _argument(z: Pair) -> Node:
    return apply("atan2", z.im, z.re)


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method: dividing through by the longer part of `w` keeps its squared modulus in range."""
    scale = where(_is_large(z) | _is_large(w), 0.5, build.full_like(z.re, 1))
    z, w = Pair(z.re * scale, z.im * scale), Pair(w.re * scale, w.im * scale)
    upright = abs(w.re) >= abs(w.im)
    z, w = either(upright, z, Pair(z.im, -z.re)), either(upright, w, Pair(w.im, -w.re))
    ratio = where(eq(w.re, 0), 0, w.im / w.re)
    scale = where(eq(w.re, 0), 0, w.re + w.im * ratio)
    quotient = Pair((z.re + z.im * ratio) / scale, (z.im - z.re * ratio) / scale)
    return either(_is_zero(w), (z.re / scale, z.im / scale), quotient)


def _reciprocal(z: Pair) -> Pair:
    return either(_has_infinity(z), (0, 0), divide(Pair(build.full_like(z.re, 1), build.full_like(z.re, 0)), z))


def _sign(z: Pair) -> Pair:
    z = either(_is_large(z), (z.re * 0.5, z.im * 0.5), z)
    length = modulus(z)
    return either(_is_zero(z), z, Pair(z.re / length, z.im / length))


def _sqrt(z: Pair) -> Pair:
    root_scale = where(_is_large(z), 0.5, build.full_like(z.re, 2.0**54))
    scaled = Pair(z.re * (root_scale * root_scale), z.im * (root_scale * root_scale))
    longer = sqrt((abs(scaled.re) + modulus(scaled)) * 0.5) / root_scale
    shorter = where(_is_zero(z), 0, abs(z.im) / (2 * longer))
    root = either(z.re < 0, (shorter, longer), Pair(longer, shorter))
    return either(_is_infinite(z.im), (math.inf, z.im), Pair(root.re, _signed_like(root.im, z.im)))


def _plus_squared_modulus(start: Node, z: Pair) -> Node:
    """`start + |z|**2`, carrying the rounding errors, since the terms may cancel."""
    total, lost = start, build.full_like(start, 0)
    for x in z:
        spread = x * (2.0**27 + 1)
        high = spread - (spread - x)
        low = x - high
        for term in (high * high, 2 * high * low, low * low):
            new = total + term
            taken = new - total
            total, lost = new, lost + ((total - (new - taken)) + (term - taken))
    return total + lost


def _log_modulus(z: Pair) -> Node:
    longer, ratio = _longer_and_ratio(z)
    far = where(_has_infinity(z), math.inf, log(longer) + 0.5 * log1p(ratio))
    near_one = 0.5 * log1p(_plus_squared_modulus(build.full_like(z.re, -1), z))
    return where((longer > 0.5) & (longer < 2), near_one, far)


def _log(z: Pair) -> Pair:
    return Pair(_log_modulus(z), _argument(z))


def _log_to_base(z: Pair, base: int) -> Pair:
    return Pair(*(part / math.log(base) for part in _log(z)))


def _log1p(z: Pair) -> Pair:
    plain = _log(Pair(1 + z.re, z.im))
    near_zero = 0.5 * log1p(_plus_squared_modulus(2 * z.re, z))
    return Pair(where((z.re > -0.5) & (z.re < 1) & (abs(z.im) < 1), near_zero, plain.re), plain.im)


def _growing(name: str, x: Node, factor: Node) -> Node:
    """`factor` times exp, sinh or cosh of `x`: finite wherever the product is, and zero where `factor` is."""
    value, size = apply(name, x), x if name == "exponential" else abs(x)
    root = exp(0.5 * size)
    huge = factor * root * (1 if name == "exponential" else 0.5) * _signed_like(root, value)
    zero = where(value < 0, -factor, factor)
    return where(eq(factor, 0), zero, where(size > _EXP_LIMIT, huge, value * factor))


def _polar(real: str, imag: str, z: Pair) -> Pair:
    """The first function of the real part times the cosine of the imaginary, and the second times the sine."""
    result = Pair(_growing(real, z.re, apply("cosine", z.im)), _growing(imag, z.re, apply("sine", z.im)))
    return either(_is_infinite(z.re) & ~apply("is-finite", z.im), (math.inf, math.nan), result)


def _exp(z: Pair) -> Pair:
    return either(eq(z.re, -math.inf) & ~apply("is-finite", z.im), (0, 0), _polar("exponential", "exponential", z))


def _expm1(z: Pair) -> Pair:
    plain, half_sine = _exp(z), apply("sine", 0.5 * z.im)
    near_zero = apply("exponential-minus-one", z.re) * apply("cosine", z.im) - 2 * half_sine * half_sine
    return Pair(where(abs(z.re) < 1, near_zero, plain.re - 1), plain.im)


def _logistic(z: Pair) -> Pair:
    negative = z.re < 0
    small = _exp(either(negative, z, Pair(-z.re, -z.im)))
    return divide(either(~negative, (1, 0), small), Pair(1 + small.re, small.im))


def _sinh(z: Pair) -> Pair:
    result = _polar("sinh", "cosh", z)
    return Pair(where(eq(z.re, 0) & ~apply("is-finite", z.im), z.re, result.re), result.im)


def _cosh(z: Pair) -> Pair:
    result = _polar("cosh", "sinh", z)
    return Pair(result.re, where(eq(z.re, 0) & ~apply("is-finite", z.im), 0, result.im))


def _tanh(z: Pair) -> Pair:
    tangent, sinh = apply("tan", z.im), apply("sinh", z.re)
    secant_squared = 1 + tangent * tangent
    scale = 1 + secant_squared * sinh * sinh
    result = Pair(where(eq(z.re, 0), z.re, secant_squared * apply("cosh", z.re) * sinh / scale), tangent / scale)
    decay = 4 * tangent / secant_squared * exp(-2 * abs(z.re))
    flat = _signed_like(build.full_like(z.re, 1), z.re), where(_is_infinite(z.re) & ~apply("is-finite", z.im), 0, decay)
    result = either((abs(z.re) > 22) & (apply("is-finite", z.im) | _is_infinite(z.re)), flat, result)
    return Pair(result.re, where(eq(z.im, 0), z.im, result.im))


def _arcs(z: Pair) -> tuple[Node, Node, Node]:
    """The real parts of asin and of acos, and the size of the imaginary part that they share."""
    height, large = abs(z.im), _is_large(z)
    below, above = _sqrt(Pair(1 - z.re, height)), _sqrt(Pair(1 + z.re, height))
    asin = apply("atan2", z.re, where(large, height, below.re * above.re + below.im * above.im))
    acos = where(large, apply("atan2", height, z.re), 2 * apply("atan2", below.re, above.re))
    size = where(large, _log_modulus(z) + math.log(2), apply("asinh", below.re * above.im + below.im * above.re))
    return where(eq(z.re, 0), z.re, asin), where(eq(z.re, 0), math.pi / 2, acos), size


def _asin(z: Pair) -> Pair:
    angle, _, size = _arcs(z)
    return Pair(angle, _signed_like(size, z.im))


def _acos(z: Pair) -> Pair:
    _, angle, size = _arcs(z)
    return Pair(angle, -_signed_like(size, z.im))


def _acosh(z: Pair) -> Pair:
    _, angle, size = _arcs(z)
    return Pair(size, _signed_like(angle, z.im))


def _atanh(z: Pair) -> Pair:
    x, y = abs(z.re), abs(z.im)
    size = 0.25 * log1p(4 * x / ((1 - x) * (1 - x) + y * y))
    at_pole = 0.5 * (math.log(2) - log(y))
    size = where(eq(x, 1) & (y < 1 / _LARGE), at_pole, where(eq(x, 0), 0, size))
    angle = 0.5 * apply("atan2", 2 * y, (1 - x) * (1 + x) - y * y)
    far = _reciprocal(Pair(x, y)).re, where(y >= 0, math.pi / 2, y)
    size, angle = either(_is_large(z), far, Pair(size, angle))
    return Pair(_signed_like(size, z.re), _signed_like(angle, z.im))


def _mirrored(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """Swapping the parts, before and after, turns an odd hyperbolic function into the circular one and back."""
    return lambda z: Pair(*reversed(function(Pair(z.im, z.re))))


def _power(z: Pair, w: Pair) -> Pair:
    log = _log(z)
    is_real = eq(w.im, 0)
    length = where(is_real, apply("power", modulus(z), w.re), exp(multiply(w, log).re))
    angle = where(is_real, w.re * log.im, multiply(w, log).im)
    result = Pair(length * apply("cosine", angle), where(eq(angle, 0), angle, length * apply("sine", angle)))
    at_zero = where(w.re > 0, 0, build.full_like(z.re, math.nan))
    return either(_is_zero(w), (1, 0), either(_is_zero(z), (at_zero, at_zero), result))


def _atan2(y: Pair, x: Pair) -> Pair:
    xx, yy = multiply(x, x), multiply(y, y)
    log = _log(divide(Pair(x.re - y.im, x.im + y.re), _sqrt(Pair(xx.re + yy.re, xx.im + yy.im))))
    return Pair(log.im, -log.re)


FUNCTIONS: dict[str, Callable[..., Pair]] = {
    "divide": divide,
    "sign": _sign,
    "sqrt": _sqrt,
    "rsqrt": lambda z: _reciprocal(_sqrt(z)),
    "cbrt": lambda z: _power(z, Pair(build.full_like(z.re, 1 / 3), build.full_like(z.re, 0))),
    "power": _power,
    "exponential": _exp,
    "exponential-minus-one": _expm1,
    "log": _log,
    "log2": lambda z: _log_to_base(z, 2),
    "log10": lambda z: _log_to_base(z, 10),
    "log-plus-one": _log1p,
    "logistic": _logistic,
    "sine": _mirrored(_sinh),
    "cosine": lambda z: _cosh(Pair(-z.im, z.re)),
    "tan": _mirrored(_tanh),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asin": _asin,
    "acos": _acos,
    "atan2": _atan2,
    "asinh": _mirrored(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}
