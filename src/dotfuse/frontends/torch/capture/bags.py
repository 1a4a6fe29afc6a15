"""`embedding_bag` and its gradients, as reads of rows and sums into bags."""

import math
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)
_RUN = 8


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _steps(count: int) -> Tensor:
    return torch.arange(count, device="cpu")


def _bag_numbers(count: int, offsets: Tensor, bags: int) -> Tensor:
    """The bag of each of `count` items. The last bag takes all that are left."""
    starts = offsets[1:bags].long().clamp(0, count)
    marks = starts.new_zeros(count + 1).index_add(0, starts, torch.ones_like(starts))
    return marks[:-1].cumsum(0)


def _sums(table: Tensor, indices: Tensor, starts: Tensor, ends: Tensor, scales: Tensor | None, padding: int) -> Tensor:
    """Bags are cut into runs of one length, which are summed as they are read. Only those sums are scattered."""
    count, bags = indices.shape[0], starts.shape[0]
    zeros = _wide(table.new_zeros(bags, table.shape[1]))
    if count == 0:
        return zeros
    run = _RUN if 2 * count >= _RUN * bags else 1
    runs = (ends - starts + (run - 1)).clamp(min=0) // run
    firsts, most = runs.cumsum(0) - runs, count // run + bags if run > 1 else count
    owners = _bag_numbers(most, firsts, bags)
    places = (starts[owners] + (_steps(most) - firsts[owners]) * run)[:, None] + _steps(run)
    is_real = places < ends[owners][:, None]
    places = places.masked_fill(~is_real, 0)
    chosen = indices[places]
    rows = _wide(aten.embedding(table, chosen))
    rows = rows if scales is None else rows * scales[places][..., None]
    return zeros.index_add(0, owners, torch.where((is_real & (chosen != padding))[..., None], rows, 0).sum(1))


def _first_largest(rows: Tensor, owners: Tensor, bags: int) -> Tensor:
    """For each bag and column, the row that a search by `>` ends on: a NaN wins only if it comes first."""
    count, steps = rows.shape[0], _steps(rows.shape[0])
    firsts = steps.new_full([bags + 1], count).scatter_reduce(0, owners, steps, "amin")
    keys = torch.where(rows.isnan(), torch.where(firsts[owners] == steps, math.inf, -math.inf)[:, None], rows)
    shape, places = (bags + 1, rows.shape[1]), owners[:, None].expand(rows.shape)
    largest = keys.new_full(shape, -math.inf).scatter_reduce(0, places, keys, "amax")
    candidates = torch.where(keys == largest[owners], steps[:, None], count)
    return steps.new_full(shape, count).scatter_reduce(0, places, candidates, "amin")[:bags]


def embedding_bag(
    is_forward_only: bool,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    scales: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """The bags, the bag of each index, the size of each bag, and the rows that hold the maxima."""
    if indices.ndim != 1 or offsets.ndim != 1 or (bags := offsets.shape[0] - has_last_offset) < 1:
        return NotImplemented
    count, dtype = indices.shape[0], torch.promote_types(indices.dtype, offsets.dtype)
    is_ordered = (offsets[0] == 0) & (offsets[:-1] <= offsets[1:]).all() & (offsets[-1] <= count)
    aten._assert_async.msg(is_ordered, "embedding_bag: the offsets must rise from 0, and stay within the input")
    is_strided = table.stride(1) != 1 or (scales is not None and scales.stride(0) != 1)
    is_quick = table.dtype != torch.float64 and padding < 0 and not is_strided
    starts, numbers = offsets[:bags].long().clamp(0, count), _bag_numbers(count, offsets, bags)
    ends = torch.cat([starts[1:], starts.new_full([1], count)])
    chosen = sizes = ends - starts
    if padding >= 0:
        chosen = sizes = sizes.new_zeros(bags).index_add(0, numbers, (indices != padding).long())
    if mode == _MAX:
        rows = _wide(table.index_select(0, indices))
        owners = numbers if padding < 0 else numbers.masked_fill(indices == padding, bags)  # a spare bag takes padding
        places = _first_largest(rows, owners, bags)
        chosen = torch.cat([indices, indices.new_zeros(1)])[places]
        result = torch.cat([rows, rows.new_zeros(1, rows.shape[1])]).gather(0, places)
    else:
        if has_last_offset and is_quick:  # only eager's quick kernel stops at the last offset
            ends = offsets[1:].long().clamp(0, count)
        result = _sums(table, indices, starts, ends, scales, padding)
        result = result / sizes.clamp(min=1)[:, None] if mode == _MEAN else result
    # The other results have the shapes that fake tensors give them.
    if mode == _SUM and is_quick and table.dtype != torch.bfloat16:
        numbers = numbers[:0]
    if is_forward_only and has_last_offset:
        sizes = torch.cat([sizes, sizes.new_zeros(1)])
    return result.to(table.dtype), *(x.to(dtype, copy=True) for x in (numbers, sizes, chosen))


def table_gradient(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    numbers: Tensor,
    sizes: Tensor,
    chosen: Tensor,
    length: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    scales: Tensor | None,
    padding: int = -1,
) -> Any:
    if sparse or by_frequency or grad.shape[0] == 0:
        return NotImplemented
    wide, sizes = _wide(grad), sizes[: grad.shape[0], None]
    zeros = wide.new_zeros(length, grad.shape[1])
    if mode == _MAX:
        return zeros.scatter_add(0, chosen.long(), wide.masked_fill(sizes == 0, 0)).to(grad.dtype)
    owners = _bag_numbers(indices.shape[0], offsets, grad.shape[0])
    shares = (wide / sizes.clamp(min=1) if mode == _MEAN else wide)[owners]
    shares = shares if scales is None else shares * scales[:, None]
    return aten.embedding_dense_backward(shares, indices, length, padding, False).to(grad.dtype)


def scale_gradient(
    grad: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, numbers: Tensor, mode: int, padding: int = -1
) -> Any:
    if grad.shape[0] == 0:
        return NotImplemented
    owners = _bag_numbers(indices.shape[0], offsets, grad.shape[0])
    products = _wide(grad)[owners] * table.index_select(0, indices)
    return products.sum(1).masked_fill(indices == padding, 0).to(grad.dtype)
