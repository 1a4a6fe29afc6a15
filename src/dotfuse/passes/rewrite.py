"""The driver that every rule runs on. It also merges equal nodes and drops dead ones."""

from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any

from dotfuse.ir import build
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.verify import SUBGRAPH_ATTRS, every_graph

# A rule gives one node for each of its node's results, or None to decline.
Replacement = Node | Sequence[Node] | None
Rule = Callable[[Node], Replacement]

# A constant up to this many elements is compared by its bits, and is cheap to compute with.
SMALL = 256

# Holds the results of a replaced op until each `get-tuple-element` has picked from them.
_BUNDLE = "tuple"


class Rules:
    """For each op, the rules to try on it, in order."""

    def __init__(self, *parts: "Rules") -> None:
        self.by_op: dict[str, list[Rule]] = {}
        for part in parts:
            for op, rules in part.by_op.items():
                self.by_op.setdefault(op, []).extend(rules)

    def on(self, *ops: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for op in ops:
                self.by_op.setdefault(op, []).append(rule)
            return rule

        return register


def rewrite(graph: Graph, rules: Rules) -> Graph:
    """Apply `rules` until none applies, in subgraphs too. A graph that does not change is returned itself.

    A rule sees a node whose operands and subgraphs are final. What it builds is rewritten in turn, so it must
    make progress.
    """
    return _Rewriter(rules).run(graph)


class _Rewriter:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules.by_op
        self.subgraphs: dict[Graph, Graph] = {}

    def run(self, graph: Graph) -> Graph:
        final: dict[Node, Node] = {parameter: parameter for parameter in graph.parameters}
        replaced: dict[Node, Node] = {}
        by_structure: dict[Hashable, Node] = {}
        stack = list(graph.outputs)[::-1]
        while stack:
            node = stack.pop()
            if node in final:
                continue
            if node in replaced:
                final[node] = final[replaced.pop(node)]
                continue
            operands: tuple[Any, ...] = tuple(map(final.get, node.operands))
            if None in operands:
                stack.append(node)
                stack += node.operands[::-1]
                continue
            if node.op == "get-tuple-element" and operands[0].op == _BUNDLE:
                final[node] = operands[0].operands[node.attrs["index"]]
                continue
            current = node if operands == node.operands else node.with_operands(operands)
            if node.op in SUBGRAPH_ATTRS:
                current = map_subgraphs(current, self._subgraph)
            key = _structure(current)
            if key in by_structure:
                final[node] = by_structure[key]
            elif (replacement := self._apply(current)) is None:
                final[node] = final[current] = by_structure[key] = current
            else:
                replaced[node] = replacement
                stack += node, replacement
        outputs = tuple(final[output] for output in graph.outputs)
        return graph if outputs == graph.outputs else Graph(graph.parameters, outputs, graph.name)

    def _apply(self, node: Node) -> Node | None:
        rules = self.rules.get(node.op)
        if not rules:
            return None
        with located(node.source, node.origin):
            for rule in rules:
                if (found := rule(node)) is None:
                    continue
                parts = [found] if isinstance(found, Node) else found
                types = tuple(part.type for part in parts)
                assert types == node.types, f"{rule.__name__} turned {node} into {parts}"
                return parts[0] if len(parts) == 1 else Node(_BUNDLE, parts, types, {})
        return None

    def _subgraph(self, graph: Graph) -> Graph:
        if graph not in self.subgraphs:
            done = _shared_combiner(graph) or self.run(graph)
            self.subgraphs[graph] = self.subgraphs[done] = _shared_combiner(done) or done
        return self.subgraphs[graph]


def _shared_combiner(graph: Graph) -> Graph | None:
    """The one graph that stands for every spelling of a plain combiner, so that equal reductions merge."""
    if len(graph.outputs) != 1 or graph.outputs[0].rank or not (name := build.monoid_of(graph)):
        return None
    return build.combiner(name, graph.outputs[0].dtype)


def _structure(node: Node) -> Hashable:
    """Equal for nodes that give equal values."""
    if not node.attrs:
        return node.op, node.operands
    if node.op == "constant":
        value = node.attrs["value"]
        return node.types, value.tobytes() if value.size <= SMALL else id(value)
    if node.op in ("callback", "parameter"):
        return node
    return node.op, node.operands, *node.attrs.values()


def map_subgraphs(node: Node, function: Callable[[Graph], Graph]) -> Node:
    """`node` with `function` applied to each of its subgraphs, which must keep their types."""
    changed = {name: new for name, new in mapped_subgraphs(node, function).items() if new != node.attrs[name]}
    return node.with_operands(node.operands, **changed)


def mapped_subgraphs(node: Node, function: Callable[[Graph], Graph]) -> dict[str, Any]:
    """The attributes of `node` that hold subgraphs, with `function` applied to each."""
    held = {name: node.attrs[name] for name in SUBGRAPH_ATTRS.get(node.op, ())}
    return {
        name: function(old) if isinstance(old, Graph) else tuple(map(function, old))
        for name, old in held.items()
        if old is not None
    }


def all_nodes(*graphs: Graph) -> list[Node]:
    """The nodes of `graphs` and of the subgraphs at every depth."""
    return list(chain.from_iterable(graph.nodes for graph in every_graph(*graphs)))


def inline(graph: Graph, operands: Sequence[Node], *, relocate: bool = False) -> list[Node]:
    """The outputs of `graph`, computed from `operands` in place of its parameters.

    With `relocate`, the nodes take the current source in place of their own.
    """
    copies = dict(zip(graph.parameters, operands, strict=True))
    for node in graph.nodes:
        if node not in copies:
            own = [copies[operand] for operand in node.operands]
            copies[node] = Node(node.op, own, node.types, node.attrs) if relocate else node.with_operands(own)
    return [copies[output] for output in graph.outputs]
