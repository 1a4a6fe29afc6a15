"""PyTorch's own objects, as far as we read them. Nothing may use these until the front end has verified them."""

import ctypes
from typing import NamedTuple

_WORD = ctypes.c_int64
INLINE_DIMS = 5  # a tensor with more keeps its sizes, then its strides, in a block of their own
DTYPE_BITS = 0xFFFF


class TensorObject(ctypes.Structure):
    _fields_ = (("references", _WORD), ("type", _WORD), ("tensor", _WORD))


class TensorImpl(ctypes.Structure):
    _fields_ = (
        ("header", _WORD * 2),
        ("storage", _WORD),
        ("metadata", _WORD * 2),
        ("version_counter", _WORD),  # null for a tensor that was made in inference mode
        ("python_object", _WORD),
        ("rank", _WORD),
        ("sizes", _WORD * INLINE_DIMS),
        ("strides", _WORD * INLINE_DIMS),
        *((name, _WORD) for name in ("offset", "elements", "dtype", "dispatch_keys")),
    )


class VersionCounter(ctypes.Structure):
    _fields_ = (("header", _WORD * 2), ("version", ctypes.c_int32))


class StorageImpl(ctypes.Structure):
    """PyTorch calls `before_write`, and then forgets it, when it next hands out a pointer that can be written to."""

    _fields_ = (
        ("header", _WORD * 2),
        *((name, _WORD) for name in ("data", "deleter", "context", "device", "nbytes")),
        *((name, ctypes.c_bool) for name in ("has_symbolic_size", "resizable", "received", "checks_writes")),
        ("before_write", _WORD),
        ("allocator", _WORD),
    )


class CheckRecord(NamedTuple):
    """What is expected of a call's arguments. Followed by an Expected for each."""

    tensor_type: int
    dispatch_keys: int
    inference_keys: int


class Expected(NamedTuple):
    itemsize: int  # 0 for an argument that is not checked
    dtype: int
    written: int
    frozen: int
