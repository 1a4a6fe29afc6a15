"""Elementwise ops. Narrow floats are computed in f32, as in eager."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules import algebra
from dotfuse.frontends.torch.rules.algebra import (
    add,
    apply,
    as_node,
    both,
    div,
    eq,
    exp,
    gt,
    le,
    lt,
    maximum,
    minimum,
    mul,
    ne,
    rsqrt,
    scaled,
    sub,
    where,
)
from dotfuse.frontends.torch.rules.table import Context, FailedCheckError, rule, working_type
from dotfuse.frontends.torch.tensors import DTYPES, TORCH_DTYPES
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX, FLOATS, INEXACT, INTEGERS, PRED, SIGNED, DType, signed_like

Formula = Callable[..., Node]

# ATen's name, and HLO's where it differs.
_OPCODES = """
    neg:negate sqrt rsqrt exp:exponential expm1:exponential-minus-one log log1p:log-plus-one sigmoid:logistic sin:sine
    log2 log10 cos:cosine tan tanh sinh cosh asin acos asinh acosh atanh erf atan2 mul:multiply maximum minimum
    max.other:maximum min.other:minimum bitwise_and:and bitwise_or:or bitwise_xor:xor bitwise_not:not __and__:and
    __or__:or __xor__:xor bitwise_left_shift:shift-left __lshift__:shift-left
"""


def _shift_right(x: Node, amount: Node) -> Node:
    return apply("shift-right-arithmetic" if x.dtype in SIGNED else "shift-right-logical", x, amount)


def _elu(x: Node, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Node:
    return scaled(where(gt(x, 0), x, mul(apply("exponential-minus-one", scaled(x, input_scale)), alpha)), scale)


def _clamp(x: Node, low: Any = None, high: Any = None) -> Node:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _gelu(x: Node, *, approximate: str = "none") -> Node:
    if approximate == "tanh":
        root = math.sqrt(2 / math.pi)
        step = apply("tanh", mul(x, add(mul(mul(x, x), 0.044715 * root), root)))
    else:
        step = apply("erf", mul(x, math.sqrt(0.5)))
    return mul(mul(x, 0.5), add(step, 1))


def _power(x: Node, exponent: Any) -> Node:
    special = None if isinstance(exponent, Node) else _POWERS.get(exponent)
    return special(x) if special else apply("power", x, exponent)


_POWERS: dict[float, Formula] = {
    1: lambda x: x,
    2: lambda x: mul(x, x),
    3: lambda x: mul(mul(x, x), x),
    0.5: partial(apply, "sqrt"),
    -0.5: rsqrt,
    -1: partial(div, 1),
    -2: lambda x: div(1, mul(x, x)),
}

# Functions of operands that have the result's working type. The first one is a node.
_FORMULAS: dict[str, Formula] = {
    **{entry.split(":")[0]: partial(apply, entry.split(":")[-1]) for entry in _OPCODES.split()},
    "add": lambda a, b, alpha=1: add(a, scaled(as_node(b, a.dtype), alpha)),
    "sub": lambda a, b, alpha=1: sub(a, scaled(as_node(b, a.dtype), alpha)),
    "rsub": lambda a, b, alpha=1: sub(b, scaled(a, alpha)),
    "reciprocal": partial(div, 1),
    "pow": _power,
    "atan": lambda x: apply("atan2", x, 1),
    "exp2": partial(apply, "power", 2),
    "bitwise_right_shift __rshift__": _shift_right,
    "fmax": lambda a, b: where(ne(a, a), b, where(ne(b, b), a, maximum(a, b))),
    "fmin": lambda a, b: where(ne(a, a), b, where(ne(b, b), a, minimum(a, b))),
    "clamp clamp_min": _clamp,
    "clamp_max": minimum,
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "relu": lambda x: maximum(x, 0),
    "leaky_relu": lambda x, slope=0.01: where(gt(x, 0), x, mul(x, slope)),
    "elu": _elu,
    "silu": lambda x: div(x, add(exp(apply("negate", x)), 1)),
    "gelu": _gelu,
    "threshold_backward": lambda grad, x, threshold: where(le(x, threshold), 0, grad),
}


def _by_formula(formula: Formula, context: Context, first: Any, *rest: Any, **options: Any) -> Node:
    first = as_node(context.wide(first), working_type(context.dtype))
    return formula(first, *map(context.wide, rest), **options)


def _promoted(a: Any, b: Any) -> DType:
    """The type in which eager compares two operands."""
    if isinstance(a, Node) and isinstance(b, Node) and a.dtype == b.dtype:
        return a.dtype
    samples = [
        torch.empty((0,) if x.rank else (), dtype=TORCH_DTYPES[x.dtype], device="cpu") if isinstance(x, Node) else x
        for x in (a, b)
    ]
    return DTYPES[torch.result_type(*samples)]


def _comparison(direction: str, context: Context, a: Any, b: Any) -> Node:
    dtype = _promoted(a, b)
    return algebra.compare(direction, as_node(a, dtype), as_node(b, dtype))


def _logical(name: str, context: Context, *operands: Node) -> Node:
    return apply(name, *(build.cast(x, PRED) for x in operands))


def _truncate(x: Node) -> Node:
    return where(lt(x, 0), apply("ceil", x), apply("floor", x))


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
rule("trunc")(partial(_rounding, _truncate))


@rule("abs")
def absolute(context: Context, x: Node) -> Node:
    return apply("abs", x)


@rule("sign")
def sign(context: Context, x: Node) -> Node:
    return x if x.dtype == PRED else sub(build.cast(gt(x, 0), x.dtype), lt(x, 0))


@rule("signbit prims::signbit")
def signbit(context: Context, x: Node) -> Node:
    return lt(ops.bitcast_convert(x, dtype=signed_like(x.dtype)) if x.dtype in FLOATS else x, 0)


@rule("isnan")
def isnan(context: Context, x: Node) -> Node:
    return ne(x, x)


@rule("isinf")
def isinf(context: Context, x: Node) -> Node:
    if x.dtype in COMPLEX:
        raise UnsupportedError("the operand is complex")
    return eq(apply("abs", x), math.inf) if x.dtype in FLOATS else build.full(False, PRED, x.shape)


@rule("where.self")
def choose(context: Context, condition: Node, a: Any, b: Any) -> Node:
    return where(build.cast(condition, PRED), as_node(a, context.dtype), b)


@rule("masked_fill")
def masked_fill(context: Context, x: Node, mask: Node, value: Any) -> Node:
    return where(mask, as_node(value, x.dtype), x)


def _division_operands(context: Context, a: Any, b: Any) -> list[Node]:
    """Operands of a division that is rounded to a whole number, so that one more bit could change it."""
    a, b = (as_node(x, working_type(context.dtype)) for x in (a, b))
    if b.dtype in INTEGERS and not (b.op == "constant" and b.attrs["value"].all()):
        context.fail_if(eq(b, 0), FailedCheckError, "ZeroDivisionError: an integer is divided by zero")
    return algebra.aligned(a, b)


def _signs_differ(left_over: Node, divisor: Node) -> Node:
    return both(ne(left_over, 0), ne(lt(left_over, 0), lt(divisor, 0)))


def _remainder_operands(context: Context, a: Any, b: Any) -> list[Node]:
    """Here eager rounds a number to the result's type, as it does not for a quotient."""
    return _division_operands(context, as_node(a, context.dtype), as_node(b, context.dtype))


@rule("fmod")
def fmod(context: Context, a: Any, b: Any) -> Node:
    return apply("remainder", *_remainder_operands(context, a, b))


@rule("remainder")
def remainder(context: Context, a: Any, b: Any) -> Node:
    a, b = _remainder_operands(context, a, b)
    left_over = apply("remainder", a, b)
    return where(_signs_differ(left_over, b), add(left_over, b), left_over)


@rule("floor_divide")
def floor_divide(context: Context, a: Any, b: Any) -> Node:
    a, b = _division_operands(context, a, b)
    left_over = apply("remainder", a, b)
    if a.dtype in INTEGERS:
        return sub(div(a, b), _signs_differ(left_over, b))
    # The floor of a rounded quotient can be one too high, so divide what is an exact multiple.
    whole = apply("round-nearest-even", sub(div(sub(a, left_over), b), _signs_differ(left_over, b)))
    return where(eq(b, 0), div(a, b), where(eq(whole, 0), mul(div(a, b), 0), whole))


@rule("div true_divide")
def divide(context: Context, a: Any, b: Any, *, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return _by_formula(div, context, a, b)
    if rounding_mode == "floor":
        return floor_divide(context, a, b)
    return _rounding(_truncate, context, build.cast(div(*_division_operands(context, a, b)), context.dtype))


@rule("_assert_async")
def check(context: Context, condition: Node, message: str = "an assertion failed") -> list[Node]:
    context.fail_if(eq(condition, 0), FailedCheckError, message)
    return []
