"""The ops that PyTorch rewrites for us, in terms of those that have rules."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from dotfuse.frontends.torch.rules import rule_for

# Beyond those that lead to core ATen.
_FURTHER = """
    _adaptive_avg_pool2d _batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    adaptive_max_pool2d batch_norm_backward copysign dist grid_sampler_2d narrow_copy permute_copy unbind_copy
    upsample_bicubic2d upsample_bilinear2d upsample_trilinear3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER.split()])
    table = _core_aten_decompositions_post_autograd() | further
    return {op: function for op, function in table.items() if rule_for(op) is None}
