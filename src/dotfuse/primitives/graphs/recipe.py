"""A recipe is all that decides a primitive's graph, apart from the types and shapes of its arguments.

Arguments are always `out`, then the operands. One that is absent is None, and may be left off the end.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dotfuse.errors import ArgumentError, DTypeError, ShapeError
from dotfuse.ir import ops
from dotfuse.ir.build import cast
from dotfuse.ir.graph import Node
from dotfuse.ir.types import BF16, C64, F32, INTEGERS, DType, Shape
from dotfuse.primitives.formats.descriptor import MemoryDesc
from dotfuse.primitives.graphs import storage
from dotfuse.primitives.graphs.labels import Description

# For each argument, its descriptor if it is blocked or packed. Where none is, the tuple is empty.
Descs = tuple[MemoryDesc | None, ...]


class ScalarRangeError(ArgumentError, OverflowError):
    """A Python int does not fit the integer type of the array beside it."""


class Inputs:
    """The logical arrays that a recipe works on."""

    def __init__(self, nodes: Sequence[Node | None], weak: dict[Node, Any], *, traced: bool = False) -> None:
        self.out, *self.operands = nodes
        # Python numbers, with their values, and quantised weights, with a float: they adopt the type beside them.
        self.weak = weak
        self.retyped: dict[Node, Node] = {}
        self._traced = traced

    def required(self, *names: str) -> list[Node]:
        """The first operands."""
        nodes = []
        for name, node in zip(names, self.operands, strict=False):
            if node is None:
                raise DTypeError(f"{name} must be an array, not None")
            nodes.append(node)
        return nodes

    def optional(self, start: int, count: int) -> list[Node | None]:
        found = self.operands[start : start + count]
        return found + [None] * (count - len(found))

    def check_out_shape(self, shape: Shape) -> None:
        if self.out is not None and self.out.shape != shape:
            raise ShapeError(f"out has shape {self.out.shape}, but the result has shape {shape}")

    def adopt(self, x: Node, dtype: DType) -> Node:
        """`x` as `dtype`. A Python number is passed in that type, so that the native guard checks an int's range."""
        if x not in self.weak or x.rank:
            return cast(x, dtype)
        if dtype in INTEGERS and not np.iinfo(dtype).min <= self.weak[x] <= np.iinfo(dtype).max:
            bits = self.weak[x].bit_length()
            shown = self.weak[x] if bits < 200 else f"of {bits} bits"
            raise ScalarRangeError(f"the Python integer {shown} is out of bounds for {dtype}")
        passed = F32 if dtype == BF16 else dtype
        if not self._traced and (passed in INTEGERS or passed in (F32, C64)):
            self.retyped[x] = ops.parameter(dtype=passed, shape=())
        return cast(self.retyped.get(x, x), dtype)


class Recipe(Hashable, Protocol):
    @property
    def kind(self) -> str:
        """One of "matmul", "binary" and "reorder"."""

    def build(self, inputs: Inputs) -> Node:
        """The result, in the type and shape of `inputs.out` if there is one."""

    def describe(self, *arguments: Any, **_: Any) -> Description:
        """For the verbose log. It takes a `Tensor` for the result, then one or None for each operand."""


class StoredRecipe(NamedTuple):
    """A recipe, with the way that its arguments are stored."""

    recipe: Recipe
    descs: Descs = ()

    def build(self, stored: Sequence[Node | None], weak: dict[Node, Any], *, traced: bool) -> tuple[Node, Inputs]:
        """What is returned or stored in `out`."""
        descs = self.descs or (None,) * len(stored)
        nodes = [storage.load(x, desc) if x and desc else x for x, desc in zip(stored, descs, strict=True)]
        inputs = Inputs(nodes, weak, traced=traced)
        result = self.recipe.build(inputs)
        return storage.store(result, descs[0], stored[0]) if descs[0] and stored[0] else result, inputs
