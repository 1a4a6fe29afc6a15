"""The graphs of the binary ops and of reorders."""

from typing import Any, NamedTuple

import numpy as np

from dotfuse.arrays.elementwise import apply
from dotfuse.arrays.ordering import compare_any
from dotfuse.arrays.shapes import broadcast_shapes
from dotfuse.errors import DTypeError, ShapeError
from dotfuse.ir.build import broadcast_to, cast
from dotfuse.ir.graph import Node
from dotfuse.ir.types import PRED, DType
from dotfuse.primitives.graphs import chain
from dotfuse.primitives.graphs.arithmetic import check_same_kind, combined, converted, fitted, quantised, working_dtype
from dotfuse.primitives.graphs.formulas import DIRECTIONS, FORMULAS, OPCODES
from dotfuse.primitives.graphs.labels import Description, Tensor
from dotfuse.primitives.graphs.recipe import Inputs

# Each algorithm, by oneDNN's name, with the ufunc whose rule for types it follows.
UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum, "min": np.minimum,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "select": np.maximum,
}  # fmt: skip


class Binary(NamedTuple):
    """Its operands are a, b, the condition of a select, the scales of a and of b, and those of the post-ops."""

    algorithm: str
    steps: chain.Steps = ()
    kind: str = "binary"

    def build(self, inputs: Inputs) -> Node:
        a, b = inputs.required("a", "b")
        condition, a_scale, b_scale = inputs.optional(2, 3)
        shape = broadcast_shapes(a.shape, b.shape)
        if shape is None:
            raise ShapeError(f"the shapes {a.shape} and {b.shape} do not broadcast together")
        if inputs.out is not None and broadcast_shapes(shape, inputs.out.shape) == inputs.out.shape:
            shape = inputs.out.shape
        inputs.check_out_shape(shape)
        a_dtype, b_dtype, dtype = self._dtypes(inputs, a, b)

        if not (self.steps or condition or a_scale or b_scale):
            a, b = broadcast_to(inputs.adopt(a, a_dtype), shape), broadcast_to(inputs.adopt(b, b_dtype), shape)
            if self.algorithm in OPCODES:
                x = apply(OPCODES[self.algorithm], a, b)
            else:
                x = compare_any(DIRECTIONS[self.algorithm], a, b)
            if inputs.out is not None:
                check_same_kind(dtype, inputs.out.dtype)
            return x if inputs.out is None else cast(x, inputs.out.dtype)

        working = working_dtype([a_dtype, b_dtype])
        a = broadcast_to(combined("multiply", inputs.adopt(a, working), a_scale, "a_scale"), shape)
        b = broadcast_to(combined("multiply", inputs.adopt(b, working), b_scale, "b_scale"), shape)
        conditions = [fitted(cast(condition, PRED), a, "the condition")] if condition else []
        x = FORMULAS[f"binary_{self.algorithm}"](a, *conditions, b)
        x = chain.applied(x, self.steps, inputs.operands[5:], inputs.out)
        return converted(x, a_dtype if inputs.out is None else inputs.out.dtype)

    def describe(self, result: Tensor, a: Tensor, b: Tensor, *others: Tensor | None) -> Description:
        a_scale, b_scale = others[1:3] or (None, None)
        rank = max(len(result.shape), 1)
        return Description(
            [("src", a.in_rank(rank)), ("src", b.in_rank(rank))],
            result.in_rank(rank),
            scales=[("src0", a_scale), ("src1", b_scale)],
            steps=self.steps,
            step_operands=others[3:],
            auxiliary=f"alg:binary_{self.algorithm}",
        )

    def _dtypes(self, inputs: Inputs, a: Node, b: Node) -> tuple[DType, ...]:
        """The types of the operands and of the result in the loop that NumPy would choose."""
        ufunc = UFUNCS[self.algorithm]
        both_weak = a in inputs.weak and b in inputs.weak
        given: list[Any] = [type(inputs.weak[x]) if x in inputs.weak and not x.rank else x.dtype for x in (a, b)]
        try:
            return ufunc.resolve_dtypes((a.dtype, b.dtype, None) if both_weak else (*given, None))
        except TypeError:
            raise DTypeError(f"{ufunc.__name__} is not defined on {a.dtype} and {b.dtype}") from None


class Reorder(NamedTuple):
    """Its operands are the source, its scale and zero point, those of out, and the factor of out's old value."""

    kind: str = "reorder"

    def build(self, inputs: Inputs) -> Node:
        (x,) = inputs.required("the source")
        scale, zero_point, out_scale, out_zero_point, factor = extras = inputs.optional(1, 5)
        inputs.check_out_shape(x.shape)
        old = inputs.out or x
        if any(extras):
            x = cast(x, working_dtype([x.dtype, old.dtype]))
            x = combined("multiply", combined("subtract", x, zero_point, "zero_point"), scale, "scale")
            if factor is not None:
                centred = combined("subtract", fitted(old, x, "out"), out_zero_point, "out_zero_point")
                x = x + combined("multiply", centred, factor, "accumulate")
            x = quantised(x, out_scale, out_zero_point)
        return converted(x, old.dtype)

    def describe(self, result: Tensor, a: Tensor, *others: Tensor | None) -> Description:
        scale, zero_point, out_scale, out_zero_point, factor = others
        rank = max(len(result.shape), 1)
        return Description(
            [("src", a.in_rank(rank))],
            result.in_rank(rank),
            scales=[("src0", scale), ("dst", out_scale)],
            zero_points=[("src0", zero_point), ("dst", out_zero_point)],
            steps=(("sum", 0),) if factor else (),
        )
