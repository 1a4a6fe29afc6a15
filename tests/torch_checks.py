"""Compare the torch.compile back end with eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

# Relative to the largest magnitude: a few roundings of each type.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def compiled(function, **settings):
    return torch.compile(function, **{"backend": "dotfuse", "fullgraph": True, **settings})


def significant_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def assert_matches(found, expected):
    """The same values, types and strides."""
    for number, (ours, theirs) in enumerate(zip(tree_leaves(found), tree_leaves(expected), strict=True)):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        scale = theirs.detach().double().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
        atol = TOLERANCES.get(theirs.dtype, 0) * scale
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=atol, equal_nan=True, msg=lambda text, number=number: f"result {number}: {text}"
        )
        assert not theirs.numel() or significant_strides(ours) == significant_strides(theirs), f"result {number}"


def check(function, *arguments, **settings):
    assert_matches(compiled(function, **settings)(*arguments), function(*arguments))


def check_gradients(function, *arguments):
    def run(function):
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in arguments]
        results = tree_leaves(function(*leaves))
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(y.shape, generator=generator, dtype=y.dtype) for y in results]
        gradients = torch.autograd.grad(results, [x for x in leaves if x.requires_grad], seeds)
        return [y.contiguous() for y in (*results, *gradients)]

    assert_matches(run(compiled(function)), run(function))
