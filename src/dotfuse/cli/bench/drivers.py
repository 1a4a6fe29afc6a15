"""For each driver: the data of a case, the call to the primitive, and the call to the reference."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dotfuse.cli.bench import reference
from dotfuse.cli.bench.arguments import Case
from dotfuse.cli.bench.data import Data
from dotfuse.cli.bench.reference import Bounds
from dotfuse.cli.bench.tensors import INTEGER_RANGES, Sample
from dotfuse.errors import ArgumentError, ShapeError
from dotfuse.ir.types import Shape
from dotfuse.primitives.binary import binary
from dotfuse.primitives.matmul import matmul
from dotfuse.primitives.reorder import reorder


class Trial(NamedTuple):
    run: Callable[[], Any]
    expected: Callable[[], Bounds]
    dst: Sample
    operations: int
    input_bytes: int


def result_shape(case: Case) -> Shape:
    first, *others = case.problem.shapes
    if not others:
        return first
    second, *stated = others
    tail: Shape = ()
    if case.driver == "matmul":
        if len(first) < 2 or first[-1] != second[-2]:
            raise ShapeError(f"the shapes {first} and {second} cannot be multiplied")
        first, second, tail = first[:-2], second[:-2], (first[-2], second[-1])
    if any(1 not in pair and pair[0] != pair[1] for pair in zip(first, second, strict=True)):
        raise ShapeError(f"the sizes {first} and {second} do not broadcast")
    shape = tuple(right if left == 1 else left for left, right in zip(first, second, strict=True)) + tail
    if stated and stated[0] != shape:
        raise ShapeError(f"the result has shape {shape}, not {stated[0]}")
    return shape


def _matmul(case: Case) -> Trial:
    shapes = (*case.problem.shapes[:2], result_shape(case))
    tags = map(case.option, ("stag", "wtag", "dtag"))
    src, weights, dst = map(Sample, shapes, case.option("dt"), tags, case.option("strides"))
    data = Data(case, dst, ("src", "wei", "dst"))
    depth = src.shape[-1]
    # Whole bytes expose a sum that saturates on the way, wherever the result has room for them.
    bare = not any(map(case.option, ("attr-scales", "attr-zero-points", "attr-post-ops")))
    in_bytes = {src.dtype, weights.dtype} <= {"s8", "u8"} and dst.dtype in ("s32", "f32") and depth < 2**15
    largest = 255 if bare and in_bytes else 1 if depth > 256 else 4 if src.dtype in INTEGER_RANGES else 2
    a, b = data.filled(src, "src", largest), data.filled(weights, "wei", largest)
    options = data.keywords("src", "a_") | data.keywords("wei", "b_") | data.keywords("dst", "out_")
    bias = None
    if case.option("bia-dt"):
        options["bias"], bias = data.masked(case.option("bia-dt"), case.option("bia_mask"))
    if dst.dtype in INTEGER_RANGES and not (dst.dtype == "s32" and in_bytes):
        options.setdefault("out_scale", 1.0)  # saturate, where an integer product would wrap
    out = dst.operand()
    run = partial(matmul, src.operand(), weights.operand(), out=out, post_ops=data.post_ops, **options)
    operations = 2 * math.prod(dst.shape) * depth
    return Trial(run, lambda: data.finished(reference.matmul(a, b, bias)), dst, operations, _bytes(src, weights))


def _binary(case: Case) -> Trial:
    shapes = (*case.problem.shapes, result_shape(case))
    first_tag, second_tag = case.option("stag")
    tags = [first_tag if tag == "any" else tag for tag in (first_tag, second_tag, case.option("dtag"))]
    first, second, dst = map(Sample, shapes, (*case.option("sdt"), case.option("ddt")), tags, case.option("strides"))
    if case.option("attr-zero-points"):
        raise ArgumentError("a binary op has no zero points")
    data, algorithm = Data(case, dst, ("src", "src1")), case.option("alg")
    a, b = data.filled(first, "src", 8), data.filled(second, "src1", 8, nonzero=algorithm == "div")
    if case.option("inplace"):
        data.share(first)
    options = data.keywords("src", "a_") | data.keywords("src1", "b_")
    condition = None
    if algorithm == "select":
        options["condition"], condition = data.masked("s8", -1, largest=1)
    if dst.dtype in INTEGER_RANGES or len({first.dtype, second.dtype, dst.dtype}) > 1:
        options.setdefault("a_scale", 1.0)  # compute in floats, where NumPy's rules would wrap or round first
    out = dst.operand()
    run = partial(binary, algorithm, first.operand(), second.operand(), out=out, post_ops=data.post_ops, **options)
    expected = partial(reference.binary, algorithm, a, b, condition)
    return Trial(run, lambda: data.finished(expected()), dst, math.prod(dst.shape), _bytes(first, second))


def _reorder(case: Case) -> Trial:
    dtypes, tags = map(case.option, ("sdt", "ddt")), map(case.option, ("stag", "dtag"))
    src, dst = map(Sample, case.problem.shapes * 2, dtypes, tags, case.option("strides"))
    steps = case.option("attr-post-ops")
    if len(steps) > 1 or any(step.kind != "sum" or step.numbers[1] or step.dtype for step in steps):
        raise ArgumentError("the only post-op of a reorder is one sum with a scale")
    data = Data(case, dst, ("src", "dst"))
    # Some values lie past the range of a narrow integer, to check that they saturate.
    source = data.filled(src, "src", 10 if dst.dtype in ("s4", "u4") else 200 if dst.dtype != "u8" else 300)
    options = data.keywords("src", "") | data.keywords("dst", "out_")
    run = partial(reorder, src.operand(), out=dst.operand(), accumulate=steps[0].numbers[0] if steps else 0, **options)

    def expected() -> Bounds:
        x = reference.reorder(source)
        for step in steps:
            x = reference.post_op(x, step, [data.old.centred()])
        return data.old.stored(x)

    return Trial(run, expected, dst, math.prod(dst.shape), _bytes(src))


def _bytes(*tensors: Sample) -> int:
    return sum(tensor.bytes.size for tensor in tensors)


def prepare(case: Case) -> Trial:
    with np.errstate(all="ignore"):
        return {"matmul": _matmul, "binary": _binary, "reorder": _reorder}[case.driver](case)
