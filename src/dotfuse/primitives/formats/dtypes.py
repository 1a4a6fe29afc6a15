"""The element types of primitives: the IR's, and two 4-bit integers that exist only in memory."""

from typing import Any

import ml_dtypes
import numpy as np

from dotfuse.errors import DTypeError
from dotfuse.ir.types import ALL, BY_NAME, F8E4M3FN, F8E5M2, NAMES, S8, U8, DType

S4: DType = np.dtype(ml_dtypes.int4)
U4: DType = np.dtype(ml_dtypes.uint4)
# What each 4-bit type is computed in.
NIBBLES = {S4: S8, U4: U8}

ONEDNN_NAMES = NAMES | {F8E4M3FN: "f8_e4m3", F8E5M2: "f8_e5m2", S4: "s4", U4: "u4"}
# NumPy reads "f16" as a 16-byte float and "u8" as an 8-byte integer, which no user of these names means.
_KNOWN: dict[Any, DType] = BY_NAME | {
    spec: dtype for dtype, name in ONEDNN_NAMES.items() for spec in (name, dtype.name, dtype.type, dtype)
}


def as_dtype(spec: Any) -> DType:
    """A type from one of oneDNN's or HLO's names, or from whatever `np.dtype` takes."""
    try:
        if spec in _KNOWN:
            return _KNOWN[spec]
        dtype = np.dtype(spec).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{spec!r} is not an element type") from None
    if dtype not in ALL and dtype not in NIBBLES:
        raise DTypeError(f"the element type {dtype} is not supported")
    return dtype
