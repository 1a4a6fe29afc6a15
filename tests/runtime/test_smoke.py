"""A few kernels of each kind: few enough to compile on an emulated CPU, as scripts/arm_smoke.sh does."""

import os

import numpy as np
import pytest
from ml_dtypes import bfloat16

import dotfuse
from dotfuse.targets.host import host_target


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.skipif("EXPECTED_TARGET" not in os.environ, reason="only an emulated CPU is known in advance")
def test_the_cpu_is_recognised():
    assert host_target().name == os.environ["EXPECTED_TARGET"]


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_float_product(dtype):
    a, b = normal(13, 70).astype(dtype), normal(70, 37).astype(dtype)
    got = dotfuse.matmul(a, b, out_dtype=np.float32)
    np.testing.assert_allclose(got, a.astype("f8") @ b.astype("f8"), atol=1e-4)


@pytest.mark.parametrize("left", [np.int8, np.uint8])
def test_int8_product(left):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (13, 70)).astype(left), rng.integers(-128, 128, (70, 37), np.int8)
    np.testing.assert_array_equal(dotfuse.matmul(a, b, out_dtype=np.int32), a.astype("i8") @ b.astype("i8"))


def test_loop_with_exp():
    x = normal(1001)
    np.testing.assert_allclose(dotfuse.jit(lambda x: np.exp(x) + 1)(x), np.exp(x.astype("f8")) + 1, rtol=1e-6)


def test_reduction():
    x = normal(9, 203)
    np.testing.assert_allclose(dotfuse.jit(lambda x: x.sum(axis=1))(x), x.astype("f8").sum(axis=1), atol=1e-4)


def test_threads(set_threads):
    set_threads(4)
    a, b = normal(256, 256), normal(256, 192)
    product = dotfuse.jit(lambda a, b: a @ b).compile(a, b)
    assert product.compiled.routine.program.steps[-1].tasks > 1
    for _ in range(3):
        np.testing.assert_allclose(product(a, b), a.astype("f8") @ b.astype("f8"), atol=2e-4)
