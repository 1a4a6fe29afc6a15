"""Training under `torch.utils.checkpoint` compiles whole."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_checks import assert_matches, check_gradients, compiled


def saved_by(function, *arguments):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        return function(*arguments), saved


def attend_twice(q, k, v):
    def attend(q):
        return F.scaled_dot_product_attention(q.sin(), k, v, is_causal=True).tanh()

    return checkpoint(attend, checkpoint(attend, q, use_reentrant=False), use_reentrant=False)


def test_attention_has_eagers_gradients():
    check_gradients(attend_twice, *torch.randn(3, 2, 2, 5, 8))


def test_attention_is_computed_again():
    arguments = [torch.randn(2, 2, 5, 8, requires_grad=True) for _ in "qkv"]
    _, saved = saved_by(compiled(attend_twice), *arguments)
    assert len(saved) == len(arguments) + 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("draw", "dtype"),
    [(lambda x: F.dropout(x, 0.5), torch.bool), (lambda x: x * torch.rand_like(x), torch.float32)],
)
def test_both_passes_see_the_same_random_numbers(draw, dtype, dynamic):
    run = compiled(lambda x: checkpoint(lambda x: draw(x.exp()).square(), x, use_reentrant=False), dynamic=dynamic)
    x = torch.randn(200, requires_grad=True)
    y, saved = saved_by(run, x)
    assert [tensor.dtype for tensor in saved if tensor is not x] == [dtype]
    assert_matches(torch.autograd.grad(y.sum(), x), 2 * y)
    assert not torch.equal(y, run(x))


def test_attention_with_dropout_is_linear_in_its_values():
    def attend(q, v):
        return F.scaled_dot_product_attention(q, q, v, dropout_p=0.3)

    q, v = (torch.randn(2, 2, 6, 8, requires_grad=True) for _ in "qv")
    y = compiled(lambda q, v: checkpoint(attend, q, v, use_reentrant=False))(q, v)
    y.sum().backward()
    assert_matches((v * v.grad).sum(2), y.sum(2))
