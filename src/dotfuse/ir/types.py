"""Element types and array types."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

DType = np.dtype[Any]
Shape = tuple[int, ...]

PRED: DType = np.dtype(np.bool_)
S8, S16, S32, S64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
F16, F32, F64, C64, C128 = (np.dtype(code) for code in ("f2", "f4", "f8", "c8", "c16"))
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F8E4M3FN: DType = np.dtype(ml_dtypes.float8_e4m3fn)
F8E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)

BY_NAME: dict[str, DType] = {
    "pred": PRED, "s8": S8, "s16": S16, "s32": S32, "s64": S64, "u8": U8, "u16": U16, "u32": U32, "u64": U64,
    "f8e4m3fn": F8E4M3FN, "f8e5m2": F8E5M2, "f16": F16, "bf16": BF16, "f32": F32, "f64": F64, "c64": C64, "c128": C128,
}  # fmt: skip
NAMES = {dtype: name for name, dtype in BY_NAME.items()}

SIGNED = frozenset({S8, S16, S32, S64})
UNSIGNED = frozenset({U8, U16, U32, U64})
INTEGERS = SIGNED | UNSIGNED
NARROW_FLOATS = frozenset({F8E4M3FN, F8E5M2, F16, BF16})
FLOATS = NARROW_FLOATS | {F32, F64}
COMPLEX = frozenset({C64, C128})
INEXACT = FLOATS | COMPLEX
NUMBERS = INTEGERS | INEXACT
ALL = NUMBERS | {PRED}

MAX_RANK = 32
MAX_ELEMENTS = 2**48


def real_part(dtype: DType) -> DType:
    """The type of one component of a complex type. Any other type is its own real part."""
    return {C64: F32, C128: F64}.get(dtype, dtype)


def unsigned_like(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def signed_like(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


class ArrayType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{NAMES.get(self.dtype, self.dtype)}[{','.join(map(str, self.shape))}]"
