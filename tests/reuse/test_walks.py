"""Templates give the interpreter's values on both sides of each boundary between plans."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import varying_graphs

from dotfuse import compiler
from dotfuse.targets.host import available_targets

TARGETS = [target.name for target in available_targets()]


@pytest.mark.parametrize("target", TARGETS)
def test_walks_over_sizes_stay_right_and_inside_their_arrays(target):
    seeds = [str(100 * TARGETS.index(target) + seed) for seed in range(60 // len(TARGETS))]
    command, folder = [sys.executable, "varying_graphs.py", "20", *seeds], Path(varying_graphs.__file__).parent
    environment = os.environ | {"DOTFUSE_MAX_ISA": target}
    child = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, f"{child.stdout.splitlines()[-1:]}\n{child.stderr}"
    walked, calls, plans = zip(*(map(int, line.split()) for line in child.stdout.splitlines()), strict=True)
    assert len(walked) == len(seeds)
    assert sum(plans) < sum(calls) / 3  # sizes of 0 and 1, and the largest, need plans of their own


@pytest.mark.parametrize("seed", range(5212, 5220))
def test_walks_hold_for_wide_masked_vectors(seed, monkeypatch):
    wide = replace(available_targets()[-1], vector_bytes=64, registers=32, has_masks=True, macs=())
    machine = compiler.this_machine()._replace(target=wide)
    monkeypatch.setattr(compiler, "this_machine", lambda: machine)
    varying_graphs.walk(seed, 14)
