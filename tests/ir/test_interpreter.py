"""What XLA cannot check: the IR's own ops, and where the reference rounds."""

import numpy as np
import pytest
from hlo_oracle import assert_same, run_on_xla

from dotfuse.errors import DotfuseError, ShapeError
from dotfuse.hlo.parser import parse
from dotfuse.hlo.printer import to_text
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.interpreter.evaluation import RULES
from dotfuse.ir.layout import Layout
from dotfuse.ir.types import BF16, F32, S32, ArrayType
from dotfuse.ir.verify import verify


def graph_of(function, *arrays):
    parameters = [ops.parameter(dtype=array.dtype, shape=array.shape) for array in arrays]
    graph = Graph(parameters, ops.results(function(*parameters)))
    verify(graph)
    return graph


def value_of(function, *arrays):
    return evaluate(graph_of(function, *arrays), arrays)[0]


def check_and_print(function, arrays, expected):
    graph = graph_of(function, *arrays)
    text = to_text(graph)
    for results in (evaluate(graph, arrays), evaluate(parse(text), arrays), run_on_xla(text, arrays)):
        assert_same(results, [expected])


def test_every_op_has_a_rule():
    assert set(RULES) == set(ops.OPS) - {"parameter"}


def test_sums_round_once():
    ones = np.ones(600, BF16)
    assert value_of(lambda x: build.reduce_with("add", x, [0]), ones) == 600
    assert value_of(lambda x: ops.dot(x, x, contracting=([0], [0]), dtype=BF16), ones) == 600


def test_an_ordered_reduce_rounds_at_each_step_and_prints():
    ones = np.ones(600, BF16)
    add = build.combiner("add", BF16)
    graph = graph_of(lambda x: ops.reduce(x, build.scalar(0, BF16), dims=[0], combiner=add, ordered=True), ones)
    assert evaluate(graph, [ones]) == evaluate(parse(to_text(graph)), [ones]) == [256]


def test_f64_rounds_to_bf16_in_one_step():
    just_past_a_tie = np.array([257 + 2.0**-30, 257, -259 + 2.0**-30, 1e300])
    assert value_of(lambda x: ops.convert(x, dtype=BF16), just_past_a_tie).tolist() == [258, 256, -258, np.inf]


def test_signed_zeros_order_in_maximum_and_minimum():
    zeros = np.array([0.0, -0.0], F32)
    for name, negative in (("maximum", False), ("minimum", True)):
        result = value_of(lambda x, y, name=name: ops.elementwise(name, x, y), zeros, zeros[::-1])
        assert np.signbit(result).tolist() == [negative] * 2


def test_integer_powers():
    bases, exponents = np.array([2, 1, -1, -1, 0, 3], S32), np.array([-1, -5, -3, -2, 0, 21], S32)
    result = value_of(lambda x, y: ops.elementwise("power", x, y), bases, exponents)
    assert result.tolist() == [0, 1, -1, 1, 1, 3**21 % 2**32]


def test_window():
    x, layout = np.arange(12, dtype=F32).reshape(4, 3).T, Layout((3, 2), (-1, 4), 2)
    check_and_print(lambda x: ops.window(x, layout=layout), [x], x.flatten()[[[2, 6], [1, 5], [0, 4]]])


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse):
    x, turn = np.arange(22, dtype=S32).reshape(2, 11), slice(None, None, -1 if reverse else 1)
    add = build.combiner("add", S32)
    expected = np.cumsum(x[:, turn], 1, S32)[:, turn]
    check_and_print(lambda x: ops.scan(x, build.scalar(0, S32), dim=1, reverse=reverse, combiner=add), [x], expected)


def test_lookup():
    x, rows = np.arange(12, dtype=F32).reshape(4, 3), np.array([[3, 3], [1, 1], [0, 0]])
    check_and_print(lambda x, s: ops.lookup(x, s, start_dims=[0], walks=[None, 1]), [x, rows], x[[3, 1, 0], :2])


@pytest.mark.parametrize(("name", "expected"), [(None, [4, 1, 3]), ("add", [5, 1, 6]), ("multiply", [4, 1, 6])])
def test_update(name, expected):
    arrays = [np.ones(3, F32), np.array([2, 3, 9, 4], F32), np.array([True, True, False, True]), np.array([2, 2, 1, 0])]
    settings = {"count": 1, "start_dims": [0], "walks": [None], "combiner": name and build.combiner(name, F32)}
    check_and_print(lambda *nodes: ops.update(*nodes, **settings, unique=False), arrays, np.array(expected, F32))


def test_callback():
    x = np.array([3, 1, 2], F32)
    result = value_of(lambda x: ops.callback(x, function=lambda x: [np.sort(x)], types=x.types, name="sort"), x)
    assert result.tolist() == [1, 2, 3]


def test_results_are_new_arrays():
    x = np.ones(3)
    assert not np.shares_memory(value_of(lambda x: x, x), x)


def test_wrong_arguments_are_named():
    with pytest.raises(ShapeError, match=r"argument 0 of main must be f64\[3\], got f64\[4\]"):
        evaluate(graph_of(lambda x: x, np.ones(3)), [np.ones(4)])


def test_the_verifier_finds_faults():
    x = ops.parameter(dtype=F32, shape=(3,))
    mistyped = Node("negate", [x], [ArrayType(S32, (3,))], {})
    inside = ops.conditional(build.scalar(0, S32), x, branches=[Graph([x], [mistyped])])
    for graph, message in (
        (Graph([], [x]), "not among its parameters"),
        (Graph([x, x], [x]), "not distinct"),
        (Graph([x], [ops.topk(x, k=1)]), "several results"),
        (Graph([x], [inside]), r"should give f32\[3\]"),
    ):
        with pytest.raises(DotfuseError, match=message):
            verify(graph)
