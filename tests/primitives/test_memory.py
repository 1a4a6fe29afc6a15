import pickle

import ml_dtypes
import numpy as np
import pytest
from primitive_samples import assert_close, assert_same, bf16, sample, wide

import dotfuse
from dotfuse import DotfuseError, Memory, MemoryDesc, post, reorder


def test_matching_ignores_dims_of_size_one():
    desc = MemoryDesc((3, 1, 3, 3), "float32", tag="acbd")
    assert desc.strides == (9, 3, 3, 1)
    assert desc.matching_tags(["abcd", "acbd", "abdc", "abc", "aBcd8b"]) == ["abcd", "acbd"]
    assert len({MemoryDesc((2, 1, 3), "f32", strides=(3, middle, 1)) for middle in (0, 3, 99)}) == 1


@pytest.mark.parametrize(
    ("alias", "tag"),
    [("nhwc", "acdb"), ("hwio", "cdba"), ("hwigo", "decab"), ("OIhw16i16o", "ABcd16b16a"), ("ntc", "bac"), ("x", "a")],
)
def test_aliases(alias, tag):
    rank = len(alias.partition("1")[0])
    assert MemoryDesc((18, 19, 4, 5, 6)[:rank], "f32", alias).tag == tag


def test_blocked_sizes():
    desc = MemoryDesc((2, 17, 3, 5), bf16, "aBcd16b")
    assert (desc.padded_dims, desc.strides, desc.nbytes) == ((2, 32, 3, 5), (480, 240, 80, 16), 1920)
    assert pickle.loads(pickle.dumps(desc)) == desc
    assert MemoryDesc((3, 5), "s4").nbytes == 8
    assert MemoryDesc((0, 5), "f32", "Ab4a").nbytes == 0


def test_elements_lie_where_the_tag_says_and_padding_is_zero():
    x = sample((37, 70))
    k, n = np.indices(x.shape)
    expected = np.zeros(64 * 128, np.float32)
    expected[(n // 64 * 2 + k // 32) * 2048 + k % 32 // 2 * 128 + n % 64 * 2 + k % 2] = x
    memory = Memory(MemoryDesc(x.shape, "f32", "BA16a64b2a"), np.full(64 * 128, np.nan, np.float32))
    assert reorder(x, out=memory) is memory
    assert_same(memory.buffer, expected)
    assert_same(np.asarray(pickle.loads(pickle.dumps(memory))), x)


@pytest.mark.parametrize("channels", [3, 8, 11])
def test_primitives_read_and_write_blocks(channels):
    x, y = sample((2, channels, 5)), sample((channels, 1))
    blocked = reorder(x, "aBc8b")
    assert_same(dotfuse.multiply(blocked, reorder(y, "Ab4a")), x * y)
    dotfuse.add(blocked, y, out=blocked, post_ops=[post.exp()])
    assert_close(np.asarray(blocked), np.exp(wide(x) + y))
    assert np.count_nonzero(blocked.buffer) == x.size


def test_matmul_with_blocked_weights_and_result():
    a, b = sample((11, 13)), sample((13, 21))
    out = Memory(MemoryDesc((11, 21), "f32", "AB16b16a"))
    out.buffer[:] = np.nan
    dotfuse.matmul(reorder(a, "ba"), reorder(b, "BA8a16b2a"), bias=1.0, out=out)
    assert_close(np.asarray(out), wide(a) @ wide(b) + 1)
    assert np.count_nonzero(out.buffer) == 11 * 21


def test_gaps_between_strided_elements_are_kept():
    buffer = np.full(12, -1, np.float32)
    reorder(np.arange(4).reshape(2, 2), out=Memory(MemoryDesc((2, 2), "f32", strides=(2, 6)), buffer))
    assert buffer.tolist() == [0, -1, 2, -1, -1, -1, 1, -1, 3, -1, -1, -1]


def test_conversion_to_integers_rounds_to_even_and_saturates():
    x = np.float32([0.5, 1.5, -2.5, 300, -300, np.inf, np.nan, 3e9])
    assert np.asarray(reorder(x, dtype="int8")).tolist() == [0, 2, -2, 127, -128, 127, 0, 127]
    assert np.asarray(reorder(x, dtype="s32")).tolist()[-3:] == [2**31 - 1, 0, 2**31 - 1]
    assert np.asarray(reorder(np.int64([-1, 2**24 + 1, 2**40]), dtype="u32")).tolist() == [0, 2**24 + 1, 2**32 - 1]


def test_rounding_to_narrow_floats(each_target):
    nans = np.uint32([0x7F800001, 0x7FFFFFFF]).view(np.float32)
    x = np.concatenate([np.float32([257, 259, 1e-40, 65520, 1e-7]), nans, sample((30,))])
    for dtype in (bf16, np.float16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
        with np.errstate(all="ignore"):
            assert_same(np.asarray(reorder(x, dtype=dtype)), x.astype(dtype))


def test_scales_zero_points_and_accumulation():
    x, scale, old = sample((4, 6), "int8"), np.float32([[0.5], [0.25]]), sample((4, 6), "uint8")
    expected = ((wide(x) - 3) * np.repeat(scale, 2, 0) + 0.5 * (wide(old) - 7)) / 2 + 7
    reorder(x, out=old, scale=scale, zero_point=3, out_scale=2, out_zero_point=7, accumulate=0.5)
    assert_same(old, np.clip(np.rint(expected), 0, 255).astype(np.uint8))


def test_four_bit_values_pack_low_nibble_first():
    memory = reorder(np.float32([[1, -2, 9], [-20, 0.5, 3]]), dtype="int4")
    assert memory.buffer.tolist() == [0xE1, 0x87, 0x30]
    logical = np.asarray(memory)
    assert logical.dtype == ml_dtypes.int4 and logical.tolist() == [[1, -2, 7], [-8, 0, 3]]
    assert reorder(logical, "ba").buffer.tolist() == [0x81, 0x0E, 0x37]
    assert dotfuse.matmul(np.float32([1, 2]), memory).tolist() == [-15, -2, 13]
    gapped = Memory(MemoryDesc((2, 3), "u4", strides=(4, 1)), bytearray(b"\xff" * 4))
    assert reorder(logical, out=gapped).buffer.tolist() == [0x01, 0xF7, 0x00, 0xF3]
    assert np.asarray(gapped).tolist() == [[1, 0, 7], [0, 0, 3]]


@pytest.mark.parametrize("tag", ["abd", "aab", "aBc", "abc8b", "aBc0b", "aBc8", "8b", "aB c8b", "aBc8B", "abcd", "abé"])
def test_a_bad_tag_is_quoted(tag):
    with pytest.raises(DotfuseError, match=repr(tag)):
        MemoryDesc((2, 3, 4), "f32", tag)


def test_bad_descriptors_and_buffers():
    desc = MemoryDesc((2, 3))
    for call, message in [
        (lambda: MemoryDesc((2, 3), "f32", strides=(2, 1)), "overlap"),
        (lambda: MemoryDesc((2, 3), "f32", strides=(1,)), "rank"),
        (lambda: MemoryDesc((2, 3), "f32", "ab", (3, 1)), "not both"),
        (lambda: MemoryDesc((2, -3)), "negative"),
        (lambda: MemoryDesc((2.5,)), "ints"),
        (lambda: MemoryDesc((1,) * 13), "limit of 12"),
        (lambda: MemoryDesc((2**40, 2**40)), "limit"),
        (lambda: MemoryDesc((2,), "U3"), "not supported"),
        (lambda: Memory(desc, np.zeros(5, np.float32)), "needs 24 bytes"),
        (lambda: Memory(desc, np.zeros(6)), "float64"),
        (lambda: Memory(desc, np.zeros(12, np.float32)[::2]), "contiguous"),
        (lambda: reorder(np.zeros((2, 3)), out=Memory(desc, bytes(24))), "read-only"),
        (lambda: reorder(np.zeros((3, 2)), out=Memory(desc)), r"\(2, 3\).*\(3, 2\)"),
        (lambda: reorder(np.zeros((2, 3)), "ba", out=Memory(desc)), "no tag"),
    ]:
        with pytest.raises(DotfuseError, match=message):
            call()
