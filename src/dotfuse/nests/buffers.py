"""Memory before it has addresses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dotfuse.ir.layout import Layout, dense_strides
from dotfuse.ir.types import ArrayType, DType
from dotfuse.program.steps import Space


class Buffer:
    """A run of bytes. One whose `home` is set shares that buffer's memory."""

    __slots__ = ("array", "home", "lead", "nbytes", "number", "space")

    def __init__(self, nbytes: int, space: Space = Space.ARENA, number: int = 0, array: np.ndarray | None = None):
        self.nbytes, self.space, self.number, self.array = nbytes, space, number, array
        self.lead = 0  # the bytes before position zero, which negative strides reach
        self.home: Buffer | None = None

    @property
    def owner(self) -> Buffer:
        owner = self
        while owner.home is not None:
            owner = owner.home
        if self.home is not None:
            self.home = owner
        return owner


class Stored(NamedTuple):
    """Where an array's elements are."""

    buffer: Buffer
    dtype: DType
    layout: Layout

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.dtype, self.layout.shape)


def temporary(dtype: DType, layout: Layout) -> Stored:
    low, high = layout.span()
    buffer = Buffer((high - low) * dtype.itemsize)
    buffer.lead = -low * dtype.itemsize
    return Stored(buffer, dtype, layout)


def dense_temporary(type: ArrayType, order: list[int] | None = None) -> Stored:
    return Stored(Buffer(type.nbytes), type.dtype, Layout(type.shape, dense_strides(type.shape, order)))


def stored_constant(array: np.ndarray) -> Stored:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Stored(Buffer(array.nbytes, Space.CONSTANT, array=array), array.dtype, Layout(array.shape, strides))
