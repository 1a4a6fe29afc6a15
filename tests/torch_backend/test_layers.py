"""Layers that eager runs as one fused op, and their gradients."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_checks import assert_matches, check, check_gradients, compiled

from dotfuse import DotfuseError


def randomised(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.4)
    return module.eval().requires_grad_(False)


def padding_of(*lengths):
    return torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None]


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({}, torch.float32), ({"norm_first": True, "activation": "gelu"}, torch.float64), ({}, torch.bfloat16)],
)
def test_encoder_layer(options, dtype):
    layer = randomised(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, dtype=dtype, **options))

    def function(x, padding, mask):
        masked = layer(x, src_key_padding_mask=padding), layer(x, mask), layer(x, mask, padding)
        return layer(x), *masked, layer(x, mask * 0.5)

    check(function, torch.randn(3, 5, 8, dtype=dtype), padding_of(5, 2, 0), torch.ones(5, 5).triu(1).bool())


def test_a_padding_mask_of_the_wrong_shape_raises(left_in_eager):
    layer = randomised(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    with pytest.raises(RuntimeError, match="mask shape should be"):
        compiled(layer)(torch.randn(3, 5, 8), src_key_padding_mask=padding_of(5))
    left_in_eager.clear()


def test_encoder_at_changing_sizes():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = randomised(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False))
    fast = compiled(encoder, dynamic=True, options={"freezing": True})
    for lengths in ((5, 3, 1), (2, 9, 4, 4)):
        x, padding = torch.randn(len(lengths), max(lengths), 8), padding_of(*lengths)
        assert_matches(fast(x, src_key_padding_mask=padding), encoder(x, src_key_padding_mask=padding))


def test_multi_head_attention():
    module = randomised(nn.MultiheadAttention(8, 2, batch_first=True))
    weights = module.in_proj_weight, module.in_proj_bias, module.out_proj.weight, module.out_proj.bias

    def function(x, y, padding):
        fused = torch.ops.aten._native_multi_head_attention
        return (
            module(x, x, x, padding),
            module(x, x, x, need_weights=False),
            fused(x, y, y, 8, 2, *weights),
            fused(x, x, x, 8, 2, *weights, padding, True, False, 1),
            fused(x, y, x, 8, 2, *weights, None, False)[0],
        )

    check(function, torch.randn(2, 5, 8), torch.randn(2, 5, 8), padding_of(5, 2))


INDICES, OFFSETS = torch.tensor([3, 1, 1, 0, 4, 1, 2, 3]), torch.tensor([0, 3, 3, 5, 6, 8])


def bags(table, scales, indices, offsets):
    options = {}, {"padding_idx": 1}, {"include_last_offset": True}
    results = [
        F.embedding_bag(indices, table, offsets, mode=mode, **each)
        for mode in ("sum", "mean", "max")
        for each in options
    ]
    weighted = F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=scales, padding_idx=3)
    return *results, weighted, F.embedding_bag(indices.view(2, -1).int(), table)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_embedding_bags_and_their_gradients(dtype):
    check_gradients(bags, torch.randn(5, 3, dtype=dtype), torch.randn(8, dtype=dtype), INDICES, OFFSETS)


def test_long_embedding_bags():
    offsets = torch.tensor([0, 0, 8, 9, 26, 26, 50, 64])
    check_gradients(bags, torch.randn(5, 3), torch.randn(64), torch.randint(5, (64,)), offsets)


def test_embedding_bags_of_special_values():
    table = torch.tensor([[math.nan, 1], [2, math.nan], [-math.inf, 0], [-math.inf, 3], [1, math.inf]])
    check(bags, table, torch.randn(8), INDICES, OFFSETS[:-1], dynamic=True)
    check(lambda table, none: F.embedding_bag(none, table, none.new_zeros(2), mode="max"), table, INDICES[:0])


def test_bad_bags_raise():
    fast = compiled(lambda indices, offsets: F.embedding_bag(indices, torch.ones(5, 2), offsets))
    for offsets in ([1, 2, 3], [0, 3, 2], [0, 2, 9]):
        with pytest.raises(DotfuseError, match="offsets must rise"):
            fast(INDICES, torch.tensor(offsets))
    with pytest.raises(DotfuseError, match="out of range"):
        fast(INDICES + 1, OFFSETS[:3])


def test_embedding_with_a_largest_norm_changes_its_table():
    ours = torch.randn(6, 3)
    theirs = ours.clone()
    found = compiled(lambda table: F.embedding(INDICES, table, max_norm=1.2, norm_type=3))(ours)
    assert_matches([found, ours], [F.embedding(INDICES, theirs, max_norm=1.2, norm_type=3), theirs])


def pool_adaptively(x):
    pools = F.adaptive_avg_pool2d, F.adaptive_max_pool2d
    planes = [pool(x, size) for pool in pools for size in ((3, 4), (9, 2), (7, 13))]
    return *planes, F.adaptive_avg_pool3d(x, (2, 5, 3)), F.adaptive_max_pool3d(x, (2, 5, 3))


def test_adaptive_pooling():
    x = torch.randn(2, 3, 7, 10).round()
    check_gradients(pool_adaptively, x)
    x[0, 0, 1:3, 2:4], x[0, 1], x[1, 0, 3, 3] = math.nan, -math.inf, math.inf
    check(lambda x: (pool_adaptively(x), F.adaptive_max_pool2d(x, (3, 4), True), F.adaptive_avg_pool2d(x[:0], 3)), x)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiased_resizing(mode):
    options = {"size": (4, 30)}, {"scale_factor": (0.37, 1.02)}, {"size": (1, 7), "align_corners": True}
    check_gradients(
        lambda x: [F.interpolate(x, mode=mode, antialias=True, **each) for each in options], torch.randn(2, 2, 13, 17)
    )


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_sampling_on_a_grid(rank, padding):
    def function(x, grid):
        return [F.grid_sample(x, grid, mode, padding, mode == "nearest") for mode in ("bilinear", "nearest")]

    check_gradients(function, torch.randn(2, 3, *(4, 1, 5)[:rank]), torch.randn(2, *(3, 4, 2)[:rank], rank) * 1.5)


def test_sampling_a_volume_at_no_place():
    grid = F.pad(torch.tensor([math.nan, math.inf, -math.inf, 1, -1]).view(1, 1, 1, 5, 1), (0, 2))
    paddings = "zeros", "border", "reflection"
    check(lambda x: [F.grid_sample(x, grid, "bilinear", each, False) for each in paddings], torch.randn(1, 2, 2, 3, 4))


def test_products_and_distances():
    def function(a, b, w):
        orders = 0.5, 1, 2, 3, math.inf
        return (
            [torch.cdist(a, b, order) for order in orders],
            [F.pdist(b, order) for order in orders],
            [F.bilinear(a, a.flip(0), w), torch.addbmm(b[0], a, w, beta=2, alpha=3), F.rrelu(a)],
        )

    check_gradients(function, torch.randn(2, 3, 4), torch.randn(5, 4), torch.randn(2, 4, 4))


def test_gradients_of_padding_and_diagonals():
    def function(x):
        return F.pad(x, (2, -1, 1, 3), "replicate"), x.diagonal(1, 2, 0) * 2, x.diagonal_scatter(x[:, 0, :2], -1, 1, 2)

    check_gradients(function, torch.randn(2, 3, 4))


def test_norms_and_resizing_at_changing_sizes():
    def function(x, w):
        y = F.group_norm(x, 2, w, w)
        return F.interpolate(y, scale_factor=2, mode="bilinear"), F.interpolate(y, (5, 9), mode="bicubic")

    for training in (False, True):
        fast = compiled(function, dynamic=True)
        for shape in ((2, 4, 6, 7), (3, 4, 9, 5)):
            x, w = torch.randn(shape, requires_grad=training), torch.randn(4)
            found, expected = fast(x, w), function(x, w)
            assert_matches(found, expected)
            if training:
                seeds = [torch.randn_like(y) for y in expected]
                assert_matches(torch.autograd.grad(found, x, seeds), torch.autograd.grad(expected, x, seeds))


def bags_of_rows(x):
    indices = (x.flatten().abs() * 3).long() % 2
    return F.embedding_bag(indices, x[0, :, 0, :3], torch.arange(x.shape[2]) * x.shape[3])


@pytest.mark.parametrize(
    "function",
    [
        bags_of_rows,
        lambda x: (x.masked_scatter(x > 0, x * 2), x.median(2), torch.searchsorted(x.sort()[0], x)),
        lambda x: [F.interpolate(x, scale_factor=(2, 4), mode=mode) for mode in ("nearest", "nearest-exact")],
        lambda x: F.interpolate(x, scale_factor=1.05, mode="bilinear", antialias=True),
        lambda x: (F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), F.adaptive_max_pool2d(x, 16)),
    ],
)
def test_plans_serve_other_image_sizes(function, compiles):
    fast = compiled(function, dynamic=True)
    for sizes in ((21, 23), (22, 25), (25, 26), (19, 21), (24, 28), (28, 20)):
        x = torch.randn(1, 2, *sizes)
        assert_matches(fast(x), function(x))
    assert len(compiles) <= 3
