"""Comparing a jitted function with the plain one."""

import warnings

import ml_dtypes
import numpy as np

import dotfuse
from dotfuse.frontends.numpy.jit import MAX_REPEATS

BF16 = np.dtype(ml_dtypes.bfloat16)


def is_inexact(dtype):
    return dtype.kind in "fc" or dtype == BF16


def copy_of(thing):
    """A copy with the same strides."""
    if type(thing) in (list, tuple):
        return type(thing)(map(copy_of, thing))
    if type(thing) is dict:
        return {key: copy_of(value) for key, value in thing.items()}
    if type(thing) is not np.ndarray:
        return thing
    if not thing.size:
        return thing.copy()
    low, high = np.lib.array_utils.byte_bounds(thing)
    copy = np.ndarray(thing.shape, thing.dtype, np.zeros(high - low, np.uint8), thing.ctypes.data - low, thing.strides)
    copy[...] = thing
    copy.flags.writeable = thing.flags.writeable
    return copy


def assert_same(got, expected, ulps=16, floor=1.0):
    """The same structure, types and shapes. Floats agree to `ulps` of their own size, or of `floor` if that is more."""
    assert type(got) is type(expected), (got, expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        got, expected = list(got.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, ulps, floor)
    elif not isinstance(expected, np.ndarray | np.generic):
        assert got == expected
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if not is_inexact(expected.dtype):
            np.testing.assert_array_equal(got, expected)
            return
        tolerance = ulps * float(ml_dtypes.finfo(expected.dtype.newbyteorder("=")).eps)
        wide = np.result_type(expected.dtype, np.float64)
        np.testing.assert_allclose(
            plainly(got.astype, wide), plainly(expected.astype, wide), tolerance, tolerance * floor
        )


def plainly(function, *arguments):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def lazily(function, **settings):
    """A jitted function that is never recorded, and whose every op is traced, however small."""
    jitted = dotfuse.jit(function, **settings)
    jitted._settings, jitted._repeats = jitted._settings._replace(traces_all=True), MAX_REPEATS
    return lambda *arguments, **options: jitted._plain.clear() or jitted(*arguments, **options)


def check(function, *arguments, ulps=16, floor=1.0, strict=True, **settings):
    """The results, and what is left in the arguments, are NumPy's: on a first, a second and a lazy call."""
    theirs = copy_of(arguments)
    expected = plainly(function, *theirs)
    jitted = dotfuse.jit(function, strict=strict, **settings)
    for run in (jitted, jitted, lazily(function, **settings)):
        ours = copy_of(arguments)
        assert_same(plainly(run, *ours), expected, ulps, floor)
        assert_same(ours, theirs, ulps, floor)
    return jitted
