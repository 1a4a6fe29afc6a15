"""The ops that PyTorch rewrites for us, in terms of those that have rules."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch

from dotfuse.frontends.torch.capture import bags, transformer
from dotfuse.frontends.torch.rehearsal import refusal
from dotfuse.frontends.torch.rules import rule_for
from dotfuse.frontends.torch.trace import described
from dotfuse.runtime.torch_internals import core_decompositions

aten = torch.ops.aten

# Beyond those that lead to core ATen.
_FURTHER = """
    _batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    batch_norm_backward dist grid_sampler_2d narrow_copy permute_copy rrelu_with_noise_backward unbind_copy
    upsample_bicubic2d upsample_bilinear2d upsample_trilinear3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""


def require_within(x: torch.Tensor, low: float, high: float, message: str) -> None:
    aten._assert_async.msg(((x >= low) & (x <= high)).all(), message)


def _check_probabilities(x: torch.Tensor, target: torch.Tensor, *rest: Any, **options: Any) -> None:
    for name, tensor in (("input", x), ("target", target)):
        require_within(tensor, 0, 1, f"binary_cross_entropy: all elements of {name} should be between 0 and 1")


def _check_chances(x: torch.Tensor, **options: Any) -> None:
    require_within(x, 0, 1, "bernoulli: a probability is not between 0 and 1")


def _check_unpooling(x: torch.Tensor, indices: torch.Tensor, sizes: Sequence[int], *rest: Any) -> None:
    require_within(indices, 0, math.prod(sizes) - 1, "max_unpool: an index is outside the output")


# What eager checks in the data, and the decomposition does not.
_CHECKS: dict[Any, Callable[..., None]] = {
    aten.bernoulli.default: _check_chances,
    aten.binary_cross_entropy.default: _check_probabilities,
    aten.max_unpool2d.default: _check_unpooling,
    aten.max_unpool3d.default: _check_unpooling,
}


# Ops that PyTorch has no decomposition for.
_OURS: dict[Any, Callable[..., Any]] = {
    aten._embedding_bag.default: partial(bags.embedding_bag, False),
    aten._embedding_bag_forward_only.default: partial(bags.embedding_bag, True),
    aten._embedding_bag_backward.default: bags.table_gradient,
    aten._embedding_bag_per_sample_weights_backward.default: bags.scale_gradient,
    aten._native_multi_head_attention.default: transformer.multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: transformer.encoder_layer,
}


def _checked(op: Any, decomposition: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if refusal(op, *described((args, kwargs))):
        return NotImplemented
    if op in _CHECKS:
        _CHECKS[op](*args, **kwargs)
    return decomposition(*args, **kwargs)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = core_decompositions([getattr(aten, name) for name in _FURTHER.split()]) | _OURS
    return {op: partial(_checked, op, function) for op, function in table.items() if rule_for(op) is None}
