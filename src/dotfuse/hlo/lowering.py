"""Turns computations into graphs. Tuples and tokens exist only here, and calls and fusions are inlined."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dotfuse.errors import DotfuseError, LimitError, UnsupportedError
from dotfuse.hlo.attributes import Attributes
from dotfuse.hlo.limits import MAX_INSTRUCTIONS
from dotfuse.hlo.shapes import Structure, flattened, nested, spelled
from dotfuse.hlo.syntax import Computation, Instruction
from dotfuse.ir import ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.ops.table import bad_shape
from dotfuse.ir.types import ArrayType

# An array, None for a token, or a tuple of these.
Value: TypeAlias = Node | tuple["Value", ...] | None
Function = TypeVar("Function", bound=Callable[..., Any])


class CustomCall(NamedTuple):
    """A custom call, as a hook sees it. Its arrays are flattened, with tokens left out."""

    target: str
    operands: tuple[ArrayType, ...]
    results: tuple[ArrayType, ...]
    attributes: dict[str, str]  # as they are written
    module: str  # HLO text of a module that makes just this call


# Gives the function that does a custom call's work, or None to leave the call to dotfuse.
CustomCallHook = Callable[[CustomCall], Callable[..., Sequence[np.ndarray]] | None]


class _Rule(NamedTuple):
    function: Callable[..., Value]
    fewest: int
    variadic: bool
    takes_tuples: bool


_RULES: dict[str, _Rule] = {}
_COLLECTIVES = ("all-", "collective-", "ragged-all-", "reduce-scatter", "send", "recv", "partition-id", "replica-id")
_DYNAMIC = ("set-dimension-size", "dynamic-reshape")


def lowers(*opcodes: str, takes_tuples: bool = False, like: Any = None) -> Callable[[Function], Function]:
    """Registers `function(site, *operands)`. Its signature, or that of the op it is `like`, counts the operands."""

    def register(function: Function) -> Function:
        code = (like or function).__code__
        fewest, variadic = code.co_argcount - (like is None), bool(code.co_flags & inspect.CO_VARARGS)
        _RULES.update(dict.fromkeys(opcodes, _Rule(function, fewest, variadic, takes_tuples)))
        return function

    return register


def structure_of(value: Value) -> Structure:
    if isinstance(value, tuple):
        return tuple(map(structure_of, value))
    return None if value is None else value.type


def all_results(node: Node) -> Value:
    return node if len(node.types) == 1 else tuple(ops.results(node))


class Site(NamedTuple):
    """An instruction that is being lowered."""

    lowering: "Lowering"
    instruction: Instruction
    attributes: Attributes

    @property
    def type(self) -> ArrayType:
        """The stated type of an op that gives one array."""
        structure = self.instruction.structure
        if not isinstance(structure, ArrayType):
            raise bad_shape(f"{self.instruction.opcode} gives an array, not {spelled(structure)}")
        return structure

    def infer(self, structure: Structure) -> None:
        """Give the instruction this shape, if the text left its own out."""
        if self.instruction.awaits_shape:
            self.instruction.settle(structure)

    def callees(self, key: str) -> list[Computation]:
        if not self.instruction.callees.get(key):
            raise self.attributes.error(f"expected the attribute {key}")
        return self.instruction.callees[key]

    def graph(self, key: str) -> Graph:
        return self.lowering.graph_of(self.callees(key)[0])

    def nested(self, nodes: Sequence[Node]) -> Value:
        """`nodes` in the stated structure."""
        structure = self.instruction.structure
        if len(nodes) != len(flattened(structure)):
            raise bad_shape(f"{self.instruction.opcode} gives {len(nodes)} arrays here, not {spelled(structure)}")
        return nested(structure, iter(nodes))

    def unsupported(self, what: str, hint: str | None = None) -> DotfuseError:
        return UnsupportedError(f"{what} is not supported", self.instruction.source, hint)


class Lowering:
    def __init__(self, hook: CustomCallHook | None) -> None:
        self.hook = hook
        self._graphs: dict[Computation, Graph] = {}
        self._weight = 0  # the reader's own count cannot see shapes that are left out

    def graph_of(self, computation: Computation) -> Graph:
        if computation not in self._graphs:
            arguments = []
            for parameter in computation.parameters:
                with located(parameter.source):
                    nodes = [ops.parameter(dtype=dtype, shape=shape) for dtype, shape in flattened(parameter.structure)]
                arguments.append(nested(parameter.structure, iter(nodes)))
            outputs = flattened(self.inlined(computation, arguments))
            self._graphs[computation] = Graph(flattened(tuple(arguments)), outputs, computation.name)
        return self._graphs[computation]

    def inlined(self, computation: Computation, arguments: Sequence[Value]) -> Value:
        takes, given = tuple(p.structure for p in computation.parameters), structure_of(tuple(arguments))
        if takes != given:
            raise bad_shape(f"{computation.name} takes {spelled(takes)}, not {spelled(given)}")
        values = dict(zip(computation.parameters, arguments, strict=True))
        for instruction in computation.instructions:
            if instruction.opcode != "parameter":
                with located(instruction.source):
                    values[instruction] = self._lowered(instruction, [values[i] for i in instruction.operands])
        return values[computation.root]

    def _check_weight(self, instruction: Instruction) -> None:
        if self._weight + instruction.weight > MAX_INSTRUCTIONS:
            cause = f"with its shapes inferred, the module is past the limit of {MAX_INSTRUCTIONS} instructions"
            raise LimitError(cause, instruction.source)

    def _lowered(self, instruction: Instruction, operands: list[Value]) -> Value:
        site, opcode = Site(self, instruction, instruction.attributes), instruction.opcode
        if opcode not in _RULES:
            if opcode.startswith(_COLLECTIVES):
                raise site.unsupported(f"the collective {opcode}", "dotfuse runs programs for one device.")
            raise site.unsupported(f"the {'dynamic-shape ' * (opcode in _DYNAMIC)}op {opcode}")
        function, fewest, variadic, takes_tuples = _RULES[opcode]
        if len(operands) < fewest or (len(operands) > fewest and not variadic):
            raise bad_shape(f"{opcode} takes {'at least ' * variadic}{fewest} operands, got {len(operands)}")
        if not takes_tuples and not all(isinstance(operand, Node) for operand in operands):
            raise bad_shape(f"{opcode} takes arrays, not {spelled(structure_of(tuple(operands)))}")
        self._check_weight(instruction)
        value = function(site, *operands)
        instruction.attributes.check_all_read(opcode)
        site.infer(found := structure_of(value))
        self._weight += instruction.weight
        if found != instruction.structure:
            cause = f"{opcode} of {spelled(structure_of(tuple(operands)))} gives {spelled(found)}"
            raise bad_shape(f"{cause}, but {instruction.name} is stated to be {spelled(instruction.structure)}")
        return value
