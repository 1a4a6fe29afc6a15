"""Loads the native call path, and wraps its functions as Python's own."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from dotfuse.errors import UnsupportedError
from dotfuse.runtime.loader import NativeSpec, load_kernels
from dotfuse.runtime.records import WORD
from dotfuse.runtime.state import c_function, permanent, state
from dotfuse.targets.host import available_targets

_ALLOCATOR = ("memory_malloc", "memory_calloc", "memory_realloc", "memory_free")
CORE = NativeSpec("call", "write_call_path", exports=("call", "hash_arguments", *_ALLOCATOR), resident=True)
SPREAD = NativeSpec("pool", "write_pool", exports=("spread",), resident=True)

_FAST_CALL, _KEYWORDS = 0x80, 0x2
_NUMPY_FUNCTIONS = {"new_array": 94, "array_to_scalar": 76}  # places in NumPy's table, which its ABI fixes
_MOST_IDLE_BYTES = 512 << 20

_POINTER = ctypes.c_void_p
_new_function = c_function("PyCFunction_NewEx", ctypes.py_object, _POINTER, ctypes.py_object, _POINTER)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", _POINTER), ("function", _POINTER), ("flags", ctypes.c_int), ("documentation", _POINTER))


class _MemoryHandler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", _POINTER),
        ("functions", _POINTER * 4),
    )


class Core:
    def __init__(self) -> None:
        code = load_kernels([CORE], available_targets()[0])[CORE]
        _describe_numpy()
        state.memory_handler = _memory_handler([code.addresses[name] for name in _ALLOCATOR])
        state.idle_limit = min(_MOST_IDLE_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 16)
        self._call = _method("call", code.addresses["call"], _FAST_CALL | _KEYWORDS)
        hashing = _method("hash_arguments", code.addresses["hash_arguments"], _FAST_CALL)
        self.hash_arguments: Callable[..., int] = _new_function(hashing, None, None)

    def dispatcher(self, buckets: list[Any], on_miss: Callable[..., Any]) -> Callable[..., Any]:
        """`buckets` holds tuples of entries, and its length is a power of two."""
        return _new_function(self._call, (buckets, on_miss), None)


@cache
def core() -> Core:
    if sys.implementation.name != "cpython" or object.__basicsize__ != 2 * WORD:
        raise UnsupportedError("dotfuse needs a 64-bit CPython that has the GIL")
    return Core()


def _permanent_text(text: str) -> int:
    buffer = permanent(ctypes.c_char * (len(text) + 1))
    buffer.value = text.encode()
    return ctypes.addressof(buffer)


def _method(name: str, function: int, flags: int) -> int:
    method = permanent(_MethodDefinition)
    method.name, method.function, method.flags = _permanent_text(name), function, flags
    return ctypes.addressof(method)


def _describe_numpy() -> None:
    open_capsule = c_function("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_int64), ctypes.py_object, _POINTER)
    table = open_capsule(_multiarray_umath._ARRAY_API, None)
    for name, place in _NUMPY_FUNCTIONS.items():
        setattr(state, name, table[place])
    state.array_type, state.scalar_type = id(np.ndarray), id(np.generic)
    state.bool_type, state.int_type, state.float_type, state.complex_type = map(id, (bool, int, float, complex))


def _memory_handler(functions: list[int]) -> int:
    """NumPy's allocator protocol, by which results own their memory and hand it back to our pool."""
    handler = permanent(_MemoryHandler)
    handler.name, handler.version, handler.functions = b"dotfuse", 1, tuple(functions)
    new_capsule = c_function("PyCapsule_New", _POINTER, _POINTER, _POINTER, _POINTER)
    return new_capsule(ctypes.addressof(handler), _permanent_text("mem_handler"), None)
