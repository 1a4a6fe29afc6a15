"""Scaled dot-product attention, spelled as plain ops that the planner chains by blocks of rows."""

import math

import numpy as np

from dotfuse.arrays.elementwise import eq, exp, log, scaled, where, working_type
from dotfuse.arrays.shapes import positions, repeated_over
from dotfuse.arrays.statistics import total
from dotfuse.errors import UnsupportedError
from dotfuse.frontends.torch.rules.arguments import converted
from dotfuse.frontends.torch.rules.norms import softmax_terms
from dotfuse.frontends.torch.rules.products import product
from dotfuse.frontends.torch.rules.table import Context, rule
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import PRED


def _grouped(x: Node, keys: Node) -> Node:
    """Where query heads share keys, split the heads into the keys' heads and the queries of each."""
    heads, key_heads = x.shape[1], keys.shape[1]
    return x if heads == key_heads else build.reshape(x, (x.shape[0], key_heads, heads // key_heads, *x.shape[2:]))


def _scale(queries: Node, scale: float | None) -> float:
    return 1 / math.sqrt(queries.shape[-1]) if scale is None else scale


def _scores(queries: Node, keys: Node, mask: Node | None, causal: bool, scale: float | None) -> Node:
    scores = scaled(product(_grouped(queries, keys), keys, (-1, -1), 2), _scale(queries, scale))
    if mask is not None:
        mask = _grouped(build.broadcast_to(mask, (*queries.shape[:-1], keys.shape[-2])), keys)
        scores = where(mask, scores, -math.inf) if mask.dtype == PRED else scores + converted(mask, scores.dtype)
    if causal:
        scores = where(positions(scores.shape[-2:], 1) <= positions(scores.shape[-2:], 0), scores, -math.inf)
    return scores


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    context: Context,
    queries: Node,
    keys: Node,
    values: Node,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> list[Node]:
    if dropout:
        raise UnsupportedError("it has dropout")
    scores = _scores(queries, keys, attn_mask, causal, scale)
    last = [scores.rank - 1]
    powers, summed, shift = softmax_terms(scores, last, values.dtype)
    mixed = product(powers, values, (-1, -2), 2)
    result = mixed * repeated_over(1 / summed, mixed, last)
    log_sum = where(eq(shift, np.finfo(shift.dtype).min), 0, shift + log(summed))
    rows = queries.shape[:-1]
    return [build.reshape(result, (*rows, values.shape[-1])), build.reshape(log_sum, rows)]


def _over_queries(a: Node, b: Node) -> Node:
    rows = range(2, a.rank - 1)
    return ops.dot(a, b, contracting=(rows, rows), batch=((0, 1), (0, 1)), dtype=working_type(a.dtype))


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    context: Context,
    grad: Node,
    queries: Node,
    keys: Node,
    values: Node,
    result: Node,
    log_sum: Node,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> list[Node]:
    scores = _scores(queries, keys, attn_mask, causal, scale)
    last = [scores.rank - 1]
    grad, result, log_sum = (_grouped(x, keys) for x in (grad, result, log_sum))
    weights = exp(scores - repeated_over(log_sum, scores, last))
    expected = total(context.wide(grad) * converted(result, scores.dtype), last)
    grad_scores = weights * (product(grad, values, (-1, -1), 2) - repeated_over(expected, scores, last))
    grad_scores = build.cast(scaled(grad_scores, _scale(queries, scale)), keys.dtype)
    return [
        build.reshape(product(grad_scores, keys, (-1, -2), 2), queries.shape),
        _over_queries(grad_scores, _grouped(queries, keys)),
        _over_queries(build.cast(weights, grad.dtype), grad),
    ]
