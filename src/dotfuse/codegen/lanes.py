"""Loads and stores for lanes that lie in any regular pattern."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from dotfuse.codegen.llvm.builder import Builder
from dotfuse.codegen.llvm.values import Index, Pointer, Value
from dotfuse.ir.types import S32, S64

# Past this many vector loads for one vector of lanes, a gather is quicker.
_MAX_WINDOWS = 8
# The masks of those loads count in 32 bits.
_MAX_REACH = 1 << 30


class LaneSpan(NamedTuple):
    """Lanes as a small block of indices, in row-major order. With `valid`, only so many of the first axis's exist."""

    axes: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    valid: Index | None = None
    sure: int = 0  # lanes that exist whatever `valid` is

    @property
    def lanes(self) -> int:
        return math.prod(self.counts)

    def mask(self, b: Builder) -> Value | None:
        if self.valid is None or self.lanes == 1:
            return None
        return b.first_lanes(self.valid * math.prod(self.counts[1:]), self.lanes, self.sure)

    def pattern(self, strides: Sequence[Index]) -> list[int] | None:
        """Each lane's offset, if the strides are known."""
        steps = [stride for axis in self.axes if isinstance(stride := strides[axis], int)]
        if len(steps) < len(self.axes):
            return None
        return [
            sum(point)
            for point in product(
                *(range(0, n * s, s) if s else [0] * n for n, s in zip(self.counts, steps, strict=True))
            )
        ]

    def offsets(self, b: Builder, strides: Sequence[Index]) -> Value:
        if (pattern := self.pattern(strides)) is not None:
            return b.vector(pattern, S64) if any(pattern) else b.index(0)
        points = list(product(*map(range, self.counts)))
        parts = [b.vector([point[i] for point in points], S64) * strides[axis] for i, axis in enumerate(self.axes)]
        return sum(parts[1:], parts[0])


def load_lanes(b: Builder, at: Pointer, strides: Sequence[Index], span: LaneSpan, *, fixed: bool) -> Value:
    """A scalar if every lane is the same element. Lanes that do not exist hold anything."""
    pattern = span.pattern(strides)
    if span.lanes == 1 or (pattern is not None and not any(pattern)):
        return b.load(at, fixed=fixed)
    if pattern == list(range(span.lanes)):
        return b.load(at, span.lanes, span.mask(b), fixed=fixed)
    outer = strides[span.axes[0]]
    if pattern is not None and isinstance(outer, int) and (span.valid is None or outer >= 0):
        end: Index | None = None
        if span.valid is not None and outer:
            end = (span.valid - 1) * outer + max(pattern[: span.lanes // span.counts[0]]) + 1
        if (shuffled := _load_and_shuffle(b, at, pattern, end, fixed)) is not None:
            return shuffled
    return b.gather(at, span.offsets(b, strides), span.mask(b), fixed=fixed)


def _load_and_shuffle(b: Builder, at: Pointer, pattern: list[int], end: Index | None, fixed: bool) -> Value | None:
    """Cover the pattern with vector loads that stay between its ends, and below `end`, and pick lanes from them."""
    low, high = min(pattern), max(pattern) + 1
    if high - low > _MAX_REACH:
        return None
    # Narrow lanes are slow to shuffle far, so they go a few at a time unless they are evenly spaced.
    is_even = len({second - first for first, second in pairwise(pattern)}) == 1
    chunk = min(b.target.lanes(at.dtype), max(b.target.lanes(S32), 16 * is_even))
    width = max(chunk, 2)
    while width > high - low and not b.target.has_masks:
        width //= 2
    plans = []
    for first in range(0, len(pattern), chunk):
        wanted, starts = pattern[first : first + chunk], list[int]()
        for offset in sorted(set(wanted)):
            if not starts or offset >= starts[-1] + width:
                # Windows on a common grid are shared between chunks.
                starts.append(max(min(offset - (offset - low) % width, high - width), low))
        if len(starts) > _MAX_WINDOWS:
            return None
        plans.append((wanted, starts))
    chunks = []
    for wanted, starts in plans:
        picked: Value | None = None
        for start in starts:
            inside = (high if end is None else end) - start
            whole = isinstance(inside, int) and inside >= width
            window = b.load(at + start, width, None if whole else b.first_lanes(inside, width), fixed=fixed)
            mine = [start <= offset < start + width for offset in wanted]
            part = b.shuffle(window, [o - start if here else -1 for o, here in zip(wanted, mine, strict=True)])
            blend = [lane + len(wanted) * here for lane, here in enumerate(mine)]
            picked = part if picked is None else b.shuffle(picked, blend, part)
        assert picked is not None
        chunks.append(picked)
    return b.concatenate(chunks)


def store_lanes(
    b: Builder, at: Pointer, strides: Sequence[Index], span: LaneSpan, x: Value, mask: Value | None
) -> None:
    x = b.splat(x, span.lanes)
    if span.pattern(strides) == list(range(span.lanes)) or span.lanes == 1:
        b.store(at, x, mask)
    else:
        b.scatter(at, b.splat(span.offsets(b, strides), span.lanes), x, mask)


def interleaved(b: Builder, rows: Sequence[Value]) -> Value:
    """The first lane of each, then the second of each, and so on."""
    lanes = rows[0].lanes
    return b.shuffle(b.concatenate(rows), [row * lanes + lane for lane in range(lanes) for row in range(len(rows))])


def transposed(b: Builder, rows: Sequence[Value]) -> list[Value]:
    """Turn a square of vectors, with the shuffles that every target has: zips within 16 bytes, then block swaps."""
    side = len(rows)
    group = max(min(16 // rows[0].dtype.itemsize, side), 1)
    turned = []
    for first in range(0, side, group):
        part = list(rows[first : first + group])
        half = group // 2
        for _ in range(group.bit_length() - 1):
            part = [
                b.shuffle(
                    part[i],
                    [n - n % group + low + n % group // 2 + side * (n % 2) for n in range(side)],
                    part[i + half],
                )
                for i in range(half)
                for low in (0, half)
            ]
        turned += part
    block = group
    while block < side:
        for i in (i for i in range(side) if not i & block):
            x, y = turned[i], turned[i + block]
            turned[i] = b.shuffle(x, [side + n - block if n & block else n for n in range(side)], y)
            turned[i + block] = b.shuffle(x, [side + n if n & block else n + block for n in range(side)], y)
        block *= 2
    return turned
