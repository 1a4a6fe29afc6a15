"""What runs inside an engine's process."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import numpy as np

import dotfuse
from benchmarks.cases import Case
from benchmarks.data import check, stored_arrays
from benchmarks.engines import ENGINES, PEERS, UnsupportedError, jitted
from dotfuse.ir.types import NAMES
from dotfuse.runtime.limits import measure_limits
from dotfuse.targets.host import host_caches, host_target

PAUSE_SECONDS = 0.02
BATCH_SECONDS = 5e-4  # quicker calls are timed in batches this long
PEER_SLACK = 10  # a peer that sums in a narrow type is still timed, so that strictness never flatters dotfuse

_calls: dict[Case, Callable] = {}


def prepare(engine: str, case: Case, seed: int, expected: np.ndarray) -> float | None:
    """Check the first result, and give the seconds that it took, or None if the engine cannot run the case."""
    stored = stored_arrays(case, seed)
    start = time.perf_counter()
    try:
        call, to_numpy = ENGINES[engine].prepare(case, stored)
    except UnsupportedError:
        return None
    first = call()
    seconds = time.perf_counter() - start
    # Later calls may take another path than the first, and theirs is the one that is timed.
    for result in (first, call()):
        check(case, to_numpy(result), expected, PEER_SLACK if engine in PEERS else 1)
    _calls[case] = call
    return seconds


def release() -> None:
    _calls.clear()


@cache
def _larger_than_the_caches() -> np.ndarray:
    return np.ones(2 * sum(host_caches()) // 8, np.int64)


def _flush_caches() -> None:
    _larger_than_the_caches().sum()


_BEFORE_EACH_CALL = {"cold": _flush_caches, "paused": lambda: time.sleep(PAUSE_SECONDS)}


def median_seconds(case: Case, budget: float) -> float:
    call, before, clock = _calls[case], _BEFORE_EACH_CALL.get(case.state), time.perf_counter
    samples, repeats, deadline = [], 1, clock() + budget
    while not samples or clock() < deadline:
        if before:
            before()
        start = clock()
        for _ in range(repeats):
            call()
        samples.append((clock() - start) / repeats)
        if not before:
            repeats = max(1, int(BATCH_SECONDS / samples[-1]))
    return statistics.median_low(samples)


def explain(case: Case, seed: int) -> str:
    function, arguments = jitted(case, stored_arrays(case, seed))
    return function.compile(*arguments).explain(profile=True)


def describe_machine() -> dict:

    limits, threads, caches = measure_limits(), dotfuse.get_num_threads(), host_caches()
    return {
        "target": host_target().name,
        "threads": threads,
        "capacities": {"L2": threads * caches.l2, "L3": caches.l3},
        "bandwidths": limits.bandwidths,
        "flops": {NAMES[dtype]: speed for dtype, speed in limits.flops.items()},
    }
