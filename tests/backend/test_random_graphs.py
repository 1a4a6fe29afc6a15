import contextlib
from dataclasses import replace

import pytest
from machines import check, cramped, cramped_machine, planned_for
from random_graphs import RandomGraph

from dotfuse import compiler
from dotfuse.targets.host import available_targets

TARGETS = [target.name for target in available_targets()]


@pytest.mark.parametrize("seed", [*range(160), 167, 210, 423, 471])
def test_random_graphs_agree_with_the_interpreter(seed, monkeypatch):
    monkeypatch.setenv("DOTFUSE_MAX_ISA", TARGETS[seed // 2 % len(TARGETS)])
    program = RandomGraph(seed)
    with cramped() if seed % 2 else contextlib.nullcontext():
        check(program.graph, program.arrays, specialise=seed % 3 > 0)


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_plans_for_wide_masked_vectors_hold_on_any_cpu(seed):
    wide = replace(available_targets()[-1], vector_bytes=64, registers=32, has_masks=True, macs=())
    program = RandomGraph(seed)
    with planned_for(cramped_machine(wide) if seed % 2 else compiler.this_machine()._replace(target=wide)):
        check(program.graph, program.arrays)
