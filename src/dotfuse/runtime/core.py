"""Loads the native call path, and wraps its functions as Python's own."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dotfuse.runtime.abi import records
from dotfuse.runtime.abi.probes import check_layouts, numpy_table
from dotfuse.runtime.abi.state import c_function, permanent, state
from dotfuse.runtime.loading.loader import NativeSpec, load_kernels
from dotfuse.targets.host import available_targets, host_memory

_ALLOCATOR = ("memory_malloc", "memory_calloc", "memory_realloc", "memory_free")
CORE = NativeSpec("call", "write_call_path", exports=("call", "hash_arguments", *_ALLOCATOR), resident=True)
SPREAD = NativeSpec("pool", "write_pool", exports=("spread",), resident=True)

_MOST_IDLE_BYTES = 512 << 20

_POINTER = ctypes.c_void_p
_new_function = c_function("PyCFunction_NewEx", ctypes.py_object, _POINTER, ctypes.py_object, _POINTER)


class Core:
    def __init__(self) -> None:
        code = load_kernels([CORE], available_targets()[0])[CORE]
        _describe_numpy()
        state.memory_handler = _memory_handler([code.addresses[name] for name in _ALLOCATOR])
        state.idle_limit = min(_MOST_IDLE_BYTES, host_memory() // 16)
        self._call = _method("call", code.addresses["call"], records.FAST_CALL | records.KEYWORDS)
        hashing = _method("hash_arguments", code.addresses["hash_arguments"], records.FAST_CALL)
        self.hash_arguments: Callable[..., int] = _new_function(hashing, None, None)

    def dispatcher(self, buckets: list[Any], on_miss: Callable[..., Any]) -> Callable[..., Any]:
        """`buckets` holds tuples of entries, and its length is a power of two."""
        return _new_function(self._call, (buckets, on_miss), None)

    def function(self, name: str, address: int, own: Any) -> Callable[..., Any]:
        """Resident code that takes `own`, an array of arguments and their count, as a function of Python's."""
        return _new_function(_method(name, address, records.FAST_CALL), own, None)


@cache
def core() -> Core:
    check_layouts()
    return Core()


def _permanent_text(text: bytes) -> int:
    buffer = permanent(ctypes.c_char * (len(text) + 1))
    buffer.value = text
    return ctypes.addressof(buffer)


@cache
def _method(name: str, function: int, flags: int) -> int:
    method = permanent(records.MethodDefinition)
    method.name, method.function, method.flags = _permanent_text(name.encode()), function, flags
    return ctypes.addressof(method)


def _describe_numpy() -> None:
    table = numpy_table()
    for name, (_, place) in records.NUMPY_FUNCTIONS.items():
        setattr(state, name, table[place])
    state.array_type, state.scalar_type = id(np.ndarray), id(np.generic)
    state.bool_type, state.int_type, state.float_type, state.complex_type = map(id, (bool, int, float, complex))


def _memory_handler(functions: list[int]) -> int:
    """NumPy's allocator protocol, by which results own their memory and hand it back to our pool."""
    handler = permanent(records.MemoryHandler)
    handler.name, handler.version, handler.functions = b"dotfuse", 1, tuple(functions)
    new_capsule = c_function("PyCapsule_New", _POINTER, _POINTER, _POINTER, _POINTER)
    return new_capsule(ctypes.addressof(handler), _permanent_text(records.HANDLER_CAPSULE), None)
