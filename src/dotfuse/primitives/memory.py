"""A buffer with a descriptor."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from dotfuse.errors import ArgumentError, DTypeError, LimitError, ShapeError
from dotfuse.ir.types import U8, DType, Shape
from dotfuse.primitives.calls import site
from dotfuse.primitives.formats.descriptor import MemoryDesc
from dotfuse.primitives.formats.dtypes import NIBBLES
from dotfuse.primitives.graphs.pointwise import Reorder
from dotfuse.primitives.operands import Described
from dotfuse.runtime.arrays import address_of, as_array, as_view
from dotfuse.runtime.foreign import pin

_ALIGNMENT = 64
known_desc = lru_cache(maxsize=256)(MemoryDesc)


class Memory(Described):
    """An array in any layout. `np.asarray(memory)` is the logical array, which is a view where the layout is plain.

    `buffer` is any contiguous array or bytes-like object, and is not copied. Without one, the memory starts as zeros.
    """

    __slots__ = ("__weakref__", "buffer", "desc")

    def __init__(self, desc: MemoryDesc, buffer: Any = None) -> None:
        if not isinstance(desc, MemoryDesc):
            raise DTypeError(f"a Memory needs a MemoryDesc, not {desc!r:.200}")
        raw = _zeros(desc.nbytes) if buffer is None else _bytes_of(buffer, desc)
        cell = U8 if desc.dtype in NIBBLES else desc.dtype
        self.desc, self.lender = desc, buffer
        pin(buffer)
        # Every element in the order of storage, with padding and gaps. A 4-bit type has two in each byte.
        self.buffer: np.ndarray = raw[: min(desc.nbytes, raw.size - raw.size % cell.itemsize)].view(cell)
        if not self.buffer.flags.aligned:
            raise ArgumentError(f"the buffer's address is not aligned for {desc.dtype}")
        self.stored = self.buffer
        self.encoding = desc if desc.blocks or desc.dtype in NIBBLES else None
        if desc.dtype not in NIBBLES:
            strides = [stride * cell.itemsize for stride in desc.layout.strides]
            self.stored = np.ndarray(desc.layout.shape, cell, self.buffer.view(U8), strides=strides)

    @property
    def shape(self) -> Shape:
        return self.desc.dims

    @property
    def dtype(self) -> DType:
        return self.desc.dtype

    @property
    def ndim(self) -> int:
        return self.desc.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.desc.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.encoding is None:
            return np.array(self.stored.view(), dtype, copy=copy)
        if copy is False:
            raise ArgumentError(f"memory in {self.desc} cannot be seen as an array without a copy")
        plain = Memory(known_desc(self.shape, NIBBLES.get(self.dtype, self.dtype)))
        site(Reorder()).call(plain, self, None, None, None, None, None)
        return plain.stored.astype(self.dtype if dtype is None else dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.desc, self.buffer)

    def __repr__(self) -> str:
        return f"Memory({self.desc})"


def _zeros(size: int) -> np.ndarray:
    try:
        raw = np.zeros(size + _ALIGNMENT, U8)
    except MemoryError:
        raise LimitError(f"there is not enough memory for a buffer of {size} bytes") from None
    return raw[-address_of(raw) % _ALIGNMENT :]


def _bytes_of(buffer: Any, desc: MemoryDesc) -> np.ndarray:
    if hasattr(buffer, "_mask"):
        buffer = as_array(buffer)  # which refuses a masked array
    if not isinstance(buffer, np.ndarray):
        try:
            buffer = as_view(buffer) if hasattr(buffer, "__dlpack__") else np.frombuffer(buffer, U8)
        except (BufferError, TypeError, ValueError) as error:
            raise DTypeError(f"a {type(buffer).__name__} cannot be a Memory's buffer: {error}") from None
    if buffer.dtype not in (U8, desc.dtype) or buffer.dtype in NIBBLES:
        raise DTypeError(f"the buffer for {desc} must be of its type or of uint8, not {buffer.dtype}")
    if not buffer.flags.forc:
        raise ArgumentError("a Memory's buffer must be contiguous", hint="Give the descriptor strides instead.")
    needed = desc.bytes_for(desc.layout.span()[1])
    if buffer.nbytes < needed:
        raise ShapeError(f"{desc} needs {needed} bytes, but the buffer has {buffer.nbytes}")
    return np.asarray(buffer).ravel("K").view(U8)
