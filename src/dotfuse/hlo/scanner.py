"""A cursor over HLO text. No pattern here backtracks, so reading takes linear time."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from dotfuse.errors import DotfuseError, LimitError, ParseError, Source
from dotfuse.hlo.limits import MAX_CHARACTERS


def pattern(text: str) -> re.Pattern[str]:
    """A pattern that also takes any space after it."""
    return re.compile(rf"(?:{text})\s*+", re.ASCII | re.DOTALL)


STRING = r'"(?:[^"\\]++|\\.)*+"'
NAME = r"%?+([A-Za-z_][\w.\-]*+)"

_SPACE = pattern("")
_COMMENT_OR_STRING = re.compile(rf'{STRING}|//[^\n]*+|/\*.*?\*/|/\*|"', re.DOTALL)
_UP_TO_BRACKET = re.compile(rf'(?:[^"(){{}}\[\]]++|{STRING})*+(.?)', re.DOTALL)
_WORD = re.compile(r"[\w.\-%]{1,30}|.", re.DOTALL)
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_SHOWN = 200


class Scanner:
    """`at` is always on a character that is not a space, or at the end."""

    def __init__(self, text: str, file: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise LimitError(f"{file} is past the limit of {MAX_CHARACTERS} characters")
        self.file = file
        self._original = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", self._original))]
        self.text = _COMMENT_OR_STRING.sub(self._blanked, self._original)
        self.move_to(0)

    def _blanked(self, found: re.Match[str]) -> str:
        """Comments become spaces, which keeps every position."""
        text = found[0]
        if text in ('"', "/*"):
            raise self.error(f"expected an end to the {'comment' if text == '/*' else 'string'}", found.start())
        return text if text[0] == '"' else " " * len(text)

    def move_to(self, position: int) -> None:
        self.at = position
        self.match(_SPACE)

    @property
    def next(self) -> str:
        return self.text[self.at : self.at + 1]

    def match(self, wanted: re.Pattern[str]) -> re.Match[str] | None:
        found = wanted.match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def need(self, wanted: re.Pattern[str], what: str) -> re.Match[str]:
        found = self.match(wanted)
        if not found:
            raise self.expected(what)
        return found

    def skip(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.at)
        if found:
            self.move_to(self.at + len(mark))
        return found

    def expect(self, mark: str) -> None:
        if not self.skip(mark):
            raise self.expected(repr(mark))

    def items_until(self, closer: str) -> Iterator[None]:
        """Stops before each item of a list with commas, for the caller to read it."""
        if self.skip(closer):
            return
        yield
        while not self.skip(closer):
            if not self.skip(","):
                raise self.expected(f"',' or {closer!r}")
            yield

    def end_of_brackets(self, start: int) -> int:
        """The position after the bracket that closes the one at `start`."""
        closers: list[str] = []
        for found in _UP_TO_BRACKET.finditer(self.text, start):
            if found[1] in _CLOSERS:
                closers.append(_CLOSERS[found[1]])
            elif found[1] != closers[-1]:
                break
            elif len(closers) == 1:
                return found.end()
            else:
                closers.pop()
        raise self.expected(repr(closers[-1]), found.start(1))

    def source(self, position: int) -> Source:
        line = bisect_right(self._line_starts, position)
        start = self._line_starts[line - 1]
        if position - start > _SHOWN // 2:
            start = position - _SHOWN // 4
        text = self._original[start : start + _SHOWN].partition("\n")[0]
        metadata = text.find(", metadata=", position - start)
        return Source(self.file, line, (text if metadata < 0 else text[:metadata]).strip())

    def error(self, cause: str, position: int, kind: type[DotfuseError] = ParseError) -> DotfuseError:
        source = self.source(position)
        return kind(f"line {source.line}, column {position - self._line_starts[source.line - 1] + 1}: {cause}", source)

    def expected(self, what: str, position: int | None = None) -> DotfuseError:
        position = self.at if position is None else position
        word = _WORD.match(self.text, position)
        return self.error(f"expected {what}, found {repr(word[0]) if word else 'the end of the text'}", position)
