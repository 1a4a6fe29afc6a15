"""Frozen weights as arrays, and noticing when they change.

Version counters miss many writes: fused optimisers, running statistics, `.data`. But every writer must first ask the
storage for its address, which trips a watch. So do some readers, and a digest tells the two apart.
"""

import hashlib
import itertools
import weakref
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import torch

from dotfuse.frontends.torch import cpp_objects
from dotfuse.runtime.caches import note_weight
from dotfuse.runtime.foreign import view_of_tensor
from dotfuse.runtime.parallel.forks import RenewedLock
from dotfuse.runtime.torch_internals import version

# A storage that is opened for writing this often counts as changed, since each digest reads all of it.
MAX_FALSE_ALARMS = 64


@dataclass
class _Contents:
    digest: bytes
    serial: int
    false_alarms: int = 0


_contents: weakref.WeakKeyDictionary[torch.UntypedStorage, _Contents] = weakref.WeakKeyDictionary()
_serials = itertools.count()
_lock = RenewedLock()
# Packed copies go by the identity of an array, so every graph and size must see one array for one weight.
_snapshots: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


def forget_snapshots() -> None:
    _snapshots.clear()


def edition_of(weight: torch.Tensor) -> Hashable:
    """Equal only while the weight is unchanged. None if NumPy or another process could change it unseen."""
    storage = weight.untyped_storage()
    if cpp_objects.is_lent(storage) or storage.is_shared():
        return None
    return _watched(storage).serial, weight.const_data_ptr(), None if weight.is_inference() else version(weight)


def _watched(storage: torch.UntypedStorage) -> _Contents:
    with _lock:
        if storage in _contents and cpp_objects.is_watched(storage):
            return _contents[storage]
        known = _contents.pop(storage, None)  # so that an interrupt cannot leave old contents under a new watch
        cpp_objects.watch(storage)
        digest = hashlib.sha256(cpp_objects.bytes_of(storage)).digest()
        if known and known.digest == digest and known.false_alarms < MAX_FALSE_ALARMS:
            known.false_alarms += 1
        else:
            known = _Contents(digest, next(_serials))
        _contents[storage] = known
        return known


def snapshot(weight: torch.Tensor, edition: Hashable = None) -> np.ndarray:
    """The weight's own memory. The array keeps it alive, so no other tensor can appear at its address."""
    key = weight.const_data_ptr(), edition, weight.dtype, weight.shape, weight.stride()
    note_weight(array := _snapshots.setdefault(key, view_of_tensor(weight, writeable=False)))
    return array
