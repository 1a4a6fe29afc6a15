"""Calls that tracing would rewrite unfaithfully before any rule or decomposition of ours could see them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode, redispatch_function

from dotfuse.frontends.torch.capture.decompositions import require_within
from dotfuse.frontends.torch.capture.resizing import RESIZERS
from dotfuse.runtime.torch_internals import is_functorch_wrapper, nn_kernels

aten = torch.ops.aten

_KERNELS = {
    kernel: resizer
    for name, resizer in RESIZERS.items()
    for kernel in (getattr(nn_kernels, name), getattr(aten, name).vec)
}


class _Resizing(TorchFunctionMode):
    """Lets `interpolate` read its own arguments, and takes over the kernel that it picks."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict | None = None) -> Any:
        if func is F.interpolate:
            with self:
                return redispatch_function(func, types, args, kwargs or {})
        # The other overloads take their scales one by one.
        is_vec = len(args) > 2 and not kwargs and isinstance(args[-1], list | tuple | None)
        resizer = _KERNELS.get(func) if is_vec else None
        return resizer(*args) if resizer else func(*args, **kwargs or {})


def _with_our_resizing(function: Callable[..., Any]) -> Callable[..., Any]:
    def resize(*args: Any, **kwargs: Any) -> Any:
        with _Resizing():
            return function(*args, **kwargs)

    return resize


def _one_hot(input: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    if input.dtype != torch.int64:
        aten._assert_async.msg(input.new_zeros(()), f"one_hot takes a tensor of int64, not of {input.dtype}")
    # Under vmap no assertion can run, and eager checks nothing either.
    if num_classes != -1 and not is_functorch_wrapper(input):
        require_within(input, 0, num_classes - 1, "one_hot: a class is negative, or not below num_classes")
    return F.one_hot(input, num_classes)


_RESIZING = F.interpolate, F.upsample, F.upsample_nearest, F.upsample_bilinear, *_KERNELS
_SUBSTITUTES = {function: _with_our_resizing(function) for function in _RESIZING} | {F.one_hot: _one_hot}


def substitute_calls(module: torch.fx.GraphModule) -> None:
    """Change Dynamo's graph, and those nested in it."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            calls = [node for node in part.graph.nodes if node.op == "call_function" and node.target in _SUBSTITUTES]
            for node in calls:
                node.target = _SUBSTITUTES[node.target]
            if calls:
                part.recompile()


def resolve_conjugates(graph: torch.fx.Graph) -> None:
    """Change an ATen graph. No kernel reads a lazy conjugate, but most are only copied, and that is one plain op."""
    for lazy in graph.find_nodes(op="call_function", target=aten._conj.default):
        for user in list(lazy.users):
            if user.target is aten.clone.default and not user.kwargs:
                user.target, user.args = aten._conj_physical.default, lazy.args
        if not lazy.users:
            graph.erase_node(lazy)
