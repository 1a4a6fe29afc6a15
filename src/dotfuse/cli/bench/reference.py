"""What the primitives should give, in NumPy's f64. It shares no code with the kernels or the graphs.

Each value is a pair of bounds. They stay equal while f32 holds every step exactly, so most cases allow no error.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dotfuse.cli.bench.attributes import PostOpOption

_ROUNDING = 2.0**-22
_APPROXIMATION = 2.0**-19


class Bounds(NamedTuple):
    """`low` is NaN where the value may be NaN, and `high` is NaN where it must be."""

    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def exactly(values: np.ndarray) -> "Bounds":
        return Bounds(values, values)

    def then(self, function: Callable[..., np.ndarray], *operands: Any, error: float = 0) -> "Bounds":
        """The bounds after one more step in f32, which may be out by `error` times its input or its output."""
        low, high = self._in_f32()
        if low is high:
            bounds = Bounds.exactly(np.asarray(function(low, *operands), np.float64))
        else:
            # Some steps turn round at zero.
            results = [np.asarray(function(x, *operands), np.float64) for x in (low, high, np.clip(0, low, high))]
            bounds = Bounds(np.minimum.reduce(results), np.fmax.reduce(results))
        if error:
            return bounds._widened(error * np.fmax(abs(bounds.high), np.minimum(abs(high), 4)))
        return bounds._in_f32()

    def _in_f32(self) -> "Bounds":
        inexact = self.high.astype(np.float32) != self.high
        if self.low is self.high and not inexact.any():
            return self
        return self._widened(np.where(inexact | (self.low != self.high), abs(self.high) * _ROUNDING, 0))

    def _widened(self, slack: np.ndarray) -> "Bounds":
        smallest, largest = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
        slack = np.where(np.isfinite(slack) & (slack > 0), slack + smallest, 0)
        low, high = self.low - slack, self.high + slack
        return Bounds(np.where(low < -largest, -np.inf, low), np.where(high > largest, np.inf, high))


def _erf(x: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(x, return_inverse=True)
    return np.array([math.erf(value) for value in distinct])[places].reshape(x.shape)


BINARY: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "min": np.minimum, "max": np.maximum,
    "ge": np.greater_equal, "gt": np.greater, "le": np.less_equal, "lt": np.less, "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
_EXACT: dict[str, Callable[..., Any]] = {
    **BINARY,
    "abs": np.abs,
    "clip": np.clip,
    "clip_v2": np.clip,
    "prelu": lambda x, w: np.where(x > 0, x, w * x),
    "relu": lambda x, a: np.where(x <= 0, a * x if a else 0, x),
    "round": np.rint,
    "select": lambda x, condition, y: np.where(condition != 0, x, y),
    "sqrt": np.sqrt,
    "square": np.square,
}
_APPROXIMATE: dict[str, Callable[..., np.ndarray]] = {
    "elu": lambda x, a: np.where(x > 0, x, a * np.expm1(x)),
    "exp": np.exp,
    "gelu_erf": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "log": np.log,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "pow": lambda x, a, b: a * x**b,
    "soft_relu": lambda x, a: np.logaddexp(0, a * x) / a,
    "swish": lambda x, a: x / (1 + np.exp(-a * x)),
    "tanh": np.tanh,
}


class Quantised(NamedTuple):
    """A tensor's values, with its scales and zero points in their own shapes."""

    values: np.ndarray
    scale: np.ndarray | None = None
    zero_point: np.ndarray | None = None

    def spread(self, groups: np.ndarray) -> np.ndarray:
        for dim, (count, size) in enumerate(zip(groups.shape, self.values.shape, strict=True)):
            groups = groups if count in (1, size) else np.repeat(groups, size // count, dim)
        return groups

    def centred(self) -> np.ndarray:
        return self.values if self.zero_point is None else self.values - self.spread(self.zero_point)

    def scaled(self, x: Bounds) -> Bounds:
        return x if self.scale is None else x.then(np.multiply, self.spread(self.scale))

    def stored(self, x: Bounds) -> Bounds:
        x = x if self.scale is None else x.then(np.divide, self.spread(self.scale))
        return x if self.zero_point is None else x.then(np.add, self.spread(self.zero_point))


def matmul(src: Quantised, weights: Quantised, bias: np.ndarray | None) -> Bounds:
    factors, later = [], []
    for tensor, inner in ((src, -1), (weights, -2)):
        if tensor.scale is not None and tensor.scale.shape[inner] > 1:
            factors.append(tensor.centred() * tensor.spread(tensor.scale))
        else:
            factors.append(tensor.centred())
            later.append(tensor)
    x = Bounds.exactly(factors[0] @ factors[1])
    for tensor in later:
        x = tensor.scaled(x)
    return x if bias is None else x.then(np.add, bias)


def binary(algorithm: str, first: Quantised, second: Quantised, condition: np.ndarray | None) -> Bounds:
    x, y = (tensor.scaled(Bounds.exactly(tensor.values)) for tensor in (first, second))
    step = (_EXACT["select"], condition) if algorithm == "select" else (BINARY[algorithm],)
    if y.low is y.high:
        return x.then(*step, y.low)
    lower, upper = x.then(*step, y.low), x.then(*step, y.high)
    return Bounds(np.minimum(lower.low, upper.low), np.fmax(lower.high, upper.high))


def reorder(src: Quantised) -> Bounds:
    return src.scaled(Bounds.exactly(src.centred()))


def post_op(x: Bounds, step: PostOpOption, operands: Sequence[np.ndarray]) -> Bounds:
    """For a sum, the one operand is the destination's old value."""
    numbers = [float(np.float32(number)) for number in step.numbers]
    if step.kind == "sum":
        scale, zero_point = numbers
        addend = Bounds.exactly(operands[0] - zero_point).then(np.multiply, scale)
        return Bounds(x.then(np.add, addend.low).low, x.then(np.add, addend.high).high)
    if step.kind == "linear":
        return x.then(np.multiply, numbers[0]).then(np.add, numbers[1])
    if step.kind in _EXACT:
        return x.then(_EXACT[step.kind], *numbers, *operands)
    return x.then(_APPROXIMATE[step.kind], *numbers, error=_APPROXIMATION)
