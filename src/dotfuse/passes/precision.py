"""Compute narrow floats in f32, and decide once for each value whether it is rounded."""

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.types import BF16, F16, F32, NARROW_FLOATS
from dotfuse.passes.patterns import PRODUCTS, VIEWS, rebuilt, replaces, uniform_value
from dotfuse.passes.rewrite import map_subgraphs, mapped_subgraphs

# These pass elements on, in whichever width they are given.
_MOVES = VIEWS | {"select", "concatenate", "pad", "gather", "lookup", "dynamic-slice", "dynamic-update-slice"}
# These take and give narrow values as they are.
_AS_STORED = frozenset({"parameter", "constant", "bitcast-convert", "while", "conditional", "callback"})
# These are defined by their result's type, so they round even where excess precision is allowed.
_ALWAYS_ROUND = frozenset({"iota", "reduce-precision"})
_EXPONENT_BITS = {F16: 5, BF16: 8}


def widen(graph: Graph, *, allow_excess_precision: bool) -> Graph:
    """Afterwards narrow floats are only stored, moved, converted and multiplied by products."""
    return _Widener(allow_excess_precision).function(graph)


class _Widener:
    def __init__(self, allow_excess_precision: bool) -> None:
        self.allow_excess_precision = allow_excess_precision
        self.functions: dict[Graph, Graph] = {}

    def function(self, graph: Graph) -> Graph:
        """A graph with the same signature."""
        if graph not in self.functions:
            rounded = _seen_narrow(graph, graph.outputs) if self.allow_excess_precision else set(graph.nodes)
            self.functions[graph] = Graph(graph.parameters, self._outputs(graph, {}, rounded), graph.name)
        return self.functions[graph]

    def _region(self, graph: Graph) -> Graph:
        """A combiner or a comparator on f32, so that no running value is rounded."""
        wide = {p: ops.parameter(dtype=F32, shape=()) if p.dtype in NARROW_FLOATS else p for p in graph.parameters}
        outputs = self._outputs(graph, wide, _seen_narrow(graph, ()))
        return Graph(list(wide.values()), [_wide(output) for output in outputs], graph.name)

    def _outputs(self, graph: Graph, given: dict[Node, Node], rounded: set[Node]) -> list[Node]:
        # A narrow node's new form is narrow if it is rounded, and otherwise may be f32.
        new = dict(given)
        for node in graph.nodes:
            if node in new:
                continue
            with located(node.source, node.origin):
                value = self._compute(node, [new[operand] for operand in node.operands])
                rounds = node in rounded or node.op in _ALWAYS_ROUND or node.dtype.itemsize == 1
                new[node] = build.cast(value, node.dtype) if rounds and len(node.types) == 1 else value
        return [new[output] for output in graph.outputs]

    def _compute(self, node: Node, operands: list[Node]) -> Node:
        if node.op == "get-tuple-element":
            return rebuilt(node, operands)
        if _takes_stored(node):
            return map_subgraphs(node.with_operands(_narrowed(node, operands)), self.function)
        if not any(each.dtype in NARROW_FLOATS for each in (node, *node.operands)):
            return map_subgraphs(node.with_operands(operands), self.function)
        if node.op == "convert":
            return build.cast(operands[0], node.dtype)
        if node.op in _MOVES and all(new.dtype == old.dtype for new, old in zip(operands, node.operands, strict=True)):
            return node.with_operands(operands)
        attrs = mapped_subgraphs(node, self._region)
        if "dtype" in node.attrs and node.dtype in NARROW_FLOATS:
            attrs["dtype"] = F32
        if node.op in PRODUCTS:
            # The CPU's bf16 dot instruction flushes subnormals.
            widened = () if self.allow_excess_precision else (BF16,)
            return rebuilt(node, [_wide(x) if x.dtype in widened else x for x in _narrowed(node, operands)], **attrs)
        if node.op == "reduce-precision" and node.attrs["exponent_bits"] >= _EXPONENT_BITS.get(node.dtype, 8):
            attrs["exponent_bits"] = 8  # it keeps the type's own range, so it must keep the subnormals too
        return rebuilt(node, [_wide(operand) for operand in operands], **attrs)


def _takes_stored(node: Node) -> bool:
    if node.op in ("scatter", "update"):
        # With one index there is no running value to keep wide, and the rest of the array need not be converted.
        is_single = node.op == "scatter" and node.operands[len(node.types)].size <= len(node.attrs["index_map"])
        return is_single or node.attrs["combiner"] is None or replaces(node.attrs["combiner"])
    return node.op in _AS_STORED


def _seen_narrow(graph: Graph, outputs: tuple[Node, ...]) -> set[Node]:
    """The values that some user needs in their own type. Every other user must then see the same number."""
    found = set(outputs)
    for node in reversed(graph.nodes):
        if node.op in PRODUCTS or _takes_stored(node) or (node.op in _MOVES and node in found):
            found.update(node.operands)
    return found


def _narrowed(node: Node, operands: list[Node]) -> list[Node]:
    return [build.cast(new, old.dtype) for new, old in zip(operands, node.operands, strict=True)]


def _wide(x: Node) -> Node:
    if x.dtype not in NARROW_FLOATS:
        return x
    value = uniform_value(x)
    return ops.convert(x, dtype=F32) if value is None else build.full(value, F32, x.shape)
