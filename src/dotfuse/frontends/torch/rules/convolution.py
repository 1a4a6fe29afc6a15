"""Convolutions and their gradients, on (batch, channels, *spatial) shapes. The planner chooses the layouts."""

from typing import NamedTuple

from dotfuse.arrays.elementwise import working_type
from dotfuse.arrays.shapes import Ints, along, corner
from dotfuse.arrays.statistics import total
from dotfuse.frontends.torch.rules.arguments import per_dim
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node


class Spacing(NamedTuple):
    """How the taps of one spatial dim fall on the larger image, which is a plain convolution's input."""

    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation

    def covered(self, places: int) -> int:
        """The size of the smallest image in which the window takes that many places."""
        return (places - 1) * self.stride + self.reach + 1 - 2 * self.padding

    def forwards(self) -> ops.WindowDim:
        return ops.WindowDim(self.taps, self.stride, self.padding, self.padding, 1, self.dilation)

    def backwards(self, places: int, size: int) -> ops.WindowDim:
        low = self.reach - self.padding
        return ops.WindowDim(self.taps, 1, low, low + size - self.covered(places), self.stride, self.dilation)

    def over_taps(self, places: int, size: int) -> ops.WindowDim:
        high = self.padding + self.covered(places) - size
        return ops.WindowDim(places, self.dilation, self.padding, high, 1, self.stride)


def spacings(taps: Ints, *options: Ints | int) -> list[Spacing]:
    return [Spacing(*row) for row in zip(taps, *(per_dim(option, len(taps)) for option in options), strict=True)]


def _convolve(x: Node, weight: Node, window: list[ops.WindowDim], groups: int) -> Node:
    dims = ops.ConvDims(*[tuple(range(x.rank))] * 3)
    return ops.convolution(x, weight, dims=dims, window=window, feature_groups=groups, dtype=working_type(x.dtype))


def _forwards(large: Node, weight: Node, spacing: list[Spacing], groups: int) -> Node:
    return _convolve(large, weight, [dim.forwards() for dim in spacing], groups)


def _backwards(small: Node, weight: Node, spacing: list[Spacing], groups: int, sizes: Ints) -> Node:
    outputs, inputs, *taps = weight.shape
    weight = build.reshape(weight, (groups, outputs // groups, inputs, *taps))
    weight = build.transpose(weight, (0, 2, 1, *range(3, weight.rank)))
    weight = ops.reverse(build.reshape(weight, (groups * inputs, outputs // groups, *taps)), dims=range(2, small.rank))
    return _convolve(small, weight, list(map(Spacing.backwards, spacing, small.shape[2:], sizes)), groups)


def _weight_gradient(large: Node, small: Node, spacing: list[Spacing], groups: int) -> Node:
    dims = ops.ConvDims(*[(1, 0, *range(2, large.rank))] * 3)
    window = list(map(Spacing.over_taps, spacing, small.shape[2:], large.shape[2:]))
    return ops.convolution(large, small, dims=dims, window=window, batch_groups=groups, dtype=working_type(large.dtype))


@rule("convolution")
def convolution(
    context: Context,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Node:
    spacing = spacings(weight.shape[2:], stride, padding, dilation)
    if transposed:
        rows = zip(spacing, x.shape[2:], per_dim(output_padding, len(spacing)), strict=True)
        result = _backwards(x, weight, spacing, groups, [dim.covered(places) + extra for dim, places, extra in rows])
    else:
        result = _forwards(x, weight, spacing, groups)
    return result if bias is None else result + along(context.wide(bias), result, 1)


@rule("convolution_backward")
def convolution_backward(
    context: Context,
    grad: Node,
    x: Node,
    weight: Node,
    bias_shape: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    wanted: list[bool],
) -> list[Node]:
    spacing = spacings(weight.shape[2:], stride, padding, dilation)
    bias = total(context.wide(grad, grad.dtype), [0, *range(2, grad.rank)])
    if not transposed:
        return [
            _backwards(grad, weight, spacing, groups, x.shape[2:]),
            _weight_gradient(x, grad, spacing, groups),
            bias,
        ]
    # Output padding can make room for more places than the input had.
    whole = _forwards(grad, weight, spacing, groups)
    return [corner(whole, x.shape), _weight_gradient(grad, x, spacing, groups), bias]
