"""oneDNN's format tags, such as `acbd`, `aBcd16b` and `OIhw16i16o`."""

import re
from functools import lru_cache
from typing import NamedTuple

from dotfuse.errors import DTypeError, LimitError, ParseError

LETTERS = "abcdefghijkl"
MAX_BLOCKS = 12
_MAX_LENGTH = 200
# An alias spells its dims with one of these alphabets, each of which lists them in logical order.
_ALIASES = "x nc ncw nchw ncdhw tn tnc oi oiw oihw oidhw goiw goihw goidhw ldnc ldio ldgo ldigo"
_ALPHABETS = {
    frozenset(alphabet): alphabet for alphabet in (*_ALIASES.split(), *(LETTERS[:n] for n in range(len(LETTERS) + 1)))
}
_TAG = re.compile(r"([A-Za-z]*)((?:[1-9][0-9]{0,8}[a-z])*)")


class Block(NamedTuple):
    dim: int
    size: int


class Tag(NamedTuple):
    order: tuple[int, ...]  # the dims, outermost first
    blocks: tuple[Block, ...] = ()  # outermost first, all inside the last of `order`

    def __str__(self) -> str:
        blocked = {block.dim for block in self.blocks}
        outer = "".join(LETTERS[dim].upper() if dim in blocked else LETTERS[dim] for dim in self.order)
        return outer + "".join(f"{size}{LETTERS[dim]}" for dim, size in self.blocks)


def parse_tag(text: str) -> Tag:
    if not isinstance(text, str):
        raise DTypeError(f"a tag is a str such as 'acbd', not {text!r}")
    if len(text) > _MAX_LENGTH:
        raise LimitError(f"the tag {text[:40]!r}... is past the limit of {_MAX_LENGTH} characters")
    return _parse(text)


@lru_cache(maxsize=256)
def _parse(text: str) -> Tag:
    def malformed(why: str) -> ParseError:
        return ParseError(f"the tag {text!r} is malformed: {why}")

    match = _TAG.fullmatch(text)
    if not match:
        raise malformed("it must be one letter for each dim, then any blocks, as in 'aBcd16b'")
    outer, blocks = match[1], re.findall(r"([0-9]+)([a-z])", match[2])
    alphabet = _ALPHABETS.get(frozenset(outer.lower()))
    if alphabet is None or len(alphabet) != len(outer):
        raise malformed(f"{outer!r} is not an order of the first letters of {LETTERS!r}, nor an alias such as 'nhwc'")
    if {letter for _, letter in blocks} != {letter.lower() for letter in outer if letter.isupper()}:
        raise malformed("the dims in capitals must be exactly those that have blocks")
    if len(blocks) > MAX_BLOCKS:
        raise LimitError(f"the tag {text!r} is past the limit of {MAX_BLOCKS} blocks")
    order = tuple(alphabet.index(letter) for letter in outer.lower())
    return Tag(order, tuple(Block(alphabet.index(letter), int(size)) for size, letter in blocks))
