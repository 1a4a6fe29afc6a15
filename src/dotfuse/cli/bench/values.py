"""Parsers for the plain values of options. Each raises `ParseError` with the text that it could not read."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from dotfuse.errors import ParseError
from dotfuse.ir.types import Shape
from dotfuse.primitives.formats.descriptor import MAX_RANK
from dotfuse.primitives.formats.tags import LETTERS, Tag, parse_tag

Value = TypeVar("Value")

TYPES = ("f64", "f32", "bf16", "f16", "f8_e5m2", "f8_e4m3", "s32", "s8", "u8", "s4", "u4")
LACKING_TYPES = ("f4_e2m1", "f4_e3m0", "e8m0", "s2", "u2", "u3")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Problem(NamedTuple):
    shapes: tuple[Shape, ...]  # of one rank
    name: str
    text: str


def integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        raise ParseError(f"{text!r} is not an integer")
    return int(text)


def count(text: str) -> int:
    if integer(text) < 0:
        raise ParseError(f"{text!r} is negative")
    return int(text)


def number(text: str) -> float:
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise ParseError(f"{text!r} is not a number")
    return float(text)


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ParseError(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    return parse


def flag(text: str) -> bool:
    return one_of("true", "false", "1", "0")(text) in ("true", "1")


data_type = one_of(*TYPES, *LACKING_TYPES)


def fields(text: str, most: int, separator: str = ":") -> list[str]:
    """Exactly `most` fields, of which those left out are empty."""
    found = text.split(separator)
    if len(found) > most:
        raise ParseError(f"{text!r} has more than {most} fields")
    return found + [""] * (most - len(found))


def each(parse: Callable[[str], Value], slots: int) -> Callable[[str], tuple[Value, ...]]:
    """A value for each of `slots` tensors, or one value for them all."""

    def parse_all(text: str) -> tuple[Value, ...]:
        parts = text.split(":")
        if len(parts) not in (1, slots):
            raise ParseError(f"{text!r} needs 1 or {slots} fields")
        return tuple(map(parse, parts)) * (slots // len(parts))

    return parse_all


def runtime_masks(text: str) -> tuple[int, ...]:
    return tuple(count(mask or "0") for mask in fields(text, 2))


def most_threads(text: str) -> int:
    """Of a threading context, or 0 for `auto`. Its other fields choose among cores, in TBB alone."""
    threads, *_ = [0 if field in ("", "auto") else count(field) for field in fields(text, 3)]
    return threads


def dims(text: str) -> Shape:
    sizes = text.split("x")
    if len(sizes) > MAX_RANK:
        raise ParseError(f"{text!r} has more than {MAX_RANK} dims")
    return tuple(map(count, sizes))


def strides(slots: int) -> Callable[[str], tuple[Shape | None, ...]]:
    return lambda text: tuple(dims(part) if part else None for part in fields(text, slots))


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise ParseError(f"{text!r} is not a regular expression: {error}") from None


def tag(text: str) -> str:
    if text not in ("any", "undef"):
        tag_for_rank(text, MAX_RANK)
    return "any" if text == "undef" else text


def tag_for_rank(text: str, rank: int) -> Tag:
    """An `x` stands for the dims that are not named, and dims past the rank are dropped."""
    unnamed = "".join(letter for letter in LETTERS if letter not in text.lower())
    try:
        order, blocks = parse_tag(text.replace("x", unnamed, 1))
    except ParseError as error:
        raise ParseError(f"the tag {text!r} is malformed") if "x" in text else error from None
    return Tag(tuple(dim for dim in order if dim < rank), tuple(block for block in blocks if block.dim < rank))


def problem(text: str, shape_counts: Sequence[int]) -> Problem:
    body, _, name = text.partition("n")
    try:
        shapes = [dims(part) for part in (body.removesuffix("_") if name else text).split(":")]
    except ParseError as error:
        raise ParseError(f"the problem {text!r} is malformed: {error.cause}") from None
    if len(shapes) not in shape_counts:
        raise ParseError(f"the problem {text!r} needs {' or '.join(map(str, shape_counts))} shapes, joined by ':'")
    rank = max(map(len, shapes))
    return Problem(tuple(shape + (1,) * (rank - len(shape)) for shape in shapes), name.strip('"'), text)
