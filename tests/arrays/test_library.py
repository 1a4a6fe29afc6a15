"""The array library against NumPy, in f64 and on the reference interpreter."""

import operator

import numpy as np
import pytest
from scipy import special

from dotfuse.arrays import activations, elementwise, indexing, ordering, products, statistics
from dotfuse.errors import DTypeError, ShapeError
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.types import F32, F64

EXTREMES = np.array([0.0, -0.0, 1, -1, 0.1, -7.5, 1e300, 1e-300, np.inf, -np.inf, np.nan])


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def run(function, *arrays):
    nodes = [ops.parameter(dtype=array.dtype, shape=array.shape) for array in arrays]
    return evaluate(Graph(nodes, [function(*nodes)]), arrays)[0]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: x + 0.044715 * x**3 - y,
        lambda x, y: (1 - x) / (2 + abs(y)) ** 1.5 * 2**-y,
        lambda x, y: np.float64(3) / x**-2 + y,
        lambda x, y: ((x < y) | ~(y >= 0)) ^ ((x <= 0.5) & (x > -1)),
    ],
)
def test_operators_broadcast(formula):
    x, y = numbers(3, 1, 4), numbers(5, 1)
    assert_close(run(formula, x, y), formula(x, y))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_shifts_follow_the_sign_and_numbers_wrap(dtype):
    x = np.arange(256).astype(dtype)
    assert_close(run(lambda x: ((x >> 3) ^ (x << 2)) + 257, x), ((x >> 3) ^ (x << 2)) + 1)


def test_equality_is_identity():
    x, y = build.scalar(1, F64), build.scalar(1, F64)
    assert operator.eq(x, y) is False and len({x, y, x}) == 2


def test_operands_must_fit():
    x = build.full(1, F64, [3])
    with pytest.raises(DTypeError):
        x + build.cast(x, F32)
    with pytest.raises(ShapeError):
        x + build.full(1, F64, [4])


@pytest.mark.parametrize("values", [EXTREMES, np.array([-7, -3, -1, 2, 3, 6])])
def test_floor_division(values):
    with np.errstate(all="ignore"):
        quotient, remainder = np.divmod(values[:, None], values)
    found = [run(lambda a, b, i=i: elementwise.floor_divmod(a, b)[i], values[:, None], values) for i in (0, 1)]
    np.testing.assert_array_equal(found, [quotient, remainder])
    np.testing.assert_array_equal(np.signbit(found[0][quotient == 0]), np.signbit(quotient[quotient == 0]))


def test_activations_keep_their_tails():
    x = np.linspace(-15, 15, 61)
    inner = np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)
    assert_close(run(activations.gelu_tanh, x), x * special.expit(2 * inner))
    assert_close(run(activations.softplus, 60 * x[20:]), np.logaddexp(60 * x[20:], 0))


@pytest.mark.parametrize("order", [0, 1, 2, 3, -1, 0.5, np.inf, -np.inf])
def test_norms(order):
    x = numbers(4, 5) + 1j * numbers(5)
    assert_close(run(lambda x: statistics.norm(order, x, [1]), x), np.linalg.norm(x, order, 1))


def test_variance_beside_a_large_mean():
    x = numbers(3, 4, 5) + 1e3
    assert_close(run(lambda x: statistics.moments(x, [0, 2], 1)[2], x), x.var((0, 2), ddof=1))


@pytest.mark.parametrize("shapes", [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((1, 3, 4), (4,))])
def test_matmul(shapes):
    a, b = (numbers(*shape) for shape in shapes)
    assert_close(run(lambda a, b: products.matmul(a, b, F64), a, b), a @ b)


def test_contraction():
    a, b = numbers(2, 3, 4), numbers(4, 5, 2)
    found = run(lambda a, b: products.contract(a, "bik", b, "kjb", "jbi", F64), a, b)
    assert_close(found, np.einsum("bik,kjb->jbi", a, b))


def test_take_and_put():
    x, i, j = numbers(2, 3, 4, 5), np.array([[2], [0], [2]]), np.array([1, 3])
    assert_close(run(lambda x, *at: indexing.take(x, [1, 2], 1, *at), x, i, j), x[:, i, j])
    assert_close(run(lambda x, *at: indexing.take(x, [1, 3], 0, *at), x, i, j), x[:, i, :, j])
    found = run(lambda x, new, *at: indexing.put(x, new, "add", [1, 2], 1, *at), x, numbers(5), i, j)
    np.add.at(x, (slice(None), i, j), numbers(5))
    assert_close(found, x)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("nan_first", [False, True])
def test_sorts_place_nan(descending, nan_first):
    found = run(lambda x: ordering.sorted_by_first(0, descending, x, nan_first=nan_first)[0], np.roll(EXTREMES, 4))
    expected = -np.sort(-EXTREMES) if descending else np.sort(EXTREMES)
    assert_close(found, np.roll(expected, int(nan_first)))


@pytest.mark.parametrize("dims", [[0], [1], [0, 1]])
def test_the_first_maximum_or_nan_is_found(dims):
    x = np.array([[1, 3, 3, 0], [1, np.nan, 5, np.nan], [-np.inf] * 4])
    found = run(lambda x: ordering.position_of(build.reduce_with("maximum", x, dims), x, dims), x)
    assert_close(found, x.argmax(dims[0] if len(dims) == 1 else None))
