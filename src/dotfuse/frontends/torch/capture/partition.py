"""Split a training graph into its forward and backward halves.

Under checkpointing, PyTorch repeats a random op by restoring its generator, in wrappers that no kernel can run. So what
is drawn is saved instead, and attention, which draws nothing on the CPU, is not shown as random.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointPolicy

from dotfuse.frontends.torch.capture.substitutes import resolve_conjugates
from dotfuse.frontends.torch.trace import is_random
from dotfuse.runtime.torch_internals import min_cut_partition

aten = torch.ops.aten
_REPEATED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


@cache
def _untagged(op: Any) -> Callable[..., Any]:
    def attention(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    return attention


def _apply_mask_apart(dropout: torch.fx.Node) -> None:
    """Compute the result from the mask, so that only a byte for each element is saved."""
    parts = {user.args[1]: user for user in dropout.users}
    x, chance, training = dropout.args
    if len(parts) != 2 or len(dropout.users) != 2 or training is False or not isinstance(chance, float) or chance == 1:
        return
    result, mask = parts[0], parts[1]
    dropout.append(mask)
    with dropout.graph.inserting_before(result):
        kept = dropout.graph.call_function(aten.mul.Tensor, (x, mask))
    kept.meta = dict(result.meta)
    result.target, result.args = aten.mul.Tensor, (kept, 1 / (1 - chance))


def partition(joint: torch.fx.GraphModule, inputs: Any, **options: Any) -> tuple[torch.fx.GraphModule, ...]:
    resolve_conjugates(joint.graph)  # before a lazy one can be saved
    hidden = {}
    for node in list(joint.graph.nodes):
        is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if not is_seeded or node.meta.get("recompute") not in _REPEATED:
            continue
        if not is_random(node.target):
            hidden[_untagged(node.target)], node.target = node.target, _untagged(node.target)
            continue
        if node.target is aten.native_dropout.default:
            _apply_mask_apart(node)
        for drawn in (node, *(user for user in node.users if user.target is operator.getitem)):
            drawn.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    halves = min_cut_partition(joint, inputs, **options)
    for half in halves if hidden else ():
        for node in half.graph.nodes:
            node.target = hidden.get(node.target, node.target)
        half.recompile()
    return halves
