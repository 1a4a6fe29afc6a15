"""What `dotfuse info` says."""

import platform

import llvmlite.binding as llvm
import numpy as np

from dotfuse import __version__
from dotfuse.reports.outline import counted, scaled
from dotfuse.runtime.loading import disk_cache
from dotfuse.runtime.parallel.threads import get_num_threads
from dotfuse.targets.host import available_targets, host_caches, host_target


def facts() -> dict[str, str]:
    target, cache = host_target(), disk_cache.describe_cache()
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}, LLVM {llvm.llvm_version_info[0]}"
    caches = [f"{name.upper()} {size >> 10} KiB" for name, size in host_caches()._asdict().items()]
    held = f"{counted(cache.entries, 'kernel')}, {scaled(cache.bytes, 'B')} of at most {cache.most_bytes >> 20} MiB"
    return {
        "dotfuse": f"{__version__} ({versions})",
        "CPU": f"{llvm.get_host_cpu_name()} ({platform.machine()}), {', '.join(caches)}",
        "target": f"{target.name}, with {target.registers} vector registers of {8 * target.vector_bytes} bits",
        "can run": ", ".join(each.name for each in available_targets()),
        "threads": str(get_num_threads()),
        "cache": f"{cache.folder} ({cache.problem or held})",
    }
