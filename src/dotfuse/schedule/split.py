"""Long sums are cut into parts, for threads, lanes and accuracy.

The cuts depend on the shape alone, so a result does not change with the number of threads.
"""

import math
from dataclasses import replace

import numpy as np

from dotfuse.ir.build import combiner
from dotfuse.ir.layout import dense_strides
from dotfuse.ir.sizes import smallest, varies
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.nest import FREE, SUMMED, Access, Axis, Nest, Product, Reduce, outermost_first
from dotfuse.nests.terms import Term, constant_term, formula_of

_NEAR_SHARE, _NEAR_MOST = 4, 32  # a divisor may fall short by a quarter, or go over by a half, up to this
_MANY_PARTS = 16  # so many share out well even if they are odd


def can_split(nest: Nest, parts: int, *, interleaved: bool = False) -> bool:
    size = nest.sizes[nest.axes(SUMMED)[-1 if interleaved else 0]]
    return not varies(size) or size > (parts if interleaved else 1)


def split_sum(nest: Nest, parts: int, *, interleaved: bool = False) -> tuple[list[Nest], Nest]:
    """Nests that reduce the outermost summed axis in parts, and the nest that finishes from their results.

    A part is a run of that axis, or with `interleaved` every `parts`th index of the innermost one.
    """
    assert nest.reduction
    kept, summed = [axis for axis, role in enumerate(nest.roles) if role != SUMMED], nest.axes(SUMMED)
    axis = summed[-1 if interleaved else 0]
    if varies(nest.sizes[axis]):  # the rest is never empty, so one plan serves every length
        parts = parts if interleaved else smallest([nest.sizes[axis] - 1], parts)
        length = (nest.sizes[axis] - 1) // parts
    else:
        parts = parts if interleaved else min(_near_divisor(nest.sizes[axis], parts), nest.sizes[axis])
        length = nest.sizes[axis] // parts
    rest = nest.sizes[axis] - parts * length
    order = outermost_first(kept, nest.output if nest.tiling else nest.largest(nest.reduction.inputs))
    sizes, dims = [parts + bool(rest), *(nest.sizes[a] for a in kept)], [1 + kept.index(a) for a in order]
    # Interleaved parts share a vector with the innermost axis, so their results lie as their terms do.
    slot, *units = dense_strides(sizes, [*dims[:-1], 0, *dims[-1:]] if interleaved else [0, *dims])
    dtypes = (
        [nest.reduction.dtype]
        if isinstance(nest.reduction, Product)
        else [nest.terms[t].dtype for t in nest.reduction.inputs]
    )
    buffers = [Buffer(math.prod(sizes) * dtype.itemsize) for dtype in dtypes]

    def reducing(count: int, size: int, first_slot: int, start: int, steps: tuple[int, int]) -> Nest:
        inner = [Axis(size, SUMMED, a, steps[1]) if a == axis else nest.axis(a) for a in summed]
        part = nest.with_axes([Axis(count, FREE, axis, steps[0]), *map(nest.axis, kept), *inner], [(axis, start)])
        outputs = []
        for i, (buffer, dtype) in enumerate(zip(buffers, dtypes, strict=True)):
            part, total = part.adding(Term("total", dtype, (), i))
            outputs.append((Access(buffer, dtype, first_slot * slot, (slot, *units, *[0] * len(summed))), total))
        info = replace(nest.info, ops=_ops(nest, before=True), reason="a long sum is cut into parts")
        return replace(part, info=info).storing(outputs)

    reductions = [reducing(parts, length, 0, 0, (1, parts) if interleaved else (length, 1))]
    if rest:
        reductions.append(reducing(1, rest, parts, parts * length, (0, 1)))

    merge = nest.with_axes([*(nest.axis(a)._replace(role=FREE) for a in kept), Axis(parts + bool(rest), SUMMED, 0, 0)])
    inputs = []
    for buffer, dtype in zip(buffers, dtypes, strict=True):
        merge, load = merge.adding(Term("load", dtype), Access(buffer, dtype, 0, (*units, slot)))
        inputs.append(load)
    if isinstance(nest.reduction, Product):
        merge, zero = merge.adding(constant_term(np.zeros((), dtypes[0])))
        reduction = Reduce(tuple(inputs), (zero,), formula_of(combiner("add", dtypes[0])))
    else:
        reduction = nest.reduction._replace(inputs=tuple(inputs))
    info = replace(nest.info, kind="loop", ops=("reduce", *_ops(nest, before=False)))
    return reductions, replace(merge, reduction=reduction, tiling=None, info=info).pruned()


def _ops(nest: Nest, *, before: bool) -> tuple[str, ...]:
    """The ops up to the reduction, or those after it."""
    ops = nest.info.ops
    end = next((i + 1 for i, op in enumerate(ops) if op in ("dot", "convolution", "reduce", "reduce-window")), len(ops))
    return ops[:end] if before else ops[end:]


def _near_divisor(size: int, wanted: int) -> int:
    """A divisor of `size` near `wanted` leaves no remainder. Even ones suit more thread counts."""
    nearby = range(max(wanted - min(wanted // _NEAR_SHARE, _NEAR_MOST), 2), wanted + min(wanted // 2, _NEAR_MOST) + 1)
    divisors = [n for n in nearby if size % n == 0 and (n % 2 == 0 or n > _MANY_PARTS)]
    return min(divisors, key=lambda n: abs(n - wanted), default=wanted)
