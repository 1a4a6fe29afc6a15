"""The pipeline: a graph becomes a program whose kernels are loaded."""

from functools import partial
from typing import Any

from dotfuse.ir.graph import Graph
from dotfuse.ir.once import made_once
from dotfuse.ir.sizes import Symbols
from dotfuse.passes.pipeline import legalise, optimise
from dotfuse.plan.pipeline import plan_program
from dotfuse.program.options import Options
from dotfuse.program.steps import Program
from dotfuse.runtime.caches import constants_of, graph_holdings
from dotfuse.runtime.loading import plan_cache
from dotfuse.runtime.parallel.threads import get_num_threads
from dotfuse.runtime.progress import stage
from dotfuse.runtime.routine import Routine, run_packing
from dotfuse.runtime.template import Template
from dotfuse.targets.host import Machine, host_caches, host_target


class Compiled:
    """`routine.program` is the plan."""

    def __init__(self, source: Graph, options: Options, machine: Machine, routine: Routine) -> None:
        self.source, self.options, self.machine, self.routine = source, options, machine, routine

    @made_once
    def graph(self) -> Graph:
        """Optimised, and still in HLO's ops."""
        return optimise(self.source, allow_excess_precision=self.options.allow_excess_precision)

    @property
    def holdings(self) -> list[tuple[Any, int]]:
        """What a cache pays for it."""
        return self.routine.holdings + graph_holdings(self.source)


def this_machine() -> Machine:
    return Machine(host_target(), host_caches(), get_num_threads())


@stage("optimising and planning")
def compile_graph(graph: Graph, options: Options = Options(), machine: Machine | None = None) -> Compiled:  # noqa: B008
    machine = machine or this_machine()
    program = _program(graph, options, machine)
    return Compiled(graph, options, machine, Routine(program, machine.target, constants_of(graph)))


@stage("optimising and planning")
def compile_template(
    graph: Graph, options: Options, symbols: Symbols, extras: tuple = (), machine: Machine | None = None
) -> Template:
    """For a graph whose sizes and strides are formulas in these symbols."""
    machine = machine or this_machine()
    program = _program(graph, options._replace(specialise=False), machine, symbols)
    return Template(program, machine.target, symbols, constants_of(graph), extras)


def _program(graph: Graph, options: Options, machine: Machine, symbols: Symbols | None = None) -> Program:
    def plan() -> Program:
        if symbols is not None:
            symbols.start_planning()
        core = legalise(optimise(graph, allow_excess_precision=options.allow_excess_precision), machine.target)
        return plan_program(core, options, machine, partial(run_packing, machine.target), symbols)

    return plan_cache.planned(graph, options, machine, symbols, plan)
