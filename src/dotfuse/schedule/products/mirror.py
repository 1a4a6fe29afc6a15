"""The plan for completing a symmetric product."""

import math
from typing import NamedTuple

from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.sizes import typical
from dotfuse.nests.nest import Nest
from dotfuse.program.parameters import Number, Parameters
from dotfuse.schedule.body import Body, Kernel, body_of
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.cost import task_count


class MirrorSpec(NamedTuple):
    """Copies the lower triangle of each square matrix over the upper one."""

    body: Body
    band: Number  # the rows of one task


MIRROR_BAND = 64  # rows; whole lines of the narrowest type


def plan_mirror(nest: Nest, context: ScheduleContext) -> Kernel:
    parameters, size = Parameters(), nest.sizes[-1]
    is_shared = task_count(typical(nest.footprint(nest.output)) / context.costs.memory.bytes_per_cycle, context) > 1
    band = MIRROR_BAND if is_shared else round_up(size, MIRROR_BAND)
    spec = MirrorSpec(body_of(nest, parameters, {}), parameters.free(band))
    tasks = math.prod(nest.sizes[:-2]) * ceil_div(size, band)
    return Kernel(spec, tuple(parameters.values), tasks, 0, "mirrors the lower triangle")
