import contextlib
import itertools

import numpy as np
import pytest
from machines import check, compiled, cramped, random_array

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import BF16, C64, F16, F32, F64, S8, S16, S32, S64, U8
from dotfuse.program.steps import leaves
from dotfuse.targets.host import available_targets

TARGETS = [target.name for target in available_targets()]
TYPES = [
    (F32, F32, F32), (F64, F64, F64), (BF16, BF16, F32), (F16, F16, F32), (F32, BF16, F32), (C64, C64, C64),
    (U8, S8, S32), (S8, S8, S32), (S8, U8, S32), (U8, U8, S32), (S16, S16, S32), (S64, S64, S64),
]  # fmt: skip


def product(a, b, dtype, *, constant=False):
    lhs = ops.parameter(dtype=a.dtype, shape=a.shape)
    rhs = ops.constant(value=b) if constant else ops.parameter(dtype=b.dtype, shape=b.shape)
    graph = Graph([lhs] if constant else [lhs, rhs], [ops.dot(lhs, rhs, contracting=([1], [0]), dtype=dtype)])
    return graph, [a] if constant else [a, b]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("types", TYPES, ids=str)
def test_each_type_in_each_order(target, types, monkeypatch):
    monkeypatch.setenv("DOTFUSE_MAX_ISA", target)
    rng = np.random.default_rng([TARGETS.index(target), TYPES.index(types)])
    for orders in itertools.product("CF", repeat=2):
        m, k, n = rng.choice([1, 5, 19, 50]), rng.choice([7, 67, 259]), rng.choice([13, 70, 131])
        a, b = (
            np.array(random_array(rng, shape, dtype), order=order)
            for shape, dtype, order in zip([(m, k), (k, n)], types, orders, strict=False)
        )
        with cramped() if rng.random() < 0.6 else contextlib.nullcontext():
            check(*product(a, b, types[2], constant=rng.random() < 0.3))


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
@pytest.mark.parametrize(("batch", "n", "k"), [(1, 131, 70), (3, 96, 300), (1, 257, 65)])
@pytest.mark.parametrize("summed", [1, 2])
def test_a_product_with_its_own_transpose_is_one_triangle(dtype, batch, n, k, summed):
    array = np.random.default_rng(n).standard_normal((batch, k, n) if summed == 1 else (batch, n, k)).astype(dtype)
    x = ops.parameter(dtype=dtype, shape=array.shape)
    graph = Graph([x], [ops.dot(x, x, contracting=([summed], [summed]), batch=([0], [0]), dtype=dtype)])
    with cramped() if batch == 1 else contextlib.nullcontext():
        assert [step.info.kind for step in leaves(check(graph, [array]).steps)][-2:] == ["contraction", "mirror"]
        (result,) = compiled(graph, [array]).routine.call(array)
    assert (result == result.swapaxes(1, 2)).all()


def test_a_weight_is_packed_once_for_every_number_of_rows():
    weight = np.random.default_rng(0).standard_normal((96, 200), np.float32)
    programs = [check(*product(np.ones((m, 96), np.float32), weight, F32, constant=True)) for m in (7, 64, 500)]
    assert all(program.constants[0] is programs[0].constants[0] for program in programs)
    assert programs[0].constants[0] is not weight


def test_the_epilogue_runs_once_where_the_sum_is_in_blocks():
    rng = np.random.default_rng(1)
    arrays = [rng.standard_normal(shape, np.float32) for shape in [(40, 700), (700, 90), (40, 90)]]
    x, w, y = parameters = [ops.parameter(dtype=F32, shape=array.shape) for array in arrays]
    total = ops.elementwise("add", ops.dot(x, w, contracting=([1], [0]), dtype=F32), y)
    with cramped():
        program = check(Graph(parameters, [ops.elementwise("multiply", total, build.full_like(total, 2))]), arrays)
    (launch,) = program.steps
    assert launch.spec.task.depth is not None


@pytest.mark.parametrize("dtypes", [(U8, S8, S32), (BF16, BF16, F32)], ids=str)
@pytest.mark.parametrize("side", [0, 1])
def test_a_factor_that_is_the_same_all_along_the_sum(dtypes, side):
    rng = np.random.default_rng(side)
    arrays = [
        np.array(random_array(rng, shape, dtype)) for shape, dtype in zip([(31, 21), (21, 40)], dtypes, strict=False)
    ]
    arrays[side] = np.broadcast_to(arrays[side][:1] if side else arrays[side][:, :1], arrays[side].shape)
    check(*product(*arrays, dtypes[2]))


def test_far_rows_that_share_cache_sets_are_read_for_several_panels_at_a_time():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((70, 512), np.float32)[:, :300], rng.standard_normal((300, 200), np.float32)
    with cramped(threads=1):
        (step,) = leaves(check(*product(a, b, F32, constant=True)).steps)
    assert "x300" not in step.info.plan


@pytest.mark.parametrize("depth", [2, 3])
def test_short_columns_that_lie_apart(depth):
    rng = np.random.default_rng(depth)
    for rows in (4, 50):
        check(*product(rng.standard_normal((rows, depth)), rng.standard_normal((45, depth)).T, F64))


@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("is_exact", [False, True])
def test_weights_that_fit_bf16_are_packed_in_half_the_memory(rows, is_exact):
    weight = np.random.default_rng(0).standard_normal((300, 128)).astype(BF16).astype(F32)
    weight[:3, 0] = 2.0**-130, -0.0, 2.0**127
    weight[-1, -1] += np.float32(0 if is_exact else 2**-20)
    x = ops.parameter(dtype=F32, shape=(rows, 300))
    graph = Graph([x], [ops.dot(x, ops.constant(value=weight), contracting=([1], [0]), dtype=F32)])
    picks = np.eye(300, dtype=F32)[[0, *range(301 - rows, 300)]]
    routine = compiled(graph, [picks]).routine
    np.testing.assert_array_equal(routine.call(picks)[0], weight[picks.argmax(1)])
    assert (routine.program.constants[0].nbytes < 0.7 * weight.nbytes) == is_exact
