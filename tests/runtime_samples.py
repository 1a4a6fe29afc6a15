"""Small routines for the runtime's tests."""

import numpy as np

from dotfuse.compiler import compile_graph
from dotfuse.hlo.parser import parse
from dotfuse.program.steps import Callback, KernelInfo, Program
from dotfuse.runtime.routine import Routine
from dotfuse.targets.host import host_target

SCALE = """
HloModule scale
ENTRY main {{
  x = {0}[{1}] parameter(0)
  s = {0}[] parameter(1)
  wide = {0}[{1}] broadcast(s), dimensions={{}}
  ROOT y = {0}[{1}] multiply(x, wide)
}}
"""

COUNT_UP = """
HloModule count_up
more {
  i = s64[] parameter(0)
  zero = s64[] constant(0)
  ROOT go = pred[] compare(i, zero), direction=NE
}
step {
  i = s64[] parameter(0)
  one = s64[] constant(1)
  ROOT next = s64[] add(i, one)
}
ENTRY main {
  start = s64[] parameter(0)
  ROOT end = s64[] while(start), condition=more, body=step
}
"""


def scaling(dtype="f32", shape="4"):
    """A routine for `x * s`."""
    return compile_graph(parse(SCALE.format(dtype, shape))).routine


def calling(function, then=None):
    """A routine that calls `function`, and goes on with the steps of the routine `then`."""
    program = then.program if then else Program((), frozenset(), (), (), 0, ())
    step = Callback(lambda: function() or [], (), (), KernelInfo("callback"))
    return Routine(Program(**{**vars(program), "steps": (step, *program.steps)}), host_target())


def ones(*shape):
    return np.ones(shape, np.float32)
