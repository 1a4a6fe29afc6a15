"""Graphs of the sizes that users run, and their plans for a machine that need not be this one."""

import numpy as np

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import F32
from dotfuse.passes.pipeline import legalise, optimise
from dotfuse.plan.pipeline import plan_program
from dotfuse.program.options import Options
from dotfuse.targets.families import AVX512_BF16
from dotfuse.targets.host import Caches, Machine


def graph_of(function, *shapes, dtype=F32):
    parameters = [ops.parameter(dtype=dtype, shape=shape) for shape in shapes]
    return Graph(parameters, [function(*parameters)])


def planned(graph, threads, target=AVX512_BF16):
    def unpacked(setup):
        return tuple(np.empty(result.type.shape, result.type.dtype) for result in setup.results)

    core = legalise(optimise(graph, allow_excess_precision=True), target)
    return plan_program(core, Options(), Machine(target, Caches(48 << 10, 1 << 20, 32 << 20), threads), unpacked)


def matmul(a, b, summed=-2):
    batch = list(range(b.rank - 2))
    return ops.dot(a, b, contracting=([a.rank - 1], [b.rank + summed]), batch=(batch, batch), dtype=a.dtype)


def add(a, b):
    return ops.elementwise("add", a, build.broadcast_to(b, a.shape))


def total(*dims):
    return lambda x: build.reduce_with("add", x, dims)


def softmax(x):
    def over_rows(name, x):
        return ops.broadcast(build.reduce_with(name, x, [x.rank - 1]), shape=x.shape, dims=range(x.rank - 1))

    weights = ops.elementwise("exponential", ops.elementwise("subtract", x, over_rows("maximum", x)))
    return ops.elementwise("divide", weights, over_rows("add", weights))


def attention(q, k, v):
    return matmul(softmax(matmul(q, k, summed=-1)), v)


def mlp(x, first, second):
    return matmul(ops.elementwise("tanh", matmul(x, first)), second)


def gram(x):
    return matmul(x, x, summed=-1)


def add_transposed(a, b):
    return add(a, ops.transpose(b, permutation=[1, 0]))
