"""Arrays of other libraries. PyTorch's skip DLPack, which exports some tensors whose memory is not their value."""

import sys
from functools import cache
from typing import Any

import numpy as np

from dotfuse.errors import ArgumentError, DotfuseError, DTypeError
from dotfuse.ir.types import NAMES, DType

_FROM_ML_DTYPES = 2  # as a dtype's `isbuiltin`
_DTYPES = {dtype.name: dtype for dtype in NAMES}
_is_stored_as_it_is: dict[int, bool] = {}  # by a tensor's dispatch keys, which say what kind it is


@cache
def _internals() -> Any:
    """They import PyTorch, so they wait until a tensor is seen."""
    from dotfuse.runtime import torch_internals

    return torch_internals


def is_tensor(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch"), "Tensor", ()))


def count_write(thing: Any) -> None:
    """Tell autograd, if this is a PyTorch tensor, that it is changed in place."""
    if is_tensor(thing):
        sys.modules["torch"].autograd.graph.increment_version(thing)


def pin(thing: Any) -> None:
    """If this is a PyTorch tensor, keep its storage from being resized, as `.numpy()` does."""
    if is_tensor(thing) and has_own_memory(thing):
        torch = sys.modules["torch"]
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(thing.untyped_storage()).numpy()


def has_own_memory(tensor: Any) -> bool:
    """Whether a PyTorch tensor's elements are meant to lie in its storage, in main memory."""
    torch, internals = sys.modules["torch"], _internals()
    if tensor.layout != torch.strided or not tensor.is_cpu or tensor.is_nested or internals.is_zero_tensor(tensor):
        return False
    return internals.has_own_storage(tensor)


def stored_bytes(tensor: Any) -> int:
    """How large its storage must be."""
    count = tensor.numel()
    if count and not tensor.is_contiguous():
        count = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return count and (tensor.storage_offset() + count) * tensor.element_size()


def check_storage(tensor: Any, error: type[DotfuseError] = ArgumentError) -> None:
    storage = tensor.untyped_storage()
    if (needed := stored_bytes(tensor)) > (held := storage.nbytes() if storage.data_ptr() else 0):
        raise error(f"a tensor of shape {tuple(tensor.shape)} needs {needed} bytes, but its storage has {held}")


class _Lender:
    """Shows NumPy a tensor's memory, and keeps it alive."""

    __slots__ = ("__array_interface__", "storage")
    __array_interface__: dict[str, Any]
    storage: Any


def view_of_tensor(tensor: Any, writeable: bool = True) -> np.ndarray:
    """For one that is known to hold its values. Unlike `.numpy()`, this leaves its storage resizable."""
    dtype, code = _numpy_dtype(tensor.dtype)
    if not (address := tensor.data_ptr() if writeable else tensor.const_data_ptr()):
        return np.empty(tensor.shape, dtype)  # it has no elements
    strides = None if tensor.is_contiguous() else tuple(stride * dtype.itemsize for stride in tensor.stride())
    lender = _Lender()
    lender.storage = tensor.untyped_storage()
    lender.__array_interface__ = {
        "version": 3,
        "data": (address, not writeable),
        "typestr": code,
        "shape": tensor.shape,
        "strides": strides,
    }
    array = np.asarray(lender)
    return array if array.dtype is dtype else array.view(dtype)


@cache
def _numpy_dtype(theirs: Any) -> tuple[DType, str]:
    """With the code of a type that carries it through the array interface."""
    if (dtype := _DTYPES.get(str(theirs).removeprefix("torch."))) is None:
        raise TypeError(f"it has the type {theirs}")
    return dtype, f"V{dtype.itemsize}" if dtype.isbuiltin == _FROM_ML_DTYPES else dtype.str


def from_foreign(thing: Any) -> np.ndarray:
    """A view of its memory. For a tensor whose values are not stored as they are, a read-only copy."""
    try:
        return _from_tensor(thing) if is_tensor(thing) else _from_dlpack(thing)
    except DotfuseError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as refusal:
        raise DTypeError(f"cannot read a {type(thing).__name__} as an array in main memory: {refusal}") from refusal


def _from_dlpack(thing: Any) -> np.ndarray:
    try:
        return np.from_dlpack(thing)
    except (BufferError, RuntimeError):
        # NumPy's reader lacks bf16 and the 8-bit floats, so they come by their library's own route.
        if (dtype := _DTYPES.get(str(getattr(thing, "dtype", None)))) is None or dtype.isbuiltin != _FROM_ML_DTYPES:
            raise
        return np.asarray(thing)


def _from_tensor(tensor: Any) -> np.ndarray:
    if tensor.requires_grad:
        raise BufferError("a gradient would be lost, so use tensor.detach()")
    keys = _internals().dispatch_keys(tensor).raw_repr()
    if keys not in _is_stored_as_it_is:
        _is_stored_as_it_is[keys] = has_own_memory(tensor) and not (tensor.is_conj() or tensor.is_neg())
    if not _is_stored_as_it_is[keys]:
        copy = view_of_tensor(_resolved(tensor))
        copy.flags.writeable = False
        return copy
    check_storage(tensor)
    return view_of_tensor(tensor)


def _resolved(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if has_own_memory(tensor):
        check_storage(tensor)
        copy = tensor.resolve_conj().resolve_neg()
    elif _internals().is_zero_tensor(tensor):
        copy = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    else:
        copy = tensor if tensor.layout == torch.strided or tensor.is_nested else tensor.to_dense()
    if not has_own_memory(copy):
        raise BufferError("it is nested, wraps another tensor, or is not on the CPU")
    return copy
