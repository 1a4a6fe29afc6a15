"""Runs graphs on arrays that touch protected pages, so that a stray read or write kills the process."""

import ctypes
import mmap
import sys

import numpy as np
from kernel_samples import Sample, assert_close
from machines import compiled, random_array
from numpy.lib.array_utils import byte_bounds

from dotfuse.ir import ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import BY_NAME

FENCE = 256 * mmap.PAGESIZE  # wide enough that a step of one row too many lands in it
FILLER = 0xA5

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Guarded:
    """A copy of an array, with the same strides, whose last or first byte is next to a protected page."""

    def __init__(self, array, at_end):
        low, high = byte_bounds(array)
        room = -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * FENCE), np.uint8)
        for start in (0, FENCE + room):
            assert _mprotect(whole.ctypes.data + start, FENCE, 0) == 0
        self.memory = whole[FENCE : FENCE + room]
        self.memory[:] = FILLER
        first = array.ctypes.data - low + (room - (high - low)) * at_end
        self.array = np.ndarray(array.shape, array.dtype, self.memory, first, array.strides)
        self.array[...] = array

    def take(self):
        """The array's values, having checked that the bytes around and between its elements are untouched."""
        values = self.array.copy()
        self.array[...] = np.full(values.itemsize, FILLER, np.uint8).view(values.dtype).reshape(())
        assert (self.memory == FILLER).all(), "bytes outside the array were written"
        return values


def run_guarded(graph, arrays, rng=None, **options):
    """Yield the outputs twice: with every array ending at a protected page, then beginning after one.

    The outputs are written to destinations, which have random layouts if there is an `rng`.
    """
    outs = [_destination(rng, node) for node in graph.outputs]
    extra = [ops.parameter(dtype=out.dtype, shape=out.shape) for out in outs]
    graph = Graph([*graph.parameters, *extra], graph.outputs)
    destinations = tuple(range(len(arrays), len(graph.parameters)))
    routine = compiled(graph, [*arrays, *outs], destinations=destinations, **options).routine
    for at_end in (True, False):
        guarded = [Guarded(array, at_end) for array in (*arrays, *outs)]
        routine.call_addresses(*(each.array.ctypes.data for each in guarded))
        values = [each.take() for each in guarded]
        assert all(a.tobytes() == b.tobytes() for a, b in zip(values, arrays, strict=False)), "an input was written"
        yield values[len(arrays) :]


def _destination(rng, node):
    while rng:
        if (array := random_array(rng, node.shape, node.dtype)).flags.writeable:
            return array
    return np.ones(node.shape, node.dtype)


def check_sample(kind, dtype, seed):
    sample = Sample(kind, dtype, seed)
    expected, layouts = sample.expected(), sample.rng if sample.any_layout else None
    with sample.machine():
        for results in run_guarded(sample.graph, sample.arrays, layouts, specialise=sample.specialise):
            assert_close(results, expected)


if __name__ == "__main__":
    # Each argument is KIND:TYPE:SEED, and is printed before it runs, so that the last line places a crash.
    for case in sys.argv[1:]:
        print(case, flush=True)
        kind, name, seed = case.split(":")
        check_sample(kind, BY_NAME[name], int(seed))
