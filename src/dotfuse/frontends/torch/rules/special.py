"""Special functions, and functions of a float's bits."""

import math
from functools import partial
from typing import Any

from dotfuse.arrays import floats
from dotfuse.arrays.elementwise import apply, working_type
from dotfuse.arrays.special import gamma, normal
from dotfuse.arrays.special.bessel import bessel_i, scaled_bessel_i
from dotfuse.arrays.special.series import by_precision
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import as_node
from dotfuse.frontends.torch.rules.pointwise import Formula
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX, FLOATS, INTEGERS, S32

_FUNCTIONS: dict[str, Formula] = {
    "erfc": normal.erfc,
    "erfinv": normal.erfinv,
    "special_erfcx": normal.erfcx,
    "special_log_ndtr": normal.log_ndtr,
    "special_ndtri": normal.ndtri,
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
    "special_zeta": gamma.zeta,
    "i0 special_modified_bessel_i0": partial(bessel_i, 0),
    "special_i1 special_modified_bessel_i1": partial(bessel_i, 1),
    "special_i0e": partial(scaled_bessel_i, 0),
    "special_i1e": partial(scaled_bessel_i, 1),
    "hypot": floats.hypot,
    "copysign": floats.copysign,
}


def _of_floats(function: Formula, context: Context, *operands: Any) -> Node:
    """A number, or a tensor of another type, is first rounded to the result's type."""
    return function(*(context.wide(as_node(x, context.dtype)) for x in operands))


for _names, _function in _FUNCTIONS.items():
    rule(_names)(partial(_of_floats, _function))


@rule("polygamma")
def polygamma(context: Context, order: int, x: Node) -> Node:
    x = context.wide(x)
    if not 0 <= order <= by_precision(x, 34, 170):  # or its factorial overflows
        raise UnsupportedError(f"its order is {order}")
    if order < 2:
        return gamma.trigamma(x) if order else gamma.digamma(x)
    return build.cast(gamma.zeta(order + 1, x), x.dtype) * float((-1) ** (order + 1) * math.factorial(order))


@rule("nextafter")
def nextafter(context: Context, a: Node, b: Node) -> Node:
    return floats.nextafter(as_node(a, context.dtype), as_node(b, context.dtype))


@rule("frexp.Tensor")
def frexp(context: Context, x: Node) -> list[Node]:
    return floats.frexp(x)


@rule("ldexp.Tensor")
def ldexp(context: Context, x: Node, exponent: Node) -> Node:
    if context.dtype in COMPLEX:
        raise UnsupportedError("an operand is complex")
    if x.dtype in FLOATS and exponent.dtype in INTEGERS:
        return floats.ldexp(x, build.cast(exponent, S32))
    dtype = exponent.dtype if exponent.dtype in FLOATS else context.dtype
    factor = build.cast(apply("power", 2, build.cast(exponent, working_type(dtype))), dtype)
    return context.wide(x) * context.wide(factor)


@rule("round.decimals")
def round_to_decimals(context: Context, x: Node, *, decimals: int) -> Node:
    if x.dtype not in FLOATS or abs(decimals) > 300:
        raise UnsupportedError(f"it rounds {x.dtype} to {decimals} decimals")
    x, scale = build.cast(x, working_type(x.dtype)), 10.0 ** abs(decimals)
    if decimals < 0:
        return apply("round-nearest-even", x / scale) * scale
    return apply("round-nearest-even", x * scale) / scale
