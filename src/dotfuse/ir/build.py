"""Shorthands for building graphs, shared by the front ends and the passes."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from dotfuse.ir import ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.sizes import varies
from dotfuse.ir.types import INTEGERS, PRED, DType


def scalar(value: Any, dtype: DType) -> Node:
    if varies(value):
        return cast(ops.size(value=value), dtype)
    with np.errstate(over="ignore"):
        return ops.constant(value=np.array(value, dtype))


def full(value: Any, dtype: DType, shape: Sequence[int]) -> Node:
    return broadcast_to(scalar(value, dtype), shape)


def full_like(x: Node, value: Any) -> Node:
    return full(value, x.dtype, x.shape)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else ops.convert(x, dtype=dtype)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    return x if x.shape == tuple(shape) else ops.reshape(x, shape=shape)


def transpose(x: Node, permutation: Sequence[int]) -> Node:
    return x if list(permutation) == list(range(x.rank)) else ops.transpose(x, permutation=permutation)


def broadcast_to(x: Node, shape: Sequence[int]) -> Node:
    """Broadcast as NumPy does, matching dims from the right."""
    if x.shape == tuple(shape):
        return x
    return ops.broadcast(x, shape=shape, dims=range(len(shape) - x.rank, len(shape)))


def slice_dim(x: Node, dim: int, start: int, limit: int, stride: int = 1) -> Node:
    starts, limits, strides = [0] * x.rank, list(x.shape), [1] * x.rank
    starts[dim], limits[dim], strides[dim] = start, limit, stride
    return ops.slice_(x, starts=starts, limits=limits, strides=strides)


def scalar_graph(dtypes: Sequence[DType], function: Callable[..., Sequence[Node]], name: str = "region") -> Graph:
    """A combiner or a comparator."""
    parameters = [ops.parameter(dtype=dtype, shape=()) for dtype in dtypes]
    return Graph(parameters, function(*parameters), name)


@cache
def combiner(name: str | None, dtype: DType) -> Graph:
    """With no `name`, the new value replaces the old."""
    with located(None):
        return scalar_graph([dtype] * 2, lambda a, b: [ops.elementwise(name, a, b) if name else b], name or "replace")


def identity(name: str, dtype: DType) -> np.ndarray:
    """The value that one of `MONOIDS` starts from."""
    if name in ("maximum", "minimum"):
        bounds: Any = (False, True)
        if dtype in INTEGERS:
            bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
        elif dtype != PRED:
            largest = np.inf if np.isinf(np.array(np.inf, dtype)) else ml_dtypes.finfo(dtype).max
            bounds = -largest, largest
        return np.array(bounds[name == "minimum"], dtype)
    return np.array({"multiply": 1, "and": -1}.get(name, 0)).astype(dtype)


MONOIDS = frozenset({"add", "multiply", "maximum", "minimum", "and", "or", "xor"})


def monoid_of(graph: Graph) -> str | None:
    """The op's name, if a combiner is just one of `MONOIDS`."""
    root = graph.outputs[0]
    plain = len(graph.parameters) == 2 and root.op in MONOIDS and set(root.operands) == set(graph.parameters)
    return root.op if plain else None


def reduce_with(name: str, x: Node, dims: Sequence[int]) -> Node:
    """Reduce with one of `MONOIDS`."""
    return ops.reduce(x, ops.constant(value=identity(name, x.dtype)), dims=dims, combiner=combiner(name, x.dtype))


def reduce_window_with(name: str, x: Node, window: Sequence[ops.WindowDim]) -> Node:
    """Reduce each window with one of `MONOIDS`."""
    start = ops.constant(value=identity(name, x.dtype))
    return ops.reduce_window(x, start, window=window, combiner=combiner(name, x.dtype))


def running_window(x: Node, dim: int, *, reverse: bool = False) -> list[ops.WindowDim]:
    """The window whose reduction is cumulative along `dim`."""
    window, size = [ops.WindowDim(1)] * x.rank, max(x.shape[dim], 1)
    window[dim] = ops.WindowDim(size, high=size - 1) if reverse else ops.WindowDim(size, low=size - 1)
    return window
