"""Following a position through views.

A position is affine in a nest's counters, and counts elements of an array in row-major order. So reshapes and
elementwise ops leave it as it is, and every other view, like every layout in memory, is one `Layout` to go through.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Layout, dense_strides


class Counter:
    """A loop counter. When a view needs its coordinates apart it splits, and positions that hold it stay valid."""

    __slots__ = ("parts", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.parts: tuple[Counter, Counter] | None = None


Steps = tuple[tuple[Counter, int], ...]
Position = tuple[int, Steps]  # an offset, and a stride for each counter that matters


def steps_of(counters: Sequence[Counter], strides: Sequence[int]) -> Steps:
    return tuple((counter, stride) for counter, stride in zip(counters, strides, strict=True) if counter.size > 1)


def unsplit(steps: Iterable[tuple[Counter, int]]) -> list[tuple[Counter, int]]:
    """The same steps, on counters that have no parts."""
    found = []
    for counter, stride in steps:
        if counter.parts is None:
            found.append((counter, stride))
        else:
            outer, inner = counter.parts
            found += unsplit([(outer, stride * inner.size), (inner, stride)])
    return found


def through(position: Position, layout: Layout) -> Position | None:
    """Where `layout` puts the element at `position`, or None if that is not affine."""
    shape, strides, offset = layout.merged()
    if len(shape) < 2:
        scale = strides[0] if shape else 0
        return offset + position[0] * scale, tuple((counter, step * scale) for counter, step in position[1] if scale)
    units = dense_strides(shape)
    low = _coordinates(position[0], units)
    high = low.copy()
    offset += sum(index * stride for index, stride in zip(low, strides, strict=True))
    steps = []
    pending = unsplit(position[1])[::-1]
    while pending:
        counter, step = pending.pop()
        moves = [(dim, index) for dim, index in enumerate(_coordinates(abs(step), units)) if index]
        if len(moves) == 1 and (moves[0][1] * (counter.size - 1) >= shape[moves[0][0]]):
            inner, uneven = divmod(shape[moves[0][0]], moves[0][1])
            if uneven or inner < 2 or counter.size % inner:
                return None
            counter.parts = Counter(counter.size // inner), Counter(inner)
            pending += unsplit([(counter, step)])[::-1]
            continue
        sign = 1 if step > 0 else -1
        for dim, index in moves:
            (high if step > 0 else low)[dim] += sign * index * (counter.size - 1)
        if stride := sign * sum(index * strides[dim] for dim, index in moves):
            steps.append((counter, stride))
    carries = min(low) < 0 or any(reach >= size for reach, size in zip(high, shape, strict=True))
    return None if carries else (offset, tuple(steps))


def _coordinates(number: int, units: Sequence[int]) -> list[int]:
    coordinates = []
    for unit in units:
        index, number = divmod(number, unit)
        coordinates.append(index)
    return coordinates


def view_layout(node: Node) -> Layout:
    """Where each element of a view is in its operand."""
    attrs, source = node.attrs, node.operands[0].shape
    units = dense_strides(source)
    match node.op:
        case "broadcast":
            kept = {dim: unit for dim, unit, size in zip(attrs["dims"], units, source, strict=True) if size > 1}
            return Layout(node.shape, tuple(kept.get(dim, 0) for dim in range(node.rank)))
        case "transpose":
            return Layout(node.shape, tuple(units[dim] for dim in attrs["permutation"]))
        case "slice":
            return sliced(Layout(source, units), attrs["starts"], node.shape, attrs["strides"])
        case "reverse":
            steps = [-1 if dim in attrs["dims"] else 1 for dim in range(node.rank)]
            starts = [size - 1 if step < 0 else 0 for size, step in zip(source, steps, strict=True)]
            return sliced(Layout(source, units), starts, source, steps)
    return attrs["layout"]


def sliced(layout: Layout, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int] | None = None) -> Layout:
    offset = layout.offset + sum(start * stride for start, stride in zip(starts, layout.strides, strict=True))
    strides = layout.strides if steps is None else tuple(a * b for a, b in zip(layout.strides, steps, strict=True))
    return Layout(tuple(shape), strides, offset)
