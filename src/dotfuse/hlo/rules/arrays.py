"""Opcodes that are ops of the IR, or nearly so."""

from ml_dtypes import finfo

from dotfuse.hlo.lowering import Site, Value, all_results, lowers
from dotfuse.hlo.shapes import flattened
from dotfuse.hlo.spellings import DIRECT, read_attributes
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.arithmetic import PLAIN
from dotfuse.ir.ops.table import check_dims
from dotfuse.ir.types import COMPLEX, FLOATS, INEXACT, PRED, SIGNED, DType


def _direct(site: Site, *operands: Node) -> Value:
    return all_results(ops.OPS[site.instruction.opcode](*operands, **read_attributes(site)))


for _opcode in DIRECT:
    lowers(_opcode, like=ops.OPS[_opcode])(_direct)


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
    return ops.compare(lhs, rhs, total_order=order == "TOTAL" and lhs.dtype in FLOATS, **read_attributes(site))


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


@lowers("iota")
def _iota(site: Site) -> Node:
    return ops.iota(dtype=site.type.dtype, shape=site.type.shape, **read_attributes(site))


@lowers("broadcast")
def _broadcast(site: Site, x: Node) -> Node:
    dims = site.attributes.numbers("dimensions", optional=not x.rank)
    # With no shape to go by, XLA also reads the dims as sizes to put in front.
    return ops.broadcast(x, shape=(*dims, *x.shape) if site.instruction.awaits_shape else site.type.shape, dims=dims)


@lowers("reshape")
def _reshape(site: Site, x: Node) -> Node:
    site.attributes.number("inferred_dimension", -1)
    return ops.reshape(x, shape=site.type.shape)


@lowers("slice")
def _slice(site: Site, x: Node) -> Node:
    ranges = site.attributes.ranges("slice")
    starts, limits, strides = ([bounds[i] for bounds in ranges] for i in range(3))
    return ops.slice_(x, starts=starts, limits=limits, strides=strides)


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
    return ops.dynamic_slice(x, *_scalar_starts(x, starts), **read_attributes(site))


@lowers("dynamic-update-slice")
def _dynamic_update_slice(site: Site, x: Node, block: Node, *starts: Node) -> Node:
    return ops.dynamic_update_slice(x, block, *_scalar_starts(x, starts))


def _precision(dtype: DType) -> tuple[int, ...]:
    """XLA's order of types: by kind, then range, then digits."""
    if dtype in INEXACT:
        return 1 + (dtype in COMPLEX), finfo(dtype).maxexp, finfo(dtype).nmant
    return 0, dtype != PRED, dtype.itemsize, dtype in SIGNED


def _product_dtype(site: Site, lhs: Node, rhs: Node) -> DType:
    return max(lhs.dtype, rhs.dtype, key=_precision) if site.instruction.awaits_shape else site.type.dtype


@lowers("dot")
def _dot(site: Site, lhs: Node, rhs: Node) -> Node:
    return ops.dot(lhs, rhs, **read_attributes(site), dtype=_product_dtype(site, lhs, rhs))


@lowers("convolution")
def _convolution(site: Site, lhs: Node, rhs: Node) -> Node:
    attrs = read_attributes(site)
    if reversed_dims := site.attributes.window()[1]:
        spatial = attrs["dims"].rhs[2:]
        check_dims("convolution", reversed_dims, len(spatial))
        rhs = ops.reverse(rhs, dims=[spatial[dim] for dim in reversed_dims])
    return ops.convolution(lhs, rhs, **attrs, dtype=_product_dtype(site, lhs, rhs))
