"""The two kernels of a product that skips zeros. See schedule/special/sparse.py."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dotfuse.codegen.conversions import convert
from dotfuse.codegen.entry import Entry
from dotfuse.codegen.lanes import transposed
from dotfuse.codegen.llvm.builder import Builder, Module
from dotfuse.codegen.llvm.values import Index, Pointer, Value
from dotfuse.codegen.maths.vectors import any_lane, store_selected
from dotfuse.ir.types import F32, PRED, S32, S64, U8, U32
from dotfuse.schedule.special.sparse import GROUP, HEADER, SLACK, Matrix, SparseSpec
from dotfuse.targets.families import Ability

_LINES_AHEAD = 16  # how far prefetches run ahead: the hardware does not follow short pieces of long rows

Write = Callable[[Pointer, Value], None]


class _View(NamedTuple):
    at: Pointer
    pitch: Index
    is_transposed: bool = False

    def moved(self, row: Index, column: Index) -> "_View":
        line, place = (column, row) if self.is_transposed else (row, column)
        return self._replace(at=self.at + line * self.pitch + place)


class _Segment(NamedTuple):
    bounds: Pointer
    offsets: Pointer  # in bytes, of rows of a panel
    values: Pointer


def _copy(b: Builder, source: _View, destination: _View, rows: Index, columns: Index, write: Write, far: bool) -> None:
    """Give `write` each place and its f32s, in the source's memory order. A `far` source is not in the caches."""
    lanes, turns = b.target.lanes(F32), source.is_transposed != destination.is_transposed
    lines, length = (columns, rows) if source.is_transposed else (rows, columns)
    height = lanes if turns else 1
    whole_lines, whole_length = lines & -height, length & -lanes

    def read(line: Index, place: Index, count: int) -> Value:
        at = source.at + line * source.pitch + place
        if far and count > 1:
            b.prefetch(at + (_LINES_AHEAD * source.pitch + count - 1), 2)
        return convert(b.load(at, count), F32)

    def target(line: Index, place: Index) -> Pointer:
        return destination.at + (place * destination.pitch + line if turns else line * destination.pitch + place)

    with b.loop(0, whole_lines, height) as line:
        if far:
            for i in range(height):
                b.prefetch(source.at + (line + (i + _LINES_AHEAD)) * source.pitch, 2)
        with b.loop(0, whole_length, lanes) as place:
            vectors = [read(line + i, place, lanes) for i in range(height)]
            for i, vector in enumerate(transposed(b, vectors) if turns else vectors):
                write(target(line, place + i), vector)
    has_edges = b.index(whole_lines * whole_length) < lines * length
    with (
        b.when(has_edges),
        b.loop(0, lines) as line,
        b.loop(b.select(b.index(line) < whole_lines, whole_length, 0), length) as place,
    ):
        write(target(line, place), read(line, place, 1))


class _Kernel:
    def __init__(self, module: Module, spec: SparseSpec) -> None:
        self.entry = entry = Entry(module)
        self.b, self.spec, self.lanes = entry.b, spec, module.target.lanes(F32)
        self.rows, self.depth, self.block = map(entry.number, (spec.rows, spec.depth, spec.block))
        self.groups = (self.rows + (GROUP - 1)) // GROUP
        self.source = self.view(0, spec.source)

    def view(self, number: int, matrix: Matrix) -> _View:
        return _View(self.entry.address(number, matrix.dtype), self.entry.number(matrix.pitch), matrix.is_transposed)

    @contextmanager
    def each_block(self) -> Iterator[tuple[Index, Index]]:
        """Gives where a block of depth starts, and its size."""
        with self.b.loop(0, self.depth, self.block) as start:
            yield start, self.b.smaller(self.block, self.depth - start)

    @contextmanager
    def each_group(self, share: Value, start: Index) -> Iterator[tuple[Index, Index, _Segment]]:
        """Gives a group's first row, its number of rows, and its segment in the block at `start`."""
        b, per_task = self.b, self.entry.number(self.spec.groups_per_task)
        capacity = self.block * GROUP + SLACK
        with b.loop(share * per_task, b.smaller((share + 1) * per_task, self.groups)) as group:
            at = self.entry.address(1, S32) + (start // self.block * self.groups + group) * (HEADER + 2 * capacity)
            segment = _Segment(at, at + HEADER, (at + HEADER + capacity).to(F32))
            yield group * GROUP, b.smaller(self.rows - group * GROUP, GROUP), segment

    def compress(self) -> None:
        b = self.b
        with self.each_block() as (start, depth), self.each_group(self.entry.task, start) as (first, rows, segment):
            source = self.source.moved(first, start)
            if source.is_transposed:
                turned = _View(self.entry.scratch.to(F32), self.block + SLACK)
                _copy(b, source, turned, rows, depth, b.store, far=True)
                source = turned
            counts, whole = b.variable(0), depth & -self.lanes
            b.store(segment.bounds, b.constant(0, S32))
            with b.loop(0, rows) as row:
                for begin, end, lanes in ((0, whole, self.lanes), (whole, depth, 1)):
                    with b.loop(begin, end, lanes) as k:
                        x, count = convert(b.load(source.moved(row, k).at, lanes), F32), counts.get()
                        step = self.spec.width * F32.itemsize
                        offsets = b.vector(range(0, lanes * step, step), S32) + b.index(k * step).cast(S32)
                        store_selected(segment.offsets + count, offsets, x.ne(0))
                        counts.set(count + store_selected(segment.values + count, x, x.ne(0)))
                b.store(segment.bounds + row + 1, counts.get().cast(S32))

    def multiply(self, result: _View) -> None:
        b, width, task = self.b, self.spec.width, self.entry.task
        columns = self.entry.number(self.spec.columns)
        panels = (columns + (width - 1)) // width
        column = task % panels * width
        present = b.smaller(columns - column, width)
        tile = _View(self.entry.scratch.to(F32), width)
        panel = tile.moved(GROUP, 0)
        largest = b.variable(b.constant(0, U32, self.lanes))

        def pack(at: Pointer, x: Value) -> None:
            largest.set(b.intrinsic("umax", largest.get(), x.bitcast(U32) << 1))
            b.store(at, x)

        with b.when(b.index(present) < width), b.loop(0, self.block * width, self.lanes) as i:
            b.store(panel.at + i, b.constant(0, F32, self.lanes))  # leftovers might be subnormal, and so slow
        with self.each_block() as (start, depth):
            _copy(b, self.source.moved(start, column), panel, depth, present, pack, far=True)
            with self.each_group(task // panels, start) as (first, rows, segment):
                with b.loop(0, rows) as row:
                    b.store(tile.moved(row, 0).at, self._row_sum(segment, row, panel.at))
                for is_first in b.cases(self.spec.streams or b.index(start).eq(0)):
                    write = self._write if is_first else self._add
                    _copy(b, tile, result.moved(first, column), rows, present, write, far=False)
        b.store(self.entry.address(3, PRED) + task, any_lane(largest.get() >= 0xFF << 24))
        if self.spec.streams and Ability.STREAMING_STORES in b.target.abilities:
            b.write(b.callee("llvm.x86.sse.sfence", "void", []))

    def _row_sum(self, segment: _Segment, row: Index, panel: Pointer) -> Value:
        b, width = self.b, self.spec.width
        total = b.variable(b.constant(0, F32, width))
        with b.loop(b.load(segment.bounds + row).cast(S64), b.load(segment.bounds + row + 1).cast(S64)) as i:
            at = (panel.to(U8) + b.load(segment.offsets + i).cast(S64)).to(F32)
            total.set(b.multiply_add(b.load(segment.values + i), b.load(at, width), total.get()))
        return total.get()

    def _write(self, at: Pointer, x: Value) -> None:
        if self.spec.streams and x.lanes > 1:
            self.b.write(f"store {x}, {at}, align {4 * x.lanes}, !nontemporal !0")
        else:
            self.b.store(at, x)

    def _add(self, at: Pointer, x: Value) -> None:
        self.b.store(at, self.b.load(at, x.lanes) + x)


def emit_sparse(module: Module, spec: SparseSpec) -> None:
    kernel = _Kernel(module, spec)
    if spec.result is None:
        kernel.compress()
    else:
        kernel.multiply(kernel.view(2, spec.result))
