"""Matrix products. Narrow operands reach the dot as they are, and its sum stays wide."""

from typing import Any

from dotfuse.arrays.elementwise import scaled, working_type
from dotfuse.arrays.products import contract, labelled_dot
from dotfuse.errors import UnsupportedError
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


def _added(context: Context, addend: Node, product: Node, beta: Any, alpha: Any) -> Node:
    return scaled(product, alpha) + scaled(context.wide(addend), beta) if beta else scaled(product, alpha)


@rule("addmm.default addmv baddbmm.default")
def addmm(context: Context, addend: Node, a: Node, b: Node, *, beta: Any = 1, alpha: Any = 1) -> Node:
    return _added(context, addend, (bmm if a.rank == 3 else mm)(context, a, b), beta, alpha)


@rule("addbmm")
def addbmm(context: Context, addend: Node, a: Node, b: Node, *, beta: Any = 1, alpha: Any = 1) -> Node:
    return _added(context, addend, contract(a, "bik", b, "bkj", "ij", working_type(a.dtype)), beta, alpha)


@rule("_trilinear")
def trilinear(context: Context, *arguments: Any) -> Node:
    """Three tensors, the dims that each lacks, and the dims to sum over."""
    tensors, lacking, summed = arguments[:3], arguments[3:6], arguments[6]
    rank = tensors[0].rank + len(lacking[0])
    first, second, third, out = (sorted(set(range(rank)) - {dim % rank for dim in dims}) for dims in (*lacking, summed))
    if any((first + second + third + out).count(dim) < 2 for dim in range(rank)):
        raise UnsupportedError("a dim is not shared")
    dtype = working_type(context.dtype)
    partway = labelled_dot(tensors[0], first, tensors[1], second, sorted({*third, *out}), dtype)
    return contract(*partway, context.wide(tensors[2]), third, out, dtype)


@rule("_int_mm")
def int_mm(context: Context, a: Node, b: Node) -> Node:
    return ops.dot(a, b, contracting=([1], [0]), dtype=context.dtype)
