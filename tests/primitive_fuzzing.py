"""Inputs and checks that the fuzzers of tags and of benchdnn's arguments share with their seeded tests.

`pick(n)` gives a number below n.
"""

import contextlib
import math
import pickle

import numpy as np

from dotfuse import DotfuseError, MemoryDesc
from dotfuse.cli.bench.arguments import parse
from dotfuse.cli.bench.drivers import prepare, result_shape
from dotfuse.cli.bench.runner import run_case
from dotfuse.cli.bench.tensors import Sample
from dotfuse.cli.bench.tokens import tokenise
from dotfuse.primitives.formats.tags import parse_tag

TAGS = "a ab ba acb abcd acbd aBcd16b BA16a64b2a aCB2b3c2b nhwc nChw8c gOIhw2i4o2i OIhw16i16o hwigo x any"
COMMANDS = [
    '--matmul --dt=f32,u8:s8:s8 --stag=ba --wtag=BA4a8b2a --bia-dt=f32 --bia_mask=3 3x8:8x5_n"a:b*2"',
    "--matmul --dt=s8:s4:f16 --attr-scales=src:common:0.5+wei:per_ocic:f16:4x1 --attr-zero-points=wei:3:s8 2x8:8x4:2x4",
    "--matmul --strides=13x1::9x1 --attr-post-ops=sum:0.5:1+add:f32:per_oc:ab+select:f32.2.ab:1+clip:0:6 2x4:4x4",
    "--binary --alg=ADD,SELECT --sdt=bf16:s8 --ddt=bf16 --stag=axb:any --inplace=true --attr-post-ops=prelu:2 2x3x4:2",
    "--reorder --sdt=u4 --ddt=f8_e5m2 --dtag=aBx4b --attr-zero-points=src:common:-1+dst:common:2 \\\n # c\n 2x5x3",
    "--mode=P --perf-template=%-Gflops%,%prb% -v1 --reorder --match=.* --strides=4x1:1x3 --reset 3x4",
]
_PIECES = [*"abcdxABCnhw0123456789:+,.=_\\#%\"' \n-", "16", "99999999999", "--", "é", "\0", "per_tensor", "s32", "f64"]


def mutated(text, pick):
    for _ in range(pick(4)):
        start = pick(len(text) + 1)
        donor = COMMANDS[pick(len(COMMANDS))].split()
        piece = ("", _PIECES[pick(len(_PIECES))], f" {donor[pick(len(donor))]} ")[pick(3)]
        text = text[:start] + piece + text[start + pick(3) :]
    return text


def some_tag(pick):
    return mutated(TAGS.split()[pick(len(TAGS.split()))], pick)


def some_command(pick):
    return mutated(COMMANDS[pick(len(COMMANDS))], pick)


def check_tag(tag, pick):
    """A tag is refused, or it gives each element the place that the benchmark's own arithmetic does. True if valid."""
    try:
        parsed = parse_tag(tag)
        desc = MemoryDesc([(1, 2, 3, 1, 5, 0)[pick(6)] for _ in parsed.order], "s32", tag)
    except DotfuseError:
        return False
    assert parse_tag(str(parsed)) == parsed
    assert desc.matches(tag) and desc.matches(desc.tag) and pickle.loads(pickle.dumps(desc)) == desc
    if desc.dims and desc.nbytes < 1 << 16:
        tensor = Sample(desc.dims, "s32", str(parsed))
        values = tensor.write(np.arange(math.prod(desc.dims)).reshape(desc.dims))
        padded = tensor.operand().stored.reshape(desc.padded_dims)
        assert np.array_equal(padded[tuple(map(slice, desc.dims))], values)
    return True


def check_command(text, *, run):
    """Arguments are refused, or their first case prints arguments that mean the same, and does not fail if it runs."""
    try:
        requests = parse(tokenise(text, "fuzz")).requests
    except DotfuseError:
        return False
    case = next((case for request in requests for case in request.cases()), None)
    if case is None:
        return False
    (again,) = parse((word, None) for word in case.command().split()).requests
    assert next(again.cases()).command() == case.command()
    with contextlib.suppress(DotfuseError):
        sizes = [math.prod(shape) for shape in (*case.problem.shapes, result_shape(case))]
        tame = max(sizes) < 5000 and not any(len(word) > 3 for word in _numbers(case.command()))
        if tame and run and case.option("mode") == "C":
            assert run_case(case).status != "FAILED", case.command()
        elif tame:
            with np.errstate(all="ignore"):
                prepare(case).expected()
    return True


def _numbers(text):
    return "".join(letter if letter.isdigit() else " " for letter in text).split()
