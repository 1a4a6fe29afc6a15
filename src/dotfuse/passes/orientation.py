"""Swap a dot's operands where its result is only wanted transposed, so that it is stored in the order it is read."""

from dotfuse.arrays.products import contract
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.passes.patterns import dot_labels
from dotfuse.passes.rewrite import map_subgraphs


def is_turned_dot(node: Node) -> bool:
    """Whether `node` transposes a dot so that a free dim of the left operand comes last."""
    if node.op != "transpose" or node.operands[0].op != "dot":
        return False
    left, right = dot_labels(node.operands[0])
    return node.attrs["permutation"][-1] in set(left) - set(right)


def orient_dots(graph: Graph) -> Graph:
    new: dict[Node, Node] = {}
    varying = set(graph.parameters)
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.operands):
            varying.add(node)
        dot = node.operands[0] if is_turned_dot(node) else None
        # Constant weights stay on the right, where they are packed once.
        if dot and len(graph.users[dot]) == 1 and dot not in outputs and dot.operands[1] in varying:
            (lhs, rhs), (left, right) = new[dot].operands, dot_labels(dot)
            with located(dot.source, dot.origin):
                new[node] = contract(rhs, right, lhs, left, node.attrs["permutation"], dot.dtype)
            continue
        current = node.with_operands([new[operand] for operand in node.operands])
        new[node] = map_subgraphs(current, orient_dots) if node.op in ("while", "conditional") else current
    return Graph(graph.parameters, [new[output] for output in graph.outputs], graph.name)
