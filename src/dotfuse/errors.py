"""Every error that dotfuse raises for bad input."""

import linecache
from typing import NamedTuple


class Source(NamedTuple):
    """A place in the user's program. `text` stands in for the line where there is no file to read."""

    file: str
    line: int
    text: str = ""

    def __str__(self) -> str:
        text = self.text or linecache.getline(self.file, self.line)
        return f"{self.file}:{self.line}  {text.strip()[:200]}".rstrip()


class DotfuseError(Exception):
    """The base of every error. The message gives the cause, then the place, then what to try."""

    def __init__(self, cause: str, source: Source | None = None, hint: str | None = None) -> None:
        super().__init__(cause, source, hint)
        self.cause, self.source, self.hint = cause, source, hint

    def __str__(self) -> str:
        return "\n  ".join(str(part) for part in (self.cause, self.source, self.hint) if part)


class ShapeError(DotfuseError, ValueError):
    """Sizes, ranks or axes do not fit."""


class DTypeError(DotfuseError, TypeError):
    """An element type, or the type of an argument, does not fit."""


class ArgumentError(DotfuseError, ValueError):
    """An option or an argument has a value that cannot be used."""


class ParseError(DotfuseError, ValueError):
    """Text is malformed."""


class OutOfRangeError(DotfuseError, IndexError):
    """An index is outside its axis."""


class UnsupportedError(DotfuseError, NotImplementedError):
    """The program is valid, but uses something that dotfuse lacks."""


class LimitError(DotfuseError, ValueError):
    """The input is past a stated limit."""
