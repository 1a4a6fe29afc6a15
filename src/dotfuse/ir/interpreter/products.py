"""Sums of products."""

import math

import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.ir.interpreter.evaluation import rule
from dotfuse.ir.interpreter.reductions import taps, window_padded
from dotfuse.ir.interpreter.rounding import converted, widened
from dotfuse.ir.ops import WindowDim
from dotfuse.ir.types import INEXACT, S64, U64

Array = np.ndarray


def _factors(node: Node, lhs: Array, rhs: Array) -> tuple[Array, Array]:
    """The operands in the type that the sum is held in. Integers wrap alike in any width."""
    if node.dtype in INEXACT or lhs.dtype in INEXACT or rhs.dtype in INEXACT:
        return widened(lhs), widened(rhs)
    wide = U64 if node.dtype == U64 else S64
    return lhs.astype(wide), rhs.astype(wide)


@rule("dot")
def _dot(node: Node, lhs: Array, rhs: Array) -> Array:
    matrices = []
    for side, x in enumerate(_factors(node, lhs, rhs)):
        batch, inner = node.attrs["batch"][side], node.attrs["contracting"][side]
        free = tuple(dim for dim in range(x.ndim) if dim not in batch + inner)
        sizes = [math.prod(x.shape[dim] for dim in dims) for dims in (batch, free, inner)]
        matrices.append(x.transpose(batch + free + inner).reshape(sizes))
    return converted(matrices[0] @ matrices[1].mT, node.dtype).reshape(node.shape)


@rule("convolution")
def _convolution(node: Node, lhs: Array, rhs: Array) -> Array:
    if not node.size:
        return np.empty(node.shape, node.dtype)
    dims, window, batch_groups = node.attrs["dims"], node.attrs["window"], node.attrs["batch_groups"]
    groups = batch_groups * node.attrs["feature_groups"]
    batch, outputs, *counts = (node.shape[dim] for dim in dims.out)
    lhs, rhs = _factors(node, lhs, rhs)
    x, kernel = lhs.transpose(*dims.lhs[2:], *dims.lhs[:2]), rhs.transpose(*dims.rhs[2:], *dims.rhs[:2])
    x = window_padded(x, 0, [*window, WindowDim(1), WindowDim(1)])
    # Both get the dims (*spatial, group, row, column).
    spatial, inputs = x.shape[:-2], kernel.shape[-1]
    if batch_groups > 1:
        x = x.reshape(*spatial, groups, batch, inputs)
    else:
        x = x.reshape(*spatial, batch, groups, inputs).swapaxes(-3, -2)
    kernel = kernel.reshape(*kernel.shape[:-2], groups, outputs // groups, inputs).mT
    total = sum(covered @ kernel[tap] for tap, covered in taps(x, window, tuple(counts)))
    result = converted(np.swapaxes(total, -3, -2).reshape(*counts, batch, outputs), node.dtype)
    return result.transpose(np.argsort([*dims.out[2:], *dims.out[:2]]))
