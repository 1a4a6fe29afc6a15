"""The running reduction's kernel."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dotfuse.codegen.elementwise import emit_formula
from dotfuse.codegen.entry import Entry
from dotfuse.codegen.kernels.rows import row_starts, task_rows
from dotfuse.codegen.llvm.builder import Module
from dotfuse.codegen.llvm.values import Index, Pointer, Value
from dotfuse.schedule.special.scan import STRIP_BYTES, ScanSpec, Strips


def emit_scan(module: Module, spec: ScanSpec) -> None:
    entry, count = Entry(module), len(spec.dtypes)
    b = entry.b
    addresses = [entry.address(number, dtype) for number, dtype in enumerate(spec.dtypes * 3)]
    arrays = addresses[: 2 * count]
    initials = [
        b.load(at).cast(term.dtype) for at, term in zip(addresses[2 * count :], spec.combiner.terms, strict=False)
    ]
    first, stop = task_rows(entry, spec.rows)
    with b.loop(first, stop, spec.interleaved) as row:
        # A short group repeats its last row.
        group = [b.smaller(row + i, stop - 1) if i else row for i in range(spec.interleaved)]
        starts = [row_starts(entry, spec.rows, member, arrays) for member in group]
        if spec.strips:
            _scan_strip(entry, spec, spec.strips, row, starts[0], initials)
        else:
            _scan_rows(entry, spec, starts, initials)


@contextmanager
def _along(entry: Entry, spec: ScanSpec) -> Iterator[list[Index]]:
    """Loop over the scanned dim. Gives the offset in each array."""
    length = entry.number(spec.length)
    with entry.b.loop(0, length) as i:
        place = length - 1 - i if spec.reverse else i
        yield [place * entry.number(step) for step in spec.steps]


def _combined(spec: ScanSpec, totals: Sequence[Value], elements: Sequence[Value]) -> list[Value]:
    widened = [element.cast(total.dtype) for element, total in zip(elements, totals, strict=True)]
    return emit_formula(totals[0].b, spec.combiner, [*totals, *widened])


def _scan_rows(entry: Entry, spec: ScanSpec, rows: Sequence[Sequence[Pointer]], initials: Sequence[Value]) -> None:
    b, count = entry.b, len(initials)
    totals = [[b.variable(initial) for initial in initials] for _ in rows]
    with _along(entry, spec) as offsets:
        for starts, running in zip(rows, totals, strict=True):
            places = [start + offset for start, offset in zip(starts, offsets, strict=True)]
            values = _combined(spec, [total.get() for total in running], [b.load(at) for at in places[:count]])
            for total, at, value in zip(running, places[count:], values, strict=True):
                total.set(value)
                b.store(at, value.cast(at.dtype))


def _scan_strip(
    entry: Entry, spec: ScanSpec, strips: Strips, row: Index, starts: Sequence[Pointer], initials: Sequence[Value]
) -> None:
    b, count, lanes = entry.b, len(initials), strips.lanes
    most = entry.number(strips.width)
    width = b.smaller(most, entry.number(strips.columns) - row % entry.number(strips.total) * most)
    whole = width & -lanes
    totals = [(entry.scratch + i * STRIP_BYTES).to(initial.dtype) for i, initial in enumerate(initials)]
    with b.loop(0, width, lanes) as column:
        for total, initial in zip(totals, initials, strict=True):
            b.store(total + column, b.splat(initial, lanes))

    def advance(places: Sequence[Pointer], column: Index, mask: Value | None) -> None:
        elements = [
            b.load(at) if is_repeated else b.load(at + column, lanes, mask)
            for at, is_repeated in zip(places[:count], strips.repeated, strict=False)
        ]
        values = _combined(spec, [b.load(total + column, lanes) for total in totals], elements)
        for total, at, value in zip(totals, places[count:], values, strict=True):
            b.store(total + column, value)
            b.store(at + column, value.cast(at.dtype), mask)

    with _along(entry, spec) as offsets:
        places = [start + offset for start, offset in zip(starts, offsets, strict=True)]
        with b.loop(0, whole, lanes) as column:
            advance(places, column, None)
        if lanes > 1:
            with b.when(b.index(whole) < width):
                advance(places, whole, b.first_lanes(width - whole, lanes))
