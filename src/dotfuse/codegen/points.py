"""Evaluates a kernel's terms at a point of its nest, or at a vector of points."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dotfuse.codegen.conversions import to_bf16_flushing
from dotfuse.codegen.elementwise import emit_term
from dotfuse.codegen.entry import Entry
from dotfuse.codegen.lanes import LaneSpan, load_lanes, store_lanes
from dotfuse.codegen.llvm.values import Index, Pointer, Value
from dotfuse.ir.types import BF16, F32
from dotfuse.nests.nest import Store, needed
from dotfuse.nests.terms import Term
from dotfuse.schedule.body import Body

Point = Mapping[int, Index]  # an index for each axis whose loop has been entered
Range = tuple[Index, Index]


class Strided(NamedTuple):
    base: Pointer
    strides: Sequence[Index]

    def at(self, point: Point) -> Pointer:
        pointer = self.base
        for offset in _offsets(self.strides, point):
            pointer += offset
        return pointer

    def rebased(self, origin: Point) -> "Strided":
        """The view in which `origin` is at this one's base."""
        return Strided(self.base + -sum(_offsets(self.strides, origin)), self.strides)


def _offsets(strides: Sequence[Index], point: Point) -> list[Index]:
    """Those of outer loops come first, so that their sums stay outside the inner ones."""
    offsets = [index * strides[axis] for axis, index in point.items() if not (is_zero(index) or is_zero(strides[axis]))]
    return sorted(offsets, key=lambda offset: offset.depth if isinstance(offset, Value) else 1 << 30)


def is_zero(number: Index) -> bool:
    return isinstance(number, int) and number == 0


def coordinates(flat: Index, sizes: Sequence[Index]) -> list[Index]:
    """The row-major indices of `flat`."""
    indices: list[Index] = []
    for size in reversed(sizes[1:]):
        outer = flat // size
        indices.append(0 if outer is flat and isinstance(size, int) and size == 1 else flat - outer * size)
        flat = outer
    return [flat, *reversed(indices)][: len(sizes)]


class Evaluator:
    def __init__(self, entry: Entry, body: Body, *, flushes: bool = False) -> None:
        """`flushes` says that the product drops subnormals, so that rounding its result to bf16 may drop them too."""
        self.flushes = flushes
        self.b, self.entry, self.body = entry.b, entry, body
        self.sizes = [entry.number(size) for size in body.sizes]
        self.strides = [[entry.number(stride) for stride in operand.strides] for operand in body.operands]
        self.offsets = [entry.number(operand.offset) for operand in body.operands]
        self.views = {
            number: Strided(entry.address(operand.address, operand.dtype), self.strides[number])
            for number, operand in enumerate(body.operands)
            if operand.address is not None
        }
        # Memory that the kernel writes, so that loads from it must stay where they are.
        self.changing = {number for number, operand in enumerate(body.operands) if operand.written}

    def axes(self, roles: str) -> list[int]:
        return [axis for axis, role in enumerate(self.body.roles) if role in roles]

    def values(
        self, roots: Iterable[int], points: Sequence[Point], span: LaneSpan, totals: Sequence[Value] = ()
    ) -> list[Value]:
        """Each has the lanes of every point in turn, or is a scalar where it is the same in all of them."""
        roots = list(roots)
        values: dict[int, Value] = {}
        for number in needed(self.body.terms, roots):
            term = self.body.terms[number]
            args = [values[arg] for arg in term.args]
            if term.op == "total":
                values[number] = totals[term.detail]
            elif term.op == "load":
                loads = [self._load(term.detail, p, span, *own) for p, own in _dealt(args, points, span)]
                values[number] = _joined(loads, span)
            elif term.op == "position":
                values[number] = _joined([self._position(term, point, span) for point in points], span)
            elif totals and self.flushes and term[:2] == ("convert", BF16) and args[0].dtype == F32:
                values[number] = to_bf16_flushing(args[0])
            else:
                values[number] = emit_term(self.b, term, args)
        return [values[root] for root in roots]

    def _position(self, term: Term, point: Point, span: LaneSpan) -> Value:
        strides = self.strides[term.detail]
        start, address = self.offsets[term.detail], self.body.operands[term.detail].address
        if address is not None:
            start = self.entry.distance(address) + start
        first = self.b.index(sum(_offsets(strides, point), start)).cast(term.dtype)
        if all(is_zero(strides[axis]) for axis in span.axes):
            return first
        return first + span.offsets(self.b, strides).cast(term.dtype)

    def _load(self, number: int, point: Point, span: LaneSpan, shift: Value | None = None) -> Value:
        view, fixed = self.views[number], number not in self.changing
        at = view.at(point)
        if shift is not None and shift.lanes > 1:
            return self.b.gather(at, shift + span.offsets(self.b, view.strides), span.mask(self.b), fixed=fixed)
        return load_lanes(self.b, at if shift is None else at + shift, view.strides, span, fixed=fixed)

    def finish(
        self, points: Sequence[Point], span: LaneSpan, totals: Sequence[Value] = (), *, streams: bool = False
    ) -> None:
        """Run the stores. Every value is computed first, because a result may replace an operand.

        With `streams`, the first store covers whole lines, and bypasses the caches.
        """
        stores = self.body.stores
        roots = [term for store in stores for term in store.terms]
        for point, values in _dealt(self.values(roots, points, span, totals), points, span):
            for store in stores:
                self._store(store, dict(zip(roots, values, strict=True)), point, span, streams and store is stores[0])

    def _store(self, store: Store, values: Mapping[int, Value], point: Point, span: LaneSpan, streams: bool) -> None:
        b, view, value = self.b, self.views[store.access], values[store.value]
        at, mask = view.at(point), span.mask(b)
        if store.mask is not None:
            mask = values[store.mask] if mask is None else mask & values[store.mask]
        shift = None if store.shift is None else values[store.shift]
        if streams:
            b.stream(at, b.splat(value, span.lanes))
        elif shift is not None and shift.lanes > 1:
            b.scatter(at, shift + span.offsets(b, view.strides), b.splat(value, shift.lanes), mask)
        else:
            store_lanes(b, at if shift is None else at + shift, view.strides, span, value, mask)


def _joined(parts: Sequence[Value], span: LaneSpan) -> Value:
    b, first = parts[0].b, parts[0]
    if len(parts) == 1 or all(part.lanes == 1 and part.ref == first.ref for part in parts):
        return first
    return b.concatenate([b.splat(part, span.lanes) for part in parts])


def _dealt(values: Sequence[Value], points: Sequence[Point], span: LaneSpan) -> Iterator[tuple[Point, list[Value]]]:
    """Each point, with its own lanes of the values."""
    for number, point in enumerate(points):
        yield point, [x if x.lanes == 1 else x.b.part(x, number * span.lanes, span.lanes) for x in values]
