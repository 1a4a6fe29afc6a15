"""The data that Python writes and the native runtime reads. Each field is a 64-bit word unless it says otherwise.

A call keeps its addresses in a table on the stack, and a `slot` is an index into that table. A field that ends in
`_at` counts words from the start of the record that holds it.
"""

import ctypes
from array import array
from collections.abc import Iterable
from types import CellType, FunctionType
from typing import Any, NamedTuple

WORD = 8

# The table starts with these slots. Results' addresses follow the arguments'.
ZERO_SLOT, ARENA_SLOT, FIRST_ARGUMENT_SLOT = range(3)


def packed(words: Iterable[int]) -> bytes:
    return array("q", words).tobytes()


# An encoded program: a ProgramRecord, each ResultRecord, then the steps.


class ProgramRecord(NamedTuple):
    results: int
    first_result_slot: int
    first_object_slot: int  # the result arrays themselves
    first_launch_slot: int  # the addresses of the launch that is running
    steps_at: int
    arena_bytes: int
    thread_bytes: int
    most_tasks: int
    keeps_gil: int
    spread: int  # the pool's entry point, if any launch has more than one task
    pool: int


class ResultRecord(NamedTuple):
    """Followed by the sizes, then the strides in bytes."""

    dtype: int
    nbytes: int
    rank: int


LAUNCH, JUMP, EXIT_LOOP, BRANCH, CALLBACK, END = range(6)


class LaunchStep(NamedTuple):
    """Followed by a slot and an offset for each address, then the parameters."""

    kind: int
    kernel: int
    tasks: int
    addresses: int
    next_at: int


class ControlStep(NamedTuple):
    """JUMP goes to `target_at`, and EXIT_LOOP does so if its byte is zero.

    BRANCH is followed by `operand` JUMPs, and goes to one of them. CALLBACK calls the Python object at `operand` with
    the table's address. The `operand` of a JUMP is the rough cost of the code that it repeats, in nanoseconds.
    """

    kind: int
    slot: int = 0
    offset: int = 0
    operand: int = 0
    target_at: int = 0


class ChainRecord(NamedTuple):
    """The parameters of the chain kernel. Followed by the grid, innermost dim first, then each Link."""

    rank: int
    links: int
    last_links: int
    last_links_at: int
    last_addresses: int  # how many addresses come before those of the last links
    block_offset: int  # in the thread's scratch
    scratch_offset: int


class Link(NamedTuple):
    """A launch in a chain.

    Followed, for each address, by its step along each dim and then 1 if it is in the block. Then come the parameters.
    """

    kernel: int
    tasks: int
    addresses: int
    next_at: int


# An entry of a dispatcher: an EntryRecord, then its watches, guards, pairs, spans and picks.


class EntryRecord(NamedTuple):
    arguments: int
    threads: int  # 0 for any number
    body: int
    slots: int
    watches: int
    guards: int
    pairs: int
    spans: int
    written_spans: int  # these come first
    picks: int
    is_tuple: int
    finish: int  # a Python callable, or 0


ARRAY, IDENTITY, NUMPY_SCALAR, FLOAT_BITS, ADDRESS, INTEGER, REAL, COMPLEX = range(8)


class ArrayGuard(NamedTuple):
    """Followed, for each dim, by its size, its stride in bytes, and a mask that is 0 if any stride will do."""

    kind: int
    source: int  # which argument, or else the address of a fixed object
    expected: int  # the address of its type
    slot: int
    type_number: int
    flags: int
    rank: int


class Guard(NamedTuple):
    """A number is written to the slots from `storage_slot` on, as a NumberStorage."""

    kind: int
    source: int
    expected: int  # the address of its type, or for IDENTITY of the object
    slot: int = 0
    storage_slot: int = 0
    offset: int = 0  # of the wanted form in the storage
    lowest: int = 0  # or for FLOAT_BITS the bits
    highest: int = 0


WATCH_WORD, WATCH_ITEM, WATCH_ATTRIBUTE = range(3)


class WatchRecord(NamedTuple):
    kind: int
    place: int  # the address of a word, a dict or any object
    key: int
    expected: int  # 0 for none


class PairRecord(NamedTuple):
    slot: int
    other_slot: int
    equal: int


class Span(NamedTuple):
    slot: int
    start: int
    stop: int


PICK_RESULT, PICK_SCALAR, PICK_ARGUMENT = range(3)


class PickRecord(NamedTuple):
    kind: int
    place: int  # a slot, or which argument


# Records that change.


def _structure(name: str, *parts: str | tuple[str, Any]) -> Any:
    """Each part is a field's name and type, or the names of several words."""
    groups = [[(word, ctypes.c_int64) for word in part.split()] if isinstance(part, str) else [part] for part in parts]
    return type(name, (ctypes.Structure,), {"_fields_": [field for group in groups for field in group]})


def _gap(name: str, words: int) -> tuple[str, Any]:
    return name, ctypes.c_int64 * words


NumberStorage = _structure(
    "NumberStorage", "integer real imaginary", ("short_real", ctypes.c_int32), ("short_imaginary", ctypes.c_int32)
)

MAX_THREADS = 1024
SIZE_CLASSES = 256

State = _structure(
    "State",
    "threads array_type scalar_type bool_type int_type float_type complex_type "
    "new_array array_to_scalar memory_handler",
    _gap("apart", 16),  # what follows changes at every call
    "idle_limit idle_bytes next_victim spare_workspace tensor_writes",
    _gap("idle_blocks", SIZE_CLASSES),
)

BlockHeader = _structure("BlockHeader", "allocation capacity size_class next_idle")

# Words that different threads write lie 128 bytes apart, since CPUs fetch lines in pairs.
Member = _structure("Member", "tasks", _gap("apart", 15), "asleep alarm", _gap("rest", 14))

Pool = _structure(
    "Pool",
    "kernel addresses parameters first_task scratch thread_bytes float_mode members_now",
    _gap("apart", 8),
    "unfinished",
    _gap("further", 15),
    "taken started named openmp_parallel openmp_thread",
    _gap("rest", 11),
    ("members", Member * MAX_THREADS),
)

# What belongs to CPython and NumPy. `probes` checks each place that native code uses.

PyObject = _structure("PyObject", "references type size items")
PyNumber = _structure("PyNumber", "references type real imaginary")

NumpyArray = _structure(
    "NumpyArray",
    "references type data",
    ("rank", ctypes.c_int32),
    "shape strides base dtype",
    ("flags", ctypes.c_int32),
    "weak_references buffer_info memory_handler",
)
NumpyDType = _structure(
    "NumpyDType",
    "references type scalar_type",
    *[(name, ctypes.c_int8) for name in ("kind", "code", "byte_order", "unused")],
    ("type_number", ctypes.c_int32),
)
OWNS_DATA, ALIGNED, WRITEABLE = 0x4, 0x100, 0x400

TUPLE_ITEMS = tuple.__basicsize__
BYTES_DATA = bytes.__basicsize__ - 1
REFERENT = 2 * WORD  # in a weak reference

ABSENT: Any = object()
# Where attributes lie in their objects, in words, and what a null pointer there stands for.
ATTRIBUTES = {
    (CellType, "cell_contents"): (2, ABSENT),
    (FunctionType, "__code__"): (6, ABSENT),
    (FunctionType, "__defaults__"): (7, None),
    (FunctionType, "__kwdefaults__"): (8, None),
}

MethodDefinition = _structure("MethodDefinition", "name function", ("flags", ctypes.c_int), "documentation")
FAST_CALL, KEYWORDS = 0x80, 0x2

MemoryHandler = _structure(
    "MemoryHandler",
    ("name", ctypes.c_char * 127),
    ("version", ctypes.c_uint8),
    "context",
    ("functions", ctypes.c_int64 * 4),
)
HANDLER_CAPSULE = b"mem_handler"

# For fields of State, the name and the slot in NumPy's table.
NUMPY_FUNCTIONS = {"new_array": ("PyArray_NewFromDescr", 94), "array_to_scalar": ("PyArray_Return", 76)}
