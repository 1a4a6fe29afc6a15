"""Refuses a system that the runtime cannot work on, before anything that would fail there is imported."""

import os
import sys

from dotfuse.errors import UnsupportedError


def require_supported_system() -> None:
    if sys.platform in ("win32", "cygwin") or not hasattr(os, "register_at_fork"):
        name = "Windows" if sys.platform in ("win32", "cygwin") else sys.platform
        raise UnsupportedError(f"dotfuse does not run on {name}", hint="Use Linux, which Windows offers through WSL.")
    if sys.implementation.name != "cpython":
        found = sys.implementation.name
    elif sys.maxsize < 2**32:
        found = "a 32-bit build"
    elif "t" in getattr(sys, "abiflags", ""):
        found = "a free-threaded build"
    else:
        return
    raise UnsupportedError(f"dotfuse needs a 64-bit CPython that has the GIL, but this is {found}")
