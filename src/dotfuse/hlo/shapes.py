"""Shapes as HLO writes them: arrays, tokens and nested tuples. The IR has only arrays, so tuples are flattened."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from dotfuse.errors import LimitError, UnsupportedError
from dotfuse.hlo.limits import MAX_NESTING
from dotfuse.hlo.scanner import Scanner, pattern
from dotfuse.ir.graph import located
from dotfuse.ir.ops.table import array_type
from dotfuse.ir.types import BY_NAME, ArrayType

# An array, None for a token, or a plain tuple of these.
Structure: TypeAlias = ArrayType | tuple["Structure", ...] | None


class HloLayout(NamedTuple):
    major_to_minor: tuple[int, ...]
    tiled: bool = False


def flattened(tree: Any) -> list[Any]:
    """The leaves of a structure, or of values arranged like one. Tokens are left out."""
    if type(tree) is tuple:
        return [leaf for branch in tree for leaf in flattened(branch)]
    return [] if tree is None else [tree]


def nested(structure: Structure, leaves: Iterator[Any]) -> Any:
    """The inverse of `flattened`."""
    if isinstance(structure, ArrayType):
        return next(leaves)
    return None if structure is None else tuple([nested(branch, leaves) for branch in structure])


def extent(structure: Structure) -> tuple[int, int]:
    """How many arrays, tokens and tuples it has, and how deeply its tuples nest."""
    width, depth = 1, 0
    level: list[Any] = [structure]
    while tuples := [branch for branch in level if type(branch) is tuple]:
        level = [branch for branches in tuples for branch in branches]
        width, depth = width + len(level), depth + 1
    return width, depth


def spelled(structure: Structure) -> str:
    if isinstance(structure, ArrayType):
        return str(structure)
    return "token[]" if structure is None else f"({', '.join(map(spelled, structure))})"


# A brace starts a layout only if a number, a colon or its end follows: a computation's body may come next instead.
_ARRAY = pattern(r"([a-z]\w*+)\s*+\[([^\[\]]*+)\](?:\s*+\{(?=\s*+[\d:}])([^{}:]*+)(:(?:[^{}]++|\{[^{}]*+\})*+)?+\})?+")
_NUMBERS = re.compile(r"\s*+(?:\d{1,19}+\s*+(?:,\s*+\d{1,19}+\s*+)*+)?+", re.ASCII)
_TYPE_FAMILIES = re.compile(r"[sufc]\d+\w*|opaque")
STARTS_SHAPE = re.compile(r"\(|[a-z]\w*+\s*+\[", re.ASCII)


class ShapeReader:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self._known: dict[str, tuple[ArrayType | None, HloLayout | None]] = {}

    def read(self, depth: int = 0) -> tuple[Structure, HloLayout | None]:
        """The shape at the cursor, with its layout if it is an array."""
        scanner = self.scanner
        if found := scanner.match(_ARRAY):
            if found[0] not in self._known:
                self._known[found[0]] = self._array(found)
            return self._known[found[0]]
        if depth >= MAX_NESTING:
            raise scanner.error(f"tuples nest past the limit of {MAX_NESTING}", scanner.at, LimitError)
        if not scanner.skip("("):
            raise scanner.expected("a shape such as f32[2,3]")
        return tuple([self.read(depth + 1)[0] for _ in scanner.items_until(")")]), None

    def _array(self, found: re.Match[str]) -> tuple[ArrayType | None, HloLayout | None]:
        scanner, (name, sizes, order, suffix) = self.scanner, found.groups()
        if name == "token":
            return None, None
        if name not in BY_NAME and _TYPE_FAMILIES.fullmatch(name):
            raise scanner.error(f"the element type {name} is not supported", found.start(), UnsupportedError)
        if name not in BY_NAME:
            raise scanner.expected("an element type", found.start())
        if "?" in sizes or "<=" in sizes:
            raise scanner.error(f"the dynamic shape {name}[{sizes}] is not supported", found.start(), UnsupportedError)
        with located(scanner.source(found.start())):
            array = array_type(BY_NAME[name], self._numbers(found, 2))
        dims = list(range(len(array.shape)))
        major_to_minor = self._numbers(found, 3)[::-1] if order and order.strip() else dims
        if sorted(major_to_minor) != dims:
            raise scanner.expected(f"a layout that orders the {len(dims)} dims of {array}", found.start(3))
        return array, HloLayout(tuple(major_to_minor), "T(" in (suffix or ""))

    def _numbers(self, found: re.Match[str], group: int) -> list[int]:
        valid = _NUMBERS.match(found.string, *found.span(group))
        if valid and valid.end() < found.end(group):
            raise self.scanner.expected("whole numbers with commas between them", valid.end())
        return [int(number) for number in found[group].replace(",", " ").split()]
