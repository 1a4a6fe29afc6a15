import itertools

import numpy as np
import pytest
from vector_code import TARGETS

import dotfuse
from dotfuse.errors import DTypeError, ShapeError
from dotfuse.ir.types import BF16, F32, ArrayType
from dotfuse.primitives import sparse
from dotfuse.program.steps import ProgramArray
from dotfuse.runtime.arrays import element_strides
from dotfuse.runtime.routine import Routine
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.special.sparse import Sparse, SparseSchedule, plan_sparse
from dotfuse.targets.host import Caches


def matrix(shape, density=1.0, dtype=F32, order="C", seed=0):
    rng = np.random.default_rng([seed, *shape])
    return (rng.normal(size=shape) * (rng.random(shape) < density)).astype(dtype, order=order)


def assert_product(found, a, b):
    a, b = a.astype(float), b.astype(float)
    assert found.dtype == F32
    assert found.flags.c_contiguous
    assert (abs(found - a @ b) <= 2e-6 * (abs(a) @ abs(b))).all()


def run_kernels(a, b, side, target, caches, force=None):
    operands = tuple(ProgramArray(ArrayType(x.dtype, x.shape), element_strides(x)) for x in (a, b))
    return Routine(plan_sparse(Sparse(operands, side), ScheduleContext(target, caches, 2, force=force)), target).call(
        a, b
    )


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("orders", "dtypes"), [("CC", (F32, BF16)), ("FF", (F32, F32)), ("CF", (BF16, F32))])
def test_kernels_with_edges_and_split_depth(orders, dtypes, side, target):
    for (m, k, n), density in itertools.product([(131, 77, 150), (65, 300, 129), (128, 64, 128)], [0, 0.1, 1]):
        a = matrix((m, k), 1 if side else density, dtypes[0], orders[0])
        b = matrix((k, n), density if side else 1, dtypes[1], orders[1], seed=1)
        product, flags = run_kernels(a, b, side, target, Caches(l2=32 << 10))
        assert_product(product, a, b)
        assert not flags.any()


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("sizes", [(70, 33, 144), (1, 40, 3), (3, 1, 16), (40, 9, 1)])
def test_kernels_with_streamed_results_and_odd_views(sizes, side):
    m, k, n = sizes
    a, b = matrix((m, k + 5), 0.5)[::-1, 2:-3], np.broadcast_to(matrix((1, n), 0.8), (k, n))
    assert_product(run_kernels(a, b, side, TARGETS[-1], Caches(l3=0))[0], a, b)


@pytest.mark.parametrize("schedule", [SparseSchedule(16, 16, 3, False), SparseSchedule(64, 48, 1, True)], ids=str)
def test_a_forced_schedule_gives_the_same_values(schedule):
    a, b = matrix((200, 40), 0.2), matrix((40, 80))
    assert_product(run_kernels(a, b, 0, TARGETS[-1], Caches(), lambda best: schedule)[0], a, b)


@pytest.fixture
def sparse_runs(monkeypatch):
    """The side that was taken as sparse, in each run of the sparse kernels."""
    sides, routine = [], sparse._routine
    monkeypatch.setattr(
        sparse, "_routine", lambda problem, *rest: sides.append(problem.side) or routine(problem, *rest)
    )
    return sides


@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(("densities", "expected"), [((0.01, 1), [0]), ((0.5, 0.01), [1]), ((1, 1), [])])
def test_the_data_decides(densities, expected, transpose_a, transpose_b, sparse_runs):
    a, b = matrix((600, 530), densities[0]), matrix((530, 640), densities[1])
    passed = [x.T.copy() if flag else x for x, flag in ((a, transpose_a), (b, transpose_b))]
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b, "a_is_sparse": True, "b_is_sparse": True}
    assert_product(dotfuse.sparse_matmul(*passed, **flags), a, b)
    assert sparse_runs == expected


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("place", [(0, 0), (529, 639), (300, 77)])
@pytest.mark.parametrize("in_sparse", [False, True])
@np.errstate(invalid="ignore")
def test_zeros_do_not_hide_infinities_or_nans(in_sparse, place, value, sparse_runs):
    a, b = matrix((600, 530), 0.01), matrix((530, 640), 0.9)
    (a.T if in_sparse else b)[place[0], place[1] % (600 if in_sparse else 640)] = value
    found = dotfuse.sparse_matmul(a, b, a_is_sparse=True)
    np.testing.assert_allclose(found, a.astype(float) @ b, atol=1e-4)
    assert sparse_runs == [0]


def test_other_operands_take_the_dense_path(sparse_runs):
    a, b = matrix((9, 14), 0.2, BF16), matrix((7, 5))
    assert_product(dotfuse.sparse_matmul(a[:, ::2], dotfuse.constant(b), a_is_sparse=True), a[:, ::2], b)
    assert_product(dotfuse.jit(lambda a, b: dotfuse.sparse_matmul(a, b, a_is_sparse=True))(a[:, :7], b), a[:, :7], b)
    assert_product(dotfuse.sparse_matmul(a[:, :0], b[:0], b_is_sparse=True), a[:, :0], b[:0])
    assert not sparse_runs


def test_bad_operands_are_named():
    a = matrix((300, 400), 0.01)
    with pytest.raises(ShapeError, match=r"\(300, 400\) and \(300, 400\)"):
        dotfuse.sparse_matmul(a, a, a_is_sparse=True)
    with pytest.raises(ShapeError, match=r"b has the shape \(400,\)"):
        dotfuse.sparse_matmul(a, a[0])
    with pytest.raises(DTypeError, match="a is float64"):
        dotfuse.sparse_matmul(a.astype(float), a.T)
    with pytest.raises(DTypeError, match="NoneType"):
        dotfuse.sparse_matmul(a, None)
