"""Attention over a growing cache, planned once for a whole range of lengths.

Inside the graph the growing dim is padded at its front to a round size, so that appending to it is still a plain
concatenation, and attention masks the padding. The amount is a run-time scalar. Tensors cross the boundary unpadded,
through gathers that touch only the rows that exist.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dotfuse.arrays.elementwise import maximum
from dotfuse.arrays.indexing import take
from dotfuse.arrays.shapes import positions
from dotfuse.frontends.torch.schedule import Part
from dotfuse.frontends.torch.trace import AtenStep, AtenValue
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import DType, Shape
from dotfuse.runtime.torch_internals import op_name

LENGTHS_PER_PLAN = 64
AMOUNTS = np.arange(LENGTHS_PER_PLAN, dtype=np.int64)  # a routine takes addresses, so each amount needs one
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def _appends(step: AtenStep) -> bool:
    (cache, *new), dim = step.args[0], (*step.args, 0)[1]
    return cache.varying_dims == (dim % len(cache.shape),) and not any(part.varying_dims for part in new)


def _attends_over_cache(step: AtenStep) -> bool:
    (queries, keys, values), causal = step.args[:3], any(step.args[4:])
    mask = step.kwargs.get("attn_mask")
    mask_fits = mask is None or mask.varying_dims in ((), (len(mask.shape) - 1,))
    return keys.varying_dims == values.varying_dims == (2,) and mask_fits and not (causal or queries.varying_dims)


def _is_sized_by_its_result(step: AtenStep) -> bool:
    """Whether the only number that it takes is the length of its result's growing dim."""
    [result] = step.results
    return [size.number for size in step.operands[1:]] in ([], [result.shape[dim] for dim in result.varying_dims])


def _keeps_dim_whole(step: AtenStep) -> bool:
    splits = [
        [(math.prod(x.shape[:dim]), x.shape[dim]) for dim in x.varying_dims] for x in (step.args[0], step.returned)
    ]
    return splits[0] == splits[1] and _is_sized_by_its_result(step)


def _takes_only_tensors(step: AtenStep) -> bool:
    return all(value.is_tensor for value in step.operands)


# The ops that may meet a padded dim, and when.
_PADDABLE: dict[str, Callable[[AtenStep], bool]] = {
    "cat": _appends,
    _ATTENTION: _attends_over_cache,
    "expand": _is_sized_by_its_result,
    **dict.fromkeys(("view", "_unsafe_view"), _keeps_dim_whole),
    **dict.fromkeys(("alias", "clone", "_to_copy", "unsqueeze", "transpose", "permute", "where"), _takes_only_tensors),
}


def _allows_padding(step: AtenStep) -> bool:
    name, values = op_name(step.op), step.operands + step.results
    if name != _ATTENTION and all(value.is_tensor and not value.varying_dims for value in values):
        return True
    return all(len(value.varying_dims) < 2 for value in values) and name in _PADDABLE and _PADDABLE[name](step)


def growing_input(part: Part) -> int | None:
    """Which input sets the amount of padding, if the part is attention over a cache and can be padded."""
    if part.writes or not any(op_name(step.op) == _ATTENTION for step in part.steps):
        return None
    row_major = all(value.order == tuple(range(len(value.shape))) for value in part.outputs if value.varying_dims)
    growing = [number for number, value in enumerate(part.inputs) if value.varying_dims]
    return growing[0] if growing and row_major and all(map(_allows_padding, part.steps)) else None


def padded_shape(value: AtenValue, shape: Sequence[int], amount: int) -> Shape:
    return tuple(size + amount * (dim in value.varying_dims) for dim, size in enumerate(shape))


def amount_for(part: Part, growing: int, arguments: Sequence[Any]) -> int | None:
    """How much padding these arguments get, or None if their layout rules it out."""
    caches = [argument for value, argument in zip(part.inputs, arguments, strict=True) if value.varying_dims]
    if not all(cache.is_contiguous() and cache.numel() for cache in caches):
        return None
    # The length is round once one more token is appended.
    return -(arguments[growing].shape[part.inputs[growing].varying_dims[0]] + 1) % LENGTHS_PER_PLAN


def _as_rows(shape: Shape, dim: int) -> tuple[int, int]:
    return math.prod(shape[: dim + 1]), math.prod(shape[dim + 1 :])


def padded_parameter(dtype: DType, shape: Shape, dim: int, amount: Node) -> tuple[Node, Node]:
    """A parameter that is declared with room for `shape`, and its padded value. The padding repeats the first row."""
    parameter = ops.parameter(dtype=dtype, shape=_as_rows(shape, dim))
    grid = math.prod(shape[:dim]), shape[dim]
    rows = positions(grid, 0) * (shape[dim] - amount) + maximum(positions(grid, 1) - amount, 0)
    return parameter, build.reshape(take(parameter, [0], 0, rows), shape)


def unpadded(x: Node, dim: int, amount: Node) -> Node:
    """An array as large as `x` that starts with its real elements, in row-major order."""
    table = build.reshape(x, _as_rows(x.shape, dim))
    rows = positions(table.shape[:1], 0)
    return take(table, [0], 0, rows + (rows / (x.shape[dim] - amount) + 1) * amount)
