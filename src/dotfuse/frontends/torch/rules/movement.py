"""Views, copies and other ops that only move elements. In the graph a view is a value like any other."""

import itertools
import math
from typing import Any

from dotfuse.arrays.elementwise import where
from dotfuse.arrays.shapes import Ints, positions, replaced, stack, tiled
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import as_node, axes, axis, converted
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import ceil_div, clamped
from dotfuse.ir.types import COMPLEX, PRED


@rule("alias detach clone lift_fresh_copy prims::view_of")
def same(context: Context, x: Node, **options: Any) -> Node:
    return x


@rule("_to_copy prims::convert_element_type")
def convert(context: Context, x: Node, *dtype: Any, **options: Any) -> Node:
    if x.dtype in COMPLEX and context.dtype not in COMPLEX:
        raise UnsupportedError("it drops an imaginary part")
    return converted(x, context.dtype)


@rule("copy")
def copy(context: Context, x: Node, source: Any, non_blocking: bool = False) -> Node:
    if not isinstance(source, Node):
        source = as_node(source, x.dtype)
    if source.type == x.type:
        return context.unrounded.get(source, source)
    return build.broadcast_to(convert(context, source), x.shape)


@rule("view.default _unsafe_view _reshape_alias _reshape_copy view_copy.default")
def view(context: Context, x: Node, shape: Ints, *strides: Ints) -> Node:
    known = math.prod(size for size in shape if size != -1)
    shape = [x.size // known if size == -1 else size for size in shape]
    result = build.reshape(x, shape)
    if x in context.unrounded:
        context.unrounded[result] = build.reshape(context.unrounded[x], shape)
    return result


@rule("view.dtype")
def reinterpret(context: Context, x: Node, dtype: Any) -> Node:
    if x.dtype.itemsize != context.dtype.itemsize or {x.dtype, context.dtype} & {PRED, *COMPLEX}:
        raise UnsupportedError("the two types are not laid out alike")
    return ops.bitcast_convert(x, dtype=context.dtype)


@rule("unsqueeze")
def unsqueeze(context: Context, x: Node, dim: int) -> Node:
    return stack([x], dim % (x.rank + 1))


@rule("squeeze")
def squeeze(context: Context, x: Node, dims: Ints | int | None = None) -> Node:
    dims = [] if dims == [] else axes(x, dims)
    return build.reshape(x, [size for dim, size in enumerate(x.shape) if size != 1 or dim not in dims])


@rule("permute")
def permute(context: Context, x: Node, order: Ints) -> Node:
    return build.transpose(x, [axis(x, dim) for dim in order])


@rule("t transpose.int")
def transpose(context: Context, x: Node, first: int = 0, second: int = -1) -> Node:
    swap = {axis(x, first): axis(x, second), axis(x, second): axis(x, first)}
    return build.transpose(x, [swap.get(dim, dim) for dim in range(x.rank)])


@rule("expand")
def expand(context: Context, x: Node, shape: Ints, *, implicit: bool = False) -> Node:
    return build.broadcast_to(x, [x.shape[dim - len(shape)] if size == -1 else size for dim, size in enumerate(shape)])


@rule("prims::broadcast_in_dim")
def broadcast_in_dim(context: Context, x: Node, shape: Ints, dims: Ints) -> Node:
    return ops.broadcast(x, shape=shape, dims=dims)


@rule("slice.Tensor")
def slice_(
    context: Context, x: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Node:
    taken = clamped(x.shape[dim], start, end, step)
    if taken.length == x.shape[dim]:
        return x
    return build.slice_dim(x, axis(x, dim), taken.start, max(taken.start, taken.last + 1), step)


@rule("select.int")
def select(context: Context, x: Node, dim: int, index: int) -> Node:
    dim, index = axis(x, dim), index + x.shape[dim] if index < 0 else index
    return build.reshape(build.slice_dim(x, dim, index, index + 1), replaced(x.shape, dim))


@rule("split_with_sizes unsafe_split_with_sizes")
def split_with_sizes(context: Context, x: Node, sizes: Ints, dim: int = 0) -> list[Node]:
    return [slice_(context, x, dim, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@rule("split.Tensor unsafe_split.Tensor")
def split(context: Context, x: Node, size: int, dim: int = 0) -> list[Node]:
    count = ceil_div(x.shape[dim] or 1, size or 1)
    return [slice_(context, x, dim, part * size, (part + 1) * size) for part in range(count)]


@rule("unbind.int")
def unbind(context: Context, x: Node, dim: int = 0) -> list[Node]:
    return [select(context, x, dim, index) for index in range(x.shape[dim])]


@rule("unfold")
def unfold(context: Context, x: Node, dim: int, size: int, step: int) -> Node:
    if not x.rank:
        return slice_(context, build.reshape(x, [1]), 0, 0, size)
    dim = axis(x, dim)
    count = (x.shape[dim] - size) // step + 1
    taps = [slice_(context, x, dim, tap, tap + (count - 1) * step + 1, step) for tap in range(size)]
    return stack(taps, x.rank) if taps else build.full(0, x.dtype, (*replaced(x.shape, dim, count), 0))


@rule("flip")
def flip(context: Context, x: Node, dims: Ints) -> Node:
    return ops.reverse(x, dims=axes(x, dims)) if dims else x


@rule("repeat")
def repeat(context: Context, x: Node, repeats: Ints) -> Node:
    return tiled(x, repeats)


@rule("cat")
def cat(context: Context, parts: list[Node], dim: int = 0) -> Node:
    # An empty vector may be joined to anything.
    parts = [build.cast(part, context.dtype) for part in parts if part.shape != (0,)] or parts[:1]
    return parts[0] if len(parts) == 1 else ops.concatenate(*parts, dim=axis(parts[0], dim))


@rule("constant_pad_nd")
def pad(context: Context, x: Node, widths: Ints, value: Any = 0) -> Node:
    last_first = [(low, high, 0) for low, high in zip(widths[::2], widths[1::2], strict=True)]
    padding = [(0, 0, 0)] * (x.rank - len(last_first)) + last_first[::-1]
    return ops.pad(x, as_node(value, x.dtype), padding=padding)


@rule("slice_scatter")
def slice_scatter(
    context: Context,
    x: Node,
    block: Node,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Node:
    dim, block = axis(x, dim), converted(block, x.dtype)
    taken = clamped(x.shape[dim], start, end, step)
    if not taken.length:
        return x
    if step == 1:
        pieces = slice_(context, x, dim, 0, taken.start), block, slice_(context, x, dim, taken.last + 1)
        return cat(context, [piece for piece in pieces if piece.shape[dim]], dim)
    padding = [(0, 0, 0)] * x.rank
    padding[dim] = taken.start, x.shape[dim] - 1 - taken.last, step - 1
    covered = ops.pad(build.full(True, PRED, block.shape), build.scalar(False, PRED), padding=padding)
    return where(covered, ops.pad(block, build.scalar(0, x.dtype), padding=padding), x)


@rule("select_scatter")
def select_scatter(context: Context, x: Node, block: Node, dim: int, index: int) -> Node:
    index += x.shape[dim] if index < 0 else 0
    return slice_scatter(context, x, unsqueeze(context, block, axis(x, dim)), dim, index, index + 1)


def _diagonal_numbers(x: Node) -> Node:
    return positions(x.shape[-2:], 1) - positions(x.shape[-2:], 0)


@rule("tril")
def tril(context: Context, x: Node, diagonal: int = 0) -> Node:
    return where(_diagonal_numbers(x) <= diagonal, x, 0)


@rule("triu")
def triu(context: Context, x: Node, diagonal: int = 0) -> Node:
    return where(_diagonal_numbers(x) >= diagonal, x, 0)
