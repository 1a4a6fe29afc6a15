"""Sizes, strides and offsets past 2^31 and 2^32, on arrays that take almost no memory."""

import mmap
import sys

import numpy as np
import pytest
from large_graphs import add, graph_of, matmul, planned

import dotfuse
from dotfuse.ir.types import U8
from dotfuse.program.steps import leaves

NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which Python names only from 3.13


@pytest.fixture
def memory():
    """Pages that exist only once they are written to."""
    flags = mmap.MAP_PRIVATE | (NO_RESERVE if sys.platform == "linux" else 0)
    return np.frombuffer(mmap.mmap(-1, 2**34 + 4096, flags=flags), np.uint8)


def far_rows(memory, dtype, columns):
    """Five rows, each 2^32 bytes after the one before."""
    rows = np.ndarray((5, columns), dtype, memory, 0, (2**32, np.dtype(dtype).itemsize))
    rows[...] = np.random.default_rng(0).integers(0, 10, rows.shape)
    return rows


def test_a_sum_of_more_than_2_to_the_31_elements():
    assert dotfuse.jit(lambda x: x.sum())(np.broadcast_to(np.uint8(1), (2**31 + 5,))) == 2**31 + 5


def test_sizes_whose_product_is_past_2_to_the_32():
    row = (np.arange(70_001) % 3).astype(np.uint8)
    assert dotfuse.jit(lambda x: x.sum())(np.broadcast_to(row, (65_537, 70_001))) == 65_537 * int(row.sum())


def test_a_stride_of_2_to_the_31(memory):
    memory = memory[: 2**32 + 1]
    memory[-1] = 9
    assert dotfuse.add(memory[:: 2**31], 1).tolist() == [1, 1, 10]
    assert dotfuse.jit(lambda m: m[:: -(2**31)] + 1)(memory).tolist() == [10, 1, 1]


def test_slices_and_indices_past_2_to_the_32(memory):
    places = np.array([2**31 + 1, 2**32 + 3, 2**34 + 7, 5] * 5)
    memory[places[:4]] = 1, 2, 3, 4
    assert dotfuse.jit(lambda m: m[2**32 : 2**32 + 5] * 2)(memory).tolist() == [0, 0, 0, 4, 0]
    assert dotfuse.jit(lambda m, i: m[i])(memory, places).tolist() == [1, 2, 3, 4] * 5


FUNCTIONS = {
    "elementwise": lambda x: x[::-1] + x,
    "transpose": lambda x: np.ascontiguousarray(x.T),
    "row_sums": lambda x: x.sum(1),
    "column_sums": lambda x: x.sum(0),
    "left_factor": lambda x: x @ np.ones((70, 40), x.dtype),
    "right_factor": lambda x: np.ones((90, 5), x.dtype) @ x,
    "both_factors": lambda x: x.T @ x,
    "gather": lambda x: x[x[0, :9].astype(np.int32) % 5],
    "sort": lambda x: np.sort(x, axis=0),
    "running_sum": lambda x: np.cumsum(x, axis=0),
}


@pytest.mark.parametrize("dtype", ["f4", "i1"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_rows_that_lie_far_apart(memory, name, dtype):
    rows = far_rows(memory, dtype, 70)
    np.testing.assert_array_equal(dotfuse.jit(FUNCTIONS[name])(rows), FUNCTIONS[name](rows.copy()), strict=True)


def test_results_that_lie_far_apart(memory):
    out, a, b = far_rows(memory, "f4", 70), *(np.arange(n * 9, dtype="f4").reshape(n, 9) for n in (5, 70))
    dotfuse.matmul(a, b.T, out=out)
    dotfuse.add(out, 1, out=out)
    np.testing.assert_array_equal(out, a @ b.T + 1)


def test_plans_count_in_64_bits():
    (launch,) = planned(graph_of(add, (2**33 + 1,), (2**33 + 1,), dtype=U8), threads=2).steps
    assert 2**33 + 1 in launch.parameters
    steps = planned(graph_of(matmul, (70_000, 70_000), (70_000, 70_000)), threads=2).steps
    assert max(leaf.info.flops for leaf in leaves(steps)) == 2 * 70_000**3
