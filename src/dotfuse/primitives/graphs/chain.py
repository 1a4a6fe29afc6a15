"""A chain of post-ops: its steps decide the code, and its operands are passed at run time."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from dotfuse.errors import ArgumentError, DTypeError
from dotfuse.ir import ops
from dotfuse.ir.build import cast
from dotfuse.ir.graph import Node
from dotfuse.ir.types import PRED
from dotfuse.primitives.formats.dtypes import as_dtype
from dotfuse.primitives.graphs.arithmetic import fitted
from dotfuse.primitives.graphs.formulas import FORMULAS

# For each post-op, its name in `FORMULAS` and how many operands it takes. A type may follow "sum" after a colon.
Steps = tuple[tuple[str, int], ...]
NO_POST_OPS = ()  # the default, which the fast paths know by identity


class PostOp:
    """One step, as a function of `dotfuse.post` returns it."""

    __slots__ = ("operands", "step")

    def __init__(self, name: str, *operands: Any) -> None:
        self.step, self.operands = (name, len(operands)), operands

    def __repr__(self) -> str:
        return f"<post-op {self.step[0]}>"


def split(post_ops: Any) -> tuple[Steps, list[Any]]:
    """The steps, and all their operands in order."""
    steps, operands = [], []
    try:
        for post_op in () if post_ops is None else post_ops:
            steps.append(post_op.step)
            operands += post_op.operands
    except (TypeError, AttributeError):
        if isinstance(post_ops, PostOp):
            return (post_ops.step,), list(post_ops.operands)
        hint = "Call each one, as in post_ops=[post.add(y), post.relu()]."
        raise DTypeError(f"post_ops must be a list of post-ops, not {post_ops!r:.200}", hint=hint) from None
    return tuple(steps), operands


def applied(x: Node, steps: Steps, operands: Sequence[Node | None], old: Node | None) -> Node:
    """`x` after every step. `old` is the destination's value before the call."""
    remaining = iter(operands)
    for number, (step, count) in enumerate(steps):
        name, _, old_dtype = step.partition(":")
        role = f"an operand of post-op {number} ({name})"
        taken = list(islice(remaining, count))
        if name == "sum":
            taken.insert(0, _old_value(old, old_dtype))
        elif name == "binary_select" and taken[0]:
            taken[0] = cast(taken[0], PRED)  # before a narrower type can round it to zero
        nodes = [fitted(operand, x, role) for operand in taken if operand is not None]
        if len(nodes) != len(taken):
            raise DTypeError(f"{role} is None")
        x = FORMULAS[name](x, *nodes)
    return x


def _old_value(old: Node | None, dtype_name: str) -> Node:
    if old is None:
        raise ArgumentError("accumulating adds to what `out` holds, but no `out` was given")
    dtype = as_dtype(dtype_name) if dtype_name else old.dtype
    if dtype.itemsize != old.dtype.itemsize:
        raise DTypeError(f"accumulate cannot read an out of {old.dtype} as {dtype}, which has another width")
    return old if dtype == old.dtype else ops.bitcast_convert(old, dtype=dtype)
