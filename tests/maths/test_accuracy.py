"""The error bounds in docs/maths.md, against long double. Set DOTFUSE_TEST_POINTS for a longer search."""

import os
import re
from functools import cache
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special
from vector_code import TARGETS, assert_identical, random_bits, run_op

POINTS = int(os.environ.get("DOTFUSE_TEST_POINTS", "4000"))
TABLE = re.findall(
    r"\| `([\w-]+)` \| ([\d.]+) \| ([\d.]+) \|", (Path(__file__).parents[2] / "docs/maths.md").read_text()
)
BOUNDS = {op: {np.float32: float(single), np.float64: float(double)} for op, single, double in TABLE}


def long_erf(x):
    if x.dtype == np.float64:
        return scipy.special.erf(x)
    with mpmath.workprec(80):
        return np.array([np.longdouble(mpmath.nstr(mpmath.erf(float(v)), 24)) if v else v for v in x])


REFERENCES = {
    "exponential": np.exp, "exponential-minus-one": np.expm1, "log": np.log, "log-plus-one": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)), "tanh": np.tanh, "erf": long_erf, "sine": np.sin, "cosine": np.cos,
    "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan2": np.arctan2, "sinh": np.sinh, "cosh": np.cosh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh, "power": np.power, "cbrt": np.cbrt,
    "rsqrt": lambda x: 1 / np.sqrt(x), "log2": np.log2, "log10": np.log10,
}  # fmt: skip


def landmarks(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan, 0.5, 1, 2, 3, 2**20, 2**28, 1e30]
    sizes += [np.log(info.max), np.log(info.max) + np.log(2), np.log(info.tiny), np.log(info.smallest_subnormal)]
    sizes = np.array(sizes, dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, dtype(0)), np.nextafter(sizes, dtype(np.inf))])
    return np.concatenate([sizes, -sizes])


def points(dtype, count, seed):
    rng = np.random.default_rng(seed)
    reach = -np.log(np.finfo(dtype).smallest_subnormal) * 1.02
    signs = rng.choice([-1, 1], count)
    groups = [
        *(rng.uniform(-limit, limit, count) for limit in (0.3, 1, 3, 10, reach)),
        signs * np.exp2(rng.uniform(-60, 40, count)),
        signs * (1 + rng.permutation(signs) * np.exp2(rng.uniform(-55, 0, count))),
        np.round(np.exp2(rng.uniform(0, 24, count))) * (np.pi / 2),
        [6381956970095103 * 2.0**797, 16367173 * 2.0**72],  # the nearest to a multiple of pi / 2 in each type
    ]
    return np.concatenate([np.concatenate(groups).astype(dtype), random_bits(dtype, count, seed)])


@cache
def case(op, dtype):
    marks, count = landmarks(dtype), min(POINTS // 8, 4000) if (op, dtype) == ("erf", np.float64) else POINTS
    x = points(dtype, count, 1)
    arrays = [np.concatenate([marks, x])]
    if op in ("power", "atan2"):
        y = points(dtype, count, 2)
        in_range = np.random.default_rng(3).uniform(-1.1, 1, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
        arrays = [
            np.concatenate([np.repeat(marks, len(marks)), x, x, abs(x), x]),
            np.concatenate([np.tile(marks, len(marks)), y, np.roll(y, count), in_range, np.round(y)]).astype(dtype),
        ]
    arrays = [np.where(np.isnan(array), dtype(np.nan), array) for array in arrays]  # no signalling NaNs
    return arrays, REFERENCES[op](*(a.astype(np.float64 if dtype == np.float32 else np.longdouble) for a in arrays))


def ulps(found, exact):
    """The error in units of the last place of the exact result. Infinity counts as the next power of two."""
    info = np.finfo(found.dtype)
    beyond = exact.dtype.type(2) ** info.maxexp
    found, exact = np.clip(found.astype(exact.dtype), -beyond, beyond), np.clip(exact, -beyond, beyond)
    _, exponent = np.frexp(np.clip(abs(exact), info.tiny, info.max))
    return np.ldexp(abs(found - exact), info.nmant + 1 - exponent)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", REFERENCES)
@np.errstate(all="ignore")
def test_error_is_within_the_documented_bound(op, dtype, target):
    arrays, exact = case(op, dtype)
    found = run_op(target, op, *arrays, lanes=target.lanes(np.dtype(dtype)))
    check_bound(op, target, arrays, found, exact)


@pytest.mark.parametrize("exponent", [2, 0.5, 0, 3, -1, -6, 6, 7, np.nan])
@np.errstate(all="ignore")
def test_constant_exponents(exponent):
    (x,), _ = case("log", np.float32)
    exponents = np.full(len(x), exponent)
    found = run_op(TARGETS[-1], "power", x, np.float32(exponent))
    check_bound("power", TARGETS[-1], [x, exponents], found, np.power(x.astype(float), exponents))


def check_bound(op, target, arrays, found, exact):
    dtype = found.dtype.type
    special = np.isnan(exact) | np.isnan(found) | np.isinf(exact) | (exact == 0)
    assert_identical(found[special], exact[special].astype(dtype), *(array[special] for array in arrays))
    errors = np.where(special, 0, ulps(found, exact))
    worst = errors.argmax()
    print(f"{op} {dtype.__name__} {target.name}: {errors[worst]:.2f} at", *(array[worst] for array in arrays))
    assert errors[worst] <= BOUNDS[op][dtype]
    if op in ("tanh", "erf", "sine", "cosine", "logistic"):
        assert np.nanmax(abs(found)) <= 1


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("op", ["exponential", "log", "tanh", "sine"])
@np.errstate(all="ignore")
def test_results_do_not_depend_on_the_vector_width(op, target):
    x = points(np.float32, 100, 4)
    expected = run_op(target, op, x, lanes=1)
    for lanes in (3, 48):
        assert_identical(run_op(target, op, x, lanes=lanes), expected, x)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_values_are_exact(dtype, target):
    def run(op, *lists):
        return run_op(target, op, *(np.array(numbers, dtype) for numbers in lists), lanes=2).tolist()

    assert run("exponential", [0, -0.0, -1e30]) == [1, 1, 0]
    assert run("tanh", [20, -1e30]) == run("erf", [6, -1e30]) == [1, -1]
    assert run("cbrt", [n**3 for n in range(-99, 99)]) == list(range(-99, 99))
    bases, exponents = zip(*[(base, n) for base in range(-10, 11) for n in range(8)], strict=True)
    assert run("power", bases, exponents) == [base**n for base, n in zip(bases, exponents, strict=True)]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("base", [2, 10])
def test_logarithms_at_and_beside_the_powers_of_their_base(base, dtype, target):
    op, info = f"log{base}", np.finfo(dtype)
    least = info.smallest_subnormal if base == 2 else info.tiny
    exponents = np.arange(np.ceil(REFERENCES[op](float(least))), REFERENCES[op](float(info.max) * 0.99))
    powers = (np.longdouble(base) ** exponents).astype(dtype)
    np.testing.assert_array_equal(run_op(target, op, powers), exponents)
    x = (
        np.maximum(powers.view(f"i{info.bits // 8}")[:, None] + np.arange(-40, 41, dtype=np.int8), 1)
        .view(dtype)
        .ravel()
    )
    found, exact = run_op(target, op, x), REFERENCES[op](x.astype(np.longdouble))
    # A result that is all but halfway between two floats may go either way.
    clear = ulps(exact.astype(dtype), exact) < 0.48
    for whole in (np.floor, np.ceil):
        np.testing.assert_array_equal(whole(found)[clear], whole(exact.astype(dtype))[clear])


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_whole_power_of_two_is_exact(dtype, target):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    found = run_op(target, "power", np.full(len(exponents), 2, dtype), exponents.astype(dtype))
    np.testing.assert_array_equal(found, np.ldexp(dtype(1), exponents))
