"""FFTs and dense linear algebra, on NumPy and SciPy.

The routines take and give what JAX's LAPACK custom calls do, for one matrix. Their settings are LAPACK's letters.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dotfuse.errors import ShapeError, UnsupportedError
from dotfuse.ir.interpreter.rounding import native
from dotfuse.ir.types import ArrayType, Shape

Array = np.ndarray

FFTS = ("FFT", "IFFT", "RFFT", "IRFFT")


def fft(kind: str, lengths: Shape, shape: Shape, x: Array) -> list[Array]:
    if not x.size or 0 in shape:
        return [np.zeros(shape)]
    return [getattr(np.fft, f"{kind.lower()}n")(x, lengths, range(-len(lengths), 0))]


def cholesky(lower: bool, a: Array) -> list[Array]:
    """A matrix that is not positive definite gives NaN."""
    try:
        return [np.linalg.cholesky(native(a), upper=not lower)]
    except np.linalg.LinAlgError:
        return [np.full(a.shape, np.nan) if a.ndim == 2 else np.stack([cholesky(lower, part)[0] for part in a])]


def _scipy() -> Any:
    try:
        import scipy.linalg
    except ImportError:
        raise UnsupportedError("dense linear algebra needs SciPy", hint="Run: pip install scipy") from None
    return scipy.linalg


def _lapack(name: str, a: Array) -> Any:
    return _scipy().get_lapack_funcs(name, [a])


def _trsm(a: Array, b: Array, *, side: str, uplo: str, trans_x: str, diag: str) -> Sequence[Any]:
    settings = {"side": side == "R", "lower": uplo == "L", "trans_a": "NTC".index(trans_x), "diag": diag == "U"}
    return [_scipy().get_blas_funcs("trsm", [a])(1, a, b, **settings)]


def _potrf(a: Array, *, uplo: str) -> Sequence[Any]:
    return _lapack("potrf", a)(a, lower=uplo == "L", clean=False)


def _getrf(a: Array) -> Sequence[Any]:
    factors, pivots, info = _lapack("getrf", a)(a)
    return factors, pivots + 1, info


def _geqrf(a: Array) -> Sequence[Any]:
    return _scipy().qr(a, mode="raw", check_finite=False)[0]


def _orgqr(a: Array, scales: Array) -> Sequence[Any]:
    return _lapack("orgqr", a)(a, scales)[:1] if scales.size else [np.eye(*a.shape)]


def _gesdd(a: Array, *, mode: str) -> Sequence[Any]:
    if not np.isfinite(a).all():
        return a, None, None, None, -4
    u, values, vt, info = _lapack("gesdd", a)(a, compute_uv=mode != "N", full_matrices=mode == "A")
    return (a, values, None, None, info) if mode == "N" else (a, values, u, vt, info)


def _syevd(a: Array, *, mode: str, uplo: str) -> Sequence[Any]:
    routine = _lapack("heevd" if np.iscomplexobj(a) else "syevd", a)
    values, vectors, info = routine(a, compute_v=mode == "V", lower=uplo == "L")
    return vectors, values, info


def _geev(a: Array, *, compute_left: str, compute_right: str) -> Sequence[Any]:
    if np.isfinite(a).all():
        (values, left, right), info = _scipy().eig(a, left=True, right=True), 0
    else:
        values, left, right, info = np.zeros(len(a)), None, None, -4
    return *([values] if np.iscomplexobj(a) else [values.real, values.imag]), left, right, info


ROUTINES: dict[str, Callable[..., Sequence[Any]]] = {
    "trsm": _trsm, "potrf": _potrf, "getrf": _getrf, "geqrf": _geqrf, "orgqr": _orgqr, "ungqr": _orgqr,
    "gesdd": _gesdd, "syevd": _syevd, "heevd": _syevd, "geev": _geev,
}  # fmt: skip


def for_each_matrix(routine: str, letters: dict[str, str], types: Sequence[ArrayType], *arrays: Array) -> list[Array]:
    """Run a routine over the batch dims. A result that it gives as None is left zero."""
    results = [np.zeros(shape, dtype) for dtype, shape in types]
    if results[0].size:
        for index in np.ndindex(arrays[0].shape[:-2]):
            found = ROUTINES[routine](*(native(array[index]) for array in arrays), **letters)
            for result, value in zip(results, found, strict=True):
                if value is not None and np.shape(value) != result[index].shape:
                    raise ShapeError(f"{routine} gives sizes {list(np.shape(value))}, not {list(result[index].shape)}")
                result[index] = 0 if value is None else value
    return results
