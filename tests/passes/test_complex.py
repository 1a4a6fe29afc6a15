import itertools

import numpy as np
import pytest
from pass_checks import assert_legal, check, graph_of, ops_in, whole_numbers

from dotfuse.ir import build, ops
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.types import C64, C128, F32, F64, PRED, S32
from dotfuse.passes.legal.complex_functions import FUNCTIONS
from dotfuse.passes.pipeline import legalise
from dotfuse.targets.families import AVX2

C99 = {
    "abs": np.abs, "sqrt": np.sqrt, "exponential": np.exp, "log": np.log, "sine": np.sin, "cosine": np.cos,
    "tan": np.tan, "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asin": np.arcsin, "acos": np.arccos,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
}  # fmt: skip


def grid(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.tiny, 1e-20, 1e-5, 0.3, 0.6, 0.8, 1, 1 + info.eps, 2, 30, 89, 710, 1e10, info.max / 3, info.max]
    values = [sign * size for size in (*sizes, np.inf) for sign in (1, -1)]
    return np.array([complex(*parts) for parts in itertools.product(values, repeat=2)], dtype)


@pytest.mark.parametrize("dtype", [C64, C128], ids=str)
@pytest.mark.parametrize("name", C99)
def test_each_part_is_accurate_at_cuts_infinities_and_extremes(name, dtype):
    z = grid(dtype)
    legal = legalise(graph_of(lambda z: ops.elementwise(name, z), z), AVX2)
    assert_legal(legal)
    (found,) = evaluate(legal, [z])
    with np.errstate(all="ignore"):
        expected = C99[name](z.astype(np.clongdouble)).astype(found.dtype)
    # C99 leaves open the sign of an infinity that comes with a NaN.
    found, expected = (np.where(np.isnan(x), abs(x.real) + 1j * np.isnan(x.imag), x) for x in (found, expected))
    info = np.finfo(dtype)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(expected), rtol=3 * info.eps, atol=4 * info.smallest_subnormal)


@pytest.mark.parametrize(("dtype", "tolerance"), [(C64, 1e-6), (C128, 1e-14)], ids=str)
@pytest.mark.parametrize("name", [*FUNCTIONS, "add", "subtract", "multiply", "negate", "maximum", "minimum"])
def test_ordinary_values(name, dtype, tolerance):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(ops.arithmetic.PLAIN[name][0], 200, 2)).view(complex)[..., 0].astype(dtype)
    check(lambda *operands: ops.elementwise(name, *operands), *arrays, tolerance=tolerance)


def test_division_does_not_overflow_early():
    z = np.array([1e300 + 1e300j, 1 + 2j, 1e-300j])
    w = np.array([2e300 - 1e300j, 0, 1e-300])
    check(lambda z, w: ops.elementwise("divide", z, w), z, w, tolerance=1e-15)


@pytest.mark.parametrize("direction", ops.arithmetic.DIRECTIONS)
def test_compare(direction):
    z, w = np.random.default_rng(0).integers(0, 2, (2, 50, 2)).astype(F32).view(C64)
    check(lambda z, w: ops.compare(z, w, direction=direction), z, w)


@pytest.mark.parametrize("other", [PRED, S32, F32, F64, C128], ids=str)
def test_convert(other):
    z = np.array([0, 2j, 3.5 - 1j], C64)
    check(lambda z: ops.convert(z, dtype=other), z)
    check(lambda x: ops.convert(x, dtype=C64), z.real.astype(other))


def test_a_product_is_one_real_dot_on_the_left_operand_in_place():
    rng = np.random.default_rng(0)
    arrays = whole_numbers(rng, (4, 2, 3), C64), whole_numbers(rng, (5, 4, 2), C64)
    _, legal = check(lambda a, b: ops.dot(a, b, contracting=((0,), (1,)), batch=((1,), (2,)), dtype=C64), *arrays)
    dot = legal.outputs[0].operands[0]
    assert ops_in(legal).count("dot") == 1
    assert (dot.op, dot.operands[0].op, dot.operands[0].operands) == ("dot", "bitcast-convert", legal.parameters[:1])


@pytest.mark.parametrize("name", ["add", "multiply", "maximum"])
def test_reduce(name):
    check(lambda z: build.reduce_with(name, z, [0]) if name != "maximum" else largest(z), arrays_to_order()[0])


def largest(z):
    return ops.reduce(z, build.scalar(-99, C64), dims=[1], combiner=build.combiner("maximum", C64))


def arrays_to_order():
    rng = np.random.default_rng(0)
    return whole_numbers(rng, (4, 9), C64), whole_numbers(rng, (4, 9), S32)


def test_sort():
    def by_key_then_value(z, w, i, j):
        return [
            ops.select(ops.compare(i, j, direction="EQ"), *(ops.compare(*p, direction="LT") for p in ((z, w), (i, j))))
        ]

    comparator = build.scalar_graph([C64, C64, S32, S32], by_key_then_value)
    check(lambda z, keys: ops.sort(z, keys, dim=1, comparator=comparator), *arrays_to_order())


def test_an_array_times_its_transpose_is_exactly_symmetric():
    z = np.random.default_rng(0).normal(size=(2, 5, 18)).astype(F32).view(C64)
    _, legal = check(
        lambda z: ops.dot(z, z, contracting=((2,), (2,)), batch=((0,), (0,)), dtype=C64), z, tolerance=1e-5
    )
    (product,) = evaluate(legal, [z])
    np.testing.assert_array_equal(product, product.mT)
