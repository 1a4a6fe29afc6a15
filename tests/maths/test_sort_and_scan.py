"""The sort and scan kernels on their own, so that every target and layout can be forced."""

import numpy as np
import pytest
from vector_code import TARGETS, assert_identical, random_bits

from dotfuse.ir import ops
from dotfuse.ir.build import combiner, scalar, scalar_graph
from dotfuse.ir.layout import dense_strides
from dotfuse.ir.types import C128, F32, F64, PRED, S8, S32, S64, U16, U32, U64, ArrayType
from dotfuse.nests.terms import formula_of
from dotfuse.program.steps import Address, PlacedArray, Program, ProgramArray, Space
from dotfuse.runtime.arrays import element_strides
from dotfuse.runtime.routine import Routine
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.special.scan import plan_scan
from dotfuse.schedule.special.sort import key_of, plan_sort
from dotfuse.targets.host import Caches

each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
LENGTHS = [1, 2, 15, 16, 17, 33, 100, 1000]


def run(op, *arrays, target=TARGETS[-1], **attributes):
    node = op(*(ops.parameter(dtype=x.dtype, shape=x.shape) for x in arrays), **attributes)
    arguments = tuple(ProgramArray(ArrayType(x.dtype, x.shape), element_strides(x)) for x in arrays)
    results = tuple(ProgramArray(found, dense_strides(found.shape)) for found in node.types)
    inputs, outputs = (
        [PlacedArray(Address(space, i, 0), *array) for i, array in enumerate(group)]
        for space, group in ((Space.ARGUMENT, arguments), (Space.RESULT, results))
    )
    launch = (plan_scan if node.op == "scan" else plan_sort)(
        node, inputs, outputs, ScheduleContext(target, Caches(), 2)
    )
    return Routine(Program(arguments, frozenset(), results, (), 0, (launch,)), target).call(*arrays)


def compare(direction, x, y, total_order=False):
    return ops.compare(x, y, direction=direction, total_order=total_order)


def comparator(function, *dtypes):
    return scalar_graph([dtype for dtype in dtypes for _ in range(2)], lambda *arguments: [function(*arguments)])


def nan_last(x, y, *others):
    return ops.elementwise("or", compare("LT", x, y), ops.elementwise("and", compare("NE", y, y), compare("EQ", x, x)))


def with_ties(dtype, shape):
    pool = np.array([False, True]) if dtype == PRED else random_bits(dtype, 40)
    if dtype.kind == "f":
        pool = np.append(pool, np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype))
    return np.random.default_rng(shape).choice(pool, shape)


def positions(shape):
    return np.broadcast_to(np.arange(shape[-1], dtype=S32), shape)


def check_sort(order_by, x, expected, target=TARGETS[-1]):
    values, found = run(ops.sort, x, positions(x.shape), dim=x.ndim - 1, comparator=order_by, target=target)
    np.testing.assert_array_equal(found, expected)
    assert_identical(values.ravel(), np.take_along_axis(x, expected, -1).ravel())


@each_target
@pytest.mark.parametrize("dtype", [F32, F64])
def test_floats_sort_as_in_numpy(dtype, target):
    order_by = comparator(nan_last, dtype, S32)
    assert key_of(formula_of(order_by))
    for length in LENGTHS:
        x = with_ties(dtype, (3, length))
        check_sort(order_by, x, np.argsort(x, stable=True), target)


@pytest.mark.parametrize("dtype", [PRED, S8, U16, S32, U32, S64, U64])
def test_integers_sort_downwards_and_stably(dtype):
    x = with_ties(dtype, (40, 150))
    check_sort(comparator(lambda x, y, *_: compare("GT", x, y), dtype, S32), x, np.argsort(~x, stable=True))


def test_a_key_may_be_computed():
    x = np.random.default_rng(0).integers(-50, 50, (2, 300), dtype=S32)
    by_size = comparator(lambda x, y, *_: compare("LT", ops.elementwise("abs", y), ops.elementwise("abs", x)), S32, S32)
    assert key_of(formula_of(by_size)).descending
    check_sort(by_size, x, np.argsort(-abs(x), stable=True))
    lopsided = comparator(lambda x, y: compare("LT", ops.elementwise("abs", x), y), S32)
    assert key_of(formula_of(lopsided)) is None


@pytest.mark.parametrize("length", LENGTHS)
def test_two_keys_and_a_payload(length):
    def in_turn(x, y, p, q, *payload):
        return ops.select(compare("EQ", x, y), compare("LT", p, q), compare("LT", x, y))

    first, second = with_ties(PRED, (5, length)), with_ties(S8, (length, 5)).T
    payload = np.arange(5 * length).reshape(5, length) * (1 + 2j)
    found = run(ops.sort, first, second, payload, dim=1, comparator=comparator(in_turn, PRED, S8, C128))
    for sorted_array, array in zip(found, (first, second, payload), strict=True):
        np.testing.assert_array_equal(sorted_array, np.take_along_axis(array, np.lexsort((second, first)), 1))


@pytest.mark.parametrize("dim", range(3))
def test_sort_along_any_dim_of_any_view(dim):
    x = with_ties(S32, (21, 38, 9))[::-1, ::2].transpose(1, 0, 2)
    (found,) = run(ops.sort, x, dim=dim, comparator=comparator(lambda x, y: compare("LT", x, y), S32))
    np.testing.assert_array_equal(found, np.sort(x, dim))


@pytest.mark.parametrize("order", [lambda x, y: scalar(True, PRED), lambda x, y: compare("NE", x, y)])
def test_an_inconsistent_comparator_still_permutes(order):
    x = with_ties(S32, (4, 333))
    (found,) = run(ops.sort, x, dim=1, comparator=comparator(order, S32))
    np.testing.assert_array_equal(np.sort(found), np.sort(x))


@each_target
@pytest.mark.parametrize(("dtype", "largest"), [(F32, True), (F64, False), (S8, True)])
def test_top_k(dtype, largest, target):
    for length, k in [(1, 1), (8, 2), (17, 1), (32, 8), (100, 100), (1000, 5), (1003, 50), (4096, 9)]:
        x = with_ties(dtype, (4, length))
        x[0], x[1] = np.sort(x[0]), np.sort(x[1])[::-1]
        x[2] = np.random.default_rng(k).normal(0, 30, length)
        keys = x.view(f"i{dtype.itemsize}")
        keys = np.where(keys < 0, keys ^ np.iinfo(keys.dtype).max, keys) if dtype.kind == "f" else keys
        expected = np.argsort(~keys if largest else keys, stable=True)[:, :k]
        values, found = run(ops.topk, x, k=k, largest=largest, target=target)
        np.testing.assert_array_equal(found, expected)
        assert_identical(values.ravel(), np.take_along_axis(x, expected, 1).ravel())


@each_target
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("running", [F32, F64], ids=["ordered", "wide"])
def test_running_sums_match_a_plain_loop(running, reverse, target):
    for shape, dim in [((1000,), 0), ((13, 501), 1), ((50, 3), 0), ((3, 40, 2100), 1), ((300, 130), 0), ((1, 1), 0)]:
        x = np.random.default_rng(shape).normal(size=shape).astype(F32)
        attributes = {"dim": dim, "reverse": reverse, "combiner": combiner("add", F32)}
        (found,) = run(ops.scan, x, np.zeros((), F32), target=target, ordered=running == F32, **attributes)
        turned = (dim,) if reverse else ()
        np.testing.assert_array_equal(found, np.flip(np.flip(x, turned).cumsum(dim, running), turned).astype(F32))


@pytest.mark.parametrize("order", "CF")
def test_a_scan_of_two_arrays_with_initial_values(order):
    def keep_largest(best, at, x, place):
        wins = compare("GT", x, best)
        return [ops.select(wins, x, best), ops.select(wins, place, at)]

    x = np.random.default_rng(0).normal(size=(30, 21)).astype(F64, order=order)
    graph = scalar_graph([F64, S32] * 2, keep_largest)
    initials = np.array(0.5), np.array(-1, S32)
    best, at = run(ops.scan, x, positions((21, 30)).T, *initials, dim=0, reverse=False, combiner=graph)
    np.testing.assert_array_equal(best, np.maximum(np.maximum.accumulate(x), 0.5))
    np.testing.assert_array_equal(at, np.where(best > 0.5, [x[: i + 1].argmax(0) for i in range(30)], -1))
