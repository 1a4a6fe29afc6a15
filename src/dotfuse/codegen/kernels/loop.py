"""The loop generator: elementwise work, data movement and reductions."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from typing import NamedTuple

from dotfuse.codegen.conversions import convert
from dotfuse.codegen.elementwise import emit_formula
from dotfuse.codegen.entry import Entry
from dotfuse.codegen.lanes import LaneSpan, interleaved, transposed
from dotfuse.codegen.llvm.builder import Module, Variable
from dotfuse.codegen.llvm.values import Index, Value
from dotfuse.codegen.points import Evaluator, Point, Range, Strided, coordinates
from dotfuse.ir.types import U8
from dotfuse.nests.nest import FREE, SUMMED, Product
from dotfuse.schedule.loops.kernel import LoopSpec, Stores, Tail


class _Vector(NamedTuple):
    point: Point
    span: LaneSpan
    fresh: Value | None  # the lanes that exist and that no earlier vector covered, unless all do


def emit_loop(module: Module, spec: LoopSpec) -> None:
    _LoopKernel(Entry(module), spec).emit()


class _LoopKernel:
    def __init__(self, entry: Entry, spec: LoopSpec) -> None:
        self.b, self.spec, self.schedule, self.reduction = entry.b, spec, spec.schedule, spec.body.reduction
        self.costs, self.streams = entry.b.target.costs, spec.schedule.stores is Stores.STREAMED
        self.nest = Evaluator(entry, spec.body)
        self.free, self.summed = self.nest.axes(FREE), self.nest.axes(SUMMED)
        self.ranges: list[Range] = [(0, size) for size in self.nest.sizes]
        blocks = {axis: entry.number(block) for axis, block in enumerate(spec.blocks) if block is not None}
        counts = [(self.nest.sizes[axis] + block - 1) // block for axis, block in blocks.items()]
        for (axis, block), index in zip(blocks.items(), coordinates(entry.task, counts), strict=True):
            self.ranges[axis] = index * block, self.b.smaller(index * block + block, self.nest.sizes[axis])

    def emit(self) -> None:
        axis = self.schedule.lanes.axis
        if axis in self.summed:
            for point in self._loops(self.free, {}):
                self.nest.finish([point], LaneSpan(), self._reduce_along(point))
        elif self.schedule.staged:
            for point in self._loops(self.free[:-2], {}):
                self._staged_blocks(point)
        else:
            for point in self._loops(self.free[:axis], {}):
                self._row(point, self.ranges[axis])
        if self.streams:
            self.b.fence()

    def _loops(self, axes: Sequence[int], outer: Point) -> Iterator[Point]:
        """Gives one point, inside a loop for each axis."""
        with ExitStack() as loops:
            yield {**outer, **{axis: loops.enter_context(self.b.loop(*self.ranges[axis])) for axis in axes}}

    def _vectors(self, outer: Point, bounds: Range) -> Iterator[_Vector]:
        """Gives a step of the full-width loop along the lanes' axis, and then one of the loop that finishes it."""
        axis, step, tail_step, collapsed = self.schedule.lanes
        axes = tuple(range(axis, axis + collapsed + 1))
        inner = tuple(size for size in self.nest.sizes[axis + 1 : axis + collapsed + 1] if isinstance(size, int))
        start, stop = bounds
        middle = stop if step == 1 else stop - (stop - start) % step
        for first, last, width, is_tail in ((start, middle, step, False), (middle, stop, tail_step, True)):
            if first is last or (isinstance(first, int) and isinstance(last, int) and first == last):
                continue
            even = isinstance(first, int) and isinstance(last, int) and (last - first) % width == 0
            # The guard keeps an empty loop's invariant loads, which are a whole vector wide, from running.
            for runs in self.b.cases(first < last):
                if runs:
                    with self.b.loop(first, last, width) as index:
                        point, whole = {**outer, axis: index}, LaneSpan(axes, (width, *inner))
                        if not is_tail:
                            self._prefetch(point, width)
                        yield (
                            self._ending_at(last, point, whole) if is_tail and not even else _Vector(point, whole, None)
                        )

    def _ending_at(self, end: Index, point: Point, whole: LaneSpan) -> _Vector:
        b, axis = self.b, whole.axes[0]
        if self.schedule.tail is not Tail.OVERLAPPED:
            short = whole._replace(valid=end - point[axis])
            return _Vector(point, short, short.mask(b))
        start = b.smaller(point[axis], end - whole.counts[0])
        repeated = whole._replace(valid=point[axis] - start).mask(b)
        return _Vector({**point, axis: start}, whole, None if repeated is None else ~repeated)

    def _prefetch(self, point: Point, count: int) -> None:
        for number in self.spec.body.prefetches:
            at = self.nest.views[number].at(point)
            for offset in range(0, count, max(self.costs.memory.line // at.dtype.itemsize, 1)):
                self.b.prefetch(at + offset, level=2)

    def _row(self, outer: Point, bounds: Range) -> None:
        if self.streams:
            bounds = self._up_to_a_line(outer, bounds), bounds[1]
        for point, span, _ in self._vectors(outer, bounds):
            totals = self._reduce_across(point, span) if self.reduction else ()
            if self.schedule.stores is Stores.INTERLEAVED:
                self._store_interleaved(point, span, totals)
            else:
                self.nest.finish([point], span, totals, streams=self.streams and span.valid is None)

    def _store_interleaved(self, point: Point, span: LaneSpan, totals: Sequence[Value]) -> None:
        b, stores = self.b, self.spec.body.stores
        values = self.nest.values([store.value for store in stores], [point], span, totals)
        run = interleaved(b, [b.splat(value, span.lanes) for value in values])
        mask = None if span.valid is None else b.first_lanes(span.valid * len(stores), run.lanes)
        b.store(self.nest.views[stores[0].access].at(point), run, mask)

    def _up_to_a_line(self, outer: Point, bounds: Range) -> Index:
        """Finish the start of a row, as far as its result's next cache line, and give the index there."""
        b, (axis, _, width, _) = self.b, self.schedule.lanes
        at = self.nest.views[self.spec.body.stores[0].access].at({**outer, axis: bounds[0]})
        gap, size = -b.address(at) & self.costs.memory.line - 1, at.dtype.itemsize
        # Complex numbers, and values that are written into an array of a narrower type, may never start a line.
        aligned = b.select((gap & size - 1).eq(0), b.smaller(bounds[0] + gap // size, bounds[1]), bounds[1])
        with b.when(b.index(aligned) > bounds[0]), b.loop(bounds[0], aligned, width) as index:
            self.nest.finish([{**outer, axis: index}], LaneSpan((axis,), (width,), b.smaller(aligned - index, width)))
        return aligned

    # Reductions

    def _initials(self, lanes: int) -> list[Variable]:
        assert self.reduction
        if isinstance(self.reduction, Product):
            return [self.b.variable(self.b.constant(0, self.reduction.dtype, lanes))]
        return [
            self.b.variable(self.b.splat(x, lanes)) for x in self.nest.values(self.reduction.initials, [{}], LaneSpan())
        ]

    def _accumulate(self, totals: list[Variable], point: Point, span: LaneSpan, mask: Value | None = None) -> None:
        assert self.reduction
        olds, inputs = [total.get() for total in totals], self.nest.values(self.reduction.inputs, [point], span)
        if isinstance(self.reduction, Product):
            x, y = (convert(factor, self.reduction.dtype) for factor in inputs)
            news = [self.b.multiply_add(x, y, olds[0])]
        else:
            news = self._combined(olds, inputs)
        for total, old, new in zip(totals, olds, news, strict=True):
            total.set(new if mask is None else self.b.select(mask, new, old))

    def _combined(self, xs: list[Value], ys: list[Value]) -> list[Value]:
        assert self.reduction
        if isinstance(self.reduction, Product):
            return [xs[0] + ys[0]]
        return [self.b.splat(x, xs[0].lanes) for x in emit_formula(self.b, self.reduction.combiner, xs + ys)]

    def _reduce_across(self, outer: Point, span: LaneSpan) -> list[Value]:
        """Each lane reduces its own elements, in order."""
        totals = self._initials(span.lanes)
        if self.schedule.unrolled or not self.summed:
            sizes = [size for axis in self.summed if isinstance(size := self.nest.sizes[axis], int)]
            for indices in product(*map(range, sizes)):
                self._accumulate(totals, {**outer, **dict(zip(self.summed, indices, strict=True))}, span)
        else:
            for point in self._loops(self.summed, outer):
                for at in (self.nest.views[number].at(point) for number in self.schedule.prefetched):
                    for offset in range(0, span.lanes * at.dtype.itemsize, self.costs.memory.line):
                        self.b.prefetch(at.to(U8) + self.costs.memory.row_ahead + offset, level=2)
                self._accumulate(totals, point, span)
        return [total.get() for total in totals]

    def _reduce_along(self, outer: Point) -> list[Value]:
        """The lanes share one reduction, and are combined by halves at the end."""
        axis, step, tail_step, _ = self.schedule.lanes
        totals = {width: self._initials(width) for width in (step, tail_step)}
        used = set()
        for row in self._loops(self.summed[:-1], outer):
            for point, span, fresh in self._vectors(row, self.ranges[axis]):
                self._accumulate(totals[span.lanes], point, span, fresh)
                used.add(span.lanes)
        values = [total.get() for total in totals[max(used)]]
        while (lanes := values[0].lanes // 2) >= 1:
            values = self._combined(*([self.b.part(x, start, lanes) for x in values] for start in (0, lanes)))
            if lanes in used:
                values = self._combined(values, [total.get() for total in totals[lanes]])
        return values

    # Transposes

    def _staged_blocks(self, outer: Point) -> None:
        """Transpose each staged operand into a small buffer, block by block, and run ordinary rows over those."""
        b, (down, along) = self.b, self.free[-2:]
        sources = {number: self.nest.views[number] for number in self.schedule.staged}
        self.nest.changing.update(sources)
        side, room = self.schedule.stage_side, self.nest.entry.scratch
        with b.loop(*self.ranges[down], side) as top, b.loop(*self.ranges[along], side) as left:
            bottom, right = b.smaller(top + side, self.ranges[down][1]), b.smaller(left + side, self.ranges[along][1])
            for number, source in sources.items():
                strides = [{down: side + self.costs.loops.stage_padding, along: 1}.get(axis, 0) for axis in self.free]
                stage = Strided(room.to(source.base.dtype), strides).rebased({down: top, along: left})
                room += side * (side + self.costs.loops.stage_padding) * source.base.dtype.itemsize
                self._transpose(source, stage, outer, (top, bottom), (left, right))
                self.nest.views[number] = stage
            with b.loop(top, bottom) as row:
                self._row({**outer, down: row}, (left, right))

    def _transpose(self, source: Strided, stage: Strided, outer: Point, rows: Range, columns: Range) -> None:
        b, (down, along) = self.b, self.free[-2:]
        side = min(b.target.lanes(source.base.dtype), self.costs.core.widest_shuffle)
        with b.loop(*columns, side) as column, b.loop(*rows, side) as row:
            left = rows[1] - row
            for whole in [False] if b.target.has_masks else b.cases(left >= side):
                mask = None if whole else b.first_lanes(left, side)
                starts = [{**outer, along: b.smaller(column + i, columns[1] - 1), down: row} for i in range(side)]
                lines = [b.load(source.at(start), side, mask) for start in starts]
                for start in starts if self.streams else ():
                    b.prefetch(source.at(start) + side * source.strides[along], level=2)
                for i, line in enumerate(transposed(b, lines)):
                    b.store(stage.at({down: row, along: column}) + i * stage.strides[down], line)
