"""Activation functions."""

import math
from typing import Any

from dotfuse.arrays.elementwise import apply, exp, log1p, maximum, scaled, where
from dotfuse.ir.graph import Node


def leaky_relu(x: Node, slope: Any) -> Node:
    return where(x > 0, x, x * slope)


def elu(x: Node, alpha: Any, input_scale: Any = 1) -> Node:
    return where(x > 0, x, apply("exponential-minus-one", scaled(x, input_scale)) * alpha)


def softplus(x: Node) -> Node:
    # This form cannot overflow.
    return maximum(x, 0) + log1p(exp(-abs(x)))


def gelu_erf(x: Node) -> Node:
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


def gelu_tanh(x: Node) -> Node:
    # (1 + tanh(u)) / 2 is logistic(2u), which does not cancel for negative x.
    twice = 2 * math.sqrt(2 / math.pi)
    return x * apply("logistic", x * (x**2 * (twice * 0.044715) + twice))
