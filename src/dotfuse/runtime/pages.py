"""Lets go of the pages of a weight that has been packed, where a file can bring them back."""

import ctypes
import mmap
import os
from contextlib import suppress

import numpy as np
from numpy.lib.array_utils import byte_bounds

_PAGE_OUT = 21  # Linux's MADV_PAGEOUT. Unlike MADV_DONTNEED, it never loses a write
_IS_FILE_PAGE = 1 << 61  # in an entry of the page map
_ENTRY_BYTES = 8


def release_if_mapped(array: np.ndarray) -> None:
    """Other memory is left alone, since it could only go to swap."""
    low, high = byte_bounds(array)
    first, end = -(-low // mmap.PAGESIZE), high // mmap.PAGESIZE
    with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pages:
        entry = os.pread(pages.fileno(), _ENTRY_BYTES, first * _ENTRY_BYTES)
        if end > first and int.from_bytes(entry, "little") & _IS_FILE_PAGE:
            start, length = ctypes.c_void_p(first * mmap.PAGESIZE), ctypes.c_size_t((end - first) * mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, length, _PAGE_OUT)
