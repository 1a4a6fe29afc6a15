"""The figures that the documentation quotes, each beside what it is compared with."""

import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import probes
from benchmarks.cases import parse_case
from benchmarks.engines import ENGINES
from benchmarks.report import duration
from benchmarks.session import Session
from benchmarks.workers import JobError, Worker, child_environment


class Figure(NamedTuple):
    what: str
    value: float
    against: str = ""
    other: float | None = None
    unit: str = "seconds"

    def __str__(self):
        show = duration if self.unit == "seconds" else lambda size: f"{size / 1e6:.0f} MB"
        line = f"{self.what:58} {show(self.value):>9}"
        return f"{line}  {self.other / self.value:7.2f}x  {show(self.other):>9} {self.against}" if self.other else line


def _square(type_name: str, n: int, marks: str = "") -> str:
    return f"matmul/{type_name}/{n}x{n}{marks},{n}x{n}"


def _compared(
    session: Session, what: str, ours: tuple[str, str], others: dict[str, tuple[str, str]]
) -> Iterator[Figure]:
    """Each side is an engine and a case's name."""
    others = {label: side for label, side in others.items() if ENGINES[side[0]].installed}
    timings = session.race([(engine, parse_case(name)) for engine, name in (ours, *others.values())])
    for label, timing in zip([what, *others], timings, strict=True):
        if not timing.seconds:
            raise JobError(f"{label}: {timing.problem}")
    for label, timing in zip(others, timings[1:], strict=True):
        yield Figure(what, timings[0].seconds, label, timing.seconds)


def _against_numpy(session: Session, interface: str, name: str) -> Iterator[Figure]:
    return _compared(session, f"{interface} {name}", (interface, name), {"NumPy": ("numpy", name)})


def symmetric(session):
    gram, general = "gram/f32/2048x2048", _square("f32", 2048) + "t"
    others = {"our general product": ("eager", general), "NumPy": ("numpy", gram)}
    yield from _compared(session, "a @ a.T, n = 2048", ("eager", gram), others)


def sparse(session):
    for percent in (0, 90, 99):
        name = _square("f32", 2048, f"z{percent}")
        what = f"sparse_matmul, 2048 cubed, {percent}% zeros"
        yield from _compared(session, what, ("sparse", name), {"our dense product": ("eager", name)})


def int8(session):
    name = _square("s8", 1024)
    others = {"our f32": ("eager", _square("f32", 1024)), "torch._int_mm": ("torch_eager", name)}
    yield from _compared(session, "int8, 1024 cubed", ("eager", name), others)


def int4(session):
    name = "linear/bf16/1x4096,4096x14336wq"
    yield from _compared(session, "int4 weights, 1x4096x14336", ("int4", name), {"our bf16": ("eager", name)})


def tiny(session):
    yield from _against_numpy(session, "jit", _square("f32", 16))


def eager_add(session):
    for power in (4, 8, 11, 14, 17, 20, 23, 26):
        yield from _against_numpy(session, "eager", f"add/f32/{2**power},{2**power}")


def eager_matmul(session):
    for n in (4, 16, 64, 128, 256, 1024, 4096, 8192):
        yield from _against_numpy(session, "eager", _square("f32", n))


BROADCASTS = """
add/f32/32x32,32 add/f32/1024x1024,1024 multiply/f32/1024x1024,1024x1 subtract/f32/300000x3,3
divide/f32/8x64x28x28,1x64x1x1 add/f32/8x28x28x64,64 multiply/f64/1000x1,1x1000 maximum/f32/64x12x128x16,64x1x1x16
multiply/f32/8x1x12x1x10x6,1x9x12x14x1x6 add/s32/512x512,512x1
"""


def eager_broadcast(session):
    figures = [figure for name in BROADCASTS.split() for figure in _against_numpy(session, "eager", name)]
    yield from figures
    ours, numpy = geometric_mean(f.value for f in figures), geometric_mean(f.other for f in figures)
    yield Figure("eager broadcasts, geometric mean", ours, "NumPy", numpy)


def _in_new_process(function, *arguments):
    """With an empty kernel cache."""
    with TemporaryDirectory() as folder, Worker({"DOTFUSE_CACHE_DIR": folder}) as worker:
        return worker.run(function, *arguments)


def cold_cache(session):
    names = [probes.LAYER.format(rows=128), "dense_relu/f32/100x300,300x200w,200w"]
    first, second = map(min, *(_in_new_process(probes.first_calls, names, session.seed) for _ in range(3)))
    yield Figure("a dense layer's first call, new process, empty cache", first)
    yield Figure("another layer's first call, in that process", second)


START_UP = """
import numpy as np, dotfuse
x, w, b = np.ones((128, 256), "f4"), np.ones((256, 512), "f4"), np.ones(512, "f4")
assert dotfuse.jit(lambda x, w, b: np.maximum(x @ w + b, 0))(x, w, b)[-1, -1] == 257
"""


def warm_cache(session):
    def seconds(script):
        start = time.perf_counter()
        if subprocess.run([sys.executable, "-c", script], env=environment).returncode:
            raise JobError("the script failed")
        return time.perf_counter() - start

    with TemporaryDirectory() as folder:
        # An installed package has its bytecode cached.
        environment = child_environment({"DOTFUSE_CACHE_DIR": folder, "PYTHONDONTWRITEBYTECODE": ""})
        ours, numpy = map(min, *((seconds(START_UP), seconds("import numpy")) for _ in range(8)))
    yield Figure("a new process through a dense layer, warm cache", ours, "import numpy", numpy)
    yield Figure("the difference", ours - numpy)


def row_counts(session):
    median, longest = _in_new_process(probes.first_calls_by_rows, session.seed)
    yield Figure("first call over 200 row counts, median", median)
    yield Figure("first call over 200 row counts, longest", longest)


def _blas_kernels():
    from threadpoolctl import threadpool_info

    return [library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"]


def avx2(session):
    name, kernels = _square("f32", 1024), session.workers["numpy_haswell"].run(_blas_kernels)
    if kernels == ["Haswell"]:
        others = {"OpenBLAS's Haswell kernel": ("numpy_haswell", name)}
        yield from _compared(session, "DOTFUSE_MAX_ISA=avx2, f32, 1024 cubed", ("jit_avx2", name), others)


def attention_memory(session):
    tokens = 16_384
    before, after = _in_new_process(probes.attention_peak, tokens, session.seed)
    yield Figure("attention, 16,384 tokens: the process's peak", after, "the scores alone", 4 * tokens**2, "bytes")
    yield Figure("of which compiling and running added", after - before, unit="bytes")


def hlo_scaling(session):
    sizes = [2000, 20_000]
    for size, (parsing, compiling) in zip(sizes, _in_new_process(probes.hlo_times, sizes, session.seed), strict=True):
        yield Figure(f"HLO, {size:,} instructions: parse", parsing)
        yield Figure(f"HLO, {size:,} instructions: parse and compile", compiling)


CLAIMS = {
    claim.__name__: claim
    for claim in (
        *(symmetric, sparse, int8, int4, tiny, eager_add, eager_matmul, eager_broadcast),
        *(cold_cache, warm_cache, row_counts, avx2, attention_memory, hlo_scaling),
    )
}
