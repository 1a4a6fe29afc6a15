"""How many threads kernels run on."""

import operator
import os
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path

from dotfuse.errors import ArgumentError, DTypeError
from dotfuse.runtime.abi.records import MAX_THREADS
from dotfuse.runtime.abi.state import state
from dotfuse.runtime.parallel.threadpoolctl_hook import register_with_threadpoolctl


def get_num_threads() -> int:
    """The most threads that a call uses, the caller's included."""
    if not state.threads:
        state.threads = default_num_threads(os.environ)
    return state.threads


def set_num_threads(count: int) -> None:
    """Set the most threads that a call uses, for the whole process."""
    try:
        count = operator.index(count)
    except TypeError:
        raise DTypeError(f"the number of threads must be an integer, not {type(count).__name__}") from None
    if not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    state.threads = count


def default_num_threads(environment: Mapping[str, str], root: Path = Path("/")) -> int:
    """DOTFUSE_NUM_THREADS, or else the least of OMP_NUM_THREADS, the usable CPUs and the cgroup's quota."""
    if asked := environment.get("DOTFUSE_NUM_THREADS", "").strip():
        if not (count := _count(asked)) or count > MAX_THREADS:
            raise ArgumentError(f"DOTFUSE_NUM_THREADS is {asked!r}, which is not a number from 1 to {MAX_THREADS}")
        return count
    # OpenMP's variable has a count for each level of nesting. It is not ours, so a bad value is passed over.
    outermost = _count(environment.get("OMP_NUM_THREADS", "").partition(",")[0].strip())
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(outermost or MAX_THREADS, cpus, MAX_THREADS, *_quotas(root))


def _count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 20 else 0


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _mounts(top: Path, controllers: str) -> list[Path]:
    """Version 1 may name a mount for its controllers in another order than it lists them, or for only one of them."""
    if not controllers:
        return [top]
    try:
        return [top / name for name in os.listdir(top) if "cpu" in name.split(",")]
    except OSError:
        return []


def _quotas(root: Path) -> Iterator[int]:
    """The whole CPUs allowed by this process's cgroup and by each one above it, in version 1 or 2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        inner = Path(group.lstrip("/"))
        for mount, folder in product(_mounts(root / "sys/fs/cgroup", controllers), (inner, *inner.parents)):
            text = " ".join(_read(mount / folder / name) for name in names)
            numbers = [_count(word) for word in text.split()]
            if len(numbers) == 2 and all(numbers):
                yield max(numbers[0] // numbers[1], 1)


register_with_threadpoolctl(get_num_threads, set_num_threads)
