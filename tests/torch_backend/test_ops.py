"""Each family of rules against eager. One graph has many results, since Dynamo is slow to start one."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch_checks import assert_matches, check, check_gradients, compiled

NARROW = [torch.bfloat16, torch.float16]


def test_arithmetic_and_promotion():
    def function(x, n, half):
        return (
            [torch.add(x, n, alpha=2), 2 - x, n / 2, n * 0.5, half * x[0, 0], half + x, 2**x, x**3, n**2],
            [n // 3, n % -3, n.fmod(3), x // 0.3, x % 0.7, torch.div(n, -2, rounding_mode="trunc")],
            [n > 0.5, half == 0.1, (n & 5) | (n << 1), n >> 1, torch.logical_xor(x > 0, n), n.to(torch.uint8) + 200],
        )

    check(function, torch.randn(3, 5), torch.randint(-9, 9, (5,)), torch.tensor([0.1, 1, 2, 3, 4]).bfloat16())


def test_special_values():
    def function(x):
        return (
            [x.relu(), x.sign(), x.signbit(), x.isinf(), x.nan_to_num(1, 2, 3), x.clamp(-1, 1), x.round(), x.trunc()],
            [x.fmax(x.flip(0)), x.max(0), x.argmin(), x.sort(stable=True), x.sort(descending=True)[0], x.topk(3)[0]],
        )

    check(function, torch.tensor([0.5, -math.inf, -0.0, math.nan, 2.5, math.inf, -1.7]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_activations_and_norms(dtype):
    def function(x, w, b):
        return (
            [F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.elu(x), F.hardswish(x), F.softplus(x)],
            [x.softmax(1), x.log_softmax(-1), F.layer_norm(x, [6], w, b), F.rms_norm(x, [6], w), F.normalize(x)],
            [F.group_norm(x, 2, w, b), F.batch_norm(x, b, w.abs(), w, b)],
        )

    check(function, *(torch.randn(shape).to(dtype) for shape in ((2, 6, 6), 6, 6)))


def test_reductions():
    def function(x):
        return (
            [x.sum(), x.mean((0, 2), keepdim=True), x.amax(1), x.prod(0), x.var(1), x.std(), x.logsumexp(2)],
            [(x > 0).sum(1), (x > 1).any(0), (x > -1).all(), x.cumsum(1), x.argmax(1), x[:0].sum(0), x[0, 0, 0].sum(0)],
        )

    check(function, torch.randn(3, 4, 5))


def test_movement_and_factories():
    def function(x):
        filled = torch.zeros(3, 8)
        filled[:, 1::2] = x[:, :, 0]
        filled[1] = torch.arange(1, 3, 0.25)
        return (
            [x.permute(2, 0, 1).reshape(5, -1), torch.cat(x.split(3, 2)[::-1], 2), torch.stack(x.unbind(1)), filled],
            [x.repeat(2, 1, 2), x.roll(1, 1), x.tril(1), F.pad(x, (1, -2, 0, 1), value=3), x.unfold(2, 3, 2) + 1],
            [F.pad(x, (2, 1), "reflect"), x + torch.tensor([1, 2, 3, 4, 5]), x.view(torch.int32) + 1, torch.eye(3)],
        )

    check(function, torch.randn(3, 4, 5))


def test_indexing():
    def function(x, i):
        places = i[:2, None, None].expand(2, 3, 5)
        return (
            [x[i - 3], x[:, i], x[i, :, i], x[:, i[:, None], i], F.embedding(i, x[0]), x.index_select(2, i)],
            [
                x.gather(1, places),
                x.scatter(1, places, 7.0),
                x.scatter_add(1, places, x),
                x.index_add(2, i, x[..., :4]),
            ],
            [x.index_put((i,), x[0], accumulate=True), x.index_copy(0, i[:2], x[1:]), x.masked_fill(x > 0, -1)],
            [x.scatter_reduce(1, places, x, "amax", include_self=False), F.cross_entropy(x[0], i)],
        )

    check(function, torch.randn(3, 4, 5), torch.tensor([2, 0, 1, 2]))


@pytest.mark.parametrize("dtype", [torch.float32, *NARROW])
def test_products(dtype):
    def function(x, w):
        return F.linear(x, w, w[:, 0]), x @ x.permute(0, 1, 3, 2), w @ w[0], torch.addmm(w, w, w.T @ w, beta=2, alpha=3)

    check(function, torch.randn(2, 3, 4, 7).to(dtype), torch.randn(5, 7).to(dtype))


def attend(q, k, v, mask):
    attention = F.scaled_dot_product_attention
    return (
        attention(q, k, v, is_causal=True, enable_gqa=True),
        attention(q[:, :2], k, v, mask, scale=0.3),
        attention(q, k, v, mask, enable_gqa=True),
    )


def attention_arguments(dtype):
    mask = torch.rand(2, 1, 5, 7) > 0.4
    mask[0, 0, 2] = False
    return *(torch.randn(2, heads, length, 8).to(dtype) for heads, length in ((4, 5), (2, 7), (2, 7))), mask


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_keeps_its_operands_narrow(dtype, compiles):
    check(attend, *attention_arguments(dtype))
    [(graph, _)] = compiles
    operands = {x.dtype.itemsize for node in graph.nodes if node.op == "dot" for x in node.operands}
    assert operands == {dtype.itemsize}


def test_attention_gradients():
    check_gradients(attend, *attention_arguments(torch.float32))


def test_convolutions_and_their_gradients():
    def function(x, w, b):
        return (
            F.conv2d(x, w, b, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
            F.conv1d(x[:, :2, 0], w[:, :, 0], stride=3),
            F.conv_transpose2d(x, w[:4], b[:4], stride=2, padding=1, output_padding=1, groups=2),
        )

    check_gradients(function, torch.randn(2, 4, 8, 7), torch.randn(6, 2, 3, 2), torch.randn(6))


def test_pooling_and_its_gradients():
    def function(x):
        return (
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (3, 2), 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_avg_pool2d(x, 1),
            F.interpolate(x, scale_factor=2),
        )

    check_gradients(function, torch.randn(2, 3, 8, 7))


def test_random_ops_have_their_distributions_and_follow_the_seed():
    def function(x):
        return (
            torch.rand_like(x),
            torch.rand_like(x),
            torch.randn_like(x),
            F.dropout(x, 0.25),
            torch.randint(3, 7, x.shape),
        )

    draw, x = compiled(function), torch.ones(40_000)
    torch.manual_seed(1)
    first, second = draw(x), draw(x)
    torch.manual_seed(1)
    assert_matches(draw(x), first)
    assert not any(map(torch.equal, first, second))
    uniform, other, normal, dropped, whole = first
    # A Kolmogorov-Smirnov distance of 0.01 has a chance below 1 in 1,000 at this size.
    for sample in (uniform, torch.special.ndtr(normal)):
        assert (sample.sort()[0] - torch.linspace(0, 1, len(x))).abs().max() < 0.01
    assert torch.corrcoef(torch.stack([uniform, other, normal, dropped])).triu(1).abs().max() < 0.02
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
    assert (whole.bincount() / len(x)).tolist() == pytest.approx([0] * 3 + [0.25] * 4, abs=0.01)
