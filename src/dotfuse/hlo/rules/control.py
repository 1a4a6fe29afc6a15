"""Tuples, tokens, calls, loops and branches."""

from dotfuse.errors import LimitError
from dotfuse.hlo.limits import MAX_INSTRUCTIONS
from dotfuse.hlo.lowering import Site, Value, lowers, structure_of
from dotfuse.hlo.shapes import flattened, nested, spelled
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.ops.table import bad_shape, check_same_shape, check_signature, scalars
from dotfuse.ir.types import PRED, S32, U32, ArrayType


@lowers("tuple", takes_tuples=True)
def _tuple(site: Site, *elements: Value) -> Value:
    return elements


def _element(value: Value, index: int) -> Value:
    if not isinstance(value, tuple) or not 0 <= index < len(value):
        raise bad_shape(f"{spelled(structure_of(value))} has no element {index}")
    return value[index]


@lowers("get-tuple-element", takes_tuples=True)
def _get_tuple_element(site: Site, value: Value) -> Value:
    return _element(value, site.attributes.number("index"))


@lowers("copy", "opt-barrier", "domain", takes_tuples=True)
def _same(site: Site, value: Value) -> Value:
    return value


@lowers("add-dependency", takes_tuples=True)
def _add_dependency(site: Site, value: Value, token: Value) -> Value:
    return value


@lowers("copy-start", takes_tuples=True)
def _copy_start(site: Site, value: Value) -> Value:
    return value, value, build.scalar(0, U32)


@lowers("copy-done", takes_tuples=True)
def _copy_done(site: Site, started: Value) -> Value:
    return _element(started, 0)


@lowers("after-all", takes_tuples=True)
def _after_all(site: Site, *tokens: Value) -> Value:
    return None


@lowers("call", "fusion", takes_tuples=True)
def _call(site: Site, *arguments: Value) -> Value:
    key = "calls" if site.instruction.opcode == "fusion" else "to_apply"
    return site.lowering.inlined(site.callees(key)[0], arguments)


@lowers("while", takes_tuples=True)
def _while(site: Site, initial: Value) -> Value:
    site.infer(structure_of(initial))
    return site.nested(
        ops.results(ops.while_loop(*flattened(initial), condition=site.graph("condition"), body=site.graph("body")))
    )


@lowers("conditional", takes_tuples=True)
def _conditional(site: Site, index: Value, *arguments: Value) -> Value:
    if "true_computation" in site.instruction.callees:
        computations = site.callees("true_computation") + site.callees("false_computation")
    else:
        computations = site.callees("branch_computations")
    if not isinstance(index, Node) or len(arguments) != len(computations):
        raise bad_shape(f"conditional takes an index and then an operand for each of its {len(computations)} branches")
    if index.dtype == PRED:
        index = ops.convert(ops.elementwise("not", index), dtype=S32)
    operands = list(dict.fromkeys(flattened(arguments)))
    if len(operands) * len(computations) > MAX_INSTRUCTIONS:
        cause = f"the branches of conditional have more than the limit of {MAX_INSTRUCTIONS} parameters between them"
        raise LimitError(cause, site.instruction.source)
    branches = []
    for computation, argument in zip(computations, arguments, strict=True):
        parameters = {operand: ops.parameter(dtype=operand.dtype, shape=operand.shape) for operand in operands}
        inside = nested(structure_of(argument), map(parameters.get, flattened(argument)))
        result = site.lowering.inlined(computation, [inside])
        site.infer(structure_of(result))
        branches.append(Graph(list(parameters.values()), flattened(result), computation.name))
    if not any(branch.outputs for branch in branches):
        return site.nested([])
    return site.nested(ops.results(ops.conditional(index, *operands, branches=branches)))


@lowers("map")
def _map(site: Site, first: Node, *others: Node) -> Node:
    graph, arrays = site.graph("to_apply"), (first, *others)
    site.attributes.numbers("dimensions", optional=True)
    check_same_shape("map", arrays)
    site.infer(ArrayType((graph.outputs or arrays)[0].dtype, first.shape))
    check_signature("map", graph, scalars(arrays), [ArrayType(site.type.dtype, ())])
    whole = dict(zip(graph.parameters, arrays, strict=True))
    for node in graph.nodes:
        operands = [whole[operand] for operand in node.operands]
        if node.op == "constant" and node.size == 1:
            whole[node] = build.broadcast_to(build.reshape(node, ()), first.shape)
        elif node.op in ("reshape", "broadcast") and node.size == 1:
            whole[node] = operands[0]
        elif node.op in ops.ELEMENTWISE or (node.op == "bitcast-convert" and node.size == 1):
            whole[node] = ops.OPS[node.op](*operands, **node.attrs)
        elif node.op != "parameter":
            raise site.unsupported(f"{node.op} on {node.type} inside map")
    return whole[graph.outputs[0]]
