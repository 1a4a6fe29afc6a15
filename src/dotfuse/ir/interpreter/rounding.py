"""Conversions between element types."""

import numpy as np

from dotfuse.ir.types import C128, COMPLEX, F32, F64, FLOATS, INTEGERS, NARROW_FLOATS, PRED, S32, DType


def widened(x: np.ndarray) -> np.ndarray:
    return x.astype(C128 if x.dtype in COMPLEX else F64, copy=False)


def native(x: np.ndarray) -> np.ndarray:
    """The same values in a type that the CPU computes in."""
    return x.astype(F32) if x.dtype in NARROW_FLOATS else x


def converted(x: np.ndarray, dtype: DType) -> np.ndarray:
    x = np.asarray(x)
    if x.dtype == dtype:
        return x
    x = native(x)
    if dtype == PRED:
        return np.asarray(x != 0)
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        x = x.real
    if x.dtype in FLOATS and dtype in INTEGERS:
        return _saturated(widened(x), dtype)
    if dtype in NARROW_FLOATS and x.dtype != F32:
        x = _rounded_to_odd(widened(x))
    return x.astype(dtype)


def _saturated(x: np.ndarray, dtype: DType) -> np.ndarray:
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    too_high = x >= float(high)
    inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, float(low)))
    return np.where(too_high, np.array(high, dtype), inside.astype(dtype))


def _rounded_to_odd(x: np.ndarray) -> np.ndarray:
    """An f32 whose last bit records any lost bits, so that rounding it again gives what rounding `x` would."""
    nearest = x.astype(F32)
    towards_zero = nearest.view(S32) - (np.abs(nearest) > np.abs(x))
    return np.asarray(towards_zero | ((nearest != x) & ~np.isnan(x))).view(F32)
