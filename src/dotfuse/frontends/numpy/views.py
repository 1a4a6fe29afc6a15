"""Views as NumPy has them, and the nodes that read and write through one.

A traced array's storage is a node whose dims are in memory order, so it is always row-major. A view is a type, a shape,
and strides and an offset in bytes. NumPy itself works out each new view, on a stand-in whose memory is never touched.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dotfuse.arrays.strided import Order, read_layout, reinterpret, write_layout
from dotfuse.errors import LimitError
from dotfuse.frontends.numpy.blame import unsupported, user_source
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Layout, dense_strides
from dotfuse.ir.types import COMPLEX, DType, Shape, real_part
from dotfuse.runtime.arrays import address_of


class View(NamedTuple):
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    writeable: bool = True

    @staticmethod
    @lru_cache(maxsize=1024)
    def dense(dtype: DType, shape: Shape, order: Order | None = None, writeable: bool = True) -> "View":
        strides = tuple(stride * dtype.itemsize for stride in dense_strides(shape, order))
        return View(dtype, shape, strides, 0, writeable)

    @staticmethod
    def of(array: np.ndarray, base: np.ndarray) -> "View":
        offset = address_of(array) - address_of(base)
        return View(array.dtype, array.shape, array.strides, offset, array.flags.writeable)

    def over(self, memory: np.ndarray) -> np.ndarray:
        """This view of a row-major array."""
        array = np.ndarray(self.shape, self.dtype, memory, 0 if 0 in self.shape else self.offset, self.strides)
        if not self.writeable:
            array.flags.writeable = False
        return array

    def stand_in(self) -> tuple[np.ndarray, np.ndarray]:
        """An array with this layout, and the memory under it."""
        size = Layout(self.shape, self.strides, self.offset).span()[1] + self.dtype.itemsize
        try:
            memory = np.empty(size, np.uint8)
        except MemoryError:
            raise LimitError(f"an array of shape {self.shape} is too large to address", user_source()) from None
        return self.over(memory), memory

    def in_elements(self) -> Layout:
        size = self.dtype.itemsize
        strides = tuple(stride if length > 1 else 0 for length, stride in zip(self.shape, self.strides, strict=True))
        if self.offset % size or any(stride % size for stride in strides):
            raise unsupported(f"a view of {self.dtype} that starts inside an element")
        return Layout(self.shape, tuple(stride // size for stride in strides), self.offset // size)


def reshaped_strides(shape: Shape, strides: Sequence[int], wanted: Shape) -> tuple[int, ...] | None:
    """The strides that give the same elements the `wanted` shape, if there are any."""
    if 0 in wanted:
        return (0,) * len(wanted)
    merged = Layout(shape, tuple(strides)).merged()
    runs = list(zip(merged.shape, merged.strides, strict=True))
    found, left, stride = [], 1, 0
    for size in reversed(wanted):
        if left == 1 and size > 1:
            left, stride = runs.pop()
        if left % size:
            return None
        found.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(found))


def _part_of(storage: Node, view: View) -> tuple[View, str] | None:
    """For `z.real` and `z.imag`, the view of the complex numbers and the name of the part."""
    size = storage.dtype.itemsize
    if storage.dtype not in COMPLEX or view.dtype != real_part(storage.dtype) or any(s % size for s in view.strides):
        return None
    within = view.offset % size
    return view._replace(dtype=storage.dtype, offset=view.offset - within), "imag" if within else "real"


def read(storage: Node, view: View) -> Node:
    if 0 in view.shape:
        return build.full(0, view.dtype, view.shape)
    if part := _part_of(storage, view):
        return ops.elementwise(part[1], read(storage, part[0]))
    if view.dtype != storage.dtype:
        flat = reinterpret(storage, view.dtype)
        storage = build.reshape(flat, storage.shape) if view.dtype.itemsize == storage.dtype.itemsize else flat
    return read_layout(storage, view.in_elements())


def write(storage: Node, view: View, value: Node) -> Node:
    """The storage after `value`, which has the view's type and shape, is assigned through the view."""
    if 0 in view.shape:
        return storage
    if part := _part_of(storage, view):
        old = read(storage, part[0])
        parts = [value if name == part[1] else ops.elementwise(name, old) for name in ("real", "imag")]
        return write(storage, part[0], ops.elementwise("complex", *parts))
    if view.dtype == storage.dtype:
        return build.reshape(write_layout(storage, view.in_elements(), value), storage.shape)
    changed = reinterpret(write_layout(reinterpret(storage, view.dtype), view.in_elements(), value), storage.dtype)
    if changed.size < storage.size:
        rest = build.slice_dim(build.reshape(storage, (storage.size,)), 0, changed.size, storage.size)
        changed = ops.concatenate(changed, rest, dim=0)
    return build.reshape(changed, storage.shape)


def real_layout(view: View, base: np.ndarray) -> View:
    """A view of storage that mirrors `base`, as strides and an offset in the actual memory of `base`."""
    units = View.dense(base.dtype, base.shape).strides

    def place(offset: int) -> int:
        moved = 0
        for unit, stride in zip(units, base.strides, strict=True):
            count, offset = divmod(offset, unit)
            moved += count * stride
        return moved + offset

    start = place(view.offset)
    steps = zip(view.shape, view.strides, strict=True)
    return view._replace(strides=tuple(place(view.offset + s) - start if n > 1 else s for n, s in steps), offset=start)


class _Span:
    """Describes memory to NumPy, and keeps its owner alive."""

    def __init__(self, owner: np.ndarray, view: View) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address_of(owner) + view.offset, not (view.writeable and owner.flags.writeable)),
            "typestr": f"|V{view.dtype.itemsize}",
            "shape": view.shape,
            "strides": view.strides,
        }


def view_of(base: np.ndarray, view: View | None) -> np.ndarray:
    """The actual array that a view of storage stands for. `base` has any strides."""
    if view is None:
        return base
    if base.flags.c_contiguous:
        return view.over(base)
    return np.asarray(_Span(base, real_layout(view, base))).view(view.dtype)
