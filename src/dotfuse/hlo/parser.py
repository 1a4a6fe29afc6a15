"""HLO text to a graph."""

from typing import NamedTuple

from dotfuse.hlo import rules  # noqa: F401
from dotfuse.hlo.lowering import CustomCallHook, Lowering
from dotfuse.hlo.shapes import Structure
from dotfuse.hlo.syntax import Reader
from dotfuse.ir.graph import Graph


class HloModule(NamedTuple):
    """A graph, with the tuples that its parameters and outputs were flattened from."""

    graph: Graph
    parameters: tuple[Structure, ...]
    result: Structure


def parse_module(text: str, name: str = "<hlo>", *, custom_call: CustomCallHook | None = None) -> HloModule:
    """`name` is the file that errors and nodes refer to.

    `custom_call` is offered each custom call that has no native form, before dotfuse turns to SciPy or refuses it.
    """
    module_name, entry = Reader(text, name).read_module()
    graph = Lowering(custom_call).graph_of(entry)
    parameters = tuple(parameter.structure for parameter in entry.parameters)
    return HloModule(Graph(graph.parameters, graph.outputs, module_name), parameters, entry.root.structure)


def parse(text: str, name: str = "<hlo>", *, custom_call: CustomCallHook | None = None) -> Graph:
    return parse_module(text, name, custom_call=custom_call).graph
