"""A graph as HLO text, which XLA and `parser` both read.

The exception is a callback that did not come from HLO text. It prints as a custom call that neither can run.
"""

import json
import re
from collections.abc import Sequence
from itertools import count
from typing import Any

from dotfuse.hlo.literals import literal_text
from dotfuse.hlo.lowering import structure_of
from dotfuse.hlo.respelling import RESPELLINGS
from dotfuse.hlo.rules.calls import LibraryCall
from dotfuse.hlo.shapes import Structure, nested, spelled
from dotfuse.hlo.spellings import written_attributes
from dotfuse.ir.graph import Graph, Node, in_order
from dotfuse.ir.types import FLOATS


def to_text(graph: Graph, parameters: Sequence[Structure] | None = None, result: Structure = None) -> str:
    """`parameters` and `result` arrange the graph's arrays in tuples. By default, only several outputs make one."""
    module = _Module()
    module.add(graph, parameters, result, "ENTRY ")
    return f"HloModule {_identifier(graph.name)}\n\n" + "\n".join(module.computations)


def _identifier(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", name.partition(".")[0])
    # XLA reads a name such as f32 or inf as a keyword.
    return name if re.match("[A-Za-z_]", name) and not re.fullmatch(_KEYWORDS, name) else f"_{name}"


_KEYWORDS = r"[a-z]{1,2}\d\w*|pred|token|opaque|tuple|inf|nan|true|false|ENTRY|ROOT|HloModule|manual|maximal|replicated"


def _structure(nodes: Sequence[Node]) -> Structure:
    return nodes[0].type if len(nodes) == 1 else tuple(node.type for node in nodes)


class _Module:
    def __init__(self) -> None:
        self.computations: list[str] = []
        self.numbers = count(1)
        self._names: dict[tuple[Graph, bool], str] = {}

    def add(self, graph: Graph, parameters: Sequence[Structure] | None, result: Structure, prefix: str = "") -> str:
        body = _Body(self)
        unnamed = iter(graph.parameters)
        for number, structure in enumerate([p.type for p in graph.parameters] if parameters is None else parameters):
            body.unpack(body.emit(structure, "parameter", [str(number)]), nested(structure, unnamed))
        body.define(graph.outputs)
        root = body.pack(nested(_structure(graph.outputs) if result is None else result, iter(graph.outputs)))
        name = f"{_identifier(graph.name)}.{next(self.numbers)}"
        lines = "".join(f"  {'ROOT ' * (key == root)}{key} = {line}\n" for key, line in body.lines.items())
        self.computations.append(f"{prefix}{name} {{\n{lines}}}\n")
        return name

    def name_of(self, graph: Graph, *, one_parameter: bool = False) -> str:
        if (graph, one_parameter) not in self._names:
            parameters = [_structure(graph.parameters)] if one_parameter else None
            self._names[graph, one_parameter] = self.add(graph, parameters, None)
        return self._names[graph, one_parameter]

    def attribute(self, value: Any) -> str:
        if isinstance(value, Graph):
            return self.name_of(value)
        if isinstance(value, bool):
            return str(value).lower()
        return "{" + ",".join(map(str, value)) + "}" if isinstance(value, tuple) else str(value)


class _Body:
    """The instructions of one computation. Its values are nodes, None for a token, and tuples of these."""

    def __init__(self, module: _Module) -> None:
        self.module = module
        self.lines: dict[str, str] = {}
        self.names: dict[Node, str] = {}

    def emit(self, shape: Structure | str, opcode: str, operands: Sequence[str], **attributes: Any) -> str:
        name = f"{opcode}.{next(self.module.numbers)}"
        written = [f", {key}={self.module.attribute(value)}" for key, value in attributes.items() if value is not None]
        shape = shape if isinstance(shape, str) else spelled(shape)
        self.lines[name] = f"{shape} {opcode}({', '.join(operands)}){''.join(written)}"
        return name

    def unpack(self, name: str, value: Any) -> None:
        if isinstance(value, Node):
            self.names[value] = name
        for index, element in enumerate(value if isinstance(value, tuple) else ()):
            self.unpack(self.emit(structure_of(element), "get-tuple-element", [name], index=index), element)

    def pack(self, value: Any) -> str:
        if isinstance(value, tuple):
            return self.emit(structure_of(value), "tuple", [self.pack(element) for element in value])
        return self.emit(None, "after-all", []) if value is None else self.names[value]

    def _pack_all(self, nodes: Sequence[Node]) -> str:
        return self.pack(nodes[0] if len(nodes) == 1 else tuple(nodes))

    def define(self, outputs: Sequence[Node]) -> None:
        for node in in_order(outputs, lambda node: () if node in self.names else node.operands):
            if node not in self.names:
                self.names[node] = self._instruction(node)

    def _instruction(self, node: Node) -> str:
        attrs, operands = node.attrs, [self.names[operand] for operand in node.operands]
        structure = node.type if len(node.types) == 1 else node.types
        if node.op in RESPELLINGS:
            results = RESPELLINGS[node.op](node)
            self.define(results)
            return self._pack_all(results)
        if node.op == "constant":
            return self.emit(structure, "constant", [literal_text(attrs["value"])])
        if node.op == "while":
            graphs = {key: self.module.name_of(graph, one_parameter=True) for key, graph in attrs.items()}
            return self.emit(structure, "while", [self._pack_all(node.operands)], **graphs)
        if node.op == "conditional":
            branches = tuple(self.module.name_of(branch, one_parameter=True) for branch in attrs["branches"])
            operands[1:] = [self._pack_all(node.operands[1:])] * len(branches)
            return self.emit(structure, "conditional", operands, branch_computations=branches)
        if node.op == "callback" and isinstance(call := attrs["function"], LibraryCall):
            return self.emit(call.shape_text or structure, call.opcode, operands, **dict(call.attributes))
        if node.op == "callback":
            return self.emit(structure, "custom-call", operands, custom_call_target=json.dumps(attrs["name"]))
        if (node.op == "pad" and not node.rank) or (
            node.op == "get-tuple-element" and len(node.operands[0].types) == 1
        ):
            return operands[0]
        attributes = written_attributes(node)
        if node.op == "slice":
            attributes["slice"] = tuple(map("[{}:{}:{}]".format, attrs["starts"], attrs["limits"], attrs["strides"]))
        if attrs.get("total_order") and node.operands[0].dtype in FLOATS:
            attributes["type"] = "TOTALORDER"
        return self.emit(structure, node.op, operands, **attributes)
