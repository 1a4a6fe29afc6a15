"""Arguments, with batch files spliced in."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dotfuse.errors import ArgumentError, LimitError, ParseError, Source

MAX_TOKENS = 200_000
MAX_FILE_BYTES = 16 << 20


class Token(NamedTuple):
    text: str
    source: Source | None = None  # None on the command line


def spliced(arguments: Sequence[str]) -> Iterator[Token]:
    """Every token in order, with the tokens of a file in place of each `--batch`."""
    open_files: list[Path] = []
    readers = [iter([Token(argument) for argument in arguments])]
    contents: dict[Path, list[Token]] = {}
    driver, count = "", 0
    while readers:
        token = next(readers[-1], None)
        if token is None:
            readers.pop()
            del open_files[-1:]
            continue
        count += 1
        if count > MAX_TOKENS:
            raise LimitError(f"the arguments and batch files are past the limit of {MAX_TOKENS} tokens", token.source)
        if not token.text.startswith("--batch="):
            if token.text.startswith("--") and "=" not in token.text and token.text != "--reset":
                driver = token.text[2:]
            yield token
            continue
        path = _find(token, [*(file.parent for file in open_files[-1:]), Path(), Path("inputs", driver)])
        if path in open_files:
            raise ParseError(f"the batch file {str(path)!r} includes itself", token.source)
        if path not in contents:
            contents[path] = _read(path, token.source)
        open_files.append(path)
        readers.append(iter(contents[path]))


def _find(token: Token, folders: Sequence[Path]) -> Path:
    name = token.text.removeprefix("--batch=")
    for folder in folders:
        try:
            if (folder / name).exists() and not (folder / name).is_dir():
                return (folder / name).absolute() if (folder / name).is_fifo() else (folder / name).resolve()
        except (OSError, ValueError):
            continue
    raise ArgumentError(f"cannot find the batch file {name!r}", token.source)


def _read(path: Path, source: Source | None) -> list[Token]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read the batch file {str(path)!r}: {error.strerror}", source) from None
    except UnicodeError:
        raise ParseError(f"the batch file {str(path)!r} is not UTF-8 text", source, "Save it as UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise LimitError(f"the batch file {str(path)!r} is past the limit of {MAX_FILE_BYTES} bytes", source)
    return tokenise(text, str(path))


def tokenise(text: str, name: str) -> list[Token]:
    """A word that starts with `#` comments out its line's rest, and a backslash glues the words on each side of it."""
    pieces: list[tuple[list[str], Source]] = []
    glued = False
    for number, line in enumerate(text.split("\n"), 1):
        for word in line.split():
            if word.startswith("#"):
                break
            if not pieces or not (glued or word == "\\"):
                pieces.append(([], Source(name, number, line)))
            pieces[-1][0].append(word.removesuffix("\\"))
            glued = word.endswith("\\")
    return [Token("".join(words), source) for words, source in pieces]
