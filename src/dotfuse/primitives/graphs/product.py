"""The graph of a matrix product, with its scales, zero points, bias and post-ops."""

from typing import NamedTuple

import numpy as np

from dotfuse.arrays.products import matmul
from dotfuse.arrays.shapes import broadcast_shapes, collapsed
from dotfuse.arrays.statistics import total
from dotfuse.errors import DTypeError, ShapeError
from dotfuse.ir.build import broadcast_to, cast, reshape, transpose
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F32, F64, INEXACT, INTEGERS, PRED, S8, S32, S64, U8, DType, Shape
from dotfuse.primitives.graphs import chain
from dotfuse.primitives.graphs.arithmetic import (
    aligned_groups,
    check_same_kind,
    combined,
    converted,
    fitted,
    quantised,
    working_dtype,
)
from dotfuse.primitives.graphs.labels import Description, Tensor
from dotfuse.primitives.graphs.recipe import Inputs

_BYTES = {S8, U8, PRED}


class _Factor(NamedTuple):
    """One side of the product as [batch..., M, K] or [batch..., K, N], with its scale and zero point laid out alike."""

    name: str
    inner: int  # which dim is K
    values: Node
    scale: Node | None
    zero_point: Node | None

    def varies_along_k(self, groups: Node | None) -> bool:
        return groups is not None and groups.shape[self.inner] != 1


class Matmul(NamedTuple):
    """Its operands are a, b, bias, the scale and zero point of a, of b and of out, and those of the post-ops."""

    transpose_a: bool = False
    transpose_b: bool = False
    out_dtype: DType | None = None
    steps: chain.Steps = ()
    kind: str = "matmul"

    def build(self, inputs: Inputs) -> Node:
        a, b = inputs.required("a", "b")
        bias, a_scale, a_zero, b_scale, b_zero, out_scale, out_zero = inputs.optional(2, 7)
        shape = self._result_shape(a.shape, b.shape)
        inputs.check_out_shape(shape)
        rank = max(a.rank, b.rank, 2)
        left = _factor("a", -1, self.transpose_a, rank, a, a_scale, a_zero)
        right = _factor("b", -2, self.transpose_b, rank, b, b_scale, b_zero)

        extras = [x for x in (bias, a_zero, b_zero, out_zero) if x is not None]
        scaled = any(x is not None for x in (a_scale, b_scale, out_scale)) or any(x.dtype in INEXACT for x in extras)
        dtype = self._result_dtype(inputs, scaled, a_zero is not None or b_zero is not None)
        working = working_dtype([a.dtype, b.dtype, F64 if dtype == F64 else F32])
        if not ({a.dtype, b.dtype, dtype} & INEXACT or scaled or self.steps or out_zero is not None):
            # Integers all the way: exact, and wrapping as NumPy's do.
            working = S64 if max(x.itemsize for x in (a.dtype, b.dtype, dtype)) > 4 else S32

        x = reshape(_scaled_sum(left, right, working), shape)
        if bias is not None:
            x = x + fitted(bias, x, "bias")
        x = quantised(chain.applied(x, self.steps, inputs.operands[9:], inputs.out), out_scale, out_zero)
        return cast(x, dtype) if working in INTEGERS else converted(x, dtype)

    def describe(self, result: Tensor, a: Tensor, b: Tensor, *others: Tensor | None) -> Description:
        """As oneDNN has it: a transpose is a layout, and a vector is a matrix."""
        bias, a_scale, a_zero, b_scale, b_zero, out_scale, out_zero = (*others, *[None] * 7)[:7]
        dims: list[int | None] = list(range(len(result.shape)))
        if len(b.shape) == 1:
            b, dims = b.with_dims([0, None]), [*dims, None]
        elif self.transpose_b:
            b = b.with_dims(_swapped(len(b.shape)))
        if len(a.shape) == 1:
            dims.insert(-1, None)
        elif self.transpose_a:
            a = a.with_dims(_swapped(len(a.shape)))
        return Description(
            [("src", a.in_rank(len(dims))), ("wei", b.in_rank(len(dims)))],
            result.with_dims(dims),
            bias,
            [("src0", a_scale), ("wei", b_scale), ("dst", out_scale)],
            [("src0", a_zero), ("wei", b_zero), ("dst", out_zero)],
            self.steps,
            others[7:],
        )

    def _result_shape(self, a: Shape, b: Shape) -> Shape:
        flags = [name for name in ("transpose_a", "transpose_b") if getattr(self, name)]
        problem = f"cannot multiply shapes {a} and {b}" + (f" with {' and '.join(flags)}" if flags else "")
        if not a or not b:
            raise ShapeError(f"{problem}: an operand is a scalar", hint="Use dotfuse.multiply to scale an array.")
        *rows, left_k = a[-2:][:: -1 if self.transpose_a else 1]
        right_k, *columns = b[-2:][:: -1 if self.transpose_b else 1]
        if left_k != right_k:
            hint = f"It would fit with transpose_b={not self.transpose_b}." if columns == [left_k] else None
            raise ShapeError(f"{problem}: the inner sizes {left_k} and {right_k} differ", hint=hint)
        batch = broadcast_shapes(a[:-2], b[:-2])
        if batch is None:
            raise ShapeError(f"{problem}: the batch sizes {a[:-2]} and {b[:-2]} do not broadcast")
        return (*batch, *rows, *columns)

    def _result_dtype(self, inputs: Inputs, scaled: bool, shifted: bool) -> DType:
        a, b = inputs.required("a", "b")
        if self.out_dtype is not None:
            if inputs.out is not None and inputs.out.dtype != self.out_dtype:
                raise DTypeError(f"out_dtype is {self.out_dtype}, but out is {inputs.out.dtype}")
            return self.out_dtype
        if inputs.out is not None:
            if not (scaled or self.steps):
                check_same_kind(a.dtype, inputs.out.dtype)
                check_same_kind(b.dtype, inputs.out.dtype)
            return inputs.out.dtype
        if b in inputs.weak and a.dtype in INEXACT:
            return a.dtype
        if not {a.dtype, b.dtype} & INEXACT:
            if scaled:
                return working_dtype([a.dtype, b.dtype])
            if {a.dtype, b.dtype} == {S8, U8}:
                return S32
        try:
            common = np.promote_types(a.dtype, b.dtype)
        except TypeError:
            hint = "Give out_dtype, or convert one of them."
            raise DTypeError(f"cannot multiply {a.dtype} by {b.dtype}: they have no common type", hint=hint) from None
        return S32 if shifted and common not in INEXACT and common.itemsize < 4 else common


def _swapped(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def matrix_transpose(x: Node) -> Node:
    return transpose(x, _swapped(x.rank))


def _factor(
    name: str, inner: int, transposed: bool, rank: int, values: Node, scale: Node | None, zero_point: Node | None
) -> _Factor:
    def as_matrix(x: Node) -> Node:
        if values.rank == 1:
            x = reshape(x, (1, x.size) if inner == -1 else (x.size, 1))
        elif transposed:
            x = matrix_transpose(x)
        return reshape(x, (1,) * (rank - x.rank) + x.shape)

    groups = [
        None if x is None else as_matrix(aligned_groups(x, values.shape, f"{name}_{role}"))
        for x, role in ((scale, "scale"), (zero_point, "zero_point"))
    ]
    return _Factor(name, inner, as_matrix(values), *groups)


def _scaled_sum(left: _Factor, right: _Factor, working: DType) -> Node:
    """The product in `working`. A scale that is the same all along K waits until the sum is complete."""
    factors = left, right
    if all(map(_stays_in_bytes, factors)) and working != S64:
        x = cast(_byte_product(left, right), working)
    else:
        x = _dot(_dequantised(left, working), _dequantised(right, working), working)
    for factor in factors:
        if not factor.varies_along_k(factor.scale):
            x = combined("multiply", x, factor.scale, f"{factor.name}_scale")
    return x


def _stays_in_bytes(factor: _Factor) -> bool:
    whole = factor.zero_point is None or factor.zero_point.dtype not in INEXACT
    return factor.values.dtype in _BYTES and whole and not any(map(factor.varies_along_k, factor[3:]))


def _dequantised(factor: _Factor, dtype: DType) -> Node:
    scale = factor.scale if factor.varies_along_k(factor.scale) else None
    if scale is None and factor.zero_point is None:
        return factor.values
    centred = combined("subtract", cast(factor.values, dtype), factor.zero_point, f"{factor.name}_zero_point")
    return combined("multiply", centred, scale, f"{factor.name}_scale")


def _byte_product(left: _Factor, right: _Factor) -> Node:
    """(a - p)(b - q) is ab - p * sum(b - q) - q * sum(a), so the operands reach the kernel as bytes."""
    x = _dot(left.values, right.values, S32)
    for factor, other in ((left, _dequantised(right, S32)), (right, left.values)):
        if factor.zero_point is not None:
            dim = other.rank - 3 - factor.inner
            sums = broadcast_to(reshape(total(cast(other, S32), [dim]), collapsed(other.shape, [dim])), x.shape)
            x = x - combined("multiply", sums, factor.zero_point, f"{factor.name}_zero_point")
    return x


def _dot(a: Node, b: Node, dtype: DType) -> Node:
    a, b = (cast(x, U8) if x.dtype == PRED else x for x in (a, b))
    return matmul(a, b, dtype)
