"""Matrix products. Narrow operands reach the dot as they are, and its sum stays wide."""

from typing import Any

from dotfuse.arrays.elementwise import scaled, working_type
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node


def product(a: Node, b: Node, inner: tuple[int, int], batch_rank: int = 0) -> Node:
    """A dot whose batch dims lead."""
    batch = range(batch_rank)
    contracting = [inner[0] % a.rank], [inner[1] % b.rank]
    return ops.dot(a, b, contracting=contracting, batch=(batch, batch), dtype=working_type(a.dtype))


def _unflattened(x: Node) -> Node:
    """`matmul` merges its batch dims for `bmm`, which would force a copy of a permuted or broadcast operand."""
    return x.operands[0] if x.op == "reshape" and x.operands[0].shape[-2:] == x.shape[-2:] else x


@rule("mm.default mv dot")
def mm(context: Context, a: Node, b: Node) -> Node:
    return product(a, b, (-1, 0))


@rule("bmm.default")
def bmm(context: Context, a: Node, b: Node) -> Node:
    shape = (*a.shape[:2], b.shape[2])
    batch = max(_unflattened(a).shape[:-2], _unflattened(b).shape[:-2], key=len)
    a, b = (build.reshape(_unflattened(x), batch + x.shape[1:]) for x in (a, b))
    return build.reshape(product(a, b, (-1, -2), len(batch)), shape)


@rule("addmm.default addmv baddbmm.default")
def addmm(context: Context, addend: Node, a: Node, b: Node, *, beta: Any = 1, alpha: Any = 1) -> Node:
    result = scaled((bmm if a.rank == 3 else mm)(context, a, b), alpha)
    return result + scaled(context.wide(addend), beta) if beta else result


@rule("_int_mm")
def int_mm(context: Context, a: Node, b: Node) -> Node:
    return ops.dot(a, b, contracting=([1], [0]), dtype=context.dtype)
