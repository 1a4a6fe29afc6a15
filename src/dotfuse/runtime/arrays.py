"""Users' arrays, in the form that generated code reads."""

from typing import Any

import numpy as np

from dotfuse.errors import DTypeError
from dotfuse.ir.layout import Layout, Strides, dense_strides
from dotfuse.ir.types import NAMES


def as_array(thing: Any) -> np.ndarray:
    """A plain, aligned, native-order array whose strides are whole elements. It is a copy only if it must be."""
    array = thing if type(thing) is np.ndarray else _plain(thing)
    if is_addressable(array):
        return array
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if dtype not in NAMES:
        raise DTypeError(f"arrays of {array.dtype} are not supported", hint="Convert it with astype.")
    return array.astype(dtype)


def is_addressable(array: np.ndarray) -> bool:
    """Whether generated code can use this array where it lies."""
    flags = array.flags
    if array.dtype not in NAMES or not flags.aligned:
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


def _plain(thing: Any) -> np.ndarray:
    if isinstance(thing, np.ndarray | np.generic):
        # Looking at the attribute first saves importing numpy.ma for other classes.
        if hasattr(thing, "_mask") and isinstance(thing, np.ma.MaskedArray):
            raise DTypeError(
                "masked arrays are not supported, since the mask would be ignored",
                hint="Pass array.filled(value), or the data and the mask as two arrays.",
            )
        return np.asarray(thing)
    if hasattr(thing, "__dlpack__"):
        return _from_dlpack(thing)
    raise DTypeError(f"expected an array, but got {type(thing).__name__}", hint="Convert it with np.asarray.")


def _from_dlpack(thing: Any) -> np.ndarray:
    if hasattr(thing, "is_neg") and thing.is_neg():  # PyTorch exports such a view with no word of its sign
        raise DTypeError("a lazily negated tensor does not hold its values", hint="Pass tensor.resolve_neg().")
    try:
        return np.from_dlpack(thing)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        refusal = error
    try:
        return _from_narrow_floats(thing)
    except (AttributeError, BufferError, KeyError, RuntimeError, TypeError, ValueError):
        raise DTypeError(f"cannot read a {type(thing).__name__} as an array in main memory: {refusal}") from refusal


def _from_narrow_floats(thing: Any) -> np.ndarray:
    """NumPy's DLPack reader lacks bf16 and the 8-bit floats, so they come by their library's own route."""
    dtype = {dtype.name: dtype for dtype in NAMES if dtype.isbuiltin == 2}[str(thing.dtype).removeprefix("torch.")]
    if type(thing.dtype).__module__ != "torch":
        return np.asarray(thing)
    import torch

    if thing.requires_grad:
        raise BufferError("a gradient would be lost")
    return np.from_dlpack(thing.view(torch.int16 if dtype.itemsize == 2 else torch.int8)).view(dtype)
