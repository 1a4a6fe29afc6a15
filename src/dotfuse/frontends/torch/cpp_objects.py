"""All that reaches into PyTorch's C++ objects. If they are not laid out as we expect, callers take slow paths."""

import ctypes
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import Any

import torch

from dotfuse.runtime.abi.records import packed
from dotfuse.runtime.abi.torch_records import (
    DTYPE_BITS,
    CheckRecord,
    Expected,
    StorageImpl,
    TensorImpl,
    TensorObject,
    VersionCounter,
)
from dotfuse.runtime.core import core
from dotfuse.runtime.loading.loader import NativeSpec, load_kernels
from dotfuse.runtime.torch_internals import allocate, dispatch_keys, lazy_clone, record_address, version, without_modes
from dotfuse.targets.host import available_targets

_CHECKS = NativeSpec("tensors", "write_tensor_checks", exports=("admit", "count_write"), resident=True)


def _native(name: str) -> int:
    return load_kernels([_CHECKS], available_targets()[0])[_CHECKS].addresses[name]


def _sample(shape: Sequence[int] = (), dtype: torch.dtype = torch.float32, inference: bool = False) -> torch.Tensor:
    with without_modes(inference):
        strides = [3 * stride for stride in range(len(shape), 0, -1)]
        return allocate(tuple(shape), tuple(strides), dtype)


def _tensor_record(tensor: torch.Tensor) -> TensorImpl:
    return TensorImpl.from_address(record_address(tensor))


def _storage_record(storage: torch.UntypedStorage) -> StorageImpl:
    return StorageImpl.from_address(record_address(storage))


def _comparisons() -> Iterator[tuple[Any, Any]]:
    """What our layouts read, beside what PyTorch says. No pointer is followed before those around it have matched."""
    whole, deep = _sample((11, 7)), _sample((2, 3, 4, 5, 6, 7), torch.int16)
    part, lazy = whole[2:], lazy_clone(_sample((4,)))
    torch.autograd.graph.increment_version([part] * 5)
    tensor, storage = _tensor_record(part), part.untyped_storage()
    yield TensorObject.from_address(id(part)).tensor, record_address(part)
    yield (tensor.storage, tensor.rank, tensor.offset, tensor.elements), (record_address(storage), 2, 12, 63)
    yield (tensor.sizes[:2], tensor.strides[:2]), ([9, 7], [6, 3])
    yield tensor.dispatch_keys, dispatch_keys(part).raw_repr()
    yield (_dtype_code(torch.uint8), _dtype_code(torch.int16)), (0, 2)
    yield tuple((ctypes.c_int64 * 12).from_address(_tensor_record(deep).sizes[0])), (*deep.shape, *deep.stride())

    unversioned = _sample(inference=True)
    yield (
        (tensor.version_counter, _tensor_record(unversioned).version_counter),
        (_tensor_record(whole).version_counter, 0),
    )
    yield bool(tensor.version_counter), True
    yield VersionCounter.from_address(tensor.version_counter).version, version(part)

    memory, shared = _storage_record(storage), _storage_record(lazy.untyped_storage())
    yield (memory.data, memory.nbytes, memory.resizable), (whole.data_ptr(), storage.nbytes(), True)
    yield (memory.checks_writes, memory.before_write, bool(memory.allocator)), (False, 0, True)
    yield (shared.checks_writes, bool(shared.before_write), shared.allocator), (True, True, memory.allocator)
    lazy.data_ptr()
    yield (shared.checks_writes, shared.before_write), (False, 0)


def _layouts_match() -> bool:
    with without_modes():
        return all(found == wanted for found, wanted in _comparisons())


@cache
def are_known() -> bool:
    if not (known := _layouts_match()):
        message = "dotfuse: PyTorch %s lays out tensors in an unknown way, so calls are slower and nothing is frozen"
        logging.getLogger("dotfuse.torch").warning(message, torch.__version__)
    return known


@cache
def _dtype_code(dtype: torch.dtype) -> int:
    sample = _sample(dtype=dtype)
    return _tensor_record(sample).dtype & DTYPE_BITS


@cache
def plain_keys() -> tuple[int, ...]:
    """The dispatch keys of a dense tensor in main memory with nothing lazy about it, out of inference mode and in."""
    return tuple(dispatch_keys(_sample(inference=mode)).raw_repr() for mode in (False, True))


def native_check(
    dtypes: Sequence[torch.dtype | None], written: Collection[int], frozen: Collection[int]
) -> Callable[..., bool | bytes]:
    words = list(CheckRecord(id(torch.Tensor), *plain_keys()))
    for number, dtype in enumerate(dtypes):
        itemsize, code = (dtype.itemsize, _dtype_code(dtype)) if dtype else (0, 0)
        words += Expected(itemsize, code, number in written, number in frozen)
    return core().function("admit", _native("admit"), packed(words))


@cache
def _allocator() -> int:
    sample = _sample((1,))
    return _storage_record(sample.untyped_storage()).allocator


def make_resizable(storage: torch.UntypedStorage) -> None:
    """PyTorch then moves the data to memory of its own when it needs more, and releases ours."""
    record = _storage_record(storage)
    record.allocator, record.resizable = _allocator(), True


@cache
def _count_write() -> int:
    return _native("count_write")


def is_lent(storage: torch.UntypedStorage) -> bool:
    """Whether `.numpy()` has given out memory that PyTorch allocated."""
    return not storage.resizable() and _storage_record(storage).allocator == _allocator()


def watch(storage: torch.UntypedStorage) -> None:
    """Change every stamp when PyTorch next gives write access to this storage."""
    storage.data_ptr()  # which ends copy-on-write, the hook's other use
    record = _storage_record(storage)
    record.before_write, record.checks_writes = _count_write(), True


def is_watched(storage: torch.UntypedStorage) -> bool:
    return _storage_record(storage).before_write == _count_write()


def bytes_of(storage: torch.UntypedStorage) -> ctypes.Array:
    """Unlike PyTorch's own ways to read them, this does not trip a watch."""
    return (ctypes.c_char * storage.nbytes()).from_address(_storage_record(storage).data)
