"""Post-ops: steps that a primitive applies to its result, in order, before the result is stored.

They compute in f32, or in f64 where the operands need it. Every number and array that they take is read when the
primitive runs, so a new value never causes a compile.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

from dotfuse.errors import ArgumentError
from dotfuse.primitives.formats.dtypes import ONEDNN_NAMES, as_dtype
from dotfuse.primitives.graphs.chain import PostOp


def _plain(name: str, meaning: str | None = None) -> Callable[[], PostOp]:
    def post_op() -> PostOp:
        return PostOp(kind)

    kind = f"eltwise_{name}"
    post_op.__name__, post_op.__qualname__, post_op.__doc__ = name, name, meaning
    return post_op


abs = _plain("abs")
exp = _plain("exp")
gelu_erf = _plain("gelu_erf")
gelu_tanh = _plain("gelu_tanh")
log = _plain("log")
logistic = _plain("logistic")
mish = _plain("mish", "x * tanh(log(1 + exp(x))).")
round = _plain("round", "The nearest integer, with ties to even.")
sqrt = _plain("sqrt")
square = _plain("square")
tanh = _plain("tanh")


def clip(alpha: float, beta: float) -> PostOp:
    """x limited to [alpha, beta]."""
    if isinstance(alpha, Real) and isinstance(beta, Real) and not alpha <= beta:
        raise ArgumentError(f"clip needs alpha <= beta, got {alpha} and {beta}")
    return PostOp("eltwise_clip", alpha, beta)


clip_v2 = clip


def elu(alpha: float = 1.0) -> PostOp:
    """x if x > 0, else alpha * (exp(x) - 1)."""
    return PostOp("eltwise_elu", alpha)


def hardsigmoid(alpha: float = 1 / 6, beta: float = 0.5) -> PostOp:
    """alpha * x + beta, limited to [0, 1]."""
    return PostOp("eltwise_hardsigmoid", alpha, beta)


def hardswish(alpha: float = 1 / 6, beta: float = 0.5) -> PostOp:
    """x * hardsigmoid(x)."""
    return PostOp("eltwise_hardswish", alpha, beta)


def linear(alpha: float = 1.0, beta: float = 0.0) -> PostOp:
    """alpha * x + beta."""
    return PostOp("eltwise_linear", alpha, beta)


def pow(alpha: float = 1.0, beta: float = 1.0) -> PostOp:
    """alpha * x ** beta."""
    return PostOp("eltwise_pow", alpha, beta)


def relu(alpha: float = 0.0) -> PostOp:
    """x if x > 0, else alpha * x."""
    if isinstance(alpha, float | int) and not alpha:
        return PostOp("eltwise_relu")
    return PostOp("eltwise_leaky_relu", alpha)


def soft_relu(alpha: float = 1.0) -> PostOp:
    """log(1 + exp(alpha * x)) / alpha."""
    return PostOp("eltwise_soft_relu", alpha)


def swish(alpha: float = 1.0) -> PostOp:
    """x * logistic(alpha * x), which is SiLU by default."""
    return PostOp("eltwise_swish", alpha)


def _binary(name: str, algorithm: str, meaning: str) -> Callable[[Any], PostOp]:
    def post_op(y: Any) -> PostOp:
        return PostOp(f"binary_{algorithm}", y)

    post_op.__name__ = post_op.__qualname__ = name
    post_op.__doc__ = f"{meaning}, where y broadcasts to the result's shape."
    return post_op


add = _binary("add", "add", "x + y")
subtract = _binary("subtract", "sub", "x - y")
multiply = _binary("multiply", "mul", "x * y")
divide = _binary("divide", "div", "x / y")
maximum = _binary("maximum", "max", "The greater of x and y")
minimum = _binary("minimum", "min", "The lesser of x and y")
equal = _binary("equal", "eq", "1 if x == y, else 0")
not_equal = _binary("not_equal", "ne", "1 if x != y, else 0")
less = _binary("less", "lt", "1 if x < y, else 0")
less_equal = _binary("less_equal", "le", "1 if x <= y, else 0")
greater = _binary("greater", "gt", "1 if x > y, else 0")
greater_equal = _binary("greater_equal", "ge", "1 if x >= y, else 0")


def select(condition: Any, y: Any) -> PostOp:
    """x where `condition` is not zero, else y."""
    return PostOp("binary_select", condition, y)


def prelu(weights: Any) -> PostOp:
    """x if x > 0, else weights * x."""
    return PostOp("prelu", weights)


def accumulate(scale: float = 1.0, zero_point: float = 0, dtype: Any = None) -> PostOp:
    """x + scale * (old - zero_point), where old is what `out` held before the call, with its bits read as `dtype`."""
    return PostOp("sum" if dtype is None else f"sum:{ONEDNN_NAMES[as_dtype(dtype)]}", scale, zero_point)
