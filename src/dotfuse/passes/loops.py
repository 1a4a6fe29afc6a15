"""Rules for loops and branches, and the removal of carries that nothing needs."""

from collections.abc import Iterable, Sequence

from dotfuse.ir import ops
from dotfuse.ir.graph import Graph, Node, in_order, located
from dotfuse.ir.verify import subgraphs
from dotfuse.passes.patterns import VIEWS, uniform_value
from dotfuse.passes.rewrite import Replacement, Rules, all_nodes, inline, map_subgraphs

RULES = Rules()


@RULES.on("conditional")
def known_branch(node: Node) -> Replacement:
    (index, *operands), branches = node.operands, node.attrs["branches"]
    if index.op != "constant":
        return None
    chosen = int(index.attrs["value"])
    return inline(branches[chosen if 0 <= chosen < len(branches) else -1], operands)


@RULES.on("get-tuple-element")
def unchanged_carry(node: Node) -> Replacement:
    loop, index = node.operands[0], node.attrs["index"]
    return loop.operands[index] if loop.op == "while" and _is_invariant(loop, index) else None


def _is_invariant(loop: Node, index: int) -> bool:
    body = loop.attrs["body"]
    return body.outputs[index] is body.parameters[index]


@RULES.on("while")
def sink_constants(node: Node) -> Replacement:
    """A constant that is carried unchanged becomes one inside the loop, where it folds, or is packed once."""
    known = {
        index: carry
        for index, carry in enumerate(node.operands)
        if _is_invariant(node, index) and (carry.op == "constant" or uniform_value(carry) is not None)
    }
    kept = [index for index in range(len(node.operands)) if index not in known]
    if not known or not kept:
        return None

    def with_constants(graph: Graph) -> Graph:
        outputs = inline(graph, [known.get(index, parameter) for index, parameter in enumerate(graph.parameters)])
        return Graph(graph.parameters, outputs, graph.name)

    results = known | dict(zip(kept, ops.results(_carrying(map_subgraphs(node, with_constants), kept)), strict=True))
    return [results[index] for index in range(len(node.operands))]


def _carrying(loop: Node, kept: Sequence[int]) -> Node:
    condition, body = loop.attrs["condition"], loop.attrs["body"]
    return ops.while_loop(
        *(loop.operands[index] for index in kept),
        condition=Graph([condition.parameters[index] for index in kept], condition.outputs, condition.name),
        body=Graph([body.parameters[index] for index in kept], [body.outputs[index] for index in kept], body.name),
    )


@RULES.on("while")
def hoist_invariants(node: Node) -> Replacement:
    """Work that is the same on every turn is done before the loop, and carried."""
    condition, body = node.attrs["condition"], node.attrs["body"]
    hoisted = _worth_hoisting(body, {p for index, p in enumerate(body.parameters) if _is_invariant(node, index)})
    if not hoisted:
        return None
    carried = [_parameter_like(value) for value in hoisted]
    outputs = inline(Graph([*body.parameters, *hoisted], body.outputs), [*body.parameters, *carried])
    loop = ops.while_loop(
        *node.operands,
        *inline(Graph(body.parameters, hoisted), node.operands),
        condition=Graph([*condition.parameters, *map(_parameter_like, hoisted)], condition.outputs, condition.name),
        body=Graph([*body.parameters, *carried], [*outputs, *carried], body.name),
    )
    return ops.results(loop)[: len(node.operands)]


def _parameter_like(x: Node) -> Node:
    return ops.parameter(dtype=x.dtype, shape=x.shape)


def _worth_hoisting(body: Graph, invariant: set[Node]) -> list[Node]:
    """The last invariant values that cost work and, unless that work is heavy, no more memory than their inputs."""
    stored = {parameter: parameter.type.nbytes for parameter in invariant}
    worthwhile = set()
    for node in body.nodes:
        if node.op in ("parameter", "callback", "while", "conditional") or any(x not in stored for x in node.operands):
            continue
        read = max((stored[operand] for operand in node.operands), default=0)
        is_light = node.op in VIEWS or node.op in ops.ELEMENTWISE or node.op in ("iota", "bitcast-convert")
        if node.op == "constant" or not is_light:
            read = max(read, node.type.nbytes)
        stored[node] = read
        is_work = node.op not in VIEWS and bool(node.operands) and len(node.types) == 1
        if is_work and node.type.nbytes <= read and (node.size > 1 or not is_light):
            worthwhile.add(node)
    reached = in_order(body.outputs, lambda node: () if node in worthwhile else node.operands)
    return [node for node in reached if node in worthwhile]


def drop_unused_carries(graph: Graph) -> Graph:
    needed = _needed_carries(graph)
    new: dict[Node, Node] = {}
    picked: dict[Node, dict[int, Node]] = {}

    def needed_operands(node: Node) -> Sequence[Node]:
        return [node.operands[index] for index in needed[node]] if node in needed else node.operands

    for node in in_order(graph.outputs, needed_operands):
        with located(node.source, node.origin):
            if node.op == "get-tuple-element" and node.operands[0] in picked:
                new[node] = picked[node.operands[0]][node.attrs["index"]]
                continue
            current = node.with_operands([new.get(operand, operand) for operand in node.operands])
            if node in needed:
                current = _carrying(current, needed[node])
            new[node] = map_subgraphs(current, drop_unused_carries) if node.op in ("while", "conditional") else current
            if node in needed:
                picked[node] = dict(zip(needed[node], ops.results(new[node]), strict=True))
    return Graph(graph.parameters, [new[output] for output in graph.outputs], graph.name)


def _needed_carries(graph: Graph) -> dict[Node, list[int]]:
    live = set(graph.outputs)
    used: dict[Node, set[int]] = {}
    needed = {}
    for node in reversed(graph.nodes):
        if node not in live:
            continue
        if node.op == "while":
            needed[node] = _carries_behind(node, used.get(node, {0}))
            live.update(node.operands[index] for index in needed[node])
            continue
        if node.op == "get-tuple-element":
            used.setdefault(node.operands[0], set()).add(node.attrs["index"])
        live.update(node.operands)
    return needed


def _carries_behind(loop: Node, used: Iterable[int]) -> list[int]:
    """The carries that the `used` results, or the number of turns, depend on."""
    condition, body = loop.attrs["condition"], loop.attrs["body"]
    if any(node.op == "callback" for node in all_nodes(*subgraphs(loop))):
        return list(range(len(loop.operands)))  # it may be there for its effect
    tested = [index for index, parameter in enumerate(condition.parameters) if parameter in condition.users]
    previous = dict(zip(body.parameters, body.outputs, strict=True))
    roots = [body.parameters[index] for index in (*used, *tested)]
    reached = set(in_order(roots, lambda node: [previous[node]] if node in previous else node.operands))
    return [index for index, parameter in enumerate(body.parameters) if parameter in reached]
