"""Opcodes that are ops of the IR, or nearly so."""

from ml_dtypes import finfo

from dotfuse.hlo.lowering import Site, Value, all_results, lowers
from dotfuse.hlo.shapes import flattened
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.arithmetic import DIRECTIONS, PLAIN
from dotfuse.ir.ops.table import check_dims
from dotfuse.ir.types import COMPLEX, FLOATS, INEXACT, PRED, SIGNED, DType

ORDERED = 'dotfuse_ordered="true"'


@lowers("constant")
def _constant(site: Site) -> Value:
    return site.nested([ops.constant(value=value) for value in flattened(site.instruction.literal)])


@lowers(*PLAIN)
def _elementwise(site: Site, *operands: Node) -> Node:
    return ops.elementwise(site.instruction.opcode, *operands)


@lowers("compare")
def _compare(site: Site, lhs: Node, rhs: Node) -> Node:
    """XLA spells a total order as `order=TOTAL` or as `type=TOTALORDER`, by its version."""
    kind = site.attributes.choice("type", ("FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"), "FLOAT")
    order = site.attributes.choice("order", ("PARTIAL", "TOTAL"), "TOTAL" if kind == "TOTALORDER" else "PARTIAL")
    direction = site.attributes.choice("direction", DIRECTIONS)
    return ops.compare(lhs, rhs, direction=direction, total_order=order == "TOTAL" and lhs.dtype in FLOATS)


def _spread(maybe_scalar: Node, like: Node) -> Node:
    return maybe_scalar if maybe_scalar.rank else build.broadcast_to(maybe_scalar, like.shape)


@lowers("select")
def _select(site: Site, condition: Node, on_true: Node, on_false: Node) -> Node:
    return ops.select(_spread(condition, on_true), on_true, on_false)


@lowers("clamp")
def _clamp(site: Site, low: Node, x: Node, high: Node) -> Node:
    return ops.clamp(_spread(low, x), x, _spread(high, x))


@lowers("convert", "bitcast-convert")
def _convert(site: Site, x: Node) -> Node:
    return ops.OPS[site.instruction.opcode](x, dtype=site.type.dtype)


@lowers("reduce-precision")
def _reduce_precision(site: Site, x: Node) -> Node:
    return ops.reduce_precision(x, **{key: site.attributes.number(key) for key in ("exponent_bits", "mantissa_bits")})


@lowers("iota")
def _iota(site: Site) -> Node:
    return ops.iota(dtype=site.type.dtype, shape=site.type.shape, dim=site.attributes.number("iota_dimension"))


@lowers("broadcast")
def _broadcast(site: Site, x: Node) -> Node:
    dims = site.attributes.numbers("dimensions", optional=not x.rank)
    # With no shape to go by, XLA also reads the dims as sizes to put in front.
    return ops.broadcast(x, shape=(*dims, *x.shape) if site.instruction.awaits_shape else site.type.shape, dims=dims)


@lowers("reshape")
def _reshape(site: Site, x: Node) -> Node:
    site.attributes.number("inferred_dimension", -1)
    return ops.reshape(x, shape=site.type.shape)


@lowers("transpose")
def _transpose(site: Site, x: Node) -> Node:
    return ops.transpose(x, permutation=site.attributes.numbers("dimensions"))


@lowers("reverse")
def _reverse(site: Site, x: Node) -> Node:
    return ops.reverse(x, dims=site.attributes.numbers("dimensions"))


@lowers("slice")
def _slice(site: Site, x: Node) -> Node:
    ranges = site.attributes.ranges("slice")
    starts, limits, strides = ([bounds[i] for bounds in ranges] for i in range(3))
    return ops.slice_(x, starts=starts, limits=limits, strides=strides)


@lowers("concatenate")
def _concatenate(site: Site, *parts: Node) -> Node:
    return ops.concatenate(*parts, dim=site.attributes.only_number("dimensions"))


@lowers("pad")
def _pad(site: Site, x: Node, fill: Node) -> Node:
    return ops.pad(x, fill, padding=site.attributes.padding("padding") if x.rank else [])


def _scalar_starts(x: Node, starts: tuple[Node, ...]) -> tuple[Node, ...]:
    """Older dumps hold all of the starts in one vector."""
    if len(starts) == 1 and starts[0].shape == (x.rank,):
        return tuple(ops.reshape(build.slice_dim(starts[0], 0, i, i + 1), shape=()) for i in range(x.rank))
    return starts


@lowers("dynamic-slice")
def _dynamic_slice(site: Site, x: Node, *starts: Node) -> Node:
    return ops.dynamic_slice(x, *_scalar_starts(x, starts), sizes=site.attributes.numbers("dynamic_slice_sizes"))


@lowers("dynamic-update-slice")
def _dynamic_update_slice(site: Site, x: Node, block: Node, *starts: Node) -> Node:
    return ops.dynamic_update_slice(x, block, *_scalar_starts(x, starts))


def _pair(site: Site, first: str, second: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return site.attributes.numbers(first, optional=True), site.attributes.numbers(second, optional=True)


@lowers("gather")
def _gather(site: Site, x: Node, indices: Node) -> Node:
    return ops.gather(
        x,
        indices,
        offset_dims=site.attributes.numbers("offset_dims"),
        collapsed_dims=site.attributes.numbers("collapsed_slice_dims"),
        index_map=site.attributes.numbers("start_index_map"),
        index_vector_dim=site.attributes.number("index_vector_dim"),
        slice_sizes=site.attributes.numbers("slice_sizes"),
        batching=_pair(site, "operand_batching_dims", "start_indices_batching_dims"),
    )


@lowers("scatter")
def _scatter(site: Site, *operands: Node) -> Value:
    node = ops.scatter(
        *operands,
        window_dims=site.attributes.numbers("update_window_dims"),
        inserted_dims=site.attributes.numbers("inserted_window_dims"),
        index_map=site.attributes.numbers("scatter_dims_to_operand_dims"),
        index_vector_dim=site.attributes.number("index_vector_dim"),
        combiner=site.graph("to_apply"),
        batching=_pair(site, "input_batching_dims", "scatter_indices_batching_dims"),
    )
    return all_results(node)


def _precision(dtype: DType) -> tuple[int, ...]:
    """XLA's order of types: by kind, then range, then digits."""
    if dtype in INEXACT:
        return 1 + (dtype in COMPLEX), finfo(dtype).maxexp, finfo(dtype).nmant
    return 0, dtype != PRED, dtype.itemsize, dtype in SIGNED


def _product_dtype(site: Site, lhs: Node, rhs: Node) -> DType:
    return max(lhs.dtype, rhs.dtype, key=_precision) if site.instruction.awaits_shape else site.type.dtype


@lowers("dot")
def _dot(site: Site, lhs: Node, rhs: Node) -> Node:
    contracting = _pair(site, "lhs_contracting_dims", "rhs_contracting_dims")
    batch = _pair(site, "lhs_batch_dims", "rhs_batch_dims")
    return ops.dot(lhs, rhs, contracting=contracting, batch=batch, dtype=_product_dtype(site, lhs, rhs))


@lowers("convolution")
def _convolution(site: Site, lhs: Node, rhs: Node) -> Node:
    dims, (window, reversed_dims) = site.attributes.conv_dims(), site.attributes.window()
    if reversed_dims:
        check_dims("convolution", reversed_dims, len(dims.rhs) - 2)
        rhs = ops.reverse(rhs, dims=[dims.rhs[2 + dim] for dim in reversed_dims])
    return ops.convolution(
        lhs,
        rhs,
        dims=dims,
        window=window,
        feature_groups=site.attributes.number("feature_group_count", 1),
        batch_groups=site.attributes.number("batch_group_count", 1),
        dtype=_product_dtype(site, lhs, rhs),
    )


@lowers("reduce")
def _reduce(site: Site, *operands: Node) -> Value:
    ordered = ORDERED in site.attributes.text("frontend_attributes", "")
    dims = site.attributes.numbers("dimensions")
    return all_results(ops.reduce(*operands, dims=dims, combiner=site.graph("to_apply"), ordered=ordered))


@lowers("reduce-window")
def _reduce_window(site: Site, *operands: Node) -> Value:
    return all_results(
        ops.reduce_window(*operands, window=site.attributes.window()[0], combiner=site.graph("to_apply"))
    )


@lowers("select-and-scatter")
def _select_and_scatter(site: Site, x: Node, source: Node, initial: Node) -> Node:
    window, selector, combiner = site.attributes.window()[0], site.graph("select"), site.graph("scatter")
    return ops.select_and_scatter(x, source, initial, window=window, selector=selector, combiner=combiner)


@lowers("sort")
def _sort(site: Site, *arrays: Node) -> Value:
    dim = site.attributes.only_number("dimensions")
    return all_results(ops.sort(*arrays, dim=dim, comparator=site.graph("to_apply")))


@lowers("topk")
def _topk(site: Site, x: Node) -> Value:
    return all_results(ops.topk(x, k=site.attributes.number("k"), largest=site.attributes.flag("largest", True)))
