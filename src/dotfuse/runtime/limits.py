"""What this CPU can do at best, measured with kernels that do one thing each."""

import time
from typing import NamedTuple

import numpy as np

from dotfuse.ir.layout import round_up
from dotfuse.ir.types import F32, F64, DType
from dotfuse.program.steps import Address, KernelInfo, Launch, Program, Space
from dotfuse.runtime.abi.records import WORD
from dotfuse.runtime.arrays import address_of
from dotfuse.runtime.encoding import encode
from dotfuse.runtime.loading.loader import NativeSpec
from dotfuse.runtime.native.peaks import sums_in_flight
from dotfuse.runtime.parallel.threads import get_num_threads
from dotfuse.runtime.routine import unchecked_call
from dotfuse.targets.families import Mac, Target
from dotfuse.targets.host import host_caches, host_target

_PAGE = 4096  # holds every vector register
_STEPS = 50_000  # of the arithmetic loop, which is some tenths of a millisecond
_BYTES_PER_TASK = 32 << 20  # read from a cache
_MAIN_MEMORY_BYTES = (128 << 20, 512 << 20)  # the least and the most to read
_LEAST_RUNS, _ENOUGH_SECONDS = 4, 0.025


class Limits(NamedTuple):
    """Totals over all threads."""

    flops: dict[DType, float]  # operations a second, by the factors' type; a multiply-add counts as two
    bandwidths: dict[str, float]  # bytes read a second from "L2", "L3" and "DRAM"


def measure_limits() -> Limits:
    """Measure afresh, on the current target and thread count. Other work on the machine lowers the readings."""
    target, threads, caches = host_target(), get_num_threads(), host_caches()
    flops = {dtype: _arithmetic(target, threads, dtype, None) for dtype in (F32, F64)}
    for mac in target.macs:
        speed = _arithmetic(target, threads, mac.total, mac)
        flops |= {dtype: max(speed, flops.get(dtype, 0)) for dtype in (mac.lhs, mac.rhs)}
    sizes = {"L2": caches.l2 // 2, "L3": max(min(4 * caches.l2, caches.l3 // 2 // threads), 2 * caches.l2)}
    speeds = {level: _reading(target, threads, size, _BYTES_PER_TASK // size + 1) for level, size in sizes.items()}
    past_caches = int(np.clip(4 * (caches.l3 + threads * caches.l2), *_MAIN_MEMORY_BYTES))
    return Limits(flops, {**speeds, "DRAM": _reading(target, threads, past_caches // threads, 1)})


def _arithmetic(target: Target, threads: int, dtype: DType, mac: Mac | None) -> float:
    spec = NativeSpec("peaks", "write_arithmetic", (dtype, mac))
    each_step = 2 * sums_in_flight(target) * target.lanes(dtype) * (mac.depth if mac else 1)
    return threads * _STEPS * each_step / _least_seconds(spec, target, threads, np.zeros(_PAGE, np.uint8), _STEPS)


def _reading(target: Target, threads: int, size: int, repeats: int) -> float:
    """Bytes a second, where each thread reads `size` bytes of its own."""
    size = round_up(size, _PAGE)
    memory = np.ones(threads * size + _PAGE, np.uint8)  # untouched pages would all be one page of zeros
    spec = NativeSpec("peaks", "write_reading")
    seconds = _least_seconds(spec, target, threads, memory[-address_of(memory) % _PAGE :], repeats, size // WORD)
    return threads * repeats * size / seconds


def _least_seconds(spec: NativeSpec, target: Target, threads: int, memory: np.ndarray, *parameters: int) -> float:
    launch = Launch(spec, (Address(Space.CONSTANT, 0, 0),), parameters, threads, _PAGE, KernelInfo("peak"))
    run = unchecked_call(encode(Program((), frozenset(), (), (memory,), 0, (launch,)), target))
    times: list[float] = []
    while len(times) < _LEAST_RUNS or sum(times) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)
