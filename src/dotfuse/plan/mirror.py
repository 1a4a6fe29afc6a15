"""The plan for completing a symmetric product."""

import math
from typing import NamedTuple

from dotfuse.plan.body import Body, Kernel, body_of
from dotfuse.plan.cost import BYTES_PER_CYCLE, ceil_div, round_up, task_count
from dotfuse.plan.nest import Nest
from dotfuse.plan.parameters import Number, Parameters
from dotfuse.targets.host import Machine


class MirrorSpec(NamedTuple):
    """Copies the lower triangle of each square matrix over the upper one."""

    body: Body
    band: Number  # the rows of one task


MIRROR_BAND = 64


def plan_mirror(nest: Nest, machine: Machine) -> Kernel:
    parameters = Parameters()
    size = nest.sizes[-1]
    band = (
        MIRROR_BAND
        if task_count(nest.footprint(nest.output) / BYTES_PER_CYCLE, machine.threads) > 1
        else round_up(size, MIRROR_BAND)
    )
    spec = MirrorSpec(body_of(nest, parameters, ()), parameters.free(band))
    tasks = math.prod(nest.sizes[:-2]) * ceil_div(size, band)
    return Kernel(spec, tuple(parameters.values), tasks, 0, "mirrors the lower triangle")
