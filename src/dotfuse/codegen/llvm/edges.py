"""Loads and stores of a vector's first lanes, for targets with no quick masks.

LLVM would test and move each lane alone. These move one piece for each binary digit of the count instead, with no
branches: the piece for a digit that is 0 comes from, or goes to, a harmless address.
"""

from dotfuse.codegen.llvm.values import Builder, FirstLanes, Index, Pointer, Value
from dotfuse.ir.types import S8, U8, U16, U32, U64
from dotfuse.targets.families import Ability

_WORDS = {1: U8, 2: U16, 4: U32, 8: U64}


def binary_parts(count: int) -> list[tuple[int, int]]:
    """The start and the size of the piece for each binary digit."""
    sizes = [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
    return [(sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _clamped(b: Builder, count: Index, most: int) -> Index:
    return b.larger(b.smaller(count, most), 0)


def _known_lanes(mask: FirstLanes) -> int:
    return max(min(mask.count, mask.lanes), 0) if isinstance(mask.count, int) else mask.sure


def load_first(at: Pointer, mask: FirstLanes, fixed: bool) -> Value:
    """The other lanes are zeros."""
    b, known = at.b, _known_lanes(mask)
    parts = [b.load(at + start, size, fixed=fixed) for start, size in binary_parts(known)]
    width = min(b.target.lanes(at.dtype), 1 << (mask.lanes - known - 1).bit_length())
    for start in range(known, mask.lanes, width):
        count = _clamped(b, mask.count - start, width)
        if isinstance(count, int):
            parts.append(b.constant(0, at.dtype, width))
        else:
            parts.append(_load_register(b, at + start, width, count * at.dtype.itemsize, fixed))
    return b.part(b.concatenate(parts), 0, mask.lanes)


def _load_register(b: Builder, at: Pointer, lanes: int, length: Value, fixed: bool) -> Value:
    """`length` counts bytes. Each piece fills the register, and larger ones then cover its copies before its place."""
    size, total = at.dtype.itemsize, lanes * at.dtype.itemsize
    found = b.constant(0, U8, total)
    masks_words = Ability.MASKED_WORD_LOADS in b.target.abilities and total > U32.itemsize
    while size <= total:
        by_mask = masks_words and size >= U32.itemsize
        if by_mask:
            mask = b.vector(range(0, total, U32.itemsize), U32) < (length & -size).cast(U32)
            piece = b.load(at.to(U32), mask.lanes, mask, fixed=fixed)
            if size == at.dtype.itemsize:
                return piece.bitcast(at.dtype)
        else:
            place = _either((length & size).ne(0), at.to(U8) + (length & -2 * size), _zeros(b))
            piece = b.load(place.to(_WORDS[min(size, 8)]), max(size // 8, 1), fixed=fixed)
            piece = b.shuffle(piece, list(range(piece.lanes)) * (total // size))
        found = b.select(b.vector(range(total), S8) < (length & -size).cast(S8), piece.bitcast(U8), found)
        if by_mask:  # that load covered every larger piece
            break
        size *= 2
    return found.bitcast(at.dtype)


def _zeros(b: Builder) -> Pointer:
    b.module.declarations["zeros"] = f"@zeros = private constant [{b.target.vector_bytes} x i8] zeroinitializer"
    return Pointer(b, "@zeros", "ptr", U8, 0)


def _either(condition: Value, at: Pointer, otherwise: Pointer) -> Pointer:
    ref, depth = at.b.pure(f"select {condition}, {at}, {otherwise}", condition, at, otherwise)
    return Pointer(at.b, ref, "ptr", at.dtype, depth)


def store_first(at: Pointer, x: Value, mask: FirstLanes) -> None:
    """AVX has masked stores of words, but AMD's cores take a dozen cycles over one."""
    b, known = at.b, _known_lanes(mask)
    for start, size in binary_parts(known):
        b.store(at + start, b.part(x, start, size))
    if isinstance(mask.count, int):
        return
    lanes = x.lanes - known
    count, held = b.index(_clamped(b, mask.count - known, lanes)), b.stack(x.dtype, 2 * lanes)
    b.store(held, b.part(x, known, lanes))
    for _, size in binary_parts((1 << lanes.bit_length()) - 1):
        place = count & -2 * size
        b.store(_either((count & size).ne(0), at + known, held) + place, b.load(held + place, size))
