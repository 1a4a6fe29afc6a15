"""Arithmetic identities that hold for every value: NaN, infinity and both zeros too."""

import math
from functools import cache

import numpy as np

from dotfuse.arrays.elementwise import apply, eq, sqrt, where
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX, F32, F64, FLOATS, INTEGERS, NARROW_FLOATS, PRED, DType
from dotfuse.passes.patterns import uniform_value, widens
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()

_RIGHT_NEUTRAL = {"subtract": 0, "divide": 1, "shift-left": 0, "shift-right-logical": 0, "shift-right-arithmetic": 0}


@cache
def _neutral_bits(op: str, dtype: DType) -> bytes:
    if op in _RIGHT_NEUTRAL:
        return np.array(_RIGHT_NEUTRAL[op], dtype).tobytes()
    # Adding +0 is not neutral: it turns -0 into +0.
    return (np.array(-0.0, dtype) if op == "add" and dtype in FLOATS else build.identity(op, dtype)).tobytes()


@RULES.on(*build.MONOIDS, *_RIGHT_NEUTRAL)
def drop_neutral_operand(node: Node) -> Replacement:
    if node.dtype in COMPLEX:
        return None
    for side in (1, 0) if node.op in build.MONOIDS else (1,):
        value = uniform_value(node.operands[side])
        if value is not None and np.asarray(value).tobytes() == _neutral_bits(node.op, node.dtype):
            return node.operands[1 - side]
    return None


@RULES.on("multiply", "and")
def integer_times_zero(node: Node) -> Replacement:
    if node.dtype not in INTEGERS and node.dtype != PRED:
        return None
    return next((operand for operand in node.operands if uniform_value(operand) == 0), None)


@RULES.on("maximum", "minimum", "and", "or")
def same_operand_twice(node: Node) -> Replacement:
    return node.operands[0] if node.operands[0] is node.operands[1] else None


@RULES.on("negate", "not")
def undo_itself(node: Node) -> Replacement:
    return node.operands[0].operands[0] if node.operands[0].op == node.op else None


@RULES.on("divide")
def divide_by_power_of_two(node: Node) -> Replacement:
    x, divisor = node.operands
    if node.dtype not in (F32, F64) or (value := uniform_value(divisor)) is None:
        return None
    fraction, exponent = math.frexp(value)
    if abs(fraction) != 0.5 or abs(exponent) > 100:
        return None
    return x * (1 / value)


@RULES.on("power")
def small_power(node: Node) -> Replacement:
    """Up to the fourth power, multiplying errs by no more than a power function may."""
    x, exponent = node.operands[0], uniform_value(node.operands[1])
    is_float = node.dtype in (F32, F64)
    if exponent is None or not (is_float or node.dtype in INTEGERS):
        return None
    if exponent in (0, 1, 2, 3, 4) or (is_float and exponent == -1):
        return x**exponent
    if is_float and exponent == 0.5:
        # Unlike the square root, the power is +0 at -0 and +inf at -inf.
        return where(eq(x, -np.inf), np.inf, abs(sqrt(x)))
    return None


@RULES.on("select")
def decided_select(node: Node) -> Replacement:
    condition, on_true, on_false = node.operands
    if on_true is on_false:
        return on_true
    if condition.op == "not":
        return ops.select(condition.operands[0], on_false, on_true)
    if (value := uniform_value(condition)) is None:
        return None
    return on_true if value else on_false


@RULES.on("convert")
def merge_converts(node: Node) -> Replacement:
    """Only a convert that loses nothing is skipped: one that rounds always stays."""
    x = node.operands[0]
    if x.dtype == node.dtype:
        return x
    return None if node.dtype in NARROW_FLOATS else skip_widening(node)


# Before precision is settled, a narrow value may yet be held in f32, and widening it and back would round it.
AFTER_PRECISION = Rules()


@AFTER_PRECISION.on("convert")
def skip_widening(node: Node) -> Replacement:
    x = node.operands[0]
    if x.op == "convert" and widens(x.operands[0].dtype, x.dtype):
        return build.cast(x.operands[0], node.dtype)
    return None


@RULES.on("bitcast-convert")
def merge_bitcasts(node: Node) -> Replacement:
    x = node.operands[0]
    if x.type == node.type:
        return x
    return x.operands[0] if x.op == "bitcast-convert" and x.operands[0].type == node.type else None


@RULES.on("real", "imag")
def part_of_known_number(node: Node) -> Replacement:
    x, is_imag = node.operands[0], node.op == "imag"
    if x.dtype not in COMPLEX:
        return build.full_like(x, 0) if is_imag else x
    return x.operands[is_imag] if x.op == "complex" else None


@RULES.on("complex")
def rejoin_parts(node: Node) -> Replacement:
    real, imag = node.operands
    return real.operands[0] if (real.op, imag.op) == ("real", "imag") and real.operands == imag.operands else None


@RULES.on("reduce")
def reduce_of_one_element(node: Node) -> Replacement:
    x, initial = node.operands[0], node.operands[-1]
    if x.size != node.size or not (name := build.monoid_of(node.attrs["combiner"])):
        return None
    return apply(name, initial, build.reshape(x, node.shape))
