"""Checks, on objects made for the purpose, each place where native code reads or writes CPython's and NumPy's data."""

import ctypes
import os
import sys
import weakref
from collections.abc import Iterator
from types import CellType, FunctionType
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from dotfuse.errors import UnsupportedError
from dotfuse.ir.types import ALL, F32, F64, S16
from dotfuse.runtime.abi import records
from dotfuse.runtime.abi.records import WORD
from dotfuse.runtime.abi.state import c_function

_NUMPY_ABI = 2  # the top byte of its version

# What was looked at, and whether it was as expected. A check may rely on those before it.
Checks = Iterator[tuple[str, bool]]

_open_capsule = c_function("PyCapsule_GetPointer", ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p)


def numpy_table() -> Any:
    """The words of NumPy's C API."""
    return (ctypes.c_int64 * 256).from_address(_open_capsule(id(_multiarray_umath._ARRAY_API), None))


def check_layouts() -> None:
    ends = os.pipe()
    try:
        memory = _SafeReader(*ends)
        for checks in (_containers, _numbers, _references, _methods, _arrays, _allocator, _numpy_functions):
            for what, holds in checks(memory):
                if not holds:
                    versions = f"Python {sys.version.split()[0]} with NumPy {np.__version__}"
                    cause = f"dotfuse cannot run on {versions}: {what} is not where its native code expects it"
                    raise UnsupportedError(cause, hint="Upgrade dotfuse, or use an older Python or NumPy.")
    finally:
        for end in ends:
            os.close(end)


class _SafeReader:
    """Reads through a pipe, so that a wild address gives an error from the system instead of a crash."""

    def __init__(self, reading: int, writing: int) -> None:
        self.reading, self.writing = reading, writing
        self._write = c_function("write", ctypes.c_ssize_t, ctypes.c_int, ctypes.c_int64, ctypes.c_size_t)

    def read(self, address: int, size: int) -> bytes:
        count = self._write(self.writing, address, size)
        return os.read(self.reading, count) if count > 0 else b""

    def holds(self, address: int, data: bytes) -> bool:
        return self.read(address, len(data)) == data

    def word(self, address: int, size: int = WORD) -> int:
        return int.from_bytes(self.read(address, size), sys.byteorder)

    def field(self, address: int, layout: Any, name: str) -> int:
        field = getattr(layout, name)
        return self.word(address + field.offset, field.size)


def _containers(memory: _SafeReader) -> Checks:
    items, data = (None, ..., memory), b"dotfuse's probe"
    listed, addresses = list(items), records.packed(map(id, items))
    yield "an object's type", memory.field(id(items), records.PyObject, "type") == id(tuple)
    yield "a tuple's size", memory.field(id(items), records.PyObject, "size") == len(items)
    yield "a tuple's first item", memory.holds(id(items) + records.TUPLE_ITEMS, addresses)
    yield "a list's size", memory.field(id(listed), records.PyObject, "size") == len(items)
    yield "a list's first item", memory.holds(memory.field(id(listed), records.PyObject, "items"), addresses)
    yield "the data of a bytes object", memory.holds(id(data) + records.BYTES_DATA, data)


def _numbers(memory: _SafeReader) -> Checks:
    real, imaginary = records.PyNumber.real.offset, records.PyNumber.imaginary.offset
    number, pair = 0.1, 0.3 + 0.7j
    yield "a float's value", memory.holds(id(number) + real, F64.type(number).tobytes())
    yield "a complex number's real part", memory.holds(id(pair) + real, F64.type(pair.real).tobytes())
    yield "a complex number's imaginary part", memory.holds(id(pair) + imaginary, F64.type(pair.imag).tobytes())
    for dtype in ALL:
        array = np.frombuffer(bytes(range(1, 1 + dtype.itemsize)), dtype)
        scalar = array[0]
        yield f"the value of a {dtype.type.__name__} scalar", memory.holds(id(scalar) + real, array.tobytes())


def _references(memory: _SafeReader) -> Checks:
    def full(first: int = 1, *, second: int = 2) -> None:
        """Has both kinds of default."""

    holders = {CellType: (CellType(full), CellType()), FunctionType: (full, _references)}
    for (kind, name), (place, null) in records.ATTRIBUTES.items():
        for holder in holders[kind]:
            try:
                value = getattr(holder, name)
            except ValueError:  # an empty cell
                value = null
            yield (
                f"a {kind.__name__}'s {name}",
                memory.word(id(holder) + WORD * place) == id(value) * (value is not null),
            )
    reference = weakref.ref(full)
    yield "a weak reference's object", memory.word(id(reference) + records.REFERENT) == id(full)


def _methods(memory: _SafeReader) -> Checks:
    method, layout = [0].sort, records.MethodDefinition
    definition = memory.word(id(method) + object.__basicsize__)
    function = c_function("PyCFunction_GetFunction", ctypes.c_int64, ctypes.c_void_p)(id(method))
    yield "a method's name", memory.holds(memory.field(definition, layout, "name"), b"sort\0")
    yield "a method's function", memory.field(definition, layout, "function") == function
    yield "a method's flags", memory.field(definition, layout, "flags") == records.FAST_CALL | records.KEYWORDS


def _arrays(memory: _SafeReader) -> Checks:
    def field(array: np.ndarray, name: str) -> int:
        return memory.field(id(array), records.NumpyArray, name)

    owner = np.empty((3, 5, 7), F32)
    view = owner[1:, ::2]
    yield "an array's type", field(view, "type") == id(np.ndarray)
    yield "an array's data", field(view, "data") == view.__array_interface__["data"][0]
    yield "an array's rank", field(view, "rank") == view.ndim
    yield "an array's shape", memory.holds(field(view, "shape"), records.packed(view.shape))
    yield "an array's strides", memory.holds(field(view, "strides"), records.packed(view.strides))
    yield "an array's dtype", field(view, "dtype") == id(view.dtype)
    # Each of the three flags is set in a different few of these.
    for array in (owner, view, np.frombuffer(bytes(8), F32), np.ndarray(1, F32, owner, 1)):
        flags, found = array.flags, field(array, "flags")
        bits = records.OWNS_DATA, records.ALIGNED, records.WRITEABLE
        yield "an array's flags", [found & bit > 0 for bit in bits] == [flags.owndata, flags.aligned, flags.writeable]
    for dtype in (F32, S16.newbyteorder()):
        yield "a dtype's number", memory.field(id(dtype), records.NumpyDType, "type_number") == dtype.num
        yield "a dtype's byte order", memory.field(id(dtype), records.NumpyDType, "byte_order") == ord(dtype.byteorder)


def _allocator(memory: _SafeReader) -> Checks:
    owner, layout = np.empty(4), records.MemoryHandler
    view = owner[1:]
    capsule, of_view = (memory.field(id(array), records.NumpyArray, "memory_handler") for array in (owner, view))
    is_capsule = memory.field(capsule, records.PyObject, "type") == id(type(_multiarray_umath._ARRAY_API))
    is_named = c_function("PyCapsule_IsValid", ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)
    yield "an array's allocator", is_capsule and not of_view and is_named(capsule, records.HANDLER_CAPSULE)
    handler, name = _open_capsule(capsule, records.HANDLER_CAPSULE), _multiarray_umath.get_handler_name(owner)
    yield "an allocator's name", memory.holds(handler + layout.name.offset, name.encode() + b"\0")
    version = _multiarray_umath.get_handler_version(owner)
    yield "an allocator's version", memory.field(handler, layout, "version") == version
    functions = range(handler + layout.functions.offset, handler + ctypes.sizeof(layout), WORD)
    yield "an allocator's functions", all(memory.read(memory.word(place), 1) for place in functions)


def _numpy_functions(memory: _SafeReader) -> Checks:
    """A wrong function cannot be called safely. The ABI's version fixes each slot, and NumPy's header names it."""
    table = numpy_table()
    yield "the table of NumPy's C API", (table[2], table[10]) == (id(np.ndarray), id(np.generic))
    yield "version 2 of NumPy's ABI", ctypes.PYFUNCTYPE(ctypes.c_uint)(table[0])() >> 24 == _NUMPY_ABI
    try:
        with open(os.path.join(np.get_include(), "numpy", "__multiarray_api.h"), "rb") as file:
            header = file.read()
    except OSError:  # a bundled application has no headers
        header = b""
    for name, slot in records.NUMPY_FUNCTIONS.values():
        definition = header.find(f"#define {name} ".encode())
        is_named = definition < 0 or header.startswith(b"[%d]" % slot, header.find(b"[", definition))
        yield f"NumPy's function {name}", is_named and bool(memory.read(table[slot], 1))
