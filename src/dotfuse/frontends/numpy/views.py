"""Views as NumPy has them, and the nodes that read and write through one.

A traced array's storage is a node whose dims are in memory order, so it is always row-major. A view is a type, a shape,
and strides and an offset in bytes. NumPy itself works out each new view, on a stand-in whose memory is never touched.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dotfuse.errors import LimitError
from dotfuse.frontends.numpy.blame import unsupported, user_source
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Layout, dense_strides
from dotfuse.ir.types import COMPLEX, PRED, S64, U8, DType, Shape, real_part

Order = tuple[int, ...]


class View(NamedTuple):
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    writeable: bool = True

    @staticmethod
    @lru_cache(maxsize=1024)
    def dense(dtype: DType, shape: Shape, order: Order | None = None, writeable: bool = True) -> "View":
        return View(
            dtype, shape, tuple(stride * dtype.itemsize for stride in dense_strides(shape, order)), 0, writeable
        )

    @staticmethod
    def of(array: np.ndarray, base: np.ndarray) -> "View":
        return View(array.dtype, array.shape, array.strides, address(array) - address(base), array.flags.writeable)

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


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def memory_order(shape: Shape, strides: Sequence[int]) -> Order | None:
    """The dims from outermost to innermost, or None for row-major. A dim that does not move keeps its place."""
    moving = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
    ranked = sorted(moving, key=lambda dim: -abs(strides[dim]))
    if ranked == moving:
        return None
    places = dict(zip(moving, ranked, strict=True))
    return tuple(places.get(dim, dim) for dim in range(len(shape)))


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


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


def reinterpret(x: Node, dtype: DType) -> Node:
    """The bytes of `x` as a flat array of `dtype`. Bytes that do not fill an element are dropped."""
    if x.dtype != dtype:
        if x.dtype in COMPLEX:
            parts = [build.reshape(ops.elementwise(part, x), (x.size, 1)) for part in ("real", "imag")]
            return reinterpret(ops.concatenate(*parts, dim=1), dtype)
        if x.dtype == PRED or dtype == PRED:
            return build.cast(
                reinterpret(build.cast(x, U8) if x.dtype == PRED else x, U8 if dtype == PRED else dtype), dtype
            )
        if dtype in COMPLEX:
            x = reinterpret(x, real_part(dtype))
            return ops.elementwise("complex", *(build.slice_dim(x, 0, start, x.size // 2 * 2, 2) for start in (0, 1)))
        if (ratio := dtype.itemsize // x.dtype.itemsize) > 1:
            whole = build.slice_dim(build.reshape(x, (x.size,)), 0, 0, x.size // ratio * ratio)
            x = build.reshape(whole, (x.size // ratio, ratio))
        x = ops.bitcast_convert(x, dtype=dtype)
    return build.reshape(x, (x.size,))


class _Block(NamedTuple):
    """A layout as a slice of the storage, once that is reshaped to `base`."""

    base: Shape
    starts: list[int]
    sizes: list[int]
    steps: list[int]
    moving: list[int]  # the view's dims that are longer than 1 and not broadcast, outermost first
    reversed_dims: list[int]


def _block_of(layout: Layout, shape: Shape) -> _Block | None:
    moving = sorted((dim for dim, stride in enumerate(layout.strides) if stride), key=lambda d: -abs(layout.strides[d]))
    runs = Layout(tuple(layout.shape[d] for d in moving), tuple(abs(layout.strides[d]) for d in moving))
    pitches = (math.prod(shape), *runs.strides, 1)
    nested = tuple(pitches[i] // pitches[i + 1] for i in range(len(pitches) - 1))
    for base, walked in ((shape, runs), (shape, runs.merged()), (nested, runs), ((pitches[0],), runs.merged())):
        if math.prod(base) != pitches[0]:
            continue
        units = dense_strides(base)
        starts = [layout.span()[0] // unit % size for unit, size in zip(units, base, strict=True)]
        sizes, steps = [1] * len(base), [1] * len(base)
        for size, stride in zip(walked.shape, walked.strides, strict=True):
            dim = next(dim for dim, unit in enumerate(units) if unit <= stride)
            step, rest = divmod(stride, units[dim])
            if rest or sizes[dim] > 1 or starts[dim] + (size - 1) * step >= base[dim]:
                break
            sizes[dim], steps[dim] = size, step
        else:
            return _Block(base, starts, sizes, steps, moving, [dim for dim in moving if layout.strides[dim] < 0])
    return None


def _flipped(x: Node, dims: Sequence[int]) -> Node:
    return ops.reverse(x, dims=sorted(dims)) if dims else x


def _read_layout(x: Node, layout: Layout) -> Node:
    block = _block_of(layout, x.shape)
    if block is None:
        return ops.window(x, layout=layout)
    if tuple(block.sizes) != block.base:
        limits = [a + (n - 1) * step + 1 for a, n, step in zip(block.starts, block.sizes, block.steps, strict=True)]
        x = ops.slice_(build.reshape(x, block.base), starts=block.starts, limits=limits, strides=block.steps)
    kept = [size if stride else 1 for size, stride in zip(layout.shape, layout.strides, strict=True)]
    order = memory_order(layout.shape, layout.strides) or range(len(kept))
    x = build.transpose(build.reshape(x, [kept[dim] for dim in order]), inverse(order))
    return build.broadcast_to(_flipped(x, block.reversed_dims), layout.shape)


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
        storage = (
            build.reshape(reinterpret(storage, view.dtype), storage.shape)
            if view.dtype.itemsize == storage.dtype.itemsize
            else reinterpret(storage, view.dtype)
        )
    return _read_layout(storage, view.in_elements())


def replace_combiner(dtype: DType) -> Any:
    return build.scalar_graph([dtype, dtype], lambda old, new: [new], "replace")


def _write_layout(x: Node, layout: Layout, value: Node) -> Node:
    block = _block_of(layout, x.shape)
    if block is None or max(block.steps, default=1) > 1 or math.prod(block.sizes) != value.size:
        places = _read_layout(ops.iota(dtype=S64, shape=(x.size,), dim=0), layout)
        return ops.scatter(
            build.reshape(x, (x.size,)),
            places,
            value,
            window_dims=(),
            inserted_dims=(0,),
            index_map=(0,),
            index_vector_dim=places.rank,
            combiner=replace_combiner(x.dtype),
        )
    order = memory_order(layout.shape, layout.strides) or range(value.rank)
    value = build.transpose(_flipped(value, block.reversed_dims), order)
    if value.size == x.size:
        return value
    starts = [build.scalar(start, S64) for start in block.starts]
    return ops.dynamic_update_slice(build.reshape(x, block.base), build.reshape(value, block.sizes), *starts)


def write(storage: Node, view: View, value: Node) -> Node:
    """The storage after `value`, which has the view's type and shape, is assigned through the view."""
    if 0 in view.shape:
        return storage
    if part := _part_of(storage, view):
        old = read(storage, part[0])
        parts = [value if name == part[1] else ops.elementwise(name, old) for name in ("real", "imag")]
        return write(storage, part[0], ops.elementwise("complex", *parts))
    if view.dtype == storage.dtype:
        return build.reshape(_write_layout(storage, view.in_elements(), value), storage.shape)
    changed = reinterpret(_write_layout(reinterpret(storage, view.dtype), view.in_elements(), value), storage.dtype)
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
            "data": (address(owner) + view.offset, not (view.writeable and owner.flags.writeable)),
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
