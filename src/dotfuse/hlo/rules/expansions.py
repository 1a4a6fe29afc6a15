"""Opcodes that are spelled out in simpler ops."""

import math

import numpy as np

from dotfuse.arrays.elementwise import exp, rsqrt
from dotfuse.arrays.shapes import along
from dotfuse.arrays.statistics import count, moments, total
from dotfuse.arrays.strided import inverse, reinterpret
from dotfuse.hlo.lowering import Site, Value, lowers
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.table import bad_dtype, bad_shape, check_dims, check_same_dtype, check_same_shape, listed
from dotfuse.ir.types import C128, COMPLEX, F64, FLOATS, INEXACT, INTEGERS, NARROW_FLOATS, S32, SIGNED, U64


@lowers("bitcast")
def _bitcast(site: Site, x: Node) -> Node:
    """The same bytes in memory, so both layouts count."""
    (dtype, shape), old, new = site.type, site.instruction.operands[0].layout, site.instruction.layout
    if not old:
        raise site.unsupported("bitcast of an operand whose shape is left out", "State its shape and layout.")
    if not new or old.tiled or new.tiled:
        raise site.unsupported("bitcast with a tiled layout")
    if x.type.nbytes != site.type.nbytes:
        raise bad_shape(f"cannot bitcast {x.type} to {site.type}: their sizes in bytes differ")
    order, memory = new.major_to_minor, reinterpret(build.transpose(x, old.major_to_minor), dtype)
    return build.transpose(build.reshape(memory, [shape[dim] for dim in order]), inverse(order))


@lowers("get-dimension-size")
def _get_dimension_size(site: Site, x: Node) -> Node:
    dim = site.attributes.only_number("dimensions")
    check_dims("get-dimension-size", [dim], x.rank)
    return ops.constant(value=np.array(x.shape[dim]).astype(S32))


@lowers("mulhi")
def _mulhi(site: Site, x: Node, y: Node) -> Node:
    """The upper half of a product."""
    check_same_dtype("mulhi", (x, y))
    check_same_shape("mulhi", (x, y))
    if x.dtype not in INTEGERS:
        raise bad_dtype(f"mulhi is not defined on {listed((x, y))}")
    wide = build.cast(x, U64), build.cast(y, U64)
    if x.dtype.itemsize < 8:
        return build.cast((wide[0] * wide[1]) >> (8 * x.dtype.itemsize), x.dtype)

    def halves(z: Node) -> tuple[Node, Node]:
        return z & 0xFFFFFFFF, z >> 32

    (x_low, x_high), (y_low, y_high) = map(halves, wide)
    low, carry = halves(x_high * y_low + halves(x_low * y_low)[1])
    upper = x_high * y_high + carry + halves(x_low * y_high + low)[1]
    if x.dtype in SIGNED:
        # Read as unsigned, a negative factor is 2**64 too large.
        for factor, other in (wide, wide[::-1]):
            upper -= (factor >> 63) * other
    return build.cast(upper, x.dtype)


def _in_double(name: str, *operands: Node) -> list[Node]:
    check_same_dtype(name, operands)
    if operands[0].dtype not in INEXACT:
        raise bad_dtype(f"{name} is not defined on {listed(operands)}")
    return [build.cast(x, C128 if x.dtype in COMPLEX else F64) for x in operands]


@lowers("exp2")
def _exp2(site: Site, x: Node) -> Node:
    (wide,) = _in_double("exp2", x)
    if wide is x:
        return 2**x
    return build.cast(exp(wide * math.log(2)), x.dtype)


@lowers("fma")
def _fma(site: Site, a: Node, b: Node, c: Node) -> Node:
    if a.dtype not in NARROW_FLOATS:
        return ops.fma(a, b, c)
    return build.cast(ops.fma(*_in_double("fma", a, b, c)), a.dtype)


def _features(site: Site, x: Node) -> tuple[int, list[int]]:
    """The dim that a batch norm keeps apart, and those that its statistics are over."""
    dim = site.attributes.number("feature_index")
    check_dims(site.instruction.opcode, [dim], x.rank)
    if x.dtype not in FLOATS:
        raise bad_dtype(f"{site.instruction.opcode} is not defined on {x.type}")
    return dim, [other for other in range(x.rank) if other != dim]


def _over_deviation(site: Site, x: Node, variance: Node, dim: int) -> Node:
    return x * along(rsqrt(variance + site.attributes.real("epsilon")), x, dim)


@lowers("batch-norm-inference")
def _batch_norm_inference(site: Site, x: Node, scale: Node, offset: Node, mean: Node, variance: Node) -> Node:
    dim, _ = _features(site, x)
    return _over_deviation(site, x - along(mean, x, dim), variance, dim) * along(scale, x, dim) + along(offset, x, dim)


@lowers("batch-norm-training")
def _batch_norm_training(site: Site, x: Node, scale: Node, offset: Node) -> Value:
    mean, _, variance = moments(x, _features(site, x)[1])
    return _batch_norm_inference(site, x, scale, offset, mean, variance), mean, variance


@lowers("batch-norm-grad")
def _batch_norm_grad(site: Site, x: Node, scale: Node, mean: Node, variance: Node, gradient: Node) -> Value:
    dim, others = _features(site, x)
    check_same_shape("batch-norm-grad", (x, gradient))
    normalised = _over_deviation(site, x - along(mean, x, dim), variance, dim)
    by_scale, by_offset = total(gradient * normalised, others), total(gradient, others)
    through_mean, through_variance = (along(sums / count(x, others), x, dim) for sums in (by_offset, by_scale))
    direct = gradient - through_mean - normalised * through_variance
    return _over_deviation(site, direct * along(scale, x, dim), variance, dim), by_scale, by_offset
