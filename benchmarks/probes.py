"""Measurements of start-up, compile time and memory. Each expects a new process."""

import resource
import statistics
import sys
import time

import numpy as np

import dotfuse
from benchmarks.cases import parse_case
from benchmarks.data import check, reference, stored_arrays
from benchmarks.engines import jit, jitted

LAYER = "dense_gelu/f32/{rows}x256,256x512w,512w"


def _timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def first_calls(names: list[str], seed: int) -> list[float]:
    """For each case in turn, the seconds to trace, compile and run it."""
    times = []
    for case in map(parse_case, names):
        seconds, result = _timed(jit(case, stored_arrays(case, seed)).call)
        check(case, result, reference(case, seed))
        times.append(seconds)
    return times


def first_calls_by_rows(seed: int) -> tuple[float, float]:
    """The median and the longest first call of one layer, over 200 numbers of rows."""
    case = parse_case(LAYER.format(rows=400))
    layer, (x,) = jitted(case, stored_arrays(case, seed))
    whole, times = layer(x), []
    check(case, whole, reference(case, seed))
    for rows in np.random.default_rng(seed).permutation(np.arange(1, 400))[:200]:
        seconds, result = _timed(layer, x[:rows])
        np.testing.assert_allclose(result, whole[:rows], atol=1e-4)
        times.append(seconds)
    return statistics.median(times), max(times)


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def attention_peak(tokens: int, seed: int) -> tuple[int, int]:
    """The process's peak resident bytes before and after compiling and running one head of 64."""
    case = parse_case("attention/f32/" + ",".join([f"{tokens}x64"] * 3))
    call, before = jit(case, stored_arrays(case, seed)).call, _peak_bytes()
    result, after = call(), _peak_bytes()
    check(case, result, reference(case, seed))
    return before, after


def stacked_layers(instructions: int) -> str:
    """HLO text for residual layers of five instructions each."""
    lines = ["ENTRY main {", "x0 = f32[8,32] parameter(0)", "w = f32[32,32] parameter(1)", "b = f32[32] parameter(2)"]
    for i in range(instructions // 5):
        lines += [
            f"p{i} = f32[8,32] dot(x{i}, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
            f"b{i} = f32[8,32] broadcast(b), dimensions={{1}}",
            f"s{i} = f32[8,32] add(p{i}, b{i})",
            f"t{i} = f32[8,32] tanh(s{i})",
            f"x{i + 1} = f32[8,32] subtract(t{i}, x{i})",
        ]
    return "\n".join([*lines[:-1], f"ROOT {lines[-1]}", "}"])


def hlo_times(sizes: list[int], seed: int) -> list[tuple[float, float]]:
    """For each number of instructions, the seconds to parse, and to parse and compile with the kernels at hand."""
    from dotfuse.hlo.parser import parse

    dotfuse.compile(stacked_layers(20))
    rng, times = np.random.default_rng(seed), []
    # With these weights each layer damps rounding errors.
    x, w, b = rng.standard_normal((8, 32), "f4"), np.eye(32, dtype="f4") / 2, rng.standard_normal(32, "f4") / 4
    for size in sizes:
        text, expected = stacked_layers(size), x.astype("f8")
        (parsing, _), (compiling, executable) = _timed(parse, text), _timed(dotfuse.compile, text)
        for _ in range(size // 5):
            expected = np.tanh(expected @ w + b) - expected
        np.testing.assert_allclose(executable(x, w, b), expected, atol=1e-4)
        times.append((parsing, compiling))
    return times
