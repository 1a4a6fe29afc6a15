"""Reductions and sorts. Each takes a logarithmic number of passes over whole arrays."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.ir.interpreter.arithmetic import total_order_key
from dotfuse.ir.interpreter.combining import Combining
from dotfuse.ir.interpreter.evaluation import Arrays, rule, run_pointwise
from dotfuse.ir.interpreter.indexing import updated
from dotfuse.ir.interpreter.movement import counting, padded
from dotfuse.ir.ops import WindowDim
from dotfuse.ir.types import S32, Shape

Array = np.ndarray


def _halves(operands: Arrays) -> tuple[Arrays, Arrays]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _cut(arrays: Arrays, start: int | None, stop: int | None, step: int | None = None) -> list[Array]:
    return [array[start:stop:step] for array in arrays]


def _joined(firsts: Arrays, seconds: Arrays) -> list[Array]:
    return [np.concatenate(pair) for pair in zip(firsts, seconds, strict=True)]


def _swapped(arrays: Arrays, dim: int) -> list[Array]:
    return [array.swapaxes(0, dim) for array in arrays]


@rule("reduce")
def _reduce(node: Node, *operands: Array) -> list[Array]:
    dims, combiner = node.attrs["dims"], node.attrs["combiner"]
    arrays, totals = _halves(operands)
    length = math.prod(arrays[0].shape[dim] for dim in dims)
    rows = [np.moveaxis(array, dims, range(len(dims))).reshape(length, *node.shape) for array in arrays]
    totals = [np.broadcast_to(initial, node.shape) for initial in totals]
    if node.attrs["ordered"]:
        for i in range(length):
            totals = run_pointwise(combiner, [*totals, *(row[i, ...] for row in rows)])
        return totals
    if not length:
        return totals
    combining = Combining(combiner)
    rows = combining.enter(rows)
    while (length := len(rows[0])) > 1:
        pairs = combining(_cut(rows, 0, length - 1, 2), _cut(rows, 1, None, 2))
        rows = _joined(pairs, _cut(rows, -1, None)) if length % 2 else pairs
    return combining.leave(combining(combining.enter(totals), [row[0, ...] for row in rows]))


@rule("scan")
def _scan(node: Node, *operands: Array) -> list[Array]:
    combining, direction = Combining(node.attrs["combiner"]), -1 if node.attrs["reverse"] else 1
    arrays, initials = map(combining.enter, _halves(operands))
    rows, reach = _cut(_swapped(arrays, node.attrs["dim"]), None, None, direction), 1
    while reach < len(rows[0]):
        rows = _joined(_cut(rows, 0, reach), combining(_cut(rows, 0, -reach), _cut(rows, reach, None)))
        reach *= 2
    return combining.leave(_swapped(_cut(combining(initials, rows), None, None, direction), node.attrs["dim"]))


def window_padded(x: Array, fill: Array | int, window: Sequence[WindowDim]) -> Array:
    return padded(x, fill, [(dim.low, dim.high, dim.base_dilation - 1) for dim in window])


def taps(x: Array, window: Sequence[WindowDim], counts: Shape) -> Iterator[tuple[Shape, Array]]:
    """Each place within the window, with the element of padded `x` that it covers in every window."""
    for tap in np.ndindex(*(dim.size for dim in window)):
        ranges = [
            slice(i * dim.window_dilation, i * dim.window_dilation + count * dim.stride, dim.stride)
            for i, dim, count in zip(tap, window, counts, strict=True)
        ]
        yield tap, np.asarray(x[tuple(ranges)])


def _slid(combining: Combining, runs: Arrays, window: WindowDim, count: int) -> Arrays:
    """Reduce windows along dim 0, from runs whose length doubles: one for each bit of the window's size."""
    totals: Arrays = []
    start = 0
    for bit in range(window.size.bit_length()):
        reach = window.window_dilation << bit
        if window.size >> bit & 1:
            part = _cut(runs, start, start + count * window.stride, window.stride)
            totals = combining(totals, part) if totals else part
            start += reach
        if window.size >> bit > 1:
            runs = combining(_cut(runs, 0, -reach), _cut(runs, reach, None))
    return totals


@rule("reduce-window")
def _reduce_window(node: Node, *operands: Array) -> list[Array]:
    if not node.size:
        return [np.empty(shape, dtype) for dtype, shape in node.types]
    combining, window = Combining(node.attrs["combiner"]), node.attrs["window"]
    arrays, initials = map(combining.enter, _halves(operands))
    arrays = [window_padded(array, initial, window) for array, initial in zip(arrays, initials, strict=True)]
    for dim in reversed(range(node.rank)):
        arrays = _swapped(_slid(combining, _swapped(arrays, dim), window[dim], node.shape[dim]), dim)
    return combining.leave(combining(initials, arrays))


@rule("select-and-scatter")
def _select_and_scatter(node: Node, x: Array, source: Array, initial: Array) -> list[Array]:
    result, flat = np.broadcast_to(initial, x.shape), x.reshape(-1)
    if not x.size or not source.size:
        return [result]
    positions = window_padded(np.arange(x.size).reshape(x.shape), -1, node.attrs["window"])
    chosen = np.full(source.shape, -1)
    for _, rival in taps(positions, node.attrs["window"], source.shape):
        (stays,) = run_pointwise(node.attrs["selector"], [np.asarray(flat[chosen]), np.asarray(flat[rival])])
        chosen = np.where((rival < 0) | (stays & (chosen >= 0)), chosen, rival)
    return updated([result], [source], chosen, chosen >= 0, node.attrs["combiner"])


def _sorting_network(length: int) -> Iterator[tuple[Array, Array]]:
    """The rounds of a bitonic sort, each as the lower and the higher positions of its pairs."""
    positions = np.arange(length)
    for level in range(max(length - 1, 0).bit_length()):
        for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level)))):
            partners = positions ^ mask
            lower = positions[(positions < partners) & (partners < length)]
            yield lower, lower ^ mask


@rule("sort")
def _sort(node: Node, *arrays: Array) -> list[Array]:
    rows = _swapped(arrays, node.attrs["dim"])
    order = counting(rows[0].shape, 0) + np.zeros(rows[0].shape, int)

    def precedes(firsts: Arrays, seconds: Arrays) -> Array:
        return run_pointwise(node.attrs["comparator"], [x for pair in zip(firsts, seconds, strict=True) for x in pair])[
            0
        ]

    for lower, higher in _sorting_network(len(order)):
        first, second = order[lower], order[higher]
        firsts, seconds = ([np.take_along_axis(row, at, 0) for row in rows] for at in (first, second))
        backwards = precedes(seconds, firsts)
        swap = np.where(backwards == precedes(firsts, seconds), second < first, backwards)
        order[lower], order[higher] = np.where(swap, second, first), np.where(swap, first, second)
    return _swapped([np.take_along_axis(row, order, 0) for row in rows], node.attrs["dim"])


@rule("topk")
def _topk(node: Node, x: Array) -> list[Array]:
    keys = total_order_key(x)
    order = np.argsort(~keys if node.attrs["largest"] else keys, kind="stable")[..., : node.attrs["k"]]
    return [np.take_along_axis(x, order, -1), order.astype(S32)]
