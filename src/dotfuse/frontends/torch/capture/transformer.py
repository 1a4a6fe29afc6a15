"""The fused ops that `nn.TransformerEncoderLayer` and `nn.MultiheadAttention` call for inference."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten

_KEY_PADDING = 1  # the `mask_type` of a mask with a row for each sequence


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x.reshape(-1, x.shape[-1]), weight.t()).view(*x.shape[:-1], weight.shape[0])


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return torch.native_layer_norm(x, x.shape[-1:], weight, bias, epsilon)[0]


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """A mask hides whatever it does not give 0, even if it holds floats. A query that can see no key gives NaN."""
    if query.ndim != 3 or not query.shape == key.shape == value.shape or query.numel() == 0:
        return NotImplemented
    batch, length, _ = query.shape
    mask_shapes = {0: (length, length), _KEY_PADDING: (batch, length), 2: (batch, heads, length, length)}
    if mask is not None and (mask_type not in mask_shapes or mask.shape != mask_shapes[mask_type]):
        return NotImplemented
    q, k, v = (
        _linear(x, weight, bias).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    )
    hidden = bias = None
    if mask is not None:
        hidden = (mask[:, None, None] if mask_type == _KEY_PADDING else mask) != 0
        bias = q.new_zeros(hidden.shape).masked_fill(hidden, -math.inf)
    if need_weights:
        scores = q / math.sqrt(width // heads) @ k.mT
        weights = (scores if bias is None else scores + bias).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_weights else weights
    else:
        mixed = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=bias)[0]
        mixed = mixed if hidden is None else mixed.masked_fill(hidden.all(-1, keepdim=True), math.nan)
        weights = query.new_empty(0)
    return _linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Any:
    if x.numel() == 0:
        return x.clone()
    y = _layer_norm(x, first_scale, first_shift, epsilon) if norm_first else x
    projections = qkv_weight, qkv_bias, out_weight, out_bias
    attended = multi_head_attention(y, y, y, width, heads, *projections, mask, False, False, mask_type)
    if attended is NotImplemented:
        return NotImplemented
    x = attended[0] + x
    y = _layer_norm(x, *((second_scale, second_shift) if norm_first else (first_scale, first_shift)), epsilon)
    fed = _linear((F.gelu if use_gelu else F.relu)(_linear(y, up_weight, up_bias)), down_weight, down_bias)
    return fed + x if norm_first else _layer_norm(fed + y, second_scale, second_shift, epsilon)
