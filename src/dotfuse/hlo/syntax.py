"""Reads HLO text into computations of instructions. It resolves names, and leaves ops' meaning to `lowering`."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from dotfuse.errors import LimitError, Source
from dotfuse.hlo.attributes import Attributes
from dotfuse.hlo.limits import ELEMENTS_PER_INSTRUCTION, MAX_INSTRUCTIONS, MAX_NESTING
from dotfuse.hlo.literals import read_literal
from dotfuse.hlo.scanner import NAME, STRING, Scanner, pattern
from dotfuse.hlo.shapes import STARTS_SHAPE, HloLayout, ShapeReader, Structure, extent, spelled


@dataclass(eq=False, slots=True)
class Instruction:
    name: str
    structure: Structure
    layout: HloLayout | None
    shape_text: str  # as it is written, with the layouts within tuples
    opcode: str
    source: Source
    attributes: Attributes
    operands: list["Instruction"] = field(default_factory=list)
    callees: dict[str, list["Computation"]] = field(default_factory=dict)  # by the attribute that names them
    width: int = 1  # how many arrays, tokens and tuples its shape has
    literal: Any = None  # a constant's value, or a parameter's number
    awaits_shape: bool = False  # the text left it out, so `structure` and `width` mean nothing until `settle`

    def settle(self, structure: Structure) -> None:
        """Supply the shape that the text left out."""
        self.width, depth = extent(structure)
        if depth > MAX_NESTING:
            raise LimitError(f"tuples nest past the limit of {MAX_NESTING}", self.source)
        self.structure, self.awaits_shape = structure, False

    @property
    def weight(self) -> int:
        """What it counts for against the limit. Lowering it walks its tuples, unless it only picks from one."""
        walked = [] if self.opcode == "get-tuple-element" else self.operands
        return 1 + (self.width + sum([operand.width for operand in walked])) // ELEMENTS_PER_INSTRUCTION


@dataclass(eq=False)
class Computation:
    name: str
    instructions: list[Instruction]
    parameters: list[Instruction]
    root: Instruction
    expanded_size: int
    depth: int


_NAME = pattern(NAME)
_HEADER = pattern(rf"HloModule\s++{NAME}:?+")
_TABLE = pattern(r"(?:FileNames|FunctionNames|FileLocations|StackFrames)(?=\s)(?!\s*+[({])")
_TABLE_ROW = pattern(rf"\d++\s++(?:{STRING}|\{{[^{{}}]*+\}})")
_ENTRY = pattern(r"ENTRY(?![\w.\-])")
_ROOT = pattern(r"ROOT(?![\w.\-])")
_OPCODE = pattern(r"[a-z][\w\-]*+")
_STARTS_OP = pattern(r"[a-z][\w\-]*+\s*+\(")
_NUMBER = pattern(r"\d{1,9}+(?!\d)")
_KEY = pattern(r"([A-Za-z_][\w\-]*+)\s*+=")
_VALUE_PART = pattern(rf'((?:[^\s",(){{}}\[\]]++|{STRING}|\{{(?:[^"(){{}}\[\]]++|{STRING})*+\}})*+)')
_CALLS_ONE = frozenset(
    {"to_apply", "calls", "condition", "body", "select", "scatter", "true_computation", "false_computation"}
)
_CALLS_MANY = frozenset({"branch_computations", "called_computations"})
# Their shapes do not follow from their operands and attributes.
_NEED_SHAPES = frozenset({
    "bitcast", "bitcast-convert", "constant", "convert", "custom-call", "iota", "parameter", "reshape",
    "rng-bit-generator",
})  # fmt: skip


class Reader:
    def __init__(self, text: str, file: str) -> None:
        self.scanner = Scanner(text, file)
        self.shapes = ShapeReader(self.scanner)
        self.computations: dict[str, Computation] = {}
        self._instructions_read = 0

    def read_module(self) -> tuple[str, Computation]:
        """The module's name and its entry computation."""
        scanner = self.scanner
        header = scanner.match(_HEADER)
        if header:
            self._skip_attributes()
        while scanner.match(_TABLE):
            while scanner.match(_TABLE_ROW):
                pass
        entry = None
        while scanner.next or not self.computations:
            start = scanner.at
            is_entry = scanner.match(_ENTRY)
            if is_entry and entry:
                raise scanner.error("expected only one ENTRY computation", start)
            last = self._computation()
            entry = last if is_entry else entry
        entry = entry or last
        return header[1] if header else entry.name, entry

    def _computation(self) -> Computation:
        scanner, start = self.scanner, self.scanner.at
        name = scanner.need(_NAME, "the name of a computation")[1]
        if name in self.computations:
            raise scanner.error(f"expected a new name, but the computation {name} is already defined", start)
        if name == "module" and scanner.next == "@":
            raise scanner.error("expected HLO text, found MLIR. In JAX, use as_text(dialect='hlo')", start)
        if scanner.skip("("):
            for _ in scanner.items_until(")"):
                scanner.need(_NAME, "the name of a parameter")
                scanner.expect(":")
                self.shapes.read()
            scanner.expect("->")
            self.shapes.read()
        self.computations[name] = computation = self._body(name, 0)
        self._skip_attributes()
        return computation

    def _body(self, name: str, nesting: int) -> Computation:
        scanner, opening = self.scanner, self.scanner.at
        scanner.expect("{")
        scope: dict[str, Instruction] = {}
        root, size, depth = None, 0, nesting
        while depth <= MAX_NESTING and not (scope and scanner.skip("}")):
            start = scanner.at
            is_root = scanner.match(_ROOT)
            if is_root and root:
                raise scanner.error(f"expected only one ROOT in {name}", start)
            earlier = len(scope)
            last = self._instruction(scope, nesting)
            root = last if is_root else root
            size += sum([new.weight for new in islice(reversed(scope.values()), len(scope) - earlier)])
            for callees in last.callees.values():
                size += sum(callee.expanded_size for callee in callees)
                depth = max([depth, *(callee.depth + 1 for callee in callees)])
            self._check_size(size, start)
        if depth > MAX_NESTING:
            raise scanner.error(f"computations nest past the limit of {MAX_NESTING}", opening, LimitError)
        parameters = sorted((i for i in scope.values() if i.opcode == "parameter"), key=lambda i: i.literal)
        for number, parameter in enumerate(parameters):
            if parameter.literal != number:
                raise parameter.attributes.error(f"expected parameter({number}), found parameter({parameter.literal})")
        return Computation(name, list(scope.values()), parameters, root or last, size, depth)

    def _check_size(self, size: int, position: int) -> None:
        if size > MAX_INSTRUCTIONS:
            cause = f"with its calls expanded, the module is past the limit of {MAX_INSTRUCTIONS} instructions"
            raise self.scanner.error(cause, position, LimitError)

    def _instruction(self, scope: dict[str, Instruction], nesting: int) -> Instruction:
        scanner, start = self.scanner, self.scanner.at
        name = scanner.need(_NAME, "the name of an instruction" + " or '}'" * bool(scope))[1]
        if name in scope:
            raise scanner.error(f"expected a new name, but {name} is already defined", start)
        scanner.expect("=")
        instruction = self._operation(name, start, scope, 0)
        while scanner.skip(","):
            self._attribute(instruction, nesting)
        scope[name] = instruction
        return instruction

    def _operation(self, name: str, start: int, scope: dict[str, Instruction], depth: int) -> Instruction:
        """A shape, which may be left out, then an opcode and its operands."""
        scanner, shape_start = self.scanner, self.scanner.at
        self._instructions_read += 1
        self._check_size(self._instructions_read, start)
        structure, layout = (None, None) if _STARTS_OP.match(scanner.text, shape_start) else self.shapes.read()
        shape_text = scanner.text[shape_start : scanner.at].rstrip()
        opcode = scanner.need(_OPCODE, "an opcode")[0].rstrip()
        if not shape_text and opcode in _NEED_SHAPES:
            raise scanner.error(f"expected a shape such as f32[2,3], which {opcode} cannot infer", shape_start)
        source, attributes = scanner.source(start), Attributes(scanner, start)
        instruction = Instruction(name, structure, layout, shape_text, opcode, source, attributes)
        instruction.width = shape_text.count("[") + shape_text.count("(")
        instruction.awaits_shape = not shape_text
        scanner.expect("(")
        if opcode == "parameter":
            instruction.literal = int(scanner.need(_NUMBER, "the parameter's number")[0])
            scanner.expect(")")
        elif opcode == "constant":
            instruction.literal = read_literal(scanner, structure, name)
            scanner.expect(")")
        else:
            instruction.operands = [self._operand(scope, depth) for _ in scanner.items_until(")")]
        return instruction

    def _operand(self, scope: dict[str, Instruction], depth: int) -> Instruction:
        scanner, start = self.scanner, self.scanner.at
        stated = self.shapes.read() if STARTS_SHAPE.match(scanner.text, start) else None
        if _STARTS_OP.match(scanner.text, scanner.at):
            return self._nested_operand(start, scope, depth + 1)
        name = scanner.need(_NAME, "an operand")
        operand = scope.get(name[1])
        if operand is None:
            raise scanner.expected("the name of an earlier instruction", name.start())
        if stated and operand.awaits_shape:
            operand.settle(stated[0])  # lowering checks it, as it does any stated shape
        if stated and stated[0] != operand.structure:
            cause = f"expected {spelled(operand.structure)}, the shape of {operand.name}, found {spelled(stated[0])}"
            raise scanner.error(cause, start)
        return operand

    def _nested_operand(self, start: int, scope: dict[str, Instruction], depth: int) -> Instruction:
        """An instruction that is written in place, with no name and no attributes."""
        if depth > MAX_NESTING:
            raise self.scanner.error(f"operands nest past the limit of {MAX_NESTING}", start, LimitError)
        self.scanner.at = start
        scope[str(start)] = operand = self._operation("(unnamed)", start, scope, depth)  # no name starts with a digit
        return operand

    def _attribute(self, instruction: Instruction, nesting: int) -> None:
        scanner, start = self.scanner, self.scanner.at
        key = scanner.need(_KEY, "an attribute such as dimensions={0}")[1]
        if key in instruction.attributes.spans or key in instruction.callees:
            raise scanner.error(f"expected {key} only once", start)
        if key in _CALLS_ONE:
            instruction.callees[key] = [self._callee(key, nesting)]
        elif key in _CALLS_MANY:
            scanner.expect("{")
            instruction.callees[key] = [self._callee(key, nesting) for _ in scanner.items_until("}")]
        else:
            start, end = self._value()
            # A literal is a shape and then a value.
            instruction.attributes.spans[key] = (
                start,
                self._value()[1] if key == "literal" and scanner.next != "," else end,
            )

    def _callee(self, key: str, nesting: int) -> Computation:
        if self.scanner.next == "{":
            return self._body(key, nesting + 1)
        name = self.scanner.need(_NAME, "the name of a computation")
        if name[1] not in self.computations:
            raise self.scanner.expected("the name of an earlier computation", name.start())
        return self.computations[name[1]]

    def _value(self) -> tuple[int, int]:
        """Pass over words, strings and brackets that have no space between them, and give their span."""
        scanner, start = self.scanner, self.scanner.at
        while True:
            end = scanner.need(_VALUE_PART, "a value").end(1)
            if scanner.at > end or scanner.next not in ("(", "[", "{"):
                break
            scanner.at = scanner.end_of_brackets(end)
        if end == start:
            raise scanner.expected("a value")
        return start, end

    def _skip_attributes(self) -> None:
        while self.scanner.skip(","):
            self.scanner.need(_KEY, "an attribute such as is_scheduled=true")
            self._value()
