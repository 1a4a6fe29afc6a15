"""Searches, scans and masks."""

import math

import pytest
import torch
from torch_checks import check, check_gradients, compiled

from dotfuse import DotfuseError

AWKWARD = torch.tensor([-math.inf, -math.inf, 1, -0.0, 1, 0, math.inf, 2, math.nan, 2, math.nan])


@pytest.mark.parametrize("size", [0, 1, 2, 7, 8, 11])
def test_searches(size):
    def function(table, x):
        rows, order = torch.stack([table, -table]).sort(stable=True)
        return (
            [torch.searchsorted(rows, x.repeat(2, 1), side=side) for side in ("left", "right")],
            [torch.searchsorted(table, x, sorter=order[0]), torch.searchsorted(rows[0], 1, out_int32=True)],
            [torch.bucketize(x, table, right=True), torch.bucketize(x[2:6].long(), rows[0] + 0.5)],
        )

    check(function, AWKWARD[:size], AWKWARD)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_medians_and_running_extremes(dtype):
    def function(x):
        medians = x.median(), x.nanmedian(), x.median(1), x.nanmedian(0, True), x[0, 0].median(0), x[:0].median()
        return medians, x.cummax(1), x.cummin(-2), x[0, 0].cummax(0), x[:0].cummin(1)

    x = torch.randint(-3, 4, (5, 11)).to(dtype)
    if dtype.is_floating_point:
        x[1], x[:, -1] = AWKWARD, math.nan
    check(function, x)


def test_membership():
    def function(x, table):
        return torch.isin(x, table), torch.isin(x, table[-9:], invert=True), torch.isin(2, table), torch.isin(x, 1)

    check(function, AWKWARD, torch.cat([torch.randn(50), AWKWARD[3:]]))


def test_running_log_sums():
    check(lambda x: [x.logcumsumexp(0), (x * 1e4).logcumsumexp(-1)], torch.stack([AWKWARD, torch.randn(11)]))
    check_gradients(lambda x: [x.logcumsumexp(1), x.cummax(1)[0], x.median(0)[0]], torch.randn(4, 9))


def test_histograms():
    def function(x, odd):
        return (
            x.histc(7),
            x.histc(5, -1, 1),
            odd.histc(4, 0, 2),
            (x * 0).histc(3),
            (x * 0 + 1e30).histc(3),
            x[:0].histc(2),
        )

    check(function, torch.randn(200), AWKWARD)
    with pytest.raises(DotfuseError, match="not finite"):
        compiled(lambda x: x.histc(3))(AWKWARD)


def test_masked_scatter():
    def function(x, mask, source):
        masks = mask, mask[:, :, :1], mask[:, :, :1].expand_as(x), mask[0], mask[:, :1], mask[0, 0, 0]
        return [x.masked_scatter(each, source) for each in masks]

    check_gradients(function, torch.randn(2, 3, 4), torch.rand(2, 3, 4) > 0.5, torch.randn(5, 6))


def test_writes_through_masks():
    def function(x, mask, rows):
        a, b, c, d = x.clone(), x.clone(), x.clone(), x.clone()
        d[mask[::2, 1:]] = rows[:2]
        a[:, mask] = rows[:2, None, 0]
        b[:, mask.any(1)] = rows[0]
        c[0, mask[:, 0]] = rows[:2]
        return (
            a,
            b,
            c,
            d,
            x.index_put((mask[:2, 0],), rows[0], accumulate=True),
            mask.nonzero_static(size=5, fill_value=9),
        )

    mask = torch.tensor([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0]]).bool()
    check(function, torch.randn(2, 3, 4), mask, torch.randn(3, 4))


def test_too_few_values_for_a_mask_raise():
    x, mask = torch.zeros(3), torch.ones(3, dtype=torch.bool)
    with pytest.raises(DotfuseError, match="more than the source has"):
        compiled(lambda x, mask: x.masked_scatter(mask, x[:2]))(x, mask)
    with pytest.raises(DotfuseError, match="shape mismatch"):
        compiled(lambda x, mask: x.index_put((mask,), x[:2]))(x, mask)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_reductions_by_index(dtype):
    def function(x, index, source):
        kinds = [(name, own) for name in ("mean", "prod", "amin") for own in (False, True)]
        means = x.scatter_reduce(1, index.expand(2, -1), source, "mean")
        return means, [x.index_reduce(1, index, source, name, include_self=own) for name, own in kinds]

    x, source = (torch.randint(-9, 9, (3, size)).to(dtype) for size in (4, 5))
    check(function, x, torch.tensor([3, 0, 3, 3, 1]), source)
