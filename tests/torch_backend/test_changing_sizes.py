"""One plan serves a model at all of its sizes."""

import ctypes
import math
import mmap

import pytest
import torch
import torch.nn.functional as F
from torch_checks import assert_matches, compiled

from dotfuse.ir.sizes import varies
from dotfuse.reuse.templates import Match


def before_a_guard_page(shape, dtype):
    """A random tensor whose next byte cannot be read."""
    size = math.prod(shape) * dtype.itemsize
    room = size + -size % mmap.PAGESIZE
    memory = mmap.mmap(-1, room + mmap.PAGESIZE)
    tensor = torch.frombuffer(memory, dtype=dtype, count=math.prod(shape), offset=room - size)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(tensor.data_ptr() + size), mmap.PAGESIZE, 0) == 0
    return tensor.view(shape).detach().normal_()


def decode(x, keys, values, mask):
    keys, values = torch.cat([keys, x[:, :2]], -2), torch.cat([values, x[:, 2:]], 2)
    shared = [y[:, :, None].expand(3, 2, 2, y.shape[2], 8).reshape(3, 4, -1, 8) for y in (keys, values)]
    return F.scaled_dot_product_attention(x, *shared, mask), keys, values


def run_at(lengths, function, dtype=torch.float32, transposed=False):
    run = compiled(function)
    for length in lengths:
        keys, values = (before_a_guard_page((3, 2, length, 8), dtype) for _ in range(2))
        keys = keys.mT.contiguous().mT if transposed else keys
        mask = torch.rand(3, 1, 1, length + 1) > 0.3
        mask[1] = False
        for tensor, dim in ((keys, 2), (values, 2), (mask, 3)):
            torch._dynamo.mark_dynamic(tensor, dim)
        arguments = torch.randn(3, 4, 1, 8).to(dtype), keys, values, mask
        assert_matches(run(*arguments), function(*arguments))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_plan_serves_a_growing_cache(dtype, compiles):
    run_at([5, 2, 62, 63, 64, 100, 5], decode, dtype)
    assert len(compiles) <= 1 + (dtype == torch.bfloat16)  # a dot instruction on pairs has code for an odd length


def test_a_cache_need_not_be_contiguous(compiles):
    run_at([5, 6, 33], decode, transposed=True)
    assert len(compiles) == 1


def test_a_reduction_over_the_cache(compiles):
    run_at([5, 6, 33], lambda x, keys, *rest: (decode(x, keys, *rest), keys.mean(2)))
    assert len(compiles) == 1


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = torch.nn.Embedding(50, 48), torch.nn.Parameter(torch.randn(800, 48))
        self.mix, self.norm = torch.nn.Linear(48, 144), torch.nn.LayerNorm(48)

    def forward(self, ids):
        x = self.norm(self.words(ids) + self.places[: ids.shape[1]])
        heads = self.mix(x).unflatten(-1, (3, 4, 12)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return F.gelu(mixed + x).mean(1)


SIZES = [(3, 7), (2, 2), (4, 4), (4, 12), (5, 48), (17, 3), (2, 130)]


@torch.no_grad()
def test_a_model_is_planned_again_only_far_from_its_sizes(compiles):
    run = compiled(model := Encoder().eval(), dynamic=True, options={"freezing": True})
    for shape in [*SIZES, (2, 700), (3, 650), (2, 9)]:
        ids = torch.randint(50, shape)
        assert_matches(run(ids), model(ids))
        assert len(compiles) == 1 or shape not in SIZES
    assert len(compiles) == 2


def test_training_is_planned_once(compiles):
    run = compiled(model := Encoder(), dynamic=True)
    for shape in [(3, 7), (4, 12), (5, 48), (17, 3), (2, 130)]:
        ids = torch.randint(50, shape)
        got, want = (torch.autograd.grad(f(ids).square().mean(), list(model.parameters())) for f in (run, model))
        assert_matches(got, want)
    assert len(compiles) == 2


@torch.no_grad()
def test_sizes_that_are_used_a_lot_get_a_plan_of_their_own(compiles, monkeypatch):
    monkeypatch.setattr(Match, "calls_to_repay", lambda match: 3)
    run = compiled(model := Encoder().eval(), dynamic=True)
    for number in range(6):
        ids = torch.randint(50, (3, 7))
        assert_matches(run(ids), model(ids))
        assert [varies(*graph.outputs[0].shape) for graph, _ in compiles] == [True, False][: 1 + (number > 2)]


def test_an_error_names_the_sizes_of_its_own_call():
    run = compiled(torch.take, dynamic=True)
    run(torch.ones(3, 4), torch.tensor([1, 2]))
    with pytest.raises(IndexError, match="with size 35"):
        run(torch.ones(5, 7), torch.tensor([1, 35]))


def run_on_images(function, sizes, gradient=False):
    run = compiled(function)
    for size in sizes:
        x = torch.randn(2, 4, *size, generator=torch.Generator().manual_seed(0), requires_grad=gradient)
        torch._dynamo.mark_dynamic(x, (2, 3))
        got, want = run(x), function(x)
        assert_matches(got, want)
        if gradient:
            assert_matches(*(torch.autograd.grad(y.sin().sum(), x) for y in (got, want)))


def test_antialiasing_skips_a_dim_in_the_calls_that_keep_its_size():
    run_on_images(lambda x: F.interpolate(x, scale_factor=1.1, mode="bilinear", antialias=True), [(16, 18), (9, 21)])


IMAGE_OPS = {
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "avg_pool": lambda x: F.avg_pool2d(x, 2),
    "avg_pool_without_padding": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "nearest_exact": lambda x: F.interpolate(x, scale_factor=(4, 1), mode="nearest-exact"),
    "bilinear_to_a_size": lambda x: F.interpolate(x, size=(7, 6), mode="bilinear"),
    "unfold": lambda x: x.unfold(3, 3, 2).sum(-1),
    "compare_with_a_size": lambda x: (x * 9).long() < x.shape[3],
    "scale_by_a_size": lambda x: x * x.shape[3] ** -0.5,
}


@pytest.mark.parametrize("name", IMAGE_OPS)
def test_one_plan_serves_images_of_many_sizes(name, compiles):
    run_on_images(IMAGE_OPS[name], [(16, 18), (9, 21), (12, 12), (35, 8)])
    assert len(compiles) == 1


def test_one_plan_serves_the_gradient_of_a_reflection(compiles):
    run_on_images(lambda x: F.pad(x, (1, 2, 2, 1), mode="reflect"), [(16, 18), (9, 21), (12, 12)], gradient=True)
    assert len(compiles) == 2


def test_chunks_are_planned_again_only_when_the_last_changes(compiles):
    run_on_images(lambda x: [y * 2 for y in x.chunk(2, 3)], [(5, 18), (5, 21), (5, 12), (5, 7)])
    assert len(compiles) == 2
