"""The memory that Python and the native runtime share. It is never freed, since threads may outlive the interpreter."""

import ctypes
import os
from typing import Any

from dotfuse.runtime.abi.records import Pool, State

STATE_SYMBOL = "dotfuse_state"

libc = ctypes.PyDLL(None)


def c_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython or the C library, called with the GIL held."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, libc))


_calloc = c_function("calloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)


def permanent(kind: Any) -> Any:
    """A zeroed ctypes object that starts a pair of cache lines."""
    if not (address := _calloc(1, ctypes.sizeof(kind) + 128)):
        raise MemoryError
    return kind.from_address(address + -address % 128)


state = permanent(State)
own_pool, openmp_pool = permanent(Pool), permanent(Pool)  # the second one's tasks run on an OpenMP team


def _reset_pools() -> None:
    """No worker survives a fork, and an OpenMP team cannot be used after one. A zeroed pool starts its own workers."""
    for one in (own_pool, openmp_pool):
        ctypes.memset(ctypes.addressof(one), 0, ctypes.sizeof(one))


os.register_at_fork(after_in_child=_reset_pools)
