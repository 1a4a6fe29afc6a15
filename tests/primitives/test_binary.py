import numpy as np
import pytest
from primitive_samples import assert_same, bf16, sample

import dotfuse
from dotfuse import post
from dotfuse.program.steps import leaves

NAMES = "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("dtype", ["float32", bf16, "int8"], ids=str)
def test_each_op_matches_numpy_to_the_bit(name, dtype):
    a, b = sample((5, 37), dtype), sample((37,), dtype, 1)
    a[0] = b
    if dtype != "int8":
        a[1, :4], b[:2] = [np.nan, np.inf, -np.inf, np.nan], [1, np.inf]
    with np.errstate(all="ignore"):
        assert_same(getattr(dotfuse, name)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize(
    ("left", "right"),
    [("float16", bf16), ("uint8", "int8"), ("int32", "float32"), ("bool", "float16"), ("complex64", "float64")],
    ids=str,
)
def test_mixed_types_promote_as_in_numpy(left, right):
    a, b = sample((19,), left), sample((19,), right, 1)
    assert_same(dotfuse.add(a, b), np.add(a, b))


@pytest.mark.parametrize(
    "shapes",
    [((), ()), ((3, 1), (1, 5)), ((2, 0, 3), (3,)), ((4, 1, 3, 1), (2, 1, 6)), ((2, 1) * 6, (1, 2) * 6), ((1,), (70,))],
)
def test_either_side_broadcasts(shapes):
    a, b = sample(shapes[0]), sample(shapes[1], seed=1)
    assert_same(dotfuse.subtract(a, b), a - b)


def test_any_strides():
    base = sample((12, 18))
    views = [base[:6, :9], base[::-2, ::2], base[:9, :6].T, np.broadcast_to(base[0, :9], (6, 9))]
    for a, b in zip(views, views[1:] + views[:1], strict=True):
        assert_same(dotfuse.subtract(a, b), a - b)
    assert dotfuse.add(base.T, base.T).flags.f_contiguous


@pytest.mark.parametrize("size", [1, 7, 15, 16, 17, 63, 64, 65, 257])
def test_a_tail_writes_nothing_past_its_end(size):
    buffer = np.zeros((2, size + 3), np.float32)
    dotfuse.add(np.ones((2, size), np.float32), 1, out=buffer[:, :size])
    assert (buffer[:, :size] == 2).all() and not buffer[:, size:].any()


def test_python_numbers_adopt_the_type_of_the_array():
    for array, number in [("float32", 0.1), (bf16, 0.1), ("float16", 3), ("int8", 100), ("uint8", 0.5), ("f4", 2j)]:
        x = sample((9,), array)
        assert_same(dotfuse.add(x, number), x + number)
    x = sample((9,))
    assert_same(dotfuse.divide(2, x), 2 / x)
    assert_same(dotfuse.multiply(x, np.float64(0.1)), x * np.float64(0.1))
    assert_same(dotfuse.less(1, 2.5), np.True_)
    assert_same(dotfuse.add([1, 2], [[3], [4]]), np.add([1, 2], [[3], [4]]))


def test_an_int_out_of_range_is_refused_but_compares():
    x = np.uint8([0, 200, 255])
    assert_same(dotfuse.add(x, 100), x + 100)
    with pytest.raises(dotfuse.DotfuseError, match=r"300.*uint8"):
        dotfuse.add(x, 300)
    for number in (200, 300, -1, 200, 2**70):
        assert_same(dotfuse.less(x, number), x < number)


def test_signed_and_unsigned_compare_exactly():
    a, b = np.int64([-1, 2**63 - 1, 5, 2**62 + 1]), np.uint64([2**64 - 1, 2**63, 5, 2**62])
    assert_same(dotfuse.less(a, b), a < b)
    assert_same(dotfuse.less_equal(b, a), b <= a)


def test_new_values_do_not_compile(compiles):
    x = sample((40,))
    for scale in np.linspace(1, 2, 9).tolist():
        assert_same(dotfuse.multiply(x, scale), x * scale)
        assert_same(dotfuse.add(x, x, post_ops=[post.multiply(scale)]), (x + x) * scale)
    assert len(compiles) == 2


def test_a_new_shape_of_a_known_kind_uses_the_same_kernel(compiles):
    for rows, columns in ((33, 100), (47, 171)):
        dotfuse.add(sample((rows, columns)), sample((columns,)))
    first, second = ([launch.spec for launch in leaves(found.routine.program.steps)] for found in compiles)
    assert first == second and len(first) == 1


def test_out_may_overlap_its_inputs():
    for _ in range(2):
        x = np.arange(4.0)
        dotfuse.add(np.zeros(3), 10, out=np.empty(3))
        dotfuse.add(x[:-1], 10, out=x[1:])
        assert x.tolist() == [0, 10, 11, 12]
        x, y = sample((20, 20)), sample((20, 20), seed=1)
        expected = (x + y) - (x + y).T
        assert dotfuse.add(x, y, out=x) is x
        dotfuse.subtract(x, x.T, out=x)
        assert_same(x, expected)
        assert_same(dotfuse.multiply(x, x, out=x), expected * expected)


def test_an_in_place_entry_is_not_used_for_separate_arrays():
    x, y, z = (sample((30,), seed=seed) for seed in range(3))
    dotfuse.add(x, y, out=x)
    assert_same(dotfuse.add(z, y, out=x), z + y)


def test_out_may_have_any_layout():
    a, b = sample((6, 9)), sample((9,))
    unaligned = np.zeros(6 * 9 * 4 + 1, np.uint8)[1:].view(np.float32).reshape(6, 9)
    for out in (
        np.full((9, 6), np.nan, "f4").T,
        np.empty((6, 9), "f4")[::-1, ::-1],
        unaligned,
        np.empty((6, 9), ">f4"),
    ):
        assert dotfuse.add(a, b, out=out) is out
        np.testing.assert_array_equal(out, a + b)
    assert_same(dotfuse.add(a, b, out=np.empty((2, 6, 9))), np.add(a, b, out=np.empty((2, 6, 9))))


def test_results_are_new_arrays():
    x = sample((8,))
    first = dotfuse.add(x, 0)
    dotfuse.add(x + 1, 0)
    assert not np.shares_memory(first, x)
    assert_same(first, x)


def test_dlpack_objects_are_read_and_written_in_place():
    class Exported:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x, y = sample((3, 5)), np.zeros((3, 5), np.float32)
    out = Exported(y)
    assert dotfuse.add(Exported(x), dotfuse.constant(x[0]), out=out) is out
    assert_same(y, x + x[0])


def test_bad_input_names_the_cause():
    x = np.zeros((2, 3), np.float32)
    frozen = np.ones((2, 3), np.float32)
    dotfuse.add(x, x, out=frozen.copy())
    frozen.flags.writeable = False
    for call, kind, message in [
        (lambda: dotfuse.add(x, np.zeros(4)), ValueError, r"\(2, 3\) and \(4,\)"),
        (lambda: dotfuse.add(x, x, out=frozen), ValueError, "read-only"),
        (lambda: dotfuse.add(x, x, out=dotfuse.constant(x)), ValueError, "read-only"),
        (lambda: dotfuse.add(x, x, out=np.zeros(3, "f4")), ValueError, r"\(3,\).*\(2, 3\)"),
        (lambda: dotfuse.add(x, x, out=np.zeros((2, 3), "i4")), TypeError, "float32.*int32"),
        (lambda: dotfuse.add(x, x, out=[0]), TypeError, "list"),
        (lambda: dotfuse.add(x, x, out=np.lib.stride_tricks.as_strided(x, strides=(0, 4))), ValueError, "overlap"),
        (lambda: dotfuse.add(x, None), TypeError, "None"),
        (lambda: dotfuse.add(x, "1"), TypeError, "float32 and str"),
        (lambda: dotfuse.add(x, [[1], [2, 3]]), TypeError, "list"),
        (lambda: dotfuse.add(x, np.ma.masked_array(x)), TypeError, "masked"),
        (lambda: dotfuse.subtract(x > 0, x > 0), TypeError, "bool and bool"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            call()
        assert isinstance(caught.value, dotfuse.DotfuseError)
    assert (frozen == 1).all()
