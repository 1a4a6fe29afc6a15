"""Faults that tensor compilers are known for, each on the smallest input that shows it."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy_checks import BF16, check

import dotfuse
from dotfuse import jit

A = np.array([[1.0, 2], [3, 4]])


def f32(values):
    return np.array(values, "f4")


def test_post_ops_keep_their_order_and_their_inputs():
    def layer(a, i, c, b):
        t = a @ i
        return (a @ i + c) + b, 2 * (a @ i + b), t, np.maximum(t - 2, 0), a.transpose(0, 1) @ i

    check(layer, A, np.eye(2), 10 * A, np.array([100.0, 200]), ulps=0)


def test_post_ops_run_once_after_a_long_sum():
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 5, 40_000)).astype("f4")
    check(lambda a, b: np.maximum(a @ b.T + 5, 0), a, b, ulps=0)


def test_an_addend_that_grows_the_result_is_no_bias():
    check(lambda a, b, c: a @ b + c, np.ones((2, 3)), np.ones((3, 1)), np.arange(4), ulps=0)
    check(lambda a: a + [1, 2], np.zeros((2, 2)))  # noqa: RUF005


@pytest.mark.parametrize("stride", [3, 0, 99])
def test_the_stride_of_a_dim_of_size_one_means_nothing(stride):
    x = as_strided(np.arange(6.0), (2, 1, 3), (24, 8 * stride, 8))
    check(lambda x: (x + 1, x @ x.mT), x, ulps=0)


def test_zero_and_negative_strides():
    result = jit(lambda a, b: a @ b)(np.broadcast_to([1.0, 2.0], (3, 2)), np.array([10.0, 1.0])[::-1])
    assert result.tolist() == [21, 21, 21]


@pytest.mark.parametrize("dtype", ["u1", "i2", BF16])
def test_a_narrow_operand_that_is_broadcast_along_the_sum(dtype):
    a, v = (np.arange(155).reshape(31, 5) % 7).astype(dtype), np.broadcast_to(np.array(3, dtype), (5,))
    check(lambda a, v: (a @ v, v @ a.T), a, v, ulps=0)


def test_a_reshape_of_a_transpose_copies():
    assert jit(lambda x: x.reshape(2, 1, 3).transpose(1, 2, 0).reshape(6))(np.arange(6)).tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize("size", [3, 15, 16, 17, 63, 64, 65])
def test_idle_lanes_take_no_part(size):
    check(lambda x: (x.max(), np.exp(x * 0).sum()), -np.arange(1, size + 1, dtype="f4"), ulps=0)
    buffer = np.zeros((2, size + 3), "f4")
    jit(lambda x, out: np.add(x, 1, out=out))(np.ones((2, size), "f4"), buffer[:, :size])
    assert (buffer[:, :size] == 2).all() and not buffer[:, size:].any()


def test_overlap_is_checked_at_every_call():
    add = jit(lambda x, out: np.add(x, 10, out=out))
    for _ in range(2):
        out = np.full(3, np.nan)
        assert add(np.arange(3.0), out) is out and out.tolist() == [10, 11, 12]
        x = np.arange(4.0)
        add(x[:-1], x[1:])
        assert x.tolist() == [0, 10, 11, 12]
    a = A.copy()
    jit(lambda a, b, out: np.matmul(a, b, out=out))(a, a, a)
    assert a.tolist() == [[7, 10], [15, 22]]


def test_aliased_arguments_see_each_others_writes():
    def shuffle(a, b):
        before = b * 1
        a += 1
        b *= 2
        return before, a + b

    jitted = jit(shuffle)
    for views in (lambda x: (x[:3], x[3:]), lambda x: (x[:3], x[:3]), lambda x: (x[:3], x[4:1:-1])) * 2:
        ours, theirs = np.arange(6.0), np.arange(6.0)
        np.testing.assert_array_equal(jitted(*views(ours)), shuffle(*views(theirs)))
        np.testing.assert_array_equal(ours, theirs)


def test_results_are_new_arrays():
    x, function = np.arange(3.0), jit(lambda x: (x * 1, x + 0, x + 0, x.copy(), np.zeros(3), np.arange(3)))
    arrays = [x, *function(x), *function(x), *function(x)]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    assert all(array.flags.writeable for array in arrays)


def test_out_may_have_any_layout_but_must_be_writeable():
    function = check(lambda a, out: np.matmul(a, a, out=out), A, np.full((2, 2), np.nan).T[::-1], ulps=0)
    out = np.zeros((2, 2)).T[::-1]
    out.flags.writeable = False
    with pytest.raises(dotfuse.DotfuseError, match="read-only"):
        function(A, out)


def test_sums_are_not_kept_in_a_narrow_type():
    ones = np.ones(600, BF16)
    product, total = jit(lambda x: (x @ x, x.sum()))(ones)
    assert (product, product.dtype, total, total.dtype) == (600, np.float32, 600, BF16)
    assert jit(np.sum)(np.ones(20_000_000, "f4")) == 2e7
    assert jit(np.var)(f32([10000, 10001, 10002])) == pytest.approx(2 / 3)


def test_narrow_operands_reach_the_product_narrow(compiles):
    jit(lambda a: a @ a)(np.ones((2, 2), BF16))
    (product,) = compiles[0][0].outputs
    assert (product.op, product.dtype, product.operands[0].dtype) == ("dot", np.float32, BF16)


def test_rounding_to_bf16():
    nans = np.array([0x7F800001, 0x7FFFFFFF], "u4").view("f4")
    check(lambda x: (x.astype(BF16), x.astype(BF16).astype("f4")), np.concatenate([f32([257, 259]), nans]), ulps=0)
    assert jit(lambda x: (x + 1) - x, allow_excess_precision=False)(np.array([256], BF16)) == 0


def test_nan_infinity_and_signed_zero():
    check(lambda x: (np.maximum(x, 0), x.argmax()), np.array([1, np.nan, -3, np.nan]))
    check(lambda a, b: (a * b, a @ b), np.array([np.inf, 1]), np.array([0.0, 1]))
    check(lambda x: (np.tanh(x), np.exp(-x), np.log(x)), f32([1e30, np.inf, 1e-40]))
    assert not np.signbit(jit(lambda x: x + 0.0)(np.array([-0.0])))


def test_a_product_is_not_recomputed_with_other_rounding():
    def shifted(x):
        s = x * np.float32(0.7)
        return np.exp(s - s.max())

    assert jit(shifted)(f32([3e11, 1e11])).tolist() == [1, 0]


def test_integers():
    check(lambda a, b: a // b, np.array([-7, 7, -(2**31)], "i4"), np.array([2, 0, -1], "i4"))
    check(lambda a, b: np.matmul(a, b, dtype="i4"), np.array([255, 255], "u1"), np.array([120, 120], "i1"))
    check(lambda x, y: (x.sum(), x + x, y * 0.1), np.array([100, 100], "i1"), f32([1]), ulps=0)


def test_empty_and_rank_zero():
    check(lambda a, b, c: a @ b + c, np.ones((2, 0)), np.ones((0, 3)), np.array([1, 2, 3]))
    check(lambda e, x: (e.sum(), x @ x), np.ones(0), np.ones(3))
    with pytest.raises(ValueError, match="empty"):
        jit(np.max)(np.ones(0))


def test_equal_numbers_are_not_confused():
    for settings in ({}, {"static_argnums": 1}):
        function = jit(lambda x, c: (x * c, 1 / (x * c * 1.0)), **settings)
        for c in (1, 1.0, True, 0.0, -0.0) * 2:
            product, inverse = function(np.ones(1, "i1"), c)
            assert product.dtype == (np.ones(1, "i1") * c).dtype
            assert inverse == (1 if c else np.copysign(np.inf, c))
