"""Runs tasks on an OpenMP runtime that is already loaded.

PyTorch's OpenMP workers spin for milliseconds after each of its ops. Workers of ours would fight them for the cores.
"""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

from dotfuse.runtime.abi.state import openmp_pool


@cache
def share_openmp_team() -> bool:
    """Point the second pool at PyTorch's OpenMP runtime, or else the process's. False if there is none."""
    torch = getattr(sys.modules.get("torch"), "__file__", None)
    # A symbol is looked for in a library's dependencies too, whatever their files are called.
    for path in [*([str(Path(torch).parent / "lib" / "libtorch_cpu.so")] if torch else []), None]:
        try:
            library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
            functions = library.GOMP_parallel, library.omp_get_thread_num
        except (AttributeError, OSError):
            continue
        parallel, thread = (ctypes.cast(one, ctypes.c_void_p).value for one in functions)
        openmp_pool.openmp_thread, openmp_pool.openmp_parallel = thread, parallel
        return True
    return False
