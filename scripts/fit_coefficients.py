"""Fits the polynomials and tables of the vector maths, and writes codegen/maths/coefficients.py.

Run it from the repository's root, on a machine whose long double is wider than f64. It needs mpmath.
"""

import textwrap
from itertools import pairwise
from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial.chebyshev import chebvander

mp.mp.prec = 256
WIDE = np.longdouble
ONE = (1, 0, 0, 0, 0)
DESTINATION = Path("src/dotfuse/codegen/maths/coefficients.py")


def sampled(function, points):
    exact = [mp.mpf(function(mp.mpf(point))) for point in points]
    return np.array([WIDE(float(y)) + WIDE(float(y - float(y))) for y in exact])


def minimax(basis, wanted):
    """Lawson's iteration: least squares, with the weight moved to wherever the error is greatest."""
    solution, emphasis = np.zeros(basis.shape[1], WIDE), np.ones(len(wanted))
    for _ in range(60):
        root = np.sqrt(emphasis)
        error = (wanted - basis @ solution).astype(float)
        solution += np.linalg.lstsq(basis.astype(float) * root[:, None], error * root, rcond=1e-15)[0]
        emphasis *= np.abs(wanted - basis @ solution).astype(float) + 1e-60
        emphasis = emphasis / emphasis.max() + 1e-12
    return solution


def fit(name, function, weight, low, high, degree, dtype, given=()):
    """Coefficients from the constant up. Each is rounded in turn, and the later ones make up for its error."""
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(300) + 0.5) / 300)
    x, left, weights = points.astype(WIDE), sampled(function, points), sampled(weight, points)
    found = []
    for power in range(degree + 1):
        if power < len(given):
            coefficient = given[power]
        else:
            basis = chebvander((2 * np.append(x, 0) - low - high) / (high - low), degree - power)
            coefficient = basis[-1] @ minimax(basis[:-1] * (x**power * weights)[:, None], left * weights)
        found.append(dtype(coefficient))
        left = left - WIDE(found[-1]) * x**power
    print(f"{name} {dtype.__name__}: {float(np.abs(left * weights).max() / np.finfo(dtype).eps):.3f} eps")
    return found


def odd_tail(function):
    """P and its weight, for function(x) = x + x^3 P(x^2)."""
    return (
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def erf_ratio(z):
    return mp.erf(mp.sqrt(z)) / mp.sqrt(z)


def atanh_tail(z):
    return (odd_tail(mp.atanh)[0](z) - mp.mpf(1) / 3) / z


EXP_TAIL = (lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / abs(mp.expm1(r)))
LOG_TAIL = (lambda t: (mp.log1p(t) - t) / t**2, lambda t: t**2 / abs(mp.log1p(t)))
COS_TAIL = (lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, lambda z: z**2)
ERFC_ROOT = (lambda t: mp.erfc(t + 1) ** 0.25, lambda t: 4 * mp.erfc(t + 1) ** 0.75)

# Name, formula, function and weight, then the interval and degree for f32 and for f64.
POLYNOMIALS = [
    ("EXP", "exp(r) = 1 + r + r^2 P(r)", EXP_TAIL, (-0.347, 0.347, 4), (-0.347, 0.347, 10)),
    (
        "EXP_SHORT",
        "The same, between the entries of EXP_TABLE",
        (EXP_TAIL[0], lambda r: r**2),
        (-0.0217, 0.0217, 1),
        None,
    ),
    ("LOG", "log(1 + t) = t + t^2 P(t)", LOG_TAIL, (-0.293, 0.4143, 8), None),
    ("LOG_SHORT", "The same, between the entries of LOG_TABLE", LOG_TAIL, (-0.0162, 0.0162, 2), None),
    ("ATANH", "atanh(s) = s + s^3 P(s^2)", odd_tail(mp.atanh), None, (0, 0.02944, 6)),
    ("ATANH_LONG", "atanh(s) = s + s^3 / 3 + s^5 P(s^2)", (atanh_tail, lambda z: 1e3 * z**2), None, (0, 0.02944, 7)),
    ("SIN", "sin(r) = r + r^3 P(r^2)", odd_tail(mp.sin), (0, 0.617, 2), (0, 0.617, 5)),
    ("COS", "cos(r) = 1 - r^2 / 2 + r^4 P(r^2)", COS_TAIL, (0, 0.617, 2), (0, 0.617, 5)),
    ("ASIN", "asin(s) = s + s^3 P(s^2)", odd_tail(mp.asin), (0, 0.25, 4), (0, 0.25, 11)),
    ("ATAN", "atan(q) = q + q^3 P(q^2)", odd_tail(mp.atan), (0, 1, 8), (0, 1, 19)),
    ("ERF", "erf(x) = x + x P(x^2)", (lambda z: erf_ratio(z) - 1, lambda z: 1), (0, 1, 6), (0, 1, 11)),
    ("ERFC", "erfc(1 + t) = P(t)^4", ERFC_ROOT, (0, 3, 8), (0, 5, 21)),
]


def piece(function, low, high, centre, given=()):
    def moved(t):
        return function(t + centre)

    return fit(f"{low}..{high}", moved, lambda t: 1 / moved(t), low - centre, high - centre, 4, np.float32, given)


def tanh_pieces():
    """Bits 20 to 24 of x + 0.75 number the intervals. Each centre is where tanh is very close to an f32."""
    first = int(np.float32(0.75).view(np.uint32)) >> 20
    edges = ((first + np.arange(31, dtype=np.uint32)) << 20).view(np.float32).astype(float) - 0.75
    rows = [[0, *piece(mp.tanh, 0, edges[1], 0, (0, 1))]]
    for low, high in pairwise(edges[1:]):
        centre = np.float32(np.arctanh(float(np.float32(np.tanh((low + high) / 2)))))
        rows.append([centre, *piece(mp.tanh, low, high, float(centre))])
    return np.roll(np.array(rows + [[0, *ONE]] * 2, np.float32), first, axis=0).T


def erf_pieces():
    """The nearest eighth numbers the intervals."""
    rows = [piece(mp.erf, (i - 0.5) / 8, (i + 0.5) / 8, i / 8) for i in range(1, 31)]
    return np.array([piece(mp.erf, 0, 1 / 16, 0, (0,)), *rows, ONE], np.float32).T


def log_table():
    """Reciprocals of about 1 + i / 31, picked so that their logarithms are very close to an f32, and those logarithms.

    The upper half counts down from log(2) as an f32, which the exponent's part then cancels exactly.
    """
    rows = []
    for i in range(32):
        nearby = np.arange(-2000, 2001) if 0 < i < 31 else np.zeros(1)
        candidates = (np.float32(31 / (31 + i)).view(np.int32) + nearby.astype(np.int32)).view(np.float32)
        logs = -np.log(candidates.astype(float)) + (i >= 16) * (float(np.float32(np.log(2))) - np.log(2))
        best = np.argmin(np.abs(logs - logs.astype(np.float32)))
        rows.append((candidates[best], np.float32(logs[best] + 0.0)))
    place = int(np.float32(1.5 * 2**23 + 31).view(np.uint32))
    return np.roll(rows, place, axis=0).T


def wrapped(text, indent):
    return textwrap.fill(text, 120, initial_indent=indent, subsequent_indent=indent)


def row(numbers, label=""):
    return f"    {label}(\n{wrapped(', '.join(map(str, numbers)) + ',', ' ' * 8)}\n    ),"


def main():
    lines = ['"""Written by scripts/fit_coefficients.py. Coefficients run from the constant term up."""', ""]
    lines += ["from dotfuse.ir.types import F32, F64", "", "# fmt: off"]
    for name, formula, functions, *domains in POLYNOMIALS:
        lines += [f"# {formula}", f"{name} = {{"]
        for label, dtype, domain in zip(("F32: ", "F64: "), (np.float32, np.float64), domains, strict=True):
            lines += [row(fit(name, *functions, *domain, dtype), label)] if domain else []
        lines.append("}")
    for name, meaning, table in [
        ("EXP_TABLE", "2^(i / 16)", [np.exp2(np.arange(16) / 16).astype(np.float32)]),
        ("LOG_TABLE", "1 / c and log(c), for the c nearest to a mantissa", log_table()),
        (
            "TANH_PIECES",
            "The centres of 32 intervals, then for each power of x - centre its coefficient on each",
            tanh_pieces(),
        ),
        ("ERF_PIECES", "The same with no centres, as they are the eighths", erf_pieces()),
    ]:
        lines += [f"# {meaning}", f"{name} = (", *map(row, table), ")"]
    with mp.workprec(1500):
        digits = textwrap.wrap(f"{int(2 / mp.pi * 2**1280):x}", 80)
    lines += ["# The first 1280 bits of 2 / pi", "TWO_OVER_PI = (", *(f'    "{part}"' for part in digits), ")"]
    DESTINATION.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
