"""Checks that a graph is well formed, by building each of its nodes again."""

from collections.abc import Iterator

from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.ops import OPS
from dotfuse.ir.ops.table import bad_shape, listed

SUBGRAPH_ATTRS = {
    **dict.fromkeys(("reduce", "reduce-window", "scan", "scatter", "update"), ("combiner",)),
    "select-and-scatter": ("selector", "combiner"),
    "sort": ("comparator",),
    "while": ("condition", "body"),
    "conditional": ("branches",),
}


def subgraphs(node: Node) -> Iterator[Graph]:
    for value in node.attrs.values():
        if isinstance(value, Graph):
            yield value
    yield from node.attrs.get("branches", ())


def every_graph(*roots: Graph) -> Iterator[Graph]:
    """`roots` and all the graphs within them, once each."""
    graphs, seen = list(roots), set(roots)
    for outer in graphs:
        yield outer
        holders = [node for node in outer.nodes if node.op in SUBGRAPH_ATTRS]
        for inner in (inner for node in holders for inner in subgraphs(node) if inner not in seen):
            seen.add(inner)
            graphs.append(inner)


def verify(graph: Graph) -> None:
    """Raise a `DotfuseError` at the first fault in `graph` or in any graph within it."""
    for inner in every_graph(graph):
        _verify_interface(inner)
        for node in inner.nodes:
            with located(node.source):
                _verify_node(node)


def _verify_interface(graph: Graph) -> None:
    parameters = set(graph.parameters)
    if len(parameters) != len(graph.parameters) or any(node.op != "parameter" for node in parameters):
        raise bad_shape(f"the parameters of {graph.name} are not distinct parameter nodes")
    for node in graph.nodes:
        if node.op == "parameter" and node not in parameters:
            raise bad_shape(f"{graph.name} uses {node}, which is not among its parameters")
    for output in graph.outputs:
        if len(output.types) != 1:
            raise bad_shape(f"{graph.name} gives {output}, which has several results")


def _verify_node(node: Node) -> None:
    if node.op not in OPS:
        raise bad_shape(f"{node.op} is not an op")
    if node.op != "get-tuple-element" and any(len(operand.types) != 1 for operand in node.operands):
        raise bad_shape(f"{node} takes an operand with several results")
    rebuilt = OPS[node.op](*node.operands, **node.attrs)
    if rebuilt.types != node.types:
        raise bad_shape(f"{node} should give {listed(rebuilt.types)}")
