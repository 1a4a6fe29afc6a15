"""Finding the user's line, and the errors that point at it."""

import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from traceback import walk_tb
from types import FrameType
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
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class TracingError(DotfuseError, TypeError):
    """Python needs the values of an array, which are not known until the compiled code runs."""


class NumberRangeError(DotfuseError, OverflowError):
    """A Python integer does not fit the element type that it meets."""


class DivisionError(DotfuseError, ZeroDivisionError):
    """A Python number is divided by zero."""


class AxisError(ShapeError, np.exceptions.AxisError):
    """An axis is outside the array's rank."""


# These say that something cannot be traced. Any other error says that NumPy would refuse it too.
REFUSALS = (TracingError, UnsupportedError)


def package_of(scope: dict[str, Any]) -> str:
    return str(scope.get("__name__")).partition(".")[0]


def is_library(scope: dict[str, Any]) -> bool:
    """Whether the code that has these globals is never traced."""
    package = package_of(scope)
    return package in LIBRARIES or (package in sys.stdlib_module_names and is_installed(scope))


def is_installed(scope: dict[str, Any]) -> bool:
    return str(scope.get("__file__")).startswith(_INSTALLED)


def user_source() -> Source | None:
    """The innermost line on the stack that is not a library's, unless the jitted function is that library's."""
    frame: FrameType | None = sys._getframe(1)
    passed: list[FrameType] = []
    while frame is not None and not (passed and frame.f_code.co_name == "call_traced"):
        if not is_library(frame.f_globals):
            if not is_installed(frame.f_globals):
                return Source(frame.f_code.co_filename, frame.f_lineno)
            passed.append(frame)
        frame = frame.f_back
    own = (frame for frame in passed if package_of(frame.f_globals) == package_of(passed[-1].f_globals))
    return next((Source(frame.f_code.co_filename, frame.f_lineno) for frame in own), None)


def describe(*operands: Any) -> str:
    return " and ".join(
        str(ArrayType(x.dtype, x.shape)) if hasattr(x, "shape") else f"a Python {x.__class__.__name__}"
        for x in operands
    )


def _blamed(kind: type[DotfuseError], cause: str, hint: str | None = None) -> DotfuseError:
    return kind(cause, user_source(), hint)


shape_error, dtype_error = partial(_blamed, ShapeError), partial(_blamed, DTypeError)
argument_error, index_error = partial(_blamed, ArgumentError), partial(_blamed, OutOfRangeError)


def unsupported(what: str, hint: str | None = None) -> UnsupportedError:
    return UnsupportedError(f"{what} cannot be traced", user_source(), hint)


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


def needs_values(action: str, hint: str | None = None) -> TracingError:
    return TracingError(f"cannot {action} before its values are computed", user_source(), hint)


def name_of(function: Any) -> str:
    """Its public name."""
    named = function if hasattr(function, "__name__") else type(function)
    path = str(getattr(named, "__module__", None) or "").split(".")
    public = takewhile(lambda part: not part.startswith("_") and part != "builtins", path)
    return ".".join(filter(None, [*public, getattr(named, "__qualname__", named.__name__)]))


@contextmanager
def explained(ours: Callable[[], DotfuseError | None]) -> Iterator[None]:
    """If NumPy refuses what a rule had refused, raise the rule's error, which names the types and the line."""
    try:
        yield
    except Exception as error:
        found = ours()
        lines = [Source(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
        kind = next(base for base in type(error).__mro__ if "._" not in base.__module__)
        if found is None or found is error or isinstance(found, REFUSALS) or not isinstance(found, kind):
            raise
        if found.source not in (*lines, user_source()):
            raise
        hint = found.hint or f"NumPy says: {error}"
        raise type(found)(found.cause, found.source, hint).with_traceback(error.__traceback__) from None
