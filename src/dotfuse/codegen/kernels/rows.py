"""Finding a task's rows."""

from collections.abc import Sequence

from dotfuse.codegen.entry import Entry
from dotfuse.codegen.llvm.values import Index, Pointer
from dotfuse.schedule.special.rows import Rows


def task_rows(entry: Entry, rows: Rows) -> tuple[Index, Index]:
    """The task's first row, and one past its last."""
    first = entry.task * entry.number(rows.per_task)
    return first, entry.b.smaller(first + entry.number(rows.per_task), entry.number(rows.total))


def row_starts(entry: Entry, rows: Rows, row: Index, arrays: Sequence[Pointer]) -> list[Pointer]:
    starts = list(arrays)
    for dim in reversed(range(len(rows.strides))):
        place = row
        if dim:
            size = entry.number(rows.inner_sizes[dim - 1])
            row, place = row // size, row % size
        starts = [at + place * entry.number(stride) for at, stride in zip(starts, rows.strides[dim], strict=True)]
    return starts
