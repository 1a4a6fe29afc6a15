"""Test data in buffers. Addresses are worked out here from the tag alone, so that a wrong descriptor shows."""

import math

import numpy as np

from dotfuse.cli.bench.values import tag_for_rank
from dotfuse.errors import ArgumentError
from dotfuse.ir.once import made_once
from dotfuse.ir.types import Shape
from dotfuse.primitives.formats.descriptor import MemoryDesc
from dotfuse.primitives.formats.dtypes import as_dtype
from dotfuse.primitives.memory import Memory

INTEGER_RANGES = {"s4": (-8, 7), "u4": (0, 15), "s8": (-128, 127), "u8": (0, 255), "s32": (-(2**31), 2**31 - 1)}
# Fills padding and gaps before a run. It is NaN in every float type.
POISON = 0xFF


def rounded(values: np.ndarray, dtype: str) -> np.ndarray:
    """The nearest values that `dtype` holds, in f64."""
    if dtype in INTEGER_RANGES:
        return np.clip(np.rint(np.nan_to_num(values)), *INTEGER_RANGES[dtype])
    return values.astype(as_dtype(dtype)).astype(np.float64)


def random_values(rng: np.random.Generator, shape: Shape, dtype: str, largest: int) -> np.ndarray:
    """Whole numbers, or quarters for floats, whose sums and products f32 holds exactly."""
    if dtype in INTEGER_RANGES:
        low, high = INTEGER_RANGES[dtype]
        return rng.integers(max(low, -largest), min(high, largest) + 1, shape, np.int16).astype(np.float64)
    return rounded(rng.integers(-4 * largest, 4 * largest + 1, shape, np.int16) / 4, dtype)


class Sample:
    """A buffer in some layout, which starts as poison."""

    def __init__(self, shape: Shape, dtype: str, tag: str = "any", strides: Shape | None = None) -> None:
        if strides and tag not in ("any", "abx"):
            raise ArgumentError(f"one tensor has both the tag {tag!r} and strides")
        self.shape, self.dtype, self.strides = shape, dtype, strides
        self.tag = tag_for_rank("abx" if tag == "any" else tag, len(shape))
        self.desc = MemoryDesc(shape, dtype, None if strides else str(self.tag), strides)
        self.bytes = np.full(self.desc.nbytes, POISON, np.uint8)

    def operand(self) -> Memory:
        return Memory(self.desc, self.bytes)

    def write(self, values: np.ndarray) -> np.ndarray:
        """Store `values` with zero padding, and give what the tensor then holds."""
        cells = self._cells()
        if self.tag.blocks:
            cells[...] = 0
        cells[self._offsets] = values
        if self.dtype in ("s4", "u4"):
            self.bytes[...] = (cells[0::2] & 15 | cells[1::2] << 4).view(np.uint8)
        return self.read() if self.strides else values

    def read(self) -> np.ndarray:
        return self._cells()[self._offsets].astype(np.float64)

    def outside(self) -> np.ndarray:
        """The bytes, or nibbles, of the padding and gaps."""
        cells = self._cells()
        if cells.size == math.prod(self.shape):
            return np.empty(0, np.uint8)
        return np.delete(cells, self._offsets.ravel()).view(np.uint8)

    def _cells(self) -> np.ndarray:
        if self.dtype not in ("s4", "u4"):
            return self.bytes.view(as_dtype(self.dtype))
        pairs = self.bytes.view(np.int8 if self.dtype == "s4" else np.uint8)
        return np.stack([pairs << 4 >> 4, pairs >> 4], axis=1).ravel()

    @made_once
    def _offsets(self) -> np.ndarray:
        rest = list(np.indices(self.shape, sparse=True))
        if self.strides:
            return np.asarray(sum(index * stride for index, stride in zip(rest, self.strides, strict=True)))
        # Read the index as a number in mixed radix, from its lowest digit.
        terms: list[np.ndarray | int] = [0] * len(rest)
        sizes, weight = list(self.shape), 1
        for dim, size in reversed(self.tag.blocks):
            rest[dim], digit = np.divmod(rest[dim], size)
            terms[dim] += digit * weight
            sizes[dim], weight = -(-sizes[dim] // size), weight * size
        for dim in reversed(self.tag.order):
            terms[dim] += rest[dim] * weight
            weight *= sizes[dim]
        return np.asarray(sum(terms))
