"""Attention over a cache is padded inside the graph, so that one plan serves many lengths."""

import ctypes
import math
import mmap

import pytest
import torch
import torch.nn.functional as F
from torch_checks import assert_matches, compiled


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
def test_one_plan_serves_a_range_of_lengths(dtype, compiles):
    run_at([5, 2, 62, 63, 64, 100, 5], decode, dtype)
    assert len(compiles) == 2


def test_a_cache_that_is_not_contiguous_is_planned_for_each_length(compiles):
    run_at([5, 6], decode, transposed=True)
    assert len(compiles) == 2


def test_a_reduction_over_the_cache_is_not_padded(compiles):
    run_at([5, 6], lambda x, keys, *rest: (decode(x, keys, *rest), keys.sum(2)))
    assert len(compiles) == 2
