"""The contraction generator: one loop nest round the tile, for every type, target and edge."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dotfuse.codegen.entry import Entry
from dotfuse.codegen.kernels.panels import Panel, Panels
from dotfuse.codegen.kernels.tile import RegisterTile
from dotfuse.codegen.lanes import LaneSpan
from dotfuse.codegen.llvm.builder import Module, Variable
from dotfuse.codegen.llvm.values import Index, Pointer, Value
from dotfuse.codegen.points import Evaluator, Point, Range, Strided, coordinates
from dotfuse.ir.types import BF16, S64, U8
from dotfuse.nests.nest import FREE, ROW, Packing, Product
from dotfuse.schedule.products.kernel import ContractionSpec, RowPrefetch
from dotfuse.schedule.products.tiles import MAX_ROWS


def emit_contraction(module: Module, spec: ContractionSpec) -> None:
    _ContractionKernel(Entry(module), spec).emit()


class _TaskPart(NamedTuple):
    """The part of a task that one set of panels serves."""

    batch: Point
    depth: Range
    panels: Strided | None  # None where the second factor is read in place
    ahead: Variable | None  # the next address to ask for, in the panels that come after these


class _ContractionKernel:
    def __init__(self, entry: Entry, spec: ContractionSpec) -> None:
        self.b, self.entry, self.spec, self.tiling = entry.b, entry, spec, spec.panels.tiling
        self.nest = Evaluator(entry, spec.body, flushes=self.tiling.mac is not None and self.tiling.mac.lhs == BF16)
        self.panels = Panels(self.nest, spec.panels)
        self.batch_axes, self.row_axes, self.column = self.nest.axes(FREE), self.nest.axes(ROW), self.panels.column
        self.depth_size = self.nest.sizes[self.panels.summed[0]]
        totals = [math.prod(self._sizes(axes)) for axes in (self.batch_axes, [self.column], self.row_axes)]
        blocks = [entry.number(block) for block in (spec.task.batch, spec.task.columns, spec.task.rows)]
        counts = [(total + block - 1) // block for total, block in zip(totals, blocks, strict=True)]
        single = all(isinstance(count, int) and count == 1 for count in counts)
        self.batches, self.columns, self.rows = (
            (index * block, self.b.smaller(index * block + block, total))
            for index, block, total in zip(
                coordinates(0 if single else entry.task, counts), blocks, totals, strict=True
            )
        )

    def _sizes(self, axes: Sequence[int]) -> list[Index]:
        return [self.nest.sizes[axis] for axis in axes]

    def emit(self) -> None:
        b, product, blocks = self.b, self.spec.body.reduction, self.spec.task
        with b.loop(*self.batches) as number:
            batch = dict(zip(self.batch_axes, coordinates(number, self._sizes(self.batch_axes)), strict=True))
            if product is None:
                target = self.nest.views[self.spec.body.stores[0].access]
                self.panels.pack(target, batch, self.columns, (0, self.depth_size))
            elif blocks.depth is None:
                self._block(batch, (0, self.depth_size))
            else:
                with b.loop(0, self.depth_size, self.entry.number(blocks.depth)) as start:
                    self._block(batch, (start, b.smaller(start + self.entry.number(blocks.depth), self.depth_size)))

    def _factor_view(self, side: int) -> Strided:
        assert self.spec.body.reduction
        return self.nest.views[self.spec.body.terms[self.spec.body.reduction.inputs[side]].detail]

    def _block(self, batch: Point, depth: Range) -> None:
        b, spec = self.b, self.spec
        panels = self._factor_view(1) if self.tiling.packing is Packing.AHEAD else None
        if self.tiling.packing is Packing.IN_TASK:
            scratch = Strided(
                self.entry.scratch.to(self.tiling.packed), list(map(self.entry.number, spec.task.panel_strides))
            )
            panels = scratch.rebased({self.column: self.columns[0], self.panels.summed[0]: depth[0]})
            self.panels.pack(panels, batch, self.columns, depth)
        block = _TaskPart(batch, depth, panels, self._next_panels(batch, depth, panels))
        top, bottom = self.rows
        if isinstance(spec.body.reduction, Product) and spec.body.reduction.symmetric:
            top = b.larger(top, self.columns[0] - self.columns[0] % spec.tile.height)
        with b.loop(top, bottom, spec.tile.height) as row:
            for tall in b.cases(bottom - row > spec.tile.short_height) if spec.tile.short_height else [True]:
                self._strip(block, row, spec.tile.height if tall else spec.tile.short_height)

    def _strip(self, block: _TaskPart, row: Index, height: int) -> None:
        """One row of tiles. Rows past the end repeat the last one, and are not stored."""
        b, product = self.b, self.spec.body.reduction
        count = b.smaller(self.rows[1] - row, height)
        rows = [dict(zip(self.row_axes, indices, strict=True)) for indices in self._row_indices(row, count, height)]
        columns = self.columns
        if isinstance(product, Product) and product.symmetric:
            # Whole panels up to the one that the diagonal crosses.
            reach = row + height - 1
            columns = columns[0], b.smaller(columns[1], reach - reach % self.panels.width + self.panels.width)
        for panel in self.panels.each(columns):
            sums = self._tile(block, row, rows, panel)
            for last in [True] if self.spec.task.depth is None else b.cases(block.depth[1] >= self.depth_size):
                if last:
                    self._finish(block.batch, rows, count, panel, sums)
                else:
                    for i, vector in enumerate(vector for line in sums for vector in line):
                        b.store(self._waiting_sums(row, panel) + i * vector.lanes, vector)

    def _row_indices(self, row: Index, count: Index, height: int) -> list[list[Index]]:
        b, sizes = self.b, self._sizes(self.row_axes)
        if len(sizes) < 2 or (isinstance(row, int) and isinstance(count, int)):
            return [coordinates(row + b.smaller(i, count - 1), sizes) for i in range(height)]
        found = [coordinates(row, sizes)]
        for i in range(1, height):
            carry = (b.index(count) > i).cast(S64)
            indices: list[Index] = []
            for index, size in zip(found[-1][:0:-1], sizes[:0:-1], strict=True):
                wraps = (carry + index).eq(size)
                indices.append(b.select(wraps, 0, carry + index))
                carry = wraps.cast(S64)
            found.append([carry + found[-1][0], *indices[::-1]])
        return found

    def _waiting_sums(self, row: Index, panel: Panel) -> Pointer:
        start = (self.entry.scratch + self.entry.number(self.spec.task.sums_offset)).to(self.tiling.total)
        strips = (row - self.rows[0]) * self.entry.number(self.spec.task.columns)
        return start + strips + (panel.first - self.columns[0]) * self.spec.tile.height

    def _tile(self, block: _TaskPart, row: Index, rows: Sequence[Point], panel: Panel) -> list[list[Value]]:
        b, left = self.b, self._factor_view(0)
        tile = RegisterTile(b, self.tiling, len(rows), panel.vectors)
        if self.spec.task.depth is not None:
            with b.when(b.index(block.depth[0]) > 0):
                tile.resume(self._waiting_sums(row, panel))
        starts = [Strided(left.at({**block.batch, **point}), left.strides) for point in rows]
        for point, count in self.panels.steps(block.batch, block.depth, flat=self.spec.tile.flat_sum):
            if block.panels is None:
                right = self.panels.in_place(point, count, panel)
            else:
                right = self.panels.from_packed(block.panels, point, panel)
                self._prefetch_panels(block)
            along = {axis: point[axis] for axis in self.panels.summed}
            self._prefetch_rows(starts, along)
            tile.step((start.at(along) for start in starts), count, right)
        return tile.values()

    def _prefetch_rows(self, starts: Sequence[Strided], along: Point) -> None:
        """One row at each step: the steps that cross a cache line take turns among the rows."""
        if self.spec.tile.row_prefetch is RowPrefetch.NONE:
            return
        b, pitch = self.b, starts[0].strides[self.row_axes[-1]]
        step = along[self.panels.summed[-1]] >> self.tiling.depth.bit_length() - 1
        if self.spec.tile.row_prefetch is RowPrefetch.NEXT_STRIP:
            b.prefetch(starts[-1].at(along) + ((step & MAX_ROWS - 1) + 1) * pitch, level=2)
        else:
            row = b.smaller(step & 2 * MAX_ROWS - 1, len(starts) - 1)
            b.prefetch((starts[0].at(along) + row * pitch).to(U8) + b.target.costs.memory.stream_ahead // 2, level=2)

    def _next_panels(self, batch: Point, depth: Range, panels: Strided | None) -> Variable | None:
        if (lookahead := self.spec.lookahead) is None or panels is None:
            return None
        b, (distance, run, share) = self.b, map(self.entry.number, lookahead[2:])
        here = panels.at({**batch, self.column: self.columns[0], self.panels.summed[0]: depth[0]})
        following = b.address(self.nest.views[self.spec.body.prefetches[0]].base) + self.entry.task // run * share
        return b.variable(b.select(((self.entry.task + 1) % run).eq(0), following, b.address(here) + distance))

    def _prefetch_panels(self, block: _TaskPart) -> None:
        if self.spec.lookahead and block.ahead:
            address = block.ahead.get()
            for line in range(self.spec.lookahead.lines):
                self.b.prefetch(self.b.pointer(address, U8) + line * self.b.target.costs.memory.line, level=2)
            block.ahead.set(address + self.entry.number(self.spec.lookahead.step))

    def _finish(self, batch: Point, rows: Sequence[Point], count: Index, panel: Panel, sums: list[list[Value]]) -> None:
        b, width = self.b, panel.vectors * self.panels.lanes
        span = LaneSpan((self.column,), (width,), panel.valid, sure=width - self.panels.lanes)
        corner = {**batch, self.column: panel.first}
        if not self.spec.tile.epilogue_rows or len(rows) == 1:
            for i, (point, line) in enumerate(zip(rows, sums, strict=True)):
                for exists in b.cases(i == 0 or count > i):
                    if exists:
                        self.nest.finish([{**corner, **point}], span, [b.concatenate(line)])
            return
        # A long epilogue is written once, and loops over the tile's rows in the first-level cache.
        tile, indices = b.stack(self.tiling.total, len(rows) * width), b.stack(S64, len(rows) * len(self.row_axes))
        for i, (point, line) in enumerate(zip(rows, sums, strict=True)):
            b.store(tile + i * width, b.concatenate(line))
            for j, index in enumerate(point.values() if len(point) > 1 else ()):
                b.store(indices + (i * len(point) + j), b.index(index))
        rank, together = len(self.row_axes), min(self.spec.tile.epilogue_rows, len(rows))
        with b.loop(0, count, together) as first:
            numbers = [first, *(b.smaller(first + i, count - 1) for i in range(1, together))]
            points = [
                corner
                | {
                    axis: b.load(indices + (number * rank + j)) if rank > 1 else rows[0][axis] + number
                    for j, axis in enumerate(self.row_axes)
                }
                for number in numbers
            ]
            self.nest.finish(points, span, [b.concatenate([b.load(tile + n * width, width) for n in numbers])])
