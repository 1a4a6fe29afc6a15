"""What each post-op computes. A formula takes the running value, then operands of the same type and shape."""

from collections.abc import Callable
from functools import partial

from dotfuse.arrays.activations import elu, gelu_erf, gelu_tanh, leaky_relu, softplus
from dotfuse.arrays.elementwise import apply, clip, compare, exp, log, maximum, ne, sqrt, where
from dotfuse.ir.build import cast
from dotfuse.ir.graph import Node

DIRECTIONS = {"eq": "EQ", "ne": "NE", "lt": "LT", "le": "LE", "gt": "GT", "ge": "GE"}
OPCODES = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "max": "maximum", "min": "minimum"}


def _compare(direction: str, x: Node, y: Node) -> Node:
    return cast(compare(direction, x, y), x.dtype)


def _hardsigmoid(x: Node, alpha: Node, beta: Node) -> Node:
    return clip(x * alpha + beta, 0, 1)


def select(x: Node, condition: Node, y: Node) -> Node:
    return where(ne(condition, 0), x, y)


def accumulate(x: Node, old: Node, scale: Node, zero_point: Node) -> Node:
    return x + (old - zero_point) * scale


# By the names that oneDNN's log uses, but for the leaky form of relu.
FORMULAS: dict[str, Callable[..., Node]] = {
    "eltwise_abs": abs,
    "eltwise_clip": clip,
    "eltwise_elu": elu,
    "eltwise_exp": exp,
    "eltwise_gelu_erf": gelu_erf,
    "eltwise_gelu_tanh": gelu_tanh,
    "eltwise_hardsigmoid": _hardsigmoid,
    "eltwise_hardswish": lambda x, alpha, beta: x * _hardsigmoid(x, alpha, beta),
    "eltwise_leaky_relu": leaky_relu,
    "eltwise_linear": lambda x, alpha, beta: x * alpha + beta,
    "eltwise_log": log,
    "eltwise_logistic": partial(apply, "logistic"),
    "eltwise_mish": lambda x: x * apply("tanh", softplus(x)),
    "eltwise_pow": lambda x, alpha, beta: x**beta * alpha,
    "eltwise_relu": lambda x: maximum(x, 0),
    "eltwise_round": partial(apply, "round-nearest-even"),
    "eltwise_soft_relu": lambda x, alpha: softplus(x * alpha) / alpha,
    "eltwise_sqrt": sqrt,
    "eltwise_square": lambda x: x * x,
    "eltwise_swish": lambda x, alpha: x * apply("logistic", x * alpha),
    "eltwise_tanh": partial(apply, "tanh"),
    **{f"binary_{name}": partial(apply, opcode) for name, opcode in OPCODES.items()},
    **{f"binary_{name}": partial(_compare, direction) for name, direction in DIRECTIONS.items()},
    "binary_select": select,
    "prelu": leaky_relu,
    "sum": accumulate,
}
