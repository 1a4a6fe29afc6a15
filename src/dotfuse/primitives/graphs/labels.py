"""A call's line in the verbose log, in oneDNN's fields from the kind to the problem."""

from collections.abc import Sequence
from typing import NamedTuple

from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Strides, dense_strides
from dotfuse.ir.types import DType, Shape
from dotfuse.primitives.formats.descriptor import MAX_RANK, MemoryDesc, order_by_stride
from dotfuse.primitives.formats.dtypes import ONEDNN_NAMES
from dotfuse.primitives.formats.tags import Block, Tag
from dotfuse.primitives.graphs.chain import Steps


class Tensor(NamedTuple):
    dtype: DType
    shape: Shape
    strides: Strides
    blocks: tuple[Block, ...] = ()
    padded: bool = False

    @staticmethod
    def of(node: Node, desc: MemoryDesc | None, strides: Strides | None) -> "Tensor":
        if desc is not None:
            return Tensor(desc.dtype, desc.dims, desc.strides, desc.blocks, desc.padded_dims != desc.dims)
        return Tensor(node.dtype, node.shape, dense_strides(node.shape) if strides is None else strides)

    def with_dims(self, dims: Sequence[int | None]) -> "Tensor":
        """Its dims in another order, with a new one of size 1 for each None."""
        shape = tuple(1 if dim is None else self.shape[dim] for dim in dims)
        outermost = max((abs(size * stride) for size, stride in zip(self.shape, self.strides, strict=True)), default=1)
        strides = tuple(outermost if dim is None else self.strides[dim] for dim in dims)
        blocks = tuple(Block(dims.index(dim), size) for dim, size in self.blocks)
        return self._replace(shape=shape, strides=strides, blocks=blocks)

    def in_rank(self, rank: int) -> "Tensor":
        return self.with_dims([*[None] * (rank - len(self.shape)), *range(len(self.shape))])

    def field(self, name: str) -> str:
        order = order_by_stride([1] * len(self.shape), self.strides)
        steps = zip(self.shape, self.strides, dense_strides(self.shape, order), strict=True)
        dense = self.blocks or all(size < 2 or stride == usual for size, stride, usual in steps)
        tag = Tag(order, self.blocks) if len(order) <= MAX_RANK else "undef"
        strides = "" if dense else _joined(self.strides)
        return f"{name}:{ONEDNN_NAMES[self.dtype]}:{'p' * self.padded}:blocked:{tag}:{strides}:f0"

    def mask(self, rank: int) -> int:
        return sum(1 << dim for dim, size in enumerate(self.shape, rank - len(self.shape)) if size != 1)


class Description(NamedTuple):
    """Scales and zero points are by the tensor that they apply to."""

    sources: Sequence[tuple[str, Tensor]]
    result: Tensor
    bias: Tensor | None = None
    scales: Sequence[tuple[str, Tensor | None]] = ()
    zero_points: Sequence[tuple[str, Tensor | None]] = ()
    steps: Steps = ()
    step_operands: Sequence[Tensor | None] = ()
    auxiliary: str = ""

    def label(self, kind: str, implementation: str) -> str:
        rank = len(self.result.shape)
        tensors = [tensor.field(name) for name, tensor in self.sources]
        tensors += [f"{self.bias.in_rank(rank).field('bia')}_mask{self.bias.mask(rank)}"] if self.bias else []
        attributes = {
            "scales": [f"{name}:{x.mask(rank)}:{ONEDNN_NAMES[x.dtype]}" for name, x in self.scales if x],
            "zero-points": [f"{name}:{x.mask(rank)}:{ONEDNN_NAMES[x.dtype]}" for name, x in self.zero_points if x],
            "post-ops": self._post_ops(rank),
        }
        fields = [
            " ".join([*tensors, self.result.field("dst")]),
            " ".join(f"attr-{name}:{'+'.join(entries)}" for name, entries in attributes.items() if entries),
            self.auxiliary,
            ":".join(_joined(tensor.shape) for _, tensor in self.sources),
        ]
        return ",".join([kind, implementation, "undef", *fields])

    def _post_ops(self, rank: int) -> list[str]:
        entries, taken = [], 0
        for name, count in self.steps:
            taken += count
            operand = self.step_operands[taken - 1] if name.startswith("binary") else None
            suffix = f":{ONEDNN_NAMES[operand.dtype]}:{operand.mask(rank)}" if operand else ""
            entries.append(name.partition(":")[0].replace("leaky_", "") + suffix)
        return entries


def _joined(numbers: Sequence[int]) -> str:
    return "x".join(map(str, numbers))
