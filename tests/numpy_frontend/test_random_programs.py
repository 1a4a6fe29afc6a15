"""Random programs, shapes, strides and types, on every target that this CPU has."""

import pytest
from random_programs import check_program

from dotfuse.targets.host import available_targets

TARGETS = available_targets()


@pytest.mark.parametrize("seed", range(120))
def test_agrees_with_numpy(seed, monkeypatch):
    monkeypatch.setenv("DOTFUSE_MAX_ISA", TARGETS[seed % len(TARGETS)].name)
    check_program(seed, large=seed >= 100)
