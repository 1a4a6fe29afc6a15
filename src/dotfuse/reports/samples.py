"""Inputs for a program that was given none."""

from collections.abc import Iterable

import numpy as np

from dotfuse.ir.types import COMPLEX, INEXACT, PRED, ArrayType


def random_arrays(types: Iterable[ArrayType], seed: int = 0) -> list[np.ndarray]:
    """Floats are standard normal. Integers are from 0 to 9, so that they serve as indices and loop counts."""
    rng = np.random.default_rng(seed)
    arrays = []
    for dtype, shape in types:
        values = rng.standard_normal(shape) if dtype in INEXACT else rng.integers(0, 2 if dtype == PRED else 10, shape)
        arrays.append(np.asarray(values + 1j * rng.standard_normal(shape) if dtype in COMPLEX else values, dtype))
    return arrays
