"""The kernel for sort and topk: a bottom-up merge sort between the two halves of the scratch memory."""

import math
from collections.abc import Callable, Sequence

from dotfuse.codegen.elementwise import emit_formula
from dotfuse.codegen.entry import Entry
from dotfuse.codegen.kernels.rows import row_starts, task_rows
from dotfuse.codegen.kernels.sorting_networks import Records, merged_blocks, precedes, sorted_block
from dotfuse.codegen.llvm.builder import Module, Variable
from dotfuse.codegen.llvm.values import Index, Pointer, Value
from dotfuse.codegen.maths.ordering import total_order_key
from dotfuse.codegen.maths.vectors import any_lane, store_selected
from dotfuse.ir.types import F32, F64, S32, S64, UNSIGNED, signed_like
from dotfuse.nests.terms import Formula
from dotfuse.schedule.special.sort import BLOCK, Key, SortSpec

_LAST = 2**63 - 1


def emit_sort(module: Module, spec: SortSpec) -> None:
    entry = Entry(module)
    arrays = [entry.address(number, dtype) for number, dtype in enumerate(spec.inputs + spec.outputs)]
    with entry.b.loop(*task_rows(entry, spec.rows)) as row:
        starts = row_starts(entry, spec.rows, row, arrays)
        sorter = (_KeySorter if isinstance(spec.order, Key) else _ComparatorSorter)(entry, spec, starts)
        sorter.sort()
        sorter.write_outputs()


class _Sorter:
    """Sorts one row. Each field of the records has its own array, and the position is in the last one."""

    def __init__(self, entry: Entry, spec: SortSpec, starts: Sequence[Pointer]) -> None:
        self.b, self.entry, self.spec = entry.b, entry, spec
        self.length, self.kept, self.capacity = map(entry.number, (spec.length, spec.kept, spec.capacity))
        arrays = list(zip(starts, map(entry.number, spec.steps), strict=True))
        self.inputs, self.outputs = arrays[: len(spec.inputs)], arrays[len(spec.inputs) :]
        count = 2 if isinstance(spec.order, Key) and not spec.is_packed else 1
        self.fields = [entry.scratch.to(S64) + self.capacity * (2 * i) for i in range(count)]
        self.home = self.b.variable(0)  # where the half with the records starts

    def sort(self) -> None:
        raise NotImplementedError

    def load(self, place: Index, lanes: int = 1) -> Records:
        return [self.b.load(field + place, lanes) for field in self.fields]

    def store(self, place: Index, records: Records) -> None:
        for field, values in zip(self.fields, records, strict=True):
            self.b.store(field + place, values)

    def elements(self, position: Value) -> list[Value]:
        return [self.b.load(start + position * step) for start, step in self.inputs]

    def merge_runs(self, count: Index, shortest: int, merge: Callable[[Value, Value, Value, Value], None]) -> None:
        """Call `merge(left, right, end, destination)` on ever longer pairs of runs. The right one may be empty."""
        b, runs = self.b, self.b.variable(shortest)
        with b.forever() as done:
            run, source = runs.get(), self.home.get()
            with b.when(run >= count):
                b.jump(done)
            other = self.capacity - source
            with b.loop(0, count, run * 2) as start:
                right, end = b.smaller(start + run, count), b.smaller(start + run * 2, count)
                merge(source + start, source + right, source + end, other + start)
            runs.set(run * 2)
            self.home.set(other)

    def write_outputs(self) -> None:
        b, home = self.b, self.home.get()
        with b.loop(0, self.kept) as i:
            position = self.load(home + i)[-1]
            position = position & 0xFFFFFFFF if self.spec.is_packed else position
            for (start, step), value in zip(self.outputs, [*self.elements(position), position.cast(S32)], strict=False):
                b.store(start + i * step, value)


class _ComparatorSorter(_Sorter):
    """The records are positions. Whatever the comparator says, each merge moves each of them exactly once."""

    def sort(self) -> None:
        with self.b.loop(0, self.length) as i:
            self.store(i, [self.b.index(i)])
        self.merge_runs(self.length, 1, self._merge)

    def _merge(self, start: Value, middle: Value, end: Value, destination: Value) -> None:
        b, comparator = self.b, self.spec.order
        assert isinstance(comparator, Formula)
        lefts, rights = b.variable(start), b.variable(middle)
        with b.loop(destination, destination + (end - start)) as place:
            left, right = lefts.get(), rights.get()
            (x,), (y,) = self.load(b.smaller(left, middle - 1)), self.load(b.smaller(right, end - 1))
            arguments = [value for pair in zip(self.elements(y), self.elements(x), strict=True) for value in pair]
            takes_right = (right < end) & ((left >= middle) | emit_formula(b, comparator, arguments)[0])
            self.store(place, [b.select(takes_right, y, x)])
            lefts.set(left + (~takes_right).cast(S64))
            rights.set(right + takes_right.cast(S64))


class _KeySorter(_Sorter):
    """The records hold keys, and move a block at a time."""

    @property
    def lanes(self) -> int:
        return min(2 * self.b.target.lanes(S64), BLOCK)

    def sort(self) -> None:
        b, lanes = self.b, self.lanes
        first = self.length if self.spec.batch is None else self.entry.number(self.spec.batch)
        with b.loop(0, first, lanes) as i:
            self.store(i, self._records(self._keys(i, self._present(i)), i))
        if self.spec.batch is None:
            self._sort_records(first)
            return
        counts, seen = b.variable(first), b.variable(first)
        with b.forever() as done:
            self._sort_records(counts.get())
            with b.when(seen.get() >= self.length):
                b.jump(done)
            counts.set(self.kept)
            self._collect(counts, seen, first)

    def _collect(self, counts: Variable, seen: Variable, batch: Index) -> None:
        """Add the elements that beat the last record kept, until there is a batch of them or the row ends."""
        b, home, lanes = self.b, self.home.get(), self.lanes
        bar = self.load(home + self.kept - 1)[0]
        bar = (bar >> 32).cast(S32) if self.spec.is_packed else bar
        with b.forever() as full:
            i = seen.get()
            seen.set(i + lanes)
            for is_whole in b.cases(i + lanes < self.length):
                present = None if is_whole else self._present(i)
                keys = self._keys(i, present)
                wins = keys < bar if present is None else (keys < bar) & present
                with b.when(any_lane(wins)):
                    count = counts.get()
                    for field, values in zip(self.fields, self._records(keys, i), strict=True):
                        added = store_selected(field + home + count, values, wins)
                    counts.set(count + added)
                    with b.when(count + added >= batch):
                        b.jump(full)
                if not is_whole:
                    b.jump(full)

    def _present(self, start: Index) -> Value:
        return self.b.first_lanes(self.b.smaller(self.length - start, self.lanes), self.lanes)

    def _keys(self, start: Index, present: Value | None) -> Value:
        """Signed integers that rise in the wanted order."""
        b, key, lanes = self.b, self.spec.order, self.lanes
        assert isinstance(key, Key)
        arguments = []
        for at, step in self.inputs:
            if isinstance(step, int):
                elements = b.load(at + start, lanes, present) if step else b.load(at)
            else:
                elements = b.gather(at + start * step, b.vector(range(lanes), S64) * step, present)
            arguments += [b.splat(elements, lanes)] * 2
        (x,) = emit_formula(b, key.formula, arguments)
        if x.dtype in (F32, F64):
            x = total_order_key(x if key.total_order else b.select(x.ne(x), math.nan, x + 0.0))
        elif x.dtype.itemsize < 4:
            x = x.cast(S32)
        elif x.dtype in UNSIGNED:
            x = (x ^ 1 << 8 * x.dtype.itemsize - 1).bitcast(signed_like(x.dtype))
        x = ~x if key.descending else x
        return x if self.spec.is_packed else x.cast(S64)

    def _records(self, keys: Value, start: Index) -> Records:
        positions = self.b.vector(range(self.lanes), S64) + start
        return [keys.cast(S64) << 32 | positions] if self.spec.is_packed else [keys, positions]

    def _sort_records(self, count: Index) -> None:
        b, home, lanes = self.b, self.home.get(), self.lanes
        with b.loop(0, count, lanes) as i:
            present = b.first_lanes(b.smaller(count - i, lanes), lanes)
            self.store(home + i, sorted_block([b.select(present, x, _LAST) for x in self.load(home + i, lanes)]))
        self.merge_runs(count + (lanes - 1) & -lanes, lanes, self._merge)

    def _merge(self, start: Value, middle: Value, end: Value, destination: Value) -> None:
        """Merge the greatest records so far with a block from the run whose next record is least."""
        b, lanes = self.b, self.lanes
        lefts, rights = b.variable(start + lanes), b.variable(middle)
        greatest = [b.variable(field) for field in self.load(start, lanes)]
        last = destination + (end - start - lanes)
        with b.loop(destination, last, lanes) as place:
            left, right = lefts.get(), rights.get()
            takes_right = (right < end) & ((left >= middle) | precedes(self.load(right), self.load(left)))
            block = self.load(left + takes_right.cast(S64) * (right - left), lanes)
            low, high = merged_blocks([field.get() for field in greatest], block)
            self.store(place, low)
            for field, values in zip(greatest, high, strict=True):
                field.set(values)
            lefts.set(left + (~takes_right).cast(S64) * lanes)
            rights.set(right + takes_right.cast(S64) * lanes)
        self.store(last, [field.get() for field in greatest])
