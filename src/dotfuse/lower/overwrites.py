"""Values that can take their operand's memory, and the order that lets them."""

import heapq
from collections import defaultdict
from weakref import WeakKeyDictionary

from dotfuse.ir.graph import Graph, Node
from dotfuse.passes.patterns import VIEWS, is_small_part, uniform_value

FREE_COPY_BYTES = 1024  # copying no more than this costs about as much as a launch does

_origins: WeakKeyDictionary[Graph, list[int | None]] = WeakKeyDictionary()


def is_invariant(loop: Node, carry: int) -> bool:
    body = loop.attrs["body"]
    return body.outputs[carry] is body.parameters[carry]


def unreshaped(node: Node) -> Node:
    while node.op == "reshape":
        node = node.operands[0]
    return node


def replaced_operands(node: Node) -> dict[int, Node]:
    """For each result that starts as a copy of an operand, that operand."""
    if node.op == "update":
        return dict(enumerate(node.operands[: node.attrs["count"]]))
    if node.op == "while":
        return {carry: x for carry, x in enumerate(node.operands) if not is_invariant(node, carry)}
    found: dict[int, Node] = {}
    for branch in node.attrs["branches"] if node.op == "conditional" else ():
        for result, parameter in enumerate(_origins_of(branch)):
            x = None if parameter is None else node.operands[1 + parameter]
            if x and x.type == node.types[result] and x.type.nbytes > FREE_COPY_BYTES and x not in found.values():
                found.setdefault(result, x)
    return found


def _origins_of(graph: Graph) -> list[int | None]:
    """For each output, the parameter that it is, or is an updated copy of."""
    if graph not in _origins:
        origins: dict[tuple[Node, int], int | None] = {(x, 0): number for number, x in enumerate(graph.parameters)}
        for node in graph.nodes:
            if node.op in ("get-tuple-element", "reshape"):
                origins[node, 0] = origins.get((node.operands[0], node.attrs.get("index", 0)))
            origins |= {(node, result): origins.get((x, 0)) for result, x in replaced_operands(node).items()}
        _origins[graph] = [origins.get((output, 0)) for output in graph.outputs]
    return _origins[graph]


class Overwrites:
    """`nodes` is an order in which an array is read, wherever it can be, before it is overwritten."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._arrays = {node: arrays for node in graph.nodes if (arrays := _worth_taking(node))}
        self._readers = {array: self._readers_of(array) for arrays in self._arrays.values() for array in arrays}
        self.nodes = self._ordered() if self._arrays else graph.nodes
        self.order = {node: number for number, node in enumerate(self.nodes)}
        self._exposed = self._find_exposed() if self._arrays else {}

    def must_be_stored(self, node: Node, kernels: set[Node]) -> bool:
        """Whether computing a small value inside these kernels would keep a large array from being overwritten."""
        return node.op != "broadcast" and any(
            is_small_part(node.size, array) and self.order[kernel] >= self.order[writer] + in_step
            for array, writer, in_step in self._exposed.get(node, ())
            for kernel in kernels
        )

    def _readers_of(self, array: Node) -> set[Node]:
        readers, views = set(), [array]
        while views:
            for user in self._graph.users[views.pop()]:
                if user.op in VIEWS and not is_small_part(user.size, array):
                    views.append(user)
                else:
                    readers.add(user)
        return readers

    def _ordered(self) -> list[Node]:
        nodes, users = self._graph.nodes, self._graph.users
        number = {node: place for place, node in enumerate(nodes)}
        missing = {node: len(node.operands) for node in nodes}
        # A writer also waits for the other readers, unless nothing else can run.
        unread = {
            writer: set().union(*map(self._readers.__getitem__, xs)) - {writer} for writer, xs in self._arrays.items()
        }
        blocks = defaultdict(list)
        for writer, readers in unread.items():
            for reader in readers:
                blocks[reader].append(writer)
        ready = [(False, number[node]) for node in nodes if not node.operands]
        done: dict[Node, None] = {}
        while ready:
            node = nodes[heapq.heappop(ready)[1]]
            if node in done:
                continue
            done[node] = None
            for writer in blocks[node]:
                unread[writer].discard(node)
            for user in users[node]:
                missing[user] -= 1
            for other in {*users[node], *blocks[node]}:
                if not missing[other]:
                    heapq.heappush(ready, (bool(unread.get(other)), number[other]))
        return list(done)

    def _find_exposed(self) -> dict[Node, set[tuple[Node, Node, bool]]]:
        """For each value: the arrays that it reads a small part of and that are overwritten later, each with its
        writer, and with whether the value has just the elements that are written, in step."""
        exposed: dict[Node, set[tuple[Node, Node, bool]]] = defaultdict(set)
        last_writers = {array: node for node in self.nodes for array in self._arrays.get(node, ())}
        for array, writer in last_writers.items():
            for reader in self._readers[array]:
                exposed[reader].add((array, writer, _reads_what_is_written(reader, array, writer)))
        for node in self.nodes:
            keeps_step = node.op not in VIEWS - {"reshape"} and node.op not in ("dot", "reduce", "lookup")
            inherited = {(x, w, step and keeps_step) for operand in node.operands for x, w, step in exposed[operand]}
            exposed[node] = {each for each in exposed[node] | inherited if self.order[each[1]] > self.order[node]}
        return exposed


def _worth_taking(node: Node) -> set[Node]:
    arrays = map(unreshaped, replaced_operands(node).values())
    return {x for x in arrays if x.type.nbytes > FREE_COPY_BYTES and x.op not in VIEWS and x.op != "constant"}


def _reads_what_is_written(reader: Node, array: Node, writer: Node) -> bool:
    if (reader.op, writer.op) != ("slice", "update") or not (array is reader.operands[0] is writer.operands[0]):
        return False
    starts = dict(zip(writer.attrs["start_dims"], writer.operands[2 * writer.attrs["count"] + 1 :], strict=True))
    corner = tuple(uniform_value(starts[dim]) if dim in starts else 0 for dim in range(array.rank))
    is_block = writer.attrs["walks"] == tuple(range(array.rank)) and set(reader.attrs["strides"]) == {1}
    return is_block and reader.shape == writer.operands[-1].shape and tuple(reader.attrs["starts"]) == corner
