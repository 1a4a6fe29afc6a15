"""Maps object files into the process with ORC, and unmaps those that nothing holds. Callers hold `using_llvm`."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from dotfuse.runtime.abi.state import STATE_SYMBOL, state
from dotfuse.runtime.loading.emitter import start_llvm

# A JIT keeps a few kilobytes for each library that it ever had, so it is replaced, and freed with its last library.
_LIBRARIES_PER_JIT = 128


class Code:
    """Loaded code, which stays mapped while this object lives."""

    __slots__ = ("__weakref__", "address", "addresses", "last_use")

    def __init__(self, addresses: dict[str, int]) -> None:
        self.addresses = addresses
        self.address = next(iter(addresses.values()))
        self.last_use = 0


class _Jit:
    def __init__(self) -> None:
        start_llvm()
        # JITLink maps an object in one piece. The older linker can put code out of reach of its constants, and abort.
        self.engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self.libraries_made = self.libraries_alive = 0
        # Only `_unload_dropped` may free it. At exit, a daemon thread may still be running its code.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.engine))

    def close(self) -> None:
        self.engine.close()
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(self.engine))


_current: list[_Jit] = []
_libraries: dict[weakref.ref[Code], tuple[_Jit, Any]] = {}
# A Code can die on any thread at any moment, so its library waits here for the next load.
_dropped: list[weakref.ref[Code]] = []


def link(image: bytes, exports: Sequence[str], *, forever: bool) -> Code:
    _unload_dropped()
    if not _current or _current[0].libraries_made == _LIBRARIES_PER_JIT:
        _current[:] = [_Jit()]
    jit = _current[0]
    jit.libraries_made += 1
    builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    builder.import_symbol(STATE_SYMBOL, ctypes.addressof(state))
    for name in exports:
        builder.export_symbol(name)
    library = builder.link(jit.engine, f"library{jit.libraries_made}")
    jit.libraries_alive += 1
    code = Code({name: library[name] for name in exports})
    if forever:
        library.detach()
    else:
        _libraries[weakref.ref(code, _dropped.append)] = jit, library
    return code


def loaded_count() -> int:
    """How many kernels are mapped."""
    return len(_libraries)


def _unload_dropped() -> None:
    while _dropped:
        jit, library = _libraries.pop(_dropped.pop())
        library.close()
        jit.libraries_alive -= 1
        if not jit.libraries_alive and jit.libraries_made == _LIBRARIES_PER_JIT:
            jit.close()
