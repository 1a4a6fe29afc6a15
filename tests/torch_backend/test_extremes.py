"""Rules that are spelled as formulas, at extremes and at exact points."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch_checks import check, check_gradients, compiled

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e38, -1e38, 1e-40, 1000, -1000, 465, 1, -2.5]


def check_each(function, *arguments, rtol=0.0, **settings):
    """Each element against its own size, and not that of the largest."""
    found = compiled(function, **settings)(*arguments)
    torch.testing.assert_close(found, function(*arguments), rtol=rtol, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_powers_and_logarithms_are_exact_at_whole_exponents(dtype):
    twos, tens = torch.arange(-140, 128, dtype=dtype), torch.arange(11, dtype=dtype)
    powers = [torch.tensor([base ** int(n) for n in whole], dtype=dtype) for base, whole in ((2.0, twos), (10.0, tens))]
    found = compiled(lambda x, y, n: [x.log2(), y.log10(), n.exp2()])(*powers, twos)
    torch.testing.assert_close(found, [twos, tens, powers[0]], rtol=0, atol=0)


def test_running_sums_and_products_do_not_drift_or_overflow():
    terms, factors = torch.full((10**6,), 1e-6), torch.tensor([3e38, 3e38, 1e-25, -1e-25, 1e-25])
    check_each(lambda x, y: (x.cumsum(0), y.cumprod(0)), terms, factors, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-6), (torch.bfloat16, 1e-2)])
def test_deviations_of_huge_and_tiny_numbers(dtype, rtol):
    x = (torch.tensor([[1e19], [1e37], [1e-25], [1]]) * (torch.randn(64) + 1)).to(dtype)

    def function(x):
        return [x.std(1), x.var(1), *torch.std_mean(x, 1, correction=0), *torch.var_mean(x, 1, keepdim=True)]

    expected = [y.to(dtype) for y in function(x.double())]
    torch.testing.assert_close(compiled(function)(x), expected, rtol=rtol, atol=0)


def test_gradient_of_a_huge_deviation():
    check_gradients(lambda x: x.std(1), torch.randn(3, 64) * 1e19)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equal_numbers_have_no_variance(dtype):
    x = torch.tensor([[0.1], [1e4 / 3], [torch.finfo(dtype).max]], dtype=dtype).repeat(1, 1000)
    assert compiled(lambda x: x.var(1))(x).tolist() == [0, 0, 0]


def test_norm_of_one_element_is_its_size():
    check_each(lambda x: [x.norm(order, dim=1) for order in (2, 3, -1, 0)], torch.tensor(SPECIAL)[:, None])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64])
def test_conversions_to_narrow_floats(dtype):
    def function(x):
        small = x.to(torch.float8_e4m3fn)
        results = [small, x.to(torch.float8_e5m2), x.bfloat16(), torch.empty_like(small).copy_(x), small * small]
        return [y.float() for y in results]

    # Eager rounds to f32 first, which makes ties of these.
    numbers = [*SPECIAL, 1.0625 + 2**-40, 1.125 + 2**-40, 1 + 2**-8 + 2**-40]
    check_each(
        function, torch.tensor(numbers if dtype.is_floating_point else [3, -500, 2**40 + 2**32 + 1], dtype=dtype)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_floats_wrap_into_small_integers(dtype):
    x = torch.tensor([-1000, -300, -3.5, -1, -0.5, 200.9, 256, 300, 40000], dtype=dtype)
    found = compiled(lambda x: [x.byte(), x.char(), x.short(), x.sum(dtype=torch.uint8)])(x)
    whole = x.long()
    expected = [whole.byte(), whole.char(), whole.short(), whole.sum().byte()]
    torch.testing.assert_close(found, expected)


def test_remainders_round_their_divisor():
    check_each(lambda x: (x % 0.1, x.fmod(0.1), x // 0.1), torch.randn(40).bfloat16())


def test_pooling_picks_the_last_nan():
    x = torch.tensor([[[math.nan, 1, math.nan, 2, 2, 0, -math.inf, -math.inf, -math.inf]]])
    check_each(lambda x: F.max_pool1d(x, 3, return_indices=True), x)


def test_negative_indices_and_those_of_rank_0():
    def function(x, many, one):
        return [
            [x.take(many), x.take(one), x[0, 0].take(one), x.put(many, x[0, :3])],
            [x.index_fill(1, many, 7), x.index_fill(0, one, x[0, 0]), x[0, 0].index_fill(0, one, 7)],
        ]

    arguments = torch.randn(3, 4), torch.tensor([-4, 2, -1]), torch.tensor(-1)
    check(function, *arguments)
    check_gradients(lambda x, many, one: (x.take(many), x.take(one), x.index_fill(1, many, 7)), *arguments)


def resize_by_nearest(x):
    options = [{"scale_factor": scale} for scale in (1.05, 2.1, 1.7, 0.7)] + [{"size": 2 * x.shape[-1] + 5}]
    return [F.interpolate(x, mode=mode, **option) for mode in ("nearest", "nearest-exact") for option in options]


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((1, 2, 9), torch.float32, torch.contiguous_format),
        ((2, 1, 9, 9), torch.float32, torch.contiguous_format),
        ((1, 2, 9, 130), torch.float64, torch.contiguous_format),
        ((1, 5, 9, 130), torch.float32, torch.channels_last),
        ((1, 3, 9, 7), torch.uint8, torch.channels_last),
        ((1, 4, 3, 9, 5), torch.bfloat16, torch.channels_last_3d),
    ],
)
def test_nearest_pixels_are_eagers(shape, dtype, layout):
    check_each(resize_by_nearest, (torch.rand(shape) * 255).to(dtype).contiguous(memory_format=layout))


def test_resizing_at_changing_sizes():
    def function(x):
        return F.interpolate(x, scale_factor=2.1), F.interpolate(x, scale_factor=1.05, mode="bilinear")

    fast = compiled(function, dynamic=True)
    for width in (9, 12, 31, 8):
        x = torch.randn(2, 3, 5, width)
        torch.testing.assert_close(fast(x), function(x), rtol=0, atol=1e-5)


def resize_by_blending(x):
    mode = ("linear", "bilinear", "trilinear")[x.ndim - 3]
    options = {"scale_factor": 1.05}, {"scale_factor": 2.1}, {"size": 4}, {"size": 8, "align_corners": True}
    return [F.interpolate(x, mode=mode, **option) for option in options]


@pytest.mark.parametrize("shape", [(2, 3, 9), (1, 2, 9, 21), (1, 2, 3, 4, 5)])
def test_blended_pixels_and_their_gradients(shape):
    check_gradients(resize_by_blending, torch.randn(shape))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_scale_that_keeps_the_size(mode, dtype):
    check(lambda x: F.interpolate(x, scale_factor=1.05, mode=mode), (torch.rand(1, 3, 9, 9) * 255).to(dtype))


def test_blending_keeps_an_infinite_pixel():
    x = torch.randn(1, 1, 6, 6)
    x[..., 3, 3] = -math.inf
    check(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), x)


def test_substituted_calls_under_transforms():
    def resize(x):
        return F.interpolate(x, scale_factor=2.1).sin()

    x = torch.randn(2, 1, 2, 4, 4)
    check(torch.vmap(resize), x)
    check(torch.vmap(lambda k: F.one_hot(k, 3)), torch.tensor([[2, 0], [1, 1]]))
    check_gradients(lambda x: torch.utils.checkpoint.checkpoint(resize, x, use_reentrant=False), x[0])


def test_bicubic_resizing_to_a_size_is_compiled_at_symbolic_sizes():
    x = torch.randn(2, 3, 4, 4, requires_grad=True)
    check(lambda x, size: F.interpolate(x, size, mode="bicubic", align_corners=True), x, (3, 3), dynamic=True)
