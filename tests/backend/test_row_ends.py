"""Rows that do not fill their last vector, which either steps back or is moved in pieces."""

import ml_dtypes
import numpy as np
import pytest

import dotfuse
from dotfuse.targets.host import available_targets

LENGTHS = [*range(1, 36), 47, 63, 65, 127, 131]


@pytest.fixture(autouse=True, params=[target.name for target in available_targets()])
def target(request, monkeypatch):
    monkeypatch.setenv("DOTFUSE_MAX_ISA", request.param)


def whole_numbers(shape, dtype):
    return np.random.default_rng(shape).integers(1, 9, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", ml_dtypes.bfloat16, "f4", "i8", "c16"], ids=str)
@pytest.mark.parametrize("in_place", [False, True])
def test_each_element_is_written_from_the_old_values_and_no_other_is_touched(dtype, in_place):
    for length in LENGTHS:
        memory, column = whole_numbers((3, 140), dtype), whole_numbers((3, 1), dtype)
        out, expected = memory[:, 2 : 2 + length], memory.copy()
        x = out if in_place else whole_numbers(out.shape, dtype)
        expected[:, 2 : 2 + length] = x + column
        dotfuse.add(x, column, out=out)
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "c8"])
def test_a_sum_counts_each_element_once(dtype):
    sums = dotfuse.jit(lambda x: (x.sum(0), x.sum(1)))
    for length in LENGTHS[::3]:
        x = whole_numbers((150, length), dtype)
        for found, expected in zip(sums(x), (x.sum(0), x.sum(1)), strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("rows", [2, 7, 11, 25])
def test_a_long_epilogue_that_takes_several_rows_updates_each_once(rows):
    def update(total, x, w, column):
        total += np.tanh(x @ w) * column

    rng = np.random.default_rng(rows)
    for columns in (11, 16, 37):
        shapes = (rows, columns), (rows, 40), (40, columns), (rows, 1)
        arrays = [rng.standard_normal(shape, np.float32) / 4 for shape in shapes]
        expected = [array.astype("f8") for array in arrays]
        update(*expected)
        dotfuse.jit(update)(*arrays)
        np.testing.assert_allclose(arrays[0], expected[0], atol=1e-6)


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4", "c16"])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_stacked_parts_share_one_kernel(dtype, count):
    def stacked(x, row):
        return np.stack([x, x * row, np.ones_like(x), x[::-1]][:count], -1)

    for length in (1, 5, 37, 200):
        x, row = (whole_numbers(shape, "i4") % 3 for shape in ((9, length), (length,)))
        x, row = x.astype(dtype), row.astype(dtype)
        compiled = dotfuse.jit(stacked).compile(x, row)
        np.testing.assert_array_equal(compiled(x, row), stacked(x, row))
        assert len(compiled.kernels) == 1


@pytest.mark.parametrize("widths", [(3, 5), (1, 2, 7)])
def test_short_rows_are_joined(widths):
    parts = [whole_numbers((900, width), "f4") for width in widths]
    np.testing.assert_array_equal(dotfuse.jit(np.hstack)(parts), np.hstack(parts))
