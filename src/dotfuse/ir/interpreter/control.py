"""Loops, branches and calls back to Python."""

import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.ir.interpreter.evaluation import rule, run


@rule("get-tuple-element")
def _get_tuple_element(node: Node, *elements: np.ndarray) -> np.ndarray:
    return elements[node.attrs["index"]]


@rule("while")
def _while(node: Node, *initial: np.ndarray) -> list[np.ndarray]:
    carries = list(initial)
    while run(node.attrs["condition"], carries)[0]:
        carries = run(node.attrs["body"], carries)
    return carries


@rule("conditional")
def _conditional(node: Node, index: np.ndarray, *operands: np.ndarray) -> list[np.ndarray]:
    branches = node.attrs["branches"]
    return run(branches[int(index) if 0 <= index < len(branches) else -1], operands)


@rule("callback")
def _callback(node: Node, *operands: np.ndarray) -> list[np.ndarray]:
    found = node.attrs["function"](*operands)
    return [np.array(array, dtype).reshape(shape) for array, (dtype, shape) in zip(found, node.types, strict=True)]
