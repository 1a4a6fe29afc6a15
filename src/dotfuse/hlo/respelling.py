"""The IR's own ops in HLO's terms, so that any graph can be printed. Each gives one node for each result."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from dotfuse.arrays.elementwise import eq, log, where
from dotfuse.arrays.indexing import take
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import dense_strides
from dotfuse.ir.types import C128, COMPLEX, F64, S64, Shape


def _positions(shape: Shape, offset: int, terms: Sequence[tuple[Node, int]]) -> Node:
    return sum((node * stride for node, stride in terms), build.full(offset, S64, shape))


def _taken(x: Node, positions: Node) -> list[Node]:
    return [take(build.reshape(x, [x.size]), [0], 0, positions)]


def _window(node: Node) -> list[Node]:
    shape, strides, offset = node.attrs["layout"]
    terms = [(ops.iota(dtype=S64, shape=shape, dim=dim), stride) for dim, stride in enumerate(strides)]
    return _taken(node.operands[0], _positions(shape, offset, terms))


def _addressed(node: Node, shape: Shape, starts: Sequence[Node]) -> Node:
    strides = dense_strides(node.operands[0].shape)
    walks = [(ops.iota(dtype=S64, shape=shape, dim=i), dim) for i, dim in enumerate(node.attrs["walks"])]
    steps = [*zip(starts, node.attrs["start_dims"], strict=True), *walks]
    return _positions(shape, 0, [(step, strides[dim]) for step, dim in steps if dim is not None])


def _lookup(node: Node) -> list[Node]:
    return _taken(node.operands[0], _addressed(node, node.shape, node.operands[1:]))


def _update(node: Node) -> list[Node]:
    count = node.attrs["count"]
    arrays, updates = node.operands[:count], node.operands[count : 2 * count]
    applies, *starts = node.operands[2 * count :]
    positions = where(applies, _addressed(node, applies.shape, starts), -1)
    replace = build.scalar_graph([array.dtype for array in arrays] * 2, lambda *values: values[count:], "replace")
    scatter = ops.scatter(
        *(build.reshape(array, [node.size]) for array in arrays),
        positions,
        *updates,
        window_dims=(),
        inserted_dims=(0,),
        index_map=(0,),
        index_vector_dim=positions.rank,
        combiner=node.attrs["combiner"] or replace,
    )
    return [build.reshape(result, node.shape) for result in ops.results(scatter)]


def _scan(node: Node) -> list[Node]:
    dim, count = node.attrs["dim"], len(node.types)

    def turned(nodes: Sequence[Node]) -> list[Node]:
        return [ops.reverse(x, dims=[dim]) if node.attrs["reverse"] else x for x in nodes]

    window = build.running_window(node, dim)
    operands = (*turned(node.operands[:count]), *node.operands[count:])
    return turned(ops.results(ops.reduce_window(*operands, window=window, combiner=node.attrs["combiner"])))


def _logarithm(base: int, node: Node) -> list[Node]:
    x = build.cast(node.operands[0], C128 if node.dtype in COMPLEX else F64)
    found = log(x) * (1 / math.log(base))
    if node.dtype == F64:  # no wider type hides the roundings, which could miss a power of the base
        whole = ops.elementwise("round-nearest-even", found)
        found = where(eq(base**whole, x), whole, found)
    return [build.cast(found, node.dtype)]


RESPELLINGS: dict[str, Callable[[Node], list[Node]]] = {
    "window": _window,
    "lookup": _lookup,
    "update": _update,
    "scan": _scan,
    "log2": partial(_logarithm, 2),
    "log10": partial(_logarithm, 10),
}
