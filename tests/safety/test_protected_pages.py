"""No kernel reads or writes outside its arrays. The work is done in a child, which a fault would kill."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import guard_pages
import pytest
from kernel_samples import KINDS, TYPES

from dotfuse.ir.types import NAMES
from dotfuse.targets.host import available_targets

TARGETS = [target.name for target in available_targets()]


def python(*arguments, **environment):
    folder = Path(guard_pages.__file__).parent
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("target", TARGETS)
def test_every_kind_of_kernel_stays_inside_its_arrays(target):
    # Each target meets every kind and every type, and with six targets each kind meets every type too.
    turn = TARGETS.index(target)
    cases = [
        f"{kind}:{NAMES[TYPES[(number + 2 * turn + half) % len(TYPES)]]}:{1000 * turn + 2 * number + half}"
        for number, kind in enumerate(KINDS)
        for half in (0, 1)
    ]
    child = python("guard_pages.py", *cases, DOTFUSE_MAX_ISA=target)
    assert child.returncode == 0, f"{child.stdout.split()[-1:]}\n{child.stderr}"
    assert child.stdout.split() == cases


@pytest.mark.parametrize(("at_end", "shift"), [(True, 4), (False, -4)])
def test_reading_one_element_too_far_is_caught(at_end, shift):
    script = f"""
import resource, numpy as np
from guard_pages import Graph, Guarded, compiled, ops
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
x, guarded = ops.parameter(dtype=np.dtype("f4"), shape=(21,)), Guarded(np.ones(21, "f4"), {at_end})
routine = compiled(Graph([x], [ops.elementwise("negate", x)]), [guarded.array]).routine
routine.call_addresses(guarded.array.ctypes.data + {shift})
"""
    assert -python("-c", script).returncode in (signal.SIGSEGV, signal.SIGBUS)
