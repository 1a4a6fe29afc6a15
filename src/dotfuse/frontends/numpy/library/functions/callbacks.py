"""Dense linear algebra and FFTs, which the compiled code hands back to NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dotfuse.errors import DotfuseError
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Partial
from dotfuse.frontends.numpy.library.forms import axes_of, frozen, implements
from dotfuse.frontends.numpy.library.nodes import fail_if, record
from dotfuse.frontends.numpy.library.operands import lift
from dotfuse.frontends.numpy.library.results import into
from dotfuse.frontends.numpy.trace import current
from dotfuse.ir import ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import PRED, ArrayType, DType, Shape

Settings = tuple[tuple[str, Any], ...]


class LinAlgError(DotfuseError, np.linalg.LinAlgError):
    """A matrix is singular, is not positive definite, or defeats an iteration."""


def _callback(function: Callable[..., Any], name: str, settings: Settings, types: Any, *operands: Node) -> list[Node]:
    """The last result is whether it failed."""

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        try:
            found = function(*arrays, **dict(settings))
        except Exception:  # the plain function is then run, and raises it where the user can catch it
            return [*(np.zeros(shape, dtype) for dtype, shape in types), np.array(True)]
        return [*map(np.asarray, found if isinstance(found, tuple) else [found]), np.array(False)]

    kinds = [ArrayType(*pair) for pair in (*types, (PRED, ()))]
    return ops.results(ops.callback(*operands, function=call, types=kinds, name=name))


def call_back(
    name: str,
    function: Callable[..., Any],
    arrays: Sequence[Any],
    settings: dict[str, Any],
    types: Sequence[tuple[DType, Shape]],
) -> Any:
    if not (current().is_recording or current().settings.strict):  # NumPy can be called more cheaply
        raise blame.unsupported(name)
    pairs = tuple((key, frozen(value)) for key, value in settings.items())
    *results, failed = record(_callback, function, name, pairs, tuple(types), *arrays)
    fail_if(failed, LinAlgError, f"{name} failed")
    return results[0] if len(results) == 1 else tuple(results)


def _svd_shapes(m: int, n: int, full_matrices: bool = True, compute_uv: bool = True, **_: Any) -> list[Shape]:
    k = min(m, n)
    return [(m, m if full_matrices else k), (k,), (n if full_matrices else k, n)] if compute_uv else [(k,)]


def _qr_shapes(m: int, n: int, mode: str = "reduced") -> list[Shape]:
    k = min(m, n)
    shapes: dict[str, list[Shape]] = {"complete": [(m, m), (m, n)], "r": [(k, n)], "raw": [(n, m), (k,)]}
    return shapes.get(mode, [(m, k), (k, n)])


# For each function of one stack of m x n matrices: whether they must be square, its options, and its results' shapes.
_FACTORISATIONS: dict[str, tuple[bool, str, Callable[..., list[Shape]]]] = {
    "inv": (True, "", lambda m, n: [(n, n)]),
    "cholesky": (True, "", lambda m, n, **_: [(n, n)]),
    "det": (True, "", lambda m, n: [()]),
    "slogdet": (True, "", lambda m, n: [(), ()]),
    "eigh": (True, "UPLO", lambda m, n, **_: [(n,), (n, n)]),
    "eigvalsh": (True, "UPLO", lambda m, n, **_: [(n,)]),
    "pinv": (False, "rcond hermitian", lambda m, n, **_: [(n, m)]),
    "svd": (False, "full_matrices compute_uv hermitian", _svd_shapes),
    "svdvals": (False, "", lambda m, n: [(min(m, n),)]),
    "qr": (False, "mode", _qr_shapes),
    "cond": (False, "p", lambda m, n, **_: [()]),
    "matrix_rank": (False, "tol hermitian", lambda m, n, **_: [()]),
}


def _check_matrices(name: str, a: Any, square: bool) -> None:
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        wanted = "square matrices" if square else "matrices"
        raise LinAlgError(f"linalg.{name} needs {wanted}, not {blame.describe(a)}", blame.user_source())


def _factorise(name: str, a: Any, *values: Any, **settings: Any) -> Any:
    square, options, shapes = _FACTORISATIONS[name]
    a, function = lift(a), getattr(np.linalg, name)
    _check_matrices(name, a, square)
    settings.update(zip(options.split(), values, strict=False))
    example = function(np.ones((1, 1), a.dtype), **settings)
    parts = example if isinstance(example, tuple) else [example]
    pairs = zip(parts, shapes(*a.shape[-2:], **settings), strict=True)
    found = call_back(
        f"linalg.{name}", function, [a], settings, [(x.dtype, a.shape[:-2] + shape) for x, shape in pairs]
    )
    return type(example)(*found) if hasattr(example, "_fields") else found


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    _check_matrices("solve", a, square=True)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise blame.shape_error(f"cannot solve {blame.describe(a)} for {blame.describe(b)}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    dtype = np.linalg.solve(np.ones((1, 1), a.dtype), np.ones(1, b.dtype)).dtype
    return call_back("linalg.solve", np.linalg.solve, [a, b], {}, [(dtype, batch + b.shape[-2:])])


def _least_squares(a: np.ndarray, b: np.ndarray, rcond: Any) -> tuple[Any, ...]:
    x, _, rank, singular = np.linalg.lstsq(a, b, rcond)
    return x, rank, singular


@implements(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = lift(a), lift(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise blame.shape_error(f"cannot fit {blame.describe(a)} to {blame.describe(b)}")
    dtypes = [part.dtype for part in _least_squares(np.ones((1, 1), a.dtype), np.ones(1, b.dtype), rcond)]
    types = list(zip(dtypes, [a.shape[1:] + b.shape[1:], (), (min(a.shape),)], strict=True))
    x, rank, singular = call_back("linalg.lstsq", _least_squares, [a, b], {"rcond": rcond}, types)
    return x, Partial("the shape of the residuals of linalg.lstsq depends on values"), rank, singular


def _transform(name: str, x: Any, settings: dict[str, Any], axes: Sequence[int], sizes: Sequence[int | None]) -> Any:
    function, shape = getattr(np.fft, name), list(x.shape)
    for place, (axis, size) in enumerate(zip(axes, sizes, strict=True), 1):
        last = place == len(axes)
        if size is None:
            size = 2 * (shape[axis] - 1) if last and name.startswith(("irfft", "hfft")) else shape[axis]
        if size < 1:
            raise blame.shape_error(f"fft.{name} of {blame.describe(x)} cannot have {size} points")
        shape[axis] = size // 2 + 1 if last and name.startswith(("rfft", "ihfft")) else size
    example = {"norm": settings["norm"]} | ({"axes": range(len(axes))} if "axes" in settings else {})
    dtype = function(np.ones((2,) * len(axes), x.dtype), **example).dtype
    return call_back(f"fft.{name}", function, [x], settings, [(dtype, tuple(shape))])


def _fft(name: str, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    if name == "hfft" and out is not None:  # some versions of NumPy ignore it
        raise blame.unsupported("fft.hfft with out=")
    a = lift(a)
    settings = {"n": n, "axis": axis, "norm": norm}
    return into(out, _transform(name, a, settings, [normalize_axis_index(axis, a.ndim)], [n]))


def _fftn(name: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    a = lift(a)
    if axes is None and (s is not None or name.endswith("2")):
        axes = range(-(2 if name.endswith("2") else len(s)), 0)
    axes = axes_of(axes if axes is None else frozen(tuple(axes)), a.ndim)
    if not axes:
        raise blame.unsupported("a transform over no axes")
    sizes = [None] * len(axes) if s is None else [a.shape[d] if n == -1 else n for d, n in zip(axes, s, strict=True)]
    return into(out, _transform(name, a, {"s": s, "axes": axes, "norm": norm}, axes, sizes))


def _shift(sign: int, x: Any, axes: Any = None) -> Any:
    axes = axes_of(frozen(axes), x.ndim)
    if not axes:
        raise blame.unsupported("a shift over no axes")
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


for _name in _FACTORISATIONS:
    implements(getattr(np.linalg, _name))(partial(_factorise, _name))
for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(np.fft, _name))(partial(_fft, _name))
for _name in ("fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn"):
    implements(getattr(np.fft, _name))(partial(_fftn, _name))
implements(np.fft.fftshift)(partial(_shift, 1))
implements(np.fft.ifftshift)(partial(_shift, -1))
