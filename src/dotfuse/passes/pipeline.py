"""The order of the passes. Both stages keep a graph's parameters, and the types of its outputs."""

from dotfuse.ir.graph import Graph
from dotfuse.ir.types import NARROW_FLOATS, S8, S32, U8
from dotfuse.passes import algebra, dots, empties, folding, loops, softmax, turns, views
from dotfuse.passes.legal import basics, complex_numbers, convolution, indexing, padded_weights, products, windows
from dotfuse.passes.orientation import is_turned_dot, orient_dots
from dotfuse.passes.precision import widen
from dotfuse.passes.rewrite import Rules, all_nodes, rewrite
from dotfuse.targets.families import Target

_TIDY = Rules(empties.RULES, views.RULES, algebra.RULES, folding.RULES, dots.RULES)
_SIMPLIFY = {
    excess: Rules(_TIDY, views.BEFORE_LEGALISATION, loops.RULES, dots.narrow_operands(keep_subnormals=not excess))
    for excess in (False, True)
}
_SIMPLIFY_WIDENED = {excess: Rules(rules, algebra.AFTER_PRECISION) for excess, rules in _SIMPLIFY.items()}
_LOWER = Rules(
    *(part.RULES for part in (basics, complex_numbers, convolution, indexing, padded_weights, products, windows))
)
_LOWER_WITH_MIXED_SIGNS = Rules(_LOWER, products.MIXED_SIGNS)


def optimise(graph: Graph, *, allow_excess_precision: bool) -> Graph:
    """Simplify, and settle the precision of every value. The result is still in HLO's ops."""
    graph = rewrite(graph, _SIMPLIFY[allow_excess_precision])
    nodes = all_nodes(graph)
    if any(node.op == "while" for node in nodes):
        graph = turns.lighten_turns(loops.drop_unused_carries(graph), reassociate=allow_excess_precision)
        graph = rewrite(graph, _SIMPLIFY[allow_excess_precision])
    if any(map(is_turned_dot, nodes)):
        graph = rewrite(orient_dots(graph), _SIMPLIFY[allow_excess_precision])
    if any(node.dtype in NARROW_FLOATS for node in nodes):
        graph = widen(graph, allow_excess_precision=allow_excess_precision)
        graph = rewrite(graph, _SIMPLIFY_WIDENED[allow_excess_precision])
    if allow_excess_precision and any(node.op == "exponential" for node in nodes):
        graph = rewrite(graph, softmax.RULES)
    return graph


def legalise(graph: Graph, target: Target) -> Graph:
    """Rewrite an optimised graph into the ops that the back end takes."""
    lowered = rewrite(graph, _LOWER_WITH_MIXED_SIGNS if target.mac(U8, S8, S32) else _LOWER)
    return graph if lowered is graph else rewrite(lowered, _TIDY)
