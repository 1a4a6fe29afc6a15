import numpy as np
import pytest
from machines import check, compiled, cramped, cramped_machine, planned_for, random_array, with_costs

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import BF16, F32, S8, S32
from dotfuse.program.steps import leaves
from dotfuse.targets.host import host_target


def product_graph(a, b, kind, dtype=F32):
    """Of `a` and the transpose of `b`, which is an argument, a constant, or `a` itself."""
    x, y = (ops.parameter(dtype=array.dtype, shape=array.shape) for array in (a, b))
    other = {"argument": y, "constant": ops.constant(value=b), "itself": x}[kind]
    summed = list(range(1, a.ndim))
    return Graph([x, y], [ops.dot(x, other, contracting=(summed, summed), dtype=dtype)])


@pytest.mark.parametrize(("kind", "rows"), [("constant", 16), ("itself", 96)])
def test_a_long_product_keeps_its_small_terms(kind, rows):
    # Added one by one, every term after the first is lost.
    row = np.ones(2**19, np.float32)
    row[0] = 2**12
    a = np.lib.stride_tricks.sliding_window_view(np.concatenate([np.zeros(rows - 1, np.float32), row]), row.size)
    a = a.copy() if kind == "constant" else a  # only a dense constant is packed ahead
    (result,) = compiled(product_graph(a, a, kind), [a, a]).routine.call(a, a)
    assert result[-1, -1] >= 2**24 + 0.8 * row.size


@pytest.mark.parametrize("kind", ["argument", "constant", "itself"])
@pytest.mark.parametrize(("dtype", "total"), [(F32, F32), (BF16, BF16), (S8, S32)], ids=str)
@pytest.mark.parametrize("summed", [(523,), (2, 301)], ids=str)
def test_every_kind_of_product_can_be_cut_into_parts(kind, dtype, total, summed):
    rng = np.random.default_rng(len(summed))
    wide = [(rows, *summed[:-1], summed[-1] + 3) for rows in (45, 50)]
    a, b = (np.array(random_array(rng, shape, dtype), order="C")[..., 3:] for shape in wide)
    with planned_for(cramped_machine(with_costs(host_target(), sums={"longest_run": 64}))):
        launches = list(leaves(check(product_graph(a, b, kind, total), [a, b]).steps))
    problems = [launch.info.problem for launch in launches if launch.info.kind == "contraction"]
    depths = [int(problem.split("x")[-2]) for problem in problems]
    assert depths and max(depths) < 128


def test_sums_that_share_one_reduce_are_as_accurate_as_one_alone():
    def both(total, largest, x, y):
        return [ops.elementwise("add", total, x), ops.elementwise("maximum", y, largest)]

    array = np.broadcast_to(np.float32(1), (20_000_000,))
    x, combiner = ops.parameter(dtype=F32, shape=array.shape), build.scalar_graph([F32] * 4, both)
    node = ops.reduce(x, x, build.scalar(8, F32), build.scalar(3, F32), dims=[0], combiner=combiner)
    assert compiled(Graph([x], ops.results(node)), [array]).routine.call(array) == (20_000_008, 3)


@pytest.mark.parametrize("shape", [(5, 203, 4), (3, 2, 130, 3), (7, 64, 1)])
def test_narrow_columns_are_summed_in_interleaved_parts(shape):
    array = np.random.default_rng(shape).integers(-9, 9, shape).astype(S32)
    x = ops.parameter(dtype=S32, shape=shape)
    with cramped():
        check(Graph([x], [build.reduce_with("add", x, [len(shape) - 2])]), [array])


def test_wide_columns_are_summed_with_prefetches():
    array = np.random.default_rng(0).integers(-9, 9, (12, 1103)).astype(S32)
    x = ops.parameter(dtype=S32, shape=array.shape)
    with cramped():
        program = check(Graph([x], [build.reduce_with("add", x, [0])]), [array])
    assert any(launch.spec.schedule.prefetched for launch in leaves(program.steps))
