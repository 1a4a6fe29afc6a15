"""The pipeline: a graph becomes a program whose kernels are loaded."""

from typing import Any, NamedTuple

from dotfuse.ir.graph import Graph
from dotfuse.passes.pipeline import legalise, optimise
from dotfuse.plan.pipeline import plan_program
from dotfuse.program.options import Options
from dotfuse.runtime.caches import constants_of, graph_holdings
from dotfuse.runtime.parallel.threads import get_num_threads
from dotfuse.runtime.progress import stage
from dotfuse.runtime.routine import Routine, run_once
from dotfuse.targets.host import Machine, host_caches, host_target


class Compiled(NamedTuple):
    graph: Graph  # optimised, and still in HLO's ops
    machine: Machine
    routine: Routine  # its `program` is the plan

    @property
    def holdings(self) -> list[tuple[Any, int]]:
        """What a cache pays for it."""
        return self.routine.holdings + graph_holdings(self.graph)


def this_machine() -> Machine:
    return Machine(host_target(), host_caches(), get_num_threads())


@stage("optimising and planning")
def compile_graph(graph: Graph, options: Options = Options(), machine: Machine | None = None) -> Compiled:  # noqa: B008
    machine = machine or this_machine()
    optimised = optimise(graph, allow_excess_precision=options.allow_excess_precision)
    core = legalise(optimised, machine.target)
    program = plan_program(core, options, machine, lambda setup: run_once(setup, machine.target))
    return Compiled(optimised, machine, Routine(program, machine.target, constants_of(graph)))
