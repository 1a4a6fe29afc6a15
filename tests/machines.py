"""Compiles graphs for made-up machines, so that small inputs take the paths that large ones would."""

import contextlib
from unittest import mock

import numpy as np

from dotfuse import compiler
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.types import BF16, F16, F64, INEXACT
from dotfuse.plan import chains, cost, fusion, grids, loops, order, products
from dotfuse.plan.options import Options
from dotfuse.runtime.arrays import element_strides
from dotfuse.targets.host import Caches


@contextlib.contextmanager
def cramped(threads=3):
    """Tiny caches and low thresholds: blocks, chains, splits, triangles and threads from a few hundred elements."""
    settings = [
        (compiler, "host_caches", lambda: Caches(1 << 10, 16 << 10, 64 << 10)),
        (compiler, "get_num_threads", lambda: threads),
        *((module, "PARALLEL_CYCLES", 40) for module in (cost, loops, chains)),
        (grids, "MIN_RUN", 256),
        (order, "RUN", 64),
        (order, "COLUMN_RUN", 8),
        (loops, "SMALL_CYCLES", 0),
        (products, "SPLIT_RUN", 40),
        (products, "SPLIT_RESULTS", 200),
        (fusion, "SYMMETRIC_FROM", 15),
    ]
    with contextlib.ExitStack() as stack:
        for module, name, value in settings:
            stack.enter_context(mock.patch.object(module, name, value))
        yield


def compiled(graph, arrays, **options):
    return compiler.compile_graph(graph, Options(argument_strides=tuple(map(element_strides, arrays)), **options))


def check(graph, arrays, **options):
    """Compare with the interpreter, and give the program."""
    routine = compiled(graph, arrays, **options).routine
    for got, want in zip(routine.call(*arrays), evaluate(graph, arrays), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype in INEXACT:
            tolerance = {F64: 1e-12, BF16: 2e-2, F16: 2e-3}.get(want.dtype, 2e-5)
            got, want = got.astype("c16"), want.astype("c16")
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=1))
        else:
            np.testing.assert_array_equal(got, want)
    return routine.program


def random_array(rng, shape, dtype):
    """Distinct values in a random layout: any order of dims, with gaps, reversed or repeated."""
    dtype, rank = np.dtype(dtype), len(shape)
    order = rng.permutation(rank) if rng.random() < 0.4 else np.arange(rank)
    steps = [rng.choice([1, 2, -1, 11], p=[0.85, 0.06, 0.06, 0.03]) for _ in shape]
    full = [shape[dim] * abs(steps[dim]) for dim in order]
    if dtype.kind in "iu":
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, full, dtype, endpoint=True)
    else:
        values = rng.standard_normal(full) + (1j * rng.standard_normal(full) if dtype.kind == "c" else 0)
    array = np.asarray(values).astype(dtype).transpose(np.argsort(order))
    array = array[(*(slice(None, None, step) for step in steps), ...)]
    return np.broadcast_to(array[:1], shape) if rank and rng.random() < 0.04 else array
