import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

from dotfuse.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "dense_layer.hlo"
DIFFERENCE = """e {
  x = bf16[2] parameter(0)
  y = bf16[2] parameter(1)
  sum = bf16[2] add(x, y)
  ROOT back = bf16[2] subtract(sum, x)
}"""


def dotfuse(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    Path("difference.hlo").write_text(DIFFERENCE)
    Path("broken.hlo").write_text(DIFFERENCE.replace("x, y", "x y"))
    x, y = np.array([[256, 2], [1, 3]], ml_dtypes.bfloat16)
    np.save("x.npy", x)
    np.save("y.npy", y)
    np.save("wide.npy", np.ones(2))
    np.savez("both.npz", x, y)


def test_run_on_seeded_inputs():
    output = dotfuse("run", EXAMPLE, "--check")
    assert "result 0: f32[128,64]" in output
    assert "check passed" in output
    assert output == dotfuse("run", EXAMPLE, "--check") != dotfuse("run", EXAMPLE, "--check", "--seed", 1)


@pytest.mark.parametrize("inputs", ["--input x.npy y.npy", "--input x.npy --input y.npy", "--input both.npz"])
def test_run_on_files(inputs):
    dotfuse("run", *inputs.split(), "difference.hlo", "--output", "out.npz", "--no-excess-precision")
    with np.load("out.npz") as saved:
        assert saved["arr_0"].view(ml_dtypes.bfloat16).tolist() == [0, 3]


def test_a_difference_exits_with_1():
    # With excess precision, 256 + 1 is not rounded to 256 as the interpreter rounds it.
    output = dotfuse("run", "difference.hlo", "--input", "both.npz", "--check", status=1)
    assert "1 of 2 elements of result 0 differ. The first, at [0], is 1.0 where the interpreter gives 0.0" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run broken.hlo", "line 4, column 23: expected ',' or ')', found 'y'\n  broken.hlo:4"),
        ("explain absent.hlo", "does not exist"),
        ("run x.npy", "not UTF-8"),
        ("run difference.hlo --input x.npy", "takes 2 arrays (bf16[2], bf16[2]), but --input gave 1"),
        ("run difference.hlo --input x.npy wide.npy", "argument 1 of e must be bf16[2], got f64[2]"),
        ("run difference.hlo --input broken.hlo", "broken.hlo is not a .npy or .npz file"),
        ("run difference.hlo --output absent/out.npz", "No such file"),
    ],
)
def test_errors_are_messages(arguments, message):
    assert message in dotfuse(*arguments.split(), status=2)


def test_explain():
    assert "% of the" in dotfuse("explain", EXAMPLE, "--profile", "--html", "page.html")
    assert "Roofline" in Path("page.html").read_text("utf-8")
    for option, start in (("--hlo", "HloModule"), ("--llvm", "; kernel 1"), ("--asm", "# kernel 1")):
        assert dotfuse("explain", EXAMPLE, option).startswith(start)


def test_bench_gets_its_arguments_as_typed():
    assert "passed:1" in dotfuse("bench", "--matmul", "--dt=f32", "3x4:4x5")


def test_info_and_clearing_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DOTFUSE_CACHE_DIR", str(tmp_path / "cache"))
    subprocess.run([sys.executable, "-m", "dotfuse", "run", "difference.hlo"], check=True, capture_output=True)
    assert f"{tmp_path / 'cache'} (" in dotfuse("info")
    assert "(0 kernels" not in dotfuse("info")
    assert "removed" in dotfuse("clear-cache")
    assert "(0 kernels" in dotfuse("info")
