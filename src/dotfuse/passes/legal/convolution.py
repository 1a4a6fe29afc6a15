"""A convolution is a dot whose left operand is a view of overlapping windows."""

import itertools
import math
from collections.abc import Hashable

from dotfuse.arrays.products import contract
from dotfuse.arrays.shapes import arranged, corner, stack
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops import WindowDim
from dotfuse.passes.legal.windows import POINT, padded, view, window_axes
from dotfuse.passes.patterns import rebuilt
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()

# Each phase is a kernel to compile and to call.
_MAX_PHASES = 16
# A window with more taps than this, and than it has places, is a whole image: the form of a weight gradient.
_MAX_FILTER_TAPS = 49


@RULES.on("convolution")
def split_into_phases(node: Node) -> Replacement:
    """With a dilated operand, every d-th result meets the same taps: a dense convolution, with no zeros to multiply."""
    window, spatial = node.attrs["window"], node.attrs["dims"].out[2:]
    periods = [dim.base_dilation if dim.stride == dim.window_dilation == 1 else 1 for dim in window]
    if not 1 < math.prod(periods) <= _MAX_PHASES:
        return None
    shape = list(node.shape)
    for dim, period in zip(spatial, periods, strict=True):
        shape[dim] = -(-shape[dim] // period)
    phases = [_phase(node, phase, periods, shape) for phase in itertools.product(*map(range, periods))]
    stacked = stack(phases, 0)
    labels = [*(("phase", dim) for dim in spatial), *range(node.rank)]
    order = [label for dim in range(node.rank) for label in (dim, ("phase", dim)) if label in labels]
    interleaved = arranged(build.reshape(stacked, periods + shape), labels, order)
    for dim, period in zip(spatial, periods, strict=True):
        shape[dim] *= period
    return corner(build.reshape(interleaved, shape), node.shape)


def _phase(node: Node, phase: tuple[int, ...], periods: list[int], shape: list[int]) -> Node:
    (x, kernel), dims, window = node.operands, node.attrs["dims"], list(node.attrs["window"])
    for i, (offset, period, dim) in enumerate(zip(phase, periods, node.attrs["window"], strict=True)):
        if period == 1:
            continue
        first_tap = (dim.low - offset) % period
        if first_tap >= dim.size:
            return build.full(0, node.dtype, shape)
        kernel = build.slice_dim(kernel, dims.rhs[2 + i], first_tap, dim.size, period)
        size, low = kernel.shape[dims.rhs[2 + i]], (dim.low - offset - first_tap) // period
        window[i] = WindowDim(size, low=low, high=shape[dims.out[2 + i]] + size - 1 - low - x.shape[dims.lhs[2 + i]])
    return rebuilt(node, [x, kernel], window=window)


@RULES.on("convolution")
def convolution_as_dot(node: Node) -> Replacement:
    dims, window = node.attrs["dims"], node.attrs["window"]
    groups = node.attrs["feature_groups"] * node.attrs["batch_groups"]
    spatial = range(len(window))
    patches, left = _patches(node)
    group = ["group"] if groups > 1 else []

    kernel = node.operands[1]
    roles: list[Hashable] = ["output", "feature", *(("tap", i) for i in spatial)]
    sizes = dict(zip(roles, (kernel.shape[dim] for dim in dims.rhs), strict=True))
    sizes |= {"group": groups, "output": sizes["output"] // groups}
    stored = [roles[dims.rhs.index(dim)] for dim in range(kernel.rank)]
    right = [label for role in stored for label in ([*group, role] if role == "output" else [role])]
    right = [label for label in right if label in left or label == "output"]
    kernel = build.reshape(kernel, [sizes[label] for label in right])

    product = contract(patches, left, kernel, right, ["batch", *spatial, *group, "output"], node.dtype)
    channels_last = [dims.out[0], *dims.out[2:], dims.out[1]]
    return arranged(build.reshape(product, [node.shape[dim] for dim in channels_last]), channels_last, range(node.rank))


def _patches(node: Node) -> tuple[Node, list[Hashable]]:
    """The left operand with a dim for each of batch, place, group, tap and feature, and the labels of those dims."""
    x, dims, window = node.operands[0], node.attrs["dims"], node.attrs["window"]
    spatial = range(len(window))
    taps, places = math.prod(dim.size for dim in window), math.prod(node.shape[dim] for dim in dims.out[2:])
    roles: list[Hashable] = ["batch", "feature", *spatial]
    own = [roles[dims.lhs.index(dim)] for dim in range(x.rank)]
    is_weight_gradient = taps > places and (taps > _MAX_FILTER_TAPS or own[-1] == "batch")
    order = own if is_weight_gradient else ["batch", *spatial, "feature"]
    spans = [window[role] if isinstance(role, int) else POINT for role in order]
    x = padded(arranged(x, own, order), build.scalar(0, x.dtype), spans, always=taps > 1)

    outer, inner = window_axes(x, spans)
    axes: dict[Hashable, tuple[int, int]] = {}
    for role, place, tap in zip(order, outer, inner, strict=True):
        groups = node.attrs.get(f"{role}_groups", 1)
        size, stride = place[0] // groups, place[1]
        if groups > 1:
            axes["group"] = groups, size * stride
        if role != "feature" or size > 1 or taps == 1:
            axes[role] = size, stride
        if tap[0] > 1:
            axes["tap", role] = tap
    if taps == 1:
        # Plain views leave the operand in whatever layout it has.
        strided = ops.slice_(x, starts=[0] * x.rank, limits=x.shape, strides=[dim.stride for dim in spans])
        return build.reshape(strided, [size for size, _ in axes.values()]), list(axes)
    leading = [label for label in ("batch", *spatial, "group") if label in axes]
    labels = [*leading, *(label for label in axes if label not in leading)]
    return view(x, [axes[label] for label in labels]), labels
