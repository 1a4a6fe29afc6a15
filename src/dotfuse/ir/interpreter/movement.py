"""Ops that make arrays or move elements. Most give views."""

from collections.abc import Sequence

import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.ir.interpreter.evaluation import rule
from dotfuse.ir.interpreter.rounding import converted
from dotfuse.ir.types import Shape

Array = np.ndarray


def counting(shape: Shape, dim: int) -> Array:
    """Each position's coordinate along `dim`, with size 1 along the other dims."""
    return np.arange(shape[dim]).reshape([size if other == dim else 1 for other, size in enumerate(shape)])


def padded(x: Array, fill: Array | int, padding: Sequence[tuple[int, int, int]]) -> Array:
    shape, sources, targets = [], [], []
    for size, (low, high, interior) in zip(x.shape, padding, strict=True):
        step = interior + 1
        total = max(low + high + max((size - 1) * step + 1, 0), 0)
        first = max(-(low // step), 0)
        count = max(min(size, -((low - total) // step)) - first, 0)
        start = low + first * step
        shape.append(total)
        sources.append(slice(first, first + count))
        targets.append(slice(start, start + count * step, step))
    result = np.full(shape, fill, x.dtype)
    result[tuple(targets)] = x[tuple(sources)]
    return result


@rule("constant")
def _constant(node: Node) -> Array:
    return node.attrs["value"]


@rule("size")
def _size(node: Node) -> Array:
    return np.array(int(node.attrs["value"]), node.dtype)


@rule("iota")
def _iota(node: Node) -> Array:
    return np.broadcast_to(converted(counting(node.shape, node.attrs["dim"]), node.dtype), node.shape)


@rule("broadcast")
def _broadcast(node: Node, x: Array) -> Array:
    dims = node.attrs["dims"]
    in_order = x.transpose(sorted(range(x.ndim), key=dims.__getitem__))
    return np.broadcast_to(np.expand_dims(in_order, [dim for dim in range(node.rank) if dim not in dims]), node.shape)


@rule("reshape")
def _reshape(node: Node, x: Array) -> Array:
    return x.reshape(node.shape)


@rule("transpose")
def _transpose(node: Node, x: Array) -> Array:
    return x.transpose(node.attrs["permutation"])


@rule("slice")
def _slice(node: Node, x: Array) -> Array:
    return x[tuple(map(slice, node.attrs["starts"], node.attrs["limits"], node.attrs["strides"]))]


@rule("reverse")
def _reverse(node: Node, x: Array) -> Array:
    return np.flip(x, node.attrs["dims"])


@rule("window")
def _window(node: Node, x: Array) -> Array:
    if not node.size:
        return np.empty(node.shape, node.dtype)
    shape, strides, offset = node.attrs["layout"]
    byte_strides = [stride * x.itemsize for stride in strides]
    return np.ndarray(shape, x.dtype, np.ascontiguousarray(x).view(np.uint8), offset * x.itemsize, byte_strides)


@rule("concatenate")
def _concatenate(node: Node, *parts: Array) -> Array:
    return np.concatenate(parts, node.attrs["dim"])


@rule("pad")
def _pad(node: Node, x: Array, fill: Array) -> Array:
    return padded(x, fill, node.attrs["padding"])
