import pickle

import numpy as np
import pytest
from primitive_samples import assert_close, assert_same, bf16, sample, wide

import dotfuse
from dotfuse.program.steps import leaves

KINDS = {"int8": 127, "int4": 7}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "group_size"), [((64, 128), 32), ((75, 70), 16), ((21, 3), None)])
def test_each_weight_rounds_to_the_nearest_level_of_its_group(kind, shape, group_size):
    w = sample(shape) * np.arange(shape[1], dtype=np.float32)
    restored = dotfuse.quantize(w, kind, group_size=group_size).dequantize()
    group = group_size or shape[0]
    for start in range(0, shape[0], group):
        rows = slice(start, start + group)
        step = abs(w[rows]).max(axis=0) / KINDS[kind]
        assert (abs(restored[rows] - w[rows]) <= 0.5001 * step).all()


@pytest.mark.parametrize("kind", KINDS)
def test_products_use_the_dequantised_weights(each_target, kind):
    q = dotfuse.quantize(sample((75, 70)), kind, group_size=16)
    x = sample((3, 75))
    assert_close(x @ q, wide(x) @ wide(q.dequantize()))


@pytest.mark.parametrize("dtype", ["float32", bf16, "float16"], ids=str)
def test_every_way_to_multiply(dtype):
    q = dotfuse.quantize(sample((128, 192)), "int4")
    x = sample((2, 128), dtype)
    expected = wide(x) @ wide(q.dequantize())
    for got in (x @ q, dotfuse.jit(lambda x: x @ q)(x), dotfuse.matmul(x, q, out_dtype="f32")):
        assert got.dtype == np.float32
        assert_close(got, expected, 2e-5)
    assert dotfuse.matmul(x, q).dtype == dtype
    assert_close(dotfuse.matmul(x, q), expected, 2**-8)


@pytest.mark.parametrize("shape", [(512, 512), (512, 500), (500, 512)])
def test_the_weights_are_never_stored_as_floats(compiles, shape):
    q, x = dotfuse.quantize(sample(shape), "int4"), sample((1, shape[0]))
    got, program = x @ q, compiles[0].routine.program
    sizes = [result.nbytes for launch in leaves(program.steps) for result in launch.info.results]
    assert max(sizes) < q.nbytes and sum(array.nbytes for array in program.constants) < 2 * q.nbytes
    assert_close(got, wide(x) @ wide(q.dequantize()), 1e-4)


def test_it_is_small_and_pickles():
    q = dotfuse.quantize(sample((256, 64)), "int4")
    assert (q.shape, q.nbytes) == ((256, 64), 256 * 64 // 2 + 8 * 64 * 4)
    assert_same(pickle.loads(pickle.dumps(q)).dequantize(), q.dequantize())


def test_bad_input():
    w = sample((40, 4))
    for arguments, message in [
        ((w, "int3"), "'int3'"),
        ((w[0],), r"\(4,\)"),
        ((w, "int4", 12), "multiple of 8"),
        ((w, "int8", 0), "positive"),
        ((w * 1j,), "complex"),
        ((np.where(w == w[7, 2], np.nan, w),), r"nan at \(7, 2\)"),
    ]:
        with pytest.raises(dotfuse.DotfuseError, match=message):
            dotfuse.quantize(*arguments)
