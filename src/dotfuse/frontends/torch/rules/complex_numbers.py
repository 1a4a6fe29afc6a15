"""Between complex numbers and their parts."""

import math

from dotfuse.arrays.elementwise import apply, ne, parts_of, where
from dotfuse.arrays.shapes import stack
from dotfuse.frontends.torch.rules.movement import select
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX


@rule("complex")
def from_parts(context: Context, real: Node, imaginary: Node) -> Node:
    return apply("complex", real, imaginary)


@rule("polar")
def polar(context: Context, size: Node, angle: Node) -> Node:
    return apply("complex", size * apply("cosine", angle), size * apply("sine", angle))


@rule("view_as_complex view_as_complex_copy")
def view_as_complex(context: Context, x: Node) -> Node:
    return apply("complex", select(context, x, -1, 0), select(context, x, -1, 1))


@rule("view_as_real view_as_real_copy")
def view_as_real(context: Context, z: Node) -> Node:
    return stack(parts_of(z), z.rank)


@rule("_conj_physical")
def conjugate(context: Context, z: Node) -> Node:
    return apply("complex", apply("real", z), -apply("imag", z)) if z.dtype in COMPLEX else z


@rule("angle")
def angle(context: Context, x: Node) -> Node:
    if x.dtype in COMPLEX:
        return apply("atan2", *reversed(parts_of(x)))
    x = context.wide(x)
    return where(ne(x, x), x, build.cast(x < 0, x.dtype) * math.pi)
