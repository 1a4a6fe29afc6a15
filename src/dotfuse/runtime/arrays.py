"""Users' arrays, in the form that generated code reads."""

from typing import Any

import numpy as np

from dotfuse.errors import DTypeError
from dotfuse.ir.layout import Layout, Strides, dense_strides
from dotfuse.ir.types import MAX_RANK, NAMES
from dotfuse.runtime.foreign import from_foreign


def as_array(thing: Any) -> np.ndarray:
    """A plain, aligned, native-order array whose strides are whole elements. It is a copy only if it must be."""
    array = thing if type(thing) is np.ndarray else as_view(thing)
    if is_addressable(array):
        return array
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if dtype not in NAMES:
        raise DTypeError(f"arrays of {array.dtype} are not supported", hint="Convert it with astype.")
    return array.astype(dtype)


def is_addressable(array: np.ndarray) -> bool:
    """Whether generated code can use this array where it lies."""
    flags = array.flags
    if array.dtype not in NAMES or not flags.aligned or array.ndim > MAX_RANK:
        return False
    steps = zip(array.shape, array.strides, strict=True)
    return flags.c_contiguous or all(size == 1 or stride % array.itemsize == 0 for size, stride in steps)


def element_strides(array: np.ndarray) -> Strides:
    """Strides in elements. Those that mean nothing, in an empty array or a dim of size 1, are the row-major ones."""
    dense = dense_strides(array.shape)
    if array.flags.c_contiguous:
        return dense
    steps = zip(array.shape, array.strides, dense, strict=True)
    return tuple([usual if size == 1 else stride // array.itemsize for size, stride, usual in steps])


def has_strides(array: np.ndarray, strides: Strides) -> bool:
    """Whether these strides, in elements, reach the same places as the array's own."""
    steps = zip(array.shape, array.strides, strides, strict=True)
    return array.size == 0 or all(size == 1 or own == stride * array.itemsize for size, own, stride in steps)


def copy_with_strides(array: np.ndarray, strides: Strides) -> np.ndarray:
    """A copy with these strides, in elements, which may be negative or zero."""
    start, stop = (place * array.itemsize for place in Layout(array.shape, strides).span())
    steps = [stride * array.itemsize for stride in strides]
    copy = np.ndarray(array.shape, array.dtype, np.empty(stop - start, np.uint8), -start, steps)
    copy[...] = array
    return copy


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


def as_view(thing: Any) -> np.ndarray:
    """A plain array, in whatever layout it has. If it is writeable, a write to it reaches `thing`."""
    if isinstance(thing, np.ndarray | np.generic):
        # Looking at the attribute first saves importing numpy.ma for other classes.
        if hasattr(thing, "_mask") and isinstance(thing, np.ma.MaskedArray):
            raise DTypeError(
                "masked arrays are not supported, since the mask would be ignored",
                hint="Pass array.filled(value), or the data and the mask as two arrays.",
            )
        return np.asarray(thing)
    if hasattr(thing, "__dlpack__"):
        return from_foreign(thing)
    raise DTypeError(f"expected an array, but got {type(thing).__name__}", hint="Convert it with np.asarray.")
