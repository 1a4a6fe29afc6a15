"""How eager converts operands and reads dims."""

from typing import Any

import ml_dtypes
import torch

from dotfuse.arrays.elementwise import clip, number, where
from dotfuse.arrays.shapes import Ints
from dotfuse.frontends.torch.tensors import DTYPES, TORCH_DTYPES
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.sizes import value_of
from dotfuse.ir.types import F8E4M3FN, F32, F64, FLOATS, INTEGERS, NARROW_FLOATS, S32, S64, U8, U32, U64, DType


def _wrapped(x: Node, dtype: DType) -> Node:
    """A float as an integer. Eager goes through a signed type of 32 or 64 bits, so what does not fit wraps."""
    if dtype == U64:
        return where(x < 0, build.cast(build.cast(x, S64), U64), build.cast(x, U64))
    through = S64 if dtype in (S64, U32) or (x.dtype, dtype) == (F64, U8) else S32
    return build.cast(build.cast(x, through), dtype)


def converted(x: Node, dtype: DType) -> Node:
    """A conversion by eager's rules, which differ from HLO's."""
    if x.dtype == dtype:
        return x
    if x.dtype in FLOATS and dtype in INTEGERS:
        return _wrapped(x, dtype)
    if dtype in NARROW_FLOATS:
        x = build.cast(x, F32)
    if dtype == F8E4M3FN:  # it has no infinity, and saturates
        largest = float(ml_dtypes.finfo(dtype).max)
        x = clip(x, -largest, largest)
    return build.cast(x, dtype)


def as_node(x: Any, dtype: DType) -> Node:
    return converted(x, dtype) if isinstance(x, Node) else number(x, dtype)


def promoted(a: Any, b: Any) -> DType:
    """The type in which eager compares two operands."""
    if isinstance(a, Node) and isinstance(b, Node) and a.dtype == b.dtype:
        return a.dtype
    samples = [
        torch.empty((0,) if x.rank else (), dtype=TORCH_DTYPES[x.dtype], device="cpu")
        if isinstance(x, Node)
        else value_of(x)
        for x in (a, b)
    ]
    return DTYPES[torch.result_type(*samples)]


def axis(x: Node, dim: int) -> int:
    """A dim counted from the front. A scalar has the dims 0 and -1."""
    return dim % max(x.rank, 1)


def axes(x: Node, dims: Ints | int | None) -> list[int]:
    """The dims that a reduction names, where naming none means all."""
    if isinstance(dims, int):
        dims = [dims]
    return sorted(dim % x.rank for dim in dims) if dims and x.rank else list(range(x.rank))


def per_dim(values: Ints | int, rank: int) -> list[int]:
    """ATen lets one number stand for every spatial dim."""
    values = [values] if isinstance(values, int) else list(values)
    return values * rank if len(values) == 1 else values
