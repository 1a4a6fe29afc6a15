"""The common primitives, built directly: lowering each through XLA's tools would cost milliseconds.

A rule takes the result's type, the operands and the primitive's parameters. It may give None to decline.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from dotfuse.arrays.elementwise import apply, compare, where
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops import ConvDims, WindowDim
from dotfuse.ir.types import COMPLEX, FLOATS, INEXACT, ArrayType
from dotfuse.passes.patterns import uniform_value

Rule = Callable[..., Node | Sequence[Node] | None]
_IDENTITIES = "copy", "copy_p", "stop_gradient", "name", "device_put", "optimization_barrier", "sharding_constraint"
# Those that are one op, or none. The others are added below.
RULES: dict[str, Rule] = {
    **dict.fromkeys(_IDENTITIES, lambda out, *operands, **_: operands),
    "exp2": lambda out, x, **_: 2**x if x.dtype in FLOATS else None,
    "square": lambda out, x: None if x.dtype in COMPLEX else x * x,
    "bitcast_convert_type": lambda out, x, **_: ops.bitcast_convert(x, dtype=out.dtype),
    "broadcast_in_dim": lambda out, x, **params: ops.broadcast(x, shape=out.shape, dims=params["broadcast_dimensions"]),
    "squeeze": lambda out, x, **_: build.reshape(x, out.shape),
    "transpose": lambda out, x, permutation: build.transpose(x, [int(dim) for dim in permutation]),
    "rev": lambda out, x, dimensions: ops.reverse(x, dims=[int(dim) for dim in dimensions]),
    "concatenate": lambda out, *parts, dimension: ops.concatenate(*parts, dim=dimension),
    "iota": lambda out, *, dimension, **_: ops.iota(dtype=out.dtype, shape=out.shape, dim=dimension),
    "dynamic_slice": lambda out, x, *starts, **_: ops.dynamic_slice(x, *starts, sizes=out.shape),
    "dynamic_update_slice": lambda out, *operands: ops.dynamic_update_slice(*operands),
}

_SAME_NAME = "abs add and or xor not sign floor ceil sqrt rsqrt cbrt log tanh tan erf logistic atan2 real imag complex"
_ELEMENTWISE = {name: name for name in _SAME_NAME.split()} | {
    "add_any": "add", "sub": "subtract", "rem": "remainder", "neg": "negate",
    "max": "maximum", "min": "minimum", "exp": "exponential", "expm1": "exponential-minus-one", "pow": "power",
    "log1p": "log-plus-one", "sin": "sine", "cos": "cosine", "is_finite": "is-finite", "shift_left": "shift-left",
    "shift_right_logical": "shift-right-logical", "shift_right_arithmetic": "shift-right-arithmetic",
}  # fmt: skip
_MONOIDS = {
    "sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "and": "and", "or": "or", "xor": "xor",
}  # fmt: skip


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _elementwise(opcode: str, out: ArrayType, *operands: Node, **params: Any) -> Node | None:
    if operands[0].dtype != operands[-1].dtype or params.get("out_dtype") is not None:
        return None
    return apply(opcode, *operands)


def _compare(direction: str, out: ArrayType, *operands: Node) -> Node:
    return compare(direction, *operands)


def _reduce(opcode: str, out: ArrayType, x: Node, *, axes: Sequence[int], **_: Any) -> Node | None:
    return None if x.dtype in COMPLEX and opcode.endswith("imum") else build.reduce_with(opcode, x, axes)


def _pooled(opcode: str, x: Node, window: Sequence[WindowDim]) -> Node | None:
    return None if x.dtype in COMPLEX and opcode.endswith("imum") else build.reduce_window_with(opcode, x, window)


def _window(sizes: Sequence[int], strides: Any, padding: Any, *dilations: Any) -> list[WindowDim]:
    dims = zip(sizes, strides, padding, *dilations, strict=True)
    return [WindowDim(*map(int, (size, stride, *pads, *rest))) for size, stride, pads, *rest in dims]


def _reduce_window(opcode: str, out: ArrayType, x: Node, **params: Any) -> Node | None:
    names = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
    return _pooled(opcode, x, _window(*(params[name] for name in names)))


def _cumulative(opcode: str, out: ArrayType, x: Node, *, axis: int, reverse: bool) -> Node | None:
    return _pooled(opcode, x, build.running_window(x, axis, reverse=reverse))


RULES |= {name: partial(_elementwise, opcode) for name, opcode in _ELEMENTWISE.items()}
RULES |= {name: partial(_compare, name.upper()) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
RULES |= {f"reduce_{name}": partial(_reduce, opcode) for name, opcode in _MONOIDS.items()}
RULES |= {f"reduce_window_{name}": partial(_reduce_window, _MONOIDS[name]) for name in ("sum", "max", "min")}
RULES |= {f"cum{name}": partial(_cumulative, _MONOIDS[name]) for name in ("sum", "prod", "max", "min")}


@_rule("div")
def _divide(out: ArrayType, a: Node, b: Node) -> Node | None:
    """`jnp.log2` is spelled log(x) / log(2), which misses exact powers."""
    if a.op == b.op == "log" and a.type == out and uniform_value(b.operands[0]) == 2:
        return ops.elementwise("log2", *a.operands)
    return _elementwise("divide", out, a, b)


@_rule("mul")
def _multiply(out: ArrayType, a: Node, b: Node, **params: Any) -> Node | None:
    """`jnp.log10` is spelled log(x) * log10(e), which misses exact powers."""
    if a.op == "log" and a.type == out and uniform_value(b) == np.array(np.log10(np.e), out.dtype):
        return ops.elementwise("log10", *a.operands)
    return _elementwise("multiply", out, a, b, **params)


@_rule("integer_pow")
def _integer_pow(out: ArrayType, x: Node, *, y: int) -> Node:
    """The products are in JAX's order, so they round alike."""
    squares = accumulate(range(abs(y).bit_length() - 1), lambda square, _: square * square, initial=x)
    factors = [square for bit, square in enumerate(squares) if abs(y) >> bit & 1]
    power = reduce(mul, factors or [build.full_like(x, 1)])
    return 1 / power if y < 0 else power


@_rule("select_n")
def _select(out: ArrayType, which: Node, *cases: Node) -> Node | None:
    return where(which, *cases[::-1]) if which.dtype == np.bool_ and len(cases) == 2 else None


@_rule("convert_element_type")
def _convert(out: ArrayType, x: Node, **_: Any) -> Node:
    return build.cast(ops.elementwise("real", x) if x.dtype in COMPLEX and out.dtype not in COMPLEX else x, out.dtype)


@_rule("reshape")
def _reshape(out: ArrayType, x: Node, *, dimensions: Sequence[int] | None, **_: Any) -> Node:
    return build.reshape(x if dimensions is None else build.transpose(x, dimensions), out.shape)


@_rule("slice")
def _slice(out: ArrayType, x: Node, *, start_indices: Any, limit_indices: Any, strides: Any) -> Node:
    starts, limits, strides = ([*map(int, each)] for each in (start_indices, limit_indices, strides or [1] * x.rank))
    return ops.slice_(x, starts=starts, limits=limits, strides=strides)


@_rule("split")
def _split(out: ArrayType, x: Node, *, sizes: Sequence[int], axis: int) -> Sequence[Node]:
    limits = np.cumsum(sizes).tolist()
    return [build.slice_dim(x, axis, limit - int(size), limit) for size, limit in zip(sizes, limits, strict=True)]


@_rule("pad")
def _pad(out: ArrayType, x: Node, fill: Node, *, padding_config: Any) -> Node:
    return ops.pad(x, fill, padding=[(int(low), int(high), int(interior)) for low, high, interior in padding_config])


@_rule("dot_general")
def _dot(out: ArrayType, lhs: Node, rhs: Node, *, dimension_numbers: Any, **_: Any) -> Node:
    contracting, batch = (([*map(int, left)], [*map(int, right)]) for left, right in dimension_numbers)
    if out.dtype not in INEXACT:
        lhs, rhs = (build.cast(x, out.dtype) if x.dtype in FLOATS else x for x in (lhs, rhs))
    return ops.dot(lhs, rhs, contracting=contracting, batch=batch, dtype=out.dtype)


@_rule("conv_general_dilated")
def _convolution(out: ArrayType, lhs: Node, rhs: Node, **params: Any) -> Node:
    dims = ConvDims(*(tuple(map(int, order)) for order in params["dimension_numbers"]))
    names = "window_strides", "padding", "lhs_dilation", "rhs_dilation"
    window = _window([rhs.shape[dim] for dim in dims.rhs[2:]], *(params[name] for name in names))
    groups = {"feature_groups": params["feature_group_count"], "batch_groups": params["batch_group_count"]}
    return ops.convolution(lhs, rhs, dims=dims, window=window, dtype=out.dtype, **groups)
