import mmap

import numpy as np
import pytest
from large_graphs import graph_of
from machines import check

from dotfuse.ir import ops
from dotfuse.ir.types import S8


@pytest.mark.parametrize("columns", [70, 7001])
def test_lanes_of_one_masked_vector_that_lie_2_to_the_31_apart(columns):
    memory = mmap.mmap(-1, 2**32 + columns, flags=mmap.MAP_PRIVATE)  # pages exist only once they are written to
    array = np.ndarray((columns, 3), np.int8, memory, 0, (1, 2**31))
    array[...] = np.random.default_rng(0).integers(1, 100, array.shape)
    check(graph_of(lambda x: ops.elementwise("negate", x), array.shape, dtype=S8), [array])
