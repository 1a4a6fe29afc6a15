"""Opcodes that are spelled out in simpler ops."""

import math
from functools import partial, reduce

import numpy as np

from dotfuse.hlo.lowering import Site, Value, lowers
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.table import bad_dtype, bad_shape, check_dims, check_same_dtype, listed
from dotfuse.ir.types import C128, COMPLEX, F64, FLOATS, INEXACT, INTEGERS, NARROW_FLOATS, PRED, S32, SIGNED, U8, U64

_add, _subtract, _multiply = (partial(ops.elementwise, name) for name in ("add", "subtract", "multiply"))


def with_number(name: str, x: Node, number: float) -> Node:
    return ops.elementwise(name, x, build.full_like(x, number))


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
    memory = build.transpose(x, old.major_to_minor)
    if dtype != x.dtype:
        stored = U8 if dtype == PRED else dtype
        memory = build.cast(memory, U8) if x.dtype == PRED else memory
        if dtype.itemsize > x.dtype.itemsize:
            memory = ops.reshape(memory, shape=(site.type.size, dtype.itemsize // x.dtype.itemsize))
        memory = build.cast(ops.bitcast_convert(memory, dtype=stored), dtype)
    memory = build.reshape(memory, [shape[dim] for dim in new.major_to_minor])
    return build.transpose(memory, [new.major_to_minor.index(dim) for dim in range(len(shape))])


@lowers("get-dimension-size")
def _get_dimension_size(site: Site, x: Node) -> Node:
    dim = site.attributes.only_number("dimensions")
    check_dims("get-dimension-size", [dim], x.rank)
    return ops.constant(value=np.array(x.shape[dim]).astype(S32))


@lowers("mulhi")
def _mulhi(site: Site, x: Node, y: Node) -> Node:
    """The upper half of a product."""
    check_same_dtype("mulhi", (x, y))
    if x.dtype not in INTEGERS:
        raise bad_dtype(f"mulhi is not defined on {listed((x, y))}")
    wide = build.cast(x, U64), build.cast(y, U64)
    if x.dtype.itemsize < 8:
        return build.cast(with_number("shift-right-logical", _multiply(*wide), 8 * x.dtype.itemsize), x.dtype)

    def halves(z: Node) -> tuple[Node, Node]:
        return with_number("and", z, 2**32 - 1), with_number("shift-right-logical", z, 32)

    (x_low, x_high), (y_low, y_high) = map(halves, wide)
    low, carry = halves(_add(_multiply(x_high, y_low), halves(_multiply(x_low, y_low))[1]))
    upper = reduce(_add, (_multiply(x_high, y_high), carry, halves(_add(_multiply(x_low, y_high), low))[1]))
    if x.dtype in SIGNED:
        # Read as unsigned, a negative factor is 2**64 too large.
        for factor, other in (wide, wide[::-1]):
            upper = _subtract(upper, _multiply(with_number("shift-right-logical", factor, 63), other))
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
        return ops.elementwise("power", build.full_like(x, 2), x)
    return build.cast(ops.elementwise("exponential", with_number("multiply", wide, math.log(2))), x.dtype)


@lowers("fma")
def _fma(site: Site, a: Node, b: Node, c: Node) -> Node:
    if a.dtype not in NARROW_FLOATS:
        return ops.fma(a, b, c)
    return build.cast(ops.fma(*_in_double("fma", a, b, c)), a.dtype)


class _Features:
    """What the three batch-norm ops share: statistics over every dim but one."""

    def __init__(self, site: Site, x: Node) -> None:
        self.dim, self.shape = site.attributes.number("feature_index"), x.shape
        self.epsilon = site.attributes.real("epsilon")
        check_dims(site.instruction.opcode, [self.dim], x.rank)
        if x.dtype not in FLOATS:
            raise bad_dtype(f"{site.instruction.opcode} is not defined on {x.type}")
        self.others = [dim for dim in range(x.rank) if dim != self.dim]

    def spread(self, vector: Node) -> Node:
        return ops.broadcast(vector, shape=self.shape, dims=[self.dim])

    def total(self, x: Node) -> Node:
        return build.reduce_with("add", x, self.others)

    def averaged(self, total: Node) -> Node:
        return with_number("divide", total, math.prod(self.shape[dim] for dim in self.others))

    def over_deviation(self, x: Node, variance: Node) -> Node:
        return _multiply(x, self.spread(ops.elementwise("rsqrt", with_number("add", variance, self.epsilon))))

    def normalised(self, x: Node, mean: Node, variance: Node) -> Node:
        return self.over_deviation(_subtract(x, self.spread(mean)), variance)


@lowers("batch-norm-inference")
def _batch_norm_inference(site: Site, x: Node, scale: Node, offset: Node, mean: Node, variance: Node) -> Node:
    features = _Features(site, x)
    return _add(_multiply(features.normalised(x, mean, variance), features.spread(scale)), features.spread(offset))


@lowers("batch-norm-training")
def _batch_norm_training(site: Site, x: Node, scale: Node, offset: Node) -> Value:
    features = _Features(site, x)
    mean = features.averaged(features.total(x))
    centred = _subtract(x, features.spread(mean))
    variance = features.averaged(features.total(_multiply(centred, centred)))
    return _batch_norm_inference(site, x, scale, offset, mean, variance), mean, variance


@lowers("batch-norm-grad")
def _batch_norm_grad(site: Site, x: Node, scale: Node, mean: Node, variance: Node, gradient: Node) -> Value:
    features = _Features(site, x)
    normalised = features.normalised(x, mean, variance)
    by_scale, by_offset = features.total(_multiply(gradient, normalised)), features.total(gradient)
    through_mean, through_variance = (features.spread(features.averaged(total)) for total in (by_offset, by_scale))
    direct = _subtract(_subtract(gradient, through_mean), _multiply(normalised, through_variance))
    return features.over_deviation(_multiply(direct, features.spread(scale)), variance), by_scale, by_offset
