"""Ops that read or write at positions held in tensors. A position out of range makes the call raise."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dotfuse.arrays.elementwise import clip, eq, floor_divmod, scaled, where
from dotfuse.arrays.indexing import put, take, take_along
from dotfuse.arrays.shapes import Ints, along, arranged, corner, positions, replaced
from dotfuse.arrays.statistics import norm
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import as_node, axis, converted
from dotfuse.frontends.torch.rules.masks import put_by_mask
from dotfuse.frontends.torch.rules.table import BadIndexError, Context, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F64, INTEGERS, PRED, S64, U8

Indices = Sequence[Node | None]


def _checked(context: Context, index: Node, x: Node, dim: int, lowest: int = 0) -> Node:
    if index.dtype not in INTEGERS:
        raise UnsupportedError(f"its index has the type {index.dtype}")
    index, size = build.cast(index, S64), x.shape[dim]
    cause = f"index out of range: an index is out of bounds for dimension {dim} with size {size}"
    context.fail_if((index < lowest) | (index >= size), BadIndexError, cause)
    return index


def _place(dims: Ints) -> int:
    """Where the indices' dims appear in the result. Indices that are not adjacent go first."""
    return dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0


def _take(x: Node, indices: dict[int, Node]) -> Node:
    return take(x, [*indices], _place([*indices]), *indices.values())


def _put(x: Node, indices: dict[int, Node], updates: Node, combine: str | None) -> Node:
    return put(x, build.cast(updates, x.dtype), combine, [*indices], _place([*indices]), *indices.values())


def _by_dim(context: Context, x: Node, indices: Indices, check: bool) -> dict[int, Node]:
    found = {}
    for dim, index in enumerate(indices):
        if index is None:
            continue
        if index.dtype in (PRED, U8):
            raise UnsupportedError("a mask picks a number of elements that depends on the data")
        index = _checked(context, index, x, dim, -x.shape[dim]) if check else build.cast(index, S64)
        found[dim] = where(index < 0, index + x.shape[dim], index)
    return found


def _index(check: bool, context: Context, x: Node, indices: Indices) -> Node:
    return _take(x, _by_dim(context, x, indices, check))


def _index_put(
    check: bool, context: Context, x: Node, indices: Indices, values: Node, accumulate: bool = False
) -> Node:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == PRED:
        return put_by_mask(context, x, *given[0], values, accumulate)
    return _put(x, _by_dim(context, x, indices, check), values, "add" if accumulate else None)


rule("index.Tensor")(partial(_index, True))
rule("_unsafe_index")(partial(_index, False))
rule("index_put")(partial(_index_put, True))
rule("_unsafe_index_put")(partial(_index_put, False))


@rule("take.default")
def take_flat(context: Context, x: Node, index: Node) -> Node:
    return _index(True, context, build.reshape(x, [x.size]), [index])


@rule("put.default")
def put_flat(context: Context, x: Node, index: Node, source: Node, accumulate: bool = False) -> Node:
    flat, index, source = (build.reshape(y, [y.size]) for y in (x, index, source))
    return build.reshape(_index_put(True, context, flat, [index], source, accumulate), x.shape)


@rule("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(context: Context, x: Node, dim: int, index: Node, value: Any) -> Node:
    indices = [*[None] * axis(x, dim), _vector(index)]
    filled = _put(_vector(x), _by_dim(context, _vector(x), indices, True), as_node(value, x.dtype), None)
    return build.reshape(filled, x.shape)


def _diagonal_places(x: Node, offset: int = 0, first: int = 0, second: int = 1) -> tuple[list[int], dict[int, Node]]:
    """An order of dims in which the diagonal's two come last, and the indices for those."""
    starts = {axis(x, first): max(-offset, 0), axis(x, second): max(offset, 0)}
    steps = positions([max(min(x.shape[dim] - start for dim, start in starts.items()), 0)], 0)
    others = [dim for dim in range(x.rank) if dim not in starts]
    return [*others, *starts], {dim: steps + start for dim, start in enumerate(starts.values(), len(others))}


@rule("diagonal")
def diagonal(context: Context, x: Node, *which: int) -> Node:
    order, indices = _diagonal_places(x, *which)
    return _take(build.transpose(x, order), indices)


@rule("diagonal_scatter")
def diagonal_scatter(context: Context, x: Node, source: Node, *which: int) -> Node:
    order, indices = _diagonal_places(x, *which)
    if source.shape != diagonal(context, x, *which).shape:
        raise UnsupportedError("its source has not the diagonal's shape")
    return arranged(_put(build.transpose(x, order), indices, converted(source, x.dtype), None), order, range(x.rank))


@rule("embedding_renorm")
def embedding_renorm(context: Context, table: Node, index: Node, limit: float, order: float) -> Node:
    indices = _by_dim(context, table, [build.reshape(index, [index.size])], True)
    rows = context.wide(_take(table, indices))
    lengths = build.cast(build.cast(along(norm(order, rows, [1]), rows, 0), table.dtype), F64)
    shrunk = rows * build.cast(limit / (lengths + 1e-7), rows.dtype)
    return _put(table, indices, where(lengths > limit, shrunk, rows), None)


@rule("embedding")
def embedding(context: Context, table: Node, index: Node, *gradient_options: Any) -> Node:
    return _take(table, {0: _checked(context, index, table, 0)})


@rule("embedding_dense_backward")
def embedding_backward(context: Context, grad: Node, index: Node, rows: int, padding: int, by_frequency: bool) -> Node:
    if by_frequency:
        raise UnsupportedError("it scales by frequency")
    grad, index = context.wide(grad), build.cast(index, S64)
    index = where(eq(index, padding), rows, index)  # a scatter drops what is out of range
    return _put(build.full(0, grad.dtype, (rows, grad.shape[-1])), {0: index}, grad, "add")


def _vector(x: Node) -> Node:
    """A scalar is indexed as if it had one dim."""
    return x if x.rank else build.reshape(x, [1])


def _one_dim(context: Context, x: Node, dim: int, index: Node) -> dict[int, Node]:
    return {axis(x, dim): _checked(context, _vector(index), _vector(x), axis(x, dim))}


@rule("index_select")
def index_select(context: Context, x: Node, dim: int, index: Node) -> Node:
    result = _take(_vector(x), _one_dim(context, x, dim, index))
    return result if x.rank else build.reshape(result, ())


@rule("index_copy")
def index_copy(context: Context, x: Node, dim: int, index: Node, source: Node) -> Node:
    return build.reshape(_put(_vector(x), _one_dim(context, x, dim, index), source, None), x.shape)


@rule("index_add")
def index_add(context: Context, x: Node, dim: int, index: Node, source: Node, *, alpha: Any = 1) -> Node:
    updates = scaled(context.wide(source), alpha)
    return build.reshape(_put(_vector(context.wide(x)), _one_dim(context, x, dim, index), updates, "add"), x.shape)


@rule("gather")
def gather(context: Context, x: Node, dim: int, index: Node, *, sparse_grad: bool = False) -> Node:
    if not (index.size and x.size):
        _one_dim(context, x, dim, index)
        return build.full(0, x.dtype, index.shape)
    [(dim, places)] = _one_dim(context, x, dim, index).items()
    x = corner(_vector(x), replaced(places.shape, dim, _vector(x).shape[dim]))
    return build.reshape(take_along(x, dim, places), index.shape)


def scatter_along(x: Node, dim: int, places: Node, updates: Node, combine: str | None) -> Node:
    """Each update goes to its own position, but for `places` along `dim`."""
    indices = {other: positions(places.shape, other) for other in range(x.rank)}
    return _put(x, indices | {dim: places}, updates, combine)


@rule("scatter")
def scatter(context: Context, x: Node, dim: int, index: Node, source: Any, *, reduce: str | None = None) -> Node:
    if not index.size:
        return x
    [(dim, places)] = _one_dim(context, x, dim, index).items()
    updates = corner(_vector(source), places.shape) if isinstance(source, Node) else as_node(source, x.dtype)
    target = _vector(context.wide(x) if reduce else x)
    return build.reshape(scatter_along(target, dim, places, updates, reduce), x.shape)


@rule("scatter_add")
def scatter_add(context: Context, x: Node, dim: int, index: Node, source: Node) -> Node:
    return scatter(context, x, dim, index, source, reduce="add")


@rule("scatter_reduce.two")
def scatter_reduce(
    context: Context, x: Node, dim: int, index: Node, source: Node, reduce: str, *, include_self: bool = True
) -> Node:
    name = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}.get(reduce)
    if name is None:
        raise UnsupportedError(f"it reduces by {reduce}")
    if not include_self:
        x = scatter(context, x, dim, index, build.identity(name, x.dtype).item())
    result = scatter(context, x, dim, index, source, reduce=name)
    if reduce != "mean":
        return result
    counts = scatter(context, build.full_like(x, include_self), dim, index, 1, reduce="add")
    counts = where(eq(counts, 0), 1, counts)
    return floor_divmod(result, counts)[0] if x.dtype in INTEGERS else result / counts


@rule("index_reduce")
def index_reduce(context: Context, x: Node, dim: int, index: Node, source: Node, reduce: str, **options: bool) -> Node:
    source, dim = _vector(source), axis(x, dim)
    if reduce == "sum" or index.rank > 1 or source.shape != replaced(_vector(x).shape, dim, index.size):
        raise UnsupportedError("its arguments do not fit")
    return scatter_reduce(context, x, dim, along(_vector(index), source, dim), source, reduce, **options)


@rule("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def replication_backward(context: Context, grad: Node, x: Node, widths: Ints) -> Node:
    grad = context.wide(grad)
    for dim, low in zip(range(x.rank - 1, -1, -1), widths[::2], strict=False):
        sources = clip(positions([grad.shape[dim]], 0) - low, 0, x.shape[dim] - 1)
        grad = _put(build.full(0, grad.dtype, replaced(grad.shape, dim, x.shape[dim])), {dim: sources}, grad, "add")
    return grad
