"""Plans are kept on disk, without their weights."""

import numpy as np
import pytest

from dotfuse import compiler
from dotfuse.arrays.products import matmul
from dotfuse.ir import ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.sizes import Symbols
from dotfuse.ir.types import F32
from dotfuse.program.options import Options
from dotfuse.runtime.routine import checked_call


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """An entry for each graph that is optimised. The cache starts empty."""
    monkeypatch.setenv("DOTFUSE_CACHE_DIR", str(tmp_path))
    made, optimise = [], compiler.optimise
    monkeypatch.setattr(compiler, "optimise", lambda *given, **how: made.append(None) or optimise(*given, **how))
    return made


def weights(seed):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(40, 40)).astype(F32) / 9, rng.normal(size=40).astype(F32)) for _ in range(8)]


def network(rows, layers):
    """Its weights are packed, and both they and its biases are scaled ahead of time."""
    x = given = ops.parameter(dtype=F32, shape=(rows, 40))
    for weight, bias in layers:
        x = ops.elementwise("tanh", matmul(x, ops.constant(value=weight) * 2, F32) + ops.constant(value=bias) * 3)
    return Graph([given], [x])


def check(call, rows, layers):
    x = expected = np.random.default_rng(rows).normal(size=(rows, 40)).astype(F32)
    for weight, bias in layers:
        expected = np.tanh(expected.astype(float) @ (weight * 2) + bias * 3)
    np.testing.assert_allclose(call(x)[0], expected, atol=1e-4)


def test_a_plan_is_found_again_only_for_the_same_weights(passes, tmp_path):
    for seed, count in ((0, 1), (0, 1), (1, 2), (0, 2)):
        layers = weights(seed)
        check(compiler.compile_graph(network(9, layers)).routine.call, 9, layers)
        assert len(passes) == count
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    for weight, bias in weights(0):
        assert not any(part[:2].tobytes() in stored for part in (weight[0], weight[0] * 2, bias, bias * 3))


def test_a_template_is_found_again_within_its_range(passes):
    for first, count in ((9, 1), (30, 1), (5000, 2), (4000, 2), (3, 2)):
        symbols, layers = Symbols([first]), weights(0)
        template = compiler.compile_template(network(symbols.symbol(0), layers), Options(), symbols)
        for rows in (first, first + 13):
            check(checked_call(template.typed(template.instance([rows]))), rows, layers)
        assert len(passes) == count


def test_a_damaged_plan_is_made_again(passes, tmp_path):
    layers = weights(0)
    compiler.compile_graph(network(9, layers))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    check(compiler.compile_graph(network(9, layers)).routine.call, 9, layers)
    assert len(passes) == 2


def test_a_template_is_not_found_for_a_stride_of_the_other_sign(passes):
    for count, stride in enumerate((50, -50), 1):
        symbols = Symbols([stride])
        options = Options(argument_strides=((symbols.symbol(0), 1),))
        compiler.compile_template(network(9, weights(0)), options, symbols)
        assert len(passes) == count
