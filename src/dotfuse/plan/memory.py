"""Offsets for temporaries. Buffers whose lives do not overlap share memory."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from dotfuse.ir.layout import round_up
from dotfuse.ir.sizes import largest, per_call, typical, varies
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.items import Control, Item
from dotfuse.program.steps import Space

ALIGNMENT = 64


def allocate(items: Sequence[Item], space: Space) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer in `space`, and the bytes that they need together."""
    lives = _Lives(space)
    lives.visit(items)
    events: dict[int, tuple[list[Buffer], list[Buffer]]] = defaultdict(lambda: ([], []))
    for buffer, (first, last) in lives.spans.items():
        events[first][0].append(buffer)
        events[last][1].append(buffer)
    offsets: dict[Buffer, int] = {}
    heap, shelves = _Heap(), _Shelves()
    for time in sorted(events):
        born, dying = events[time]
        for buffer in born:
            if varies(buffer.nbytes):
                shelves.take(buffer)
            else:
                offsets[buffer] = heap.take(round_up(buffer.nbytes, ALIGNMENT))
        for buffer in dying:
            if varies(buffer.nbytes):
                shelves.give_back(buffer)
            else:
                heap.give_back(offsets[buffer], round_up(buffer.nbytes, ALIGNMENT))
    starts = per_call(_stacked, (heap.top, *(largest(sizes) for sizes in shelves.sizes)))
    return offsets | {buffer: starts[shelf] for buffer, shelf in shelves.of.items()}, starts[-1]


def _stacked(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(accumulate([size + -size % ALIGNMENT for size in sizes]))


class _Shelves:
    """Memory for buffers whose sizes vary. A shelf holds one at a time, and is as large as the largest in each call."""

    def __init__(self) -> None:
        self.sizes: list[list[int]] = []
        self.typical: list[int] = []
        self.free: list[int] = []
        self.of: dict[Buffer, int] = {}

    def take(self, buffer: Buffer) -> None:
        if not self.free:
            self.free.append(len(self.sizes))
            self.sizes.append([])
            self.typical.append(0)
        size = typical(buffer.nbytes)
        self.of[buffer] = shelf = min(self.free, key=lambda n: (self.typical[n] < size, abs(self.typical[n] - size)))
        self.free.remove(shelf)
        self.sizes[shelf].append(buffer.nbytes)
        self.typical[shelf] = max(self.typical[shelf], size)

    def give_back(self, buffer: Buffer) -> None:
        self.free.append(self.of[buffer])


class _Lives:
    def __init__(self, space: Space) -> None:
        self.space, self.time = space, 0
        self.spans: dict[Buffer, tuple[int, int]] = {}

    def visit(self, items: Sequence[Item]) -> None:
        for item in items:
            self.time += 1
            start, touched = self.time, item.reads | item.writes
            if isinstance(item, Control):
                # What comes from outside lives through every turn of a loop, and so does what decides it.
                touched = {buffer for buffer in touched if buffer in self.spans} | {item.selector.buffer.owner}
                self._touch(touched, start)
                for part in item.parts:
                    self.visit(part)
            self._touch(touched, start)

    def _touch(self, buffers: set[Buffer], start: int) -> None:
        for buffer in sorted(
            (buffer for buffer in buffers if buffer.space is self.space), key=lambda b: typical(b.nbytes)
        ):
            self.spans[buffer] = self.spans.get(buffer, (start,))[0], self.time


class _Heap:
    def __init__(self) -> None:
        self.top = 0
        self.holes: list[tuple[int, int]] = []  # (start, end), in order

    def take(self, size: int) -> int:
        fitting = [(end - start, i) for i, (start, end) in enumerate(self.holes) if end - start >= size]
        if fitting:
            start, end = self.holes.pop(min(fitting)[1])
            self.give_back(start + size, end - start - size)
            return start
        start = self.holes.pop()[0] if self.holes and self.holes[-1][1] == self.top else self.top
        self.top = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        if not size:
            return
        end, i = start + size, bisect.bisect(self.holes, (start, start))
        if i < len(self.holes) and self.holes[i][0] == end:
            end = self.holes.pop(i)[1]
        if i and self.holes[i - 1][1] == start:
            i -= 1
            start = self.holes.pop(i)[0]
        self.holes.insert(i, (start, end))
