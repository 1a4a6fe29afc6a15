"""Unaligned and byte-swapped arrays give NumPy's result, and a mask is never ignored, through every interface."""

import numpy as np
import pytest

import dotfuse

HLO = """
ENTRY main {
  a = f32[19,19] parameter(0)
  b = f32[19,19] parameter(1)
  ROOT c = f32[19,19] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
"""
CALLS = {
    "add": (lambda: dotfuse.add, np.add),
    "matmul": (lambda: dotfuse.matmul, np.matmul),
    "bias": (lambda: lambda a, b: dotfuse.matmul(a, a, bias=b), lambda a, b: a @ a + b),
    "post_op": (lambda: lambda a, b: dotfuse.add(a, a, post_ops=[dotfuse.post.add(b)]), lambda a, b: a + a + b),
    "sparse": (lambda: lambda a, b: dotfuse.sparse_matmul(a, b, b_is_sparse=True), np.matmul),
    "reorder": (lambda: lambda a, b: np.asarray(dotfuse.reorder(b, tag="aB8b")), lambda a, b: b),
    "constant": (lambda: lambda a, b: dotfuse.matmul(a, dotfuse.constant(b)), np.matmul),
    "jit": (lambda: dotfuse.jit(lambda a, b: a @ b + b), lambda a, b: a @ b + b),
    "captured": (lambda: lambda a, b: dotfuse.jit(lambda a: a + b)(a), np.add),
    "hlo": (lambda: dotfuse.compile(HLO), np.matmul),
}


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    copy[...] = array
    return copy


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def packed_field(array):
    """Strides that are not a whole number of elements."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


ODDITIES = [unaligned, swapped, packed_field]


def operands(dtype="f4"):
    return np.random.default_rng(0).integers(-9, 10, (2, 19, 19)).astype(dtype)


@pytest.mark.parametrize("odd", ODDITIES)
@pytest.mark.parametrize("name", CALLS)
def test_odd_operands_after_a_plain_call(name, odd):
    (make, plain), (a, b) = CALLS[name], operands()
    call = make()
    for arguments in [(a, b), (a, odd(b)), (odd(a), odd(b)), (a, b)]:
        np.testing.assert_array_equal(call(*arguments), plain(a, b))


@pytest.mark.parametrize("odd", ODDITIES)
@pytest.mark.parametrize("dtype", ["i2", "i8", "f2", "f8", "c8"])
def test_odd_operands_of_each_type(dtype, odd):
    a, b = operands(dtype)
    np.testing.assert_array_equal(dotfuse.multiply(odd(a), odd(b)), a * b, strict=True)


@dotfuse.jit
def add_into(a, b, out):
    np.add(a, b, out=out)


@pytest.mark.parametrize("odd", ODDITIES)
@pytest.mark.parametrize(("call", "plain"), [(dotfuse.add, np.add), (dotfuse.matmul, np.matmul), (add_into, np.add)])
def test_an_odd_destination_is_written(call, plain, odd):
    a, b = operands()
    for out in (np.zeros_like(a), odd(np.zeros_like(a))):
        call(a, b, out=out)
        np.testing.assert_array_equal(out, plain(a, b))


@pytest.mark.parametrize("name", CALLS)
def test_a_masked_operand_keeps_its_mask_or_is_refused_after_a_plain_call(name):
    call, (a, b) = CALLS[name][0](), operands()
    call(a, b)
    if name in ("jit", "captured"):  # NumPy does the work
        found, expected = (f(a, np.ma.masked_less(b, 0)) for f in (call, CALLS[name][1]))
        assert found.tolist() == expected.tolist()
        return
    with pytest.raises(dotfuse.DotfuseError, match="mask"):
        call(a, np.ma.masked_less(b, 0))


@pytest.mark.parametrize("call", [dotfuse.add, dotfuse.matmul])
def test_a_masked_destination_is_refused(call):
    a, b = operands()
    with pytest.raises(dotfuse.DotfuseError, match="mask"):
        call(a, b, out=np.ma.masked_less(b.copy(), 0))


def test_a_masked_buffer_is_refused():
    with pytest.raises(dotfuse.DotfuseError, match="mask"):
        dotfuse.Memory(dotfuse.MemoryDesc((3,), "int64"), np.ma.masked_less(np.arange(3), 1))
