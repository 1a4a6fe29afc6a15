"""Compiles graphs for made-up machines, so that small inputs take the paths that large ones would."""

import contextlib
from dataclasses import replace

import numpy as np

from dotfuse import compiler
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.types import BF16, F16, F64, INEXACT
from dotfuse.nests.verifier import verify
from dotfuse.program.options import Options
from dotfuse.runtime.arrays import element_strides
from dotfuse.targets.host import Caches, Machine, host_target

_CRAMPED = {
    "threads": {"hand_over": 40},
    "core": {"built_in": 0},
    "chains": {"run": 256, "hand_overs": 2500},
    "sums": {"run": 64, "column_run": 8, "product_run": 40, "product_results": 200},
    "fusion": {"triangle_side": 15},
}
_machines = []


def with_costs(target, **groups):
    changed = {name: getattr(target.costs, name)._replace(**numbers) for name, numbers in groups.items()}
    return replace(target, costs=target.costs._replace(**changed))


def cramped_machine(target, threads=3):
    """Tiny caches and low thresholds: blocks, chains, splits, triangles and threads from a few hundred elements."""
    return Machine(with_costs(target, **_CRAMPED), Caches(1 << 10, 16 << 10, 64 << 10), threads)


@contextlib.contextmanager
def planned_for(machine):
    """Within it, `compiled` and `check` use this machine."""
    _machines.append(machine)
    try:
        yield
    finally:
        _machines.pop()


def cramped(threads=3):
    return planned_for(cramped_machine(host_target(), threads))


def compiled(graph, arrays, **options):
    """The nests are verified after each stage."""
    strides = tuple(map(element_strides, arrays))
    settings = Options(argument_strides=strides, observe=lambda stage, items: verify(items), **options)
    return compiler.compile_graph(graph, settings, *_machines[-1:])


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
