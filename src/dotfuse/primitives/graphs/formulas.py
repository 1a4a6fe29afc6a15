"""What each post-op computes. A formula takes the running value, then operands of the same type and shape."""

import math
from collections.abc import Callable
from functools import partial

from dotfuse.ir import ops
from dotfuse.ir.build import cast, full_like
from dotfuse.ir.graph import Node
from dotfuse.primitives.graphs.arithmetic import apply

add, subtract, multiply = (partial(apply, name) for name in ("add", "subtract", "multiply"))

DIRECTIONS = {"eq": "EQ", "ne": "NE", "lt": "LT", "le": "LE", "gt": "GT", "ge": "GE"}
OPCODES = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "max": "maximum", "min": "minimum"}


def _compare(direction: str, x: Node, y: Node) -> Node:
    return cast(ops.compare(x, y, direction=direction), x.dtype)


def _if_positive(x: Node, otherwise: Node) -> Node:
    return ops.select(ops.compare(x, full_like(x, 0), direction="GT"), x, otherwise)


def _leaky(x: Node, slope: Node) -> Node:
    return _if_positive(x, multiply(x, slope))


def _linear(x: Node, alpha: Node, beta: Node) -> Node:
    return add(multiply(x, alpha), beta)


def _clip(x: Node, low: Node | float, high: Node | float) -> Node:
    return apply("minimum", apply("maximum", x, low), high)


def _hardsigmoid(x: Node, alpha: Node, beta: Node) -> Node:
    return _clip(_linear(x, alpha, beta), 0, 1)


def _softplus(x: Node) -> Node:
    # This form cannot overflow.
    tail = apply("log-plus-one", apply("exponential", apply("negate", apply("abs", x))))
    return add(apply("maximum", x, 0), tail)


def _gelu_tanh(x: Node) -> Node:
    # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel for negative x.
    twice = 2 * math.sqrt(2 / math.pi)
    return multiply(x, apply("logistic", multiply(x, add(multiply(multiply(x, x), twice * 0.044715), twice))))


def select(x: Node, condition: Node, y: Node) -> Node:
    return ops.select(ops.compare(condition, full_like(condition, 0), direction="NE"), x, y)


def accumulate(x: Node, old: Node, scale: Node, zero_point: Node) -> Node:
    return add(x, multiply(subtract(old, zero_point), scale))


# By the names that oneDNN's log uses, but for the leaky form of relu.
FORMULAS: dict[str, Callable[..., Node]] = {
    "eltwise_abs": partial(apply, "abs"),
    "eltwise_clip": _clip,
    "eltwise_elu": lambda x, alpha: _if_positive(x, multiply(apply("exponential-minus-one", x), alpha)),
    "eltwise_exp": partial(apply, "exponential"),
    "eltwise_gelu_erf": lambda x: multiply(multiply(x, 0.5), add(apply("erf", multiply(x, math.sqrt(0.5))), 1)),
    "eltwise_gelu_tanh": _gelu_tanh,
    "eltwise_hardsigmoid": _hardsigmoid,
    "eltwise_hardswish": lambda x, alpha, beta: multiply(x, _hardsigmoid(x, alpha, beta)),
    "eltwise_leaky_relu": _leaky,
    "eltwise_linear": _linear,
    "eltwise_log": partial(apply, "log"),
    "eltwise_logistic": partial(apply, "logistic"),
    "eltwise_mish": lambda x: multiply(x, apply("tanh", _softplus(x))),
    "eltwise_pow": lambda x, alpha, beta: multiply(apply("power", x, beta), alpha),
    "eltwise_relu": lambda x: apply("maximum", x, 0),
    "eltwise_round": partial(apply, "round-nearest-even"),
    "eltwise_soft_relu": lambda x, alpha: apply("divide", _softplus(multiply(x, alpha)), alpha),
    "eltwise_sqrt": partial(apply, "sqrt"),
    "eltwise_square": lambda x: multiply(x, x),
    "eltwise_swish": lambda x, alpha: multiply(x, apply("logistic", multiply(x, alpha))),
    "eltwise_tanh": partial(apply, "tanh"),
    **{f"binary_{name}": partial(apply, opcode) for name, opcode in OPCODES.items()},
    **{f"binary_{name}": partial(_compare, direction) for name, direction in DIRECTIONS.items()},
    "binary_select": select,
    "prelu": _leaky,
    "sum": accumulate,
}
