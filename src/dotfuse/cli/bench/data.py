"""The seeded inputs of a case, each made twice: as a primitive takes it, and in f64 for the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotfuse.cli.bench import attributes, reference
from dotfuse.cli.bench.arguments import Case
from dotfuse.cli.bench.attributes import Quantisation
from dotfuse.cli.bench.reference import Bounds, Quantised
from dotfuse.cli.bench.tensors import Sample, random_values, rounded
from dotfuse.errors import ArgumentError, ShapeError
from dotfuse.ir.types import Shape
from dotfuse.primitives import post
from dotfuse.primitives.formats.dtypes import as_dtype
from dotfuse.primitives.graphs.pointwise import UFUNCS
from dotfuse.primitives.memory import Memory

_POST_OP_NAMES = {kind: UFUNCS[kind].__name__ for kind in attributes.BINARY} | {"sum": "accumulate"}
_FEW = 4
_KEYWORDS = {"attr-scales": "scale", "attr-zero-points": "zero_point"}


class Data:
    """`arguments` names the tensors that may have scales and zero points."""

    def __init__(self, case: Case, dst: Sample, arguments: Sequence[str]) -> None:
        for option in _KEYWORDS:
            for argument in case.option(option).keys() - arguments:
                raise ArgumentError(f"--{option} names {argument}, which --{case.driver} does not take")
        self._case, self._dst = case, dst
        self._rng = np.random.default_rng(0)
        self._keywords: dict[str, dict[str, Memory]] = {}
        self._steps: Sequence[attributes.PostOpOption] = case.option("attr-post-ops")
        self._accumulates = any(step.kind == "sum" for step in self._steps)
        if self._accumulates:
            self.old = self.filled(dst, "dst", 8)
        else:
            self.old = self._quantised(np.broadcast_to(0.0, dst.shape), "dst")
        self._operands = [[self._operand(step, operand) for operand in step.operands] for step in self._steps]
        self.post_ops = list(map(self._post_op, self._steps, self._operands))
        self._old_bytes = dst.bytes.copy() if self._accumulates else dst.bytes

    def filled(self, tensor: Sample, argument: str, largest: int, *, nonzero: bool = False) -> Quantised:
        return self._quantised(self._fill(tensor, largest, nonzero), argument)

    def keywords(self, argument: str, prefix: str) -> dict[str, Any]:
        """The scale and the zero point of a filled tensor, as keyword arguments."""
        return {prefix + name: memory for name, memory in self._keywords[argument].items()}

    def masked(self, dtype: str, mask: int, largest: int = 8) -> tuple[Memory, np.ndarray]:
        """A tensor with the destination's size in the dims of `mask`."""
        tensor = Sample(_masked(self._dst.shape, mask), dtype)
        return tensor.operand(), self._fill(tensor, largest)

    def share(self, source: Sample) -> None:
        """Move `source` to the start of the destination's buffer, which is all of it unless the source broadcasts."""
        shared = self._dst.bytes[: source.bytes.size]
        if shared.size < source.bytes.size:
            raise ArgumentError("the source does not fit in the destination's buffer")
        shared[...] = source.bytes
        source.bytes, self._old_bytes = shared, self._dst.bytes.copy()

    def finished(self, x: Bounds) -> Bounds:
        """The reference's result after the post-ops and the destination's scale and zero point."""
        for step, operands in zip(self._steps, self._operands, strict=True):
            values = [self._old_as(step.dtype)] if step.kind == "sum" else [values for _, values in operands]
            x = reference.post_op(x, step, values)
        return self.old.stored(x)

    def _old_as(self, dtype: str) -> np.ndarray:
        dst = self._dst
        old = Sample(dst.shape, dtype or dst.dtype, "any" if dst.strides else str(dst.tag), dst.strides)
        old.bytes = self._old_bytes
        return old.read()

    def _fill(self, tensor: Sample, largest: int, nonzero: bool = False) -> np.ndarray:
        values = random_values(self._rng, tensor.shape, tensor.dtype, largest)
        # A zero among a few values would blank a whole row of a product.
        return tensor.write(np.where(values == 0, 3, values) if nonzero or values.size < _FEW else values)

    def _operand(self, step: attributes.PostOpOption, operand: attributes.OperandOption) -> tuple[Memory, np.ndarray]:
        tensor = Sample(_masked(self._dst.shape, operand.mask), operand.dtype, operand.tag, operand.strides)
        return tensor.operand(), self._fill(tensor, 2 if step.kind == "select" else 4, nonzero=step.kind == "div")

    def _post_op(self, step: attributes.PostOpOption, operands: Sequence[tuple[Memory, np.ndarray]]) -> Any:
        make = getattr(post, _POST_OP_NAMES.get(step.kind, step.kind))
        return make(*step.numbers, *(memory for memory, _ in operands), *([as_dtype(step.dtype)] if step.dtype else []))

    def _quantised(self, values: np.ndarray, argument: str) -> Quantised:
        found, self._keywords[argument] = {}, {}
        for option, keyword in _KEYWORDS.items():
            if entry := self._case.option(option).get(argument):
                tensor = Sample(self._group_counts(entry, values.shape), entry.dtype)
                if entry.value is not None:
                    numbers = np.full(tensor.shape, float(entry.value))
                elif keyword == "scale":
                    numbers = 2.0 ** self._rng.integers(-2, 2, tensor.shape)
                else:
                    numbers = self._rng.integers(-2, 3, tensor.shape).astype(np.float64)
                found[keyword] = tensor.write(rounded(numbers, entry.dtype))
                self._keywords[argument][keyword] = tensor.operand()
        return Quantised(values, **found)

    def _group_counts(self, entry: Quantisation, shape: Shape) -> Shape:
        mask = attributes.mask(entry.policy)
        if self._case.driver == "matmul" and entry.policy.startswith("per_") and mask != attributes.ALL_DIMS:
            if entry.policy not in ("per_oc", "per_dim_1", "per_ocic"):
                raise ArgumentError(f"{entry.policy!r} is not a policy for a matmul's scales or zero points")
            mask <<= len(shape) - 2
        counts = list(_masked(shape, mask))
        if len(entry.groups) > len(shape):
            raise ShapeError(f"the shape {shape} has too few dims for groups")
        for dim, group in enumerate(entry.groups, len(shape) - 2):
            if mask >> dim & 1:
                if shape[dim] % group:
                    raise ShapeError(f"groups of {group} do not divide the size {shape[dim]}")
                counts[dim] //= group
        return tuple(counts)


def _masked(shape: Shape, mask: int) -> Shape:
    return tuple(size if mask >> dim & 1 else 1 for dim, size in enumerate(shape))
