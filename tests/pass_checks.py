"""Runs the passes on a graph, and holds each stage to the interpreter and to what the back end takes."""

import numpy as np

from dotfuse.ir import ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.types import COMPLEX, INEXACT, NARROW_FLOATS, S32, S64
from dotfuse.ir.verify import verify
from dotfuse.passes.legal.products import OPERAND_TYPES
from dotfuse.passes.pipeline import legalise, optimise
from dotfuse.passes.rewrite import all_nodes
from dotfuse.targets.families import AVX512_BF16

CONTROL = {"parameter", "constant", "while", "conditional", "callback", "get-tuple-element"}
MOVES = {"broadcast", "reshape", "transpose", "slice", "reverse", "window", "concatenate", "pad", "lookup"}
STORES = CONTROL | MOVES | {"select", "bitcast-convert"}
LEGAL = STORES | ops.ELEMENTWISE | {"iota", "dot", "reduce", "scan", "sort", "topk", "update"}


def graph_of(function, *arrays):
    parameters = [ops.parameter(dtype=array.dtype, shape=array.shape) for array in arrays]
    outputs = function(*parameters)
    return Graph(parameters, ops.results(outputs) if isinstance(outputs, Node) else outputs)


def ops_in(graph):
    return [node.op for node in graph.nodes if node.op not in ("parameter", "constant")]


def assert_legal(graph):
    for node in all_nodes(graph):
        assert node.op in LEGAL
        dtypes = {each.dtype for each in (node, *node.operands)}
        only_stores = node.op in STORES or node.op == "update"  # the ops of a combiner are checked as nodes
        assert only_stores or node.op in ("convert", "dot") or not dtypes & NARROW_FLOATS, node
        assert only_stores or node.op in ("real", "imag", "complex") or not dtypes & COMPLEX, node
        assert node.op in CONTROL or all(each.size for each in (node, *node.operands)), node
        assert node.op != "iota" or node.dtype in (S32, S64)
        assert node.op != "pad" or np.min(node.attrs["padding"], initial=0) >= 0
        assert node.op != "dot" or all(x.dtype in OPERAND_TYPES[node.dtype] for x in node.operands)


def assert_same(found, expected, tolerance=0):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype not in INEXACT:
        np.testing.assert_array_equal(found, expected)
        return
    found, expected = (np.atleast_1d(x).astype(complex).view(float) for x in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    if not tolerance:
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def check(function, *arrays, tolerance=0, excess=False, target=AVX512_BF16):
    """The optimised and the legal graph of `function`."""
    graph = graph_of(function, *arrays)
    optimised = optimise(graph, allow_excess_precision=excess)
    legal = legalise(optimised, target)
    expected = evaluate(graph, arrays)
    for stage in (optimised, legal):
        verify(stage)
        for found, wanted in zip(evaluate(stage, arrays), expected, strict=True):
            assert_same(found, wanted, tolerance)
    assert_legal(legal)
    return optimised, legal


def whole_numbers(rng, shape, dtype=np.float32):
    """Sums of these are exact, so results can be compared bit for bit. None is zero, whose sign a sum may lose."""
    values = rng.integers(1, 9, (2, *shape)) * rng.choice([-1, 1], (2, *shape))
    return np.asarray(values[0] + 1j * values[1] if np.dtype(dtype) in COMPLEX else values[0]).astype(dtype)
