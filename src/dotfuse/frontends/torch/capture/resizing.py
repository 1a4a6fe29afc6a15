"""Resizing of images, where PyTorch's decompositions read other pixels than its kernels do."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import torch

from dotfuse.arrays.shapes import Ints, positions
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import ops
from dotfuse.ir.graph import Node
from dotfuse.runtime.torch_internals import check, real_kernels, suggest_memory_format, upsample_compute_output_size

aten = torch.ops.aten
Scales = Sequence[float] | None

_VECTOR_CHANNELS = 4  # with fewer, eager takes a channels-last image for any other

_LIBRARY = torch.library.Library("dotfuse", "FRAGMENT")
_LIBRARY.define(
    "nearest_sources(str kernel, SymInt[] shape, SymInt[] sizes, float[]? scales, ScalarType dtype, "
    "MemoryFormat memory_format) -> Tensor[]"
)


def _nearest_sources(
    kernel: str, shape: Sequence[int], sizes: Sequence[int], scales: Scales, dtype: Any, memory_format: Any
) -> list[torch.Tensor]:
    """For each spatial dim, the pixels that eager reads.

    Its rounding depends on the sizes, the type and the layout, so it is given an image of coordinates to resize.
    """
    _, channels, *extents = shape
    image = torch.empty(
        (1, min(channels, _VECTOR_CHANNELS), *extents), dtype=dtype, device="cpu", memory_format=memory_format
    )
    sources = []
    for dim, extent in enumerate(extents):
        image.movedim(2 + dim, -1).copy_(torch.arange(extent, device="cpu"))
        resized = getattr(aten, kernel).default(image, sizes, *scales or ())
        sources.append(resized.movedim(2 + dim, -1)[(0,) * (resized.ndim - 1)].long())
    return sources


_LIBRARY.impl("nearest_sources", _nearest_sources, "CompositeExplicitAutograd")


@torch.library.register_fake("dotfuse::nearest_sources", lib=_LIBRARY)
def _fake_sources(kernel: str, shape: Sequence[int], sizes: Sequence[int], *rest: Any) -> list[torch.Tensor]:
    return [torch.empty(size, dtype=torch.int64, device="cpu") for size in sizes]


def _exact_factor(extent: int, size: int, scale: float | None) -> int | None:
    """The power of two by which a dim grows, if that leaves eager nothing to round."""
    factors = [factor for factor in (1, 2, 4, 8, 16) if scale in (None, factor)]
    return next((factor for factor in factors if size - factor * extent == 0 and size < 2**23), None)


@rule("dotfuse::nearest_sources")
def _sources(context: Context, kernel: str, shape: Ints, sizes: Ints, scales: Scales, *rest: Any) -> list[Node]:
    """A formula where there is one, since a table serves only one size."""
    factors = [_exact_factor(*dim) for dim in zip_longest(shape[2:], sizes, scales or ())]
    if all(factors):
        return [positions([size], 0) / factor for size, factor in zip(sizes, factors, strict=True)]
    with real_kernels():
        tables = _nearest_sources(kernel, [1, *map(int, shape[1:])], [*map(int, sizes)], scales, *rest)
        return [ops.constant(value=table.numpy()) for table in tables]


def _working_type(x: torch.Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _output_sizes(x: torch.Tensor, sizes: Sequence[int] | None, scales: Scales) -> Sequence[int]:
    sizes = upsample_compute_output_size(x.shape, sizes, scales)
    for size in (*x.shape[1:], *sizes):
        check(size > 0, lambda: f"cannot resize {list(x.shape)} to {list(sizes)}: only the batch may be empty")
    return sizes


def _along(dim: int, vector: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return vector.view(-1, *[1] * (x.ndim - 3 - dim))


def _nearest(kernel: str, x: torch.Tensor, sizes: Sequence[int] | None, scales: Scales) -> torch.Tensor:
    sizes, layout = _output_sizes(x, sizes, scales), suggest_memory_format(x)
    scales = scales and [*map(float, scales)]
    sources = torch.ops.dotfuse.nearest_sources(kernel, x.shape, sizes, scales, _working_type(x), layout)
    indices = [_along(dim, source, x) for dim, source in enumerate(sources)]
    wide = x.to(_working_type(x)) if x.requires_grad else x  # so that the gradient is summed in it
    return aten._unsafe_index(wide, [None, None, *indices]).contiguous(memory_format=layout).to(x.dtype)


def _linear_places(extent: int, size: int, align_corners: bool, scale: float | None, dtype: Any) -> torch.Tensor:
    steps = torch.arange(size, device="cpu").to(dtype)
    if align_corners:
        return steps * ((extent - 1) / (size - 1) if size > 1 else 0)
    # Where the size stays, eager ignores the scale.
    ratio = 1 / scale if scale and size != extent else extent / size
    return ((steps + 0.5) * ratio - 0.5).clamp(min=0)


def _linear(x: torch.Tensor, sizes: Sequence[int] | None, align_corners: bool, scales: Scales) -> torch.Tensor:
    wide, taps = x.to(_working_type(x)), []
    for dim, size in enumerate(_output_sizes(x, sizes, scales)):
        extent = x.shape[2 + dim]
        places = _along(
            dim, _linear_places(extent, size, align_corners, scales[dim] if scales else None, wide.dtype), x
        )
        low = places.long().clamp(max=extent - 1)
        taps.append((low, (low + 1).clamp(max=extent - 1), (places - low).clamp(0, 1)))

    def blend(*indices: torch.Tensor) -> torch.Tensor:
        if len(indices) == len(taps):
            return aten._unsafe_index(wide, [None, None, *indices])
        low, high, weight = taps[len(indices)]
        # The shorter a + (b - a) * weight turns an infinite pixel into NaN.
        return blend(*indices, low) * (1 - weight) + blend(*indices, high) * weight

    result = blend() if x.is_floating_point() else blend().round()
    return result.contiguous(memory_format=suggest_memory_format(x)).to(x.dtype)


def _cubic(x: torch.Tensor, sizes: Sequence[int] | None, align_corners: bool, scales: Scales) -> torch.Tensor:
    sizes = _output_sizes(x, sizes, scales)
    if scales and x.dtype == torch.uint8:  # only for these does eager skip a dim whose size stays
        scales = [1.0 if size == old else scale for size, old, scale in zip(sizes, x.shape[2:], scales, strict=True)]
    return aten.upsample_bicubic2d.default(x, sizes, align_corners, *scales or ())


_NEAREST = [f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)]
# By the name of the kernel, with the arguments of its `vec` overload.
RESIZERS: dict[str, Callable[..., torch.Tensor]] = {
    **{kernel: partial(_nearest, kernel) for kernel in _NEAREST},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), _linear),
    "upsample_bicubic2d": _cubic,
}
