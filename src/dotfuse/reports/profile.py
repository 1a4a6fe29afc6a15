"""Times each kernel, and compares it with what this CPU can do."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from dotfuse.compiler import Compiled
from dotfuse.errors import DTypeError
from dotfuse.ir.types import F32, ArrayType, real_part
from dotfuse.reports.outline import ShownKernel, kernels_of
from dotfuse.reports.samples import random_arrays
from dotfuse.runtime.arrays import as_array, copy_with_strides
from dotfuse.runtime.limits import Limits, measure_limits
from dotfuse.targets.host import Machine

_MOST_RUNS = 50
_ENOUGH_SECONDS = 0.3


class Timing(NamedTuple):
    """Rates are 0 for a kernel in a loop or a branch, since it runs an unknown number of times."""

    seconds: float
    flops_per_second: float = 0
    bytes_per_second: float = 0
    share: float = 0  # of the nearer limit
    bound: str = ""  # which limit that is: arithmetic, or the smallest level of memory that holds the kernel's data


class Profile(NamedTuple):
    timings: tuple[Timing, ...]  # one for each kernel
    limits: Limits

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.timings)


def measure(compiled: Compiled, arrays: Sequence[Any]) -> Profile:
    """Each kernel's least time over several runs. The runs are on copies, so `arrays` are never written."""
    wanted = compiled.routine.program.arguments
    arrays = list(map(as_array, arrays)) or random_arrays(argument.type for argument in wanted)
    takes, given = [argument.type for argument in wanted], [ArrayType(array.dtype, array.shape) for array in arrays]
    if takes != given:
        raise DTypeError(f"the program takes ({', '.join(map(str, takes))}), got ({', '.join(map(str, given))})")
    arguments = [copy_with_strides(array, argument.strides) for array, argument in zip(arrays, wanted, strict=True)]
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    runs: list[list[float]] = []
    while len(runs) < 2 or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
        runs.append(compiled.routine.profile(*arguments))
    limits = measure_limits()
    least = map(min, zip(*runs, strict=True))
    timings = [_timing(*pair, limits, compiled.machine) for pair in zip(kernels_of(compiled), least, strict=True)]
    return Profile(tuple(timings), limits)


def arithmetic_limit(kernel: ShownKernel, limits: Limits) -> float:
    info = kernel.info
    dtype = info.factors or (real_part(info.results[0].dtype) if info.results else F32)
    return limits.flops.get(dtype if info.factors or dtype.itemsize == 8 else F32, limits.flops[F32])


def _timing(kernel: ShownKernel, seconds: float, limits: Limits, machine: Machine) -> Timing:
    if kernel.repeats or seconds <= 0:
        return Timing(seconds)
    flops, traffic = kernel.info.flops / seconds, kernel.info.bytes / seconds
    sizes = {"L2": machine.caches.l2 * machine.threads, "L3": machine.caches.l3}
    level = next((name for name, size in sizes.items() if kernel.info.bytes <= size), "DRAM")
    shares = (flops / arithmetic_limit(kernel, limits), "arithmetic"), (traffic / limits.bandwidths[level], level)
    return Timing(seconds, flops, traffic, *max(shares))
