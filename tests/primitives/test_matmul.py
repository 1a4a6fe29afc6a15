import gc
import itertools
import weakref

import ml_dtypes
import numpy as np
import pytest
from primitive_samples import assert_close, assert_same, bf16, sample, wide

import dotfuse
from dotfuse import matmul, post

FLOATS = ["float16", bf16, "float32", "float64", "complex64", "complex128"]
A = np.float32([[1, 2], [3, 4]])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_type_by_each_transpose(each_target, dtype):
    a, b = sample((7, 35), dtype), sample((35, 19), dtype)
    expected, magnitude = wide(a) @ wide(b), abs(wide(a)) @ abs(wide(b))
    epsilon = float(ml_dtypes.finfo(dtype).eps)
    # One rounding of the result, after a sum in at least f32.
    allowed = epsilon * abs(expected) + 4 * min(epsilon, 2.0**-23) * magnitude
    for transpose_a, transpose_b in itertools.product((False, True), repeat=2):
        left, right = (x.T.copy() if flag else x for x, flag in ((a, transpose_a), (b, transpose_b)))
        got = matmul(left, right, transpose_a=transpose_a, transpose_b=transpose_b)
        assert got.dtype == dtype
        assert (abs(wide(got) - expected) <= allowed).all()


def test_bytes_sum_into_s32_without_saturating(each_target):
    assert matmul(np.uint8([255, 255]), np.int8([120, 120]), out_dtype=np.int32) == 61200
    for left, right in (("uint8", "int8"), ("int8", "int8"), ("int8", "uint8")):
        a, b = sample((7, 35), left), sample((35, 19), right)
        assert_same(matmul(a, b, out_dtype="s32"), a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "uint64"])
def test_integer_products_wrap_as_in_numpy(dtype):
    a, b = sample((5, 3 if dtype == "bool" else 21), dtype), sample((3 if dtype == "bool" else 21, 18), dtype)
    assert_same(matmul(a, b), a @ b)


@pytest.mark.parametrize(
    "shapes",
    [
        ((9,), (9,)),
        ((9,), (2, 9, 5)),
        ((2, 4, 9), (9,)),
        ((3, 1, 4, 9), (2, 9, 5)),
        ((2, 3, 4, 9), (2, 1, 9, 5)),
        ((1, 1, 2, 3), (3, 1, 3, 3)),
        ((0, 9), (9, 5)),
        ((2, 1) * 5 + (2, 3), (1, 2) * 5 + (3, 2)),
    ],
)
def test_vectors_and_broadcast_batches(shapes):
    a, b = sample(shapes[0]), sample(shapes[1], seed=1)
    assert_close(matmul(a, b), wide(a) @ wide(b))


def test_zero_and_negative_strides():
    assert matmul(np.broadcast_to([1.0, 2.0], (3, 2)), np.array([10.0, 1.0])[::-1]).tolist() == [21, 21, 21]


def test_an_empty_sum_is_zero_and_still_gets_its_bias():
    assert matmul(np.ones((2, 0)), np.ones((0, 3)), bias=[1, 2, 3]).tolist() == [[1, 2, 3]] * 2


def test_narrow_floats_sum_in_f32():
    ones = np.ones(600, bf16)
    assert float(matmul(ones, ones)) == 600
    assert_same(matmul(ones[:257], ones[:257], out_dtype=np.float32), np.float32(257))
    assert float(matmul(ones[:257], ones[:257])) == 256


def test_post_ops_come_after_the_bias_in_their_order():
    eye, bias = np.eye(2, dtype=np.float32), np.float32([100, 200])
    assert matmul(A, eye, post_ops=[post.add(10 * A), post.add(bias)]).tolist() == [[111, 222], [133, 244]]
    assert matmul(A, eye, bias=bias, post_ops=[post.linear(2)]).tolist() == [[202, 404], [206, 408]]


def test_out_may_be_an_operand_or_transposed():
    for _ in range(2):
        x = A.copy()
        assert matmul(x, x, out=x) is x
        assert x.tolist() == [[7, 10], [15, 22]]
    a, b = sample((40, 40)), sample((40, 40), seed=1)
    expected = wide(a) @ wide(b)
    assert_close(matmul(a, b, out=np.full((40, 40), np.nan, np.float32).T), expected)
    assert_close(matmul(a, b, out=b), expected)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_product_with_its_own_transpose_is_exactly_symmetric(dtype):
    a, other = sample((70, 33), dtype), sample((70, 33), dtype, 1)
    for _ in range(2):
        assert_close(matmul(a, other.T), wide(a) @ wide(other).T)
        assert_close(matmul(a, other, transpose_b=True), wide(a) @ wide(other).T)
        for got in (matmul(a, a.T), matmul(a, a, transpose_b=True)):
            assert_close(got, wide(a) @ wide(a).T)
            assert_same(got, got.T)


def test_the_same_memory_is_one_parameter(compiles):
    a, other = sample((2, 70, 33)), sample((2, 70, 33), seed=1)
    matmul(a, other.mT)
    matmul(a, a.mT)
    matmul(a, a, transpose_a=True)
    assert [len(found.graph.parameters) for found in compiles] == [2, 1, 1]


@pytest.mark.parametrize(
    ("a_groups", "b_groups"), [((), ()), ((6, 1), (20,)), ((6, 2), (4, 20)), ((1, 32), (1, 5)), ((2, 1), (32, 1))]
)
def test_scales_and_zero_points(a_groups, b_groups):
    def dequantised(values, groups, seed):
        scale, zero_point = abs(sample(groups, seed=seed)) / 64, sample(groups, "int8", seed) // 8
        tile = np.ones([size // count for size, count in zip(values.shape, np.atleast_2d(scale).shape, strict=True)])
        return scale, zero_point, (values - np.kron(zero_point, tile)), np.kron(scale, tile)

    a, b, bias = sample((6, 32), "uint8"), sample((32, 20), "int8"), sample((20,))
    a_scale, a_zero, left, left_scale = dequantised(a, a_groups, 1)
    b_scale, b_zero, right, right_scale = dequantised(b, b_groups, 2)
    zero_points = {"a_zero_point": a_zero, "b_zero_point": b_zero}
    assert_same(matmul(a, b, **zero_points), (left @ right).astype(np.int32))
    got = matmul(a, b, a_scale=a_scale, b_scale=b_scale, bias=bias, **zero_points)
    assert got.dtype == np.float32
    assert_close(got, (left * left_scale) @ (right * right_scale) + bias, 5e-5)


def test_a_scale_is_laid_out_as_its_operand_is():
    x, w, scale = sample((3, 16), bf16), sample((5, 16), "int8"), sample((5, 1))
    got = matmul(x, w, transpose_b=True, b_scale=scale, out_dtype="f32")
    assert_close(got, wide(x) @ (wide(w) * scale).T, 1e-4)


def test_a_requantised_result_rounds_to_even_and_saturates():
    a, b = np.int8([[1], [3], [5], [127], [-128]]), np.int8([[5]])
    got = matmul(a, b, out_dtype=np.int8, out_scale=2, out_zero_point=1)
    assert_same(got, np.int8([[4], [8], [14], [127], [-128]]))


def test_a_constant_is_compiled_once_and_not_kept_alive(compiles):
    x, w = sample((5, 30)), sample((30, 17))
    frozen, expected = dotfuse.constant(w), wide(x) @ wide(w)
    w[...] = 0
    for _ in range(3):
        assert_close(matmul(x, frozen), expected)
    assert len(compiles) == 1
    assert not matmul(x, dotfuse.constant(w)).any()
    reference = weakref.ref(frozen)
    del frozen
    gc.collect()
    assert reference() is None


def test_primitives_are_traced_inside_jit():
    def layer(x, w, b):
        return dotfuse.add(matmul(x, w, bias=b, post_ops=[post.relu(0.25)]), 1.5) * 2

    arguments = sample((5, 30)), sample((30, 17)), sample((17,))
    jitted = dotfuse.jit(layer)
    assert jitted(*arguments).dtype == np.float32
    assert_close(jitted(*arguments), wide(layer(*arguments)))
    assert [kernel.kind for kernel in jitted.compile(*arguments).kernels].count("contraction") == 1


def test_bad_input_names_both_operands():
    a, b = np.zeros((2, 3), np.float32), np.zeros((4, 3), np.float32)
    for call, kind, message in [
        (lambda: matmul(a, b), ValueError, r"(?s)\(2, 3\) and \(4, 3\).*transpose_b=True"),
        (lambda: matmul(a, b, transpose_a=True), ValueError, r"\(2, 3\) and \(4, 3\) with transpose_a"),
        (lambda: matmul(np.zeros((2, 2, 3)), np.zeros((3, 3, 4))), ValueError, r"\(2, 2, 3\) and \(3, 3, 4\)"),
        (lambda: matmul(a, 2.0), ValueError, "scalar"),
        (lambda: matmul(a, b.T.astype(object)), TypeError, "float32 and object"),
        (lambda: matmul(a, b.T, bias=np.zeros((5, 2, 4))), ValueError, r"bias.*\(5, 2, 4\).*\(2, 4\)"),
        (lambda: matmul(a, b.T, b_scale=np.ones((2, 4))), ValueError, r"b_scale.*\(2, 4\).*\(3, 4\)"),
        (lambda: matmul(a, b.T, out=np.zeros((2, 4), "f4"), out_dtype="f16"), TypeError, "float16.*float32"),
        (lambda: matmul(a * 1j, b.T, out_dtype="f32"), TypeError, "imaginary"),
        (lambda: matmul(a, b.T, out_dtype="float31"), TypeError, "float31"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            call()
        assert isinstance(caught.value, dotfuse.DotfuseError)
