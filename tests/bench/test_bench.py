import re

import numpy as np
import pytest

from dotfuse import get_num_threads
from dotfuse.cli.bench.main import main
from dotfuse.primitives.calls import clear_caches
from dotfuse.primitives.graphs import formulas, product, storage


@pytest.fixture
def bench(capsys):
    def run(arguments, *more):
        status = main([*arguments.split(), *more])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run


def listed(output):
    return re.findall(r"__REPRO: (.*)", output)


@pytest.mark.parametrize(
    "arguments",
    [
        "--engine=cpu --matmul --wtag=acbd --dtag=abcd 1x1x2x3:3x1x3x3",
        "--matmul --dt=bf16,f8_e4m3,u8:s8:s8 --wtag=BA16a16b2a --bia-dt=f32 --attr-post-ops=sum+gelu_erf 5x35:35x19",
        "--matmul --dt=u8:s8:f32 --attr-scales=src:common:0.3+wei:per_ocic:f16:16x1+dst:common:2 "
        "--attr-zero-points=src:common:1+wei:per_oc:s8 2x5x32:1x32x19",
        "--matmul --dt=bf16:s4:bf16 --attr-fpmath=bf16:true --attr-scales=wei:per_oc --strides=40x1::23x1 5x32:32x18",
        "--binary --alg=DIV,SELECT --sdt=s8:f16 --ddt=s8 --stag=aBx8b:axb --inplace=true 2x11x5:1x11",
        "--binary --attr-post-ops=mul:s8:per_oc+select:f32.1+prelu:2+soft_relu:-1+pow:2:3 3x1x17:1x4x17",
        "--reorder --ddt=u4,f8_e5m2 --dtag=gOIw2i4o2i --attr-scales=src:per_dim_1 --attr-post-ops=sum 2x5x7x3",
        "--reorder 2x0x3",
        "--impl=jit --matmul --stag=ab --wtag=ab --dtag=ab --runtime_dims_masks=:3,3:,1 2x3:3x4",
        # What benchdnn prints for a case with --canonical=true.
        "--mode=C --mode-modifier= --max-ms-per-prb=3000 --fix-times-per-prb=0 --execution-mode=direct "
        "--canonical=true --engine=cpu --fast-ref=true --mem-check=true --allow-enum-tags-only=true "
        "--cpu-isa-hints=none --attr-same-pd-check=false --check-ref-impl=false --memory-kind=usm --stream-kind=def "
        "--cold-cache=none --buffer-prefix= --matmul --dt=f32:f32:f32 --stag=any --strides=:: --bia-dt=undef "
        "--runtime_dims_masks=0:0 --ctx-init=auto:auto:auto --ctx-exe=auto 2x3:3x4",
        "--mode-modifier=PM --mem-check=0 --cpu-isa-hints=prefer_ymm --summary=no-impl+impl-csv --reorder 4",
        "--global-impl='jit' --reorder --skip-impl=jit 4",
    ],
)
def test_cases_pass(bench, arguments):
    status, output = bench(arguments)
    assert status == 0, output
    assert re.search(r"^tests:([1-9]) passed:\1 skipped:0 mistrusted:0 .* failed:0 listed:0\ntotal: ", output, re.M)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ("--matmul 7x9:9x9", "transposed"),
        ("--binary --attr-post-ops=tanh 7x9:7x9", "inexact"),
        ("--reorder --dtag=aB8b 7x9", "padding"),
    ],
)
def test_the_checker_fails_a_kernel_made_wrong(bench, monkeypatch, arguments, fault):
    dot, scalar, tanh = product._dot, storage.scalar, formulas.FORMULAS["eltwise_tanh"]
    if fault == "transposed":
        monkeypatch.setattr(product, "_dot", lambda a, b, dtype: dot(a, product.transpose(b, (1, 0)), dtype))
    elif fault == "inexact":
        monkeypatch.setitem(formulas.FORMULAS, "eltwise_tanh", lambda x: tanh(x) * 1.0001)
    else:
        monkeypatch.setattr(storage, "scalar", lambda _, dtype: scalar(1, dtype))
    clear_caches()
    try:
        status, output = bench(arguments)
    finally:
        clear_caches()
    assert status == 1
    assert re.search(r"0:FAILED \(errors:\d+ total:63\)", output) and " failed:1 " in output
    assert ("[PADDING]" if fault == "padding" else "][DST][0:") in output


def test_the_checker_fails_a_result_that_is_never_written(bench, monkeypatch):
    monkeypatch.setattr("dotfuse.cli.bench.drivers.matmul", lambda *_, **__: np.zeros(0))
    assert "FAILED (errors:6 total:6)" in bench("--matmul 2x4:4x3")[1]


def test_options_persist_and_multiply(bench):
    _, output = bench("--mode=l --matmul --dt=f32,bf16 --attr-post-ops=,relu 2x2:2x2 --dt= 3x3:3x3 --reset 4x4:4x4")
    assert [line.removeprefix("--matmul ") for line in listed(output)] == [
        "2x2:2x2",
        "--attr-post-ops=relu 2x2:2x2",
        "--dt=bf16 2x2:2x2",
        "--dt=bf16 --attr-post-ops=relu 2x2:2x2",
        "3x3:3x3",
        "--attr-post-ops=relu 3x3:3x3",
        "4x4:4x4",
    ]
    assert "listed:7" in output


def test_match_and_start(bench):
    _, output = bench('--mode=L --start=1 --reorder --match=.*keep.* 1n"keep" 2n"drop" 3_n"keep:x*2"')
    assert re.findall(r"^(\d):LISTED.* (\S+)$", output, re.M) == [("1", '3_n"keep:x*2"')]


@pytest.mark.parametrize(("prefix", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_batch_files_nest_wrap_and_share_state(bench, tmp_path, prefix, newline):
    (tmp_path / "shapes").write_text("# shapes\n2x3\t# first\n--ddt=u8\n")
    text = "--sdt=f32, \\\n  # between\n  s8,\\\n u8\n--batch=shapes\n"
    (tmp_path / "test").write_bytes((prefix + text.replace("\n", newline)).encode())
    _, output = bench("--mode=L --reorder", f"--batch={tmp_path / 'test'}", "--sdt=", "4")
    assert listed(output) == [f"--reorder {case}" for case in ("2x3", "--sdt=s8 2x3", "--sdt=u8 2x3", "--ddt=u8 4")]


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n--batch=test", "includes itself"), ("\n--sdt=f33 2", "test:2"), ("--batch=missing", "'missing'")],
)
def test_a_bad_batch_file_is_named(bench, tmp_path, text, message):
    (tmp_path / "test").write_text(text)
    status, output = bench("--reorder", f"--batch={tmp_path / 'test'}")
    assert status == 1 and message in output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--matmul --colour=red 2x2:2x2", 2, "'--colour=red'"),
        ("--conv 2x2", 1, "'--conv'"),
        ("--matmul --dt=f33 2x2:2x2", 1, "'--dt=f33'"),
        ("--matmul --wtag=aB 2x2:2x2", 1, "'aB'"),
        ("--matmul --attr-post-ops=relu:x 2x2:2x2", 1, "relu:x"),
        ("--matmul --attr-scales=src:common:-1 2x2:2x2", 1, "negative"),
        ("--matmul 2x2:2y2", 1, "'2x2:2y2'"),
        ("--engine=gpu --matmul 2x2:2x2", 1, "'gpu'"),
        ("--matmul 2x3:4x2", 1, "INVALID_ARGUMENTS"),
        ("--matmul --stag=ab 2x2x2:2x2x2", 1, "invalid_arguments:1 failed:1"),
        ("--matmul --dt=bf16", 0, "no problem follows --dt=bf16"),
        ("--reorder --ddt=f4_e2m1 4", 0, "SKIPPED (Data type not supported: f4_e2m1)"),
        ("--reorder --oflag=zp_comp:1 4", 0, "SKIPPED (Case not supported: compensation flags)"),
        ("--matmul --encoding=csr+0.9:: 2x2:2x2", 0, "SKIPPED (Case not supported: sparse encodings)"),
        ("--reorder --ddt=u2 4", 0, "SKIPPED (Data type not supported: u2)"),
        ("--matmul --attr-post-ops=relu+mul:f32:3:grouped 2x2:2x2", 0, "SKIPPED (Case not supported: grouped post"),
        ("--matmul --attr-post-ops=mul:f33:3:grouped 2x2:2x2", 1, "'f33'"),
        ("--matmul --attr-post-ops=mul_inplace:f32 2x2:2x2", 0, "SKIPPED (Case not supported: in-place post"),
        ("--impl=brg_matmul --reorder --reset 4", 0, "SKIPPED (Skip-impl option hit)"),
        ("--global-skip-impl=jit --reorder --impl=jit 4", 0, "SKIPPED (Skip-impl option hit)"),
        ("--mem-check=false --reorder 1000000000x1000000000x100", 0, "SKIPPED (Not enough RAM)"),
        ("--mode-modifier=X --reorder 4", 1, "'--mode-modifier=X'"),
        ("--summary=no-impl+colour --reorder 4", 1, "'colour'"),
        ("--binary --inplace=true --ddt=s8 4:4", 0, "SKIPPED (Invalid case"),
        ("--reorder 1000000x1000000x100", 0, "SKIPPED (Not enough RAM)"),
        ("--mode=B --binary --attr-post-ops=sum 4:4", 0, "PASSED"),
        ("--mode=R --binary 4:4", 0, "EXECUTED"),
    ],
)
def test_statuses(bench, arguments, status, message):
    found, output = bench(arguments)
    assert found == status and message in output


@pytest.mark.parametrize(
    ("summary", "repeated"), [("no-impl", True), ("impl+no-failures", False), ("no-failures+failures", True)]
)
def test_the_summary_repeats_failures_unless_told_not_to(bench, summary, repeated):
    assert ("=== Failed cases" in bench(f"--summary={summary} --matmul 2x3:4x2")[1]) == repeated


def test_a_context_limits_the_threads(bench, monkeypatch, set_threads):
    seen = []
    monkeypatch.setattr("dotfuse.cli.bench.drivers.reorder", lambda *_, **__: seen.append(get_num_threads()))
    set_threads(3)
    bench("--mode=R --reorder --ctx-exe=2:auto:1,auto,99 4")
    assert seen == [2, 3, 3]


@pytest.mark.parametrize(
    ("case", "row"),
    [
        ("--matmul --dt=u8:s8:f32 --bia-dt=f32 2x3:3x5", "u8:s8:f32,f32,f32,,21,40,61,auto,"),
        ("--binary --alg=MUL --ddt=bf16 6:1", "f32:f32,bf16,,MUL,28,12,40,auto,"),
    ],
)
def test_template_fields(bench, case, row):
    template = "%sdt%,%ddt%,%bia_dt%,%alg%,%-ibytes%,%obytes%,%iobytes%,%ctx-exe%,%dir%"
    assert row in bench(f"--mode=S --perf-template={template} {case}")[1].splitlines()


def test_performance_rows(bench):
    _, output = bench('--mode=P --fix-times-per-prb=3 --matmul 10x20:20x5n"small"')
    row = re.search(r"^perf,cpu,.*", output, re.M)[0].split(",")
    assert row[3:6] == ["small", '--mode=P --matmul 10x20:20x5n"small"', "2e-06"]
    assert float(row[8]) == pytest.approx(2e-3 / float(row[7]), rel=1e-4)
    assert "total perf: min(ms):" in output
    assert "\n[2,ADD]\n" in bench("--mode=S --perf-template=[%Kops%,%alg%] --binary 2000:1")[1]
