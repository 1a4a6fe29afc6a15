"""Compares compiled results with the interpreter's."""

from collections.abc import Sequence

import numpy as np

from dotfuse.ir.graph import Graph
from dotfuse.ir.interpreter.rounding import widened
from dotfuse.ir.types import BF16, F8E4M3FN, F8E5M2, F16, F32, F64, INEXACT, real_part
from dotfuse.ir.verify import every_graph

# The two may add in different orders, and round in different places.
_TOLERANCES = {F64: 1e-11, F32: 1e-4, F16: 2.0**-8, BF16: 2.0**-5, F8E4M3FN: 2.0**-2, F8E5M2: 2.0**-1}


def default_tolerance(graph: Graph) -> float:
    dtypes = {node.dtype for inner in every_graph(graph) for node in inner.nodes}
    return max((_TOLERANCES[real_part(dtype)] for dtype in dtypes & INEXACT), default=0)


def _agrees(got: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    """Floats may differ by the tolerance times the sum of their own size and the array's mean size."""
    if got.dtype not in INEXACT:
        return np.asarray(got == expected)
    with np.errstate(all="ignore"):
        got, expected = widened(got), widened(expected)
        sizes = np.abs(expected[np.isfinite(expected)])
        return np.asarray(np.isclose(got, expected, tolerance, tolerance * np.sum(sizes / sizes.size), equal_nan=True))


def compare(results: Sequence[np.ndarray], references: Sequence[np.ndarray], tolerance: float) -> list[str]:
    """A line for each result that differs."""
    lines = []
    for number, (got, expected) in enumerate(zip(results, references, strict=True)):
        wrong = np.flatnonzero(~_agrees(got, expected, tolerance))
        if wrong.size:
            first = tuple(map(int, np.unravel_index(wrong[0], got.shape)))
            lines.append(
                f"check failed: {wrong.size} of {got.size} elements of result {number} differ. "
                f"The first, at {list(first)}, is {got[first]} where the interpreter gives {expected[first]}"
            )
    return lines
