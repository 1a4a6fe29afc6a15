"""Ops with one right answer, against NumPy and Python's own integers."""

import math
import operator
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from vector_code import TARGETS, assembly, assert_identical, random_bits, run_op, write_op

from dotfuse.codegen.llvm.builder import Module
from dotfuse.ir import ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.ops.arithmetic import PLAIN
from dotfuse.ir.types import ALL, BF16, C64, C128, COMPLEX, F16, F32, F64, FLOATS, INTEGERS, NAMES, NARROW_FLOATS, PRED
from dotfuse.targets.families import BASELINE, NEON

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
REAL = sorted(ALL - COMPLEX, key=NAMES.get)


def each(dtypes, name="dtype"):
    return pytest.mark.parametrize(name, sorted(dtypes, key=NAMES.get), ids=NAMES.get)


def samples(dtype, count=12):
    if dtype == PRED:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        edges = [0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.min, info.min + 1, info.max]
        return np.concatenate(
            [np.array([n % 2**64 for n in edges], np.uint64).astype(dtype), random_bits(dtype, count)]
        )
    info = np.finfo(dtype)
    sizes = [0, 0.5, np.nextafter(dtype.type(0.5), 0), 1, 1.5, 2.5, 3, 0.1, 2**info.nmant - 0.5, 2**info.nmant + 1]
    sizes += [info.smallest_subnormal * 3, info.tiny / 3, info.max, np.inf, np.nan]
    return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype), random_bits(dtype, count)])


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def quotient(x, y):
    return -1 if y == 0 else int(Fraction(x, y))


INTEGER_OPS = {
    "divide": lambda x, y, bits: quotient(x, y),
    "remainder": lambda x, y, bits: x - quotient(x, y) * y,
    "power": lambda x, y, bits: pow(x, y, 2**bits) if y >= 0 else x ** (y % 2) * (abs(x) == 1),
    "shift-left": lambda x, y, bits: x << min(y % 2**bits, bits),
    "shift-right-logical": lambda x, y, bits: x % 2**bits >> y % 2**bits,
    "shift-right-arithmetic": lambda x, y, bits: (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1) >> y % 2**bits,
    "maximum": lambda x, y, bits: max(x, y),
    "abs": lambda x, y, bits: abs(x),
    "sign": lambda x, y, bits: (x > 0) - (x < 0),
    "popcnt": lambda x, y, bits: (x % 2**bits).bit_count(),
    "count-leading-zeros": lambda x, y, bits: bits - (x % 2**bits).bit_length(),
}


@each(INTEGERS)
@pytest.mark.parametrize("op", INTEGER_OPS)
def test_integer_ops(op, dtype):
    def expected(x, y):
        exact = [INTEGER_OPS[op](int(a), int(b), 8 * dtype.itemsize) for a, b in np.broadcast(x, y)]
        return np.array([n % 2**64 for n in exact], np.uint64).astype(dtype)

    x, y = pairs(samples(dtype))
    assert_identical(run_op(TARGETS[-1], op, *(x, y)[: PLAIN[op][0]], lanes=4), expected(x, y), x, y)
    if op in ("divide", "power") and dtype.itemsize == 4:
        for other in (y[0], y[4], y[5], np.array(y[5])):
            assert_identical(run_op(TARGETS[0], op, x, other, lanes=1), expected(x, other), x)


def test_pred_arithmetic_is_logic():
    x, y = pairs(samples(PRED))
    for op, expected in {"add": x | y, "maximum": x | y, "multiply": x & y, "minimum": x & y, "xor": x ^ y}.items():
        assert_identical(run_op(TARGETS[-1], op, x, y), expected)
    assert_identical(run_op(TARGETS[-1], "compare", x, y, direction="LT"), x < y)
    assert_identical(run_op(TARGETS[-1], "not", x), ~x)


@each_target
@each({F32, F64})
def test_rounding_and_sign(dtype, target):
    x = samples(dtype, 200)
    away = np.where(abs(x - np.trunc(x)) >= 0.5, np.trunc(x) + np.sign(x), np.trunc(x))
    for op, expected in {
        "floor": np.floor(x), "ceil": np.ceil(x), "round-nearest-even": np.rint(x), "round-nearest-afz": away,
        "sign": np.copysign(np.sign(x), x), "is-finite": np.isfinite(x),
    }.items():  # fmt: skip
        assert_identical(run_op(target, op, x, dtype=expected.dtype, lanes=3), expected, x)


@each_target
@each({F32, F64})
def test_maximum_and_minimum_keep_nan_and_order_zeros(dtype, target):
    def largest(x, y):
        return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))

    x, y = pairs(samples(dtype))
    for other, lanes in [(y, 1), (y, 20), (np.array(y[3]), 16), *((dtype.type(c), 8) for c in (0, -0.0, 1, np.nan))]:
        assert_identical(run_op(target, "maximum", other, x, lanes=lanes), largest(x, other), x, other)
        assert_identical(run_op(target, "minimum", x, other, lanes=lanes), -largest(-x, -other), x, other)


@each_target
@each({F32, F64})
def test_float_remainder_is_exact(dtype, target):
    x, y = pairs(np.concatenate([samples(dtype, 100), np.random.default_rng(0).normal(0, 99, 50).astype(dtype)]))
    assert_identical(run_op(target, "remainder", x, y, lanes=3), np.fmod(x, y), x, y)


def test_division_by_a_constant():
    x = samples(F32, 500)
    for divisor in np.array([8, -0.25, 3, 0, np.inf, 2.0**127, 2.0**-140], F32):
        assert_identical(run_op(TARGETS[-1], "divide", x, divisor), x / divisor, x)


@pytest.mark.parametrize("direction", ["EQ", "NE", "LT", "LE", "GT", "GE"])
def test_comparisons(direction):
    values = np.array([-np.nan, -np.inf, -1, -0.0, 0, 1e-45, 2, np.inf, np.nan], F32)
    compare = getattr(operator, direction.lower())
    for total_order, keys in ((False, values), (True, np.arange(len(values)))):
        found = run_op(TARGETS[-1], "compare", *pairs(values), dtype=PRED, direction=direction, total_order=total_order)
        assert_identical(found, compare(*pairs(keys)))


def finite_sizes(dtype):
    """Every finite value from zero up, then the one that would follow if the exponent went on."""
    sizes = np.arange(1 << 8 * dtype.itemsize - 1, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.longdouble)
    sizes = sizes[np.isfinite(sizes)]
    return np.append(sizes, 2 * sizes[-1] - sizes[-2])


def converted(x, dtype):
    exact = (x.astype(F64) if x.dtype in NARROW_FLOATS else x).astype(np.longdouble)
    if dtype in NARROW_FLOATS:
        sizes = finite_sizes(dtype)
        middles = (sizes[1:] + sizes[:-1]) / 2
        below, above = np.searchsorted(middles, abs(exact), "left"), np.searchsorted(middles, abs(exact), "right")
        nearest = np.append(sizes[:-1], math.inf)[np.where(below % 2, above, below)]
        return np.where(np.isnan(exact), exact, np.copysign(nearest, exact)).astype(F64).astype(dtype)
    if x.dtype in FLOATS and dtype in INTEGERS:
        return np.clip(np.nan_to_num(exact), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return (exact if x.dtype in FLOATS else x).astype(dtype)


def hard_inputs(source, dtype):
    if source != PRED and source.itemsize <= 2:
        return np.arange(1 << 8 * source.itemsize, dtype=f"u{source.itemsize}").view(source)
    sizes = finite_sizes(dtype) if dtype in NARROW_FLOATS else np.exp2(np.arange(66, dtype=np.longdouble))
    ties = np.concatenate([(sizes[1:] + sizes[:-1]) / 2, sizes])
    ties = np.concatenate([ties, -ties]).astype(source)
    if source == PRED:
        return ties
    codes = ties.view(f"u{source.itemsize}")
    return np.concatenate([samples(source, 2000), ties, (codes + 1).view(source), (codes - 1).view(source)])


@each(REAL, "source")
@pytest.mark.parametrize("target", [TARGETS[0], TARGETS[-1]], ids=lambda target: target.name)
def test_conversions_round_once(target, source):
    for dtype in REAL:
        if {source, dtype} & FLOATS or target == TARGETS[-1]:
            x = hard_inputs(source, dtype)
            assert_identical(run_op(target, "convert", x, dtype=dtype, lanes=3), converted(x, dtype), x)


@each({F32, F64})
@each({F16, BF16}, "like")
def test_reduce_precision_rounds_and_flushes(like, dtype):
    info, x = ml_dtypes.finfo(like), hard_inputs(dtype, like)
    found = run_op(TARGETS[-1], "reduce-precision", x, exponent_bits=info.nexp, mantissa_bits=info.nmant)
    kept = ~(abs(x) < float(info.tiny)) | (info.nexp == np.finfo(dtype).nexp)
    assert_identical(found[kept], converted(x[kept], like).astype(dtype), x[kept])
    flushed = ~kept & (abs(x) < float(info.tiny) * 0.99)
    assert (found[flushed] == 0).all()


@each({C64, C128})
@pytest.mark.parametrize("lanes", [1, 3, 16])
def test_complex_parts(lanes, dtype):
    z, target = np.arange(1, 41, dtype=dtype) * dtype.type(1 - 3j), TARGETS[-1]
    assert_identical(run_op(target, "real", z, dtype=z.real.dtype, lanes=lanes), z.real)
    assert_identical(run_op(target, "imag", z, dtype=z.real.dtype, lanes=lanes), z.imag)
    assert_identical(run_op(target, "complex", z.real, z.imag, dtype=dtype, lanes=lanes), z)
    assert_identical(run_op(target, "select", z.real > 9, z, z[2], lanes=lanes), np.where(z.real > 9, z, z[2]))


@each_target
@each({F32, F64})
def test_fma_rounds_once(target, dtype):
    most, eps, tiny = (float(getattr(np.finfo(dtype), name)) for name in ("max", "eps", "tiny"))
    cases = [
        (most, 2, -most, most),
        (most, most, -np.inf, -np.inf),
        (most, -2, 0, -np.inf),
        (np.inf, 1, 1, np.inf),
        (1 + eps, 1 - eps, -1, -eps * eps),
        (0, -1, -0.0, -0.0),
        (tiny, -tiny, 0, -0.0),
        # These products lie halfway between two floats.
        (1.5, 1 + 3 * eps, tiny, 1.5 + 5 * eps),
        (1.5, 1 + eps, -tiny, 1.5 + eps),
    ]
    *arrays, expected = np.array(cases, dtype).T.copy()
    assert_identical(run_op(target, "fma", *arrays, lanes=4), expected, *arrays)
    parameters = [ops.parameter(dtype=dtype, shape=x.shape) for x in arrays]
    assert_identical(evaluate(Graph(parameters, [ops.fma(*parameters)]), arrays)[0], expected, *arrays)


@pytest.mark.parametrize("target", [BASELINE, NEON], ids=lambda target: target.architecture)
def test_no_op_calls_a_library(target):
    module = Module(target)
    for dtype in (F32, F64):
        for op, (arity, dtypes) in PLAIN.items():
            if dtype in dtypes and op != "complex":
                arrays = [np.zeros(1, dtype)] * arity
                write_op(module, f"f{len(module.functions)}", op, PRED if op == "is-finite" else dtype, arrays, 2)
    for narrow in NARROW_FLOATS:
        for wide in (F32, F64, np.dtype(np.int64), np.dtype(np.uint32)):
            for source, dtype in ((narrow, wide), (wide, narrow)):
                write_op(module, f"f{len(module.functions)}", "convert", dtype, [np.zeros(1, source)], 2)
    callees = set(re.findall(r"^\s+(?:callq?|bl)\s+_?([\w.]+)", assembly(module), re.MULTILINE))
    assert callees
    assert callees <= set(module.functions)
