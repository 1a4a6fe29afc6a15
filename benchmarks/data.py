"""A case's inputs, and the check of a result against NumPy in f64."""

import math

import numpy as np

from benchmarks.cases import Case, Operand
from benchmarks.namespaces import numpy_namespace

# The largest error allowed, relative to the largest magnitude. Integers are exact.
TOLERANCES = {"f64": 1e-12, "c128": 1e-12, "f32": 3e-5, "c64": 3e-5, "f16": 4e-3, "bf16": 3e-2}
DISTINCT_VALUES = 262_139  # a prime, so that rows differ. Larger arrays repeat them, which is quicker than drawing
CHECKED_ROWS, CHECKED_ELEMENTS = 64, 100_000
INT4_GROUP = 32


class WrongResultError(Exception):
    pass


def stored_arrays(case: Case, seed: int) -> list[np.ndarray]:
    """One contiguous array for each operand, which `Operand.view` cuts to its layout."""
    return [_stored(case, number, np.random.default_rng([seed, number])) for number in range(len(case.operands))]


def views(case: Case, stored) -> list:
    return [operand.view(array) for operand, array in zip(case.operands, stored, strict=True)]


def _stored(case: Case, number: int, rng: np.random.Generator) -> np.ndarray:
    operand = case.operands[number]
    count = min(math.prod(operand.stored_shape), DISTINCT_VALUES)
    if "q" in operand.marks:
        return _int4_levels(operand, case.dtype, rng)
    if case.dtype.kind in "iu":
        values = rng.integers(0 if case.dtype.kind == "u" else -7, 8, count)
    else:
        values = rng.standard_normal(count) + (1j * rng.standard_normal(count) if case.dtype.kind == "c" else 0)
        if case.kind == "divide" and number:
            values += 8
        elif case.kind == "total":  # a sum near zero would have no correct digits, and a large one overflows f16
            values = (values + 1) / math.prod(operand.shape) ** 0.5
        elif case.flops and number and len(operand.shape) > 1 and case.kind != "attention":
            values /= operand.shape[-2] ** 0.5
        elif case.kind == "gram":
            values /= operand.shape[-1] ** 0.25
    if operand.zeros:
        values *= rng.random(count) >= operand.zeros
    return np.resize(values.astype(case.dtype), operand.stored_shape)


def _int4_levels(operand: Operand, dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    levels = np.resize((rng.integers(-7, 8, DISTINCT_VALUES) / 256).astype(dtype), operand.shape)
    levels[::INT4_GROUP] = 7 / 256  # every group's scale is then 1/256
    return levels


def _some_rows(case: Case, array: np.ndarray) -> np.ndarray:
    if not case.workload.by_rows or array.shape[-2] <= CHECKED_ROWS:
        return array
    return array[..., np.linspace(0, array.shape[-2] - 1, CHECKED_ROWS).astype(int), :]


def _some_elements(array: np.ndarray) -> np.ndarray:
    if array.size <= CHECKED_ELEMENTS:
        return array
    return array.flat[np.random.default_rng(0).integers(-1, array.size, CHECKED_ELEMENTS)]


def reference(case: Case, seed: int) -> np.ndarray:
    """The right answer, or a sample of a large one."""
    first, *others = views(case, stored_arrays(case, seed))
    wide = np.complex128 if case.dtype.kind == "c" else np.float64
    arrays = [array.astype(wide) for array in (_some_rows(case, first), *others)]
    return _some_elements(np.asarray(case.workload.function(numpy_namespace(np.dtype(wide)), *arrays)))


def check(case: Case, result: np.ndarray, expected: np.ndarray, slack: float = 1) -> None:
    sample = _some_elements(_some_rows(case, result))
    wrong_type = case.type in TOLERANCES and result.dtype != case.dtype
    if wrong_type or result.size != case.work.results or sample.shape != expected.shape:
        raise WrongResultError(f"it is {result.dtype}{list(result.shape)}")
    # A few results may all be near zero by chance, while the terms that they sum are near one.
    scale = max(np.abs(expected).max(), expected.size < 16)
    error = np.abs(sample.astype(expected.dtype) - expected).max() / (scale or 1)
    if not error <= TOLERANCES.get(case.type, 0) * slack:
        raise WrongResultError(f"its largest error is {error:.1e}")
