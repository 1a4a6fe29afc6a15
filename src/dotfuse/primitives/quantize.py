"""Weights in 8 or 4 bits, with a scale for each group of rows, which a product unpacks as it reads them."""

import operator
from typing import Any

import numpy as np

from dotfuse.arrays.shapes import corner
from dotfuse.errors import ArgumentError, DTypeError, ShapeError
from dotfuse.frontends.constant import snapshot
from dotfuse.ir import ops
from dotfuse.ir.build import cast, reshape, transpose
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.types import COMPLEX, F32, S32, DType, Shape
from dotfuse.primitives.graphs.arithmetic import working_dtype
from dotfuse.primitives.matmul import matmul
from dotfuse.primitives.operands import readable
from dotfuse.primitives.reorder import reorder

PANEL = 64  # columns that are stored together
_PER_WORD = 8  # 4-bit values
_LARGEST = {"int8": 127, "int4": 7}


class Quantized:
    """A [K, N] matrix of f32 weights, stored as small integers. It never changes.

    With P panels of columns and K padded to G whole groups, `scales` is f32 [P, G, PANEL]. For int8, `packed` is
    s8 [P, K, PANEL]. For int4 it is s32 [P, K / 8, PANEL], and a word holds 8 rows, the first in its lowest bits.
    """

    dtype: DType = F32
    ndim = 2
    is_weak = True  # `matmul` gives the type of the other operand

    def __init__(self, shape: Shape, kind: str, group_size: int, packed: np.ndarray, scales: np.ndarray) -> None:
        self.shape, self.kind, self.group_size = shape, kind, group_size
        self.packed, self.scales = snapshot(np.ascontiguousarray(packed)), snapshot(np.ascontiguousarray(scales))

    @property
    def nbytes(self) -> int:
        return self.packed.nbytes + self.scales.nbytes

    def as_graph(self) -> Node:
        panels, groups, _ = self.scales.shape
        levels = ops.constant(value=self.packed)
        if self.kind == "int4":
            shape = (panels, groups, self.group_size // _PER_WORD, _PER_WORD, PANEL)
            words = ops.broadcast(reshape(levels, (*shape[:3], PANEL)), shape=shape, dims=(0, 1, 2, 4))
            up = 28 - ops.iota(dtype=S32, shape=shape, dim=3) * 4
            levels = (words << up) >> 28
        else:
            levels = reshape(levels, (panels, groups, self.group_size, PANEL))
        last = levels.rank - 1
        scales = ops.broadcast(ops.constant(value=self.scales), shape=levels.shape, dims=(0, 1, last))
        weights = transpose(cast(levels, F32) * scales, (*range(1, last), 0, last))
        return corner(reshape(weights, (groups * self.group_size, panels * PANEL)), self.shape)

    def dequantize(self) -> np.ndarray:
        """The weights that a product uses, in f32."""
        return reorder(self, out=np.empty(self.shape, F32))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ArgumentError("quantised weights cannot be seen as an array without a copy")
        return np.asarray(self.dequantize(), dtype)

    # The operator gives the type that it would with the dequantised array, inside `jit` and out.
    def __rmatmul__(self, x: Any) -> Any:
        dtype = getattr(x, "dtype", None)
        return matmul(x, self, out_dtype=working_dtype([dtype]) if isinstance(dtype, np.dtype) else F32)

    def __matmul__(self, x: Any) -> Any:
        return matmul(self, x)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, Quantized) for x in (inputs[:1] if method == "at" else options.get("out", ()))):
            raise ArgumentError("quantised weights are read-only")
        if ufunc is np.matmul and inputs[1] is self and options.keys() <= {"out"}:
            return matmul(inputs[0], self, out=options["out"][0]) if options else self.__rmatmul__(inputs[0])
        return getattr(ufunc, method)(*(x.dequantize() if x is self else x for x in inputs), **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantized, (self.shape, self.kind, self.group_size, self.packed, self.scales)

    def __repr__(self) -> str:
        return f"Quantized(shape={self.shape}, kind={self.kind!r}, group_size={self.group_size})"


def quantize(w: Any, kind: str = "int8", group_size: int | None = 32) -> Quantized:
    """Round a [K, N] matrix to "int8" or "int4", with one scale for each `group_size` rows of a column.

    With `group_size=None`, a whole column has one scale.
    """
    if not isinstance(kind, str) or kind not in _LARGEST:
        raise ArgumentError(f"the kind {kind!r} is not one of {', '.join(map(repr, _LARGEST))}")
    weights = np.asarray(readable(w))
    if weights.ndim != 2:
        raise ShapeError(f"quantize takes a [K, N] matrix, not the shape {weights.shape}")
    if weights.dtype in COMPLEX:
        raise DTypeError(f"cannot quantise weights of {weights.dtype}")
    rows, columns = weights.shape
    group = _group_size(group_size, rows, _PER_WORD if kind == "int4" else 1)
    groups, panels = ceil_div(rows, group), ceil_div(columns, PANEL)

    padded = np.zeros((groups * group, panels * PANEL), F32)
    with np.errstate(over="ignore"):
        padded[:rows, :columns] = weights
    blocks = padded.reshape(groups, group, panels, PANEL).transpose(2, 0, 1, 3)
    peaks = np.maximum(blocks.max(axis=2), -blocks.min(axis=2))
    if not np.isfinite(peaks).all():
        place = tuple(map(int, np.argwhere(~np.isfinite(padded))[0]))
        raise ArgumentError(f"cannot quantise the weight {weights[place]} at {place}, which is not a finite f32")
    scales = peaks / F32.type(_LARGEST[kind])
    blocks /= np.where(scales > 0, scales, 1)[:, :, None]
    np.clip(np.rint(blocks, out=blocks), -_LARGEST[kind], _LARGEST[kind], out=blocks)
    packed = blocks.astype(np.int8, order="C").reshape(panels, groups * group, PANEL)
    return Quantized(weights.shape, kind, group, _words(packed) if kind == "int4" else packed, scales)


def _group_size(given: Any, rows: int, multiple: int) -> int:
    whole_column = round_up(max(rows, 1), multiple)
    if given is None:
        return whole_column
    if not hasattr(given, "__index__") or operator.index(given) < 1:
        raise ArgumentError(f"group_size must be a positive int or None, not {given!r}")
    if given < rows and given % multiple:
        raise ArgumentError(f"for int4, group_size must be a multiple of {multiple}, not {given}")
    return operator.index(given) if given < rows else whole_column


def _words(levels: np.ndarray) -> np.ndarray:
    words = np.zeros((levels.shape[0], levels.shape[1] // _PER_WORD, PANEL), S32)
    for row in range(_PER_WORD):
        words |= (levels[:, row::_PER_WORD] & 15).astype(S32) << 4 * row
    return words
