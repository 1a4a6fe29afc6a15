"""The computations, each written once against an array namespace `xp`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

REAL = ("f32", "f32", "bf16", "f64", "f16")  # a type that is listed twice is drawn twice as often
INEXACT = (*REAL, "c64", "c128")
INTEGERS = ("s8", "u8", "s16", "s32", "s64")


class Work(NamedTuple):
    flops: int  # in products alone, counting each multiply-add as two
    results: int  # elements
    temporaries: int = 0  # elements of the largest array between two products


class Workload(NamedTuple):
    group: str
    function: Callable
    work: Callable[..., Work]  # from the operands' shapes
    operands: str  # their shapes, over the letters that the sweep draws; `w` marks a constant
    types: tuple[str, ...] = REAL
    by_rows: bool = False  # each row of the result needs only that row of the first operand


def _product(a, b, *_):
    results = math.prod(np.broadcast_shapes(a[:-2], b[:-2])) * a[-2] * b[-1]
    return Work(2 * results * a[-1], results)


def _gram(a):
    return Work(a[0] * (a[0] + 1) * a[1], a[0] ** 2)


def _layers(x, *others):
    weights = [shape for shape in others if len(shape) == 2]
    return Work(2 * x[0] * sum(map(math.prod, weights)), x[0] * weights[-1][1], x[0] * weights[0][1])


def _attention(q, k, v):
    scores = math.prod(q[:-1]) * k[-2]
    return Work(2 * scores * (q[-1] + v[-1]), math.prod(q[:-1]) * v[-1], scores)


def _broadcast(*shapes):
    return Work(0, math.prod(np.broadcast_shapes(*shapes)))


def _without(axis):
    return lambda a, *_: Work(0, math.prod(a) // a[axis])


def matmul(xp, a, b):
    return xp.mm(a, b)


def dense_relu(xp, x, weight, bias):
    return xp.relu(xp.mm(x, weight) + bias)


def dense_gelu(xp, x, weight, bias):
    return xp.gelu(xp.mm(x, weight) + bias)


def residual(xp, x, weight, bias):
    return xp.tanh(xp.mm(x, weight) + bias) + x


def mlp(xp, x, first, first_bias, second, second_bias):
    return xp.mm(dense_relu(xp, x, first, first_bias), second) + second_bias


def swiglu(xp, x, gate, up, down):
    return xp.mm(xp.silu(xp.mm(x, gate)) * xp.mm(x, up), down)


def _fused(function, operands, work=_layers):
    return Workload("fused", function, work, operands, by_rows=True)


def _binary(function, types):
    return Workload("binary", function, _broadcast, "", types)


_PRODUCT_TYPES = (*INEXACT, "f32", "bf16", "s8", "s8", "s32")
WORKLOADS = {
    "matmul": Workload("product", matmul, _product, "m k, k n", _PRODUCT_TYPES, by_rows=True),
    "linear": Workload("product", matmul, _product, "m k, k n w", _PRODUCT_TYPES, by_rows=True),
    "batched": Workload("product", matmul, _product, "b m k, b k n", INEXACT, by_rows=True),
    "gram": Workload("product", lambda xp, a: xp.mm(a, a.swapaxes(0, 1)), _gram, "n k"),
    "dense_relu": _fused(dense_relu, "m k, k n w, n w"),
    "dense_gelu": _fused(dense_gelu, "m k, k n w, n w"),
    "residual": _fused(residual, "m n, n n w, n w"),
    "mlp": _fused(mlp, "m k, k i w, i w, i n w, n w"),
    "swiglu": _fused(swiglu, "m k, k i w, k i w, i k w"),
    "attention": _fused(lambda xp, q, k, v: xp.attention(q, k, v), "1 h s d, 1 h s d, 1 h s d", _attention),
    "add": _binary(lambda xp, a, b: a + b, INEXACT + INTEGERS),
    "subtract": _binary(lambda xp, a, b: a - b, (*INEXACT, "s8", "s32")),
    "multiply": _binary(lambda xp, a, b: a * b, INEXACT + INTEGERS),
    "divide": _binary(lambda xp, a, b: a / b, INEXACT),
    "maximum": _binary(lambda xp, a, b: xp.maximum(a, b), REAL + INTEGERS),
    "row_sums": Workload("reduction", lambda xp, a: xp.sum(a, -1), _without(-1), "m n", INEXACT + INTEGERS),
    "column_sums": Workload("reduction", lambda xp, a: xp.sum(a, 0), _without(0), "m n", INEXACT + INTEGERS),
    "middle_sums": Workload("reduction", lambda xp, a: xp.sum(a, 1), _without(1), "b m n"),
    "total": Workload("reduction", lambda xp, a: xp.sum(a), lambda a: Work(0, 1), "m n", INEXACT + INTEGERS),
    "row_maxima": Workload("reduction", lambda xp, a: xp.max(a, -1), _without(-1), "m n", REAL + INTEGERS),
    "softmax": Workload("reduction", lambda xp, a: xp.softmax(a), _broadcast, "m n", by_rows=True),
    "layer_norm": Workload(
        "reduction", lambda xp, a, g, b: xp.layer_norm(a) * g + b, _broadcast, "m s, s, s", by_rows=True
    ),
}
