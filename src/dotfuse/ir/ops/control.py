"""Loops, branches and calls back to Python."""

from collections.abc import Callable, Sequence

import numpy as np

from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.ops.table import array_type, bad_shape, check_signature, op
from dotfuse.ir.types import PRED, S32, ArrayType


@op("while")
def while_loop(*carries: Node, condition: Graph, body: Graph) -> Node:
    types = [carry.type for carry in carries]
    if not types:
        raise bad_shape("while needs at least one value to carry")
    check_signature("while", condition, types, [ArrayType(PRED, ())])
    check_signature("while", body, types, types)
    return Node("while", carries, types, {"condition": condition, "body": body})


@op("conditional")
def conditional(index: Node, *operands: Node, branches: Sequence[Graph]) -> Node:
    """Every branch takes all of `operands`. An `index` that is out of range runs the last branch."""
    if index.type != (S32, ()) or not branches or not branches[0].outputs:
        raise bad_shape(f"conditional needs an s32 scalar index, not {index.type}, and branches that give results")
    types = [output.type for output in branches[0].outputs]
    for branch in branches:
        check_signature("conditional", branch, [operand.type for operand in operands], types)
    return Node("conditional", (index, *operands), types, {"branches": tuple(branches)})


@op("callback")
def callback(
    *operands: Node, function: Callable[..., Sequence[np.ndarray]], types: Sequence[ArrayType], name: str
) -> Node:
    """Not in HLO: `function(*arrays)` gives an array for each of `types`. It must not keep or change its arguments."""
    if not types:
        raise bad_shape(f"the callback {name} must give at least one array")
    types = [array_type(*array) for array in types]
    return Node("callback", operands, types, {"function": function, "types": tuple(types), "name": name})
