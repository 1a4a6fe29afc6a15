"""XLA on this CPU, as an independent oracle for HLO text."""

import jax
import jax.extend
import numpy as np
from jaxlib import _hlo, _jax

import dotfuse
from dotfuse.hlo.parser import parse
from dotfuse.hlo.printer import to_text
from dotfuse.hlo.shapes import flattened
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.verify import verify


def run_on_xla(text, arrays):
    cpu = jax.extend.backend.get_backend("cpu")
    computation = _hlo.XlaComputation(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())
    module = _jax.mlir.xla_computation_to_mlir_module(computation)
    with jax.enable_x64():
        executable = cpu.compile_and_load(module, cpu.devices()[:1], jax.extend.backend.get_compile_options(1, 1))
        return [np.asarray(result) for result in executable.execute([jax.device_put(x) for x in arrays])]


def assert_same(results, expected, tolerance=0.0):
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
    for got, wanted in zip(results, expected, strict=True):
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            wide = complex if got.dtype.kind == "c" else float
            np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol=tolerance, atol=tolerance)


def assert_matches_xla(text, arrays, tolerance=0.0):
    """The interpreter and the compiler agree with XLA on `text`, and printing it changes nothing."""
    graph, expected = parse(text), run_on_xla(text, arrays)
    verify(graph)
    assert_same(evaluate(graph, arrays), expected, tolerance)
    assert_same(flattened(dotfuse.compile(text, allow_excess_precision=False)(*arrays)), expected, tolerance)
    printed = to_text(graph)
    assert_same(evaluate(parse(printed), arrays), expected, tolerance)
    assert_same(run_on_xla(printed, arrays), expected, tolerance)


def lowered(function, *arrays):
    with jax.enable_x64():
        return jax.jit(function, keep_unused=True).lower(*arrays)


def assert_function_matches_xla(function, *arrays, tolerance=0.0):
    assert_matches_xla(lowered(function, *arrays).as_text(dialect="hlo"), arrays, tolerance)
