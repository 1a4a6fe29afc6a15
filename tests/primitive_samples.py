"""Seeded arrays for the tests of primitives."""

import ml_dtypes
import numpy as np

bf16 = np.dtype(ml_dtypes.bfloat16)


def sample(shape, dtype="float32", seed=0):
    """Integers cover their type's whole range."""
    dtype = np.dtype(dtype)
    rng = np.random.default_rng([seed, *shape])
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)


def wide(array):
    array = np.asarray(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def assert_same(got, expected):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    exact = expected.dtype.kind in "iub"
    np.testing.assert_array_equal(got if exact else wide(got), expected if exact else wide(expected))


def assert_close(got, expected, tolerance=1e-5):
    assert got.shape == expected.shape
    np.testing.assert_allclose(wide(got), expected, rtol=tolerance, atol=tolerance)
