import numpy as np
import pytest
from runtime_samples import COUNT_UP, ones, scaling

import dotfuse
from dotfuse.ir.types import F32, F64
from dotfuse.program.steps import leaves
from dotfuse.runtime.limits import measure_limits
from dotfuse.runtime.loading import loader
from dotfuse.runtime.native.peaks import sums_in_flight
from dotfuse.targets.families import AVX2, NEON_BF16
from dotfuse.targets.host import host_target


@pytest.mark.parametrize(
    ("level", "operations"), [("0", []), ("1", ["exec"] * 2), ("2", ["create:cache_hit", "exec", "exec"])]
)
def test_verbose_lines(level, operations, monkeypatch, capsys):
    scaling()
    monkeypatch.setenv("DOTFUSE_VERBOSE", level)
    routine = scaling()
    for _ in range(2):
        assert routine.call(ones(4), np.float32(2))[0].sum() == 8
    lines = [line.split(",") for line in capsys.readouterr().out.splitlines()]
    assert [fields[3] for fields in lines] == operations
    assert all(len(fields) == 13 and fields[0] == "dotfuse_verbose" and float(fields[-1]) >= 0 for fields in lines)


def test_a_bad_level_is_refused(monkeypatch):
    monkeypatch.setenv("DOTFUSE_VERBOSE", "loud")
    with pytest.raises(dotfuse.DotfuseError, match="DOTFUSE_VERBOSE"):
        scaling()


def test_a_profile_has_a_time_for_each_kernel_in_loops_and_chains():
    layers = dotfuse.jit(lambda x, w: np.tanh(x @ w) @ w).compile(ones(4096, 64), ones(64, 64))
    for executable, arguments in [
        (dotfuse.compile(COUNT_UP), [np.int64(-9)]),
        (layers, [ones(4096, 64), ones(64, 64)]),
    ]:
        routine = executable.compiled.routine
        seconds = routine.profile(*arguments)
        assert len(seconds) == len(list(leaves(routine.program.steps)))
        assert min(seconds) >= 0 and sum(seconds) > 0


def test_limits_cover_each_type_and_level():
    limits = measure_limits()
    assert set(limits.flops) == {F32, F64, *(dtype for mac in host_target().macs for dtype in (mac.lhs, mac.rhs))}
    assert list(limits.bandwidths) == ["L2", "L3", "DRAM"]
    assert all(0 < speed < np.inf for speed in (*limits.flops.values(), *limits.bandwidths.values()))


@pytest.mark.parametrize(
    ("target", "mac", "instruction"),
    [(AVX2, None, "vfmadd"), (AVX2, AVX2.macs[0], "vpmaddwd"), (NEON_BF16, NEON_BF16.macs[0], "bfdot")],
)
def test_a_peak_kernel_does_the_work_that_is_counted(target, mac, instruction):
    spec = loader.NativeSpec("peaks", "write_arithmetic", (mac.total if mac else F32, mac))
    assert loader.assembly(spec, target).count(instruction) == sums_in_flight(target)
