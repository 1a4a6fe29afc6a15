import gc
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runtime_samples import calling, ones, scaling

import dotfuse
from dotfuse.runtime.abi.state import state
from dotfuse.runtime.dispatch import Argument, Dispatcher, Result
from dotfuse.runtime.loading import linker, loader
from dotfuse.runtime.pages import release_if_mapped
from dotfuse.runtime.routine import Routine

TWO = np.array(2, np.float32)


def mappings():
    return len(Path("/proc/self/maps").read_text().splitlines())


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


@pytest.mark.parametrize("returns", [None, Result(0), (Result(0, scalar=True), Argument(0))])
@pytest.mark.parametrize("finish", [None, lambda answer, *arguments: [answer, arguments]])
def test_calls_leave_no_reference_or_allocation_behind(returns, finish):
    x, dispatcher = ones(4), Dispatcher(None)
    dispatcher.add((x, 2.0), calling(lambda: None, scaling()), returns=returns, finish=finish)
    watched = [x, x.dtype, *dispatcher._buckets]
    watched = [thing for thing in watched if type(thing) is not tuple or thing]
    dispatcher.call(x, 2.0)
    gc.collect()
    counts = list(map(sys.getrefcount, watched))
    tracemalloc.start()
    for _ in range(5000):
        dispatcher.call(x, 2.0)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert list(map(sys.getrefcount, watched)) == counts
    assert grown < 20_000


def test_results_own_their_memory_and_give_it_back():
    routine, x = scaling(shape="100000"), ones(100_000)
    (first,), (second,) = routine.call(x, TWO), routine.call(x, TWO)
    assert first.flags.owndata and first.ctypes.data % 64 == 0 and not np.shares_memory(first, second)
    address = first.ctypes.data
    del first
    assert routine.call(x, TWO)[0].ctypes.data == address
    second.resize(300_000, refcheck=False)
    assert second.sum() == 200_000


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(state, "idle_limit", 1 << 20)
    routine, x = scaling(shape="100000"), ones(100_000)
    results = [routine.call(x, TWO) for _ in range(20)]
    results.clear()
    assert 0 < state.idle_bytes <= 1 << 20


def test_running_out_of_memory_is_a_memory_error():
    huge = np.broadcast_to(np.float32(1), (1 << 23, 1 << 23))
    with pytest.raises(MemoryError):
        dotfuse.add(huge, huge)
    routine = scaling()
    with pytest.raises(MemoryError):
        Routine(replace(routine.program, arena_bytes=1 << 59), routine.target).call(ones(4), TWO)
    assert routine.call(ones(4), TWO)[0].sum() == 8


def test_many_shapes_share_few_kernels():
    total = dotfuse.jit(lambda x: x.sum())
    before = loader.compile_count(), mappings()
    assert all(total(np.ones(size)) == size for size in range(3000, 3600))
    assert loader.compile_count() - before[0] < 40
    assert mappings() - before[1] < 150


def test_loading_and_evicting_levels_off(monkeypatch):
    monkeypatch.setattr(loader, "MOST_KERNELS", 1)
    routines = [scaling(dtype) for dtype in ("f32", "f64", "s32")]

    def churn():
        loader.forget_kernels()
        for routine in routines * 200:
            Routine(routine.program, routine.target)
        return np.array([linker.loaded_count(), mappings(), resident_megabytes()])

    hits = loader.statistics["disk_hits"]
    before, after = churn(), churn()
    assert loader.statistics["disk_hits"] - hits > 1100
    assert (after - before < [3, 20, 4]).all()


def test_code_that_is_evicted_during_a_call_is_freed_after_it():
    def evict():
        dispatcher.clear()
        counts.append(settled_count())

    def settled_count():
        gc.collect()
        loader.forget_kernels()
        scaling("s16")  # a load unmaps what was dropped
        return linker.loaded_count()

    counts, dispatcher, x = [settled_count()], Dispatcher(None), np.ones(7, np.uint16)
    dispatcher.add((x, 2), calling(evict, scaling("u16", "7")), returns=Result(0))
    np.testing.assert_array_equal(dispatcher.call(x, 2), [2] * 7)
    assert counts == [settled_count(), counts[0] + 1]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts on the order in which Linux fills gaps")
def test_a_kernel_loads_where_the_only_free_pages_are_gigabytes_apart():
    script = """
import ctypes, mmap
import numpy as np
import dotfuse

libc, page = ctypes.CDLL(None), mmap.PAGESIZE
libc.mmap.restype = ctypes.c_void_p
reserve = lambda size: libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
x = np.ones(64, "f4")
dotfuse.add(x, x)
start = reserve(8 << 30)
for scale in range(2, 6):
    while reserve(page) > start:
        pass
    libc.munmap(ctypes.c_void_p(start + (7 << 30) + 2 * scale * page), page)
    assert dotfuse.jit(lambda x: x * scale + 0.5)(x)[0] == scale + 0.5
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can page a range out")
def test_letting_go_of_a_mapped_weight_loses_no_write(tmp_path):
    np.arange(1 << 18, dtype="f4").tofile(tmp_path / "weight")
    mapped, plain = np.memmap(tmp_path / "weight", "f4", "c"), np.arange(1 << 18, dtype="f4")
    assert mapped.sum(dtype=float) == plain.sum(dtype=float)
    mapped[100_000] = plain[100_000] = -1
    for array in (mapped, plain):
        release_if_mapped(array)
    assert mapped[100_000] == plain[100_000] == -1 and mapped[200_000] == 200_000 and (mapped == plain).all()
