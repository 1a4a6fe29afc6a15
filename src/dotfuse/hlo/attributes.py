"""The attributes of one instruction. They stay text until an op asks for one in a particular form."""

import re
from collections.abc import Collection
from typing import Any

from dotfuse.errors import DotfuseError, UnsupportedError
from dotfuse.hlo.scanner import Scanner
from dotfuse.ir.ops import ConvDims, WindowDim
from dotfuse.ir.types import MAX_RANK

# These do not change what an op gives.
_ANNOTATIONS = frozenset({
    "algorithm", "backend_config", "control-predecessors", "cross_program_prefetch_index", "domain",
    "frontend_attributes", "indices_are_sorted", "is_composite", "is_stable", "kind", "metadata", "operand_precision",
    "origin", "outer_dimension_partitions", "parameter_replication", "result_accuracy", "sharding", "statistics",
    "unique_indices",
})  # fmt: skip


def _form(text: str) -> re.Pattern[str]:
    """In `text`, N is a number, and a space is any amount of space."""
    return re.compile(text.replace("N", r"-?+\d{1,18}+").replace(" ", r"\s*+"), re.ASCII)


_MORE = f"{{0,{MAX_RANK}}}+"
_NUMBER = _form("N")
_REAL = _form(r"-?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+")
_NUMBERS = _form(rf"\{{ (?:N (?:, N ){_MORE})?+\}}")
_RANGE = r"\[ N : N (?:: N )?+\] "
_RANGES = _form(rf"\{{ (?:{_RANGE}(?:, {_RANGE}){_MORE})?+\}}")
_PADDING = _form(f"N_N(?:_N)?+(?:xN_N(?:_N)?+){_MORE}")
_SIZES = f"(?:size|stride|lhs_dilate|rhs_dilate|rhs_reversal) = N(?:xN){_MORE}"
_WINDOW = _form(rf"\{{ (?:(?:{_SIZES}|pad = N_N(?:xN_N){_MORE}) ){{0,6}}+\}}")
_LABELS = _form(r"([bf\d]++)_([io\d]++)->([bf\d]++)")
_STRING = _form('"[^"]*+"')

# Where each field of a window lies in a `WindowDim`.
WINDOW_FIELDS = {"size": (0, 1), "stride": (1, 2), "pad": (2, 4), "lhs_dilate": (4, 5), "rhs_dilate": (5, 6)}


def _numbers_in(text: str) -> list[int]:
    return list(map(int, _NUMBER.findall(text)))


class Attributes:
    """A getter with no `default` needs its attribute to be there."""

    __slots__ = ("_read", "_scanner", "_start", "spans")

    def __init__(self, scanner: Scanner, start: int) -> None:
        self._scanner, self._start = scanner, start
        self.spans: dict[str, tuple[int, int]] = {}
        self._read: set[str] = set()

    def error(self, cause: str) -> DotfuseError:
        return self._scanner.error(cause, self._start)

    def text(self, key: str, default: str | None = None) -> str:
        if key not in self.spans:
            if default is None:
                raise self.error(f"expected the attribute {key}")
            return default
        self._read.add(key)
        return self._scanner.text[slice(*self.spans[key])]

    def ignore_the_rest(self) -> None:
        self._read = set(self.spans)

    def check_all_read(self, opcode: str) -> None:
        for key in sorted(self.spans.keys() - _ANNOTATIONS - self._read):
            cause = f"the attribute {key} of {opcode} is not supported"
            raise self._scanner.error(cause, self.spans[key][0], UnsupportedError)

    def _malformed(self, key: str, example: str) -> DotfuseError:
        return self._scanner.error(f"expected {key} to be {example}, found {self.text(key)[:60]}", self.spans[key][0])

    def _matched(self, key: str, form: re.Pattern[str], example: str, default: Any = None) -> re.Match[str]:
        found = form.fullmatch(self.text(key, None if default is None else str(default)))
        if not found:
            raise self._malformed(key, example)
        return found

    def number(self, key: str, default: int | None = None) -> int:
        return int(self._matched(key, _NUMBER, "a whole number", default)[0])

    def real(self, key: str) -> float:
        return float(self._matched(key, _REAL, "a number")[0])

    def numbers(self, key: str, *, optional: bool = False) -> tuple[int, ...]:
        return tuple(_numbers_in(self._matched(key, _NUMBERS, "a list such as {0,1}", "{}" if optional else None)[0]))

    def only_number(self, key: str) -> int:
        numbers = self.numbers(key)
        if len(numbers) != 1:
            raise self._malformed(key, "a list of one number")
        return numbers[0]

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """One of `choices`, which are in capitals. Case is ignored."""
        word = self.text(key, default).upper()
        if word not in choices:
            raise self._malformed(key, f"one of {', '.join(choices)}")
        return word

    def flag(self, key: str, default: bool = False) -> bool:
        return self.choice(key, ("TRUE", "FALSE"), str(default)) == "TRUE"

    def string(self, key: str) -> str:
        return self._matched(key, _STRING, "a string")[0][1:-1]

    def ranges(self, key: str) -> list[list[int]]:
        """Start, limit and stride for each dim."""
        text = self._matched(key, _RANGES, "ranges such as {[0:4:2], [1:3]}")[0]
        return [[*_numbers_in(part), 1][:3] for part in text.split("]")[:-1]]

    def padding(self, key: str) -> list[tuple[int, int, int]]:
        dims = [_numbers_in(part) for part in self._matched(key, _PADDING, "like 1_2_0x0_0")[0].split("x")]
        return [(low, high, sum(interior)) for low, high, *interior in dims]

    def window(self) -> tuple[list[WindowDim], list[int]]:
        """The window, and those of its dims that are reversed."""
        example = "like {size=3x3 stride=2x2 pad=1_1x1_1}, with one length throughout"
        text = self._matched("window", _WINDOW, example, "{}")[0]
        given = {
            key: list(map(_numbers_in, value.split("x"))) for key, value in re.findall(r"(\w+)\s*=\s*([-\d_x]+)", text)
        }
        rank = len(given.get("size", ()))
        if any(len(values) != rank for values in given.values()):
            raise self._malformed("window", example)
        fields = [given.get(key, [WindowDim(1)[start:stop]] * rank) for key, (start, stop) in WINDOW_FIELDS.items()]
        window = [WindowDim(*(number for values in fields for number in values[dim])) for dim in range(rank)]
        return window, [dim for dim, flag in enumerate(given.get("rhs_reversal", ())) if any(flag)]

    def conv_dims(self) -> ConvDims:
        example = "like b01f_01io->b01f"
        found, orders = self._matched("dim_labels", _LABELS, example), []
        for labels, roles in zip(found.groups(), ("bf", "oi", "bf"), strict=True):
            wanted = roles + "0123456789"[: len(labels) - 2]
            if sorted(labels) != sorted(wanted):
                raise self._malformed("dim_labels", example)
            orders.append(tuple(map(labels.index, wanted)))
        return ConvDims(*orders)
