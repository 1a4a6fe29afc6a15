"""Finding the user's line, and the errors that point at it."""

import sys
from collections.abc import Iterable
from itertools import takewhile
from traceback import walk_stack, walk_tb
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from dotfuse.errors import (
    ArgumentError,
    DotfuseError,
    DTypeError,
    OutOfRangeError,
    ShapeError,
    Source,
    UnsupportedError,
)
from dotfuse.ir.types import ArrayType

LIBRARIES = frozenset({"dotfuse", "numpy", "scipy", "ml_dtypes"})


class TracingError(DotfuseError, TypeError):
    """Python needs the values of an array, which are not known until the compiled code runs."""


class NumberRangeError(DotfuseError, OverflowError):
    """A Python integer does not fit the element type that it meets."""


class DivisionError(DotfuseError, ZeroDivisionError):
    """A Python number is divided by zero."""


class MissingAttributeError(UnsupportedError, AttributeError):
    """Arrays have the attribute, but traced arrays lack it."""


class AxisError(ShapeError, np.exceptions.AxisError):
    """An axis is outside the array's rank."""


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def user_source() -> Source | None:
    """The innermost line on the stack that is not a library's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and package_of(frame) in LIBRARIES:
        frame = frame.f_back
    return frame and Source(frame.f_code.co_filename, frame.f_lineno)


def describe(*operands: Any) -> str:
    return " and ".join(
        str(ArrayType(x.dtype, x.shape)) if hasattr(x, "shape") else f"a Python {x.__class__.__name__}"
        for x in operands
    )


def shape_error(cause: str, hint: str | None = None) -> ShapeError:
    return ShapeError(cause, user_source(), hint)


def dtype_error(cause: str, hint: str | None = None) -> DTypeError:
    return DTypeError(cause, user_source(), hint)


def argument_error(cause: str, hint: str | None = None) -> ArgumentError:
    return ArgumentError(cause, user_source(), hint)


def index_error(cause: str) -> OutOfRangeError:
    return OutOfRangeError(cause, user_source())


def unsupported(what: str, hint: str = "Call it outside the jitted function.") -> UnsupportedError:
    return UnsupportedError(f"{what} is not supported inside jit", user_source(), hint)


# The most specific kind comes first.
_TRANSLATIONS: dict[type[Exception], type[DotfuseError]] = {
    np.exceptions.AxisError: AxisError,
    IndexError: OutOfRangeError,
    OverflowError: NumberRangeError,
    TypeError: DTypeError,
    ValueError: ShapeError,
}
NUMPY_ERRORS = tuple(_TRANSLATIONS)


def translated(error: Exception, context: str) -> Exception:
    """One of `NUMPY_ERRORS` as an error of ours of the same kind."""
    if isinstance(error, DotfuseError):
        return error if error.source else type(error)(f"{context}: {error.cause}", user_source(), error.hint)
    kind = next(ours for theirs, ours in _TRANSLATIONS.items() if isinstance(error, theirs))
    return kind(f"{context}: {error}", user_source())


_ALTERNATIVES = {
    "scipy.stats.rv_continuous": "Write the distribution with scipy.special, such as ndtr(x) for norm.cdf(x).",
    "numpy.lib.vectorize": "Call the function on the whole array, with np.where for its branches.",
}


def _library_entry(frames: Iterable[FrameType]) -> UnsupportedError | None:
    """The error that names the outermost function of another library among `frames`, which go from the inside out."""
    entry = None
    for frame in takewhile(lambda frame: package_of(frame) in LIBRARIES, frames):
        if package_of(frame) != "dotfuse":
            # A decorator's frame holds the function that the user called.
            held = [f for f in frame.f_locals.values() if type(f) is FunctionType and "<" in frame.f_code.co_qualname]
            entry = (
                (held[-1].__module__, held[-1].__name__)
                if held
                else (frame.f_globals["__name__"], frame.f_code.co_qualname.partition(".")[0])
            )
    if entry is None:
        return None
    name = ".".join([*(part for part in entry[0].split(".") if not part.startswith("_")), entry[1]])
    return unsupported(name, _ALTERNATIVES[name]) if name in _ALTERNATIVES else unsupported(name)


def needs_values(action: str, hint: str, caller: FrameType) -> DotfuseError:
    """The error for code that asks for an array's values."""
    return _library_entry(frame for frame, _ in walk_stack(caller)) or TracingError(
        f"cannot {action}: its values are not known while the function is traced", user_source(), hint
    )


def scipy_failure(error: Exception) -> DotfuseError | None:
    """If `error` is SciPy's compiled code refusing a traced array, an error that says so."""
    steps = list(walk_tb(error.__traceback__))[::-1]
    if not isinstance(error, TypeError) or package_of(steps[0][0]) != "scipy":
        return None
    found = _library_entry(frame for frame, _ in steps)
    places = [Source(frame.f_code.co_filename, line) for frame, line in steps if package_of(frame) not in LIBRARIES]
    return found and UnsupportedError(found.cause, places[0] if places else found.source, f"SciPy said: {error}")
