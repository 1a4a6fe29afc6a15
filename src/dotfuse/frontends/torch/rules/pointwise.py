"""Elementwise ops. Narrow floats are computed in f32, as in eager."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from dotfuse.arrays.activations import elu, gelu_erf, gelu_tanh, leaky_relu
from dotfuse.arrays.elementwise import (
    apply,
    clip,
    compare,
    eq,
    exp,
    floor_divmod,
    maximum,
    minimum,
    ne,
    power,
    scaled,
    signbit,
    truncate,
    where,
    working_type,
)
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import as_node, promoted
from dotfuse.frontends.torch.rules.table import Context, FailedCheckError, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX, FLOATS, INEXACT, INTEGERS, PRED

Formula = Callable[..., Node]

# ATen's name, and HLO's where it differs.
_OPCODES = """
    neg:negate sqrt rsqrt exp:exponential expm1:exponential-minus-one log log1p:log-plus-one sigmoid:logistic sin:sine
    log2 log10 cos:cosine tan tanh sinh cosh asin acos asinh acosh atanh erf atan2 mul:multiply maximum minimum
    max.other:maximum min.other:minimum bitwise_and:and bitwise_or:or bitwise_xor:xor bitwise_not:not __and__:and
    __or__:or __xor__:xor bitwise_left_shift:shift-left __lshift__:shift-left
"""


# Functions of operands that have the result's working type. The first one is a node.
_FORMULAS: dict[str, Formula] = {
    **{entry.split(":")[0]: partial(apply, entry.split(":")[-1]) for entry in _OPCODES.split()},
    "add": lambda a, b, alpha=1: a + scaled(as_node(b, a.dtype), alpha),
    "sub": lambda a, b, alpha=1: a - scaled(as_node(b, a.dtype), alpha),
    "rsub": lambda a, b, alpha=1: b - scaled(a, alpha),
    "reciprocal": lambda x: 1 / x,
    "pow": power,
    "atan": lambda x: apply("atan2", x, 1),
    "exp2": partial(apply, "power", 2),
    "bitwise_right_shift __rshift__": operator.rshift,
    "fmax": lambda a, b: where(ne(a, a), b, where(ne(b, b), a, maximum(a, b))),
    "fmin": lambda a, b: where(ne(a, a), b, where(ne(b, b), a, minimum(a, b))),
    "clamp clamp_min": clip,
    "clamp_max": minimum,
    "hardtanh": lambda x, low=-1, high=1: clip(x, low, high),
    "relu": lambda x: maximum(x, 0),
    "leaky_relu": lambda x, slope=0.01: leaky_relu(x, slope),
    "elu": lambda x, alpha=1, scale=1, input_scale=1: scaled(elu(x, alpha, input_scale), scale),
    "silu": lambda x: x / (exp(-x) + 1),
    "gelu": lambda x, approximate="none": gelu_tanh(x) if approximate == "tanh" else gelu_erf(x),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
}


def _by_formula(formula: Formula, context: Context, first: Any, *rest: Any, **options: Any) -> Node:
    first = as_node(context.wide(first), working_type(context.dtype))
    return formula(first, *map(context.wide, rest), **options)


def _comparison(direction: str, context: Context, a: Any, b: Any) -> Node:
    dtype = promoted(a, b)
    return compare(direction, as_node(a, dtype), as_node(b, dtype))


def _logical(name: str, context: Context, *operands: Node) -> Node:
    return apply(name, *(build.cast(x, PRED) for x in operands))


def _rounding(formula: Formula, context: Context, x: Node) -> Node:
    return formula(x) if x.dtype in INEXACT else x


for _names, _formula in _FORMULAS.items():
    rule(_names)(partial(_by_formula, _formula))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(_name)(partial(_comparison, _name.upper()))
for _name in ("and", "or", "xor", "not"):
    rule(f"logical_{_name}")(partial(_logical, _name))
for _name, _opcode in (("floor", "floor"), ("ceil", "ceil"), ("round.default", "round-nearest-even")):
    rule(_name)(partial(_rounding, partial(apply, _opcode)))
rule("trunc")(partial(_rounding, truncate))


@rule("abs")
def absolute(context: Context, x: Node) -> Node:
    return abs(x)


@rule("sign")
def sign(context: Context, x: Node) -> Node:
    return x if x.dtype == PRED else build.cast(x > 0, x.dtype) - build.cast(x < 0, x.dtype)


@rule("signbit prims::signbit")
def has_sign_bit(context: Context, x: Node) -> Node:
    return signbit(x)


@rule("isnan")
def isnan(context: Context, x: Node) -> Node:
    return ne(x, x)


@rule("isinf")
def isinf(context: Context, x: Node) -> Node:
    if x.dtype in COMPLEX:
        raise UnsupportedError("the operand is complex")
    return eq(abs(x), math.inf) if x.dtype in FLOATS else build.full(False, PRED, x.shape)


@rule("where.self")
def choose(context: Context, condition: Node, a: Any, b: Any) -> Node:
    return where(build.cast(condition, PRED), as_node(a, context.dtype), as_node(b, context.dtype))


@rule("masked_fill")
def masked_fill(context: Context, x: Node, mask: Node, value: Any) -> Node:
    return where(mask, as_node(value, x.dtype), x)


def _division_operands(context: Context, a: Any, b: Any) -> list[Node]:
    """Operands of a division that is rounded to a whole number, so that one more bit could change it."""
    a, b = operands = [as_node(x, working_type(context.dtype)) for x in (a, b)]
    if b.dtype in INTEGERS and not (b.op == "constant" and b.attrs["value"].all()):
        context.fail_if(eq(b, 0), FailedCheckError, "ZeroDivisionError: an integer is divided by zero")
    return operands


def _remainder_operands(context: Context, a: Any, b: Any) -> list[Node]:
    """Here eager rounds a number to the result's type, as it does not for a quotient."""
    return _division_operands(context, as_node(a, context.dtype), as_node(b, context.dtype))


@rule("fmod")
def fmod(context: Context, a: Any, b: Any) -> Node:
    return apply("remainder", *_remainder_operands(context, a, b))


@rule("remainder")
def remainder(context: Context, a: Any, b: Any) -> Node:
    return floor_divmod(*_remainder_operands(context, a, b))[1]


@rule("floor_divide")
def floor_divide(context: Context, a: Any, b: Any) -> Node:
    return floor_divmod(*_division_operands(context, a, b))[0]


@rule("div true_divide")
def divide(context: Context, a: Any, b: Any, *, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return _by_formula(operator.truediv, context, a, b)
    if rounding_mode == "floor":
        return floor_divide(context, a, b)
    return _rounding(truncate, context, build.cast(apply("divide", *_division_operands(context, a, b)), context.dtype))


@rule("_assert_async")
def check(context: Context, condition: Node, message: str = "an assertion failed") -> list[Node]:
    context.fail_if(eq(condition, 0), FailedCheckError, message)
    return []
