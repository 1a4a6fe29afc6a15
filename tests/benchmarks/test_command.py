import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("rich")
pytest.importorskip("matplotlib")


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True).stdout


def test_the_name_of_each_case_in_a_sweep_gives_that_case(tmp_path):
    (shapes := tmp_path / "shapes").write_text('# a comment\n3x10x30:1x30x16_n"layer"\n')
    names = benchmarks("sweep", "--list", shapes).split()
    assert len(set(names)) == 201 and names[-1] == "product/matmul/f32/3x10x30,1x30x16/warm"
    assert benchmarks("case", "--list", *names).split() == names


def test_a_run_records_every_engine_and_draws_a_chart(tmp_path):
    name = "fused/dense_relu/f32/9x20t,20x33wp,33w/paused"
    assert name in benchmarks("case", name, "--peers=numpy", "--seconds=0", "--output", tmp_path)
    (case,) = json.loads((tmp_path / "case.json").read_text())["cases"]
    assert (case["flops"], case["fastest_peer"], list(case["speedup"])) == (2 * 9 * 20 * 33, "numpy", ["jit"])
    assert (tmp_path / "case.png").read_bytes().startswith(b"\x89PNG")
