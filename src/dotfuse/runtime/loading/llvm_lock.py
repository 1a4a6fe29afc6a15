"""One thread at a time drives LLVM, and neither a fork nor the process's exit happens in the middle."""

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite.binding import ffi

from dotfuse.runtime.parallel.forks import hold_across_forks

_EXIT_SECONDS = 5

_lock = threading.RLock()
_exiting = threading.Event()


@contextmanager
def using_llvm() -> Iterator[None]:
    with _lock:
        if not _exiting.is_set() or threading.current_thread() is threading.main_thread():
            yield
            return
    # A daemon thread that is inside LLVM when C++ destructors run would crash the process. So it stands aside, though
    # not for ever, since a later exit handler may be waiting for it.
    time.sleep(_EXIT_SECONDS)
    with _lock:
        yield


@atexit.register
def _wait_for_compiles() -> None:
    _exiting.set()
    with _lock:
        pass


hold_across_forks(_lock, ffi.lib._lock)
