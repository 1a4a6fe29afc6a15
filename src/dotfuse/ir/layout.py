"""A layout is sizes, strides and an offset, all counted in elements."""

from collections.abc import Sequence
from typing import NamedTuple

from dotfuse.ir.types import Shape

Strides = tuple[int, ...]


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Strides:
    """Strides with no gaps. `order` lists the dims from outermost to innermost, row-major by default."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def interleaves(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether some dim steps inside the extent of a dim with a smaller stride, so that elements might overlap."""
    reach = 1
    for stride, size in sorted((abs(stride), size) for size, stride in zip(sizes, strides, strict=True) if size > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


class Layout(NamedTuple):
    shape: Shape
    strides: Strides
    offset: int = 0

    @staticmethod
    def of(shape: Shape, strides: Strides | None = None) -> "Layout":
        return Layout(shape, dense_strides(shape) if strides is None else strides)

    def span(self) -> tuple[int, int]:
        """The lowest position touched, and one past the highest."""
        if 0 in self.shape:
            return self.offset, self.offset
        ends = [self.offset, self.offset + 1]
        for size, stride in zip(self.shape, self.strides, strict=True):
            ends[stride > 0] += (size - 1) * stride
        return ends[0], ends[1]

    def merged(self) -> "Layout":
        """The same positions in the same order, in as few dims as possible. No dim of size 1 is left."""
        shape: list[int] = []
        strides: list[int] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1:
                continue
            if shape and strides[-1] == size * stride:
                shape[-1] *= size
                strides[-1] = stride
            else:
                shape.append(size)
                strides.append(stride)
        return Layout(tuple(shape), tuple(strides), self.offset)

    @property
    def is_row_major(self) -> bool:
        return self.merged().strides in ((), (1,))


class Indices(NamedTuple):
    """As a `range` with a positive step, whose ends may vary."""

    start: int
    length: int
    step: int = 1

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step

    def at(self, inner: "Indices") -> "Indices":
        return Indices(self.start + inner.start * self.step, inner.length, self.step * inner.step)


def clamped(size: int, start: int | None, stop: int | None, step: int = 1) -> Indices:
    """What Python's `[start:stop:step]` takes."""
    low, high = (
        default if end is None else max(end + size, 0) if end < 0 else min(end, size)
        for end, default in ((start, 0), (stop, size))
    )
    return Indices(low, max(ceil_div(high - low, step), 0), step)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple
