"""The second factor of a product, as tiles see it: vectors of columns, read in place or packed into panels."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from dotfuse.codegen.conversions import convert
from dotfuse.codegen.lanes import LaneSpan, interleaved, transposed
from dotfuse.codegen.llvm.values import Index, Value
from dotfuse.codegen.points import Evaluator, Point, Range, Strided
from dotfuse.ir.types import U8, U32
from dotfuse.nests.nest import COLUMN, SUMMED, needed
from dotfuse.schedule.products.kernel import PanelSpec

_UNROLLED_STEPS = 8


class Panel(NamedTuple):
    first: Index  # its first column
    vectors: int
    valid: Index | None  # how many columns exist, if it is the short last one


class Panels:
    def __init__(self, nest: Evaluator, spec: PanelSpec) -> None:
        self.b, self.nest, self.spec, self.tiling = nest.b, nest, spec, spec.tiling
        (self.column,), self.summed = nest.axes(COLUMN), nest.axes(SUMMED)
        self.term = nest.body.reduction.inputs[1] if nest.body.reduction else nest.body.stores[0].value
        self.lanes = self.b.target.lanes(self.tiling.total)
        self.width = self.tiling.vectors * self.lanes

    def each(self, columns: Range) -> Iterator[Panel]:
        """Gives a whole panel and then the short one, as far as they can occur, inside a loop over `columns`."""
        spec = self.spec
        with self.b.loop(*columns, self.width) as first:
            left = columns[1] - first
            for whole in self.b.cases(left >= self.width) if spec.has_whole and spec.edges else [spec.has_whole]:
                yield from [Panel(first, self.tiling.vectors, None)] if whole else self._edges(first, left, spec.edges)

    def _edges(self, first: Index, left: Index, widths: tuple[int, ...]) -> Iterator[Panel]:
        for fits in self.b.cases(left <= widths[0] * self.lanes) if widths[1:] else [True]:
            yield from [Panel(first, widths[0], left)] if fits else self._edges(first, left, widths[1:])

    def _runs(self, outer: Point, depth: Range) -> Iterator[tuple[Point, Range]]:
        """Gives the range of the innermost summed axis, inside loops over the others. `depth` bounds the outermost."""
        ranges = [depth, *((0, self.nest.sizes[axis]) for axis in self.summed[1:])]
        with ExitStack() as loops:
            indices = [loops.enter_context(self.b.loop(*bounds)) for bounds in ranges[:-1]]
            yield {**outer, **dict(zip(self.summed, indices, strict=False))}, ranges[-1]

    def steps(self, outer: Point, depth: Range, *, flat: bool = False) -> Iterator[tuple[Point, int]]:
        """Gives the point of a step along the sum and its number of factors, inside the loops that repeat it."""
        b, axis, count, leftover = self.b, self.summed[-1], self.tiling.depth, self.spec.leftover
        inner = math.prod(self.nest.sizes[axis] for axis in self.summed[1:]) if flat else 1
        one_run = {**outer, **dict.fromkeys(self.summed, 0)}, (depth[0] * inner, depth[1] * inner)
        for point, (start, stop) in [one_run] if flat else self._runs(outer, depth):
            whole = stop - stop % count if leftover else stop
            if isinstance(start, int) and isinstance(whole, int) and whole - start <= _UNROLLED_STEPS * count:
                yield from (({**point, axis: k}, count) for k in range(start, whole, count))
            else:
                with b.loop(start, whole, count, hot=True) as k:
                    yield {**point, axis: k}, count
            if leftover:
                for ends_here in b.cases(whole < stop):
                    if ends_here:
                        yield {**point, axis: whole}, leftover

    def in_place(self, point: Point, count: int, panel: Panel) -> list[Value]:
        """A panel's vectors for one step, computed from the factor's own operands."""
        b, axis, vectors = self.b, self.summed[-1], []
        if self.spec.streams:
            self._prefetch({**point, self.column: panel.first}, panel.vectors * self.lanes)
        for i in range(panel.vectors):
            valid = panel.valid - i * self.lanes if panel.valid is not None and i == panel.vectors - 1 else None
            span, at = (
                LaneSpan((self.column,), (self.lanes,), valid),
                {**point, self.column: panel.first + i * self.lanes},
            )
            rows = [self._factor({**at, axis: point[axis] + k}, span) for k in range(count)]
            zeros = [b.constant(0, self.tiling.packed, self.lanes)] * (self.tiling.depth - count)
            vectors.append(interleaved(b, rows + zeros))
        return vectors

    def _prefetch(self, point: Point, columns: int) -> None:
        """Arithmetic keeps the core too busy to run far ahead of its loads."""
        memory = self.b.target.costs.memory
        terms = (self.nest.body.terms[number] for number in needed(self.nest.body.terms, [self.term]))
        for view in (self.nest.views[term.detail] for term in terms if term.op == "load" and not term.args):
            at = view.at(point).to(U8)
            for offset in range(0, columns * view.base.dtype.itemsize, memory.line):
                self.b.prefetch(at + memory.stream_ahead + offset)

    def _factor(self, point: Point, span: LaneSpan) -> Value:
        (value,) = self.nest.values([self.term], [point], span)
        return self.b.splat(convert(value, self.tiling.packed), span.lanes)

    def from_packed(self, panels: Strided, point: Point, panel: Panel) -> list[Value]:
        b, size = self.b, self.lanes * self.tiling.depth
        at = panels.at({**point, self.column: panel.first})
        return [convert(b.load(at + i * size, size), self.tiling.factor) for i in range(panel.vectors)]

    def pack(self, panels: Strided, outer: Point, columns: Range, depth: Range) -> None:
        if self.spec.transposes:
            self._pack_transposed(panels, outer, columns, depth)
            return
        for point, count in self.steps(outer, depth):
            for panel in self.each(columns):
                at = panels.at({**point, self.column: panel.first})
                for i, vector in enumerate(self.in_place(point, count, panel)):
                    self.b.store(at + i * vector.lanes, vector)

    def _pack_transposed(self, panels: Strided, outer: Point, columns: Range, depth: Range) -> None:
        """Read a vector along the sum from each of a vector's columns, and transpose the square."""
        b, axis, count = self.b, self.summed[-1], self.tiling.depth
        run = self.lanes * count
        with b.loop(*columns, self.lanes) as first:
            within = first % self.width
            for point, (start, stop) in self._runs(outer, depth):
                with b.loop(start, stop, run) as k:
                    at = panels.at({**point, self.column: first - within, axis: k}) + within * count
                    for whole in b.cases(stop - k >= run if self.spec.ragged else True):
                        span = LaneSpan((axis,), (run,), None if whole else stop - k)
                        starts = [b.smaller(first + i, columns[1] - 1) for i in range(self.lanes)]
                        lines = [self._words({**point, self.column: n, axis: k}, span) for n in starts]
                        last = self.lanes - 1 if whole else (stop - k - 1) // count
                        # Steps past the end land on the last one, which is then written over with its own values.
                        for i, line in reversed(list(enumerate(transposed(b, lines)))):
                            b.store(at + b.smaller(i, last) * (self.width * count), line)

    def _words(self, point: Point, span: LaneSpan) -> Value:
        """Factors along the sum, with those of one step as one lane."""
        factors, mask = self._factor(point, span), span.mask(self.b)
        if self.tiling.depth == 1:
            return factors
        return (factors if mask is None else self.b.select(mask, factors, 0)).bitcast(U32)
