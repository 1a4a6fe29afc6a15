"""A store writes its own row's bytes and no others."""

import platform
import re

import pytest
import row_sweep

from dotfuse.codegen.llvm.builder import Module
from dotfuse.ir.types import U8, U16, U32, U64
from dotfuse.runtime.loading.emitter import assembly_of
from dotfuse.targets.families import AVX512
from dotfuse.targets.host import available_targets

TARGETS = [target.name for target in available_targets()]
NARROWING = [(wide, narrow) for wide in (U16, U32, U64) for narrow in (U8, U16, U32) if narrow.itemsize < wide.itemsize]


@pytest.mark.parametrize("target", TARGETS)
def test_every_path_pair_of_types_and_width(target, monkeypatch):
    monkeypatch.setenv("DOTFUSE_MAX_ISA", target)
    for case in row_sweep.share(TARGETS.index(target)):
        row_sweep.check(case)


@pytest.mark.parametrize(("wide", "narrow"), NARROWING, ids=str)
def test_a_narrowed_row_of_every_built_in_width(wide, narrow):
    for width in row_sweep.WIDTHS:
        row_sweep.check(row_sweep.Case("one_row", wide, narrow, width, built_in=True))


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="x86 mnemonics")
@pytest.mark.parametrize(("wide", "narrow"), NARROWING, ids=str)
def test_avx512_stores_one_truncated_lane_in_its_own_width(wide, narrow):
    """It reads the assembly, so that a CPU without AVX-512 checks this too."""
    module = Module(AVX512)
    b = module.function("store", ["ptr", "ptr"])
    source, target = b.parameters
    lanes = AVX512.lanes(wide)
    b.store(target.to(narrow), b.load(source.to(wide), lanes).cast(narrow), b.first_lanes(1, lanes))
    [store] = re.findall(r"^\t(\w+)\t.*\(%rsi\)$", assembly_of(module.text(), AVX512), re.MULTILINE)
    assert store in {U8: "movb vpextrb", U16: "movw vpextrw", U32: "movl vmovd vmovss vextractps"}[narrow].split()
