import numpy as np
import pytest
from pass_checks import assert_legal, graph_of

from dotfuse.ir import build, ops
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.types import BF16, F8E4M3FN, F32
from dotfuse.passes.pipeline import optimise

BIG = np.full((1, 1), 256, BF16)  # 257 is not a bf16


def run(function, x=BIG, *, excess=True):
    optimised = optimise(graph_of(function, x), allow_excess_precision=excess)
    assert_legal(optimised)
    return [result.item() for result in evaluate(optimised, [x])]


def plus_one(x):
    return x + 1


def minus(x, y):
    return ops.elementwise("subtract", x, build.reshape(y, x.shape))


@pytest.mark.parametrize(("excess", "expected"), [(True, 1), (False, 0)])
def test_intermediates_round_only_without_excess_precision(excess, expected):
    assert run(lambda x: minus(build.reshape(plus_one(x), ()), x), excess=excess) == [expected]


def test_an_output_is_rounded_for_all_its_users():
    assert run(lambda x: [minus(plus_one(x), x), build.reshape(plus_one(x), ())]) == [0, 256]


def test_an_operand_of_a_dot_is_rounded_for_all_its_users():
    def both(x):
        return [minus(plus_one(x), x), ops.dot(plus_one(x), x, contracting=((1,), (0,)), dtype=F32)]

    assert run(both) == [0, 256 * 256]


def test_every_convert_rounds():
    assert run(lambda x: build.cast(build.cast(x, BF16), F32), np.array(257, F32)) == [256]
    assert run(lambda x: minus(build.cast(build.cast(plus_one(x), F32), BF16), x)) == [0]


def test_eight_bit_floats_always_round():
    assert run(lambda x: minus(plus_one(x), x), np.array(16, F8E4M3FN)) == [0]


@pytest.mark.parametrize("excess", [True, False])
def test_any_combiner_accumulates_in_f32(excess):
    combiner = build.scalar_graph([BF16] * 2, lambda a, b: [a + abs(b)])

    def total(x):
        return ops.reduce(x, build.scalar(0, BF16), dims=[0], combiner=combiner, ordered=True)

    assert run(total, np.ones(600, BF16), excess=excess) == [600]
