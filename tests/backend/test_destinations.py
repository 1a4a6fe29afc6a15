import numpy as np
import pytest
from machines import compiled, cramped

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import F32, S32, U8
from dotfuse.schedule.loops.kernel import Stores


def write_streaming(out, function, array):
    parameters = [ops.parameter(dtype=a.dtype, shape=a.shape) for a in (out, array)]
    with cramped():
        routine = compiled(Graph(parameters, [function(parameters[1])]), [out, array], destinations=(0,)).routine
    assert routine.program.steps[-1].spec.schedule.stores is Stores.STREAMED
    routine.call(out, array)


@pytest.mark.parametrize("offset", [0, 1, 2])
def test_complex_results_that_straddle_cache_lines(offset):
    array = np.arange(40_002, dtype=np.float32).view(np.complex64)
    memory = np.zeros(40_006, np.float32)
    write_streaming(memory[offset:][:40_002].view(np.complex64), lambda x: ops.reverse(x, dims=[0]), array)
    np.testing.assert_array_equal(memory, np.pad(array[::-1].copy().view(np.float32), (offset, 4 - offset)))


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_floats_that_are_written_into_bytes_at_any_address(offset):
    array, memory = np.arange(20_001, dtype=np.float32), np.zeros(80_012, np.uint8)
    out = memory[offset:][:80_004].reshape(-1, 4)
    write_streaming(out, lambda x: ops.bitcast_convert(ops.elementwise("negate", x), dtype=U8), array)
    np.testing.assert_array_equal(memory, np.pad((-array).view(np.uint8), (offset, 8 - offset)))


@pytest.mark.parametrize("columns", [40, 1000])
def test_a_scatter_in_place_reads_the_old_row_for_each_of_its_updates(columns):
    x = ops.parameter(dtype=F32, shape=(4, columns))
    rows = build.broadcast_to(build.slice_dim(x, 0, 0, 1), (3, columns))
    dims = {"window_dims": [1], "inserted_dims": [0], "index_map": [0], "index_vector_dim": 1}
    result = ops.scatter(x, build.full(0, S32, (3, 1)), rows, **dims, combiner=build.combiner("add", F32))
    array = np.arange(4 * columns, dtype=np.float32).reshape(4, columns)
    want = array * [[4], [1], [1], [1]]
    compiled(Graph([x], [result]), [array], destinations=(0,)).routine.call(array)
    np.testing.assert_array_equal(array, want)
