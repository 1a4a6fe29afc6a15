"""`rng-bit-generator`, spelled in integer ops so that it gives the same bits as XLA.

Threefry-2x32 and Philox-4x32 are the counter-based generators of Salmon, Moraes, Dror and Shaw.
"""

import math
from collections.abc import Sequence

from dotfuse.arrays.shapes import corner, positions, replaced, stack
from dotfuse.hlo.lowering import Site, Value, lowers
from dotfuse.hlo.shapes import flattened
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.table import bad_shape
from dotfuse.ir.types import COMPLEX, PRED, U32, U64, Shape, unsigned_like

_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY = 0x1BD11BDA
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _words(x: Node) -> list[Node]:
    """The low and the high half of a u64."""
    return [build.cast(x, U32), build.cast(x >> 32, U32)]


def _joined(low: Node, high: Node) -> Node:
    return build.cast(low, U64) | (build.cast(high, U64) << 32)


def _threefry(counters: Node, key: Node) -> list[Node]:
    keys = _words(key)
    keys.append(keys[0] ^ keys[1] ^ _THREEFRY_PARITY)
    a, b = (word + part for word, part in zip(_words(counters), keys, strict=False))
    for turn in range(1, 6):
        for bits in _THREEFRY_ROTATIONS[(turn - 1) % 2]:
            a = a + b
            b = a ^ ((b << bits) | (b >> (32 - bits)))
        a, b = a + keys[turn % 3], b + (keys[(turn + 1) % 3] + turn)
    return [a, b]


def _philox(x: list[Node], key: Node) -> list[Node]:
    keys = _words(key)
    for _ in range(10):
        products = [_words(build.cast(word, U64) * by) for word, by in zip(x[::2], _PHILOX_MULTIPLIERS, strict=True)]
        x = [
            word
            for (low, high), other, part in zip(products[::-1], x[1::2], keys, strict=True)
            for word in (high ^ other ^ part, low)
        ]
        keys = [part + step for part, step in zip(keys, _PHILOX_KEY_STEPS, strict=True)]
    return x


def _counters(start: Node, count: int) -> Node:
    return positions([count], 0, U64) + start


def _interleaved(parts: Sequence[Node], shape: Shape, dim: int) -> Node:
    """An array of `shape` that takes from each part in turn along `dim`."""
    turns = -(-shape[dim] // len(parts))
    stacked = stack([build.reshape(part, replaced(shape, dim, turns)) for part in parts], dim + 1)
    return corner(build.reshape(stacked, replaced(shape, dim, turns * len(parts))), shape)


def _threefry_bits(state: list[Node], shape: Shape, wide: bool) -> tuple[list[Node], Node]:
    key, start = state[:2]
    if wide:
        count = math.prod(shape)
        bits = _joined(*_threefry(_counters(start, count), key))
    else:
        # Each counter gives two numbers, which lie next to each other along the first even dim, or else the longest.
        dim = next((dim for dim, size in enumerate(shape) if size % 2 == 0), shape.index(max(shape)))
        count = math.prod(replaced(shape, dim, -(-shape[dim] // 2)))
        bits = _interleaved(_threefry(_counters(start, count), key), shape, dim)
    return [key, start + count], bits


def _philox_bits(state: list[Node], shape: Shape, wide: bool) -> tuple[list[Node], Node]:
    # The counter has 128 bits. A state of two words lends it the key as its upper half.
    key, low, high = (*state, state[0])[:3]

    def carried(new_low: Node) -> Node:
        return build.cast(new_low < low, U64) + high

    size = math.prod(shape)
    count = -(-size // (2 if wide else 4))
    lows, next_low = _counters(low, count), low + count
    words = _philox([*_words(lows), *_words(carried(lows))], key)
    bits = _interleaved([_joined(*words[:2]), _joined(*words[2:])] if wide else words, (size,), 0)
    return [key, next_low, carried(next_low)][: len(state)], bits


_GENERATORS = {"RNG_DEFAULT": _philox_bits, "RNG_PHILOX": _philox_bits, "RNG_THREE_FRY": _threefry_bits}


@lowers("rng-bit-generator")
def _rng_bit_generator(site: Site, state: Node) -> Value:
    generator = _GENERATORS[site.attributes.choice("algorithm", _GENERATORS)]
    stated = flattened(site.instruction.structure)
    if state.type not in ((U64, (2,)), (U64, (3,))) or len(stated) != 2 or stated[1].dtype in COMPLEX | {PRED}:
        raise bad_shape("rng-bit-generator takes a state of u64[2] or u64[3], and gives a new state and numbers")
    dtype, shape = stated[1]
    words = [ops.reshape(build.slice_dim(state, 0, i, i + 1), shape=()) for i in range(state.size)]
    new_words, bits = generator(words, shape or (1,), dtype.itemsize == 8)
    bits = build.cast(build.reshape(bits, shape), unsigned_like(dtype))
    new_state = stack(new_words + words[len(new_words) :], 0)
    return new_state, bits if bits.dtype == dtype else ops.bitcast_convert(bits, dtype=dtype)
